"""Events that came with their label, under a new id. Most are never asked for again.

Such an event's entry follows from the event and its step. So those are kept as columns, and entries
are built only for a journal, or when an id is met again.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.ledger.entry import Claim, Entry, Receipts, State
from stream_nb.events.event import Event


class Newcomers:
    """One batch's. `numbers` says which of its steps are theirs, and `steps` has those rows."""

    def __init__(
        self,
        ids: list[Any],
        numbers: Array,
        steps: Array,
        classes: list[str],
        events: list[Event | None],
    ) -> None:
        self.ids, self.steps = ids, steps
        self.data: list[bytes] = []  # their encoded entries, if a journal has needed them
        self._numbers, self._classes = numbers, [*classes, None]
        self._events: list[Any] = events
        self._receipts: dict[str, tuple[Array, Array]] = {}

    def pack(self) -> None:
        """Keeps what an entry needs of each event, and lets the events go."""
        if self._events:
            events = list(map(self._events.__getitem__, self._numbers.tolist()))
            features = [it.features for it in events]
            sizes = np.fromiter(map(len, features), np.int64, len(features))
            self._features, self._bounds = b"".join(features), np.append(0, sizes.cumsum())
            self._sources = [it.source for it in events]
            self._times = [it.time for it in events]
            self._dated = bytes([it.dated for it in events])
            self._events = []

    def keep(self, name: str, numbers: Array, receipts: Array) -> None:
        """One receipt for each of these steps. Some may be other events'."""
        if np.array_equal(numbers, self._numbers):
            self._receipts[name] = np.ones(len(numbers), bool), receipts
        else:
            places = numbers[:-1].searchsorted(self._numbers)
            self._receipts[name] = numbers[places] == self._numbers, receipts[places]

    def entries(self, places: Array) -> Iterator[Entry]:
        """Each is built as it is taken."""
        self.pack()
        steps, chosen = self.steps.take(places), places.tolist()
        learned, times = steps["change"] != 0, steps["time"].tolist()
        labels = list(map(self._classes.__getitem__, steps["label"].tolist()))
        given = list(map(self._times.__getitem__, chosen))
        dated = [self._dated[place] == 1 for place in chosen]
        dates = [time if is_own else None for time, is_own in zip(given, dated, strict=True)]
        claimed = [time or believed for time, believed in zip(given, times, strict=True)]
        sources = map(self._sources.__getitem__, chosen)
        spans = map(slice, self._bounds[places].tolist(), self._bounds[places + 1].tolist())
        return map(
            Entry,
            map(self.ids.__getitem__, chosen),
            repeat(State.LABELLED),
            times,
            dates,
            map(self._features.__getitem__, spans),
            zip(map(Claim, sources, labels, claimed, dates, dated, repeat(True))),
            self._receipts_of(places),
            repeat(0),  # version
            repeat(False),  # retired
            labels,
            steps["outcome"].tolist(),
            map(self._classes.__getitem__, np.where(learned, steps["label"], -1).tolist()),
            *((steps[it] * learned).tolist() for it in ("tick", "origin", "serial")),
            *(steps[it].tolist() for it in ("seen", "position")),
        )

    def _receipts_of(self, places: Array) -> list[Receipts]:
        holders: list[Receipts] = [{} for _ in range(len(places))]
        for name, (present, receipts) in self._receipts.items():
            (having,) = np.nonzero(present[places])
            for at, receipt in zip(having.tolist(), receipts[places[having]].tolist(), strict=True):
                holders[at][name] = receipt
        return holders
