"""Outcomes written by hand."""

import numpy as np

from stream_nb.metrics.outcomes import OUTCOME, Outcomes


def outcomes(truths, predictions, **columns):
    """Classes are numbered in order of appearance. A prediction of None is no prediction."""
    classes = [name for name in dict.fromkeys([*truths, *predictions]) if name is not None]
    rows = np.zeros(len(truths), OUTCOME)
    rows["weight"] = 1
    rows["truth"] = [classes.index(name) for name in truths]
    rows["predicted"] = [-1 if name is None else classes.index(name) for name in predictions]
    rows["cost"] = np.nan
    for name, values in columns.items():
        rows[name] = values
    return Outcomes(classes, rows)
