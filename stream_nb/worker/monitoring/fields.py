"""Signs of a broken input: how often a field is missing, and how much of it the model knows."""

from collections.abc import Iterator

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.input.fields import Fields
from stream_nb.model.layout import Work

MAX_WATCHED = 50


class FieldWatch:
    """Over the events that the answering model predicted. A name that is watched stays so."""

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}  # by name, which may have a field for each type
        self._events = np.zeros((2, MAX_WATCHED))  # present, missing
        self._tokens = np.zeros((2, MAX_WATCHED))  # known, unknown
        self._fields: Fields | None = None
        self._slot_of = np.zeros(0, np.int64)  # by field; MAX_WATCHED if it is not watched

    def observe(self, fields: Fields) -> None:
        """Declared fields come first, then the others as the model learned them."""
        if fields is self._fields and len(fields) == len(self._slot_of):
            return
        names = [field.name for field in fields.names if field.is_feature or field.type == "joint"]
        for name in sorted(names, key=lambda name: fields.declaration(name) is None):
            if len(self._slots) < MAX_WATCHED:
                self._slots.setdefault(name, len(self._slots))
        self._fields = fields
        self._slot_of = np.array(
            [self._slots.get(field.name, MAX_WATCHED) for field in fields.names], int
        )

    def add(self, work: Work) -> None:
        scored, values = work.steps["serves"], work.values
        if not scored.any():
            return
        slots = np.where(scored[values["step"]], self._slot_of[values["field"]], MAX_WATCHED)
        has = np.zeros((MAX_WATCHED + 1, len(scored)), bool)
        has[slots, values["step"]] = True
        watched = len(self._slots)
        present = np.count_nonzero(has[:watched], axis=1)
        self._events[:, :watched] += present, np.count_nonzero(scored) - present

        counts = work.tokens["count"].copy()
        tokens = _by_value(counts, values)
        # Neither tells alone: a token gets its row in the step that first learns it, and a family
        # may call a value known for the tokens that it lacks.
        known = np.minimum(values["known"], _by_value(counts * (work.tokens["row"] >= 0), values))
        slots[work.fields["silent"][values["field"]]] = MAX_WATCHED  # they are not looked up
        for sums, amounts in zip(self._tokens, (known, tokens - known), strict=True):
            sums += np.bincount(slots, amounts, MAX_WATCHED + 1)[:-1]

    def events(self) -> Iterator[tuple[list[str], float]]:
        return self._series(("present", "missing"), self._events)

    def tokens(self) -> Iterator[tuple[list[str], float]]:
        return self._series(("known", "unknown"), self._tokens)

    def _series(self, states: tuple[str, str], sums: Array) -> Iterator[tuple[list[str], float]]:
        for name, slot in self._slots.items():
            for state, value in zip(states, sums[:, slot].tolist(), strict=True):
                yield [name, state], value


def _by_value(amounts: Array, values: Array) -> Array:
    """Sums an amount for each token over each field value's tokens."""
    before = np.zeros(len(amounts) + 1, np.int64)
    np.cumsum(amounts, out=before[1:])
    sums: Array = before[values["end_token"]] - before[values["first_token"]]
    return sums
