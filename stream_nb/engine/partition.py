"""All that the engine holds for one partition: its store, its clock and its latest outcomes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

import msgspec
import numpy as np

from stream_nb.engine.join.clock import CLOCK, new_clock
from stream_nb.engine.join.matching import EventShape
from stream_nb.engine.join.transitions import TIMER_BURST
from stream_nb.engine.store.log import Disk
from stream_nb.engine.store.store import EventStore, SavedStore
from stream_nb.metrics.window import Window
from stream_nb.storage.encoding import Natural, require

_MAX_SOURCES = 1000


class Bookmarks(msgspec.Struct, array_like=True):
    """How far the join has come on a partition. Part of the stored format."""

    outcomes: Natural = 0  # how many events have been judged
    labels_by_source: dict[str, Natural] = {}  # all that were ever recorded
    shape: EventShape = msgspec.field(default_factory=EventShape)
    # Numbers of records. No earlier one awaits labels.confirm_after, or has a time in doubt.
    due_from: Natural = 0
    doubted_from: tuple[Natural, Natural] = (0, 0)
    timer_credit: Natural = TIMER_BURST
    input_bytes: Natural = 0  # as the engine reckons them, to know when to make room
    unanswered: Natural = 0  # tells whether most predictions get a label
    sparse_labels: Natural = 0  # late ones that came while most did not
    tasks: Natural = 0
    next_refit: int = -(2**52)  # the earliest task before which calibration may be learned again

    def count_labels(self, counts: Mapping[str, int]) -> None:
        known = Counter(self.labels_by_source)
        for source, count in counts.items():
            if source in known or len(known) < _MAX_SOURCES:
                known[source] += count
        self.labels_by_source = dict(+known)


class SavedPartition(msgspec.Struct, array_like=True):
    """Part of the stored format."""

    store: SavedStore = msgspec.field(default_factory=SavedStore)
    clock: bytes = new_clock().tobytes()
    bookmarks: Bookmarks = msgspec.field(default_factory=Bookmarks)


class PartitionState:
    def __init__(
        self,
        number: int,
        window_size: float | str,
        saved: SavedPartition | None = None,
        disk: Disk | None = None,
        salt: int = 0,
    ) -> None:
        saved = saved or SavedPartition()
        require(len(saved.clock) == CLOCK.itemsize, "a clock is cut off")
        self.number, self.bookmarks = number, saved.bookmarks
        self.store = EventStore(saved.store, disk, salt)
        self.clock = np.frombuffer(saved.clock, CLOCK).copy()
        self.windows: dict[str, Window] = defaultdict(partial(Window, window_size))  # by model
        self.swept_at = -np.inf, 0  # the time elapsed and the input's bytes, at the latest sweep
        self.searched_to = 0  # in the waiting log, for expired records that are out of order

    @property
    def time(self) -> float:
        return float(self.clock["time"][0])

    @property
    def elapsed(self) -> float:
        return float(self.clock["elapsed"][0])

    def saved(self) -> SavedPartition:
        return SavedPartition(self.store.saved(), self.clock.tobytes(), self.bookmarks)
