"""Turns what Python code passes, NumPy's and pandas' values too, into what JSON would have held."""

import math
import unicodedata
from collections.abc import Hashable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from stream_nb.errors import InputError, quoted
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import MAX_DEPTH, Flat, flattened, pack, spelled
from stream_nb.tenancy import MAX_TENANT_BYTES, prefix

TEXT_FIELD = "text"
MAX_BYTES = 64 * 2**20
MAX_LABEL = 256

_WEIGHTS = (1e-6, 1e6)  # rounding would lose the counts of lighter examples beside heavier ones
_AS_THEY_ARE = frozenset((float, int, bool, type(None)))
_PANDAS_MISSING = ("NAType", "NaTType")  # by name, because pandas need not be installed


def packed(
    example: object,
    converter: Converter,
    text_column: str | None,
    lengths: dict[str, int],
    tenant: str | None = None,
) -> bytes:
    """Packs an example. If it has no text, the feature called `text_column` becomes the text.

    Its vectors must have these `lengths`, and add those that are not known yet.
    """
    if isinstance(example, str):
        example = {TEXT_FIELD: example}
    if not hasattr(example, "items"):
        found = type(example).__name__
        raise InputError(f"an example is a dictionary of features or a string, not a {found}")
    flat: Flat = {}
    for key, value in example.items():
        if type(key) is str and key.isascii() and _is_plain(value):
            flat[key] = value
        else:
            flat |= flattened(_plain({key: value}, MAX_DEPTH))
    if text_column in flat and TEXT_FIELD not in flat:
        flat[TEXT_FIELD] = flat.pop(text_column)
    features = _prefix(tenant, flat.pop(tenant, None)) if tenant else b""
    features += pack(converter.admit(flat, lengths))
    if len(features) > MAX_BYTES:
        raise InputError(f"the example has {len(features):,} bytes; the limit is {MAX_BYTES:,}")
    return features


def _prefix(key: str, given: object) -> bytes:
    name = "" if given is None or given != given else unicodedata.normalize("NFC", spelled(given))
    if not (name.strip() and name.isprintable() and len(name.encode()) <= MAX_TENANT_BYTES):
        fact = f"every example needs its tenant in {quoted(key)}"
        raise InputError(f"{fact}, as a printable name of up to {MAX_TENANT_BYTES} bytes")
    return prefix(name)


def _is_plain(value: object) -> bool:
    """Other text may hold half a surrogate pair, which UTF-8 cannot spell."""
    return value.isascii() if type(value) is str else type(value) in _AS_THEY_ARE


def _plain(value: Any, depth: int) -> Any:
    """Leaves alone what it does not know, or is nested too deeply, for `flattened` to refuse."""
    if _is_plain(value):
        return value
    if depth and hasattr(value, "items"):
        return {_plain(str(key), 0): _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        if value.dtype.kind in "Mm":  # in nanoseconds, dates and spans would come as integers
            value = value.astype(f"{value.dtype.kind}8[us]")
        if not isinstance(value := value.tolist(), np.generic):  # as the longest floats stay
            return _plain(value, depth)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, Real | Decimal):
        return int(value) if isinstance(value, Integral) else float(value)
    if depth and isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    if is_missing(value):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else value


def label(given: Any) -> Hashable:
    value: Hashable = given.item() if isinstance(given, np.generic) else given
    if type(value).__hash__ is None:
        raise InputError(f"a label cannot be a {type(value).__name__}")
    _check_label(value)
    return value


@lru_cache(typed=True)
def _check_label(value: Hashable) -> None:
    plain = _plain(value, 0)
    if plain is None or plain == "" or (isinstance(plain, float) and not math.isfinite(plain)):
        raise InputError("the label is missing")
    name = spelled(value)
    if len(name) > MAX_LABEL or _plain(name, 0) != name:
        raise InputError(f"a label is at most {MAX_LABEL} characters of valid Unicode")


def storable(value: object) -> bool:
    """Returns whether a model file can keep this label's type. Text needs no keeping."""
    return type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)


def is_missing(value: object) -> bool:
    return value is None or type(value).__name__ in _PANDAS_MISSING


def weight(given: Any) -> float:
    value, (least, most) = _plain(given, 0), _WEIGHTS
    if type(value) not in (int, float) or not (value == 0 or least <= value <= most):
        raise InputError(f"w must be 0, or a number from {least:f} to {most:,.0f}")
    return float(value)


def setting(value: Any) -> Any:
    """Returns a parameter as plain values.

    Keys are spelled as labels are, so that a prior or a loss can name the class True.
    """
    if isinstance(value, Mapping):
        return {spelled(_plain(key, 0)): setting(item) for key, item in value.items()}
    return _plain(value, 1)
