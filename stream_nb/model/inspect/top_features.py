"""The values that tell each class apart, for people to read. Scoring does not use them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.input.tokens import BARE, STEM
from stream_nb.model.model import Model

_Z = 1.959964  # 95% of a normal distribution lies within this many deviations
_LEAST_COUNT = 1.5  # more than once, also when counts have faded a little


class TopFeature(NamedTuple):
    field: str
    value: str  # a token, a category, a bin or a combination
    weight: float  # the log of how many times commoner it is in the class than outside, at least
    count: float  # type: ignore[assignment]  # in the class; it hides tuple.count


def top_features(
    model: Model, top: int, fields: Collection[str] = ()
) -> dict[str, list[TopFeature]]:
    """Returns the values that point to each class most surely, strongest first.

    A weight is the low end of a 95% interval, so a value earns its place by being seen often as
    well as lopsidedly. Only keyed tables have values to list.
    """
    model.fit()
    chosen = ~model.fields.rows["silent"]
    if fields:
        chosen &= np.array([field.name in fields for field in model.fields.names], bool)
    found = {}
    for column in model.classes.live:
        candidates = [
            feature
            for table in model.in_use
            if isinstance(table, KeyedTable)
            for feature in _strongest(model, table, column, chosen, top)
        ]
        candidates.sort(key=lambda feature: (-feature.weight, feature.field, feature.value))
        found[model.classes.names[column]] = candidates[:top]
    return found


def _strongest(
    model: Model, table: KeyedTable, column: int, chosen: Array, top: int
) -> list[TopFeature]:
    scale = model.clock.scale
    own = table.mass[:, column]
    others = table.mass.sum(axis=1) - own
    contested = chosen & (own > 0) & (others > 0)
    counts = table.counts(columns=[column])[:, 0] * scale
    (rows,) = np.nonzero((counts >= _LEAST_COUNT) & table.are_values)
    # A stem would only repeat its commonest word.
    rows = rows[
        contested[table.rows["field"][rows]] & ~np.isin(table.rows["form"][rows], (STEM, BARE))
    ]
    fields, counts = table.rows["field"][rows], counts[rows]
    share = _least_share(counts, table.rows["total"][rows] * scale)
    weights = np.log(share / (1 - share) * others[fields] / own[fields])
    return [
        TopFeature(
            model.fields.names[fields[place]].name,
            table.spelling(rows[place]),
            float(weights[place]),
            float(counts[place]),
        )
        for place in np.lexsort((table.rows["key"][rows], -weights))[:top]
        if weights[place] > 0
    ]


def _least_share(part: Array, whole: Array) -> Array:
    """Returns the low end of Wilson's interval for part / whole."""
    spread = _Z * np.sqrt(part * np.maximum(whole - part, 0) / whole + _Z**2 / 4)
    least: Array = (part + _Z**2 / 2 - spread) / (whole + _Z**2)
    return least
