"""Finds the events that have a value to convert, so that the others need not be unpacked."""

from collections.abc import Mapping, Set

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.input.characters import NORMAL
from stream_nb.model.input.tokens import in_normal_form
from stream_nb.model.input.unpacking import FLOAT_TAG, read_feature, read_width
from stream_nb.model.layout import BOOLEAN, FIELD_VALUE, NUMBER, STRING, Row, find_sorted, hash_span

_TYPES = bool, int, float, str
_BOOL, _INT, _FLOAT, _STR = range(len(_TYPES))


class Screen:
    """Checks packed events against the value types that conversion keeps as they are.

    `named` gives those types for each declared feature, and `rest` for all others.
    """

    def __init__(self, named: Mapping[str, Set[type]], rest: Set[type]) -> None:
        with np.errstate(over="ignore"):
            by_key = {
                hash_span(spelled, 0, len(spelled)): types
                for name, types in named.items()
                for spelled in [np.frombuffer(name.encode(), np.uint8)]
            }
        self._keys = np.array(sorted(by_key), np.uint64)
        rows = [*map(by_key.__getitem__, self._keys), rest]  # an index of -1 finds the rest
        self._kept = np.array([[kind in types for kind in _TYPES] for types in rows])

    def changing(self, packed: list[bytes]) -> list[int]:
        """Returns the places of the events that conversion may change, and of corrupt ones."""
        text = np.frombuffer(b"".join(packed), np.uint8)
        sizes = np.fromiter(map(len, packed), np.int64, len(packed))
        scratch, found = np.empty(1, FIELD_VALUE), np.empty(len(packed), np.int64)
        count = _screen(text, sizes, self._keys, self._kept, NORMAL, scratch, found)
        places: list[int] = found[:count].tolist()
        return places


@kernel
def _screen(
    text: Array, sizes: Array, keys: Array, kept: Array, normal: Array, scratch: Array, found: Array
) -> int:
    count = end = 0
    value = scratch[0]
    for number in range(len(sizes)):
        start, end = end, end + sizes[number]
        left, position = read_width(text, start, end)
        while left > 0:
            position = read_feature(text, position, end, value)
            if position < 0:
                break
            name = find_sorted(keys, hash_span(text, value.name_start, value.name_end))
            if not _is_kept(text, value, kept[name], normal):
                break
            left -= 1
        if left or position != end:
            found[count] = number
            count += 1
    return count


@part
def _is_kept(text: Array, value: Row, kept: Array, normal: Array) -> Row:
    if value.kind == STRING:
        return kept[_STR] and in_normal_form(text, value, normal)
    if value.kind == NUMBER:
        return kept[_FLOAT if text[value.start] == FLOAT_TAG else _INT]
    return value.kind > STRING or (value.kind == BOOLEAN and kept[_BOOL])
