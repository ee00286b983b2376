"""A commit that runs in a thread of its own, while its caller prepares the next."""

import threading
import time
from collections.abc import Sequence

from stream_nb.kafka.deadlines import in_background
from stream_nb.kafka.interface import Assignment, Offsets, Outgoing, Transactor


class Flight:
    """Starts a commit. Leave the transactor alone until `commit` has returned or raised."""

    def __init__(
        self,
        transactor: Transactor,
        records: Sequence[Outgoing],
        offsets: Offsets,
        assignment: Assignment,
    ) -> None:
        self._accepted = accepted = threading.Event()

        def run() -> float:
            started = time.monotonic()
            try:
                transactor.commit(records, offsets, assignment, accepted.set)
            finally:
                accepted.set()
            return time.monotonic() - started

        self._outcome = in_background(run)

    def commit_offsets(self) -> None:
        """Waits until a rebalance can no longer fail the commit."""
        self._accepted.wait()

    def commit(self) -> float:
        """Waits for its end. Returns the seconds that it took, or raises its fault."""
        return self._outcome.result()
