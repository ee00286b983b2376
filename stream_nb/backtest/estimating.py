"""What a backtest can estimate from the labels that were asked for, and how many of those came."""

import numpy as np

from stream_nb.backtest.summary import ActionEstimates, ClassEstimates, Estimates
from stream_nb.engine.results import Result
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
        self.under_policy = sampling.under_policy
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

    def least_chance(self, actions: set[str] | None = None) -> float:
        """Returns the lowest chance of a label among the predictions with these actions, or all."""
        return self._least(self._by_action, actions)

    def _least(self, chances: dict[str | None, float], names: set[str] | None) -> float:
        own = [chance for name, chance in chances.items() if names is None or name in names]
        if own and self._awaits_confirmations:  # no served prediction has been judged yet
            return 0.0
        return min(own, default=1.0)

    def estimates(self, classes: list[str], actions: list[str]) -> Estimates:
        precision, recall = self._samples[PRECISION], self._samples[RECALL]
        by_action, none = self._samples[ACTION_PRECISION], Sample()
        least = self.least_chance()
        overall = self._samples[ACCURACY].get("", none)
        return Estimates(
            accuracy=overall.estimate(least),
            classes={
                name: ClassEstimates(
                    precision.get(name, none).estimate(self._least(self._by_class, {name})),
                    recall.get(name, none).estimate(least),
                )
                for name in classes
            },
            actions={
                name: ActionEstimates(by_action.get(name, none).estimate(self.least_chance({name})))
                for name in actions
            },
            labels=round(overall.labels),
            requested=self._requested,
            arrived=self._samples.arrived,
            arrived_share=ratio(self._samples.arrived, self._requested),
        )
