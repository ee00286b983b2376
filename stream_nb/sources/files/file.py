"""A file or a pipe as blocks of decompressed bytes, whose start can be looked at first."""

import codecs
import importlib
import io
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import PurePath
from typing import Any
from zipfile import ZipFile

from stream_nb.errors import InputError, printable
from stream_nb.sources.batch import BATCH_BYTES

HEAD_BYTES = 2**18
ENCODING_CURE = 'save it as UTF-8, or set source.encoding, such as "cp1252" or "utf-16"'

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\x00": "lzma",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _ZSTD,
}
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")


class File:
    """Holds an open file. `blocks` can be read once, and starts with `head`."""

    def __init__(self, name: str, blocks: Iterator[bytes]) -> None:
        self.name = name
        self.inner_name = name  # its name inside an archive, if it came from one
        self.archive: ZipFile | None = None  # a workbook, or a zip archive of mail
        self.path: str | None = None  # set where the same bytes lie on a disk
        self.progress: Callable[[], float | None] = lambda: None
        self._look(blocks)

    def _look(self, blocks: Iterator[bytes]) -> None:
        start = b""
        # An empty block says that a pipe has paused.
        for block in blocks:
            start += block
            if len(start) >= HEAD_BYTES or (not block and re.search(b"[\r\n]", start)):
                break
        self.head = start[:HEAD_BYTES]
        self.blocks: Iterator[bytes] = filter(None, chain([start], blocks))

    def whole(self) -> Iterator[bytes]:
        """Gives the file's bytes, even those of an archive, which has used up `blocks`."""
        if not (self.archive and (stream := self.archive.fp)):
            return self.blocks
        stream.seek(0)
        return iter(lambda: stream.read(BATCH_BYTES), b"")

    def stream(self) -> io.BufferedReader:
        return io.BufferedReader(_BlockStream(self.blocks))

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """Gives a path to the file, for formats that keep their index at the end."""
        if self.path:
            yield self.path
            return
        with tempfile.NamedTemporaryFile() as copy:
            copy.writelines(self.blocks)
            copy.flush()
            yield copy.name

    def member(self, name: str, read: Callable[[int], bytes]) -> "File":
        """Returns a file inside this archive."""
        member = File(f"{self.name}/{name}", self._decompressed(read))
        member.inner_name = name
        return member

    def unpack(self, read: Callable[[int], bytes]) -> None:
        """Replaces the file's bytes with those that `read` gives."""
        self.path = None
        self._look(self._decompressed(read))

    def decompress(self, *, live: bool) -> None:
        for magic, module in _COMPRESSIONS.items():
            if re.match(magic, self.head):
                stream = importlib.import_module(module).open(self.stream())
                self.unpack(stream.read1 if live else stream.read)
                return

    def recode(self, encoding: str) -> None:
        """Converts the file to UTF-8, the only encoding that readers of text take."""
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            self._look(self._recoded(self.blocks, encoding))

    def error(self, message: str, line: int | None = None) -> InputError:
        return InputError(printable(f"{self.name}{f':{line}' if line else ''}: {message}"))

    def _decompressed(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        try:
            while block := read(BATCH_BYTES):
                yield block
        except Exception as error:  # each library has errors of its own, with no common base
            raise self.error(f"cut short or damaged ({error}); copy it again") from None

    def _recoded(self, blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        try:
            yield from map(str.encode, codecs.iterdecode(blocks, encoding))
        except UnicodeError:
            raise self.error(f"not {encoding} text; correct source.encoding") from None


class _BlockStream(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def unreadable(name: str, error: OSError) -> InputError:
    return InputError(printable(f"{name}: cannot read it: {error.strerror or error}"))


def plain_name(name: str) -> PurePath:
    """Returns the name without the suffix of its compression."""
    path = PurePath(name)
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path
