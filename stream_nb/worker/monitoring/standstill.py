"""Notices a partition that has records but gives none, which would pass for an idle one."""

from stream_nb.kafka.interface import Offsets, Partition

STILL_SECONDS = 20.0
_REPEAT_SECONDS = 60.0


class Standstill:
    def __init__(self) -> None:
        self._due: dict[tuple[Partition, int], float] = {}  # by partition and position

    def held_up(self, positions: Offsets, ends: Offsets, now: float) -> list[Partition]:
        """Those that it is time to report. `positions` has the partitions that are being read."""
        behind = [(place, at) for place, at in positions.items() if at < ends.get(place, 0)]
        self._due = {place: self._due.get(place, now + STILL_SECONDS) for place in behind}
        overdue = [place for place, due in self._due.items() if due <= now]
        self._due |= dict.fromkeys(overdue, now + _REPEAT_SECONDS)
        return [place for place, _ in overdue]
