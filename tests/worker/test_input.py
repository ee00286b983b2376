"""Where reading starts, how topics are merged, and how floods are told, without a broker."""

import pytest

from stream_nb.errors import InputError
from stream_nb.records import Record, Rejection
from stream_nb.worker.dead_letters import count_bad_records
from stream_nb.worker.intake.merging import Merger, portions
from stream_nb.worker.intake.offsets import Bounds, start_offset

EVENTS, LABELS = ("events", 0), ("labels", 0)


@pytest.mark.parametrize(
    ("saved", "committed", "from_end", "start"),
    [
        (None, None, False, 10),
        (None, None, True, 90),
        (None, 0, True, 90),
        (50, 50, True, 50),
        (50, None, False, 50),
        (50, 20, False, 50),
        (10, 10, False, 10),
        (90, 90, False, 90),
    ],
)
def test_the_state_says_where_to_start(saved, committed, from_end, start):
    bounds = Bounds(saved, committed, 10, 90)
    assert start_offset(EVENTS, bounds, 0, from_end=from_end, accept_gap=False) == start


@pytest.mark.parametrize(
    ("saved", "committed", "resume"),
    [(None, 40, 40), (None, 5, 10), (30, 40, 40), (9, 9, 10), (91, 91, 10), (30, 95, 10)],
)
def test_a_gap_is_refused_with_the_offset_that_accepting_it_gives(saved, committed, resume):
    bounds = Bounds(saved, committed, 10, 90)
    with pytest.raises(InputError, match=rf"events\[0\].* from offset {resume}, .*accept_gap"):
        start_offset(EVENTS, bounds, 0, from_end=False, accept_gap=False)
    assert start_offset(EVENTS, bounds, 0, from_end=False, accept_gap=True) == resume


class Backlog:
    """A member with 100 records in each topic, whose timestamps are their offsets."""

    def __init__(self):
        self.at = {EVENTS: 0, LABELS: 0}
        self.known_ends = {EVENTS: 100, LABELS: 100}
        self.merger, self.now = Merger(self, self.at, int, 20, 0), 0

    def positions(self):
        return self.at

    def ends(self):
        return {place: end for place, end in self.known_ends.items() if place in self.at}

    def pause(self, places):
        for place in places:
            del self.at[place]

    def start(self, offsets):
        self.at |= offsets

    def poll(self, place=EVENTS, count=0, seconds=0.2):
        offsets = range(self.at[place], self.at[place] + count)
        self.at[place] += count
        self.now += seconds
        records = [Record(b"", place[0], offset, 0, offset) for offset in offsets]
        self.merger.add(records)
        taken = dict(self.merger.take(self.now)).get(0, [])
        self.merger.throttle()
        return [(it.source, it.offset) for it in taken]


def test_a_topic_that_is_ahead_is_held_and_paused_until_the_other_catches_up():
    backlog = Backlog()
    assert backlog.poll(LABELS, 100) == []
    assert LABELS not in backlog.at
    taken = [record for _ in range(10) for record in backlog.poll(EVENTS, 10)]
    assert taken == [(topic, n) for n in range(100) for topic in ("events", "labels")]
    assert backlog.at[LABELS] == 100
    assert not backlog.merger.holding


def test_a_topic_that_gives_nothing_is_not_waited_for_for_ever():
    backlog = Backlog()
    backlog.poll(LABELS, 5)
    assert sum(len(backlog.poll()) for _ in range(15)) == 5


def test_slow_commits_and_a_slow_first_fetch_do_not_use_up_the_patience():
    backlog = Backlog()
    del backlog.known_ends[EVENTS]
    backlog.poll(LABELS, 5)
    assert not any(backlog.poll() for _ in range(100))
    backlog.known_ends[EVENTS] = 100
    assert backlog.poll(LABELS, 5, seconds=60) == []


def test_bad_records_are_a_flood_only_when_they_outnumber_the_good():
    records = [Record(b"", "events", offset, 0) for offset in range(3000)]
    rejections = [Rejection(record, "not_json", "junk") for record in records]
    assert count_bad_records(0, records, rejections[::2], limit=5) == 0
    with pytest.raises(InputError, match=r"events\[0\]@1:"):
        count_bad_records(4, records, rejections, limit=5)


def test_large_records_are_committed_a_few_at_a_time_and_in_order():
    ready = {n: [Record(bytes(500_000), "events", it, n) for it in range(7)] for n in (0, 1)}
    found = [dict(it) for it in portions(list(ready.items()))]
    assert [sum(map(len, it.values())) for it in found] == [5, 5, 4]
    for number, records in ready.items():
        assert [record for it in found for record in it.get(number, ())] == records
