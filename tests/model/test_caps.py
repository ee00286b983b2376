"""Every table is bounded, and pruning never harms the counts that stay."""

import numpy as np
import pytest

from stream_nb.model.store import saved
from tests.support.engine import TEXTBOOK, Stream, counts


def held(stream, table="vocabulary"):
    table = stream.model.keyed[table]
    counts = table.counts()
    return {
        table.spelling(row): counts[row].tolist() for row in np.flatnonzero(table.rows["total"])
    }


def words(label, *tokens, **more):
    return {"features": {"text": " ".join(tokens)}, "label": label, **more}


def plain_words(counting="binary", **model):
    features = {"text": {"tokenizer": "words", "counting": counting}}
    return Stream(model=TEXTBOOK | model, features=features)


@pytest.mark.parametrize(
    ("counting", "table"), [("binary", "vocabulary"), ("bernoulli", "bernoulli")]
)
def test_a_steady_word_survives_a_hundred_thousand_unique_ones(counting, table):
    stream = plain_words(counting, max_vocabulary=1000)
    for first in range(0, 100_000, 5000):
        stream.send(
            *(
                words("spam", "steady", *(f"u{start + n}" for n in range(20)))
                for start in range(first, first + 5000, 20)
            )
        )
        assert len(stream.model.keyed[table]) <= 1000
    kept = held(stream, table)
    assert kept["steady"] == [5000]
    assert stream.model.keyed[table].pruned_rows == 100_001 - len(kept)
    assert len(saved.dumps(stream.model)) < 50_000


def test_a_word_that_comes_late_can_still_earn_a_place():
    stream = plain_words(max_vocabulary=100)
    stream.send(*(words("ham", f"u{n}", f"v{n}") for n in range(500)))
    stream.send(*(words("ham", f"x{n}", *["late"] * (n % 5 == 0)) for n in range(500)))
    assert held(stream)["late"] == [100]


def test_one_message_larger_than_the_vocabulary():
    stream = plain_words(max_vocabulary=50)
    stream.send(words("ham", "lunch"), words("spam", *(f"u{n}" for n in range(500))))
    assert len(held(stream)) == 50
    assert stream.predict({"text": "lunch"})["label"] == "ham"


def test_category_values():
    stream = Stream(model={"max_category_values": 20}, features={"user": {"type": "category"}})
    users = ["regular" if n % 3 == 0 else f"u{n}" for n in range(600)]
    stream.send(*({"features": {"user": it}, "label": "ham"} for it in users))
    assert len(held(stream, "values")) <= 20
    assert held(stream, "values")["regular"] == [200]


def test_fields_past_the_cap_are_counted_as_dropped():
    stream = Stream(model={"max_fields": 3})
    stream.send(*({"features": {"first": True, f"f{n}": True}, "label": "ham"} for n in range(10)))
    own = [field.name for field in stream.model.fields.names if not field.is_derived]
    assert own == ["first", "f0", "f1"]
    assert stream.model.cap_hits()["fields"] == 8
    assert counts(stream.model)["first", "boolean", "total", "ham"] == 10


def test_a_class_past_the_cap_is_rejected_whole():
    stream = plain_words(max_classes=2)
    stream.send(*(words(label, label * 2) for label in "abca"))
    (rejection,) = stream.rejections
    assert "model.max_classes" in rejection.detail
    assert held(stream) == {"aa": [2, 0], "bb": [0, 1]}


def test_a_text_is_cut_after_max_tokens():
    stream = plain_words(max_tokens=3)
    stream.send(words("ham", "one", "two", "three"), words("ham", "four", "five", "six", "seven"))
    assert list(held(stream)) == ["one", "two", "three", "four", "five", "six"]
    assert stream.model.cap_hits()["tokens"] == 1


@pytest.mark.parametrize("batch", [1, 5000])
@pytest.mark.parametrize(
    ("counting", "table"), [("binary", "vocabulary"), ("bernoulli", "bernoulli")]
)
def test_unlearning_after_pruning_takes_no_other_events_counts(counting, table, batch):
    stream = plain_words(counting, max_vocabulary=20)
    stream.send(
        words("spam", "pruned", "steady", id="old"),
        *(words("spam", "steady", f"u{n}") for n in range(60)),
        words("spam", "pruned", id="new"),
        {"id": "old", "retract": True},
        batch=batch,
    )
    kept, keyed = held(stream, table), stream.model.keyed[table]
    assert (kept["pruned"], kept["steady"]) == ([1], [60])
    assert keyed.totals.sum() == keyed.counts().sum()
    stream.send({"id": "new", "retract": True})
    assert "pruned" not in held(stream, table)


def test_a_merge_keeps_to_the_caps():
    ours, theirs = (plain_words(max_vocabulary=20, max_classes=3, max_fields=2) for _ in "ab")
    ours.send(*(words("a", "shared", f"a{n}") for n in range(15)))
    theirs.send(*(words("b", "shared", f"b{n}") for n in range(15)))
    saved.merge(ours.model, saved.export(theirs.model))
    assert len(held(ours)) == 20
    assert held(ours)["shared"] == [15, 15]

    before = saved.dumps(ours.model)
    more_classes = plain_words().learn({}, "c").learn({}, "d")
    more_fields = plain_words().learn({"x": True, "y": True}, "a")
    for other, setting in ((more_classes, "max_classes"), (more_fields, "max_fields")):
        with pytest.raises(ValueError, match=setting):
            saved.merge(ours.model, saved.export(other.model))
    assert saved.dumps(ours.model) == before


def test_a_token_takes_room_only_in_the_classes_that_have_it():
    stream = Stream(features={"text": {"tokenizer": "words"}})
    # Out of the columns' order, so that the common word's cells must be sorted as they grow.
    labels = [*range(200), *range(199, -1, -7), *range(200)]
    stream.send(*({"features": {}, "label": f"c{n}"} for n in labels[:200]))
    stream.send(*({"features": {"text": f"all own{n}"}, "label": f"c{n}"} for n in labels[200:]))
    table, kept = stream.model.keyed["vocabulary"], held(stream)
    assert kept["all"] == [labels[200:].count(n) for n in range(200)]
    assert kept["own3"] == [2 * (n == 3) for n in range(200)]
    assert table.rows["size"].sum() == 400
