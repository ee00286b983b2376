"""How common each field was among the events that a model has learned."""

import numpy as np

from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.multivariate.family import Multivariate
from stream_nb.model.families.sums import SumsTable
from stream_nb.model.input.tokens import LENGTH, NOTE
from stream_nb.model.model import Model


def learned_shares(model: Model) -> dict[str, float]:
    """Returns the share of learned events that had each feature. For text it is a low estimate."""
    model.fit()
    labels, events = float(model.classes.weights.sum()), np.zeros(len(model.fields))
    for family in model.in_use:
        if isinstance(family, SumsTable):
            events += family.sums[:, :, 0, 0].sum(axis=1)
        elif isinstance(family, Multivariate):
            events[list(family.sums)] += [sums.weights.sum() for sums in family.sums.values()]
        elif isinstance(family, KeyedTable):
            events += _events(model, family)
    shares: dict[str, float] = {}
    for field, count in zip(model.fields.names, events.tolist(), strict=True):
        if labels and field.is_feature:
            shares[field.name] = max(shares.get(field.name, 0), min(count / labels, 1))
    return shares


def _events(model: Model, table: KeyedTable) -> np.ndarray:
    seen, rows = table.observations().sum(axis=1), table.rows
    if table.observations() is table.mass:
        return np.asarray(seen)
    # This table counts a text's tokens, and not the texts. But a text has at most one token for
    # its length, and there are about as many texts as the commonest token has counts, or more.
    commonest = np.zeros(len(seen))
    np.maximum.at(commonest, rows["field"], rows["total"] * (rows["form"] != NOTE))
    lengths = np.bincount(rows["field"], rows["total"] * (rows["form"] >= LENGTH), len(seen))
    is_text = [field.type == "text" for field in model.fields.names]
    return np.where(is_text, np.maximum(commonest, lengths), seen)
