"""Settings of the whole process that suit large batches. A library must not make them."""

import ctypes
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def tune_for_replay() -> None:
    # The kernels need the interpreter for a moment between passes, while the next batch is read.
    sys.setswitchinterval(1e-4)
    reuse_memory()


def reuse_memory() -> None:
    """Keeps a usual batch's arrays for the next. Larger ones would leave holes in the heap."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 8 * 10**6)
        mallopt(_TRIM_THRESHOLD, 32 * 10**6)
