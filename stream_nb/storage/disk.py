"""Local files for what memory has no room for. They are a cache: Kafka, or the log, has it all.

Each is an SQLite database of numbered pages, in a few tables. A page has a checksum, so damage is
noticed. At any fault the file is deleted, and its user must build it again.
"""

import os
import sqlite3
import stat
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from stream_nb.compiled import Array
from stream_nb.errors import DiskFault, printable

TABLES = 5

_PRAGMAS = (
    "page_size = 32768",
    "auto_vacuum = INCREMENTAL",
    "locking_mode = EXCLUSIVE",
    "synchronous = OFF",  # after a power cut, the checksums tell what was lost
    "secure_delete = OFF",  # an erasure calls `scrub` instead
)
_SPARE_PAGES = 2048  # of SQLite's own: more free ones than this go back to the system


def private_folder(directory: Path | None) -> Path:
    """Returns a folder that only this user can open, in the directory or the temporary one."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(directory or tempfile.gettempdir()) / f"stream-nb-{user}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != user or not stat.S_ISDIR(found.st_mode):
        raise PermissionError(0, f"{folder} belongs to another user, or is a link")
    if found.st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def remove_unused(directory: Path | None, prefix: str, idle_seconds: float = 0) -> None:
    """Deletes the files with such names that no process has open, and none has written lately."""
    with suppress(OSError):
        for path in private_folder(directory).glob(f"{prefix}*.db"):
            with suppress(Timeout, OSError), _lock(path):
                if path.stat().st_mtime <= time.time() - idle_seconds:
                    _delete(path)


class LocalDisk:
    """It makes its file on first use. One with a `name` is found again by a later process.

    Several processes may want one name. Each then gets a file of its own.
    """

    def __init__(self, directory: Path | None, name: str | None = None) -> None:
        self._directory, self._name = directory, name
        self._path = Path(directory or tempfile.gettempdir())
        self._lock: FileLock | None = None
        self._database: sqlite3.Connection | None = None
        self._is_closed = False

    @property
    def is_open(self) -> bool:
        return self._database is not None

    def read(self, table: int, numbers: Sequence[int]) -> Iterator[bytes]:
        """Gives the pages with these rising numbers. A missing one is a fault."""
        query = f"SELECT * FROM pages{table} WHERE number IN (SELECT value FROM json_each(?))"
        rows = self._rows(table, f"{query} ORDER BY number", msgspec.json.encode(numbers).decode())
        for wanted in numbers:
            number, page = next(rows, (None, b""))
            if number != wanted:
                raise self.damaged("a page is missing")
            yield page

    def pages(self, table: int) -> Iterator[tuple[int, bytes]]:
        """Gives every page of the table in order, with its number."""
        return self._rows(table, f"SELECT * FROM pages{table} ORDER BY number")

    def write(self, table: int, pages: Iterable[tuple[int, bytes]]) -> None:
        rows = ((number, zlib.crc32(page, _seed(table, number)), page) for number, page in pages)
        with self._using() as database:
            database.executemany(f"REPLACE INTO pages{table} VALUES (?, ?, ?)", rows)

    def drop(self, table: int, before: int) -> None:
        if self.is_open:
            with self._using() as database:
                database.execute(f"DELETE FROM pages{table} WHERE number < ?", (before,))

    def commit(self) -> None:
        """After a crash, the file is as it was at the latest commit."""
        with self._using() as database:
            self._check_present()
            database.commit()
            (free,) = database.execute("PRAGMA freelist_count").fetchone()
            if free > 2 * _SPARE_PAGES:
                database.executescript(f"PRAGMA incremental_vacuum({_SPARE_PAGES})")

    def scrub(self) -> None:
        """Commits, and leaves no trace of dropped pages in the file."""
        if self.is_open:
            with self._using() as database:
                database.executescript("VACUUM")

    def array(self, length: int, dtype: np.dtype[Any]) -> Array:
        with self._faults(), tempfile.TemporaryFile(dir=private_folder(self._directory)) as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would show only as a crash
                os.posix_fallocate(file.fileno(), 0, length * dtype.itemsize)
            return np.asarray(np.memmap(file, dtype, "w+", shape=length))

    def clear(self) -> None:
        """Deletes the file. The next use makes a new one."""
        self._release(delete=True)

    def close(self) -> None:
        self._is_closed = True
        self._release(delete=self._name is None)

    def damaged(self, fact: str) -> DiskFault:
        self.clear()
        return DiskFault(
            printable(f"the local file {self._path} is damaged ({fact}), and was deleted")
        )

    def _rows(self, table: int, query: str, *values: object) -> Iterator[tuple[int, bytes]]:
        with self._using() as database:
            for number, checksum, page in database.execute(query, values):
                if type(page) is not bytes or zlib.crc32(page, _seed(table, number)) != checksum:
                    raise self.damaged("a checksum is wrong")
                yield number, page

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        assert not self._is_closed
        with self._faults():
            yield self._database or self._open()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeError) as error:
            self._check_present()
            name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, OSError) or name.startswith(_WRITING_FAULTS):
                self.clear()
                cause = getattr(error, "strerror", None) or error
                raise DiskFault(
                    printable(
                        f"cannot write to {self._path}: {cause}; make room there, or set "
                        "worker.directory to a folder that has room"
                    )
                ) from None
            raise self.damaged(str(error)) from None

    def _check_present(self) -> None:
        """An open file outlives its name, and would then be lost to the next process unnoticed."""
        if self._name and self.is_open and not os.path.exists(self._path):
            self.clear()
            raise DiskFault(printable(f"the local file {self._path} has been deleted"))

    def _open(self) -> sqlite3.Connection:
        folder = private_folder(self._directory)
        if self._name is None:
            handle, name = tempfile.mkstemp(".tmp", dir=folder)
            os.close(handle)
            self._path = Path(name)
        else:
            self._path = self._free_slot(folder)
            self._path.touch(0o600)
        self._database = database = sqlite3.connect(self._path, check_same_thread=False)
        for pragma in (*_PRAGMAS, f"journal_mode = {'TRUNCATE' if self._name else 'OFF'}"):
            database.execute(f"PRAGMA {pragma}")
        for table in range(TABLES):
            columns = "number INTEGER PRIMARY KEY, checksum INTEGER, page BLOB"
            database.execute(f"CREATE TABLE IF NOT EXISTS pages{table} ({columns})")
        if self._name is None:
            with suppress(OSError):  # so that even a kill leaves nothing behind
                self._path.unlink()
        return database

    def _free_slot(self, folder: Path) -> Path:
        for slot in count():
            path = folder / f"{self._name}.{slot}.db"
            with suppress(Timeout):
                self._lock = _lock(path)
                self._lock.acquire()
                break
        return path

    def _release(self, *, delete: bool) -> None:
        database, self._database = self._database, None
        if database:
            with suppress(sqlite3.Error):
                database.close()
        if delete and (database or self._lock):
            _delete(self._path)
        if self._lock:
            self._lock.release()
            self._lock = None


_WRITING_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_CANTOPEN", "SQLITE_READONLY")


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"), timeout=0, mode=0o600, thread_local=False)


def _delete(path: Path) -> None:
    for file in (path, path.with_name(f"{path.name}-journal")):
        with suppress(OSError):
            file.unlink()


def _seed(table: int, number: int) -> int:
    """A page in the wrong place has a wrong checksum too."""
    return (number * TABLES + table) & 0xFFFFFFFF
