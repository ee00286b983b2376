"""The parts of a log: each file, folder of mail and topic, and the input that it belongs to."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from stream_nb.errors import InputError, listed, printable
from stream_nb.events.inputs import input_name, role_of
from stream_nb.settings import Settings
from stream_nb.sources.files.file import plain_name, unreadable
from stream_nb.sources.files.formats import SUFFIXES
from stream_nb.sources.files.opening import STDIN, files_in, shown_name

TOPIC_PREFIX = "kafka:"

_ROTATION = re.compile(r"[.-]\d[\d_.-]*$")  # as in events.jsonl.1 and events.jsonl-20250131


class Part(NamedTuple):
    kind: Literal["file", "mail folder", "topic"]
    name: str  # to open it by
    source: str  # for its records
    size: int | None  # its weight in the progress. None for a pipe, which can be read only once

    @property
    def input(self) -> str:
        return input_name(self.source, self.kind == "topic")


def find_parts(names: Sequence[str], settings: Settings, warn: Callable[[str], None]) -> list[Part]:
    """Returns the parts in the order of the names, but with the inputs of labels last."""
    parts = [part for name in names for part in _parts(name, settings, warn)]
    return sorted(parts, key=lambda part: role_of(settings, part.input) == "labels")


def _parts(name: str, settings: Settings, warn: Callable[[str], None]) -> Iterator[Part]:
    if name.startswith(TOPIC_PREFIX):
        topic = name.removeprefix(TOPIC_PREFIX)
        yield Part("topic", topic, topic, 1)
    elif name == STDIN or not os.path.isdir(name):
        yield Part("file", name, shown_name(name), _size(name))
    elif not any(files_in(name)):
        raise InputError(f"{printable(name)}: the folder holds no files")
    elif settings.source.format == "mail" or not _holds_logs(name):
        yield Part("mail folder", name, name, _size(name))
    else:
        for path in _logs_in(name, settings, warn):
            yield Part("file", path, _source_in_folder(path, settings), _size(path))


def _logs_in(folder: str, settings: Settings, warn: Callable[[str], None]) -> list[str]:
    """Lists the logs in a folder, and warns of those that it leaves out.

    Beside other logs, an archive or a workbook is most often where those came from.
    """

    def left_out(paths: Iterable[str], why: str) -> None:
        names = listed(sorted(os.path.relpath(path, folder) for path in paths))
        warn(f"{folder}: left out {names}, which {why}; name them to read them")

    files = list(files_in(folder))
    if rotated := list(filter(_is_rotated, files)):
        left_out(rotated, "may hold older events")
    paths = list(filter(_is_log, files))
    packed = {
        path
        for path in paths
        if path.lower().endswith((".zip", ".xlsx"))
        and input_name(path, False) not in settings.inputs
    }
    if not packed or len(packed) == len(paths):
        return paths
    left_out(packed, "may hold the same events")
    return [path for path in paths if path not in packed]


def _source_in_folder(path: str, settings: Settings) -> str:
    """Returns the source for the records of a file in a folder.

    A record's input is told by its source, so reviews/a.csv is called reviews.a.csv.
    """
    inputs, pieces = settings.inputs, path.split(os.sep)
    if input_name(path, False) not in inputs:
        for index in reversed(range(len(pieces) - 1)):
            if pieces[index] in inputs:
                return os.sep.join([*pieces[:index], ".".join(pieces[index:])])
    return path


def _size(name: str) -> int | None:
    if name == STDIN:
        return None
    try:
        size = os.stat(name).st_size
    except OSError as error:
        raise unreadable(name, error) from None
    return max(size, 1) if os.path.isfile(name) or os.path.isdir(name) else None


def _is_log(name: str) -> bool:
    path = plain_name(name)
    is_lock = path.name.startswith("~$")  # Excel's, beside an open workbook
    return path.suffix.lower() in (*SUFFIXES, ".zip") and not is_lock


def _is_rotated(name: str) -> bool:
    return not _is_log(name) and _is_log(_ROTATION.sub("", plain_name(name).name))


def _holds_logs(folder: str) -> bool:
    """Tells whether a folder holds logs rather than mail.

    Logs come with a few other files, such as _SUCCESS; mail with an index or two.
    """
    kinds = [_is_log(path) or _is_rotated(path) for path in islice(files_in(folder), 100)]
    return 2 * sum(kinds) >= len(kinds)
