"""A log: the files that the user named, read as one stream of batches."""

import gzip
import os
import sys
from collections.abc import Iterator, Sequence

from stream_nb.errors import InputError, printable
from stream_nb.settings import Settings
from stream_nb.sources.batch import Batch
from stream_nb.sources.lines import read_lines


class Log:
    def __init__(self, names: Sequence[str], settings: Settings) -> None:
        self._names = names
        self._limit = settings.events.max_bytes
        self.progress: float | None = None
        self.rereadable = all(map(os.path.isfile, names))
        self.warnings: list[str] = []

    def batches(self) -> Iterator[Batch]:
        for name in self._names:
            opener = gzip.open if name.endswith(".gz") else open
            try:
                with opener(sys.stdin.fileno() if name == "-" else name, "rb") as stream:
                    yield from read_lines(stream, "stdin" if name == "-" else name, self._limit)
            except OSError as error:
                raise InputError(f"{printable(name)}: {error.strerror or error}") from None


def open_log(names: Sequence[str], settings: Settings, *, need_label: bool = False) -> Log:
    return Log(names, settings)
