"""Errors, sorted by whose fault they are. Each message gives the fact, the cause and the cure."""

import json
import re
from collections.abc import Sequence

_MAX_LISTED = 60


class StreamNBError(Exception):
    """Anything that the command line reports as a message, without a traceback."""


class InputError(StreamNBError, ValueError):
    """The user's settings or data must change. Trying again does not help."""


class StateError(InputError):
    """A model file or a group's state is corrupt, newer, or made under other settings."""


class BadEvent(InputError):
    """One event cannot be used. The events around it are not affected."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Unavailable(StreamNBError):
    """A broker or a schema registry did not answer, or a commit failed. Trying again may help."""


class DiskFault(StreamNBError):
    """The local files are damaged, or cannot be written. They are a cache, so nothing is lost."""


def quoted(text: str, limit: int = 60) -> str:
    """A user's text for a message: short, and with no character that a terminal would obey."""
    return f'"{printable(text[:limit])}{"…" if len(text) > limit else ""}"'


def toml_key(name: str) -> str:
    r"""A user's name as part of a setting's path, ready to paste.

    >>> print(toml_key("size"), toml_key("größe"), toml_key('size, in "'))
    size "größe" "size, in \""
    """
    if re.fullmatch(r"[\w-]{1,255}", name, re.ASCII):
        return name
    return quoted(json.dumps(name, ensure_ascii=False)[1:-1], 255)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(quoted, names[:_MAX_LISTED])) + more


def folded(name: str) -> str:
    """Alike for names that people would take for the same."""
    return " ".join(name.split()).casefold()
