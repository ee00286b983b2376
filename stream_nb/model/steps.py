"""A batch of work for the model: first as a list in order, then as the arrays that tables read."""

import struct
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.layout import LEARN, NOTHING, RELEARN, REWIND, STEP, UNLEARN

ANY_SERIAL = 2**52  # to unlearn what was learned at an unknown moment
# Where classes overlap, as in a table, mistakes at their full weight wear the counts down.
REPORTED_WEIGHT = 2.0**-4

# The columns of STEP up to `scale`. Without a half-life, a label weighs 1 on a scale of 1.
_pack = struct.Struct(f"@?b??idqqdd{STEP.itemsize - STEP.fields['origin'][1]}x").pack  # type: ignore[index]
_SIGNS = np.zeros(REWIND + 1)
_SIGNS[[LEARN, RELEARN, UNLEARN]] = 1, 1, -1


class Served(NamedTuple):
    """What a late label needs of its event's prediction, and cannot work out by scoring again."""

    probabilities: Array  # by class; NaN for one that had no label then
    likeliest: Array  # the column with the highest likelihood, or -1
    streaks: Array  # by class

    @classmethod
    def blank(cls, count: int, classes: int) -> "Served":
        shape = count, classes
        return cls(np.full(shape, np.nan), np.full(count, -1), np.zeros(shape, np.float32))


_NOTHING_SERVED = Served.blank(0, 0)


class Steps:
    """Steps from one source, in order. `Model.steps` starts a list and `Model.apply` runs it."""

    def __init__(self, source: int, serial: int, tick: float | None) -> None:
        self.source = source
        self.features: list[bytes] = []
        self.served = _NOTHING_SERVED
        self.scores = False  # whether any step does
        self.withheld: list[int] = []  # the steps that the shared counts take only faintly
        self._packed = bytearray()
        self._serial = serial
        self._tick = tick

    def __len__(self) -> int:
        return len(self.features)

    @property
    def serial(self) -> int:
        """How many updates its source will have given."""
        return self._serial

    def extend(self, features: list[bytes], columns: Array) -> None:
        """Takes rows of STEP that were planned elsewhere, with stamps, serials and weights."""
        columns["weight"] *= _SIGNS[columns["change"]]
        columns["scale"] = 1
        self.scores |= bool(columns["scored"].any())
        self.features += features
        self._packed += columns.tobytes()

    def score(self, features: bytes, time: float) -> None:
        self.features.append(features)
        self.scores = True
        self._packed += _pack(True, NOTHING, False, False, -1, time, 0, -1, 0, 1)

    def learn(
        self, features: bytes, label: int, time: float, calibrates: bool = False
    ) -> tuple[float, int]:
        """Returns the stamp and serial that `unlearn` needs. To calibrate, it scores first."""
        if self._tick is not None:
            self._tick = time = self._tick + 1
        self.features.append(features)
        self.scores |= calibrates
        self._packed += _pack(calibrates, LEARN, calibrates, False, label, time, 0, -1, 1, 1)
        self._serial += 1
        return time, self._serial - 1

    def unlearn(self, features: bytes, label: int, stamp: float, serial: int = ANY_SERIAL) -> None:
        self.features.append(features)
        self._packed += _pack(False, UNLEARN, False, False, label, stamp, serial, -1, -1, 1)

    def array(self) -> Array:
        steps = np.frombuffer(self._packed.copy(), STEP)
        if self.withheld:
            steps["is_withheld"][self.withheld] = True
        return steps
