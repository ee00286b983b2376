"""Writes a group's state as the owner of its first partition would, one step at a time."""

import json
from collections import defaultdict
from itertools import chain

import zstandard

from stream_nb.changelog.chunks import Assembler, number_of
from stream_nb.changelog.group import GroupState
from stream_nb.changelog.reader import StateReader
from stream_nb.changelog.snapshots import Snapshots
from stream_nb.engine.engine import Engine
from stream_nb.events.builder import EventBuilder
from stream_nb.model.model import Model
from stream_nb.records import Record
from tests.support.memory_broker import MemoryCluster


def follow(reader):
    while reader.follow():
        pass


def remembered(store):
    """The features by id. Those of an early label are None."""
    return {
        table.id_of(row): table.features_of(row)
        for table in store.tables()
        for row in range(len(table))
    }


def unpacked(topics):
    """The content of the messages in these topics' records."""
    found = []
    for records in topics:
        assemblers = defaultdict(Assembler)
        for record in records:
            if message := assemblers[record.partition, number_of(record)].add(record):
                found.append(zstandard.decompress(message.data[10:]))
    return b"".join(found)


class StateWriter:
    def __init__(self, settings, partitions=1):
        self.settings, self.cluster, self._partitions = settings, MemoryCluster(), partitions
        self._broker, self._read = self.cluster.connect(settings.kafka), 0
        for topic in settings.kafka.partitioned_state_topics:
            self._broker.create_topic(topic, partitions, {})
        self._broker.create_topic(settings.kafka.model_topic, 1, {})

    def found(self):
        snapshots = Snapshots(GroupState(self.settings, self._partitions))
        self.append([*chain(*snapshots.of_models(Engine(Model(self.settings))))])
        self.reader = self.restored()
        self.snapshots = Snapshots(self.reader.state)

    def restored(self, owned=(0,), pulse=lambda: None, partitions=None):
        state = GroupState(self.settings, partitions or self._partitions)
        reader = StateReader(self._broker, state)
        assert reader.load_models(pulse)
        reader.catch_up(owned, pulse)
        return reader

    def append(self, records):
        self._broker.sender().send(records)

    def commit(self, events):
        state, values = self.reader.state, [json.dumps(it).encode() for it in events]
        records = [Record(it, "events", self._read + n, 0) for n, it in enumerate(values)]
        self._read += len(records)
        state.advance(0, {("events", 0): self._read})
        result = state.engine.process(EventBuilder(self.settings).build(records)[0])
        self.append(state.record(0, result))
        follow(self.reader)

    def due(self):
        return [*chain(*self.snapshots.due())]

    def checkpoint(self):
        self.append(self.reader.state.record(0, checkpoint=True))
        follow(self.reader)

    def snapshot(self, *, trim=True):
        self.append(self.due())
        follow(self.reader)
        self.checkpoint()
        if trim:
            self.trim()

    def trim(self):
        self._broker.delete_before(self.snapshots.unneeded())
