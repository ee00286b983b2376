"""Holds several models against the same labels, and takes their differences label by label."""

import math
from collections.abc import Mapping
from functools import reduce

import numpy as np

from stream_nb.compiled import Array
from stream_nb.metrics.outcomes import Outcomes

MEASURES = ("accuracy", "log_loss", "cost")
SUMS = ("count", "sum", "squares")
MIN_LABELS = 100  # for an interval, which takes the mean difference to be normal

_Z_95 = 1.96


def on_same_labels(by_model: Mapping[str, Outcomes]) -> dict[str, Outcomes]:
    """Of one partition's outcomes, the standing ones that every model was judged on, row by row."""
    numbers = reduce(np.intersect1d, (own.rows["number"] for own in by_model.values()))
    numbers = numbers[numbers >= 0]
    shared = {name: own[np.isin(own.rows["number"], numbers)] for name, own in by_model.items()}
    stands = np.all([own.rows["truth"] >= 0 for own in shared.values()], axis=0)
    shared = {name: own[stands] for name, own in shared.items()}  # copies, which may be changed
    # A class that was new to one model gives it no log loss, so the others get none either.
    unseen = np.any([np.isnan(own.rows["truth_probability"]) for own in shared.values()], axis=0)
    for outcomes in shared.values():
        outcomes.rows["truth_probability"][unseen] = np.nan
    return shared


def differences(ours: Outcomes, theirs: Outcomes) -> Array:
    """By MEASURES and SUMS: ours less theirs, over the labels where both have a value."""
    each = _measured(ours) - _measured(theirs)
    counts = np.count_nonzero(~np.isnan(each), axis=1)
    return np.column_stack([counts, np.nansum(each, axis=1), np.nansum(each**2, axis=1)])


def estimate(count: float, total: float, squares: float) -> dict[str, float]:
    """The mean difference and its 95% interval, as far as they have support."""
    if not count:
        return {}
    mean = total / count
    if count < MIN_LABELS:
        return {"value": mean}
    margin = _Z_95 * math.sqrt(max(squares - total * mean, 0)) / count
    return {"value": mean, "low": mean - margin, "high": mean + margin}


def _measured(outcomes: Outcomes) -> Array:
    losses = np.full(len(outcomes), np.nan)
    losses[~np.isnan(outcomes.rows["truth_probability"])] = outcomes.log_losses
    return np.array([~outcomes.wrong, losses, outcomes.rows["cost"]], float)
