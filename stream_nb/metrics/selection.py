"""Notices labels that come only for wrong predictions, when the settings do not say so."""

import numpy as np

from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.sums import Array

_MIN_LABELS = 20
_MOSTLY_WRONG = 0.9
_NEARLY_ALL = 0.8  # with labels for so many predictions, it is the model that is wrong


class MistakeWatch:
    def __init__(self) -> None:
        self.labels = self._wrong = self._served = 0

    def add(self, outcomes: Outcomes, answers: Array, served: int) -> None:
        """`answers` says of each outcome whether its label answered a served prediction."""
        self._served += served
        if answers.any():
            # A class's first labels are wrong whoever gives them.
            telling = answers & ~np.isnan(outcomes.rows["truth_probability"])
            self.labels += int(np.count_nonzero(telling))
            self._wrong += int(np.count_nonzero(telling & outcomes.wrong))

    @property
    def warning(self) -> str | None:
        few = _MIN_LABELS <= self.labels < _NEARLY_ALL * self._served
        if not few or self._wrong < _MOSTLY_WRONG * self.labels:
            return None
        return (
            f"{self._wrong:,} of {self.labels:,} labels on served predictions say that the model "
            "was wrong, so they look like reported mistakes, which mislead calibration and the "
            'figures; if so, set labels.given = "mistakes"'
        )
