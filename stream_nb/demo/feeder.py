"""Sends a stream at a pace that fills the time left, and never far ahead of the worker."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing

from stream_nb.demo.mixing import Item, mix
from stream_nb.demo.streams import Stream
from stream_nb.kafka import connect
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.sources.batch import batched
from stream_nb.sources.feeding import feed

_BAD_LINES_KEPT = 5
_SLOWEST_RATE = 10  # a tiny log is not stretched over the whole time
_GRACE_SECONDS = 2.0  # to finish a stream that nearly fitted
_STEP_SECONDS = 0.1
# The embedded broker drops records past 5 MiB a partition, read or not.
_STEP_BYTES = 2**18
_STEP_ITEMS = 400
_STEPS_AHEAD = 6


class Feeder:
    """Sends the stream to the broker.

    `keeps_up` tells whether the worker has dealt with so many records.
    """

    def __init__(self, stream: Stream, settings: Settings, keeps_up: Callable[[int], bool]) -> None:
        self._stream = stream
        self._settings = settings
        self._keeps_up = keeps_up
        self._stop = threading.Event()
        self._span: tuple[float, float] | None = None  # when the feed starts and ends
        self.taken = 0  # items of the stream
        self.sent = 0  # records
        self.bad_lines = 0
        self.first_bad_lines: list[str] = []
        self.exhausted = False

    @property
    def progress(self) -> float | None:
        by_size = self.taken / self._stream.size if self._stream.size else None
        if self._span is None:
            return 1.0 if self.exhausted else by_size
        start, end = self._span
        return min(max(by_size or 0, (time.monotonic() - start) / (end - start)), 1)

    def stop(self) -> None:
        self._stop.set()

    def run(self, seconds: float, *, to_the_end: bool) -> None:
        stream, settings = self._stream, self._settings
        rate = max(stream.size / seconds, _SLOWEST_RATE) if stream.size else stream.rate
        if not to_the_end:
            now = time.monotonic()
            self._span = now, now + seconds + (_GRACE_SECONDS if stream.size else 0)
        batches = batched(mix(self._paced(rate), stream.deliveries, settings))
        with closing(connect(settings.kafka)) as broker:
            for step in feed(batches, broker, settings):
                self.sent += len(step.events)
                self.bad_lines += len(step.rejections)
                room = _BAD_LINES_KEPT - len(self.first_bad_lines)
                self.first_bad_lines += map(str, step.rejections[:room])

    @property
    def over(self) -> bool:
        return self._stop.is_set() or (self._span is not None and time.monotonic() > self._span[1])

    def _paced(self, rate: float) -> Iterator[Item]:
        sent_after: deque[int] = deque([0], maxlen=_STEPS_AHEAD)  # each of the latest steps
        due = step_start = time.monotonic()
        items = size = 0
        for item in self._stream.items:
            if item is None:
                yield None  # a pipe may now fall silent
                continue
            if self.over:
                return
            yield item
            self.taken, items = self.taken + 1, items + 1
            size += len(item.value) if isinstance(item, Record) else 0
            due += 1 / rate
            lasted = max(due, time.monotonic()) - step_start
            if lasted >= _STEP_SECONDS or items >= _STEP_ITEMS or size >= _STEP_BYTES:
                yield None
                sent_after.append(self.sent)
                self._stop.wait(due - time.monotonic())
                while not (self._keeps_up(sent_after[0]) or self.over):
                    self._stop.wait(0.01)
                step_start, items, size = time.monotonic(), 0, 0
                # A long hold-up is not made up for by a burst.
                due = max(due, step_start - _GRACE_SECONDS)
        self.exhausted = True
