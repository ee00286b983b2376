"""`stream-nb dead-letters`: lists rejected records, and sends them back after a fix."""

import json
import sys
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config
from stream_nb.errors import InputError, Unavailable, printable, quoted

if TYPE_CHECKING:
    from stream_nb.cli.admin.resending import Letter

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
    from stream_nb.cli.admin.resending import Letters
    from stream_nb.kafka import connect
    from stream_nb.settings.loading import load_settings

    kafka = load_settings(config, assignments or ()).kafka
    wanted, counts = _known(reasons), Counter[str]()
    with closing(connect(kafka)) as broker:
        for letter in Letters(broker, kafka).pending(wanted):
            counts[letter.reason] += 1
            print(_as_json(letter, payloads) if as_json else _as_text(letter, payloads))
    print(f"Waiting: {_summary(counts)}.", file=sys.stderr)


@command.command()
def resend(reasons: Reasons = None, config: Config = None, assignments: Assignments = None) -> None:
    """Send dead letters back to where they came from, as they were, and each only once."""
    from stream_nb.cli.admin.resending import Letters
    from stream_nb.kafka import connect
    from stream_nb.settings.loading import load_settings

    kafka = load_settings(config, assignments or ()).kafka
    wanted, counts = _known(reasons), Counter[str]()
    with closing(connect(kafka)) as broker:
        letters = Letters(broker, kafka)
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


def _known(reasons: list[str] | None) -> set[str]:
    from stream_nb.records import REASONS

    for reason in reasons or ():
        if reason not in REASONS:
            raise InputError(f"--reason {quoted(reason)}: expected one of {', '.join(REASONS)}")
    return set(reasons or REASONS)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common()) or "none"


def _time(letter: "Letter") -> str:
    return f"{datetime.fromtimestamp(letter.held.timestamp or 0, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _payload(letter: "Letter") -> dict[str, str | None]:
    parts = {"key": letter.source.key, "value": letter.source.value}
    return {
        name: None if data is None else data.decode(errors="backslashreplace")
        for name, data in parts.items()
    }


def _as_text(letter: "Letter", payloads: bool) -> str:
    lines = [f"{_time(letter)}  {letter.reason:11}  {letter.source.place}: {letter.detail}"]
    for name, text in _payload(letter).items() if payloads else ():
        if text is not None:
            more = "…" * (len(text) > _SHOWN_CHARACTERS)
            lines.append(f"    {name}: {text[:_SHOWN_CHARACTERS]}{more}")
    return "\n".join(map(printable, lines))


def _as_json(letter: "Letter", payloads: bool) -> str:
    source = letter.source
    place = {"topic": source.source, "partition": source.partition, "offset": source.offset}
    why = {"reason": letter.reason, "detail": letter.detail, "truncated": letter.truncated}
    # Escaped to ASCII, which keeps control characters from a terminal.
    return json.dumps(
        {"time": _time(letter), **place, **why, **(_payload(letter) if payloads else {})}
    )
