"""Reads packed features into field values, without making an object for each."""

import numpy as np

from stream_nb.compiled import Array, part
from stream_nb.model.layout import (
    BOOLEAN,
    EMBEDDING,
    NUMBER,
    STRING,
    VECTOR,
    Row,
    combine,
    hash_span,
)
from stream_nb.tenancy import MARKER

FLOAT_TAG = 0xCB
_LARGEST = 1e100  # its square, times the largest weight, must stay finite


@part
def read_width(text: Array, position: int, end: int) -> tuple[int, int]:
    """Returns how many features an event has (-1 if it is corrupt), and where the first starts."""
    if position + 1 < end and text[position] == MARKER:
        position += 2 + int(text[position + 1])
    return _length(text, position, end, False)


@part
def read_feature(text: Array, position: int, end: int, value: Row) -> int:
    """Fills the value with its name and its route. Returns where it ends, or -1."""
    length, position = _length(text, position, end, True)
    if length < 0 or position + length >= end:
        return -1
    value.name_start, value.name_end = position, position + length
    after = read_value(text, position + length, end, value)
    value.route = combine(hash_span(text, value.name_start, value.name_end), np.uint64(value.kind))
    return after


@part
def _length(text: Array, position: int, end: int, string: bool) -> tuple[int, int]:
    """Reads a map's or a string's header. Returns its length (-1 if it is none) and its end."""
    short, shorts, long, width = (0xA0, 32, 0xD9, 1) if string else (0x80, 16, 0xDE, 2)
    if position >= end:
        return -1, position
    tag = np.int64(text[position])
    position += 1
    if short <= tag < short + shorts:
        length = np.int64(tag - short)
    elif long <= tag <= long + 2 and position + (width << (tag - long)) <= end:
        width <<= int(tag - long)
        length = np.int64(_big_endian(text, position, width))
        position += width
    else:
        return -1, position
    return (int(length) if length <= end - position else -1), position


@part
def _big_endian(text: Array, position: int, width: int) -> np.uint64:
    bits = np.uint64(0)
    for index in range(position, position + width):
        bits = (bits << np.uint64(8)) | np.uint64(text[index])
    return bits


@part
def read_value(text: Array, position: int, end: int, value: Row) -> int:
    """Fills the value, with a kind of -1 for a missing value. Returns the value's end, or -1."""
    tag = np.int64(text[position])
    value.start, value.end = position, position + 1
    value.kind, value.number, value.normal = NUMBER, 0.0, True
    if tag < 0x80 or tag >= 0xE0:
        value.number = tag if tag < 0x80 else tag - 256
    elif tag == 0xC0:
        value.kind = -1
    elif 0xC2 <= tag <= 0xC3:
        value.kind = BOOLEAN
    elif FLOAT_TAG <= tag <= 0xD3:
        width = 8 if tag == FLOAT_TAG else 1 << int(tag & 3)
        value.end += width
        if value.end > end:
            return -1
        bits = _big_endian(text, position + 1, width)
        if tag == FLOAT_TAG:
            number = np.uint64(bits).view(np.float64)
        elif tag < 0xD0:
            number = np.float64(bits)
        else:
            number = np.float64(np.int64(bits) << (64 - 8 * width) >> (64 - 8 * width))
        value.kind = NUMBER if np.isfinite(number) else -1
        value.number = min(max(number, -_LARGEST), _LARGEST) + 0.0  # adding 0.0 turns -0.0 to 0.0
    elif 0xC7 <= tag <= 0xC9 or 0xD4 <= tag <= 0xD8:
        return int(_read_extension(text, position, end, value))
    else:
        length, position = _length(text, position, end, True)
        if length < 0:
            return -1
        value.kind, value.start, value.end = STRING, position, position + length
        high, string = np.uint8(0), text[position : position + length]
        for index in range(len(string)):  # with this bound, the loop needs no checks
            high |= string[index]
        value.normal = high < 0x80
    return np.int64(value.end)  # type: ignore[return-value]


@part
def _read_extension(text: Array, position: int, end: int, value: Row) -> Row:
    tag = np.int64(text[position])
    width = 1 << int(tag - 0xC7) if tag <= 0xC9 else 0  # of its length, unless the tag says that
    start = position + width + 2
    if start > end or not VECTOR <= text[start - 1] <= EMBEDDING:
        return -1
    length = np.int64(_big_endian(text, position + 1, width)) if width else 1 << int(tag - 0xD4)
    value.kind, value.start, value.end = text[start - 1], start, start + length
    return start + length if start + length <= end else -1
