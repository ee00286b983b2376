"""The calibration's streak: where labels come in runs, the recent ones hint at the next."""

import random

import pytest

from stream_nb.model.calibration.parameters import STREAK
from stream_nb.model.input.features import pack
from tests.model.teaching import labelled, taught


def runs(stay, count=3000):
    """The feature says nothing, and the classes are as common as each other."""
    chance, label, events = random.Random(5), 0, []
    for _ in range(count):
        label ^= chance.random() > stay
        events.append(labelled("ab"[label], noise=chance.random() < 0.5))
    return events


def test_the_streak_is_the_fading_sum_of_recent_surprises():
    model = taught(runs(0.5, 50))
    before = model.calibration.biases[:, STREAK].copy()
    steps = model.steps()
    steps.learn(pack({"noise": True}), 0, 0, calibrates=True)
    served = model.apply(steps).probabilities[0]
    assert model.calibration.biases[:, STREAK] == pytest.approx(0.95 * before + [1, 0] - served)


def test_the_streak_gains_weight_only_where_labels_come_in_runs():
    assert taught(runs(0.5)).calibration.streak_weight[0, 0] < 0.05
    assert taught(runs(0.9)).calibration.streak_weight[0, 0] > 0.1


def test_the_streak_leans_a_prediction_towards_the_recent_labels():
    model = taught([*runs(0.9), *[labelled("b", noise=True)] * 6])

    def chance_of_b():
        scores = model.score([pack({"noise": False})], [0])
        return scores.probabilities[0, model.classes.columns["b"]]

    with_streak = chance_of_b()
    model.calibration.streak_weight[:] = 0
    assert with_streak > chance_of_b() + 0.05
