"""Writes a group's state as the owner of its first partition would, one step at a time."""

import json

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


class JournalWriter:
    def __init__(self, settings, partitions=1):
        self.settings, self.cluster, self._partitions = settings, MemoryCluster(), partitions
        self._broker, self._read = self.cluster.connect(settings.kafka), 0
        self._broker.create_topic(settings.kafka.state_topic, partitions, {})
        self._broker.create_topic(settings.kafka.model_topic, 1, {})

    def found(self):
        snapshots = Snapshots(GroupState(self.settings, self._partitions))
        self.append(list(snapshots.of_models(Engine(Model(self.settings))).records()))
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
        return [list(it.records()) for it in iter(self.snapshots.due, None)]

    def snapshot(self, *, trim=True):
        ledger, models = self.due()
        self.append(ledger + models)
        follow(self.reader)
        if trim:
            self.trim()

    def trim(self):
        self._broker.delete_before(self.snapshots.unneeded())
