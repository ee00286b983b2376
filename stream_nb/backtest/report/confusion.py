"""Lays out the confusion matrix: a table for a few classes, a map for many."""

from typing import NamedTuple

from stream_nb.metrics.tally import Tally

_MOST_IN_A_TABLE = 8
_MOST_ON_A_MAP = 100
_MOST_CELLS = 2000
_MOST_PAIRS = 12


class Cell(NamedTuple):
    truth: str
    predicted: str | None  # None where nothing could be predicted
    outcomes: int
    share: float  # of the true class


class Confusion(NamedTuple):
    classes: list[str]  # those that are shown, in sort order
    is_table: bool
    cells: dict[tuple[str, str | None], Cell]  # the fullest first
    pairs: list[Cell]  # the commonest mistakes
    unanswered: int
    cut: bool  # rare classes or cells are left off the map


def lay_out(tally: Tally) -> Confusion:
    classes = tally.classes
    shown = set(sorted(classes, key=lambda name: -classes[name].support)[:_MOST_ON_A_MAP])
    cells = [
        Cell(truth, predicted, round(count), count / classes[truth].support)
        for (truth, predicted), count in tally.confusion.items()
    ]
    cells.sort(key=lambda cell: (-cell.outcomes, cell.truth, cell.predicted or ""))
    kept = [cell for cell in cells if {cell.truth, cell.predicted or cell.truth} <= shown]
    kept = kept[:_MOST_CELLS]
    return Confusion(
        classes=sorted(shown),
        is_table=len(classes) <= _MOST_IN_A_TABLE,
        cells={(cell.truth, cell.predicted): cell for cell in kept},
        pairs=[cell for cell in cells if cell.predicted not in (cell.truth, None)][:_MOST_PAIRS],
        unanswered=sum(cell.outcomes for cell in cells if cell.predicted is None),
        cut=len(kept) < len(cells),
    )
