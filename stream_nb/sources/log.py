"""A log: the files, folders and topics that the user named, read as one stream of batches.

Each format's reader is imported when a file needs it, so that a small replay starts quickly.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from stream_nb.errors import InputError, printable
from stream_nb.events.inputs import role_of
from stream_nb.settings import Settings
from stream_nb.sources.batch import RecordBatch, batched
from stream_nb.sources.files.file import File
from stream_nb.sources.files.formats import find_format, is_documents
from stream_nb.sources.files.opening import files_in, open_file
from stream_nb.sources.lines import read_lines
from stream_nb.sources.order import ByTime, LabelMerger, Shuffled, Sorter
from stream_nb.sources.partitions import partitioned, partitions_of
from stream_nb.sources.parts import Part, find_parts
from stream_nb.sources.readers.documents import read_documents, refuse_wrapped_list
from stream_nb.sources.readers.kcat import read_kcat
from stream_nb.sources.reading import Reading
from stream_nb.sources.roles import RoleWatch, find_label_parts, unmatched_sections

if TYPE_CHECKING:
    from stream_nb.sources.readers.topic import Topic


class Log:
    """Reads parts as one stream of batches, of which some may be empty.

    `warnings` grows as the log is read.
    """

    def __init__(self, parts: Sequence[Part], settings: Settings, need_label: bool) -> None:
        self.parts = parts
        roles = {part.input: role_of(settings, part.input) for part in parts}
        both_roles = len(set(roles.values())) > 1
        self.reading = Reading(settings, need_label and not both_roles, alone=len(roles) == 1)
        self._total = sum(part.size or 0 for part in parts)
        self._done = 0  # the sizes of the parts that have been read
        self._size = 0  # of the part that is being read
        self._part_progress: Callable[[], float | None] = lambda: 0.0
        self._sorters: list[Sorter] = []
        self._topics: dict[str, Topic] = {}
        self._begun_pipes: dict[Part, Iterator[RecordBatch]] = {}
        self.rereadable = all(part.size for part in parts)
        self.warnings = self.reading.warnings
        self.found = self.reading.found

    @property
    def progress(self) -> float | None:
        if not self.rereadable:
            return None
        share = (self._done + self._size * min(self._part_progress() or 0, 1)) / self._total
        shares = [share, *(sorter.progress() for sorter in self._sorters)]
        return sum(shares) / len(shares)

    def batches(self) -> Iterator[RecordBatch]:
        reading, source = self.reading, self.reading.settings.source
        order, seed = source.order, source.shuffle_seed
        self._sorters = []
        label_parts = [] if order == "stored" else self._label_parts()
        if label_parts:
            reading.alone = False
            self._sorters.append(LabelMerger({part.source for part in label_parts}, reading))
        elif order == "time" or (order is None and self._is_mail()):
            self._sorters.append(Sorter(ByTime(needs_times=True), reading))
        if seed is not None:
            self._sorters.append(Sorter(Shuffled(seed), reading))
        batches = self._as_stored(label_parts)
        for sorter in self._sorters:
            batches = sorter.sort(batches)
        return batches

    def _label_parts(self) -> list[Part]:
        """Returns the parts that hold only labels, if other parts hold their events."""
        if len(self.parts) == 1:
            return []
        found = find_label_parts(self.parts, self.reading.settings, self._preview)
        return found if len(found) < len(self.parts) else []

    def _preview(self, part: Part) -> Iterator[RecordBatch]:
        """Reads a part ahead of its turn. Of a pipe, it gives the first batch and keeps it."""
        reading = replace(self.reading.of_input(part.input), need_label=False, alone=False)
        batches = self._part(part, reading)
        if part.size is not None:
            return batches
        first = next(batches, RecordBatch([], []))
        self._begun_pipes[part] = chain([first], batches)
        return iter([first])

    def _is_mail(self) -> bool:
        """Tells whether the log is mail, which is stored by label and so needs sorting."""
        part = self.parts[0]
        if part.kind != "file" or part.size is None:
            return part.kind == "mail folder"
        with open_file(part.name) as file:
            return find_format(file, self.reading.settings.source) == "mail"

    def _as_stored(self, label_parts: Sequence[Part]) -> Iterator[RecordBatch]:
        """Reads one part after the other, and `label_parts` last."""
        self._done, reading = 0, self.reading
        watch = None if reading.alone else RoleWatch(reading)
        for part in sorted(self.parts, key=set(label_parts).__contains__):
            self._size, self._part_progress = part.size or 0, lambda: 0.0
            begun = self._begun_pipes.pop(part, None)
            for batch in begun or self._part(part, reading.of_input(part.input)):
                if watch:
                    watch.see(part, batch.records)
                yield batch
            self._done, self._size = self._done + self._size, 0
        if watch and reading.unlabelled and not (watch.found_labels or label_parts):
            raise reading.unlabelled[0]

    def _part(self, part: Part, reading: Reading) -> Iterator[RecordBatch]:
        if part.kind == "topic":
            from stream_nb.sources.readers.topic import Topic

            topic = self._topics.setdefault(part.name, Topic(part.name, reading))
            self._part_progress = topic.progress
            yield from topic.batches()
        elif part.kind == "mail folder":
            from stream_nb.sources.readers.mail.boxes import MailReader

            self.found["format"] = "mail"
            yield from batched(MailReader(reading).folder(part.name, self._files_in(part.name)))
        else:
            with open_file(part.name, part.source) as file:
                self._part_progress = lambda: file.progress()
                reading.partitions = partitions_of(part.name, reading)
                yield from (partitioned(batch, reading) for batch in _read_file(file, reading))

    def _files_in(self, folder: str) -> Iterator[File]:
        total, done = sum(1 for _ in files_in(folder)), 0
        self._part_progress = lambda: done / total
        for name in files_in(folder):
            with open_file(name, zips=False) as file:
                yield file
            done += 1


def open_log(names: Sequence[str], settings: Settings, *, need_label: bool = False) -> Log:
    """Finds the parts of a log, and returns it unread.

    With `need_label`, a table without a label column is an error, unless labels come apart.
    """
    if not names:
        raise InputError("name at least one file, or - for standard input")
    warnings: list[str] = []
    parts, source = find_parts(names, settings, warnings.append), settings.source
    has_topic = any(part.kind == "topic" for part in parts)
    if not has_topic and (source.start is not None or source.end is not None):
        raise InputError("source.start and source.end are for kafka:TOPIC, and not for files")
    log = Log(parts, settings, need_label)
    log.warnings += map(printable, (*warnings, *unmatched_sections(parts, settings)))
    return log


def _read_file(file: File, reading: Reading) -> Iterator[RecordBatch]:
    limit = reading.settings.events.max_bytes
    if not file.head.strip():
        reading.warn(f"{file.name}: the file is empty")
    reading.found["format"] = kind = find_format(file, reading.settings.source)
    if kind == "json" and not reading.settings.source.format:
        refuse_wrapped_list(file, reading.settings.events.label)
    if kind == "json" and is_documents(file):
        return batched(read_documents(file, limit))
    if kind == "json":
        return read_lines(file.blocks, file.name, limit)
    if kind == "kcat":
        return read_kcat(file, reading)
    if kind == "csv":
        from stream_nb.sources.readers.tables.delimited import read_delimited

        return batched(read_delimited(file, reading))
    if kind == "xlsx":
        from stream_nb.sources.readers.tables.workbook import read_workbook

        return batched(read_workbook(file, reading), limit)
    if kind == "parquet":
        from stream_nb.sources.readers.tables.parquet import read_parquet

        return batched(read_parquet(file, reading), limit)
    from stream_nb.sources.readers.mail.boxes import MailReader

    return batched(MailReader(reading).file(file))
