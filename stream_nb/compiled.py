"""Compiles kernels with Numba, and caches them on disk for the next start.

Python calls a `kernel`, and a kernel calls `part`s. An index out of bounds raises IndexError, but
a negative one counts from the end, and a division by zero gives what NumPy would. To write one:

- Pass arrays, numbers and (named) tuples of them, by position. Each new combination of types is
  compiled anew, and a read-only or strided array is a type of its own.
- Return numbers only, and write everything else into arrays that the caller gives. A kernel
  borrows its arguments, so a view of one must not outlive the call.
- Borrowed arrays have no reference counts, so tuples of them, slices and rows are free to pass to
  parts. An array that a kernel allocates is counted: keep that out of hot loops.
- In a hot loop, copy a row's fields to local variables first, as every store makes the compiler
  read them again, and index by `unsigned(place)`. Loops over plain arrays can be vectorised, and
  loops over structured ones cannot.
- A part is copied into every place that calls it, so each call of a large one slows compiling.
- Take parts, constants and row layouts from this package by absolute imports. The cache follows
  those to tell when a kernel is stale.
"""

import functools
import gc
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from stream_nb.borrowing import Loan, borrowed, likeness

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

_OPTIONS: dict[str, Any] = {"boundscheck": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(rb"(?:from|import) (stream_nb[\w.]*)(?: import (\([^)]*|.*))?")


# An index of this type is never counted from the end, which saves a few instructions.
unsigned = np.uint64


def part(function: Function) -> Function:
    """Lets kernels call the function, which is compiled into each. Python may call it too."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It runs without the GIL."""

    def enter(loan: Any) -> Any:
        return _body(*borrowed(loan))  # type: ignore[name-defined, call-arg]  # noqa: F821

    # Numba cannot cache a closure over a function, so each kernel gets globals of its own.
    scope = {"__name__": function.__module__, "_body": part(function), "borrowed": borrowed}
    entry = FunctionType(enter.__code__.replace(co_name=function.__name__), scope)
    # The cache's files are named after this, so a change to any source leaves them unused.
    checksum = source_checksum(Path(function.__code__.co_filename))
    entry.__qualname__ = f"{function.__module__}.{function.__name__}_{checksum}"
    entry.__doc__ = function.__doc__
    try:
        dispatcher = numba.njit(cache=True, nogil=True, **_OPTIONS)(entry)
    except RuntimeError:  # no folder is writable, so it is compiled at every start
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(entry)
    return cast(Function, _caller(dispatcher))


def _caller(dispatcher: Any) -> Callable[..., Any]:
    """Tries each compiled version in turn, and compiles another if none takes the arguments."""
    versions: list[tuple[Callable[[Any], Any], tuple[object, ...]]] = []

    @functools.wraps(dispatcher, updated=())
    def call(*arguments: Any) -> Any:
        for version, alike in versions:
            if (result := version((arguments, alike))) is not NotImplemented:
                return result
        alike, version = tuple(likeness(arguments)), dispatcher.compile((Loan(arguments),))
        versions.append((version, alike))
        result = version((arguments, alike))
        assert result is not NotImplemented, "a kernel refuses what it was compiled for"
        return result

    return call


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = cgutils.create_struct_proxy(array)(context, builder, value=values[0]).data
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [values[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        # To read, to keep in every cache, and as data.
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return numba.void(array, numba.int64), generate


# Tells the processor that a kernel will soon read this element. Any index is harmless.
prefetch = cast(Callable[[Array, Any], None], _prefetch)


@intrinsic
def _memmove(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (
            cgutils.create_struct_proxy(kind)(context, builder, value=value).data
            for kind, value in zip((target, source), values, strict=False)
        )
        cgutils.raw_memmove(builder, to, start, values[2], 1)

    if {(kind.dtype, kind.ndim, kind.layout) for kind in (target, source)} != {(types.u1, 1, "C")}:
        raise TypeError("only contiguous bytes can be copied")
    return numba.void(target, source, numba.int64), generate


@part
def copy_bytes(target: Array, place: int, source: Array) -> None:
    """Copies bytes to this place in the target. For short texts, a loop takes twice as long."""
    if place < 0 or place + len(source) > len(target):
        raise IndexError("the bytes do not fit")
    _memmove(target[place:], source, len(source))  # type: ignore[call-arg]


def source_checksum(module: Path) -> str:
    """Hashes a module and all that it imports from this package, directly or not.

    Numba's cache watches one file, but a kernel takes in parts, constants and layouts from others.
    """
    sources, unread = dict[Path, bytes](), [module]
    while unread:
        if (path := unread.pop()) not in sources:
            sources[path], imported = _scanned(path)
            unread += imported
    return hashlib.blake2b(b"".join(sorted(sources.values())), digest_size=8).hexdigest()


@functools.cache
def _scanned(module: Path) -> tuple[bytes, list[Path]]:
    """Returns a module's hash, and the modules of this package that it imports."""
    source = module.read_bytes() if module.is_file() else b""
    found = []
    for package, names in _IMPORT.findall(source):
        path = _ROOT.joinpath(*package.decode().split("."))
        members = re.findall(r"\w+", names.decode()) if path.is_dir() else []
        for stem in (path, *(path / member for member in members)):
            found += [stem.with_suffix(".py"), stem / "__init__.py"]
    return hashlib.blake2b(source).digest(), [path for path in found if path.is_file()]


class _Compiling(event.Listener):
    """Says why the start is slow, and pauses the collector, which would make it a tenth slower."""

    announced = collecting = False
    depth = 0

    def on_start(self, started: event.Event) -> None:
        if not self.depth:
            self.collecting = gc.isenabled()
            gc.disable()
        self.depth += 1
        ours = (started.data["dispatcher"].py_func.__module__ or "").startswith("stream_nb")
        if ours and not self.announced:
            self.announced = True
            log.warning("compiling the model's kernels; this takes up to a minute, the first time")

    def on_end(self, ended: event.Event) -> None:
        self.depth -= 1
        if not self.depth and self.collecting:
            gc.enable()


event.register("numba:compile", _Compiling())
