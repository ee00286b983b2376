"""Sets of ids, and the presence of a field, through a model's whole life."""

import numpy as np
import pytest

from stream_nb.engine.warming import warm_up
from stream_nb.model.input.features import flattened, pack
from stream_nb.model.inspect.presence import learned_shares
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.settings.loading import validate_settings
from tests.support.engine import Stream, counts

FEATURES = {"ids": {"type": "set"}, "paid": {"type": "joint", "fields": ["x"], "presence": True}}


@pytest.fixture(params=[True, False], ids=["calibrated", "plain"])
def model(request):
    model = Model(validate_settings({"features": FEATURES, "model": {"calibrate": request.param}}))
    steps = model.steps()
    for features, label in [({"ids": [7, 412], "x": 1.5}, "a"), ({"ids": [8, 87]}, "b")] * 5:
        steps.learn(pack(flattened(features)), model.classes.add(label), 0, calibrates=True)
    model.apply(steps)
    return model


def evidence(model, **features):
    return model.score([pack(flattened(features))], [0]).work.evidence.sum(axis=0)


def test_a_set_ignores_order_repeats_and_spelling(model):
    expected = evidence(model, ids=[7, 412])
    for ids in ([412.0, 7, 7], ["412", "7"], "[412, 7]", "7|412"):
        assert np.allclose(evidence(model, ids=ids), expected)
    assert np.diff(evidence(model, ids=[7])) < np.diff(evidence(model, ids=[8]))


@pytest.mark.parametrize("gap", [{}, {"x": None}, {"x": ""}, {"x": float("nan")}])
def test_a_gap_is_evidence_and_the_value_still_counts(model, gap):
    assert evidence(model, ids=[99], **gap).argmax() == 1
    assert set(learned_shares(model)) == {"ids", "x"}


def test_they_are_saved_and_a_worker_can_start_with_them(model):
    restored = saved.restore(saved.parse(saved.dumps(model)))
    assert np.array_equal(evidence(restored, ids=[7]), evidence(model, ids=[7]))
    warm_up(model.settings)


EVENTS = [
    {"id": str(n), "ids": [n % 3, 9], "label": "ab"[n % 2]} | ({"x": n} if n % 2 else {})
    for n in range(20)
]


def test_a_gap_does_not_hide_that_every_field_was_renamed():
    stream = Stream(features=FEATURES)
    renamed, sparse = stream.send(*EVENTS, {"IDS": [1], "X": 3}, {"ids": [1]})[-2:]
    assert "renamed" in renamed["reason"]
    assert "reason" not in sparse


def test_they_are_unlearned_exactly():
    withdrawn, never_given = Stream(features=FEATURES), Stream(features=FEATURES)
    withdrawn.send(*EVENTS, *({"id": event["id"], "retract": True} for event in EVENTS[14:]))
    never_given.send(*EVENTS[:14])
    assert counts(withdrawn.model) == pytest.approx(counts(never_given.model))
