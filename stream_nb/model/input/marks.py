"""Knows which marks writers often leave out, and what each letter is without them.

Marks that are a script's vowels, as in Devanagari and Thai, or that make another letter, as in
Japanese, are never left out.
"""

import re
import unicodedata

# The accents of Latin, Greek and Cyrillic, and the points of Hebrew, Arabic and Syriac.
_OPTIONAL = re.compile("[\u0300-\u036f\u0483-\u074a\u08d3-\u08ff\u1ab0-\u1aff\u1dc0-\u1dff]")
# Unicode does not decompose a letter with a stroke or a hook, but names it so.
_STROKED = re.compile(r"LATIN SMALL LETTER (?:DOTLESS )?([A-Z])(?: WITH (?!SMALL).*)?")
_TYPED_AS = {
    "ə": "e",
    "ґ": "г",
    "й": "й",  # a letter of its own, though it decomposes
    "\u0671": "\u0627",  # alef wasla
    # Arabic, Persian and Urdu keyboards each have their own yeh, kaf and heh.
    **dict.fromkeys("\u0649\u06cc", "\u064a"),
    "\u06a9": "\u0643",
    **dict.fromkeys("\u0629\u06c0\u06c1\u06c2\u06c3\u06d5", "\u0647"),
}


def unmarked(character: str) -> str:
    """Returns a lower-case letter without its optional marks, and nothing for such a mark.

    >>> "".join(map(unmarked, "łódź việt ёж が"))
    'lodz viet еж が'
    """
    if character in _TYPED_AS:
        return _TYPED_AS[character]
    if _is_optional(character):
        return ""
    base, *marks = list(unicodedata.normalize("NFD", character))
    if not (character.isalpha() and all(map(_is_optional, marks))):
        return character
    stroked = _STROKED.fullmatch(unicodedata.name(base, ""))
    return stroked[1].lower() if stroked else base


def _is_optional(character: str) -> bool:
    return unicodedata.category(character) == "Mn" and bool(_OPTIONAL.match(character))
