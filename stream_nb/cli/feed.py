"""`stream-nb feed`: sends a log to the input topics."""

import sys
from typing import Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config

_BAD_LINES_SHOWN = 20


def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Logs in any format; - is standard input."),
    ],
    rate: Annotated[
        float | None,
        typer.Option(metavar="N", help="Events a second. Default: as fast as the broker takes."),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Send logs to the input topics, keyed by id."""
    from contextlib import closing
    from itertools import chain

    from stream_nb.backtest.display import plural
    from stream_nb.cli.common.progress import progress_bar
    from stream_nb.errors import InputError, printable, quoted
    from stream_nb.events.builder import EventBuilder
    from stream_nb.kafka import connect
    from stream_nb.settings.loading import load_settings
    from stream_nb.sources import open_log
    from stream_nb.sources.feeding import as_the_worker_reads, feed, misdirected
    from stream_nb.sources.files.formats import TABLES

    if rate is not None and not 0.001 <= rate < float("inf"):
        raise InputError("--rate: expected a number of events a second, at least 0.001")
    settings = as_the_worker_reads(load_settings(config, assignments or ()))
    log, builder = open_log(files, settings), EventBuilder(settings)
    log.warnings += misdirected((part.input for part in log.parts), settings)
    batches = log.batches()
    # A fault in the file shows before the broker is waited for, or a topic made.
    first = next(batches, None)
    sent = labelled = bad = 0
    topics: set[str] = set()
    told: set[str] = set()

    def tell(message: str) -> None:
        print(printable(message), file=sys.stderr)

    def tell_warnings() -> None:
        for warning in (*log.warnings, *builder.warnings):
            if warning not in told:
                told.add(warning)
                tell(f"warning: {warning}")

    tell_warnings()
    try:
        with closing(connect(settings.kafka)) as broker, progress_bar("Feeding") as show:
            batches = chain([first] if first else [], batches)
            for step in feed(batches, broker, settings, rate, builder):
                for rejection in step.rejections[: max(_BAD_LINES_SHOWN - bad, 0)]:
                    tell(f"{rejection}; not sent")
                topics.update(step.topics)
                sent += len(step.events)
                labelled += sum(event.label is not None for event in step.events)
                bad += len(step.rejections)
                tell_warnings()
                show(sent, log.progress)
    except BaseException:
        if sent:
            tell(f"Stopped after sending {plural(sent, 'event')}.")
        raise
    tell_warnings()
    if sent and not labelled and log.found.get("format") in TABLES:
        tell(
            f"warning: no event has a label {quoted(settings.events.label)}, so nothing will be "
            "learned; if the table has labels, name their column in events.label"
        )
    where = (
        " and ".join(filter(topics.__contains__, settings.kafka.input)) or settings.kafka.input[0]
    )
    summary = f"Sent {plural(sent, 'event')} to {where}, {labelled:,} with a label."
    if bad:
        shown = f"; the first {_BAD_LINES_SHOWN} are listed" if bad > _BAD_LINES_SHOWN else ""
        summary += f" Skipped {plural(bad, 'bad line')}{shown}."
    print(summary)
    if bad and not sent:
        raise InputError("no line of the log is a usable event")
