"""Reads a group's dead letters, and sends them back to their source exactly once.

What has been sent back is kept as the offsets of one consumer group for each reason, so that
resending one reason passes over no other.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka import connect
from stream_nb.kafka.interface import Assignment, Broker, Member, Offsets, Outgoing
from stream_nb.kafka.ranges import read_between
from stream_nb.records import Record
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.worker.dead_letters import DETAIL, OFFSET, PARTITION, REASON, TOPIC, TRUNCATED


class Letter(NamedTuple):
    held: Record  # as the dead-letter topic has it
    source: Record  # as the worker read it
    reason: str
    detail: str
    truncated: bool


class Letters:
    """The dead letters of this group's inputs, up to where the topic ended at first."""

    def __init__(self, broker: Broker, kafka: KafkaSettings) -> None:
        self._broker, self._kafka, topic = broker, kafka, kafka.dead_letters
        self._counts = broker.partition_counts([topic, *kafka.input])
        if topic not in self._counts:
            raise InputError(f"there is no topic {topic}; check kafka.dead_letters")
        self._places = [(topic, number) for number in range(self._counts[topic])]
        # Fixed, so that a record which is rejected again is not sent round and round.
        self._ends = broker.end_offsets(self._places)

    def pending(self, reasons: set[str]) -> Iterator[Letter]:
        sent: dict[str, Offsets] = {}
        for letters, _ in self._read(self._broker.first_offsets(self._places), reasons):
            for letter in letters:
                if letter.reason not in sent:
                    with (
                        closing(connect(self._group(letter.reason))) as broker,
                        closing(broker.member([self._kafka.dead_letters])) as member,
                    ):
                        sent[letter.reason] = member.committed(self._places)
                held = letter.held
                if held.offset >= sent[letter.reason].get((held.source, held.partition or 0), 0):
                    yield letter

    def resend(self, reason: str) -> Iterator[Letter]:
        """Gives each letter once it is dealt with: sent, or passed over for an obstacle."""
        group = self._group(reason)
        with (
            closing(connect(group)) as broker,
            # First, because it ends a transaction that an interrupted run left open.
            closing(broker.transactor(group.group)) as transactor,
            closing(broker.member([group.dead_letters])) as member,
        ):
            assignment = self._join(member)
            sent, firsts = member.committed(self._places), broker.first_offsets(self._places)
            starts = {place: max(first, sent.get(place, 0)) for place, first in firsts.items()}
            for letters, reached in self._read(starts, {reason}):
                records = [letter.source for letter in letters if not self.obstacle(letter)]
                outgoing = [
                    Outgoing(
                        record.source, record.value, record.key, record.headers, record.partition
                    )
                    for record in records
                ]
                member.poll(0, 1)  # keeps our place in the group
                transactor.commit(outgoing, reached, assignment)
                yield from letters

    def obstacle(self, letter: Letter) -> str | None:
        if letter.truncated:
            return "only its start was kept; read it from the input topic, and feed it"
        if (letter.source.partition or 0) >= self._counts.get(letter.source.source, 0):
            return "its partition no longer exists"
        return None

    def _group(self, reason: str) -> KafkaSettings:
        return self._kafka.model_copy(update={"group": f"{self._kafka.group}-resend-{reason}"})

    def _join(self, member: Member) -> Assignment:
        # A run that was killed holds its partitions until its session ends.
        deadline = time.monotonic() + self._kafka.session_timeout_ms / 1000 + 15
        while time.monotonic() < deadline:
            assignment, _ = member.poll(0.1, 1)
            if assignment and assignment.partitions.issuperset(self._places):
                return assignment
        raise Unavailable("another resend seems to be running; try again when it has ended")

    def _read(self, starts: Offsets, reasons: set[str]) -> Iterator[tuple[list[Letter], Offsets]]:
        inputs = self._kafka.input
        for records, reached in read_between(self._broker, starts, self._ends):
            letters = filter(None, map(_opened, records))
            yield (
                [
                    letter
                    for letter in letters
                    if letter.reason in reasons and letter.source.source in inputs
                ],
                reached,
            )


def _opened(record: Record) -> Letter | None:
    """None for a record that no worker wrote."""
    try:
        # The worker's notes come last, after any headers of the same names that the record had.
        split = max(index for index, (name, _) in enumerate(record.headers) if name == TOPIC)
        notes = {
            name: (note or b"").decode(errors="replace") for name, note in record.headers[split:]
        }
        source = replace(
            record,
            source=notes[TOPIC],
            partition=abs(int(notes[PARTITION])),
            offset=int(notes[OFFSET]),
            headers=record.headers[:split],
        )
        return Letter(record, source, notes[REASON], notes[DETAIL], TRUNCATED in notes)
    except (KeyError, ValueError):
        return None
