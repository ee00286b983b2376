"""The files that a backtest writes. Their paths are checked before the work starts."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stream_nb.errors import InputError, printable
from stream_nb.replacing import is_special

_STDIN, _STDOUT = 0, 1


def check_outputs(
    outputs: Mapping[str, Path | None],
    inputs: Sequence[str | Path | None],
    plain: Sequence[str] = (),
) -> None:
    """No output may be an input or another output. Those of the `plain` flags must be files."""
    taken: dict[str, str] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
        real = os.path.realpath(path)
        fault = _fault(path, real, [name for name in inputs if name is not None])
        if fault is None and flag in plain and is_special(path):
            fault = "that is a device or a pipe; name a plain file"
        if fault is None and taken.setdefault(real, flag) != flag:
            fault = f"{taken[real]} writes that file too; name another"
        if fault:
            raise InputError(printable(f"{flag} {path}: {fault}"))


def _fault(path: Path, real: str, inputs: Sequence[str | Path]) -> str | None:
    if str(path) == "-" or (os.path.isfile(path) and _is_same(path, _STDOUT)):
        return "name a file; standard output is for the summary"
    if os.path.isdir(path):
        return "that is a folder; name a file"
    for name in inputs:
        if _is_same(path, _STDIN if name == "-" else name):
            return "that is one of the inputs; name another file"
        if os.path.isdir(name) and Path(real).is_relative_to(os.path.realpath(name)):
            return f"it would be read as part of {name}; name a file outside that folder"
    if not os.path.isdir(os.path.dirname(real)):
        return f"the folder {path.parent} does not exist"
    if not os.access(path if os.path.exists(path) else os.path.dirname(real), os.W_OK):
        return "no permission to write there"
    return None


def _is_same(path: Path, other: str | Path | int) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.stat(other))
    return False
