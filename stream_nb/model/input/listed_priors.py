"""Prior counts that the settings give value by value. They are never stored with the counts."""

import numpy as np

from stream_nb.compiled import Array
from stream_nb.errors import InputError, quoted
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import pack
from stream_nb.model.input.field_values import Router
from stream_nb.model.input.fields import Fields
from stream_nb.model.input.tokens import PAIR, cut, normalised
from stream_nb.model.layout import STEP
from stream_nb.settings import Settings


class ListedPriors:
    def __init__(self, settings: Settings, edition: int) -> None:
        counts = {
            _key(settings, name, value, edition): count
            for name, declared in settings.features.items()
            if declared.type in ("boolean", "category", "text")
            for value, count in declared.prior.items()
        }
        self.keys = np.array(sorted(counts), np.uint64)
        self._counts = np.array([counts[key] for key in sorted(counts)])

    def counts(self, keys: Array) -> Array:
        """Returns each token's own prior count, or 0."""
        if not len(self.keys):
            return np.zeros(len(keys))
        places = self.keys[:-1].searchsorted(keys)
        return np.where(self.keys[places] == keys, self._counts[places], 0)


def _key(settings: Settings, name: str, value: str, edition: int) -> int:
    # A word with digits comes with its shape.
    if not 1 <= len(_tokens(settings, name, value, edition=1)) <= 2:
        raise InputError(f"setting features.{name}.prior: {quoted(value)} is not one token")
    tokens = _tokens(settings, name, value, edition)
    # For a Korean word that is cut into syllables, its first two stand.
    return int(tokens["key"][(tokens["form"] == PAIR).argmax()])


def _tokens(settings: Settings, name: str, value: str, edition: int) -> Array:
    fields = Fields(settings.model, settings.features)
    steps = np.zeros(1, STEP)
    steps["weight"] = 1
    converter = Converter({name: settings.features[name]})
    packed = converter.convert([pack(converter.admit({name: value}))])
    routed = Router(fields, 1).values(packed, steps, 0)
    _, tokens, _ = cut(normalised(routed, fields.rows, edition), fields.rows, 1000, edition)
    return tokens
