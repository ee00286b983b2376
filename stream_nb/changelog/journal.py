"""What a batch changed, as values that can be stored and played again.

A commit holds the updates themselves, and not their sums. Playing them runs the same kernels in
the same order, so a restored model equals the one that wrote them, pruning and rounding included.
"""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_nb.changelog.progress import Progress
from stream_nb.engine.engine import Engine, Result
from stream_nb.engine.join.plan import UPDATE
from stream_nb.engine.ledger import packing
from stream_nb.engine.ledger.ledger import Ledger, Losses
from stream_nb.engine.ledger.timeline import Timeline
from stream_nb.engine.models import Models
from stream_nb.errors import StateError
from stream_nb.metrics.outcomes import OUTCOME, Outcomes
from stream_nb.metrics.window import Window
from stream_nb.model.calibration.online import SavedCalibration
from stream_nb.model.layout import LEARN, NOTHING, REWIND
from stream_nb.storage.encoding import Natural, require

PAGE_BYTES = 2**20


class WindowChange(NamedTuple):
    classes: list[str]
    added: bytes
    revised: bytes


class LedgerChange(msgspec.Struct, array_like=True):
    """New entries and outcomes, and the rest of the ledger as it then stood."""

    entries: list[bytes]  # and blocks of them
    windows: dict[str, WindowChange]  # by model
    timeline: Timeline
    ends: tuple[Natural, Natural]  # of the events, and of the early labels
    max_bytes: int
    outcomes: Natural
    claims: dict[str, Natural]


class Commit(msgspec.Struct, array_like=True):
    """A page of a ledger's snapshot is one too, without updates."""

    progress: Progress
    ledger: msgspec.Raw  # a LedgerChange, which only the partition's owner reads
    classes: list[str] = []
    updates: bytes = b""
    features: list[bytes] = []  # by update
    calibrations: dict[str, SavedCalibration] = {}  # by model

    @property
    def teaches(self) -> bool:
        return bool(self.updates or self.calibrations)


def commit_of(ledger: Ledger, progress: Progress, result: Result | None) -> Commit:
    """Without a result, only the progress has changed."""
    if result is None:
        return Commit(progress, _raw(_change(ledger, [], {})))
    changes = result.steps["change"] != NOTHING
    windows = {
        key: WindowChange(
            list(run.outcomes.classes),
            run.outcomes.rows.tobytes(),
            run.revisions.after.rows.tobytes(),
        )
        for key, run in result.runs.items()
        if len(run.outcomes) or len(run.revisions.after)
    }
    return Commit(
        progress,
        _raw(_change(ledger, result.entries, windows)),
        list(result.plan.classes),
        result.steps[list(UPDATE.names or ())][changes].astype(UPDATE).tobytes(),
        list(itertools.compress(result.plan.features, changes.tolist())),
        {
            key: run.model.calibration.export(run.model.classes.keys)
            for key, run in result.runs.items()
            if run.model.calibration.enabled and len(run.outcomes)
        },
    )


def ledger_pages(
    engine: Engine, partition: int, progress: Progress
) -> tuple[Commit, Iterator[Commit], Commit]:
    """A ledger as it is now, as changes to an empty one: the first, its entries, and the last."""
    ledger, progress = engine.ledgers[partition], copy.deepcopy(progress)
    bare = copy.deepcopy(_change(ledger, [], {}))
    held = {key: it.held() for key, it in engine.windows[partition].items()}
    windows = {
        key: WindowChange(list(it.classes), it.rows.tobytes(), b"")
        for key, it in held.items()
        if key in engine.models
    }

    def page(**parts: object) -> Commit:
        return Commit(progress, _raw(replace(bare, **parts)))

    return page(), (page(entries=it) for it in ledger.pages(PAGE_BYTES)), page(windows=windows)


def teach(models: Models, partition: int, commits: Sequence[Commit]) -> None:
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


def restore(ledger: Ledger, windows: Mapping[str, Window], commit: Commit, models: Models) -> None:
    try:
        change = msgspec.msgpack.decode(commit.ledger, type=LedgerChange)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise StateError("it is corrupt: its ledger has the wrong shape") from None
    for key, (classes, added, revised) in change.windows.items():
        if key in models:
            merged = models[key].classes.merged
            windows[key].add(_outcomes(classes, added).merged(merged))
            windows[key].revise(_outcomes(classes, revised).merged(merged))
    ledger.write(packing.checked(change.entries))
    ledger.timeline, ledger.outcomes = change.timeline, change.outcomes
    ledger.events.end, ledger.early.end = change.ends
    ledger.claims = Counter(change.claims)
    # What its owner had to forget stays forgotten, and a lower setting takes effect at once.
    ours, ledger.max_bytes = ledger.max_bytes, min(change.max_bytes, ledger.max_bytes)
    ledger.sweep(Losses())
    ledger.max_bytes = ours


def _outcomes(classes: list[str], data: bytes) -> Outcomes:
    require(len(data) % OUTCOME.itemsize == 0, "an outcome is cut off")
    rows = np.frombuffer(data, OUTCOME)
    sound = (rows["confidence"] >= 0) & (rows["confidence"] <= 1)
    for column in ("truth", "predicted"):
        sound &= (rows[column] >= -1) & (rows[column] < len(classes))
    require(sound.all(), "an outcome is impossible")
    return Outcomes(classes, rows)


def _change(ledger: Ledger, entries: list[bytes], windows: dict[str, WindowChange]) -> LedgerChange:
    ends = ledger.events.end, ledger.early.end
    return LedgerChange(
        entries,
        windows,
        ledger.timeline,
        ends,
        ledger.max_bytes,
        ledger.outcomes,
        dict(ledger.claims),
    )


def _raw(change: LedgerChange) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(change))
