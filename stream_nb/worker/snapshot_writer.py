"""Writes snapshots between batches, a piece at a time, while a thread encodes the next piece."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from stream_nb.changelog.snapshots import Piece, Snapshots
from stream_nb.worker.committer import Committer

_TURN_BYTES = 2**20  # small pieces share a transaction


class SnapshotWriter:
    """It calls `done` when a snapshot has been committed."""

    def __init__(
        self, snapshots: Snapshots, committer: Committer, done: Callable[[], None]
    ) -> None:
        self._snapshots, self._committer, self._done = snapshots, committer, done
        self._encoder = ThreadPoolExecutor(1, "snapshots")
        self._due: Iterator[Piece] | None = None
        self._next: Future[tuple[Piece, bool]]

    @property
    def busy(self) -> bool:
        return self._due is not None

    def take_turn(self, batch_bytes: int = 0, *, patience: float = 0) -> None:
        """Starts to commit what has been encoded, or will be within so many seconds."""
        due, committer = self._due, self._committer
        # As much as a batch writes, or the commits would outgrow a snapshot that is under way.
        size = max(batch_bytes, _TURN_BYTES)
        if due is None:
            if (due := self._snapshots.due()) is None:
                return
            self._due, self._next = due, self._encoder.submit(_some, due, size)
        if wait([self._next], patience).done:
            records, finished = self._next.result()
            if not finished:
                self._next = self._encoder.submit(_some, due, size)
            committer.write(records, wait=finished)
            if finished:
                self._due = None
                self._done()


def _some(pieces: Iterator[Piece], size: int) -> tuple[Piece, bool]:
    """Returns the next pieces, and whether they were the last."""
    records: Piece = []
    for piece in pieces:
        records += piece
        size -= sum(len(record.value) for record in piece)
        if size <= 0:
            return records, False
    return records, True
