"""Chooses what each chart shows, so that a few classes and many are both readable."""

from typing import NamedTuple

import numpy as np

from stream_nb.backtest.display import round_points
from stream_nb.backtest.report import charts
from stream_nb.backtest.report.charts import FAINT, INK, PALETTE, Chart
from stream_nb.backtest.report.findings import Findings
from stream_nb.backtest.summary import Automation
from stream_nb.compiled import Array

_WEAKEST = 4


class Plots(NamedTuple):
    window: int
    colours: dict[str, str]  # of each class, where there are few enough to tell apart
    weakest: dict[str, str]  # otherwise, of the classes whose curves stand out
    average_precision: dict[str, float]
    precision: Chart
    recall: Chart
    cost: Chart
    curves: Chart
    calibration: Chart
    learning_error: Chart
    learning_loss: Chart


def draw(findings: Findings, drifts: list[int]) -> Plots:
    """Draws the report's charts. There must be at least one outcome."""
    names, columns = list(findings.tally.classes), findings.model.classes.columns
    colours = dict(zip(names, PALETTE, strict=False)) if len(names) <= len(PALETTE) else {}
    rolling, time_at = findings.history.rolling(), findings.history.time_at

    def pair(titles: tuple[str, str], *figures: Array) -> tuple[Chart, Chart]:
        """Draws precision and recall on one scale, each followed by what is drawn beside it."""
        by_chart = np.array(figures if colours else np.apply_along_axis(_spread, 2, figures))
        places = {columns[name]: colour for name, colour in colours.items()} or {0: PALETTE[0]}
        first, second = (
            charts.over_time(
                title,
                rolling.ends,
                [(solid[:, place], colour) for place, colour in places.items()],
                drifts,
                time_at,
                dashed=[(dashed[:, place], colour) for place, colour in places.items()],
                band=None if colours else (solid[:, 1], solid[:, 2]),
                shares=by_chart,
            )
            for title, solid, dashed in zip(titles, by_chart[::2], by_chart[1::2], strict=True)
        )
        return first, second

    nothing = np.full_like(rolling.recall, np.nan)
    precision, recall = pair(
        ("Precision", "Recall"),
        *(rolling.precision, rolling.expected_precision, rolling.recall, nothing),
    )

    curves = {name: curve for name in names if (curve := findings.curves.curve(columns[name]))}
    average = {name: curve.average_precision for name, curve in curves.items()}
    ranked = sorted(average, key=average.__getitem__)
    weakest = {} if colours else dict(zip(ranked[:_WEAKEST], PALETTE, strict=False))
    drawn = [(curves[name], (colours or weakest).get(name, FAINT)) for name in reversed(ranked)]

    priced = bool(findings.tally.cost_count)
    cost = [(rolling.cost if priced else rolling.error, INK)]
    cost_title, shares = ("Mean cost", None) if priced else ("Error rate", rolling.error)
    counts, confidence, correct = findings.tally.reliability[:, findings.tally.reliability[0] > 0]
    ends, error, loss = (
        findings.training if findings.training.count else findings.learning
    ).points()
    return Plots(
        window=rolling.window,
        colours=colours,
        weakest=weakest,
        average_precision=average,
        precision=precision,
        recall=recall,
        cost=charts.over_time(cost_title, rolling.ends, cost, drifts, time_at, shares=shares),
        curves=charts.precision_recall("Precision at each recall", drawn),
        calibration=charts.reliability(
            "Share that was right", counts, confidence / counts, correct / counts
        ),
        learning_error=charts.learning("Error rate as labels add up", ends, error, shares=True),
        learning_loss=charts.learning("Log loss as labels add up", ends, loss, shares=False),
    )


def trade(automation: Automation) -> Chart | None:
    """Draws the trade at each threshold, if any has a precision."""
    points = [point for point in automation.by_threshold if point.precision is not None]
    if not points:
        return None
    marked = [*round_points(automation), points[-1]]
    return charts.trade(
        "Share that was correct, at each threshold",
        np.array([(point.share, point.precision) for point in points]),
        {place: f"{point.threshold:g}" for place, point in enumerate(points) if point in marked},
        np.array([automation.share, automation.precision], float),
    )


def _spread(values: Array) -> tuple[float, float, float]:
    """Returns the mean and the quartiles, over the classes that have support."""
    known = values[~np.isnan(values)]
    if not len(known):
        return np.nan, np.nan, np.nan
    low, high = np.quantile(known, [0.25, 0.75])
    return known.mean(), low, high
