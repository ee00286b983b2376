"""`stream-nb labels`: takes a bad labelling job back, or erases events from a live group."""

import sys
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config, Tenant
from stream_nb.errors import InputError, quoted

if TYPE_CHECKING:
    from stream_nb.engine.repair import Erase, Report, Undo

command = typer.Typer(
    help="Take labels back, or erase events, in a live group.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what it would do, and change nothing.")
]

_MAX_ORDER_CHARACTERS = 200_000


@command.command()
def undo(
    source: Annotated[str, typer.Option(metavar="NAME", help="Who gave the labels.")],
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="From this time, or from a duration such as 2h ago."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Up to this time or duration ago, which is left out."),
    ] = None,
    tenant: Tenant = None,
    dry_run: DryRun = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Take back one source's labels. What stood before them stands again."""
    from stream_nb.backtest.display import plural
    from stream_nb.engine.repair import Undo

    order = Undo(source, _moment("--since", since), _moment("--until", until), tenant)
    if order.since is not None and order.until is not None and order.since >= order.until:
        raise InputError(
            f"--since ({_shown(order.since)}) must lie before --until ({_shown(order.until)}); "
            "a duration counts back from now"
        )
    report = _give(order, dry_run, config, assignments)
    print(
        f"{'Would undo' if dry_run else 'Undid'} {plural(report.labels, 'label')} "
        f"from {quoted(source)}. "
        f"Events with an earlier label again: {report.restored:,}; "
        f"with none: {report.events - report.restored:,}."
    )
    horizon = report.remembered_since
    if not report.out_of_reach:
        print("Too old to reach: 0.")
    else:
        older = "" if horizon is None else f" from before {_shown(horizon)}, or"
        print(
            f"Too old to reach: {report.out_of_reach:,}. They are{older} no longer remembered, "
            "and any of them in the span stay learned."
        )
    if not report.labels and not report.out_of_reach:
        print("warning: no such label is remembered; check --source and the span", file=sys.stderr)


@command.command()
def erase(
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="An event's id. May be repeated.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="A feature's value. If repeated, all must hold."),
    ] = None,
    tenant: Tenant = None,
    dry_run: DryRun = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Unlearn events, and remove them from the group's state topics."""
    from stream_nb.backtest.display import plural
    from stream_nb.engine.repair import Erase

    if (ids and where) or not (ids or where or tenant):
        raise InputError(
            "name the events with either --id ID or --where FIELD=VALUE, or a --tenant"
        )
    if sum(map(len, ids or where or ())) > _MAX_ORDER_CHARACTERS:
        raise InputError(f"that is over {_MAX_ORDER_CHARACTERS:,} characters; erase in parts")
    pairs = [condition.partition("=") for condition in where or ()]
    values = {name.removeprefix("features."): value for name, _, value in pairs}
    if not all(name and equals for name, equals, _ in pairs) or len(values) < len(pairs):
        raise InputError("--where: expected FIELD=VALUE, with each field once")
    report = _give(Erase(ids or [], values, tenant), dry_run, config, assignments)
    print(
        f"{'Would erase' if dry_run else 'Erased'} {plural(report.events, 'event')}, "
        f"of which {report.labels:,} had been learned."
    )
    beyond = f"Beyond reach: {plural(max(report.forgotten, 0), 'label')} in the model"
    if report.forgotten <= 0:
        print(f"{beyond}.")
    elif not (ids or values):
        print(
            f"{beyond}, whose events are not kept. The tenant's own counts "
            f"{'would be' if dry_run else 'were'} removed; what such an event taught the "
            "shared ones stays."
        )
    elif len(values) == 1:
        print(
            f"{beyond}, whose events are not kept. The counts of this value itself "
            f"{'would be' if dry_run else 'were'} removed; what else such an event taught stays."
        )
    else:
        print(f"{beyond}, whose events are not kept. What such an event taught stays.")
    if not report.events:
        cause = "has that field" if values and not report.has_field else "matches"
        print(f"warning: no remembered event {cause}", file=sys.stderr)


def _give(
    order: "Undo | Erase", dry_run: bool, config: Path | None, assignments: list[str] | None
) -> "Report":
    from stream_nb.changelog import repairs
    from stream_nb.kafka import connect
    from stream_nb.settings.loading import load_settings

    settings = load_settings(config, assignments or ())
    with closing(connect(settings.kafka)) as broker:
        return (repairs.rehearse if dry_run else repairs.carry_out)(broker, settings, order)


def _moment(flag: str, text: str | None) -> float | None:
    from stream_nb.events.time import LEAST_EPOCH, is_compact_date, to_epoch
    from stream_nb.settings.base import seconds

    if text is None:
        return None
    with suppress(ValueError):
        return time.time() - seconds(text)
    moment = to_epoch(text)
    is_number = text.replace(".", "", 1).isdigit()
    misread = is_number and ((moment or 0) < LEAST_EPOCH or is_compact_date(text))
    if moment is None or misread or not abs(moment) < 1e11:
        expected = "a time such as 2025-01-31T12:00:00Z, or a duration such as 2h"
        raise InputError(f"{flag} {quoted(text)}: expected {expected}")
    return moment


def _shown(moment: float) -> str:
    return f"{datetime.fromtimestamp(max(moment, 0), UTC):%Y-%m-%dT%H:%M:%SZ}"
