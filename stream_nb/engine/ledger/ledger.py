"""What one partition remembers by id, so that labels can be joined, corrected and withdrawn.

It is bounded by age and in bytes. Whether an entry is still remembered follows from the events
before the question alone. Sweeping only frees the space, so its timing changes no answer.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.ledger.entry import Entry, Key, State
from stream_nb.engine.ledger.packing import Written, decoded
from stream_nb.engine.ledger.store import EntryStore
from stream_nb.engine.ledger.timeline import Timeline
from stream_nb.events.columns import hashed

_EVENTS_SHARE = 0.9  # of the room; early labels have the rest, and what events have never used
_MAX_SOURCES = 1000
_PAGE_BYTES = 4 * 2**20


@dataclass
class Losses:
    """What was forgotten while it was still waiting."""

    events: int = 0
    labels: int = 0
    events_pushed_out: int = 0  # of those, for want of room
    labels_pushed_out: int = 0

    def add(self, state: State, count: int, pushed_out: int) -> None:
        if state is State.WAITING:
            self.events += count
            self.events_pushed_out += pushed_out
        elif state is State.EARLY:
            self.labels += count
            self.labels_pushed_out += pushed_out


class Ledger:
    def __init__(self, window: float, max_bytes: int) -> None:
        self.window = window
        self.max_bytes = max_bytes
        # Apart, so that labels without an event cannot push events out.
        self.events, self.early = EntryStore(), EntryStore()
        self.timeline = Timeline()
        self.outcomes = 0  # how many events have been judged
        self.claims: Counter[str] = Counter()  # by source: all that were ever recorded

    def __len__(self) -> int:
        return len(self.events) + len(self.early)

    def __iter__(self) -> Iterator[Entry]:
        for page in self.pages():
            yield from decoded(page)

    @property
    def size(self) -> int:
        return self.events.size + self.early.size

    @property
    def early_labels(self) -> int:
        return len(self.early)

    def pages(self, size: int = _PAGE_BYTES) -> Iterator[list[bytes]]:
        """The encoded entries as they are now, whatever is written while they are being taken."""
        return chain(self.events.pages(size), self.early.pages(size))

    def find(self, keys: Collection[Key]) -> dict[Key, Entry]:
        """Some of them may have expired since the last sweep."""
        hashes = hashed(keys)
        return {it.key: it for store in (self.early, self.events) for it in store.find(hashes)}

    def holds(self, hashes: Array) -> Array:
        """For each of these `hashed` keys, whether `find` would give an entry."""
        held: Array = self.events.holds(hashes) | self.early.holds(hashes)
        return held

    def has_expired(self, entry: Entry, losses: Losses) -> bool:
        store = self.early if entry.state is State.EARLY else self.events
        crowded = store.end - entry.position > self._room(store)
        expired = crowded or entry.seen < self.timeline.elapsed - self.window
        losses.add(entry.state, expired, crowded)
        return expired

    def write(self, written: Written) -> None:
        entries, data, blocks = written
        states = np.frombuffer(bytes([it.state for it in entries]), np.uint8)
        for store, own, more in (
            (self.events, states > State.EARLY, blocks),
            (self.early, states == State.EARLY, None),
        ):
            if own.all():
                store.write(Written(entries, data, more), states)
                continue
            if len(store):
                store.remove([it.key for it in compress(entries, (~own).tolist())])
            chosen = own.tolist()
            kept = data and list(compress(data, chosen))
            store.write(Written(list(compress(entries, chosen)), kept, more), states[own])

    def pack(self) -> None:
        """Encodes what was written last. It may overlap a batch's models, and nothing else."""
        self.events.pack()
        self.early.pack()

    def count_claims(self, claims: Counter[str]) -> None:
        for source, count in claims.items():
            if source in self.claims or len(self.claims) < _MAX_SOURCES:
                self.claims[source] += count

    def sweep(self, losses: Losses) -> None:
        seen_before = self.timeline.elapsed - self.window
        for store, state in ((self.events, State.WAITING), (self.early, State.EARLY)):
            forgotten, pushed_out = store.forget(seen_before, self._room(store))
            losses.add(state, int(forgotten[state]), int(pushed_out[state]))

    def _room(self, store: EntryStore) -> int:
        for_events = int(_EVENTS_SHARE * self.max_bytes)
        if store is self.events:
            return for_events
        return self.max_bytes - min(self.events.end, for_events)


def allowance(total: int, others: Collection[int]) -> int:
    """The most that one partition may hold, while the others hold these sizes.

    It may use what they leave, and they may each keep as much as it gets.

    >>> allowance(12, [0, 1]), allowance(12, [10, 1]), allowance(12, [10, 10])
    (11, 5, 4)
    """
    sharers = len(others) + 1
    for size in sorted(others):
        if size * sharers > total:
            break
        total, sharers = total - size, sharers - 1
    return total // sharers
