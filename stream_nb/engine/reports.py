"""Lets reported mistakes weigh less, where they are the only labels that a table gets.

Free text gains from mistakes at their full weight. Whether to damp them is decided at fixed counts
of labels, so that batching changes nothing, and it is stored with each label for unlearning.
"""

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.partition import Bookmarks
from stream_nb.model.model import Model
from stream_nb.settings import Settings

# The gaps between decisions are about a sixteenth of the labels so far, and at most 256.
_SHARE_BITS, _WIDEST_BITS = 4, 8

NOTICED = (
    "labels come only for predictions that were wrong, so they teach the counts but not "
    "calibration, and give no figures; for figures, set audit.share or labels.confirm_after"
)


def checkpoints(bookmarks: Bookmarks, tasks: Array) -> list[int]:
    """Returns the tasks before which to `decide`."""
    (sparse,) = np.nonzero(tasks["is_sparse"])
    counts = bookmarks.sparse_labels + np.arange(len(sparse))
    bookmarks.sparse_labels += len(sparse)
    gaps = 2 ** np.clip(np.frexp(counts)[1] - 1 - _SHARE_BITS, 0, _WIDEST_BITS)
    due: list[int] = sparse[counts % gaps == 0].tolist()
    return due


def sees_only_mistakes(model: Model, settings: Settings) -> bool:
    """Once the settings say which labels are fair, none are watched, and the suspicion is stale."""
    return model.calibration.suspects_only_mistakes and not settings.labels_are_selective


def decide(model: Model, settings: Settings) -> None:
    calibration = model.calibration
    are_mistakes = settings.labels.given == "mistakes" or sees_only_mistakes(model, settings)
    calibration.guard["damps"] = are_mistakes and calibration.enabled and not model.has_free_text


def mark(plan: Plan, start: int, end: int, model: Model) -> None:
    """Marks the reported mistakes among these tasks, and whatever later takes them back."""
    if model.calibration.guard["damps"][0]:
        own, later = plan.tasks[start:end], plan.tasks[start:]
        _flag(plan, own[own["is_sparse"]], "reported")
        later["reported"] |= _among(later, own[own["is_sparse"]])


def note_suspects(plan: Plan, steps: Array) -> None:
    if steps["is_suspect"].any():
        _flag(plan, plan.tasks[steps["is_suspect"]], "suspect")


def _flag(plan: Plan, labels: Array, flag: str) -> None:
    plan.table.rows[flag] |= _among(plan.table.rows, labels)


def _among(rows: Array, labels: Array) -> Array:
    """A label keeps its tick when it is unlearned or corrected."""
    found: Array = np.isin(rows["tick"], labels["tick"]) & np.isin(rows["origin"], labels["origin"])
    return found
