"""Brings typed values, and MongoDB's wrappers for them, to JSON's kinds."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from stream_nb.errors import BadEvent
from stream_nb.events.time import iso_time

MAX_NESTING = 100
MAX_VALUES = 200_000  # in one record of a format that can write a value in next to no bytes
MAX_DECIMAL_BYTES = 450  # PostgreSQL's 1,000 digits. A longer one takes long to convert.

_SETTLED = frozenset((str, bool, int, type(None)))


def normalised(value: Any, depth: int = MAX_NESTING) -> Any:
    """Returns a copy with times as ISO 8601, decimals as numbers, bytes as base64, NaN as null.

    >>> normalised({"n": {"$numberLong": "7"}, "price": Decimal("1.50")})
    {'n': 7, 'price': 1.5}
    """
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if type(value) in _SETTLED:
        return value
    if not depth:
        raise BadEvent("too_large", f"the record is nested past {MAX_NESTING} levels")
    if isinstance(value, dict):
        inner = {
            str(name): item if type(item) in _SETTLED else normalised(item, depth - 1)
            for name, item in value.items()
        }
        if "$binary" in inner and inner.keys() == {"$binary", "$type"}:  # the older spelling
            return inner["$binary"]
        return _unwrapped(inner) if len(inner) == 1 else inner
    if isinstance(value, list | tuple):
        if {*map(type, value)} == {float} and math.isfinite(sum(value)):  # a vector
            return list(value)
        return [normalised(item, depth - 1) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else normalised(float(value))
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        return str(value)


def decimal(unscaled: bytes, scale: int) -> Any:
    """Decodes a decimal as Java writes it.

    >>> decimal((-1250).to_bytes(2, signed=True), 2)
    -12.5
    """
    if len(unscaled) > MAX_DECIMAL_BYTES:
        raise BadEvent("too_large", f"a decimal has over {MAX_DECIMAL_BYTES} bytes")
    return normalised(Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"))


def _unwrapped(wrapper: dict[str, Any]) -> Any:
    """Returns the value in a wrapper. What only resembles a wrapper stays as it is."""
    ((name, value),) = wrapper.items()
    try:
        return _MONGO[name](value) if name in _MONGO else wrapper
    except (ValueError, TypeError, KeyError, ArithmeticError):
        return wrapper


def _date(value: Any) -> str | None:
    return value if isinstance(value, str) else iso_time(int(value), 1000)


def _real(value: Any) -> Any:
    return normalised(float(value))


_MONGO: dict[str, Callable[[Any], Any]] = {
    "$oid": lambda value: value,
    "$uuid": lambda value: value,
    "$symbol": lambda value: value,
    "$date": _date,
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": _real,
    "$numberDecimal": _real,
    "$timestamp": lambda value: iso_time(int(value["t"]), 1),
    "$binary": lambda value: value["base64"],
    "$undefined": lambda value: None,
}
