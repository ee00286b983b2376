"""The multivariate Gaussian as a family. Each of its fields has sums of its own."""

from collections.abc import Mapping

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.families.family import (
    Context,
    Description,
    Example,
    Family,
    Inquiry,
    Placing,
    Stored,
    parsed,
)
from stream_nb.model.families.multivariate.products import triangle
from stream_nb.model.families.multivariate.separate import MOST_NUMBERS, SeparateCovariances
from stream_nb.model.families.multivariate.shared import SharedCovariance
from stream_nb.model.forgetting import Clock
from stream_nb.model.input import scalars, vectors
from stream_nb.model.layout import INTERACTION, Work
from stream_nb.settings.model import FeatureSettings, ModelSettings
from stream_nb.storage.encoding import require

_TRAITS: dict[str, dict[str, object]] = {
    "vector": {},
    "embedding": {"first_weight": 0.5},
    "covariance": {"role": INTERACTION, "first_weight": 0},
}


class SavedFields(msgspec.Struct):
    fields: dict[int, Stored]


class Multivariate(Family):
    name = "multivariate"

    def __init__(self, context: Context) -> None:
        self._context = context
        self._fitted = 0
        self.sums: dict[int, SharedCovariance | SeparateCovariances] = {}  # by field

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type in _TRAITS

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        return vectors.AS_VECTOR

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        return {"is_tempered": True} | _TRAITS[field_type]

    @classmethod
    def most_bytes(cls, settings: ModelSettings, classes: int) -> int:
        """A vector's length is not known before the first comes, so this is for a table."""
        return 2 * 4 * 8 * classes * triangle(2 * MOST_NUMBERS)

    def size(self) -> None:
        return None

    def fit(self, fields: int, classes: int) -> None:
        is_calibrated, types = self._context.settings.calibrate, self._context.field_types()
        clock = Clock.of(self._context.settings.half_life)
        tick = 0.5 ** (clock.in_labels / clock.half_life) if clock.half_life else 1.0
        for field in range(self._fitted, fields):
            if types[field] == "covariance":
                self.sums[field] = SeparateCovariances()
            elif types[field] in _TRAITS:
                self.sums[field] = SharedCovariance(
                    types[field] == "embedding", is_calibrated, tick
                )
        self._fitted = fields
        for sums in self.sums.values():
            if len(sums.weights) != classes:
                sums.fit(classes)

    def describe_classes(self, field: int, examples: list[Array]) -> None:
        """Gives an embedding's field the vectors of the first classes' descriptions."""
        sums = self.sums[field]
        assert isinstance(sums, SharedCovariance)
        sums.describe_classes(examples)

    def sweep(self, work: Work, first: int, end: int, serials: Mapping[int, int]) -> None:
        if first == end:
            return
        start, stop = work.steps["first_value"][first], work.steps["end_value"][end - 1]
        for field, sums in self.sums.items():
            if len(indices := np.flatnonzero(work.values["field"][start:stop] == field)):
                sums.sweep(work, start + indices)

    def decay(self, factor: float) -> None:
        for sums in self.sums.values():
            sums.decay(factor)

    def counted(self) -> Array:
        return np.array([field for field, sums in self.sums.items() if sums.weights.any()], int)

    def export(self, fields: Array, columns: Array) -> Stored:
        own = ((place, self.sums.get(field)) for place, field in enumerate(fields.tolist()))
        return {"fields": {place: sums.export(columns) for place, sums in own if sums}}

    def add(self, stored: Stored, placing: Placing) -> None:
        saved = parsed(stored, SavedFields).fields
        for place, field in enumerate(placing.fields.tolist()):
            if field >= 0:
                require(place in saved, "a field has no sums")
                self.sums[field].add(saved[place], placing)

    def describe(self, inquiry: Inquiry) -> Description:
        sums = self.sums[inquiry.field]
        counts = (sums.weights * inquiry.now.scale).tolist()
        return {
            "dimensions": sums.dimensions,
            "classes": {name: {"count": counts[at]} for name, at in inquiry.columns.items()},
        }

    def lacking(self, example: Example) -> list[int]:
        """Returns the vector fields that cannot hold it. For the others, their features tell."""
        types = self._context.field_types()
        return [
            field
            for field, sums in self.sums.items()
            if types[field] == "vector" and isinstance(sums, SharedCovariance)
            if sums.lacks(example, field)
        ]
