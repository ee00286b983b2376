"""Tallies of served predictions, beside scikit-learn's metrics."""

import math

import numpy as np
import pytest
from sklearn import calibration, metrics

from stream_nb.metrics.tally import Tally
from tests.metrics.outcomes import outcomes
from tests.model.families import synthetic
from tests.support.engine import Stream

CLASSES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def served():
    """The tally, and the labels and predictions behind it. The class "c" comes late."""
    stream, events = Stream(), synthetic(600)
    predictions = stream.send(*events, batch=70)
    return stream.tally, [it["label"] for it in events], predictions


def test_precision_recall_f1_and_support(served):
    tally, truths, predictions = served
    labels = [it["label"] or "none" for it in predictions]
    theirs = metrics.precision_recall_fscore_support(truths, labels, labels=CLASSES)
    ours = [(it.precision, it.recall, it.f1, it.support) for it in tally.classes.values()]
    assert list(tally.classes) == CLASSES
    assert np.transpose(ours) == pytest.approx(np.array(theirs))
    assert tally.accuracy == pytest.approx(metrics.accuracy_score(truths, labels))
    confusion = [[tally.confusion.get((truth, label), 0) for label in CLASSES] for truth in CLASSES]
    assert confusion == metrics.confusion_matrix(truths, labels, labels=CLASSES).tolist()


def test_log_loss_is_over_the_labels_whose_class_had_been_seen(served):
    tally, truths, predictions = served
    seen = [number for number, truth in enumerate(truths) if truth in truths[:number]]
    chances = [[predictions[at]["probabilities"].get(name, 0) for name in CLASSES] for at in seen]
    assert tally.loss_count == len(truths) - 3
    assert tally.log_loss == pytest.approx(metrics.log_loss([truths[at] for at in seen], chances))


def test_calibration_error_is_the_gap_in_each_tenth_of_confidence(served):
    tally, truths, predictions = served
    right = [it["label"] == truth for it, truth in zip(predictions, truths, strict=True)][1:]
    confidence = [max(it["probabilities"].values()) for it in predictions[1:]]
    observed, claimed = calibration.calibration_curve(right, confidence, n_bins=10)
    sizes = np.histogram(confidence, np.linspace(0, 1, 11))[0]
    gap = np.average(abs(observed - claimed), weights=sizes[sizes > 0])
    assert tally.calibration_error == pytest.approx(gap, abs=1e-3)  # the two differ on bin edges


def test_a_ratio_without_support_is_absent_and_not_zero():
    tally = Tally(outcomes(["spam", "ham"], ["ham", "other"]))
    assert (tally.classes["spam"].precision, tally.classes["spam"].recall) == (None, 0)
    assert (tally.classes["other"].precision, tally.classes["other"].recall) == (0, None)
    empty = Tally()
    assert {empty.accuracy, empty.log_loss, empty.mean_cost, empty.calibration_error} == {None}


def test_only_labels_count_as_support():
    stream = Stream().learn({"text": "win"}, "spam").learn({"text": "lunch"}, "ham")
    stream.tally = Tally()
    stream.send(*({"id": number, "features": {"text": "win"}} for number in range(100)))
    stream.send({"id": 3, "label": "spam"}, {"id": 4, "label": "ham"})
    assert stream.tally.count == 2
    assert stream.tally.classes["spam"] == (1, 2, 1)


def test_workers_are_summed_before_dividing():
    both = Tally(outcomes(["spam"], ["spam"]), outcomes(["ham"] * 9, ["spam"] * 9))
    assert both.classes["spam"].precision == 0.1


def test_false_certainty_has_a_finite_loss():
    assert 30 < Tally(outcomes("a", "b", truth_probability=0)).log_loss < math.inf


def test_mean_cost_is_over_the_decisions_that_have_a_price():
    assert Tally(outcomes("aaa", "aab", cost=[1, math.nan, 4])).mean_cost == 2.5
