"""Fits a worker's transactions to the broker's quota, so that each can end before its timeout."""

import time
from collections.abc import Callable

from stream_nb.kafka.interface import Transactor

_MOST_GROWTH = 1000.0  # a tiny batch is mostly overhead, and says little of a large one


class Pace:
    """Outlives a transactor, since a transaction that was too large ends that."""

    def __init__(self) -> None:
        self._growth = 1.0  # bytes written for each byte of input, in recent batches

    def room(self, transactor: Transactor, most: int, pulse: Callable[[], None]) -> int:
        """Waits while the broker holds us back. Returns the bytes that one commit may write."""
        while (budget := transactor.budget()) == 0:
            pulse()
            time.sleep(0.05)
        return min(budget or most, most)

    def input_room(self, transactor: Transactor, most: int, pulse: Callable[[], None]) -> int:
        """The same in bytes of input, whose predictions may be many times as large."""
        room = self.room(transactor, int(most * self._growth) + 1, pulse)
        return min(int(room / self._growth), most)

    def note(self, read: int, written: int) -> None:
        if read:
            # It falls slowly, since a batch of labels may be followed by one of predictions.
            self._growth = min(max(written / read, 0.8 * self._growth, 1.0), _MOST_GROWTH)
