"""A ledger as one batch sees it: the entries that it has read, with its changes on top."""

from collections.abc import Collection
from operator import attrgetter
from typing import Protocol

from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger.entry import DEFERRED, Entry, Key, State, width_of

# What an entry and each of its claims cost beside their texts and receipts: measured, rounded up.
ENTRY_BYTES, CLAIM_BYTES = 200, 60
_WAITING = State.WAITING


class Gate(Protocol):
    """All that the join must know of the models."""

    open_classes: set[str]  # labels that need no check
    verdict_bytes: int  # the receipts of an event that has been judged

    def check(self, label: str) -> None:
        """Raises BadEvent for a label that cannot be taken."""

    def admit(self, label: str) -> None:
        """Checks the label, and gives its class a place."""

    def knows(self, label: str) -> bool:
        """Whether to admit the label would change nothing, and could not fail."""

    def receipt_bytes(self, width: int) -> int:
        """The receipts of a waiting event with so many features."""

    def convert(self, features: list[bytes]) -> list[bytes]:
        """As format version 1 would have stored them."""


class Draft:
    def __init__(self, plan: Plan, gate: Gate, keys: Collection[Key]) -> None:
        self._plan, self._gate, self._ledger = plan, gate, plan.ledger
        self._timeline = plan.ledger.timeline
        self.read = self._ledger.find(keys)
        self.written: dict[Key, Entry] = {}

    def get(self, key: Key | None) -> Entry | None:
        """The key must be one of those that were given at the start, or to `fetch`."""
        entry = None if key is None else self._latest(key)
        if entry is None or not entry.state:
            return None
        if self._ledger.has_expired(entry, self._plan.losses):
            self.remove(entry)
            return None
        return entry

    def fetch(self, key: Key) -> Entry | None:
        self.peek([key])
        return self.get(key)

    def peek(self, keys: Collection[Key]) -> list[Entry]:
        """Any entries of these keys, even if they have just expired."""
        self.read |= self._ledger.find([key for key in keys if key not in self.read])
        return [entry for entry in map(self._latest, keys) if entry and entry.state]

    def everything(self) -> list[Entry]:
        self.read |= {it.key: it for it in self._ledger if it.key not in self.read}
        return list(filter(None, map(self.get, [*(self.read | self.written)])))

    def put(self, entry: Entry, width: int | None = None) -> None:
        """An entry's age and its place in the queue start anew. `width` counts its features."""
        key, features, history = entry.id, entry.features, entry.history
        size = ENTRY_BYTES + CLAIM_BYTES * len(history) + (len(key) if type(key) is str else 0)
        if features is None:
            store = self._ledger.early
            size += sum(len(it.source) + len(it.label or "") for it in history)
        elif entry.state is _WAITING or entry.outcome == DEFERRED:
            store = self._ledger.events
            size += len(features) + self._gate.receipt_bytes(width or width_of(features))
        else:
            store = self._ledger.events
            size += len(features) + self._gate.verdict_bytes
        entry.seen, entry.position = self._timeline.elapsed, store.end
        store.end += size
        self.written[entry.key if entry.retired else key] = entry

    def remove(self, entry: Entry) -> None:
        gone = Entry(entry.id, State.UNKNOWN, 0, None, None, (), {}, entry.version, entry.retired)
        self.written[entry.key] = gone

    def close(self) -> None:
        self._plan.entries = sorted(self.written.values(), key=attrgetter("position"))

    def _latest(self, key: Key) -> Entry | None:
        return self.written.get(key) or self.read.get(key)
