"""Detects that the served error rate has risen, with River's ADWIN."""

from typing import NamedTuple

import numpy as np

# The compiled core of river.drift.ADWIN, whose own package takes seconds to import. River is
# pinned to one series, and a test holds the two to the same answers.
from river._river_rust.drift import AdaptiveWindowing

from stream_nb.metrics.outcomes import Outcomes


class Drift(NamedTuple):
    outcome: int  # how many outcomes came before it
    time: float
    error_before: float
    error_after: float


class DriftDetector:
    def __init__(self) -> None:
        self._window = AdaptiveWindowing()
        self._seen = 0

    def watch(self, outcomes: Outcomes) -> list[Drift]:
        """A falling error rate is a model that learns, so only rises are reported.

        It watches the labels that came at random, since the share of the others can change.
        """
        places = np.arange(len(outcomes))
        if outcomes.decided is not None:
            places = places[outcomes.decided["is_random"]]
        drifts = []
        update = self._window.update
        width, errors = self._window.get_width(), self._window.get_total()
        wrong, start = outcomes.wrong[places].astype(float), 0
        for index, error in enumerate(wrong.tolist()):
            if update(error):
                width += index + 1 - start
                errors += float(wrong[start : index + 1].sum())
                kept, kept_errors = self._window.get_width(), self._window.get_total()
                before, after = (errors - kept_errors) / max(width - kept, 1), kept_errors / kept
                if after > before:
                    time = float(outcomes.rows["time"][place := int(places[index])])
                    drifts.append(Drift(self._seen + place, time, before, after))
                self._window = AdaptiveWindowing()
                update = self._window.update
                width, errors, start = 0, 0, index + 1
        self._seen += len(outcomes)
        return drifts
