"""Scoring alone leaves no mark on a model, and explains against any class."""

import math

import pytest

from stream_nb.model.input.features import pack
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.store import saved
from tests.model.families import synthetic
from tests.support.engine import Stream


def restored(**model):
    stream = Stream(model=model)
    stream.send(*synthetic(60), partition=3)
    return saved.restore(saved.export(stream.model))


@pytest.mark.parametrize("half_life", [None, 20, "1h"])
def test_scoring_changes_nothing(half_life):
    model = restored(half_life=half_life, max_tokens=4)
    before = saved.dumps(model), model.sizes(), model.cap_hits()
    event = pack({"text": "wau wav waw wax and more new words", "unheard of": 3.5})
    scores = model.score([event, event], [1e9, 2e9], explain=True)
    assert scores.probabilities.sum(axis=1) == pytest.approx([1, 1])
    assert (saved.dumps(model), model.sizes(), model.cap_hits()) == before


def test_an_explanation_against_a_named_class():
    model = restored()
    scores = model.score([pack({"text": "wau wav", "amount": 0.1})], [0], explain=True)
    probabilities = scores.probabilities[0]
    least, _, most = probabilities.argsort()
    why = explain(model, scores, 0, most, 5, versus=least)
    assert (
        why["versus"] == model.classes.names[least] != explain(model, scores, 0, most, 5)["versus"]
    )
    assert why["score"] == pytest.approx(math.log(probabilities[most] / probabilities[least]))


def test_sizes_and_cap_hits():
    stream = Stream(model={"max_vocabulary": 8, "max_fields": 1, "max_classes": 1, "max_tokens": 9})
    stream.learn({"text": "aa bb cc dd ee ff gg", "more": True}, "ham").learn({"text": "x"}, "ham")
    stream.learn({"text": "x"}, "spam")
    assert stream.model.sizes() == {
        "vocabulary": (7, 8),
        "category_values": (0, 200_000),
        "pairs": (0, stream.model.settings.model.max_pairs),
        "fields": (1, 1),
        "classes": (1, 1),
    }
    assert +stream.model.cap_hits() == {"vocabulary": 2, "fields": 1, "classes": 1, "tokens": 1}
