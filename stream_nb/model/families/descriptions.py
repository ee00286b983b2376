"""Matches a text's tokens against the descriptions in `[classes]`. It counts nothing.

The descriptions are a prior that the settings give, so they are never stored, unlearned or faded.
"""

from collections.abc import Mapping

import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.model.families.family import (
    Context,
    Description,
    Example,
    Family,
    Inquiry,
    Placing,
    Stored,
)
from stream_nb.model.input.tokens import LENGTH, PAIR, cut_texts
from stream_nb.model.layout import DESCRIPTION, RICH, Work, find_sorted
from stream_nb.settings.model import FeatureSettings, ModelSettings

_SHARPNESS = 6.0  # the log-odds of a text that has all of a description's tokens, and no other
_PAIR_WEIGHT = 0.5  # its words have counted already


class Descriptions(Family):
    """A class's evidence is the cosine of its TF-IDF vector with the text's."""

    name = "descriptions"

    def __init__(self, context: Context) -> None:
        self._context, self._keys = context, np.zeros(0, np.uint64)

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type == cls.name

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        return {"role": DESCRIPTION, "is_tempered": True, "cutting": RICH, "text": True}

    @classmethod
    def most_bytes(cls, settings: ModelSettings, classes: int) -> int:
        return 0

    def fit(self, fields: int, classes: int) -> None:
        """The declared classes have the first columns, whichever others come."""

    def sweep(self, work: Work, first: int, end: int, serials: Mapping[int, int]) -> None:
        if not len(self._keys):
            self._index(work.fields[work.fields["family"] == self._context.number])
        table = self._keys, self._rarities, self._weights
        _sweep(*table, self._context.number, work, work.steps[first:end])

    def _index(self, traits: Array) -> None:
        from scipy import sparse  # slow to import

        described = self._context.descriptions
        texts = [text for own in described for text in own]
        tokens, owners = cut_texts(texts, traits, self._context.edition)
        columns = np.arange(len(described)).repeat([len(own) for own in described])[owners]
        self._keys, firsts, rows = np.unique(tokens["key"], True, True)
        shape = len(self._keys), len(described)
        counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape).sqrt()
        forms = tokens["form"][firsts]
        self._rarities = np.log((len(described) + 1) / np.diff(counts.indptr))
        self._rarities *= np.select([forms >= LENGTH, forms == PAIR], [0, _PAIR_WEIGHT], 1)
        weights = counts * self._rarities[:, None]
        weights = (weights / np.maximum(np.sqrt((weights**2).sum(axis=0)), 1e-9)).tocsr()
        self._weights = (
            weights.indptr.astype(np.int64),
            weights.indices.astype(np.int64),
            weights.data,
        )

    def decay(self, factor: float) -> None:
        pass

    def counted(self) -> Array:
        return np.zeros(0, int)

    def export(self, fields: Array, columns: Array) -> Stored:
        return {}

    def add(self, stored: Stored, placing: Placing) -> None:
        pass

    def describe(self, inquiry: Inquiry) -> Description:
        return {}

    def lacking(self, example: Example) -> list[int]:
        return []

    def size(self) -> None:
        return None


@kernel
def _sweep(
    keys: Array,
    rarities: Array,
    weights: tuple[Array, Array, Array],
    family: int,
    work: Work,
    steps: Array,
) -> None:
    starts, columns, amounts = weights
    for number in range(len(steps)):
        for index in range(steps[number].first_value, steps[number].end_value):
            value, squares = work.values[index], 0.0
            if work.fields[value.field].family != family:
                continue
            for at in range(value.first_token, value.end_token):
                row = work.tokens[at].row = find_sorted(keys, work.tokens[at].key)
                squares += rarities[row] ** 2 if row >= 0 else 0.0
            for at in range(value.first_token, value.end_token if squares else 0):
                row = work.tokens[at].row
                for place in range(starts[row], starts[row + 1] if row >= 0 else 0):
                    amount = _SHARPNESS * amounts[place] * rarities[row] / np.sqrt(squares)
                    work.evidence[index, columns[place]] += amount
                    if len(work.token_evidence):
                        work.token_evidence[at, columns[place]] = amount
            value.known = squares > 0
