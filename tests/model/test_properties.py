"""State is sums: what must hold for every family, whatever the events."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.model.store import saved
from tests.model.families import FEATURES, MODELS
from tests.model.teaching import answers, reloaded, taught, teach
from tests.support.engine import Stream, counts

FEATURE_SETS = st.fixed_dictionaries(
    {},
    optional={
        "text": st.lists(
            st.sampled_from(["aa", "bb", "Cc", "42", "é", "中文", "!"]), max_size=6
        ).map(" ".join),
        "flag": st.booleans(),
        "colour": st.sampled_from(["red", "green", "", None]),
        "amount": st.sampled_from([0, 0.25, -3.5, 4, 1e6, 1e6 + 1, None]),
        "links": st.integers(0, 9),
    },
)
EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "features": FEATURE_SETS,
            "label": st.sampled_from("abc"),
            # In half-lives of 20 seconds, this spans a rescaling of the counts, and the clock
            # doubts no step within it.
            "time": st.integers(1_700_000_000 - 39, 1_700_000_000 + 40),
        }
    ),
    min_size=1,
    max_size=8,
)
SMOOTHINGS = st.sampled_from(["proportional", "laplace", "mle"])
HALF_LIVES = st.sampled_from([None, "20s"])

every_family = pytest.mark.parametrize("family", FEATURES)
seeded = settings(max_examples=20, derandomize=True, database=None, deadline=None)


def trained(family, smoothing, half_life, events):
    model = {"smoothing": smoothing, "calibrate": False, "half_life": half_life}
    stream = Stream(model=model, features=FEATURES[family])
    stream.send(*events)
    assert not stream.rejections
    return stream


def assert_alike(ours, theirs, events):
    queries = [{"features": it["features"], "time": 1_700_000_040} for it in events]
    for a, b in zip(ours.send(*queries), theirs.send(*queries), strict=True):
        assert a["probabilities"] == pytest.approx(b["probabilities"], abs=1e-6)
    a, b = counts(ours.model), counts(theirs.model)
    keys = a.keys() | b.keys()
    assert {key: a.get(key, 0) for key in keys} == pytest.approx(
        {key: b.get(key, 0) for key in keys}, rel=1e-9, abs=1e-9
    )


@every_family
@seeded
@given(EVENTS, st.sampled_from(list(MODELS)), st.sampled_from([None, 1, "1s"]), st.integers(1, 4))
def test_batching_is_irrelevant(family, events, model, half_life, batch):
    sections = {"model": MODELS[model] | {"half_life": half_life}, "features": FEATURES[family]}
    whole, pieces = Stream(**sections), Stream(**sections)
    assert pieces.send(*events, batch=batch) == whole.send(*events)
    assert counts(pieces.model) == counts(whole.model)


@every_family
@seeded
@given(EVENTS, EVENTS, SMOOTHINGS, HALF_LIVES)
def test_merging_equals_learning_both(family, first, second, smoothing, half_life):
    merged, other, both = (
        trained(family, smoothing, half_life, events) for events in (first, second, first + second)
    )
    saved.merge(merged.model, saved.export(other.model))
    assert_alike(merged, both, first + second)


@every_family
@seeded
@given(EVENTS, EVENTS, SMOOTHINGS, HALF_LIVES)
def test_unlearning_undoes_learning(family, kept, undone, smoothing, half_life):
    kept = [*kept, kept[0] | {"time": 1_700_000_040}]  # so that both clocks end alike
    undone = [event | {"id": number} for number, event in enumerate(undone)]
    stream = trained(family, smoothing, half_life, [*kept[:1], *undone, *kept[1:]])
    stream.send(*({"id": event["id"], "retract": True} for event in undone))
    assert_alike(stream, trained(family, smoothing, half_life, kept), kept + undone)


@every_family
@seeded
@given(EVENTS, st.sampled_from([1, 2.5, 100]))
def test_unlearning_everything_leaves_nothing_under_a_half_life_in_labels(
    family, events, half_life
):
    events = [event | {"id": number} for number, event in enumerate(events)]
    stream = trained(family, "laplace", half_life, events)
    stream.send(*({"id": event["id"], "label": "d"} for event in events))
    stream.send(*({"id": event["id"], "retract": True} for event in events))
    assert counts(stream.model) == {}


@every_family
@seeded
@given(EVENTS, EVENTS, st.sampled_from(list(MODELS)), st.sampled_from([None, 2, "20s"]))
def test_saving_changes_nothing(family, before, after, model, half_life):
    ours = taught(before, model=MODELS[model] | {"half_life": half_life}, features=FEATURES[family])
    loaded = reloaded(ours)
    assert saved.dumps(loaded) == saved.dumps(ours)
    for it in (ours, loaded):
        teach(it, after)
    assert answers(loaded, before + after) == pytest.approx(answers(ours, before + after), abs=1e-9)
    assert counts(loaded) == counts(ours)
