"""An event's features, flat and packed.

Packed features are one MessagePack map of names to booleans, numbers, strings and vectors. A
tenant's name may come before it.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec.msgpack import Ext

from stream_nb.compiled import Array
from stream_nb.errors import BadEvent, StateError, quoted
from stream_nb.model.layout import EMBEDDING, VECTOR_NUMBERS
from stream_nb.tenancy import prefix_of

Scalar = str | float | int | bool | None
Value = Scalar | Ext
Flat = dict[str, Value]

MEMBER = "\x1f"  # joins a joint's name to a member's
ENCODED = "\x1e"  # joins a text's name to its encoder's digest, to name its vector
MAX_DEPTH = 16
MAX_NAME = 1024

_PLAIN = frozenset((str, bool, int, float, type(None)))

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Flat).decode


def pack(features: Flat) -> bytes:
    try:
        return _encode(features)
    except OverflowError:
        return _encode({name: _narrowed(value) for name, value in features.items()})


def _narrowed(value: Value) -> Value:
    """Turns an integer past 64 bits into text, since it is an id or a hash."""
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def unpack(packed: bytes, *, embeddings: bool = False) -> Flat:
    """Returns the features as they came, unless the `embeddings` that were added are wanted."""
    try:
        flat: Flat = _decode(packed[len(prefix_of(packed)) :])
    except (msgspec.DecodeError, UnicodeError):
        raise StateError("the stored features of an event are corrupt") from None
    if embeddings or ord(ENCODED) not in packed:
        return flat
    return {
        name: value
        for name, value in flat.items()
        if type(value) is not Ext or value.code != EMBEDDING
    }


def shown(packed: bytes) -> dict[str, Scalar | list[float]]:
    """Returns the features as they came, as values that JSON can hold."""
    return {
        name: _numbers(value).tolist() if isinstance(value, Ext) else value
        for name, value in unpack(packed).items()
    }


def _numbers(vector: Ext) -> Array:
    return np.frombuffer(bytes(vector.data), VECTOR_NUMBERS[vector.code])


def has_embeddings(packed: bytes) -> bool:
    return ord(ENCODED) in packed and len(unpack(packed)) < len(unpack(packed, embeddings=True))


def spelled(value: object) -> str:
    """Returns the one spelling of a label, an id or a category.

    >>> spelled(1), spelled(1.0), spelled("1"), spelled(True)
    ('1', '1', '1', 'true')
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, Ext):
        return f"[{', '.join(map(str, _numbers(value)))}]"
    return str(value)


def flattened(features: Mapping[Any, Any]) -> Flat:
    """Flattens nested features.

    Objects get dotted names, a list of strings becomes one text, and other lists are numbered.
    """
    if _PLAIN.issuperset(map(type, features.values())) and type(features) is dict:
        return features
    flat: Flat = {}
    _flatten(features, "", flat, MAX_DEPTH)
    return flat


@lru_cache(maxsize=4)
def numbered(name: str, count: int) -> tuple[str, ...]:
    """Returns the names of a list's members. Making them takes longer than reading a vector."""
    return tuple(f"{name}.{place}" for place in range(count))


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
        elif depth > 1 and len(name) < MAX_NAME and _PLAIN.issuperset(map(type, value)):
            flat.update(zip(numbered(name, len(value)), value, strict=True))
        else:
            _flatten(dict(enumerate(value)), f"{name}.", flat, depth - 1)
