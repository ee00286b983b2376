"""Folds a summary's long tables, so that the terminal and the report show the worst rows first."""

import math
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from stream_nb.backtest.summary import (
    ActionEstimates,
    ActionFigures,
    ClassEstimates,
    ClassFigures,
    ClassThreshold,
)
from stream_nb.metrics.estimates import Estimate
from stream_nb.metrics.tenants import TenantFigures

Row = TypeVar("Row")

_MOST_UNFOLDED, _SHOWN = 10, 6


class Fold(Generic[Row]):
    """A short table is shown whole, in its own order."""

    def __init__(
        self, table: Mapping[str, Row], merit: Callable[[Row], tuple[float, ...]], order: str
    ) -> None:
        rows, cut = list(table.items()), len(table)
        if cut > _MOST_UNFOLDED:
            rows, cut = sorted(rows, key=lambda row: merit(row[1])), _SHOWN
        self.shown, self.rest = rows[:cut], rows[cut:]
        self.order = order  # in words


def classes(table: Mapping[str, ClassFigures]) -> Fold[ClassFigures]:
    return Fold(table, lambda own: (own.f1 or 0, -own.support), "lowest F1")


def tenants(table: Mapping[str, TenantFigures]) -> Fold[TenantFigures]:
    return Fold(table, lambda own: (own.accuracy or 0, -own.scored), "lowest accuracy")


def actions(table: Mapping[str, ActionFigures]) -> Fold[ActionFigures]:
    """Keeps the commonest action in sight if it has no precision, as a review has none."""
    most = max((own.count for own in table.values() if own.precision is None), default=0)

    def merit(own: ActionFigures) -> tuple[float, ...]:
        if own.precision is None:
            return (-1 if 0 < own.count == most else math.inf), -own.count
        return own.precision, -own.count

    return Fold(table, merit, "lowest precision")


def class_estimates(table: Mapping[str, ClassEstimates]) -> Fold[ClassEstimates]:
    return Fold(table, lambda own: _lowest(own.precision, own.recall), "lowest estimate")


def action_estimates(table: Mapping[str, ActionEstimates]) -> Fold[ActionEstimates]:
    known = {name: own for name, own in table.items() if own.precision}
    return Fold(known, lambda own: _lowest(own.precision), "lowest estimate")


def thresholds(table: Mapping[str, ClassThreshold | None]) -> Fold[ClassThreshold | None]:
    return Fold(table, lambda own: (-own.threshold if own else -math.inf,), "hardest to reach")


def _lowest(*estimates: Estimate | None) -> tuple[float]:
    return (min((estimate.value for estimate in estimates if estimate), default=math.inf),)
