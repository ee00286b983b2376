"""Finds tokens in the text that they came from, whatever its case, marks and spacing."""

import re
from itertools import islice

import numpy as np

from stream_nb.model.input.characters import EDITION, bare, normalised

_MOST_PLACES = 50
_GAP = r"[\W_]{1,6}"  # between the letters of a word that is spelled out


class Finder:
    def __init__(self, text: str) -> None:
        letters = _folded(text)
        self._text = "".join(letters)
        # Where each folded character came from.
        self._origins = np.arange(len(text) + 1).repeat([*map(len, letters), 1])

    def places(self, token: str) -> list[tuple[int, int]]:
        """Finds a token by its spelling: a word, a pair of them, a stem or a number's shape."""
        is_stem = len(token) > 1 and token.endswith("…")
        words = "".join(_folded(token[:-1] if is_stem else token)).split()
        pattern = r"\s*".join(map(_pattern, words)) + (r"\w*" if is_stem else "")
        # Symbols, and the words of scripts without spaces, have no edges to look for.
        for sought in (rf"(?<!\w){pattern}(?!\w)", pattern) if words else ():
            if found := list(islice(re.finditer(sought, self._text), _MOST_PLACES)):
                return [self._origin(*match.span()) for match in found]
        return []

    def _origin(self, start: int, end: int) -> tuple[int, int]:
        """Returns the span in the original text, with the marks that follow its last letter."""
        origins = self._origins
        return int(origins[start]), int(max(origins[end], origins[end - 1] + 1))


def _folded(text: str) -> list[str]:
    forms = {character: bare(normalised(character, True, EDITION)) for character in set(text)}
    return [forms[character] for character in text]


def _pattern(word: str) -> str:
    """A pair's spelling may have a symbol beside a word, so each run of letters stands alone."""
    return "".join(
        f"(?:{run}|{_GAP.join(run)})"
        if len(run) > 2 and run.isalpha()
        else re.escape(run).replace(r"\#", r"[\d#]")
        for run in re.split(r"(\w+)", word)
    )
