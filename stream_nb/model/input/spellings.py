"""How tokens are spelled: for people, and in a stored model.

A table spells a token with the text that first had it, which may say more than the token does: a
shape's digits, a stem's whole word, a pair's accents, a bin's exact number. That text may since
have been unlearned, so none of this is stored.
"""

import re

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.errors import StateError
from stream_nb.model.input import characters
from stream_nb.model.input.characters import (
    BARE_SHIFT,
    DIGIT,
    INVISIBLE,
    LETTER,
    MARK,
    ROLE,
    SPACE,
    folded_character,
)
from stream_nb.model.input.features import spelled
from stream_nb.model.input.scalars import bin_edges
from stream_nb.model.input.tokens import (
    BARE,
    BIN_SHIFT,
    BINNED,
    LENGTH,
    PACKED,
    PAIR,
    SHAPE,
    STEM,
    STEM_LETTERS,
    VALUE,
    WORD,
)
from stream_nb.model.input.unpacking import FLOAT_TAG, read_value
from stream_nb.model.layout import FIELD_VALUE, Row

_FLOAT_BYTES = 9  # in MessagePack
_BLANK, _ANY_DIGIT = ord(" "), ord("#")


def counted_spelling(form: int, span: bytes, edition: int) -> str:
    """Spells a table's row. Of all tokens, only a word is counted with its optional marks."""
    if form in (PAIR, SHAPE, STEM, BARE) and not span.isascii():
        span = characters.bare(span.decode(errors="ignore"), edition).encode()
    return spelling(form, span) + " (any marks)" * (form == BARE)


def spelling(form: int, span: bytes) -> str:
    """Spells a token as one text has it."""
    if form >= LENGTH:
        return f"({2 ** (form - LENGTH)} to {2 ** (form - LENGTH + 1) - 1} words)"
    if form in (PACKED, BINNED):
        try:
            value = msgspec.msgpack.decode(span, type=float | bool)
        except msgspec.DecodeError:
            raise StateError("it is corrupt: a value cannot be read") from None
        if form == PACKED or value == 0:
            return spelled(value)
        near, far = bin_edges(value)
        return f"[{near:.6g}, {far:.6g})" if value > 0 else f"({far:.6g}, {near:.6g}]"
    text = span.decode(errors="ignore")
    if form == VALUE:
        return text
    text = "".join(filter(str.isprintable, " ".join(text.lower().split())))
    if form == STEM:
        return f"{text[:STEM_LETTERS]}…"
    return re.sub(r"\d", "#", text) if form == SHAPE else text


def respell(rows: Array, letters: bytes, edition: int) -> bytes:
    """Spells each row in a way that depends on its token alone. Sets the rows' lengths."""
    if not letters.isascii():
        characters.sort_characters(letters.decode(errors="ignore"))
    plain = np.empty(int(rows["length"].sum()) + _FLOAT_BYTES * len(rows), np.uint8)
    text, scratch = np.frombuffer(letters, np.uint8), np.zeros(1, FIELD_VALUE)
    return plain[: _respell(rows, text, characters.ROLES[edition], scratch, plain)].tobytes()


@kernel
def _respell(rows: Array, text: Array, roles: Array, scratch: Array, plain: Array) -> int:
    size = np.int64(0)
    for index in range(len(rows)):
        row, first, value = rows[index], size, scratch[0]
        start, end = row.spelled_at, row.spelled_at + row.length
        if row.form < VALUE or row.form == BARE:
            size = _plain_words(text, row, roles, plain, size)
        elif row.form == BINNED and start < end and read_value(text, start, end, value) >= 0:
            edge = np.float64(value.number).view(np.uint64) >> BIN_SHIFT << BIN_SHIFT
            plain[size] = FLOAT_TAG
            for byte in range(1, _FLOAT_BYTES):
                plain[size + byte] = (edge >> np.uint64(64 - 8 * byte)) & np.uint64(0xFF)
            size += _FLOAT_BYTES
        else:
            for position in range(start, end):
                plain[size] = text[position]
                size += 1
        row.length = size - first
    return size  # type: ignore[return-value]


@part
def _plain_words(text: Array, row: Row, roles: Array, plain: Array, size: Row) -> Row:
    """Appends a row's words to `plain`, and returns its new size.

    They are in lower case, with nothing invisible, and with one blank before a pair's second word.
    """
    position, end = row.spelled_at, row.spelled_at + row.length
    count, in_word, parted = 0, False, False
    while position < end and (row.form != STEM or count < STEM_LETTERS):
        point, width = folded_character(text, position, end)
        role = roles[point] & ROLE
        point = point if row.form == WORD else np.int64(roles[point] >> BARE_SHIFT)
        if role == SPACE:
            in_word = False
        elif point and role != INVISIBLE and position + width <= end:
            word = role in (DIGIT, LETTER)
            if word and count and not in_word and not parted and row.form == PAIR:
                plain[size], parted = _BLANK, True
                size += 1
            in_word = word or (in_word and role == MARK)
            masked = row.form == SHAPE and role == DIGIT
            size = _append(plain, size, _ANY_DIGIT if masked else point)
            count += 1
        position += width
    return size


@part
def _append(plain: Array, size: Row, point: Row) -> Row:
    """Appends a character in UTF-8, and returns the new size."""
    more = int(point >= 0x80) + int(point >= 0x800) + int(point >= 0x10000)
    plain[size] = (0xFF80 >> more & 0xFF if more else 0) | point >> 6 * more
    for place in range(1, more + 1):
        plain[size + place] = 0x80 | point >> 6 * (more - place) & 0x3F
    return size + more + 1
