"""Joins the letters of a word that is spelled out, as in `f r e e` or `f.r.e.e`.

The gaps of one word are alike: they have as many blanks, and all have symbols or none has.
"""

import numpy as np

from stream_nb.compiled import Array, kernel, part, unsigned
from stream_nb.model.input.characters import (
    BARE_SHIFT,
    DIGIT,
    INVISIBLE,
    LETTER,
    MARK,
    ROLE,
    SPACE,
    SYMBOL,
    folded_character,
)
from stream_nb.model.layout import RICH, Row

_LEAST_LETTERS = 3
_MOST_LETTERS = 24  # more are a sequence, in which each letter counts
# A gap is described by a sum of these.
_SYMBOLS, _BLANK = 1, 2
_WIDEST_GAP = 4 * _BLANK + _SYMBOLS
_APOSTROPHE, _CURLY_APOSTROPHE = 0x27, 0x2019
_NO_ROOM = np.zeros(0, np.uint8)  # most batches need none


def with_letters_joined(text: Array, values: Array, fields: Array, roles: Array) -> Array:
    """Appends a mended copy of each text that spells a word out, and points its value there."""
    copies, first, size = _NO_ROOM, 0, 0
    while True:
        first, size = _mend(text, values, fields, roles, first, copies, size)
        if first == len(values):
            break
        copies = np.append(copies, np.empty_like(text))  # again, if several values share one text
    return np.frombuffer(b"".join((text.data, copies[:size].data)), np.uint8) if size else text


@kernel
def _mend(
    text: Array, values: Array, fields: Array, roles: Array, first: int, copies: Array, size: int
) -> tuple[int, int]:
    """Returns the value that it stopped before, for want of room, and the size of the copies."""
    for index in range(first, len(values)):
        value = values[index]
        if fields[value.field].cutting != RICH:
            continue
        position, end = np.int64(value.start), np.int64(value.end)
        copied, before = position, size
        while position < end:
            start, position = _next_word(text, position, end, roles)
            if start == end and size == before:
                break
            if before + end - value.start > len(copies):
                return index, before
            while copied < position:
                point, width = folded_character(text, copied, end)
                role = roles[point] & ROLE
                if copied < start or (role != SPACE and role != SYMBOL):
                    for place in range(copied, min(copied + width, end)):
                        copies[size] = text[place]
                        size += 1
                copied += width
        if size > before:
            value.start, value.end = len(text) + before, len(text) + size
    return len(values), size


@part
def _next_word(text: Array, position: Row, end: Row, roles: Array) -> tuple[Row, Row]:
    """Returns the span of the next word that is spelled out, or an empty one at the end."""
    while position < end:
        start = following = _next_lone_character(text, position, end, roles)
        letters, first_gap, position, stop = 0, 0, end, end
        while following < end:
            after, following, gap = _letter_and_gap(text, following, end, roles)
            if not letters:
                first_gap, position = gap, after
            elif first_gap == _BLANK and gap == _SYMBOLS and following < end:
                break  # it begins something else, as in `w i n e-mail`
            if gap < 0:
                break
            letters, stop = letters + 1, after
            if gap != first_gap or not 0 < gap <= _WIDEST_GAP:
                break
        if letters > _MOST_LETTERS:
            position = stop
        elif letters >= _LEAST_LETTERS:
            return start, stop
    return end, end


@part
def _next_lone_character(text: Array, position: Row, end: Row, roles: Array) -> Row:
    """All text passes through here, so the loop has no branch that is hard to predict."""
    in_words, previous = 0, position  # a bit for each of the last three characters
    while position < end:
        point, width = folded_character(text, position, end)
        role = roles[unsigned(point)] & ROLE
        if not _clings(point, role):
            in_words = (in_words << 1 | (role >= DIGIT)) & 0b111
            if in_words == 0b010:
                return previous
            previous = position
        position += width
    return end


@part
def _letter_and_gap(text: Array, position: Row, end: Row, roles: Array) -> tuple[Row, Row, int]:
    """Returns where a character ends, where the gap after it ends, and what that gap is like.

    The gap is -1 unless the character is a letter that stands alone.
    """
    point, width = folded_character(text, position, end)
    is_letter, gap = roles[point] & ROLE == LETTER, 0
    after = position = min(position + width, end)
    while position < end:
        point, width = folded_character(text, position, end)
        role = roles[point] & ROLE
        if role == SPACE:
            gap += _BLANK
        elif not _clings(point, role):
            if role != SYMBOL:
                is_letter &= gap > 0 or role < DIGIT
                break
            gap |= _SYMBOLS
        elif not gap:
            # With a mark that is a vowel, a letter is a syllable, and often a word.
            is_letter &= role != MARK or roles[point] >> BARE_SHIFT == 0
            after = min(position + width, end)
        position += width
    return after, position, gap if is_letter else -1


@part
def _clings(point: Row, role: Row) -> Row:
    """Says whether a character belongs to the one before. The s of `it's` does not stand alone."""
    is_apostrophe = (point == _APOSTROPHE) | (point == _CURLY_APOSTROPHE)
    return (role == MARK) | (role == INVISIBLE) | is_apostrophe
