"""A summary as plain text or JSON, the same on a terminal and in a pipe."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import msgspec
from rich.cells import cell_len

from stream_nb.backtest.summary import DriftMark, Summary
from stream_nb.errors import printable

BASELINE_TITLES = {"majority": "majority class", "last_label": "repeat last label"}

_ABSENT = "-"
_DRIFTS_SHOWN = 5
_LOGS_SHOWN = 3
_EPOCH = datetime.fromtimestamp(0, UTC)


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def as_text(summary: Summary) -> str:
    return "\n\n".join(_paragraphs(summary))


def percent(share: float | None) -> str:
    return _ABSENT if share is None else f"{share:.2%}"


def decimal(value: float | None) -> str:
    return _ABSENT if value is None else f"{value:,.4f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Names on the left, figures on the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = map(str.__add__, gaps[1:], row[1:])
        lines.append("  ".join([row[0] + gaps[0], *figures]).rstrip())
    return "\n".join(lines)


def heading(summary: Summary) -> str:
    logs = ", ".join(summary.logs[:_LOGS_SHOWN])
    if len(summary.logs) > _LOGS_SHOWN:
        logs += f" and {len(summary.logs) - _LOGS_SHOWN:,} more"
    return (
        f"{logs}: {plural(summary.events, 'event')}, {plural(summary.bad_lines, 'bad line')}\n"
        f"Protocol: {summary.protocol}"
    )


def _paragraphs(summary: Summary) -> Iterator[str]:
    yield heading(summary)
    if summary.scored:
        yield _classes(summary)
        yield _overall(summary)
    if summary.actions:
        yield _actions(summary)
    if summary.error_split:
        yield _error_split(summary.error_split)
    yield "\n".join([_labels(summary), *_drifts(summary)])


def _classes(summary: Summary) -> str:
    rows = [
        [name, percent(it.precision), percent(it.recall), percent(it.f1), f"{it.support:,}"]
        for name, it in summary.classes.items()
    ]
    return table([["class", "precision", "recall", "F1", "support"], *rows])


def _overall(summary: Summary) -> str:
    model = percent(summary.accuracy), decimal(summary.log_loss), decimal(summary.calibration_error)
    baselines = [
        [BASELINE_TITLES[name], percent(it.accuracy), "", ""]
        for name, it in summary.baselines.items()
    ]
    return table([["", "accuracy", "log loss", "calibration error"], ["model", *model], *baselines])


def _actions(summary: Summary) -> str:
    rows = [
        [name, f"{it.count:,}", percent(it.share), decimal(it.cost_if_always)]
        for name, it in summary.actions.items()
    ]
    actions = table([["action", "events", "share", "cost if always taken"], *rows])
    return f"{actions}\nCost: {decimal(summary.cost)} for each scored event"


def _error_split(split: dict[str, float]) -> str:
    parts = [[name.replace("_", " "), percent(it)] for name, it in split.items()]
    text = table([["source of error", "rate"], *parts])
    if split["estimation"] < 0:
        text += "\nEstimation is below 0: the model beat plain Naive Bayes, as calibration can."
    return text


def _labels(summary: Summary) -> str:
    line = (
        f"Labels: {summary.scored:,} scored for {plural(summary.predictions, 'prediction')} "
        f"(coverage {percent(summary.label_coverage)}), {summary.learned:,} in the model"
    )
    if summary.label_delay is not None:
        line += f", mean delay {_duration(summary.label_delay)}"
    return line


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds / length:,.1f}{unit}"
    return f"{seconds:.3g}s"


def _drifts(summary: Summary) -> Iterator[str]:
    count = len(summary.drifts)
    if not count:
        yield from ["Drift: none"] if summary.scored else []
        return
    shown = f"; the last {_DRIFTS_SHOWN}" if count > _DRIFTS_SHOWN else ""
    yield f"Drift: the error rate rose {'once' if count == 1 else f'{count:,} times'}{shown}"
    yield from map(_drift, summary.drifts[-_DRIFTS_SHOWN:])


def _drift(mark: DriftMark) -> str:
    when = "" if mark.time is None else f" ({_EPOCH + timedelta(seconds=mark.time):%F %R} UTC)"
    return f"  {printable(mark.place)}{when}: {mark.error_before:.1%} to {mark.error_after:.1%}"
