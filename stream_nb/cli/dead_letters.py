"""`stream-nb dead-letters`: lists rejected records, and sends them back after a fix.

What has been sent back is kept as the offsets of one consumer group for each reason, so that
resending one reason passes over no other.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from stream_nb.cli.options import Assignments, Config
from stream_nb.errors import InputError, Unavailable, printable, quoted

if TYPE_CHECKING:
    from stream_nb.broker.interface import Broker, Lease, Member, Offsets
    from stream_nb.records import Record
    from stream_nb.settings.kafka import KafkaSettings

command = typer.Typer(
    help="List the records that workers rejected, or send them back.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Reasons = Annotated[
    list[str] | None,
    typer.Option("--reason", metavar="NAME", help="Only this reason. May be repeated."),
]

_SHOWN_CHARACTERS = 500


@command.command("list")
def list_letters(
    reasons: Reasons = None,
    payloads: Annotated[
        bool, typer.Option("--payloads", help="Show each record's key and value too.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """List the dead letters that have not been sent back, with their reasons."""
    from stream_nb.broker import connect
    from stream_nb.settings.loading import load_settings

    kafka = load_settings(config, assignments or ()).kafka
    wanted, counts = _known(reasons), Counter[str]()
    with closing(connect(kafka)) as broker:
        for letter in _Letters(broker, kafka).pending(wanted):
            counts[letter.reason] += 1
            print(_as_json(letter, payloads) if as_json else _as_text(letter, payloads))
    print(f"Waiting: {_summary(counts)}.", file=sys.stderr)


@command.command()
def resend(reasons: Reasons = None, config: Config = None, assignments: Assignments = None) -> None:
    """Send dead letters back to where they came from, as they were, and each only once."""
    from stream_nb.broker import connect
    from stream_nb.settings.loading import load_settings

    kafka = load_settings(config, assignments or ()).kafka
    wanted, counts = _known(reasons), Counter[str]()
    with closing(connect(kafka)) as broker:
        letters = _Letters(broker, kafka)
        waiting = sorted({letter.reason for letter in letters.pending(wanted)})
        try:
            for letter in chain.from_iterable(map(letters.resend, waiting)):
                if obstacle := letters.obstacle(letter):
                    place = printable(letter.source.place)
                    print(f"{place}: not sent: {obstacle}", file=sys.stderr)
                else:
                    counts[letter.reason] += 1
        except Unavailable as error:
            raise Unavailable(
                f"{error}. Sent back so far: {_summary(counts)}. Running it again is safe"
            ) from None
    print(f"Sent back: {_summary(counts)}.")


class _Letter(NamedTuple):
    held: "Record"  # as the dead-letter topic has it
    source: "Record"  # as the worker read it
    reason: str
    detail: str
    truncated: bool


class _Letters:
    """The dead letters of this group's inputs, up to where the topic ended at first."""

    def __init__(self, broker: "Broker", kafka: "KafkaSettings") -> None:
        self._broker, self._kafka, topic = broker, kafka, kafka.dead_letters
        self._counts = broker.partition_counts([topic, *kafka.input])
        if topic not in self._counts:
            raise InputError(f"there is no topic {topic}; check kafka.dead_letters")
        self._places = [(topic, number) for number in range(self._counts[topic])]
        # Fixed, so that a record which is rejected again is not sent round and round.
        self._ends = broker.end_offsets(self._places)

    def pending(self, reasons: set[str]) -> Iterator[_Letter]:
        from stream_nb.broker import connect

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

    def resend(self, reason: str) -> Iterator[_Letter]:
        """Gives each letter once it is dealt with: sent, or passed over for an obstacle."""
        from stream_nb.broker import connect
        from stream_nb.broker.interface import Outgoing

        group = self._group(reason)
        with (
            closing(connect(group)) as broker,
            # First, because it ends a transaction that an interrupted run left open.
            closing(broker.transactor(group.group)) as transactor,
            closing(broker.member([group.dead_letters])) as member,
        ):
            lease = self._join(member)
            sent, firsts = member.committed(self._places), broker.first_offsets(self._places)
            starts = {place: max(first, sent.get(place, 0)) for place, first in firsts.items()}
            for letters, reached in self._read(starts, {reason}):
                records = [letter.source for letter in letters if not self.obstacle(letter)]
                outgoing = [
                    Outgoing(it.source, it.value, it.key, it.headers, it.partition)
                    for it in records
                ]
                member.poll(0, 1)  # keeps our place in the group
                transactor.commit(outgoing, reached, lease)
                yield from letters

    def obstacle(self, letter: _Letter) -> str | None:
        if letter.truncated:
            return "only its start was kept; read it from the input topic, and feed it"
        if (letter.source.partition or 0) >= self._counts.get(letter.source.source, 0):
            return "its partition no longer exists"
        return None

    def _group(self, reason: str) -> "KafkaSettings":
        return self._kafka.model_copy(update={"group": f"{self._kafka.group}-resend-{reason}"})

    def _join(self, member: "Member") -> "Lease":
        import time

        # A run that was killed holds its partitions until its session ends.
        deadline = time.monotonic() + self._kafka.session_timeout_ms / 1000 + 15
        while time.monotonic() < deadline:
            lease, _ = member.poll(0.1, 1)
            if lease and lease.partitions.issuperset(self._places):
                return lease
        raise Unavailable("another resend seems to be running; try again when it has ended")

    def _read(
        self, starts: "Offsets", reasons: set[str]
    ) -> Iterator[tuple[list[_Letter], "Offsets"]]:
        from stream_nb.worker.checkup import read_between

        inputs = self._kafka.input
        for records, reached in read_between(self._broker, starts, self._ends):
            letters = filter(None, map(_opened, records))
            yield (
                [it for it in letters if it.reason in reasons and it.source.source in inputs],
                reached,
            )


def _opened(record: "Record") -> _Letter | None:
    """None for a record that no worker wrote."""
    from msgspec.structs import replace

    from stream_nb.worker.dead_letters import DETAIL, OFFSET, PARTITION, REASON, TOPIC, TRUNCATED

    try:
        # The worker's notes come last, after any headers of the same names that the record had.
        split = max(index for index, (name, _) in enumerate(record.headers) if name == TOPIC)
        notes = {name: (it or b"").decode(errors="replace") for name, it in record.headers[split:]}
        source = replace(
            record,
            source=notes[TOPIC],
            partition=abs(int(notes[PARTITION])),
            offset=int(notes[OFFSET]),
            headers=record.headers[:split],
        )
        return _Letter(record, source, notes[REASON], notes[DETAIL], TRUNCATED in notes)
    except (KeyError, ValueError):
        return None


def _known(reasons: list[str] | None) -> set[str]:
    from stream_nb.records import REASONS

    for reason in reasons or ():
        if reason not in REASONS:
            raise InputError(f"--reason {quoted(reason)}: expected one of {', '.join(REASONS)}")
    return set(reasons or REASONS)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common()) or "none"


def _time(letter: _Letter) -> str:
    from datetime import UTC, datetime

    return f"{datetime.fromtimestamp(letter.held.timestamp or 0, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _payload(letter: _Letter) -> dict[str, str | None]:
    parts = {"key": letter.source.key, "value": letter.source.value}
    return {
        name: None if data is None else data.decode(errors="backslashreplace")
        for name, data in parts.items()
    }


def _as_text(letter: _Letter, payloads: bool) -> str:
    lines = [f"{_time(letter)}  {letter.reason:11}  {letter.source.place}: {letter.detail}"]
    for name, text in _payload(letter).items() if payloads else ():
        if text is not None:
            more = "…" * (len(text) > _SHOWN_CHARACTERS)
            lines.append(f"    {name}: {text[:_SHOWN_CHARACTERS]}{more}")
    return "\n".join(map(printable, lines))


def _as_json(letter: _Letter, payloads: bool) -> str:
    import json

    source = letter.source
    place = {"topic": source.source, "partition": source.partition, "offset": source.offset}
    why = {"reason": letter.reason, "detail": letter.detail, "truncated": letter.truncated}
    # Escaped to ASCII, which keeps control characters from a terminal.
    return json.dumps(
        {"time": _time(letter), **place, **why, **(_payload(letter) if payloads else {})}
    )
