"""Logs to measure on, and ways to time a process."""

import gzip
import itertools
import json
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from tests.support.cli import COMMAND

Event = dict[str, Any]
Keyed = tuple[bytes, bytes]  # a record's key and value
T = TypeVar("T")

LABEL_DELAY = 1000
THRESHOLD, AUDIT_SHARE = 0.9, 0.05
REVIEW_QUEUE = (
    "decision.rule=threshold",
    f'decision.thresholds={{"*" = {THRESHOLD}}}',
    "decision.otherwise=review",
    f"audit.share={AUDIT_SHARE}",
    "audit.always=review",
)


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    runs: int
    scale: float = 1.0
    one_core: bool = False
    plot: Path | None = None

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def path(self, stream: str) -> Path:
        return self.data / "streams" / f"{stream}.jsonl.gz"

    def events(self, stream: str) -> list[Event]:
        with gzip.open(self.path(stream)) as lines:
            return [json.loads(line) for line in lines]

    def lines(self, stream: str, count: int, *, labelled_every: int = 1) -> Iterator[bytes]:
        """Repeats the stream, with unique ids and with labels inside the events."""
        tails = [
            json.dumps({"features": event["features"]} | label)[1:].encode()
            for event in self.events(stream)
            for label in ({"label": event["label"]}, {})
        ]
        for number in range(count):
            tail = tails[2 * number % len(tails) + bool((number + 1) % labelled_every)]
            yield b'{"id": "m%d", %s' % (number, tail)

    def unlabelled(self, stream: str, numbers: Iterable[int]) -> Iterator[Keyed]:
        """Gives these events of the repeated stream, keyed by id and without their labels."""
        return self._records(stream, "features", numbers)

    def labels(self, stream: str, numbers: Iterable[int]) -> Iterator[Keyed]:
        """Gives the labels of these events, each as a record of its own."""
        return self._records(stream, "label", numbers)

    def late_labels(self, stream: str, count: int, delay: int = LABEL_DELAY) -> Iterator[Keyed]:
        """Gives `count` events, and each one's label `delay` events after it."""
        events, labels = self.unlabelled(stream, range(count)), self.labels(stream, range(count))
        yield from itertools.islice(events, delay)
        for event in events:
            yield event
            yield next(labels)
        yield from labels

    def _records(self, stream: str, part: str, numbers: Iterable[int]) -> Iterator[Keyed]:
        tails = [json.dumps({part: event[part]})[1:].encode() for event in self.events(stream)]
        for number in numbers:
            key = b"m%d" % number
            yield key, b'{"id": "%s", %s' % (key, tails[number % len(tails)])

    def write(self, name: str, lines: Iterable[bytes]) -> Path:
        path = self.folder / name
        with path.open("wb") as file:
            file.writelines(line + b"\n" for line in lines)
        return path

    def rounds(self, *measures: Callable[[], T]) -> list[list[T]]:
        """Returns each measure's results. They take turns, so that a slow spell hits all."""
        rounds = [[measure() for measure in measures] for _ in range(self.runs)]
        return [list(column) for column in zip(*rounds, strict=True)]

    def medians(self, *measures: Callable[[], float]) -> list[float]:
        return list(map(statistics.median, self.rounds(*measures)))


def spread(values: Iterable[float], digits: int = 1) -> str:
    """Formats the median and the range."""
    ordered = sorted(values)
    median, low, high = (
        f"{value:,.{digits}f}" for value in (statistics.median(ordered), ordered[0], ordered[-1])
    )
    return f"{median} ({low} to {high})"


def ratios(above: Iterable[float], below: Iterable[float], digits: int = 1) -> str:
    """Divides two measures' results round by round, and formats the quotients."""
    return spread((a / b for a, b in zip(above, below, strict=True)), digits)


class Usage(NamedTuple):
    seconds: float
    peak_mb: float
    output: bytes


def run(*arguments: object, **environment: str) -> Usage:
    """Runs one whole `stream-nb` process, and measures it from start to exit."""
    started = time.perf_counter()
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        # Sampled, because the kernel's figure for a child is never below its parent's size.
        sizes = [0]
        threading.Thread(target=_sample, args=(child.pid, sizes), daemon=True).start()
        output, _ = child.communicate()
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return Usage(time.perf_counter() - started, max(sizes) / 1e6, output)


def _sample(pid: int, sizes: list[int]) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        while True:
            sizes.append(process.memory_info().rss)
            time.sleep(0.02)


def megabytes(pid: int, name: str) -> float:
    """Reads a process's present size (VmRSS) or its peak (VmHWM) from Linux."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(name))


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk
