"""Topics that are lists: as much of a broker as reading and trimming a group's state needs."""

from collections import defaultdict

from stream_nb.broker.interface import OffsetGone
from stream_nb.records import Record


class Logs:
    def __init__(self):
        self.records, self.firsts = defaultdict(list), defaultdict(int)

    def append(self, outgoing):
        for topic, value, key, _, number in outgoing:
            log = self.records[topic, number]
            log.append(Record(value, topic, len(log), number, key=key))

    def first_offsets(self, places):
        return {place: self.firsts[place] for place in places}

    def end_offsets(self, places):
        return {place: len(self.records[place]) for place in places}

    def delete_before(self, offsets):
        self.firsts.update(offsets)

    def reader(self):
        return ListReader(self)


class ListReader:
    def __init__(self, logs):
        self._logs, self._positions = logs, {}

    def assign(self, offsets):
        self._positions = dict(offsets)

    def positions(self):
        return self._positions

    def poll(self, timeout, max_records):
        records = []
        for place, offset in self._positions.items():
            if offset < self._logs.firsts[place]:
                raise OffsetGone("deleted")
            records += (fetched := self._logs.records[place][offset : offset + 3])
            self._positions[place] += len(fetched)
        return records
