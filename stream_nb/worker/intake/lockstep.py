"""Keeps partitions in step on a backlog, so that none is predicted without the others' labels.

The input is taken in slices, oldest first, each small beside what the model has learned. A worker
that is more than a slice ahead of another waits for it. As the model grows, so do the slices, until
a whole batch is small enough and nobody waits.
"""

from stream_nb.changelog.group import GroupState

PATIENCE_SECONDS = 3.0  # a worker that commits nothing for this long is not waited for

_SLICE_SHARE = 0.04
_LEAST_RECORDS = 40


class Lockstep:
    """The group's state has so many `partitions` in all."""

    def __init__(self, state: GroupState, partitions: int) -> None:
        self._state, self._partitions = state, state.owners or partitions
        self._others = [number for number in range(partitions) if number not in state.owned]
        self._records = 0  # taken under this assignment
        self._last_slice: float | None = None  # its timestamp, if a backlog was left after it
        self._waiting: dict[int, tuple[int, float]] = {}  # by partition: for which commit, since

    @property
    def is_alone(self) -> bool:
        return not self._others

    def slice_records(self) -> int | None:
        """None where a whole batch is small enough."""
        engine = self._state.engine
        if self._partitions < 2:
            return None
        # Where few records have labels, the labels in a slice still grow with those before it.
        ours = max(engine.model.learned * len(engine.partitions) / self._partitions, self._records)
        size = max(int(_SLICE_SHARE * ours), _LEAST_RECORDS)
        return size if size < self._state.settings.batch_records else None

    def took(self, records: int) -> None:
        self._records += records

    def publish(self, backlog_from: float | None) -> list[int]:
        """Notes how far our backlog has been read. Returns the partitions to write that to."""
        if self.is_alone or self.slice_records() is None:
            backlog_from = None
        changed = []
        for number in self._state.owned:
            progress = self._state.progress(number)
            if progress.backlog_from != backlog_from:
                self._last_slice = None if backlog_from is None else progress.backlog_from
                progress.backlog_from = backlog_from
                changed.append(number)
        return changed

    def must_wait(self, now: float) -> bool:
        if self._last_slice is None:
            return False
        waits = False
        for number in self._others:
            changelog = self._state.changelogs[number]
            theirs = changelog.progress.backlog_from if changelog.progress_commit else 0.0
            if theirs is None or theirs >= self._last_slice:
                self._waiting.pop(number, None)
                continue
            if self._waiting.get(number, (-1, 0))[0] != changelog.progress_commit:
                self._waiting[number] = changelog.progress_commit, now
            waits |= now - self._waiting[number][1] < PATIENCE_SECONDS
        return waits
