"""Reads a log as batches of events, and keeps count of the lines that cannot be used."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import IO

import msgspec

from stream_nb.backtest.lookahead import Lookahead
from stream_nb.errors import InputError, printable
from stream_nb.events.builder import EventBuilder
from stream_nb.events.columns import EventColumns
from stream_nb.events.event import Event
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings
from stream_nb.settings.model import FeatureSettings, FeatureType
from stream_nb.sources import open_log

BAD_LINES_SHOWN = 10

Tell = Callable[[str], None]

_SPOOL_IN_MEMORY = 32 * 2**20
_LENGTH_BYTES = 8


class Notes:
    """Bad lines and warnings: told as they are found, and kept for the summary."""

    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self.bad_lines: Counter[str] = Counter()  # by reason
        self.warnings: list[str] = []

    def reject(self, rejections: list[Rejection]) -> None:
        if room := max(BAD_LINES_SHOWN - self.bad_lines.total(), 0):
            for rejection in sorted(rejections, key=attrgetter("record.offset"))[:room]:
                self._tell(printable(f"{rejection}; skipped"))
        self.bad_lines.update(rejection.reason for rejection in rejections)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self._tell(f"warning: {message}")

    def sum_up(self) -> None:
        if (count := self.bad_lines.total()) > BAD_LINES_SHOWN:
            reasons = ", ".join(f"{n:,} {reason}" for reason, n in self.bad_lines.most_common())
            self._tell(f"Skipped {count:,} bad lines in all: {reasons}.")


class EventReader:
    """The delay's column is read from the log, but is kept from the model."""

    def __init__(
        self,
        names: Sequence[str],
        settings: Settings,
        notes: Notes,
        *,
        need_label: bool,
        delay_column: str | None = None,
    ) -> None:
        self.log = open_log(
            names, _declaring(settings, delay_column, "category"), need_label=need_label
        )
        self._settings = _declaring(settings, delay_column, "ignore")
        self._builder = EventBuilder(self._settings)
        self._notes = notes
        half_lives = (settings.of_model(name).model.half_life for name in settings.model_names)
        if settings.source.shuffle_seed is not None and str in map(type, half_lives):
            raise InputError(
                "model.half_life is a duration, which needs the events in time order; "
                "give it in labels, or do not shuffle"
            )
        self.progress: float | None = None
        self.lookahead = Lookahead(self._decoded())

    def expect(self, lengths: Mapping[str, int]) -> None:
        self._builder.expect(lengths)

    def batches(self) -> Iterator[EventColumns]:
        # A pipe may stay silent, and this batch's results must not wait for the next.
        for events, rejections in self.lookahead if self.log.rereadable else self._decoded():
            self._pass_on_warnings()
            self._notes.reject(rejections)
            if events:
                yield events
        self._pass_on_warnings()

    def _decoded(self) -> Iterator[tuple[EventColumns, list[Rejection]]]:
        for batch in self.log.batches():
            _mend_file_names(batch.records)
            events, rejections = self._builder.build(batch.records)
            self.progress = self.log.progress
            yield events.filled(), batch.rejections + rejections

    def _pass_on_warnings(self) -> None:
        for warning in (*self.log.warnings, *self._builder.warnings):
            self._notes.warn(warning)


def _mend_file_names(records: list[Record]) -> None:
    """A file's name need not be UTF-8, but it is written into predictions and summaries."""
    if not all(map(str.isprintable, {record.source for record in records})):
        for record in records:
            record.source = printable(record.source)


def _declaring(settings: Settings, column: str | None, kind: FeatureType) -> Settings:
    if column is None:
        return settings
    name = column.removeprefix("features.")
    features = settings.features | {name: FeatureSettings(type=kind)}
    return settings.model_copy(update={"features": features})


@contextmanager
def counted(batches: Iterable[EventColumns]) -> Iterator[tuple[int, Iterator[list[Event]]]]:
    """Counts the events that have features, and gives all again from disk, so a pipe will do."""
    count, encode = 0, msgspec.msgpack.Encoder().encode
    with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:
        for events in batches:
            count += sum(map(bool, events.features))
            packed = encode(events.objects)
            try:
                spool.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)
            except OSError as error:
                raise InputError(
                    f"cannot keep the log in a temporary file: {error.strerror}; "
                    "set TMPDIR to a folder with room for twice the uncompressed log"
                ) from None
        spool.seek(0)
        yield count, _read_back(spool)


def _read_back(spool: IO[bytes]) -> Iterator[list[Event]]:
    decode = msgspec.msgpack.Decoder(list[Event]).decode
    while length := spool.read(_LENGTH_BYTES):
        yield decode(spool.read(int.from_bytes(length)))
