"""The migration from format version 1. It turns what was read into what version 2 would hold.

It works on plain lists and maps, and names no class of today's, so it stays as it is when they
change. Version 2 must go on reading what it gives.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

# Version 1 stored features after their conversion. This null feature says so.
ALREADY_CONVERTED = "\x1fconverted"

_MODEL = "default"
_EARLY, _WAITING, _LABELLED, _WITHDRAWN = range(1, 5)
_LESSON = [("change", "i1"), ("label", "<i4"), ("stamp", "<f8"), ("serial", "<i8")]
_UPDATE = [*_LESSON[:2], ("time", "<f8"), ("tick", "<f8"), ("origin", "<i4"), _LESSON[3]]
_UNRECORDED = b"\xff"  # so the action is worked out again from the probabilities
_OUTCOME_BYTES = 48
_NO_NUMBER = (-1).to_bytes(8, "little", signed=True)

_encode = msgspec.msgpack.encode


def _model(model: Any) -> Any:
    """It stored a count for every token in every class."""
    for table in model["tables"].values():
        shape = len(table["rows"]["form"]), len(model["classes"])
        counts = np.frombuffer(table["counts"], "<f8").reshape(shape)
        rows, columns = counts.nonzero()
        table["rows"]["size"] = np.bincount(rows, minlength=len(counts)).astype("<i4").tobytes()
        table["columns"] = columns.astype("<i4").tobytes()
        table["counts"] = counts[rows, columns].tobytes()
    return model


def _manifest(manifest: Any) -> Any:
    commits = manifest.pop("entries")
    return manifest | {"commits": commits, "models": [{"key": _MODEL, "name": _MODEL}]}


def _commit(entry: Any) -> Any:
    classes, lessons, features, calibration, ledger = entry
    old = np.frombuffer(lessons, _LESSON)
    updates = np.zeros(len(old), _UPDATE)
    for column in ("change", "label", "serial"):
        updates[column] = old[column]
    # A stamp was a time or a count of labels, as the half-life was.
    updates["time"] = updates["tick"] = old["stamp"]
    updates["origin"] = -1
    calibrations = {_MODEL: calibration} if calibration else {}
    return [*_page(ledger), classes, updates.tobytes(), list(map(_marked, features)), calibrations]


def _page(ledger: Any) -> Any:
    remembered, classes, outcomes, offsets, timeline, end, bad_records = ledger
    clock, last, _, believed = timeline
    rows = (outcomes[at : at + _OUTCOME_BYTES] for at in range(0, len(outcomes), _OUTCOME_BYTES))
    windows = {_MODEL: [classes, b"".join(row + _NO_NUMBER for row in rows), b""]}
    latest = {event[0]: event for event in remembered}.values()
    entries = [_encode(_entry(*event)) for event in sorted(latest, key=lambda event: event[-1])]
    progress = {
        "positions": [[topic, -1, offset] for topic, offset in offsets.items()],
        "bad_records": bad_records,
    }
    ends = [_scaled(end, early) for early in (False, True)]
    return [progress, [entries, windows, [clock, last, clock, believed], ends, 2**62, 0, {}]]


def _entry(*remembered: Any) -> list[Any]:
    """It kept no history, so one is made from the labels inside the event and the last label."""
    event_id, time, features, label, stamp, serial, carried, served, seen, position = remembered
    history = [["", name, time, None, False, True] for name in carried]
    if served is None and (not history or carried[-1] != label):
        history.append(["", label, time, None, False, False])
    state = _LABELLED if label else _WITHDRAWN
    if features is None or served is not None:
        state = _EARLY if features is None else _WAITING
    features = None if features is None else _marked(features)
    receipts = {} if served is None else {_MODEL: served, f"{_MODEL}/action": _UNRECORDED}
    learned = [label if state == _LABELLED else None, stamp, -1, serial]
    event = [event_id, state, time, None, features, history, receipts, 0, False, label, -1]
    return [*event, *learned, seen, _scaled(position, state == _EARLY)]


def _scaled(position: int, early: bool) -> int:
    """Events and early labels shared the room. Now each has its part, and both must still fit."""
    return position * (1 if early else 9) // 10


def _marked(features: bytes) -> bytes:
    return _encode(msgspec.msgpack.decode(features) | {ALREADY_CONVERTED: None})


# By the kind in the header.
UPGRADES: dict[bytes, Callable[[Any], Any]] = {
    b"M": _model,
    b"F": _manifest,
    b"E": _commit,
    b"L": _page,
}
