"""Notices labels that come only for what went to review, when no audit says so."""

import numpy as np

from stream_nb.engine.results import Result

_LEAST_LABELS, _NEARLY_ALL, _MOST_REVIEWED = 30, 0.97, 0.8
_KEPT = 0.99  # for each label, so that a change of practice shows within a few hundred

NOTICED = (
    "labels come only for predictions that went to review, so they say little about the others; "
    "for fair figures, set audit.share and audit.always"
)


class ReviewWatch:
    def __init__(self) -> None:
        # Each is a count, and how many of those were decided as `decision.otherwise`.
        self._labels, self._predictions = np.zeros(2), np.zeros(2)

    def add(self, result: Result) -> None:
        predictions, outcomes = result.predictions, result.outcomes
        otherwise = predictions.decider.place(result.answer.model.settings.decision.otherwise)
        if otherwise < 0 or result.marks.are_audited or outcomes.decided is None:
            return
        is_late = ~result.plan.tasks["serves"][result.answer.evaluation.tasks]
        reviewed, served = outcomes.decided["action"][is_late] == otherwise, result.marks.are_served
        self._labels = _KEPT ** len(reviewed) * self._labels + (len(reviewed), reviewed.sum())
        self._predictions += served.sum(), predictions.fell_back[served].sum()

    @property
    def sees_only_reviews(self) -> bool:
        (labels, of_reviews), (predictions, reviews) = self._labels, self._predictions
        is_lopsided = labels >= _LEAST_LABELS and of_reviews >= _NEARLY_ALL * labels
        return bool(is_lopsided and reviews < _MOST_REVIEWED * predictions)
