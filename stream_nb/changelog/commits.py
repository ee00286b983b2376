"""What a batch taught the models, as values that can be stored and played again.

A commit holds the updates themselves, and not their sums. Playing them runs the same kernels in
the same order, so a restored model equals the one that wrote them, pruning and rounding included.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.changelog.progress import Progress
from stream_nb.engine.join.layout import UPDATE
from stream_nb.engine.models import Models
from stream_nb.engine.results import Result
from stream_nb.metrics.outcomes import OUTCOME, Outcomes
from stream_nb.metrics.window import Window
from stream_nb.model.calibration.online import SavedCalibration
from stream_nb.model.layout import LEARN, REWIND
from stream_nb.storage.encoding import require


class WindowChange(NamedTuple):
    classes: list[str]
    added: bytes
    revised: bytes


class Commit(msgspec.Struct, array_like=True):
    """Part of the stored format."""

    progress: Progress
    windows: dict[str, WindowChange] = {}  # by model. A checkpoint has all the latest outcomes
    classes: list[str] = []
    updates: bytes = b""
    features: list[bytes] = []  # by update
    calibrations: dict[str, SavedCalibration] = {}  # by model
    purged: tuple[str, str] | None = None  # after the updates: a field, and a value to remove
    standings: dict[str, bytes] = {}  # by model: of the tenants whose standing has changed

    @property
    def teaches(self) -> bool:
        return bool(self.updates or self.calibrations or self.purged or self.standings)


def commit_of(progress: Progress, result: Result, window: int) -> Commit:
    """A `window` holds so many outcomes at most."""
    updates, features = result.plan.updates()
    windows = {
        key: WindowChange(
            list(run.outcomes.classes),
            run.outcomes.fair.rows[-window:].tobytes(),
            run.revisions.after.rows.tobytes(),
        )
        for key, run in result.runs.items()
        if len(run.outcomes) or len(run.revisions.after)
    }
    calibrations = {
        key: run.model.calibration.export(run.model.classes.keys)
        for key, run in result.runs.items()
        if result.has_refitted
        or (run.scored.steps["calibrates"] | result.plan.tasks["is_sparse"]).any()
    }
    taught = result.plan.classes, updates.tobytes(), features
    changes = ((key, run.model.tenants.changes()) for key, run in result.runs.items())
    standings = {key: own for key, own in changes if own}
    return Commit(progress, windows, *taught, calibrations, result.plan.purged, standings)


def checkpoint_of(progress: Progress, windows: Mapping[str, Window], models: Models) -> Commit:
    """Returns a commit after which a partition's owner needs no earlier one."""
    held = {key: window.held() for key, window in windows.items() if key in models}
    whole = {
        key: WindowChange(list(each.classes), each.rows.tobytes(), b"")
        for key, each in held.items()
    }
    return Commit(progress, whole)


def teach(models: Models, partition: int, commits: Sequence[Commit]) -> None:
    """Teaches many commits at once, except across a purge or an upgrade."""
    start, are_old = 0, [commit.progress.needs_upgrade for commit in commits]
    for end, commit in enumerate(commits, 1):
        if commit.purged or are_old[end : end + 1] != [are_old[start]]:
            _update(models, partition, commits[start:end])
            start = end
        if commit.purged:
            models.purge(*commit.purged)


def _update(models: Models, partition: int, commits: Sequence[Commit]) -> None:
    classes: dict[str, int] = {}
    parts, features = [], []
    for commit in commits:
        require(len(commit.updates) == len(commit.features) * UPDATE.itemsize, "an update is cut")
        updates = np.frombuffer(commit.updates, UPDATE).copy()
        change, label = updates["change"], updates["label"]
        sound = (change >= LEARN) & (change <= REWIND) & (label < len(commit.classes))
        sound &= np.where(change == REWIND, label == -1, label >= 0)
        sound &= (np.abs(updates["time"]) < 1e15) & (np.abs(updates["tick"]) < 1e15)
        sound &= (updates["serial"] >= 0) & (updates["serial"] <= 2**52)
        require(sound.all(), "an update is impossible")
        places = [classes.setdefault(name, len(classes)) for name in commit.classes]
        updates["label"] = np.array([*places, -1])[label]
        parts.append(updates)
        features += commit.features
    if features:
        models.teach(partition, list(classes), np.concatenate(parts), features)
    for key, changes in (own for commit in commits for own in commit.standings.items()):
        if key in models:
            models[key].tenants.adopt(changes)


def change_windows(
    windows: Mapping[str, Window], changes: Mapping[str, WindowChange], models: Models
) -> None:
    for key, (classes, added, revised) in changes.items():
        if key in models:
            merged = models[key].classes.merged
            windows[key].add(_outcomes(classes, added).merged(merged))
            windows[key].revise(_outcomes(classes, revised).merged(merged))


def _outcomes(classes: list[str], data: bytes) -> Outcomes:
    require(len(data) % OUTCOME.itemsize == 0, "an outcome is cut off")
    rows = np.frombuffer(data, OUTCOME)
    sound = (rows["confidence"] >= 0) & (rows["confidence"] <= 1) & (rows["weight"] >= 0)
    for column in ("truth", "predicted"):
        sound &= (rows[column] >= -1) & (rows[column] < len(classes))
    require(sound.all(), "an outcome is impossible")
    return Outcomes(classes, rows)
