"""Reads one value as a category, a boolean, a number or an interval. None is a missing value."""

import math
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple

from msgspec.msgpack import Ext

from stream_nb.errors import BadEvent, quoted
from stream_nb.model.input.features import Value, spelled

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}
_KINDS = {str: "text", bool: "a boolean", int: "a number", float: "a number", Ext: "a list"}

ANY_TYPE = frozenset((*_KINDS, NoneType))


class Conversion(NamedTuple):
    convert: Callable[[str, Any], Value]  # takes the feature's name, and a value that is not None
    never_refuses: frozenset[type] = frozenset((NoneType,))
    # Finite numbers and normalised strings of these types come out of `convert` as they went in.
    keeps: frozenset[type] = frozenset()


def category(name: str, value: Value) -> str | None:
    if type(value) is str:
        return value if value.isascii() else unicodedata.normalize("NFC", value)
    return None if isinstance(value, float) and not math.isfinite(value) else spelled(value)


def boolean(name: str, value: Value) -> bool | None:
    if type(value) is bool:
        return value
    text = category(name, value)
    if not text:
        return None
    truth = _TRUTH.get(text.strip().lower())
    if truth is None:
        raise mismatch(name, value, "a boolean (true or false, yes or no, 1 or 0)")
    return truth


def number(name: str, value: Any) -> float | None:
    if value == "":
        return None
    try:
        found = float(value)
    except (ValueError, TypeError, OverflowError):
        raise mismatch(name, value, "a number") from None
    return found if math.isfinite(found) else None


def interval(edges: tuple[float, ...], name: str, value: Value) -> str | None:
    found = number(name, value)
    if found is None:
        return None
    above = bisect_right(edges, found)
    low = spelled(edges[above - 1]) if above else "-inf"
    return f"[{low}, {spelled(edges[above]) if above < len(edges) else 'inf'})"


def bin_edges(value: float) -> tuple[float, float]:
    """Returns the edges of a number's bin, nearer zero first. Each power of two has eight bins.

    >>> bin_edges(100.0)
    (96.0, 104.0)
    """
    mantissa, exponent = math.frexp(min(abs(value), 1e300))
    near = math.floor(mantissa * 16)
    sign = (value > 0) - (value < 0)
    return sign * math.ldexp(near, exponent - 4), sign * math.ldexp(near + 1, exponent - 4)


def mismatch(name: str, value: Value, expected: str) -> BadEvent:
    return BadEvent("bad_feature", f"{quoted(name)} is {_KINDS[type(value)]}, expected {expected}")


AS_CATEGORY = Conversion(category, ANY_TYPE, frozenset((str,)))
AS_BOOLEAN = Conversion(boolean, frozenset((bool, NoneType)), frozenset((bool,)))
AS_NUMBER = Conversion(number, frozenset((float, NoneType)), frozenset((float,)))
