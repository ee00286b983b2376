"""Warnings about examples that can be used, but were probably meant otherwise."""

import warnings
from collections.abc import Iterable
from typing import Any

from stream_nb.errors import listed
from stream_nb.model.input.features import MEMBER, unpack
from stream_nb.model.model import Model

_EXAMPLES_WATCHED = 1000
_MANY_FIELDS = 100
_SPARSE = 10  # fields in all, for each one in an average example


class WordCountWatch:
    """Warns once if the first examples have many number fields between them, and few each."""

    def __init__(self) -> None:
        self._fields: set[str] = set()
        self._examples = self._values = 0

    def see(self, example: Any) -> None:
        if self._examples >= _EXAMPLES_WATCHED or isinstance(example, str):
            return
        numbers = [str(key) for key, value in example.items() if type(value) in (int, float)]
        self._fields.update(numbers)
        self._examples += 1
        self._values += len(numbers)
        fields = len(self._fields)
        if fields >= _MANY_FIELDS and numbers and fields > _SPARSE * self._values / self._examples:
            self._examples = _EXAMPLES_WATCHED
            warnings.warn(
                "these examples look like word counts, on which NaiveBayes does badly: each word "
                "is a number field, and an absent one is missing, not 0. Remove BagOfWords or "
                "TFIDF, and pass the text itself",
                stacklevel=3,
            )
        if self._examples >= _EXAMPLES_WATCHED:
            self._fields.clear()


def unknown_fields(model: Model, examples: Iterable[bytes]) -> str | None:
    """Returns a warning if the model knows none of these examples' fields, and else None."""
    given = {
        name for packed in examples for name, value in unpack(packed).items() if value is not None
    }
    own = (field for field in model.fields.names if field.is_feature or field.type == "member")
    known = {field.name.rpartition(MEMBER)[2] for field in own}
    if not given or not known or given & known:
        return None
    return (
        f"the model knows none of the fields {listed(sorted(given))}, so it answers with the class "
        f"prior alone; it has learned {listed(sorted(known))}. Give the fields those names"
    )
