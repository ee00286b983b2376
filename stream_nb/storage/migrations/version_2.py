"""The migration from format version 2, whose journal also held each partition's remembered events.

It works on plain lists and maps, and names no class of today's, so it stays as it is when they
change. Version 3 must go on reading what it gives.
"""

import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

# The kinds of message in the journal that version 3 no longer writes.
PAGE, LAST_PAGE, FORWARD = "ledger", "ledger-end", "forward"

# Given a model's key, its class keys, their probabilities and the likeliest one's key, it returns
# the action of today's rule. None stands for the most probable class, and "" for no action.
Decide = Callable[[str, list[float], list[float], float], str | None]

_UPDATE = np.dtype("i1,<i4,<f8,<f8,<i4,<i8")
_OUTCOME_BYTES = 56  # version 3 adds a weight
_BLOCK_ROW = struct.Struct("<dddqqdq4x??x")
_OLD_MARK = struct.Struct("<d???")
_UNRECORDED = b"\xff"  # version 1 kept no action
_WAITING, _LABELLED = 2, 3

_EVENT = struct.Struct("<4IH2xH2x3d3qdq2i3B5?")
_LABEL = struct.Struct("<2d2H3?")
_MARK = struct.Struct("<2dq5?")
_ENTRY = struct.Struct("<I2Hd?")
_CLASS = struct.Struct("<2df")

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.decode


def _progress(progress: Any, partition: int) -> Any:
    positions = [
        [topic, partition if number < 0 else number, *rest]
        for topic, number, *rest in progress.get("positions", ())
    ]
    kept = ("bad_records", "backlog_from", "anchor", "command", "reports", "erased_at")
    return {name: progress[name] for name in kept if name in progress} | {
        "positions": positions,
        "models": progress.get("lineup", ""),
        "owners": progress.get("homes", 0),  # another hash now spreads the ids, so none is sorted
        "needs_upgrade": True,
    }


def _commit(commit: Any, partition: int) -> Any:
    whole: Any = commit if len(commit) > 2 else [*commit, [], b"", [], {}]
    progress, _, classes, updates, features, calibrations = whole
    updates = np.frombuffer(updates, _UPDATE).copy()
    updates["f4"][updates["f4"] < 0] = partition
    packed = _widened(updates.tobytes(), _UPDATE.itemsize, b"\0\0\1")  # only marked as old
    return [_progress(progress, partition), {}, classes, packed, features, calibrations]


def _widened(rows: bytes, size: int, column: bytes) -> bytes:
    return b"".join(rows[at : at + size] + column for at in range(0, len(rows), size))


def _window(classes: Any, *outcomes: bytes) -> Any:
    return [classes, *(_widened(rows, _OUTCOME_BYTES, struct.pack("<d", 1)) for rows in outcomes)]


def _manifest(manifest: Any, partition: int) -> Any:
    progress = manifest.get("progress", {})
    return manifest | {"progress": {n: _progress(each, n) for n, each in progress.items()}}


def _command(command: Any, partition: int) -> Any:
    return command | {"after": {}}


# By the kind in the header. A model is the same in both versions.
UPGRADES: dict[bytes, Callable[[Any, int], Any]] = {
    b"F": _manifest,
    b"E": _commit,
    b"L": _commit,
    b"C": _command,
}


class Ledger:
    """One partition's remembered events, rebuilt from the pages of a snapshot and later commits."""

    def __init__(self, partition: int) -> None:
        self._partition, self._entries = partition, dict[Any, bytes]()
        self.windows: list[Any] = []  # each commit's changes to the latest outcomes
        self.clock = self.last = self.elapsed = self.stride = 0.0
        self.believed: Any = 0
        self.outcomes = 0
        self.labels_by_source: dict[str, int] = {}

    def apply(self, commit: Any) -> None:
        stored, windows, timeline, _, _, self.outcomes, self.labels_by_source = commit[1]
        self.clock, self.last, self.elapsed, self.believed, self.stride = [*timeline, 0.0][:5]
        self.windows.append({key: _window(*change) for key, change in windows.items()})
        for entry in sorted(_entries(stored), key=lambda entry: entry[-1]):
            key = (entry[0], entry[7]) if entry[8] else entry[0]
            self._entries.pop(key, None)
            if entry[1]:
                self._entries[key] = _encode(entry)

    def records(self, decide: Decide) -> Iterator[bytes]:
        """Gives each event as a record of version 3, oldest first, and forgets it."""
        entries, self._entries = list(self._entries.values())[::-1], {}
        while entries:
            yield _record(_decode(entries.pop()), self._partition, decide)


def forwards_taken(commit: Any, partition: int) -> int:
    """Returns the offset up to which a commit's writer had taken that partition's forwards."""
    return int(commit[0].get("forwards_taken", {}).get(partition, 0))


def forwarded(forwards: Any, partition: int, decide: Decide) -> Any:
    """Returns a message of forwards as version 3 has it."""
    events = [
        [*event[:8], None if event[8] is None else _served(event[8], decide), *event[9:]]
        for event in forwards[0]
    ]
    return [events, b"".join(_record(entry, partition, decide) for entry in _entries(forwards[1]))]


def _entries(stored: list[bytes]) -> Iterator[Any]:
    for value in map(_decode, stored):
        yield from _of_block(value) if isinstance(value, dict) else [value]


def _of_block(block: Any) -> Iterator[Any]:
    texts = [block["ids"], block["features"], block["claims"], *(by for _, by in block["receipts"])]
    bounds = np.frombuffer(block["bounds"], "<u4").reshape(-1, len(texts)).tolist()
    for row, starts, ends in zip(
        _BLOCK_ROW.iter_unpack(block["rows"]), bounds, bounds[1:], strict=False
    ):
        time, given, seen, position, outcome, tick, serial, dated, learned = row
        key, features, claim, *served = (
            text[a:b] for text, a, b in zip(texts, starts, ends, strict=True)
        )
        receipts = {
            name: own for (name, _), own in zip(block["receipts"], served, strict=True) if own
        }
        date, label, history = given if dated else None, None, []
        if outcome >= 0:
            label, source = _decode(claim)
            history = [[source, label, given or time, date, dated, True]]
        event = [key, _LABELLED if label else _WAITING, time, date, features, history, receipts]
        update = [label if learned else None, tick, block["origin"], serial]
        yield [*event, 0, False, label, outcome, *update, seen, position]


def _record(entry: Any, partition: int, decide: Decide) -> bytes:
    key, state, time, date, features, history, receipts, version, retired = entry[:9]
    label, outcome, learned, tick, origin, serial, seen = entry[9:16]
    key, label, learned = (_text(name) for name in (str(key), label, learned))
    features, served, labels, texts = features or b"", _served(receipts, decide), [], list[bytes]()
    for source, name, given, ordered, dated, inline, *undone in history:
        texts += _text(name), _text(source)
        sizes = map(len, texts[-2:])
        labels.append(_LABEL.pack(given, _or_nan(ordered), *sizes, dated, inline, any(undone)))
    body = b"".join([key, features, served, label, learned, *labels, *texts])
    head = _EVENT.pack(
        *(_EVENT.size + len(body), len(features), len(served)),
        *(len(key), len(label), len(learned)),
        *(time, _or_nan(date), seen, 0, version, outcome, tick, serial),
        *(partition if origin < 0 else origin, len(_decode(features)) if features else 0),
        *(state, len(history), 0, date is not None, retired, False, False, False),
    )
    return head + body


def _served(receipts: dict[str, bytes], decide: Decide) -> bytes:
    """A receipt was a whole row of scores or, once its event was judged, the probabilities."""
    entries, answer = list[bytes](), None
    for key, receipt in receipts.items():
        if "/" in key or len(receipt) % 8 or len(receipt) < 16:
            continue
        numbers = np.frombuffer(receipt, "<f8").tolist()
        if numbers[0] == -1:
            count, likeliest = len(numbers) // 2 - 1, numbers[1]
            keys, shares, streaks = numbers[2:][:count], numbers[2 + count :], [0.0] * count
        else:
            count = int(numbers[0])
            keys, _, shares, streaks = (numbers[3 + run * count :][:count] for run in range(4))
            likeliest = [*keys, -1][int(numbers[2])]
        live = [each for each in zip(keys, shares, streaks, strict=True) if each[0] >= 0 <= each[1]]
        if answer is None:
            answer = max(live, key=lambda each: each[1])[0] if likeliest >= 0 and live else -1
        action = receipts.get(f"{key}/action")
        if action == _UNRECORDED:
            again = decide(key, [each[0] for each in live], [each[1] for each in live], likeliest)
            action = None if again is None else again.encode()
        head = _ENTRY.pack(
            len(live), len(_text(key)), len(action or b""), likeliest, action is None
        )
        entries += head, _text(key), action or b"", *(_CLASS.pack(*each) for each in live)
    if not entries:
        return b""
    mark = receipts.get("/mark")
    weight, requested, counts, calibrates = _OLD_MARK.unpack_from(mark) if mark else (1, 0, 1, 1)
    head = _MARK.pack(weight, answer, 0, requested, requested, counts, calibrates, bool(mark))
    return b"".join([head, *entries])


def _text(name: str | None) -> bytes:
    return (name or "").encode()


def _or_nan(time: float | None) -> float:
    return math.nan if time is None else time
