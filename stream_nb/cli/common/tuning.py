"""Settings of the whole process that suit large batches. A library must not make them."""

import ctypes
import platform
import sys
import threading
import time

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's numbers for them
_TRIM_SECONDS = 10


def tune_for_replay() -> None:
    # The kernels need the interpreter for a moment between passes, while the next batch is read.
    sys.setswitchinterval(1e-4)
    _reuse_memory()


def _reuse_memory() -> None:
    """Keeps a usual batch's arrays for the next. Larger ones would leave holes in the heap."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 8 * 10**6)
        mallopt(_TRIM_THRESHOLD, 32 * 10**6)


def tune_for_worker() -> None:
    _reuse_memory()
    if platform.libc_ver()[0] == "glibc":
        # With a heap for each thread, each would stay as large as it ever was.
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)
        threading.Thread(target=_give_memory_back, name="trim", daemon=True).start()


def _give_memory_back() -> None:
    """Events that move to disk leave holes in the heap, which glibc would keep for good."""
    while True:
        time.sleep(_TRIM_SECONDS)
        ctypes.CDLL(None).malloc_trim(0)
