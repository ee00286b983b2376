"""Half-lives in labels and in time."""

import pytest

from stream_nb.errors import InputError
from stream_nb.model.input.features import pack
from tests.support.engine import TEXTBOOK, Stream, counts

NOON, HOUR = 1_700_000_000, 3600


def event(label, time=None, **more):
    return {"features": {"text": label, "size": len(label)}, "label": label, "time": time, **more}


def weights(stream):
    return {key[1]: count for key, count in counts(stream.model).items() if key[0] == "weight"}


def test_a_label_halves_with_each_half_life_of_labels():
    stream = Stream(model={"half_life": 10})
    stream.send(event("spam"), *[event("ham")] * 30)
    assert weights(stream)["spam"] == pytest.approx(1 / 8)


def test_a_label_that_comes_out_of_order_has_the_weight_of_its_own_time():
    stream = Stream(model={"half_life": "1h"})
    stream.send(event("ham", NOON), event("spam", NOON - 2 * HOUR))
    assert weights(stream) == pytest.approx({"ham": 1, "spam": 1 / 4})


def test_evidence_fades_while_no_label_comes():
    stream = Stream(model=TEXTBOOK | {"half_life": "1h"})
    stream.send(*({"features": {"x": x}, "label": x, "time": NOON} for x in [True, False] * 8))
    times = [NOON + hours * HOUR for hours in (0, 3, 5000)]
    scores = stream.model.score([pack({"x": True})] * 3, times)
    chances = scores.probabilities[:, stream.model.classes.columns["true"]]
    assert chances == pytest.approx([9 / 10, 2 / 3, 1 / 2])


@pytest.mark.parametrize("wild", ["2999-01-01T00:00:00Z", "2150-01-01", "1970-01-01", 0])
def test_one_wild_date_does_not_wreck_forgetting(wild):
    stream = Stream(model={"half_life": "1h"})
    stream.send(*[event("ham", NOON)] * 4, event("spam", wild), event("ham", NOON + HOUR))
    assert weights(stream) == pytest.approx({"ham": 3, "spam": 0.5})


@pytest.mark.parametrize("half_life", [None, 3, "1h"])
def test_a_withdrawn_label_leaves_nothing(half_life):
    stream = Stream(model={"half_life": half_life})
    stream.send(event("spam", NOON, id=1), *(event("ham", NOON + n * HOUR) for n in range(9)))
    stream.send({"id": 1, "retract": True})
    assert {key[-1] for key in counts(stream.model)} == {"ham"}


def test_a_long_stream_stays_finite_and_follows_the_latest_labels():
    stream = Stream(model={"half_life": 2})
    stream.send(*[event("ham"), event("spam")] * 2000)
    stream.send(*[event("ham") | {"label": "spam"}, event("spam") | {"label": "ham"}] * 20)
    assert sum(weights(stream).values()) == pytest.approx(1 / (1 - 0.5**0.5))
    assert stream.predict(event("ham")["features"])["label"] == "spam"


def test_a_half_life_in_time_needs_times():
    with pytest.raises(InputError, match=r"events\.time"):
        Stream(model={"half_life": "1h"}).send(event("ham"))
