"""Events under an id that neither the ledger nor another event of the batch has.

Nothing else can touch such an event within its batch, so all of them are started at once, by
column. They still take their turns among the other events, and so get the same numbers.
"""

from collections import Counter
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join.draft import CLAIM_BYTES, ENTRY_BYTES, Gate
from stream_nb.engine.join.plan import STEP, Plan
from stream_nb.engine.join.spans import Spans
from stream_nb.engine.ledger import blocks
from stream_nb.engine.ledger.blocks import ROW, Blocks, Column
from stream_nb.engine.ledger.entry import State
from stream_nb.engine.ledger.ledger import Ledger
from stream_nb.events.columns import EventColumns, Sort, lengths
from stream_nb.events.event import Kind
from stream_nb.model.layout import LEARN
from stream_nb.model.steps import UNJUDGED

T = TypeVar("T")

FEW = 64  # so many are quicker one by one


def find(events: EventColumns, ledger: Ledger) -> Array | None:
    """Which of the events are newcomers. None if there are few."""
    if len(events) <= FEW:
        return None
    new: Array = events.by_sort(map(_may_be_new, events.sorts), bool) & ~events.repeated
    new &= ~ledger.holds(events.hashes)
    return new if np.count_nonzero(new) > FEW else None


def _may_be_new(sort: Sort) -> bool:
    is_whole = sort.kind is Kind.UNLABELLED or sort.label is not None
    return is_whole and sort.width > 0 and sort.unanswered and sort.id_type is not int


class Newcomers:
    """One batch's. No class may be added while they take their turns."""

    def __init__(self, gate: Gate, events: EventColumns, new: Array, readings: Array) -> None:
        self._sorts, self._readings = events.sorts, readings.compress(new)
        self._sort_numbers, self._given = events.sort_numbers[new], events.times[new]
        self._hashes, self._sizes = events.hashes[new], events.sizes[new]
        self._events, self._features = _only(events, new), _only(events.features, new)
        self._judged = self._by_sort([it.label is not None for it in self._sorts])
        self._learned = self._judged & self._by_sort([it.learn for it in self._sorts])
        self._kept = kept = self._by_sort([it.id_type is str for it in self._sorts])
        ids: list[Any] = _only(_only(events.ids, new), kept)
        self._ids = Column("".join(ids), lengths(ids))
        costs = kept * (self._sizes + self._by_sort([_bytes(it, gate) for it in self._sorts]))
        costs[kept] += self._ids.sizes
        # By newcomer, and after the last: the steps, outcomes, updates and bytes before it.
        self._before = np.zeros((4, len(kept) + 1), np.int64)
        for sums, counts in zip(
            self._before, (np.ones(len(kept), int), self._judged, self._learned, costs), strict=True
        ):
            counts.cumsum(out=sums[1:])
        # What they will have added by each other event's turn, and in the end.
        turns = np.append(new.cumsum()[~new], len(kept))
        self._turns, self._reached = iter(self._before[:, turns].T.tolist()), [0, 0, 0, 0]
        self._runs: list[tuple[float, ...]] = []
        self._receipts: list[tuple[str, Column]] = []

    def take_turn(self, plan: Plan) -> None:
        """For those that come before the next other event or, at last, before the end."""
        (first, outcomes, updates, size), reached = self._reached, next(self._turns)
        if (end := reached[0]) > first:
            self._reached = reached
            step, tick, serial = plan.reserve(
                self._events[first:end], self._features[first:end], reached[2] - updates
            )
            ledger = plan.ledger
            # How far the other events have moved each count.
            moved = step - first, ledger.outcomes - outcomes, serial - updates
            self._runs.append((end - first, *moved, ledger.events.end - size, tick - updates))
            ledger.outcomes += reached[1] - outcomes
            ledger.events.end += reached[3] - size

    def close(self, plan: Plan) -> None:
        """Writes their steps, as `Plan.score` and `Plan.judge` would have."""
        self.take_turn(plan)
        judged, learned, runs = self._judged, self._learned, np.array(self._runs)
        moved = runs[:, 1:].T.repeat(runs[:, 0].astype(int), axis=1)
        numbers, outcomes, serials, positions = self._before[:, :-1] + moved[:4].astype(int)
        ticks, times = moved[4] + self._before[2, :-1] + 1, self._readings["last"]
        counts = np.bincount(self._sort_numbers, minlength=len(self._sorts)).tolist()
        places, sources = [], Counter[str]()
        for sort, count in zip(self._sorts, counts, strict=True):
            places.append(plan.classes[sort.label] if count and sort.label is not None else -1)
            sources[sort.source] += count * (sort.label is not None)
        plan.claims += sources
        plan.labels += Counter({(source, "inline"): count for source, count in sources.items()})

        steps = np.zeros(len(judged), STEP)
        steps["scored"], steps["judged"] = True, np.where(judged, numbers, UNJUDGED)
        steps["change"], steps["label"] = LEARN * learned, self._by_sort(places)
        steps["time"], steps["clock"] = times, self._readings["clock"] * judged
        steps["tick"], steps["serial"] = ticks * judged, serials * judged
        steps["origin"] = plan.partition * judged
        plan.fill(numbers, steps)

        rows = np.empty(len(judged), ROW)
        rows["time"], rows["given"] = times, np.where(np.isnan(self._given), times, self._given)
        rows["seen"], rows["position"] = self._readings["elapsed"], positions
        rows["outcome"], rows["learned"] = np.where(judged, outcomes, -1), learned
        rows["tick"], rows["serial"] = ticks, serials
        rows["state"] = np.where(judged, State.LABELLED, State.WAITING)
        rows["width"] = self._by_sort([it.width for it in self._sorts])
        rows["dated"] = self._by_sort([it.dated for it in self._sorts])
        self._rows = rows if self._kept.all() else rows.compress(self._kept)
        self._row_of_step = np.full(len(plan.features), -1)
        self._row_of_step[numbers[self._kept]] = np.arange(len(self._rows))

    def keep(self, name: str, numbers: Array, receipts: Spans) -> None:
        """One receipt for each of these steps. Some may be other events'."""
        rows = self._row_of_step[numbers]
        if (ours := rows >= 0).any():
            receipts, sizes = receipts.only(ours), np.zeros(len(self._rows), np.int64)
            sizes[rows[ours]] = receipts.sizes
            self._receipts.append((name, Column(receipts.joined(), sizes)))

    def blocks(self, partition: int) -> Blocks | None:
        """Once the models have left their receipts."""
        if not len(self._rows):
            return None
        kept, claims = self._kept, [blocks.claim_of(it.label, it.source) for it in self._sorts]
        sorts = self._sort_numbers[kept]
        columns = [
            self._ids,
            Column(b"".join(_only(self._features, kept)), self._sizes[kept]),
            Column(b"".join(np.array(claims, object)[sorts].tolist()), lengths(claims)[sorts]),
            *(column for _, column in self._receipts),
        ]
        names = [name for name, _ in self._receipts]
        return blocks.packed(partition, self._rows, self._hashes[kept], columns, names)

    def _by_sort(self, values: list[Any]) -> Array:
        return np.array(values).take(self._sort_numbers)


def _bytes(sort: Sort, gate: Gate) -> int:
    """As `Draft.put` reckons them, but for the id and the features."""
    if sort.label is None:
        return ENTRY_BYTES + gate.receipt_bytes(sort.width)
    return ENTRY_BYTES + CLAIM_BYTES + gate.verdict_bytes


def _only(items: list[T], chosen: Array) -> list[T]:
    return items if chosen.all() else list(compress(items, chosen.tolist()))
