"""One producer's wrong clock, in a live group on a broker in memory."""

import pytest

from tests.support.engine import counts
from tests.support.events import labelled
from tests.support.memory_group import MemoryGroup

START, HOUR = 1.7e9, 3600
KNOWN = [event | {"time": START + number} for number, event in enumerate(labelled(1200))]
STRAYS = [{"features": event["features"], "label": event["label"]} for event in labelled(20, 1)]


def counts_after(ahead, workers):
    with MemoryGroup({"events": 3}, model={"half_life": "1h"}) as group:
        group.start(workers)
        group.send(*KNOWN[:600])
        group.settle()
        group.send(*(stray | {"time": START + 600 + ahead} for stray in STRAYS), partition=1)
        group.settle()
        group.send(*KNOWN[600:])
        group.settle()
        return counts(group.model())


@pytest.mark.parametrize("workers", [1, 3])
def test_events_nine_hours_ahead_on_one_partition_do_no_harm_and_are_named(workers, caplog):
    expected = counts_after(0, workers)
    assert "clock" not in caplog.text
    assert counts_after(9 * HOUR, workers) == pytest.approx(expected, rel=0.01)
    assert ": 20 events were dated 9 hours ahead of the stream's clock" in caplog.text
