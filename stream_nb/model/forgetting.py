"""Forgetting at constant cost: old counts never shrink, new ones are made heavier.

A label's weight doubles with each half-life since an origin, and scoring divides by today's
weight. Weights depend on a label's own stamp only, so updates still add up in any order. Every
64 half-lives the origin moves up, and all counts are scaled by an exact power of two.
"""

import math
from dataclasses import dataclass

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.layout import LEARN, REWIND
from stream_nb.settings.base import seconds

ERA = 64
_FAINTEST = -200  # as a power of two: weights and scales go no lower, and so never reach zero


@dataclass
class Clock:
    half_life: float | None
    in_labels: bool
    ticks: float = 0.0  # labels learned, where the half-life is in labels
    latest: float = 0.0  # the highest stamp learned

    @classmethod
    def of(cls, half_life: float | str | None) -> "Clock":
        if isinstance(half_life, str):
            return cls(seconds(half_life), in_labels=False)
        return cls(half_life, in_labels=half_life is not None)

    @property
    def now(self) -> float:
        return max(self.ticks, self.latest)

    @property
    def era(self) -> int:
        return int(self.now // self.half_life // ERA) if self.half_life else 0

    @property
    def scale(self) -> float:
        """Returns the factor that turns stored counts into today's."""
        return 2.0 ** (self.era * ERA - self.now / self.half_life) if self.half_life else 1.0

    def advance(self, steps: Array) -> list[tuple[int, float]]:
        """Sets each step's weight, which is only its sign so far, and its scale.

        Returns where each era's steps end, with the factor that the counts take before them.
        """
        if self.half_life is None:
            return [(len(steps), 1.0)]
        change = steps["change"]
        if not self.in_labels and (change[1:] == REWIND).any():
            first = int((change[1:] == REWIND).argmax()) + 1
            before = self.advance(steps[:first])
            return before + [(first + end, factor) for end, factor in self.advance(steps[first:])]
        rewinding = self._rewind(steps["stamp"][0]) if change[0] == REWIND else 1.0
        first_era, stamps, sign = self.era, steps["stamp"], steps["weight"]
        ticks = self.ticks + np.r_[0, (change == LEARN) & self.in_labels].cumsum()
        latest = np.maximum.accumulate(np.r_[self.latest, np.where(sign > 0, stamps, 0)])
        self.ticks, self.latest = float(ticks[-1]), float(latest[-1])
        now = np.maximum(ticks, latest)
        eras = now[1:] // self.half_life // ERA
        scored_at = now[:-1] if self.in_labels else np.maximum(now[:-1], stamps)
        steps["weight"] = sign * self._growth(stamps, eras)
        steps["scale"] = 1 / self._growth(scored_at, eras)
        ends = [*(np.flatnonzero(np.diff(eras)) + 1).tolist(), len(steps)]
        passed = np.diff(eras[np.subtract(ends, 1)], prepend=first_era).tolist()
        factors = list(map(era_factor, passed))
        return list(zip(ends, [rewinding * factors[0], *factors[1:]], strict=True))

    def _rewind(self, time: float) -> float:
        """Returns the factor that keeps today's counts as they are."""
        before = self.scale
        if not self.in_labels:
            self.latest = min(self.latest, max(float(time), 0.0))
        return before / self.scale

    def _growth(self, stamps: Array, eras: Array) -> Array:
        # Whole half-lives apart from the rest, so that a weight is the same bits in every era.
        whole, rest = np.divmod(stamps, self.half_life or 1)
        exponent = np.clip(whole - eras * ERA, _FAINTEST, -_FAINTEST).astype(np.int32)
        growth: Array = np.ldexp(np.exp2(rest / self.half_life), exponent)
        return growth


def era_factor(eras: float) -> float:
    return math.ldexp(1.0, -ERA * int(min(eras, 20)))
