"""What a backtest can estimate from the labels that were asked for, and how many of those came."""

import numpy as np

from stream_nb.backtest.summary import ActionEstimates, ClassEstimates, Estimates
from stream_nb.engine.engine import Result
from stream_nb.engine.sampling import Sampling
from stream_nb.metrics.estimates import (
    ACCURACY,
    ACTION_PRECISION,
    PRECISION,
    RECALL,
    Sample,
    Samples,
)
from stream_nb.metrics.outcomes import Revisions
from stream_nb.metrics.tally import ratio


class Estimator:
    """Unless `trusted`, the served predictions' labels are known to be no sample at all."""

    def __init__(self, sampling: Sampling, trusted: bool) -> None:
        self._sampling, self._trusted = sampling, trusted
        self._samples = Samples()
        self._requested = 0
        self._awaits_confirmations = sampling.confirms
        # The lowest chance of a label that a prediction had, by its class and by its action.
        self._by_class: dict[str | None, float] = {}
        self._by_action: dict[str | None, float] = {}

    def add(self, result: Result, revisions: Revisions) -> None:
        self._samples.add(result.outcomes)
        self._samples.revise(revisions)
        self._requested += result.requested
        if result.plan.events:  # what is judged at the log's end has not come due
            self._awaits_confirmations &= not result.plan.tasks["is_due"].any()
        predictions = result.predictions
        served = result.marks.are_served
        classes, actions = [*predictions.classes, None], [*predictions.actions, None]
        seen = np.zeros((len(classes), len(actions)), bool)
        seen[predictions.labels[served], predictions.choices[served]] = True
        for label, choice in np.argwhere(seen).tolist():
            chance = self._sampling.inclusion(actions[choice]) * self._trusted
            for least, name in (self._by_class, classes[label]), (self._by_action, actions[choice]):
                least[name] = min(least.get(name, 1.0), chance)

    def estimates(self, classes: list[str], actions: list[str]) -> Estimates:
        if self._awaits_confirmations:  # no served prediction has been judged yet
            for chances in (self._by_class, self._by_action):
                chances.update(dict.fromkeys(chances, 0.0))
        precision, recall = self._samples[PRECISION], self._samples[RECALL]
        by_action, none = self._samples[ACTION_PRECISION], Sample()
        least = min(self._by_action.values(), default=1.0)
        overall = self._samples[ACCURACY].get("", none)
        return Estimates(
            accuracy=overall.estimate(least),
            classes={
                name: ClassEstimates(
                    precision.get(name, none).estimate(self._by_class.get(name, 1.0)),
                    recall.get(name, none).estimate(least),
                )
                for name in classes
            },
            actions={
                name: ActionEstimates(
                    by_action.get(name, none).estimate(self._by_action.get(name, 1.0))
                )
                for name in actions
            },
            labels=round(overall.labels),
            requested=self._requested,
            arrived=self._samples.arrived,
            arrived_share=ratio(self._samples.arrived, self._requested),
        )
