"""A summary as plain text or JSON, the same on a terminal and in a pipe."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from rich.cells import cell_len

from stream_nb.backtest import folding
from stream_nb.backtest.summary import (
    Automation,
    Difference,
    DriftMark,
    Estimates,
    ModelFigures,
    Summary,
    ThresholdAdvice,
    TradePoint,
)
from stream_nb.errors import printable
from stream_nb.metrics.estimates import Estimate

BASELINE_TITLES = {"majority": "majority class", "last_label": "repeat last label"}

_ABSENT = "-"
_DRIFTS_SHOWN = 5
_LOGS_SHOWN = 3
_CLASSES_COMPARED = 6
_ROUND_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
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
    """Lays out rows as text, with names on the left and figures on the right."""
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


def headline(automation: Automation) -> str:
    """
    >>> headline(Automation(0.648, 0.9962, None, []))
    '65% decided automatically, 99.6% of those correctly'
    """
    if not automation.share:
        return "Nothing decided automatically"
    decided = f"{_roughly(automation.share)} decided automatically"
    if automation.precision is None:
        return f"{decided}; too few fair labels to say how many correctly"
    return f"{decided}, {_roughly(automation.precision)} of those correctly"


def _roughly(share: float) -> str:
    """Formats a share with as few decimals as keep it from passing for none or all.

    >>> [_roughly(share) for share in (0, 0.0004, 0.5, 0.993, 0.99996, 1)]
    ['0%', '0.04%', '50%', '99.3%', '99.996%', '100%']
    """
    gap = round(min(share, 1 - share), 9)
    decimals = next((places for places in range(8) if gap >= 10 ** -(places + 2)), 0)
    return f"{share:.{decimals}%}"


def round_points(automation: Automation) -> list[TradePoint]:
    return [point for point in automation.by_threshold if point.threshold in _ROUND_THRESHOLDS]


def _paragraphs(summary: Summary) -> Iterator[str]:
    if summary.automation:
        yield headline(summary.automation)
    yield heading(summary)
    if summary.automation:
        yield _trade(summary.automation)
    if summary.scored:
        yield _classes(summary)
        yield _overall(summary)
    if summary.tenants:
        fold = folding.tenants(summary.tenants)
        rows = [[name, percent(own.accuracy), f"{own.scored:,}"] for name, own in fold.shown]
        yield _folded([["tenant", "accuracy", "scored"], *rows], fold)
    if summary.actions:
        yield _actions(summary)
    if summary.estimates:
        yield _estimates(summary, summary.estimates)
    if summary.thresholds:
        yield _thresholds(summary.thresholds)
    if summary.models and summary.scored:
        yield _models(summary.models)
    if summary.error_split:
        yield _error_split(summary.error_split)
    yield "\n".join([_labels(summary), *_drifts(summary)])


def _trade(automation: Automation) -> str:
    rows = [
        ["threshold", "decided automatically", "correctly"],
        ["these settings", percent(automation.share), percent(automation.precision)],
    ]
    for point in round_points(automation):
        rows.append([f"{point.threshold:g}", percent(point.share), percent(point.precision)])
    if automation.estimate is None:
        return table(rows)
    return f"{table(rows)}\nEstimated from the audit: {estimate(automation.estimate)} correct"


def _folded(rows: Sequence[Sequence[str]], *folds: folding.Fold[Any]) -> str:
    """Lays out the rows that the folds show, and says how many they hide."""
    hiding = [fold for fold in folds if fold.rest]
    if not hiding:
        return table(rows)
    hidden = sum(len(fold.rest) for fold in hiding)
    return f"{table(rows)}\n({hiding[0].order} first, and {hidden:,} more; --json has all)"


def _classes(summary: Summary) -> str:
    fold = folding.classes(summary.classes)
    rows = [
        [
            name,
            percent(figures.precision),
            percent(figures.recall),
            percent(figures.f1),
            f"{figures.support:,}",
        ]
        for name, figures in fold.shown
    ]
    return _folded([["class", "precision", "recall", "F1", "support"], *rows], fold)


def _overall(summary: Summary) -> str:
    model = percent(summary.accuracy), decimal(summary.log_loss), decimal(summary.calibration_error)
    baselines = [
        [BASELINE_TITLES[name], percent(baseline.accuracy), "", ""]
        for name, baseline in summary.baselines.items()
    ]
    return table([["", "accuracy", "log loss", "calibration error"], ["model", *model], *baselines])


def _actions(summary: Summary) -> str:
    rows = [["action", "events", "share", "precision", "expected", "cost if always taken"]]
    fold = folding.actions(summary.actions)
    for name, action in fold.shown:
        shares = map(percent, (action.share, action.precision, action.expected_precision))
        rows.append([name, f"{action.count:,}", *shares, decimal(action.cost_if_always)])
    if all(action.cost_if_always is None for action in summary.actions.values()):
        return _folded([row[:-1] for row in rows], fold)
    return f"{_folded(rows, fold)}\nCost: {decimal(summary.cost)} for each scored event"


def estimate(figure: Estimate | None) -> str:
    return (
        _ABSENT if figure is None else f"{figure.value:.1%} ({figure.low:.1%} to {figure.high:.1%})"
    )


def _estimates(summary: Summary, estimates: Estimates) -> str:
    rows = [["estimate (95% interval)", "precision", "recall", "expected precision"]]
    classes = folding.class_estimates(estimates.classes)
    actions = folding.action_estimates(estimates.actions)
    for name, figures in classes.shown:
        expected = percent(summary.expected_precision.get(name))
        rows.append([name, estimate(figures.precision), estimate(figures.recall), expected])
    for name, action in actions.shown:
        expected = percent(summary.actions[name].expected_precision)
        rows.append([f"action {name}", estimate(action.precision), "", expected])
    lines = [_folded(rows, classes, actions)]
    if estimates.accuracy:
        labels = plural(estimates.labels, "label")
        lines.append(f"Estimated accuracy: {estimate(estimates.accuracy)}, from {labels}")
    else:
        lines.append(
            "Too few predictions had a fair chance of a label for an estimate of accuracy; "
            "see audit.share and labels.confirm_after"
        )
    if estimates.requested:
        lines.append(
            f"Audit: {estimates.arrived:,} of {plural(estimates.requested, 'requested label')} "
            f"arrived ({percent(estimates.arrived_share)})"
        )
    return "\n".join(lines)


def _thresholds(advice: ThresholdAdvice) -> str:
    rows = [["class", "threshold", "precision (95% interval)", "share"]]
    fold = folding.thresholds(advice.classes)
    for name, threshold in fold.shown:
        figures = threshold and [
            f"{threshold.threshold:g}",
            estimate(threshold.precision),
            percent(threshold.share),
        ]
        rows.append([name, *(figures or ["none", _ABSENT, _ABSENT])])
    reaching = sum(map(bool, advice.classes.values()))
    count = f"{reaching:,} of {len(advice.classes):,} classes reach it, and " if fold.rest else ""
    return (
        f"Thresholds for a precision of {100 * advice.precision:g}%, by the interval's low end:\n"
        f"{_folded(rows, fold)}\n"
        f"{count}{percent(advice.review_share)} of predictions would go to review"
    )


def _models(models: dict[str, ModelFigures]) -> str:
    """Lays out a column for each model. If there are many classes, it shows their mean."""
    every = list(models.values())
    rows = [
        [
            "model",
            *(f"{name} (answers)" if model.answers else name for name, model in models.items()),
        ]
    ]
    for figure, show in (("accuracy", percent), ("log_loss", decimal), ("cost", decimal)):
        if any(getattr(model, figure) is not None for model in every):
            rows.append(
                [figure.replace("_", " "), *(show(getattr(model, figure)) for model in every)]
            )
            differences = (_difference(figure, model.differences.get(figure)) for model in every)
            rows.append(["  difference (95% interval)", *differences])
    if any(model.missing_labels for model in every):
        rows.append(["labels that it lacks", *(f"{model.missing_labels:,}" for model in every)])
    names = sorted({name for model in every for name in model.classes})
    groups = (
        {name: [name] for name in names} if len(names) <= _CLASSES_COMPARED else {"mean": names}
    )
    for title, group in groups.items():
        for figure in ("precision", "recall"):
            rows.append(
                [f"{title} {figure}", *(percent(_mean(model, group, figure)) for model in every)]
            )
    return table(rows)


def _mean(model: ModelFigures, classes: list[str], figure: str) -> float | None:
    values = [getattr(model.classes.get(name), figure, None) for name in classes]
    known: list[float] = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _difference(figure: str, difference: Difference | None) -> str:
    def signed(value: float) -> str:
        return f"{100 * value:+.2f}" if figure == "accuracy" else f"{value:+.4f}"

    if difference is None:
        return ""
    interval = " to ".join(map(signed, difference.interval)) if difference.interval else _ABSENT
    return f"{signed(difference.value)} ({interval})"


def _error_split(split: dict[str, float]) -> str:
    parts = [[name.replace("_", " "), percent(rate)] for name, rate in split.items()]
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
