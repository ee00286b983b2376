"""The Broker interface on a store in memory."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_nb.errors import Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.faults import unsettled
from stream_nb.kafka.interface import Assignment, OffsetGone, Offsets, Outgoing
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.transaction import StepwiseTransactor
from tests.support.memory_broker.group import Token
from tests.support.memory_broker.log import Topic


class Commit(NamedTuple):
    number: int  # counted over the cluster, from 1
    transactional_id: str
    records: Sequence[Outgoing]
    offsets: Offsets
    assignment: Assignment


class MemoryBroker:
    def __init__(self, store, settings, strikes):
        self._store, self._settings, self._strikes = store, settings, strikes

    def partition_counts(self, topics):
        with self._store.lock:
            return {it: n for it, n in self._store.partition_counts().items() if it in topics}

    def replica_counts(self, topics):
        with self._store.lock:
            return {name: it.replicas for name, it in self._store.topics.items() if name in topics}

    def create_topic(self, topic, partitions, config, replicas=None):
        with self._store.changing():
            if topic not in self._store.topics:
                self._store.topics[topic] = Topic(topic, partitions or 1, config, replicas or 1)
                self._announce(topic)

    def grow_topic(self, topic, partitions):
        with self._store.changing():
            if len(self._store.topic(topic).logs) < partitions:
                self._store.topic(topic).grow(partitions)
                self._announce(topic)

    def topic_config(self, topic):
        with self._store.lock:
            return dict(self._store.topic(topic).config)

    def first_offsets(self, partitions):
        return self._of_each(partitions, lambda log: log.first)

    def end_offsets(self, partitions):
        return self._of_each(partitions, lambda log: log.end)

    def offsets_at(self, partitions, time):
        return self._of_each(partitions, lambda log: log.offset_at(time))

    def delete_before(self, offsets):
        with self._store.changing():
            for place, offset in offsets.items():
                self._store.log(place).delete_before(offset)

    def member(self, topics):
        return MemoryMember(self._store, self._settings, topics)

    def reader(self):
        return MemoryReader(self._store)

    def transactor(self, transactional_id):
        return MemoryTransactor(self._store, self._settings, transactional_id, self._strikes)

    def sender(self):
        return MemorySender(self._store)

    def close(self):
        pass

    def _of_each(self, partitions, look):
        with self._store.lock:
            return {place: look(self._store.log(place)) for place in partitions}

    def _announce(self, topic):
        for group in self._store.groups.values():
            group.topic_changed(topic)


class _Consumer:
    def __init__(self, store):
        self._store = store
        self._positions = {}

    def positions(self):
        return dict(self._positions)

    def _fetch(self, max_records):
        records, moved = [], {}
        counts = self._store.partition_counts()
        for place, offset in self._positions.items():
            if place[1] < counts.get(place[0], 0):
                batch, position = self._store.log(place).read(offset, max_records - len(records))
                records += batch
                if position != offset:
                    moved[place] = position
        # Those that were served go last, so that no partition starves.
        self._positions = {p: at for p, at in self._positions.items() if p not in moved} | moved
        return records


class MemoryReader(_Consumer):
    def assign(self, offsets):
        self._positions = dict(offsets)

    def poll(self, timeout, max_records):
        records, before = [], self.positions()

        def progressed():
            records.extend(self._fetch(max_records))
            return self._positions != before

        self._store.wait_for(progressed, timeout)
        return records

    def close(self):
        pass


class MemoryMember(_Consumer):
    """Joins at its first poll, and hears of a rebalance only by polling."""

    def __init__(self, store, settings, topics):
        super().__init__(store)
        self.topics = frozenset(topics)
        self.member_id = None
        self.assignment = None
        self._settings = settings
        self._serial = 0
        with store.lock:
            self.group = store.groups[settings.group]

    def poll(self, timeout, max_records):
        records, before = [], self.assignment

        def news():
            self._follow_group()
            records.extend(self._fetch(max_records))
            return records or self.assignment is not before

        try:
            self._store.wait_for(news, timeout)
        except OffsetGone:
            self._end_assignment()
            raise
        return self.assignment, records

    def start(self, offsets):
        if self.assignment:
            self._positions |= {
                p: at for p, at in offsets.items() if p in self.assignment.partitions
            }

    def pause(self, partitions):
        self._positions = {p: at for p, at in self._positions.items() if p not in partitions}

    def committed(self, partitions):
        def settled():
            return not any(self._store.is_pending(self._settings.group, p) for p in partitions)

        with self._store.lock:
            if not self._store.wait_for(settled, tuning.settle_seconds(self._settings)):
                raise unsettled(self._settings)
            return {place: at for place, at in self.group.offsets.items() if place in partitions}

    def ends(self):
        with self._store.lock:
            return {place: self._store.log(place).end for place in self._positions}

    def close(self):
        with self._store.changing():
            self.group.remove(self.member_id)

    def _end_assignment(self):
        self.assignment, self._positions = None, {}

    def _follow_group(self):
        group = self.group
        if self.member_id not in group.members:
            self.member_id = group.add(self)
            self._store.lock.notify_all()
        if group.rebalancing:
            self._end_assignment()
            if group.rejoin(self.member_id, self._store.partition_counts()):
                self._store.lock.notify_all()
        elif self.assignment is None:
            self._serial += 1
            token = Token(self.member_id, group.generation)
            self.assignment = Assignment(self._serial, group.assignment[self.member_id], token)


class MemorySender:
    def __init__(self, store):
        self._store = store

    def send(self, records, timestamp=None):
        with self._store.changing():
            self._store.append(records, timestamp=timestamp)

    def close(self):
        pass


class MemoryTransactor(StepwiseTransactor):
    def __init__(self, store, settings, transactional_id, strikes):
        self._store, self._settings, self._strikes = store, settings, strikes
        self.quota = Quota("writes")
        self._id = transactional_id
        self._coming = self._commit = None
        with store.changing():
            self._epoch = store.fence(transactional_id)

    def budget(self):
        return self._strikes.budget

    def begin(self):
        coming, self._coming = self._coming, None  # None where a test takes the steps itself
        self._commit = coming and Commit(self._strikes.count_commit(), self._id, *coming)
        self._reach("ready")

    def commit(self, records, offsets, assignment, *accepted):
        self._coming = records, dict(offsets), assignment
        super().commit(records, offsets, assignment, *accepted)

    def send_records(self, records):
        with self._store.changing():
            self._store.append(records, self._transaction())
        self._reach("written")

    def send_offsets(self, offsets, assignment):
        """As on Kafka, the generation is checked here, and not again at the end."""
        group = self._settings.group
        with self._store.changing():
            transaction = self._transaction()
            if self._store.groups[group].fences(assignment.token):
                raise Unavailable("cannot commit: the group has rebalanced since this assignment")
            transaction.offsets |= {(group, place): at for place, at in offsets.items()}

    def end(self):
        self._reach("ending")
        with self._store.changing():
            self._transaction()
            self._store.end(self._id, commit=True)
        self._reach("committed")

    def close(self):
        with self._store.changing():
            if self._store.holds(self._id, self._epoch):
                self._store.end(self._id, commit=False)

    def _reach(self, point):
        if self._commit:
            self._strikes.reach(point, self._commit)

    def _transaction(self):
        if not self._store.holds(self._id, self._epoch):
            raise Unavailable("cannot commit: this producer is fenced")
        seconds = tuning.transaction_timeout_ms(self._settings) / 1000
        return self._store.transaction(self._id, seconds)
