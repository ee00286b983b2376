"""Drift alarms, beside River's public ADWIN."""

import numpy as np
import pytest
from river.drift import ADWIN

from stream_nb.metrics.drift import DriftDetector
from tests.metrics.outcomes import outcomes


def errors(*rates):
    return np.random.default_rng(0).random(1500 * len(rates)) < np.repeat(rates, 1500)


def alarms(wrong, batch):
    every = outcomes("a" * len(wrong), np.where(wrong, "b", "a").tolist(), time=range(len(wrong)))
    detector = DriftDetector()
    batches = (every[start : start + batch] for start in range(0, len(wrong), batch))
    return [drift for part in batches for drift in detector.watch(part)]


@pytest.mark.parametrize("batch", [1, 7, 5000])
def test_the_alarms_are_rivers_where_the_error_rose(batch):
    wrong, peer, rises, falls = errors(0.05, 0.4, 0.05, 0.3, 0.9), ADWIN(), [], []
    for number, error in enumerate(wrong.tolist()):
        before = peer.estimation
        peer.update(error)
        if peer.drift_detected:
            (rises if peer.estimation > before else falls).append((number, peer.estimation))
    assert (len(rises), len(falls)) == (3, 1)
    assert [(it.outcome, it.error_after) for it in alarms(wrong, batch)] == rises


def test_an_alarm_says_when_and_how_much():
    (drift,) = alarms(errors(0.05, 0.6), 100)
    assert 1500 < drift.outcome == drift.time < 1600
    assert drift.error_before == pytest.approx(0.05, abs=0.02)
    assert drift.error_after > 0.15


@pytest.mark.parametrize("rates", [(0.2, 0.2, 0.2), (0.5, 0.2, 0.02)])
def test_a_steady_or_falling_error_is_no_drift(rates):
    assert alarms(errors(*rates), 500) == []
