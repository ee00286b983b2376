"""Sorts characters into the few roles that the tokenizers know, and normalises text.

A model keeps the edition that it was counted with. Edition 2 cuts Korean into syllables, and reads
look-alike letters as the Latin ones that they stand for. Edition 3 also knows a word without its
optional marks, reads Turkish capitals, and joins letters that are spaced out.
"""

import re
import unicodedata

import numpy as np

from stream_nb.compiled import Array, part, unsigned
from stream_nb.model.input.lookalikes import may_disguise, undisguised
from stream_nb.model.input.marks import unmarked
from stream_nb.model.layout import Row

EDITION = 3
UNSORTED, SPACE, INVISIBLE, SYMBOL, MARK, UNSPACED, DIGIT, LETTER = range(8)
ROLE = 7
WORD_CHARACTER = 8  # a flag beside the role: what a regular expression's \w matches
BARE_SHIFT = 8  # above these bits: the code point without optional marks, or 0 for such a mark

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
_VARIATION_SELECTORS = ((0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_TATWEEL = "\u0640"  # only stretches an Arabic word
_TURKIC = re.compile("[İıĞğƏə]")  # in a text with one of these, I is a dotless letter
# Letters that Unicode's case folding leaves unlike their usual spelling.
_RESPELLED = {"i\u0307": "i", "œ": "oe"}
# Normalising a run of marks takes quadratic time, unless something invisible breaks it up.
_LONG_RUN = re.compile(r"(?:[^\w\x00-\xff]|[\uff9e\uff9f]){32}")

# Filled as characters are met, because sorting all of Unicode would take a second of each start.
# It covers all that four bytes of UTF-8 can spell.
ROLES = {edition: np.zeros(1 << 21, np.int32) for edition in range(1, EDITION + 1)}
# Likewise: whether `normalised` leaves the character as it is, among any others of its kind.
NORMAL = np.zeros(1 << 21, bool)
# Letters that Unicode composes with the one before are in this range, or above U+FFFF.
_HANGUL_JAMO = (0x1100, 0x11FF)


def normalised(text: str, rich: bool, edition: int) -> str:
    if not rich:
        return text.lower()
    if edition < 3:
        text = unicodedata.normalize("NFKC", text)
        return (undisguised(text) if edition > 1 else text).casefold()
    text = undisguised(unicodedata.normalize("NFKC", _LONG_RUN.sub("\\g<0>\u2060", text)))
    text = (text.replace("I", "ı") if _TURKIC.search(text) else text).casefold()
    for folded, usual in _RESPELLED.items():
        text = text.replace(folded, usual)
    return unicodedata.normalize("NFC", text)  # folding takes some letters apart


def joins_letters(edition: int) -> bool:
    return edition >= 3


def bare(text: str, edition: int = EDITION) -> str:
    """Returns a normalised text without what is invisible, and without its optional marks."""
    visible = (character for character in text if _role(character, edition) != INVISIBLE)
    return "".join(_bare(character, edition) for character in visible)


@part
def folded_character(text: Array, position: Row, end: Row) -> tuple[np.int64, int]:
    """Returns the code point, with ASCII in lower case, and how many bytes it takes."""
    point, width = np.int64(text[unsigned(position)]), 1
    if point >= 0x80:
        width = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
        point &= 0xFF >> (width + 1)
        for index in range(position + 1, min(position + width, end)):
            point = (point << 6) | (text[index] & 0x3F)
    elif 65 <= point <= 90:
        point += 32
    return point, width


def sort_characters(text: str) -> None:
    """Enters the text's new characters in the tables that the kernels read."""
    points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    for point in set(points[ROLES[EDITION].take(points) == UNSORTED].tolist()):
        character = chr(point)
        in_words = character.isalnum() or character == "_"
        # Another thread may be reading, so the tables that vouch for the others are written last.
        for edition, roles in ROLES.items():
            bare_point = ord(_bare(character, edition) or "\0") << BARE_SHIFT
            roles[point] = _role(character, edition) | WORD_CHARACTER * in_words | bare_point
        NORMAL[point] = _is_normal(character)


def _is_normal(character: str) -> bool:
    category = unicodedata.category(character)
    composes = category[0] == "M" or _within(character, (_HANGUL_JAMO,))
    composes |= category[0] == "L" and ord(character) > 0xFFFF
    forms = {unicodedata.normalize("NFKC", character), character.casefold(), character.lower()}
    is_special = may_disguise(character) or _TURKIC.match(character) or character in _RESPELLED
    return forms == {character} and not composes and not is_special


def _bare(character: str, edition: int) -> str:
    return unmarked(character) if edition >= 3 else character


def _role(character: str, edition: int) -> int:
    category = unicodedata.category(character)
    if category == "Cf" or _within(character, _VARIATION_SELECTORS):
        return INVISIBLE
    if character == _TATWEEL and edition >= 3:
        return INVISIBLE
    if character.isspace() or category == "Cc":
        return SPACE
    if category == "Nd":
        return DIGIT
    if category[0] == "M":
        return MARK
    if category[0] in "LN":
        is_syllable = edition > 1 and _within(character, (_HANGUL_SYLLABLES,))
        return UNSPACED if is_syllable or _within(character, _UNSPACED_RANGES) else LETTER
    return SYMBOL


def _within(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


sort_characters("".join(map(chr, range(128))))
