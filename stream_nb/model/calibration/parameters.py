"""Calibration's numbers for each field or class, found by key so that any worker can adopt them."""

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.layout import resized
from stream_nb.storage.encoding import from_bytes, require, to_bytes

VALUE, SQUARES, STREAK, RUN = range(4)

_DORMANT_KEPT = 256
_MAX_STORED = 1e100


class KeyedParameters:
    """A field or class with no counts is not saved. Its numbers lie dormant, should it return."""

    def __init__(self, *fresh: float) -> None:
        self._fresh = np.array(fresh, float)
        self.keys = np.zeros(0)
        self.values = np.zeros((0, len(fresh)))
        self._starts = self.values.copy()  # by key: its numbers before it learns
        self._dormant: dict[float, Array] = {}

    def fit(self, keys: Array, first_values: Array | None = None) -> None:
        """Keys may have been added, and some may have taken the place of others."""
        self._starts = np.tile(self._fresh, (len(keys), 1))
        if first_values is not None:
            self._starts[:, VALUE] = first_values
        known = len(self.keys)
        replaced = np.flatnonzero(self.keys != keys[:known]).tolist()
        self._dormant |= {self.keys[place]: self.values[place].copy() for place in replaced}
        self.keys, self.values = keys.astype(float), resized(self.values, len(keys))
        for place in (*replaced, *range(known, len(keys))):
            self.values[place] = self._dormant.pop(self.keys[place], self._starts[place])
        self._bound()

    def export(self) -> bytes:
        """Rows of a key and its numbers, for those that have learned anything."""
        keys = np.concatenate([self.keys, list(self._dormant)])
        values = np.vstack([self.values, *self._dormant.values()])
        starts = np.vstack([self._starts, *[self._fresh] * len(self._dormant)])
        rows = np.column_stack([keys, values])[(values != starts).any(axis=1)]
        return to_bytes(rows[rows[:, 0].argsort()], "<f8")

    def adopt(self, stored: bytes, merged: dict[float, float | None] | None = None) -> None:
        """A key that others were `merged` into keeps its own numbers, or else takes theirs."""
        rows = from_bytes(stored, "<f8", -1, 1 + len(self._fresh))
        offered = dict(zip(rows[:, 0].tolist(), sound(rows[:, 1:]), strict=True))
        for source, target in (merged or {}).items():
            if (numbers := offered.pop(source, None)) is not None and target is not None:
                offered.setdefault(target, numbers)
        for place, key in enumerate(self.keys.tolist()):
            self.values[place] = offered.pop(key, self._starts[place])
        self._dormant = {key: row for key, row in offered.items() if (row != self._fresh).any()}
        self._bound()

    def _bound(self) -> None:
        if len(self._dormant) > _DORMANT_KEPT:
            by_experience = sorted(self._dormant.items(), key=lambda row: row[1][SQUARES])
            self._dormant = dict(by_experience[-_DORMANT_KEPT:])


def sound(values: Array) -> Array:
    possible = (values[:, SQUARES] >= 0).all() and (np.abs(values) < _MAX_STORED).all()
    require(possible, "its calibration is impossible")
    return values
