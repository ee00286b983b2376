"""Commits under one assignment, and keeps that assignment alive.

The state in memory runs ahead of Kafka by one transaction at most. If anything fails, the worker
drops all of it and restores.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from stream_nb.changelog.reader import StateReader
from stream_nb.events.builder import EventBuilder
from stream_nb.kafka.flight import Flight
from stream_nb.kafka.interface import Assignment, Broker, Member, Offsets, Outgoing, Transactor
from stream_nb.records import LAST_TIME, Record
from stream_nb.settings import Settings
from stream_nb.worker.api.replica import Replica
from stream_nb.worker.monitoring.monitor import Monitor
from stream_nb.worker.pacing import Pace
from stream_nb.worker.transaction import Transaction

TRANSACTION_BYTES = 4 * 2**20  # of a snapshot: well within the transaction timeout


class Interrupted(Exception):
    """The assignment has ended or the worker is stopping. A commit in flight may still succeed."""


@dataclass(frozen=True)
class Tools:
    settings: Settings
    broker: Broker
    member: Member
    transactor: Transactor
    reader: StateReader
    builder: EventBuilder
    monitor: Monitor
    max_dead_letter_bytes: int
    stopping: Callable[[], bool]
    replica: Replica | None
    pace: Pace


class Committer:
    """A commit that is not waited for goes on beside the caller, who must `settle` in the end."""

    def __init__(self, tools: Tools, assignment: Assignment) -> None:
        self.tools, self.assignment = tools, assignment
        self._state = tools.reader.state
        self.commits = 0  # that have succeeded
        self._flight: Flight | None = None
        self._unsettled: Transaction | None = None  # the one in flight, unless that is a `write`

    @property
    def is_ahead(self) -> bool:
        """Whether the state in memory has changes that Kafka may lack."""
        return self._unsettled is not None

    @contextmanager
    def transaction(self, *, wait: bool = True) -> Iterator[Transaction]:
        if self._unsettled:
            self.settle()
        transaction = Transaction(self._state, self.tools.max_dead_letter_bytes, time.time())
        # 1. Score and learn in memory, and write down what changed beside the predictions.
        yield transaction
        if records := transaction.records():
            # 2. Commit them with the offsets, fenced by the assignment.
            self._send(records)
            self._unsettled = transaction
            if wait or self._is_under_quota:
                self.settle()

    def settle(self) -> None:
        """Waits for the commit in flight, and raises its fault."""
        flight, transaction = self._flight, self._unsettled
        self._flight = self._unsettled = None
        if flight:
            duration = flight.commit()
            self.commits += 1
            self.tools.monitor.beat()
            if transaction:
                # 3. Only now does any counter move.
                self._state.confirm()
                self.tools.monitor.committed(transaction, self._state.engine, duration)

    def write(
        self, records: Iterable[Outgoing], offsets: Offsets | None = None, *, wait: bool = True
    ) -> None:
        """In as many transactions as it takes, so what makes a snapshot count must come last."""
        batch: list[Outgoing] = []
        size = 0
        for record in records:
            if batch and size + len(record.value) > self.room():
                self._send(batch, offsets)
                self.settle()
                batch, size = [], 0
            batch.append(record)
            size += len(record.value)
        if batch:
            self._send(batch, offsets)
        if wait or self._is_under_quota:
            self.settle()

    def room(self, most: int | None = None) -> int:
        """The bytes that the next transaction may write, under the broker's quota."""
        return self.tools.pace.room(self.tools.transactor, most or TRANSACTION_BYTES, self._beat)

    def input_room(self, most: int) -> int:
        return self.tools.pace.input_room(self.tools.transactor, most, self._beat)

    def poll(self, timeout: float, max_records: int = 1) -> list[Record]:
        self._beat()
        if self._flight:
            self._flight.commit_offsets()  # before the poll, which may join a new generation
        assignment, records = self.tools.member.poll(timeout, max_records)
        if assignment is None or assignment.serial != self.assignment.serial:
            raise Interrupted
        for record in records:
            # A broker may take any number. One in nanoseconds is more than the state can hold.
            if (record.timestamp or 0.0) > LAST_TIME:
                record.timestamp = None
                warning = (
                    f"{record.source} has records with timestamps after the year 2200, which are "
                    "ignored; have their producer give milliseconds"
                )
                self.tools.monitor.warn_once([warning])
        return records

    def pulse(self) -> None:
        """Keeps our place in the group through long work. The partitions must be paused."""
        self.poll(0)

    def _send(self, records: Sequence[Outgoing], offsets: Offsets | None = None) -> None:
        self.settle()
        self.room()
        offsets = offsets or self._state.offsets(self.assignment.partitions)
        self._flight = Flight(self.tools.transactor, records, offsets, self.assignment)

    @property
    def _is_under_quota(self) -> bool:
        """Then the next commit's size depends on how this one fares."""
        return self.tools.transactor.budget() is not None

    def _beat(self) -> None:
        self.tools.monitor.beat()
        if self.tools.stopping():
            raise Interrupted
