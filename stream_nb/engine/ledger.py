"""All that belongs to one input partition, and so moves with it between workers."""

from stream_nb.engine.memory import Memory
from stream_nb.engine.timeline import Timeline
from stream_nb.scoring.window import Window
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds


class Ledger:
    def __init__(self, settings: Settings, partitions: int) -> None:
        # The budget is the group's, so a worker that is left with every partition still keeps it.
        budget = settings.labels.max_bytes // partitions
        self.memory = Memory(seconds(settings.labels.window), budget)
        self.timeline = Timeline()
        self.window = Window(settings.metrics.window)
        self.offsets: dict[str, int] = {}  # by input topic: the next record to read
        self.bad_records = 0  # rises with each bad record and falls with each good one
