"""What can befall a worker's local files."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

RECOVERY = "Nothing is lost: restoring from Kafka"  # in the log, after each fault of the disk


def open_files(worker):
    files = psutil.Process(worker.process.pid).open_files()
    return sorted(Path(file.path) for file in files if file.path.endswith(".db"))


def delete(path, _rng):
    path.unlink(missing_ok=True)


def overwrite(path, rng):
    with suppress(FileNotFoundError), path.open("r+b") as file:
        file.write(rng.randbytes(os.fstat(file.fileno()).st_size))


def scratch(path, rng):
    """Changes single bytes, so that the file still opens."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        for _ in range(size // 2000):
            file.seek(rng.randrange(size))
            file.write(rng.randbytes(1))


def cut_short(path, rng):
    with suppress(FileNotFoundError):
        os.truncate(path, int(path.stat().st_size * rng.random()))
