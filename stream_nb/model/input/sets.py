"""Reads a list of ids as a set: one text, with a word for each id, in which order means nothing."""

import re
from itertools import count, takewhile

from stream_nb.model.input import scalars
from stream_nb.model.input.features import Flat, Value

_MEMBERS = re.compile(r"""[^\s,;|\[\](){}"']+""")
_BREAKS = re.compile(r"\W")


def gathered(features: Flat, name: str) -> Flat:
    """Returns the features with one text in place of `name.0`, `name.1` and so on."""
    if f"{name}.0" not in features:
        return features
    rest = features.copy()
    places = takewhile(features.__contains__, (f"{name}.{place}" for place in count()))
    members = (scalars.category(name, rest.pop(place)) for place in places)
    text = "\n".join(filter(None, members))
    return rest | {name: text}


def as_words(name: str, value: Value) -> str | None:
    """Spells each id so that the `words` tokenizer neither splits nor drops it.

    >>> as_words("ids", "[412, 7, 'A-1', 87.0]")
    '412 7_ A_1 87'
    """
    members = _MEMBERS.findall(scalars.category(name, value) or "")
    words = (_BREAKS.sub("_", member.removesuffix(".0")).ljust(2, "_") for member in members)
    return " ".join(words) or None


AS_SET = scalars.Conversion(as_words, scalars.ANY_TYPE)
