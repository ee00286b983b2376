"""Draws accuracy against the number of labels, at the width of a README."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

# The curves that are drawn, each with its caption, colour and dashes.
_LINES = {
    "MiniLM + names": ("MiniLM and class names", "#0b5cad", "-"),
    "logistic regression, MiniLM + names": (
        "Batch logistic regression\non MiniLM and class names",
        "#333333",
        ":",
    ),
    "static + names": ("Static and class names", "#00896b", "-"),
    "tokens + names": ("Tokens and class names", "#c25e00", "-"),
    "tokens alone": ("Tokens alone", "#808080", "-"),
}
_GAP = 0.062  # of accuracy, between the middles of two lines of caption
_LINEAR_UP_TO = 20  # labels; a logarithmic axis has no place for 0


def draw(curves: dict[str, dict[int, float]], held_out: int, path: Path) -> None:
    figure = Figure(figsize=(8, 4.4), dpi=200)
    figure.subplots_adjust(left=0.28, right=0.92, top=0.9, bottom=0.17)
    axes = figure.subplots()
    axes.set_xscale("symlog", linthresh=_LINEAR_UP_TO, linscale=0.4)
    # The curves meet on the right, so each is named at its left end, from the top down.
    ceiling = 1.0
    for name in sorted(_LINES, key=lambda name: -curves[name].get(0, 0)):
        (caption, colour, dashes), points = _LINES[name], curves[name]
        axes.plot([*points], [*points.values()], dashes, color=colour, marker="o", ms=3.5, lw=2)
        (count, accuracy), half = min(points.items()), _GAP * (1 + 0.7 * caption.count("\n")) / 2
        height = min(accuracy + (_GAP / 2 if ceiling == 1 else 0), ceiling - half)
        ceiling = height - half
        axes.annotate(
            caption,
            (count, height),
            (-9, 0),
            textcoords="offset points",
            color=colour,
            ha="right",
            va="center",
            annotation_clip=False,
        )
    counts = sorted({count for points in curves.values() for count in points})
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.set(xlim=(-1, 1.4 * counts[-1]), ylim=(0, 1), xlabel="Labels learned")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.tick_right()
    axes.minorticks_off()
    axes.tick_params(length=0, pad=5)
    axes.grid(axis="y", color="#e4e4e4")
    axes.spines[["left", "top", "right"]].set_visible(False)
    title = f"Accuracy on 77 banking intents, over {held_out:,} held-out messages"
    note = "Solid lines are stream-nb. Data: Banking77, by PolyAI (CC BY 4.0)."
    figure.text(0.02, 0.94, title, size=12, weight="bold")
    figure.text(0.02, 0.025, note, size=8, color="#666666")
    figure.savefig(path, facecolor="white")
