"""Says which cores a figure was measured on, and pins work to them.

River uses one core and stream-nb uses more where it can, so an unpinned ratio depends on how much
a machine's second core is worth. A thread's children inherit its cores.
"""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path

import psutil

CAN_PIN = hasattr(os, "sched_setaffinity")

_ALL = sorted(os.sched_getaffinity(0) if CAN_PIN else range(os.cpu_count() or 1))
_MEASURED, _OTHERS = _ALL[-1:], _ALL[:-1] or _ALL


def measured(one_core: bool) -> AbstractContextManager[None]:
    """Runs what is being measured, ours or a peer's, on its own core."""
    return _pinned(_MEASURED) if one_core else nullcontext()


def supporting(one_core: bool) -> AbstractContextManager[None]:
    """Keeps the broker and the benchmark's own clients off that core."""
    return _pinned(_OTHERS) if one_core else nullcontext()


def describe_machine() -> str:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("river", "kafka-python", "confluent-kafka")
    )
    return (
        f"{processor}: {len(_ALL)} usable cores, of {psutil.cpu_count()} logical and "
        f"{psutil.cpu_count(logical=False)} physical ones; "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB; load {psutil.getloadavg()[0]:.1f}\n"
        f"Python {platform.python_version()}, {packages}"
    )


def describe_pinning() -> str:
    return (
        f"When pinned, stream-nb or its peer has core {_MEASURED[0]} for all its threads. The "
        f"broker and the benchmark's own clients have core {', '.join(map(str, _OTHERS))}."
    )


@contextmanager
def _pinned(cores: list[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
