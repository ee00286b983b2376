import math
from itertools import islice

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from stream_nb.backtest.simulation import ErrorSplit, Simulation, simulate
from stream_nb.backtest.simulation.distribution import SEPARATION, Distribution
from tests.support.engine import Stream

PLAIN = {"model": {"calibrate": False}}


def split_of(events, /, batch=5000, **settings):
    stream = Stream(**settings)
    stream.send(*events, batch=batch)
    assert not stream.rejections
    split = ErrorSplit(stream.model)
    for result in stream.results:
        split.add(result)
    return split.figures(), stream


def test_a_seed_fixes_the_stream_and_a_short_one_starts_a_long_one():
    short = list(simulate(Simulation(seed=3, drift=70), 200))
    assert short == list(islice(simulate(Simulation(seed=3, drift=70)), 200))
    other = next(simulate(Simulation(seed=4, drift=70)))
    assert other["features"] != short[0]["features"]
    assert other["id"] != short[0]["id"]


def test_samples_have_the_stated_centres_and_correlations():
    random = np.random.default_rng(0)
    distribution = Distribution.drawn(random, 3, 4, 0.6)
    labels, values = distribution.sample(random, 90_000)
    for label, signs in enumerate(distribution.signs):
        own = values[labels == label]
        assert own.mean(axis=0) == pytest.approx(distribution.centres[label], abs=0.03)
        expected = 0.6 * np.outer(signs, signs) + 0.4 * np.eye(4)
        assert np.cov(own.T) == pytest.approx(expected, abs=0.03)


def test_the_best_guesses_agree_with_scipys_densities():
    random = np.random.default_rng(1)
    distribution = Distribution.drawn(random, 5, 6, 0.7)
    _, values = distribution.sample(random, 2000)
    bayes, naive = distribution.best_guesses(values)
    true = [
        multivariate_normal(centre, 0.7 * np.outer(signs, signs) + 0.3 * np.eye(6)).logpdf(values)
        for centre, signs in zip(distribution.centres, distribution.signs, strict=True)
    ]
    independent = [norm(centre).logpdf(values).sum(axis=1) for centre in distribution.centres]
    assert (bayes == np.argmax(true, axis=0)).all()
    assert (naive == np.argmax(independent, axis=0)).all()
    assert (bayes != naive).any()


def test_independent_features_have_the_closed_form_bayes_error_and_no_model_error():
    figures, stream = split_of(simulate(Simulation(), 20_000), **PLAIN)
    assert figures["bayes"] == pytest.approx(norm.cdf(-SEPARATION / 2), abs=0.006)
    assert figures["model"] == 0
    assert figures["estimation"] == pytest.approx(0, abs=0.003)
    assert sum(figures.values()) == pytest.approx(1 - stream.tally.accuracy)


@pytest.fixture
def one_telling_feature(monkeypatch):
    """Only x1 differs by class, but x2 shares its noise, which the best rule subtracts."""
    fixed = Distribution(np.array([[-0.75, 0], [0.75, 0]]), np.ones((2, 2)), 0.8)
    monkeypatch.setattr(Distribution, "drawn", lambda *_: fixed)
    return simulate(Simulation(features=2, dependence=0.8), 20_000)


def test_dependent_features_have_the_closed_form_split(one_telling_feature):
    figures, _ = split_of(one_telling_feature, **PLAIN)
    bayes, naive = norm.cdf(-0.75 / math.sqrt(1 - 0.8**2)), norm.cdf(-0.75)
    assert figures["bayes"] == pytest.approx(bayes, abs=0.007)
    assert figures["model"] == pytest.approx(naive - bayes, abs=0.009)
    assert figures["estimation"] == pytest.approx(0, abs=0.006)


def test_estimation_error_is_large_on_little_data():
    few, _ = split_of(simulate(Simulation(features=100), 150), **PLAIN)
    many, _ = split_of(simulate(Simulation(features=100), 3000), **PLAIN)
    assert few["estimation"] > 3 * many["estimation"] > 0


def test_calibration_can_make_the_estimation_error_negative(monkeypatch):
    # The noise is shared, and x2 to x6 repeat a faint signal that plain Naive Bayes overcounts.
    centres = np.array([[1.0, *[0.5] * 5], [-1.0, *[-0.5] * 5]])
    fixed = Distribution(centres, np.ones((2, 6)), 0.9)
    monkeypatch.setattr(Distribution, "drawn", lambda *_: fixed)
    figures, stream = split_of(simulate(Simulation(features=6, dependence=0.9), 8000))
    assert -figures["model"] < figures["estimation"] < -0.02
    assert sum(figures.values()) == pytest.approx(1 - stream.tally.accuracy)


def test_late_labels_come_alone_and_all_are_split():
    events = list(simulate(Simulation(dependence=0.5, label_delay=40), 1000))
    assert len(events) == 2000
    assert events[41] == {"id": "s0-1", "time": events[40]["time"], "label": events[41]["label"]}
    late, stream = split_of(events, batch=33)
    prompt, _ = split_of(simulate(Simulation(dependence=0.5), 1000))
    assert stream.tally.count == 1000
    assert (late["bayes"], late["model"]) == (prompt["bayes"], prompt["model"])
    assert sum(late.values()) == pytest.approx(1 - stream.tally.accuracy)


def test_renamed_classes_keep_their_split():
    events = list(simulate(Simulation(), 500))
    renamed, _ = split_of(events, events={"rename_labels": {"c1": "a"}})
    assert renamed["bayes"] == split_of(events)[0]["bayes"]


@pytest.mark.parametrize(
    "events",
    [
        [],
        list(simulate(Simulation(drift=10), 30)),
        [{"features": {"x": 1}, "label": "a", "oracle": "of Delphi"}],
        [*simulate(Simulation(), 30), {"features": {"x1": 1}, "label": "c1"}],
    ],
    ids=["empty", "drifting", "another oracle", "mixed"],
)
def test_other_logs_have_no_split(events):
    assert split_of(events)[0] is None


def test_drift_makes_a_learned_model_wrong():
    _, stream = split_of(simulate(Simulation(classes=4, drift=1000), 1100), batch=100)
    before, after = (result.outcomes.wrong.mean() for result in stream.results[-2:])
    assert before < 0.2 < 0.4 < after
