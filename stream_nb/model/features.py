"""Checks an event's features against their declared types, and packs them for the kernels.

Packed features are one flat MessagePack map of names to booleans, numbers and strings. They are
also what a worker remembers and shares, so ignored fields never leave this module.
"""

import math
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from stream_nb.errors import BadEvent, StateError, quoted
from stream_nb.settings.model import REST, FeatureSettings

Value = str | float | int | bool | None
Flat = dict[str, Value]

MAX_DEPTH = 16
MAX_NAME = 1024
MEMBER = "\x1f"  # joins a joint's name to a member's

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}
_KINDS = {str: "text", bool: "a boolean", int: "a number", float: "a number"}
_PLAIN = frozenset((*_KINDS, type(None)))

_encode = msgspec.msgpack.Encoder().encode


def unpack(packed: bytes) -> Flat:
    try:
        flat: Flat = msgspec.msgpack.decode(packed, type=Flat)
    except (msgspec.DecodeError, UnicodeError):
        raise StateError("the stored features of an event are corrupt") from None
    return flat


def spelled(value: object) -> str:
    """One spelling for each label, id or category.

    >>> spelled(1), spelled(1.0), spelled("1"), spelled(True)
    ('1', '1', '1', 'true')
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def flattened(features: Mapping[Any, Any]) -> Flat:
    """Nested objects get dotted names, a list of strings is one text, other lists are numbered."""
    if _PLAIN.issuperset(map(type, features.values())) and type(features) is dict:
        return features
    flat: Flat = {}
    _flatten(features, "", flat, MAX_DEPTH)
    return flat


def _flatten(features: Mapping[Any, Any], prefix: str, flat: Flat, depth: int) -> None:
    if not depth or len(prefix) > MAX_NAME:
        limit = f"{MAX_DEPTH} levels or {MAX_NAME} characters of name"
        raise BadEvent("too_large", f"{quoted(prefix[:-1])} is nested past {limit}")
    for key, value in features.items():
        name = f"{prefix}{key}"
        if type(value) in _PLAIN:
            flat[name] = value
        elif isinstance(value, Mapping):
            _flatten(value, f"{name}.", flat, depth - 1)
        elif not isinstance(value, list | tuple):
            raise BadEvent("bad_feature", f"{quoted(name)} is not a boolean, a number or text")
        elif all(isinstance(item, str) for item in value):
            flat[name] = "\n".join(value)
        else:
            _flatten(dict(enumerate(value)), f"{name}.", flat, depth - 1)


class Packer:
    def __init__(self, declared: Mapping[str, FeatureSettings]) -> None:
        self._joints = {name: it.fields for name, it in declared.items() if it.type == "joint"}
        self._declared = {name: it for name, it in declared.items() if name not in self._joints}
        self._converters = {name: _converter(it) for name, it in self._declared.items()}
        self._rest = self._converters.pop(REST, _as_given)
        for name, members in self._joints.items():
            self._converters[name] = _ignored
            if members == (REST,):
                self._rest = _ignored
            for member in members:
                self._converters.setdefault(member, _ignored)
        self._as_given = not declared

    def ignores(self, name: str) -> bool:
        declared = self._declared.get(name, self._declared.get(REST))
        return declared is not None and declared.type == "ignore"

    def pack(self, features: Flat) -> bytes:
        try:
            return _encode(features if self._as_given else self._converted(features))
        except OverflowError:
            return self.pack({name: _narrowed(value) for name, value in features.items()})

    def _converted(self, features: Flat) -> Flat:
        converters, rest = self._converters, self._rest
        converted: Flat = {
            name: result
            for name, value in features.items()
            if value is not None and (result := converters.get(name, rest)(name, value)) is not None
        }
        for joint, members in self._joints.items():
            converted |= self._combination(joint, members, features)
        return converted

    def _combination(self, joint: str, members: tuple[str, ...], features: Flat) -> Flat:
        if members == (REST,):
            members = tuple(name for name in features if name not in self._declared)
        values = {name: self._member(name, features.get(name)) for name in sorted(members)}
        if not values or None in values.values():
            return {}
        combination = ", ".join(f"{name}={value!r}" for name, value in values.items())
        return {joint: combination} | {joint + MEMBER + name: it for name, it in values.items()}

    def _member(self, name: str, value: Value) -> Value:
        declared = self._declared.get(name)
        if value is not None and declared and declared.type in ("boolean", "binned"):
            value = self._converters[name](name, value)
            if declared.type == "binned" and isinstance(value, float):
                value = bin_edges(value)[0]
        return None if value is None else _category(name, value)


def bin_edges(number: float) -> tuple[float, float]:
    """A number's logarithmic bin: eight to each power of two, the edge nearer zero first.

    >>> bin_edges(100.0)
    (96.0, 104.0)
    """
    mantissa, exponent = math.frexp(min(abs(number), 1e300))
    near = math.floor(mantissa * 16)
    sign = (number > 0) - (number < 0)
    return sign * math.ldexp(near, exponent - 4), sign * math.ldexp(near + 1, exponent - 4)


def _converter(declared: FeatureSettings) -> Callable[[str, Any], Value]:
    if declared.edges:
        return partial(_interval, declared.edges)
    converters: dict[str, Callable[[str, Any], Value]] = {
        "boolean": _boolean,
        "category": _category,
        "text": _category,
        "poisson": _count,
        "ignore": _ignored,
    }
    return converters.get(declared.type, _number)


def _as_given(name: str, value: Value) -> Value:
    return value


def _ignored(name: str, value: Value) -> None:
    return None


def _narrowed(value: Value) -> Value:
    """Integers past 64 bits are ids or hashes, so they are kept as text."""
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def _category(name: str, value: Value) -> str | None:
    if type(value) is str:
        return value if value.isascii() else unicodedata.normalize("NFC", value)
    return None if isinstance(value, float) and not math.isfinite(value) else spelled(value)


def _boolean(name: str, value: Value) -> bool | None:
    text = _category(name, value)
    if not text:
        return None
    truth = _TRUTH.get(text.strip().lower())
    if truth is None:
        raise _mismatch(name, value, "a boolean (true or false, yes or no, 1 or 0)")
    return truth


def _number(name: str, value: Any) -> float | None:
    if value == "":
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise _mismatch(name, value, "a number") from None
    return number if math.isfinite(number) else None


def _count(name: str, value: Value) -> float | None:
    number = _number(name, value)
    if number is not None and not (0 <= number <= 1e15 and number.is_integer()):
        raise _mismatch(name, value, "a count (a whole number from 0 to 1e15)")
    return number


def _interval(edges: tuple[float, ...], name: str, value: Value) -> str | None:
    number = _number(name, value)
    if number is None:
        return None
    above = bisect_right(edges, number)
    low = spelled(edges[above - 1]) if above else "-inf"
    return f"[{low}, {spelled(edges[above]) if above < len(edges) else 'inf'})"


def _mismatch(name: str, value: Value, expected: str) -> BadEvent:
    return BadEvent("bad_feature", f"{quoted(name)} is {_KINDS[type(value)]}, expected {expected}")
