"""What the other tests take for granted of a group in memory."""

import time

from stream_nb.worker.monitoring.monitor import Monitor
from tests.support.memory_group import MemoryGroup


def test_it_has_settled_only_once_its_metrics_have_the_commit(monkeypatch):
    committed = Monitor.committed
    monkeypatch.setattr(Monitor, "committed", lambda *given: time.sleep(0.3) or committed(*given))
    with MemoryGroup({"events": 1}) as group:
        group.start()
        group.send({"id": "a", "text": "hello"})
        group.settle()
        assert group.metric("predictions_total") == 1
