"""Batches are cut by the memory that they need, and that changes no answer."""

import json
import random
import tracemalloc

import pytest

from stream_nb.engine import sizing
from stream_nb.records import Record
from tests.support.engine import Stream, counts
from tests.support.memory_group import MemoryGroup

BUDGET = 2 * 2**20
WIDTH, CLASSES = 40, 30


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sizing, "BATCH_BYTES", BUDGET)


def wide_events(count=120):
    """Synthetic: labelled events, then unlabelled ones, then two labels for each of those."""
    rng = random.Random(0)

    def event(name, number):
        return {"id": f"{name}{number}", "features": {n: rng.random() for n in range(WIDTH)}}

    labels = [f"c{number % CLASSES}" for number in range(count)]
    return [
        *(event("a", n) | {"label": label} for n, label in enumerate(labels)),
        *(event("b", n) for n in range(count)),
        *({"id": f"b{n}", "label": label} for n, label in enumerate(labels)),
        *({"id": f"b{n}", "label": "c0"} for n in range(count)),
    ]


def built(stream, events):
    records = [Record(json.dumps(it).encode(), "log", n) for n, it in enumerate(events)]
    return stream.builder.build(records)[0]


def peak(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_late_labels_are_scored_again_a_part_at_a_time():
    stream = Stream(model={"max_pairs": 1000})  # or their table would grow by more than a batch
    stream.send(*wide_events()[:240])
    assert peak(stream.engine.process, built(stream, wide_events()[240:360])) < 1.5 * BUDGET


def test_each_batch_stays_within_the_budget():
    whole, cut, part = Stream(), Stream(), slice(120, 240)
    for stream in (whole, cut):
        stream.send(*wide_events()[: part.start])
    assert peak(whole.engine.process, built(whole, wide_events()[part])) > 2 * BUDGET
    for batch in cut.engine.batches(built(cut, wide_events()[part])):
        assert peak(cut.engine.process, batch) < BUDGET


def test_small_events_stay_in_one_batch():
    stream = Stream()
    events = built(stream, [{"features": {"text": "win cash"}, "label": "spam"}] * 300)
    assert stream.engine.batches(events) == [events]


@pytest.mark.parametrize("routing", ["key", "id"])
def test_a_worker_that_cuts_its_transactions_gives_the_same_answers(routing):
    events, replay = wide_events(), Stream()
    expected = [it["probabilities"] for it in replay.send(*events)[120:]]
    with MemoryGroup({"events": 1}, labels={"routing": routing}) as group:
        group.send(*events[:200], b"broken", *events[200:])
        group.start()
        assert group.cluster.commits > 10
        assert [it["probabilities"] for it in group.predictions()] == expected
        assert counts(group.model()) == counts(replay.model)
        assert [it.value for it in group.dead_letters()] == [b"broken"]


def test_an_event_too_wide_for_any_batch_is_rejected():
    stream = Stream(model={"max_classes": 2**17}, features={"0": {"type": "ignore"}})
    assert len(stream.send(*({"features": dict.fromkeys(range(n), 1)} for n in (33, 34)))) == 1
    (rejection,) = stream.rejections
    assert rejection.reason == "too_large"
    assert "33 features" in rejection.detail
    assert "model.max_classes" in rejection.detail
