"""An explanation's parts add up to the log-odds that were served."""

import math

import pytest

from tests.model.families import FEATURES, MODELS, synthetic
from tests.support.engine import TEXTBOOK, Stream


def parts(why):
    return why["for"] + why["against"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("family", FEATURES)
def test_the_parts_add_up_to_the_log_odds(family, model):
    sections = {"model": MODELS[model], "features": FEATURES[family]}
    events = synthetic(120)
    explained = Stream(**sections, predictions={"explain": True, "explain_top": 100}).send(*events)
    plain = Stream(**sections).send(*events)
    assert [it["probabilities"] for it in explained] == [it["probabilities"] for it in plain]
    contested = [it for it in explained if it["explanation"]]
    assert len(contested) > 30
    for prediction in contested:
        why, probabilities = prediction["explanation"], prediction["probabilities"]
        first, second, *_ = sorted(probabilities.values(), reverse=True)
        assert (probabilities[prediction["label"]], probabilities[why["versus"]]) == (first, second)
        if second > 1e-300:
            assert why["score"] == pytest.approx(math.log(first / second), abs=1e-9)
        weights = sum(part["weight"] for part in parts(why))
        assert why["prior"] + weights + why["remainder"] == pytest.approx(why["score"])
        # With every part shown, only Bernoulli's absent words are left over.
        if family != "bernoulli":
            assert why["remainder"] == pytest.approx(0, abs=1e-9 * max(why["score"], 1))


def test_each_part_is_its_log_likelihood_ratio():
    stream = Stream(
        model=TEXTBOOK,
        features={"text": {"tokenizer": "words"}, "country": {"type": "category"}},
        predictions={"explain_top": 2},
    )
    stream.learn({"text": "win cash", "country": "XX"}, "spam", 3)
    stream.learn({"text": "win now", "country": "XX"}, "spam")
    stream.learn({"text": "lunch now", "country": "DE"}, "ham", 2).learn({"country": "DE"}, "ham")
    features = {"text": "WIN cash now, unheard", "country": "XX"}
    assert "explanation" not in stream.predict(features)
    why = stream.send({"features": features, "explain": True})[0]["explanation"]

    def ratio(spam, ham):
        return pytest.approx(math.log(spam / ham))

    assert why["versus"] == "ham"
    assert why["prior"] == ratio(4, 3)
    assert why["for"] == [
        {"field": "country", "value": "XX", "weight": ratio(5 / 6, 1 / 5)},
        {"field": "text", "token": "win", "weight": ratio(5 / 12, 1 / 8)},
    ]
    assert why["against"] == [{"field": "text", "token": "now", "weight": ratio(2 / 12, 3 / 8)}]
    assert why["remainder"] == ratio(4 / 12, 1 / 8)
