"""Sorts characters into the few roles that the tokenizers know, and normalises text.

A model keeps the edition that it was counted with. Edition 2 cuts Korean into syllables, and reads
look-alike letters as the Latin ones that they stand for.
"""

import unicodedata

import numpy as np

from stream_nb.model.input.lookalikes import may_disguise, undisguised

EDITION = 2
UNSORTED, SPACE, INVISIBLE, SYMBOL, MARK, UNSPACED, DIGIT, LETTER = range(8)
ROLE = 7
WORD_CHARACTER = 8  # a flag beside the role: what a regular expression's \w matches

# Scripts written without spaces: Thai to Myanmar, Khmer, kana and Han.
_UNSPACED_RANGES = (
    (0x0E00, 0x109F),
    (0x1780, 0x17FF),
    (0x3005, 0x3007),
    (0x3040, 0x312F),
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)
# Korean has spaces, but its spam leaves them out, and its endings are joined to the word.
_HANGUL_SYLLABLES = (0xAC00, 0xD7A3)
_UNSPACED = {1: _UNSPACED_RANGES, 2: (*_UNSPACED_RANGES, _HANGUL_SYLLABLES)}
_VARIATION_SELECTORS = ((0xFE00, 0xFE0F), (0xE0100, 0xE01EF))

# Filled as characters are met, because sorting all of Unicode would take a second of each start.
# It covers all that four bytes of UTF-8 can spell.
ROLES = {edition: np.zeros(1 << 21, np.uint8) for edition in _UNSPACED}
# Likewise: whether `normalised` leaves the character as it is, among any others of its kind.
NORMAL = np.zeros(1 << 21, bool)
# Letters that Unicode composes with the one before are in this range, or above U+FFFF.
_HANGUL_JAMO = (0x1100, 0x11FF)


def normalised(text: str, rich: bool, edition: int) -> str:
    if not rich:
        return text.lower()
    text = unicodedata.normalize("NFKC", text)
    return (undisguised(text) if edition > 1 else text).casefold()


def sort_characters(text: str) -> None:
    """Enters the text's new characters in the tables that the kernels read."""
    points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    for point in set(points[ROLES[EDITION].take(points) == UNSORTED].tolist()):
        character = chr(point)
        in_words = character.isalnum() or character == "_"
        # Another thread may be reading, so the tables that vouch for the others are written last.
        for edition, roles in ROLES.items():
            roles[point] = _role(character, edition) | WORD_CHARACTER * in_words
        NORMAL[point] = _is_normal(character)


def _is_normal(character: str) -> bool:
    category = unicodedata.category(character)
    composes = category[0] == "M" or _within(character, (_HANGUL_JAMO,))
    composes |= category[0] == "L" and ord(character) > 0xFFFF
    forms = {unicodedata.normalize("NFKC", character), character.casefold(), character.lower()}
    return forms == {character} and not composes and not may_disguise(character)


def _role(character: str, edition: int) -> int:
    category = unicodedata.category(character)
    if category == "Cf" or _within(character, _VARIATION_SELECTORS):
        return INVISIBLE
    if character.isspace() or category == "Cc":
        return SPACE
    if category == "Nd":
        return DIGIT
    if category[0] == "M":
        return MARK
    if category[0] in "LN":
        return UNSPACED if _within(character, _UNSPACED[edition]) else LETTER
    return SYMBOL


def _within(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


sort_characters("".join(map(chr, range(128))))
