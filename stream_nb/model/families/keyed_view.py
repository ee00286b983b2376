"""Describes a field of a keyed table: its commonest values, with 95% credible intervals."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.families.family import TAILS, Description, Inquiry

if TYPE_CHECKING:
    from stream_nb.model.families.keyed import KeyedTable


class Beta(NamedTuple):
    """Each value's probability in each class is a Beta distribution."""

    mean: Array  # value by class; NaN where the class gives no probability
    strength: Array  # by class: the counts and prior counts behind it, or 0 for no interval

    def estimate(self, value: int, column: int) -> Description:
        from scipy import special  # slow to import, and scoring does without it

        mean, strength = float(self.mean[value, column]), float(self.strength[column])
        interval = None
        if strength and 0 < mean < 1:
            interval = special.betaincinv(mean * strength, (1 - mean) * strength, TAILS).tolist()
        return {"probability": None if np.isnan(mean) else mean, "interval": interval}


def described(table: "KeyedTable", inquiry: Inquiry) -> Description:
    field, top, scale = inquiry.field, inquiry.top, inquiry.now.scale
    (rows,) = np.nonzero((table.rows["field"] == field) & table.are_values)
    keys = table.rows["key"][rows]
    listed = table.context.listed.counts(keys)
    unseen = _unseen(table, inquiry, rows, listed)
    commonest = np.lexsort((keys, -table.rows["total"][rows]))[:top]
    values = [*map(table.spelling, rows[commonest]), *unseen][:top]
    counts = np.zeros((len(values), table.totals.shape[1]))
    counts[: len(commonest)] = table.counts(rows[commonest])
    beta = table.posterior(inquiry, counts, np.array([*listed[commonest], *unseen.values()])[:top])
    order = list(range(len(values)))
    if inquiry.type == "binned":
        order.sort(key=lambda place: float(values[place].partition(",")[0].lstrip("[(")))
    totals, columns = table.observations()[field] * scale, inquiry.columns.items()
    return ({"counting": inquiry.options.counting} if inquiry.type == "text" else {}) | {
        "classes": {name: {"count": float(totals[at])} for name, at in columns},
        "value_count": len(rows) + len(unseen),
        "values": [
            {
                "value": values[place],
                "classes": {
                    name: {"count": float(counts[place, at] * scale), **beta.estimate(place, at)}
                    for name, at in columns
                },
            }
            for place in order
        ],
    }


def _unseen(table: "KeyedTable", inquiry: Inquiry, rows: Array, listed: Array) -> dict[str, float]:
    """Returns the values that have a probability but no count, with their own prior counts or 0."""
    if prior := inquiry.options.prior:
        seen = set(map(table.spelling, rows[listed > 0]))
        fold = str.lower if inquiry.type == "text" else str
        return {value: count for value, count in prior.items() if fold(value) not in seen}
    if inquiry.type == "boolean" and len(rows) == 1:
        return {"false" if table.spelling(rows[0]) == "true" else "true": 0}
    return {}
