"""Opens a file or a pipe, and takes off its compression or the zip archive around it.

It also lists the files of a folder.
"""

import io
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from stream_nb.sources.batch import BATCH_BYTES
from stream_nb.sources.files.file import File, unreadable
from stream_nb.sources.files.zips import unzip

STDIN = "-"

_PIPE_PATIENCE = 1.0  # seconds for a slow pipe to fill the head


@contextmanager
def open_file(name: str, shown: str | None = None, *, zips: bool = True) -> Iterator[File]:
    """Opens a file or a pipe. `shown` is its name in messages and records."""
    piped = name == STDIN
    try:
        with ExitStack() as stack:
            raw = io.FileIO(sys.stdin.fileno() if piped else name, closefd=not piped)
            status = os.fstat(stack.enter_context(raw).fileno())
            live = not stat.S_ISREG(status.st_mode)
            blocks = _arrivals(raw) if live else iter(lambda: raw.read(BATCH_BYTES), b"")
            file = File(shown or shown_name(name), blocks)
            if not live:
                file.path = None if piped else name
                file.progress = lambda: 1.0 if raw.closed else raw.tell() / (status.st_size or 1)
            file.decompress(live=live)
            if zips:
                unzip(file, stack)
            yield file
    except OSError as error:
        raise unreadable(name, error) from None


def shown_name(name: str) -> str:
    return "stdin" if name == STDIN else name


def _arrivals(pipe: io.FileIO) -> Iterator[bytes]:
    deadline = time.monotonic() + _PIPE_PATIENCE
    while block := pipe.read(BATCH_BYTES):
        yield block
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([pipe], [], [], left)[0]:
            yield b""


def files_in(folder: str) -> Iterator[str]:
    """Lists the files under a folder, in an order that is the same on every machine."""

    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error)

    for parent, folders, files in os.walk(folder, onerror=refuse):
        is_maildir = "cur" in folders and "new" in folders
        if is_maildir:  # its other files are indexes, and its hidden folders hold mail
            folders[:] = sorted(name for name in folders if name != "tmp")
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") or os.path.isdir(os.path.join(parent, name, "cur"))
        )
        paths = (os.path.join(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)
