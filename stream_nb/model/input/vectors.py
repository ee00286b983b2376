"""Reads a list of numbers as one value. Its bytes are part of the stored format."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from msgspec.msgpack import Ext

from stream_nb.errors import BadEvent, quoted
from stream_nb.model.input import scalars
from stream_nb.model.input.features import Flat, Value, numbered
from stream_nb.model.layout import VECTOR, VECTOR_NUMBERS

MAX_DIMENSIONS = 4096

_NUMBERS = VECTOR_NUMBERS[VECTOR]


def gathered(features: Flat, name: str) -> Flat:
    """Returns the features with one vector in place of `name.0`, `name.1` and so on."""
    if f"{name}.0" not in features:
        return features
    rest = features.copy()
    members = takewhile(rest.__contains__, numbered(name, MAX_DIMENSIONS + 1))
    numbers = list(map(rest.pop, members))
    # A table has empty cells where a row has no vector.
    is_missing = all(number in (None, "") for number in numbers)
    return rest if is_missing else rest | {name: _packed(name, numbers)}


def check_gathered(features: Flat, name: str) -> None:
    """Refuses the members that `gathered` has left, which would be counted as columns."""
    prefix = f"{name}."
    for other, value in features.items():
        is_member = other.startswith(prefix) and other[len(prefix) :].partition(".")[0].isdigit()
        if is_member and value not in (None, ""):
            fact = f"{quoted(name)} is not a list of numbers, as it has {quoted(other)}"
            raise BadEvent("bad_feature", f"{fact}; send one flat list, with no gaps")


def vector(name: str, value: Value) -> Value:
    """Takes a vector, or a text that spells one, as a table's cell does."""
    if type(value) is Ext:
        return value
    if type(value) is float and math.isnan(value):  # a data frame's empty cell
        return None
    if type(value) is not str:
        raise scalars.mismatch(name, value, "a list of numbers")
    return _packed(name, numbers) if (numbers := listed(value)) else None


def listed(text: str) -> list[str]:
    """Returns the members of a list that is written as text."""
    inner = text.strip().strip("[](){}")
    if ";" in inner or "|" in inner:  # then a comma is a decimal mark
        return inner.replace(",", ".").replace(";", " ").replace("|", " ").split()
    return inner.replace(",", " ").split()


def length(value: Ext) -> int:
    return memoryview(value.data).nbytes // VECTOR_NUMBERS[value.code].itemsize


def _packed(name: str, numbers: Sequence[Any]) -> Ext:
    if len(numbers) > MAX_DIMENSIONS:
        fact = f"{quoted(name)} has over {MAX_DIMENSIONS:,} numbers"
        raise BadEvent("too_large", f"{fact}; ask its encoder for fewer dimensions")
    try:
        with np.errstate(over="ignore"):
            found = np.array(numbers, _NUMBERS)
    except (ValueError, TypeError, OverflowError):
        raise BadEvent("bad_feature", f"{quoted(name)} is not a list of numbers") from None
    if not (is_finite := np.isfinite(found)).all():
        fact = f"number {is_finite.argmin() + 1:,} of {quoted(name)} is missing, NaN or too large"
        raise BadEvent("bad_feature", f"{fact}; send a whole vector, or leave the field out")
    return Ext(VECTOR, found.tobytes())


AS_VECTOR = scalars.Conversion(vector)
