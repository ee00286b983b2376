"""When each label is due: after a number of events, after a duration, or as a column says."""

from contextlib import suppress
from datetime import datetime

import numpy as np

from stream_nb.backtest.protocol.options import Delay
from stream_nb.engine.join import clock
from stream_nb.errors import BadEvent, InputError, listed, printable, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.time import LEAST_EPOCH, AmbiguousCell, Times, to_epoch
from stream_nb.model.input.features import spelled
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds

_PATIENCE = 10_000  # labels in a row that may lack a time or the column, at the start of a log


class Delays:
    """Its clock is the log's, or counts events where the delay does."""

    def __init__(self, delay: Delay, settings: Settings) -> None:
        self._delay = delay
        max_jump = seconds(settings.events.max_time_jump)
        window = max(delay.seconds or 0, seconds(settings.labels.window))
        self._clock, self._limits = clock.new_clock(), clock.Limits(window, max_jump, window)
        self._time: float | None = None  # the log's, once it has had one
        self._fields = EventBuilder(settings).fields
        self._times = Times(settings.source.time_format, [])
        self._lacking: Record | None = None  # the first labelled record without what is needed
        self._found = False
        self.in_time: bool | None = None if delay.column else delay.seconds is not None
        self.now = 0.0
        self.undelayed = 0  # labels that came at once, for want of a time or a value

    def times(self, events: list[Event]) -> list[float | None]:
        """Returns the log's time at each event that moves it, to be given to `advance` in turn."""
        given = [
            event.time if event.dated or event.features is not None else None for event in events
        ]
        times = np.array(given, float)
        believed = clock.read(self._clock, times, np.full(len(times), np.nan), self._limits)
        pairs = zip(given, believed["last"].tolist(), strict=True)
        return [None if own is None else last for own, last in pairs]

    def advance(self, event: Event, time: float | None) -> None:
        if self.in_time is None:
            self.in_time = event.time is not None
        self._time = self._time if time is None else time
        self.now = (self._time or 0.0) if self.in_time else self.now + (event.features is not None)

    def time_of(self, due: float) -> float | None:
        """The time to put on a label that goes now."""
        if not self.in_time:
            return self._time
        return due

    def due(self, event: Event) -> float:
        """The label goes before the first event at which the clock has reached this."""
        if self._delay.events is not None:
            return self.now + self._delay.events + 1
        if self._delay.column is None:
            wait = self._delay.seconds if self._time is not None else None
        else:
            wait = self._from_column(event, self._delay.column)
        self._found |= wait is not None
        if wait is None and event.features is not None:
            self._lacking = self._lacking or event.record
            self.undelayed += 1
            if self.undelayed == _PATIENCE:
                self.check()
        return self.now + (wait or 0) + (not self.in_time)

    def check(self) -> None:
        """Refuses a delay that has applied to no label so far."""
        if self._found or self._lacking is None:
            return
        place = printable(self._lacking.place)
        if self._delay.column is None:
            raise InputError(
                f"{place}: --label-delay {self._delay.text} is a duration, but the events have "
                "no time; name the time field in events.time, or give a number of events"
            )
        raise InputError(
            f"{place}: --label-delay: no value for {quoted(self._delay.column)} among "
            f"{listed(list(self._fields(self._lacking)))}; name a column, or give a number of "
            "events or a duration"
        )

    def _from_column(self, event: Event, column: str) -> float | None:
        value = self._fields(event.record).get(column.removeprefix("features."))
        if value is None or not (text := spelled(value).strip()):
            return None
        try:
            moment = self._times.read(text)
        except AmbiguousCell as doubt:
            raise InputError(f"{printable(event.record.place)}: {doubt}") from None
        if isinstance(moment, float | int) and 0 <= moment < LEAST_EPOCH:
            return moment
        time = _epoch(moment)
        wait = _duration(text) if time is None else max(time - self.now, 0)
        if wait is None:
            raise BadEvent("bad_time", f"{quoted(column)} is neither a delay nor a time")
        if not self.in_time:
            raise InputError(
                f"{printable(event.record.place)}: {quoted(column)} is a time or a duration, but "
                "the log's first event has no time; name the time field in events.time"
            )
        return wait


def _duration(text: str) -> float | None:
    with suppress(ValueError):
        return 0 if text.rstrip("mshdw ") == "0" else seconds(text)
    return None


def _epoch(moment: datetime | float | None) -> float | None:
    if isinstance(moment, datetime):
        return to_epoch(moment.isoformat())
    return None if moment is None or moment < LEAST_EPOCH else to_epoch(moment)
