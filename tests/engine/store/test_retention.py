"""How long labelled events are kept, and so within reach of corrections, undo and erase."""

import pytest

from stream_nb.engine.repair import Erase, Undo
from tests.support.engine import Stream, counts

START, HOUR, DAY = 1_700_000_000, 3600, 86400
EVENT = {"id": "a", "features": {"text": "zebra"}, "label": "spam", "time": START}


def aged(hours, first=EVENT, **sections):
    """A labelled event, and then another one for each hour."""
    stream, other = Stream(**sections), {"features": {"text": "lunch"}, "label": "ham"}
    stream.send(first, source="job")
    stream.send(*(other | {"time": START + HOUR * hour} for hour in range(1, hours + 1)), batch=500)
    return stream


def is_corrected(stream):
    stream.send({"id": "a", "label": "ham"})
    return stream.total("corrected") == 1


@pytest.mark.parametrize(
    ("sections", "hours"),
    [
        ({"labels": {"keep": "30d"}}, 30 * 24),
        ({"labels": {"keep": "1d"}}, 24),
        ({"labels": {"keep": "10d"}, "model": {"half_life": "7d"}}, 10 * 24),
        ({"model": {"half_life": "1d"}}, 30 * 24),
        ({"model": {"half_life": "1h"}}, 7 * 24),
        ({"model": {"half_life": 20}}, 30 * 20),
        ({"model": {"half_life": 2}}, 7 * 24),
    ],
    ids=str,
)
def test_a_labelled_event_is_kept_for_so_long(sections, hours):
    assert is_corrected(aged(hours, **sections))
    later = aged(hours + 1, **sections)
    assert len(later.store) == hours + 1
    assert not is_corrected(later)
    assert later.model.learned == hours + 2


@pytest.mark.parametrize(
    "sections",
    [{}, {"model": {"half_life": "1h"}, "models": {"next": {"model": {"half_life": "1000d"}}}}],
    ids=str,
)
def test_it_is_kept_while_it_weighs_in_any_model(sections):
    assert is_corrected(aged(400 * 24, **sections))


@pytest.mark.parametrize("event_id", ["a", None])
@pytest.mark.parametrize("order", [Undo("job"), Erase(where={"text": "zebra"})], ids=str)
def test_a_repair_reaches_an_event_long_after_its_window(event_id, order):
    stream = aged(30 * 24, EVENT | {"id": event_id})
    assert stream.repair(order).labels == 1
    assert counts(stream.model) == counts(aged(30 * 24, EVENT | {"label": None}).model)


def test_every_event_of_an_id_that_comes_and_goes_is_kept():
    stream = Stream(labels={"window": "1d"})
    for hour in range(0, 200, 2):
        records = [{"features": {"text": "tick"}}]
        if hour % 50 == 10:
            records += EVENT, {"id": "a", "features": {"text": "other"}}
        stream.send(*(record | {"time": START + HOUR * hour} for record in records))
    assert stream.model.learned == stream.repair(Erase(["a"])).labels == 4
    assert not len(stream.store)
