"""What a notebook hands to the classifier: weights, lists, arrays and dates."""

import warnings
from datetime import date

import numpy as np
import pandas as pd
import pytest

from stream_nb import InputError, NaiveBayes
from tests.model.families import FEATURES, synthetic

MAIL = pd.DataFrame({"body": ["win cash", "lunch today"] * 3, "label": ["spam", "ham"] * 3})


@pytest.mark.parametrize("family", FEATURES)
def test_a_weight_counts_as_that_many_examples(family):
    events = synthetic(30)
    rows, labels = ([it[key] for it in events] for key in ("features", "label"))
    weights = [number % 4 for number in range(30)]
    weighted, repeated = (NaiveBayes(FEATURES[family], calibrate=False) for _ in range(2))
    weighted.learn_many(rows, labels, w=np.array(weights))
    weighted.learn_one(rows[1], "a", w=2.5)
    weighted.unlearn_one(rows[1], "a", w=2.5)
    for row, label, weight in zip(rows, labels, weights, strict=True):
        repeated.learn_many([row] * weight, [label] * weight)
    expected = map(pytest.approx, repeated.predict_proba_many(rows))
    assert weighted.predict_proba_many(rows) == list(expected)


@pytest.mark.parametrize("weight", [-1, float("nan"), 1e9, "2", None])
def test_an_impossible_weight_is_refused(weight):
    with pytest.raises(InputError, match="w must be"):
        NaiveBayes().learn_one("x", "a", w=weight)


def test_a_label_that_is_no_fair_sample_teaches_the_counts_alone():
    events = synthetic(60)
    rows, labels = ([it[key] for it in events] for key in ("features", "label"))
    unfair, fair, summed = NaiveBayes(), NaiveBayes(), NaiveBayes()
    unfair.learn_many(rows, labels, fair=False)
    fair.learn_many(rows, labels)
    for row, label in zip(rows, labels, strict=True):
        alone = NaiveBayes()
        alone.learn_one(row, label)
        summed.merge(alone)
    answer = unfair.predict_proba_one(rows[0])
    assert (
        pytest.approx(summed.predict_proba_one(rows[0]))
        == answer
        != fair.predict_proba_one(rows[0])
    )


@pytest.mark.parametrize("kind", [list, tuple, np.array, lambda it: np.array(it, object)])
def test_texts_in_a_list_or_an_array(kind):
    model = NaiveBayes()
    model.learn_many(kind(MAIL.body.tolist()), MAIL.label.to_numpy())
    assert model.predict_many(kind(["cash", "lunch"])) == ["spam", "ham"]
    assert model.predict_proba_many(kind(["cash"])) == [model.predict_proba_one("cash")]


def test_an_arrays_columns_are_numbered_as_a_frames():
    numbers = np.array([[0.1, 5], [0.2, 6], [9.0, 5], [8.0, 7]])
    model = NaiveBayes()
    model.learn_many(numbers, [0, 0, 1, 1])
    assert model.predict_many(numbers.tolist()) == [0, 0, 1, 1]
    assert model.predict_many(pd.DataFrame(numbers)).tolist() == [0, 0, 1, 1]


def test_dates_are_read_as_the_text_that_json_would_hold():
    days = pd.to_datetime(["2024-12-24", "2023-06-01", None])
    model = NaiveBayes({"day": "category"}, half_life="9999w")
    model.learn_many(pd.DataFrame({"day": days}), ["busy", "calm", "calm"], [date(2025, 1, 1)] * 3)
    for day in ("2024-12-24T00:00:00", days[0], days.to_numpy().astype("M8[ns]")[0]):
        assert model.predict_proba_one({"day": day})["busy"] > model.predict_proba_one({})["busy"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("learned", [MAIL.body, MAIL[["body"]]], ids=["series", "frame"])
@pytest.mark.parametrize("asked", [MAIL.body, MAIL[["body"]]], ids=["series", "frame"])
def test_a_series_and_its_column_are_one_field(learned, asked):
    model = NaiveBayes()
    model.learn_many(learned, MAIL.label)
    assert model.predict_many(asked).tolist() == MAIL.label.tolist()


@pytest.mark.parametrize(
    "predict",
    [
        lambda it: it.predict_one({"message": "cash"}),
        lambda it: it.predict_many([{"message": "x"}]),
    ],
)
def test_knowing_none_of_the_fields_gives_a_warning_that_names_both(predict):
    model = NaiveBayes()
    model.learn_many(MAIL[["body"]], MAIL.label)
    with warnings.catch_warnings(action="error"):
        for fine in ({}, {"body": "unheard"}, {"body": 3}, {"body": "cash", "new": 1}, {"x": None}):
            model.predict_one(fine)
    with pytest.warns(UserWarning, match='fields "message".*learned "body"'):
        predict(model)


def test_merged_classes_apply_to_counts_and_to_new_labels(tmp_path):
    model = NaiveBayes()
    model.learn_many(["a", "b", "c", "d"], [1, 2, 3, 3])
    model.save(tmp_path / "model")
    merged = NaiveBayes.load(tmp_path / "model", merge_classes={2: 1, 3: ""})
    assert merged.predict_proba_one({}) == {1: 1}
    merged.learn_many(["e", "f", "g"], [2, 3, 4])
    assert merged.predict_proba_one({}) == pytest.approx({1: 0.75, 4: 0.25})
    merged.unlearn_one("b", 2)
    assert merged.predict_proba_one({})[4] == pytest.approx(1 / 3)
