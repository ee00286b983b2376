"""Draws charts as SVG for use inside a page.

No user's text comes here. Names go in the page's own legends, where the browser escapes, wraps and
shapes them in any script, and no `$` can start a formula.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
from markupsafe import Markup
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_nb.backtest.report.curves import Curve
from stream_nb.compiled import Array

# Told apart with the common kinds of colour blindness.
PALETTE = ("#2563a8", "#d9731a", "#1a9380", "#9356a8", "#b89b17", "#5b6472")
INK, MUTED, FAINT, DRIFT = "#1c2430", "#667080", "#c3cad4", "#c2364a"
_WIDTH, _HEIGHT = 4.9, 2.65  # inches
_LEAST_RECALL = 0.01  # below it, precision rests on a handful of events and swings wildly
_ROOM_FOR_A_NAME = (0.09, 0.07)  # as shares of a chart's width and height
_EPOCH = datetime.fromtimestamp(0, UTC)
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "lines.linewidth": 1.6,
    "lines.solid_capstyle": "round",
    "xtick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.major.size": 0,
    "ytick.major.pad": 5,
}

Line = tuple[Array, str]  # the values and their colour


class Chart:
    """`with chart.drawing() as axes: ...` leaves the result in `svg`."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.svg = Markup()

    @contextmanager
    def drawing(self, x_label: str, height: float = _HEIGHT) -> Iterator[Axes]:
        # The salt makes the ids of clip paths the same in every run, and unlike other charts'.
        with style.context(["default", _STYLE, {"svg.hashsalt": self.title}]):
            figure = Figure(figsize=(_WIDTH, height))
            axes = figure.add_axes((0.105, 0.52 / height, 0.87, 1 - 0.64 / height))
            axes.set_xlabel(x_label)
            yield axes
            text = io.StringIO()
            figure.savefig(text, format="svg", transparent=True)
        drawn = text.getvalue().partition("</defs>")[2]  # past the prologue and a global style
        drawn = re.sub(r'<g id="[^"]*"', "<g", drawn)  # these would repeat from chart to chart
        drawn = re.sub(r"font-family: [^;\"]*;? ?", "", drawn)
        drawn = re.sub(r"\s+", " ", re.sub(r"(\d\.\d\d)\d{4}\b", r"\1", drawn))
        opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">')
        self.svg = opening.format(_WIDTH * 72, height * 72, self.title) + Markup(drawn)


def over_time(
    title: str,
    ends: Array,
    lines: Sequence[Line],
    drifts: Sequence[int],
    time_at: Callable[[float], float],
    *,
    dashed: Sequence[Line] = (),
    band: tuple[Array, Array] | None = None,
    shares: Array | None = None,
) -> Chart:
    """Draws lines over the course of the stream.

    With `shares`, the scale is in percent and spans them, so that two charts can have one.
    """
    chart = Chart(title)
    with chart.drawing("scored labels") as axes:
        if band:
            axes.fill_between(ends, *band, color=PALETTE[0], alpha=0.13, linewidth=0)
        for values, colour in lines:
            _line(axes, ends, values, colour)
        for values, colour in dashed:
            axes.plot(ends, values, color=colour, linewidth=1, linestyle=(0, (3, 2)), clip_on=False)
        if shares is not None:
            _percent_axis(axes, shares)
        else:
            axes.yaxis.set_major_locator(_round_ticks())
            axes.yaxis.set_major_formatter(_short)
        if drifts:
            # One mark for each step across the chart is all that can be seen.
            marks = np.unique(np.round(np.divide(drifts, ends[-1]) * 300)) / 300 * ends[-1]
            top = axes.get_xaxis_transform()
            axes.vlines(marks, 0, 1, DRIFT, transform=top, linewidth=0.7, alpha=0.3, zorder=1)
            axes.plot(marks, marks * 0 + 1, "v", color=DRIFT, ms=3.5, transform=top, clip_on=False)
        axes.set_xlim(0, ends[-1])
        axes.xaxis.set_major_locator(_round_ticks(whole=True))
        axes.xaxis.set_major_formatter(_short)
        _dates(axes, ends[-1], time_at)
    return chart


def precision_recall(title: str, curves: Sequence[tuple[Curve, str]]) -> Chart:
    """Draws precision against recall, with later curves over earlier ones."""
    chart = Chart(title)
    with chart.drawing("recall", height=3.5) as axes:
        for curve, colour in curves:
            points = 40 if colour == FAINT else 200
            recall, precision = np.r_[0, curve.recall], np.r_[curve.precision[0], curve.precision]
            if recall[1] < _LEAST_RECALL:
                recall, precision = (
                    values[recall >= _LEAST_RECALL] for values in (recall, precision)
                )
            travelled = np.r_[0, np.hypot(np.diff(recall), np.diff(precision)).cumsum()]
            kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], points)))
            width = 0.6 if colour == FAINT else 1.6
            axes.plot(recall[kept], precision[kept], color=colour, linewidth=width, clip_on=False)
        _unit_square(axes)
    return chart


def reliability(title: str, counts: Array, confidence: Array, accuracy: Array) -> Chart:
    chart = Chart(title)
    with chart.drawing("probability of the predicted class", height=3.5) as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle=(0, (4, 3)))
        axes.plot(confidence, accuracy, color=PALETTE[0], linewidth=1, alpha=0.5)
        areas = 10 + 260 * counts / counts.max(initial=1)
        axes.scatter(confidence, accuracy, areas, PALETTE[0], linewidths=0, clip_on=False, zorder=3)
        _unit_square(axes)
    return chart


def trade(title: str, points: Array, names: dict[int, str], current: Array) -> Chart:
    """Draws precision against the share that is decided. A point is a share and a precision.

    The points are named by place, as far as there is room. The `current` one may be NaN.
    """
    chart = Chart(title)
    with chart.drawing("decided automatically", height=2.9) as axes:
        axes.plot(*points.T, color=PALETTE[0], clip_on=False)
        _percent_axis(axes, np.append(points[:, 1], current[1]))
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(_percent)
        last = np.full(2, np.inf)
        for place, name in names.items():
            spot = axes.transLimits.transform(points[place])
            if (np.abs(spot - last) > _ROOM_FOR_A_NAME).any():
                last = spot
                axes.plot(*points[place], "o", color=PALETTE[0], markersize=3.5, clip_on=False)
                axes.annotate(name, points[place], (4, 4), textcoords="offset points", color=MUTED)
        if not np.isnan(current).any():
            axes.plot(*current, "o", color=PALETTE[1], markersize=8, clip_on=False)
            # On the side where there is room.
            shift, side = (-7, "right") if current[0] > 0.25 else (7, "left")
            axes.annotate(
                "these settings",
                tuple(current),
                (shift, -13),
                textcoords="offset points",
                ha=side,
                color=PALETTE[1],
            )
    return chart


def learning(title: str, ends: Array, values: Array, *, shares: bool) -> Chart:
    chart = Chart(title)
    with chart.drawing("scored labels so far, on a logarithmic scale") as axes:
        axes.plot(ends, values, "o-", color=PALETTE[0], markersize=3, clip_on=False)
        axes.set_xscale("log")
        axes.set_xlim(min(ends[0], 10) * 0.9, max(ends[-1], 20) * 1.1)
        steps = (1,) if ends[-1] > 3000 else (1, 2, 5)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
        axes.xaxis.set_major_formatter(_short)
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.set_ylim(0, max(np.nan_to_num(values).max(), 0.01) * 1.05)
        axes.yaxis.set_major_locator(_round_ticks())
        axes.yaxis.set_major_formatter(_percent if shares else _short)
    return chart


def _line(axes: Axes, ends: Array, values: Array, colour: str) -> None:
    axes.plot(ends, values, color=colour, clip_on=False)
    # A point between two gaps has no line to show it.
    known = np.r_[False, ~np.isnan(values), False]
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    if alone.any():
        axes.plot(ends[alone], values[alone], "o", color=colour, markersize=2.5, clip_on=False)


def _dates(axes: Axes, last: float, time_at: Callable[[float], float]) -> None:
    """Writes the stream's time under each tick, if the log has times."""
    ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= last]
    times = [time_at(tick) for tick in ticks]
    span = times[-1] - times[0]
    if span <= 0:
        return
    forms = (3600, "%H:%M:%S"), (86400, "%H:%M"), (5 * 86400, "%a %H:%M"), (np.inf, "%Y-%m-%d")
    form = next(form for below, form in forms if span < below)
    axes.set_xlabel("scored labels, and their time in UTC", labelpad=15)
    for tick, time in zip(ticks, times, strict=True):
        if time:  # the clock reads 0 until an event has a time
            text = (_EPOCH + timedelta(seconds=time)).strftime(form)
            place = axes.get_xaxis_transform()
            axes.annotate(
                text,
                (tick, 0),
                (0, -25),
                place,
                "offset points",
                ha="center",
                size=7.5,
                color=MUTED,
            )


def _percent_axis(axes: Axes, shares: Array) -> None:
    known = shares[~np.isnan(shares)]
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
    high = min(max(high, low + 0.05), 1)
    ticks = _round_ticks().tick_values(min(low, high - 0.05), high)
    ticks = [tick for tick in ticks if -1e-9 <= tick <= 1 + 1e-9] or [0, 1]
    axes.set_yticks(ticks)
    axes.set_ylim(ticks[0], ticks[-1])
    axes.yaxis.set_major_formatter(_percent)


def _round_ticks(whole: bool = False) -> ticker.MaxNLocator:
    return ticker.MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10])


def _unit_square(axes: Axes) -> None:
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    axes.xaxis.set_major_formatter(_percent)
    axes.yaxis.set_major_formatter(_percent)


def _percent(share: float, position: float) -> str:
    return f"{abs(round(share * 100, 4)):g}%"


def _short(number: float, position: float) -> str:
    for size, suffix in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(number) >= size:
            return f"{number / size:.4g}{suffix}"
    return f"{number:.4g}"
