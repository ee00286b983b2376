"""How many series a worker with many classes gives Prometheus."""

from types import SimpleNamespace

import pytest

from stream_nb.worker.monitoring import corrections, metrics
from stream_nb.worker.monitoring.metrics import WorkerCollector
from tests.support.memory_group import MemoryGroup
from tests.support.workers import eventually

CLASSES = 77
REVIEWED = {
    "decision": {"rule": "threshold", "thresholds": {"*": 0.9}, "otherwise": "review"},
    "audit": {"share": 1},
}
REMOVED = {"change": "removed", "figure": "support", "class": "c0"}


def lessons(classes, rounds=4):
    for number in range(rounds * classes):
        name = f"c{number % classes}"
        yield {"id": f"{name}-{number // classes}", "features": {"text": name}, "label": name}


def samples(collector):
    return [sample for family in collector.collect() for sample in family.samples]


def removed(collector):
    return [
        sample.value
        for sample in samples(collector)
        if sample.name == "stream_nb_revisions_total" and REMOVED.items() <= sample.labels.items()
    ]


@pytest.mark.parametrize(("sections", "most"), [({}, 1100), (REVIEWED, 2700)])
def test_many_classes_stay_within_a_budget_of_series(sections, most):
    with MemoryGroup({"events": 1}, **sections) as group:
        group.send(*lessons(CLASSES))
        shown = samples(WorkerCollector(group.start().monitor))
    assert len({sample.labels.get("class") for sample in shown} - {None, ""}) == CLASSES
    assert len(shown) <= most


def test_a_first_correction_rises_from_zero_so_that_prometheus_counts_it(monkeypatch):
    clock = SimpleNamespace(now=0, time=metrics.time.time, monotonic=lambda: clock.now)
    monkeypatch.setattr(metrics, "time", clock)
    with MemoryGroup({"events": 1}) as group:
        group.send(*lessons(CLASSES))
        collector = WorkerCollector(group.start().monitor)
        assert removed(collector) == []
        group.send({"id": "c0-3", "label": "c1"})
        eventually(lambda: group.metric("labels_total", result="corrected"))
        seen = []
        for now in (1000, 1060, 1000 + corrections.LEAD_SECONDS, 2000):
            clock.now = now
            seen += removed(collector)
    assert seen == [0, 0, 1, 1]


def test_a_shown_series_does_not_fall_when_the_classes_become_many():
    with MemoryGroup({"events": 1}) as group:
        group.send(*lessons(corrections.FEW_CLASSES))
        collector = WorkerCollector(group.start().monitor)
        assert removed(collector) == [0]
        group.send({"id": "c0-3", "label": "c1"})
        eventually(lambda: removed(collector) == [1])
        group.send({"features": {"text": "new"}, "label": "new"})
        eventually(lambda: group.metric("learned_events", **{"class": "new"}))
        assert removed(collector) == [1]
