"""Sums up the batches that count towards a backtest's figures."""

from collections import Counter

import numpy as np

from stream_nb.backtest import baselines
from stream_nb.backtest.automation import AutomationTally
from stream_nb.backtest.estimating import Estimator
from stream_nb.backtest.summary import ActionFigures, Baseline, DriftMark, class_figures
from stream_nb.backtest.thresholds import Thresholds
from stream_nb.engine.results import Result, Run
from stream_nb.metrics.drift import DriftDetector
from stream_nb.metrics.estimates import ACTION_PRECISION, Sample, Samples
from stream_nb.metrics.expectations import Expectations
from stream_nb.metrics.tally import Tally, ratio
from stream_nb.metrics.tenants import TenantTally
from stream_nb.settings.decision import DecisionSettings
from stream_nb.tenancy import unscoped


class Scorecard:
    def __init__(
        self, decision: DecisionSettings, estimator: Estimator | None, thresholds: Thresholds | None
    ) -> None:
        self._decision, self._loss = decision, decision.loss
        self.estimator, self.thresholds = estimator, thresholds
        self.expectations = Expectations()
        self.automation = AutomationTally(decision, estimator)
        self._by_action = Samples(of_all=True)
        self._detector = DriftDetector()
        self._baselines = {name: Tally() for name in baselines.NAMES}
        self._actions: Counter[str] = Counter()
        self._delay_sum, self._delay_count = 0.0, 0
        self._first_outcome: int | None = None  # earlier ones were before a holdout
        self._outcomes = 0
        self.tally, self.tenants = Tally(), TenantTally()
        self.predictions = 0
        self.drifts: list[DriftMark] = []

    def add(self, result: Result, guessed: dict[str, baselines.Guessed]) -> None:
        run = result.answer
        if self._first_outcome is None:
            self._first_outcome = result.plan.first_outcome
        for drift in self._detector.watch(run.outcomes):
            place = run.judged[drift.outcome - self._outcomes].record.place
            self.drifts.append(
                DriftMark(
                    drift.outcome, drift.time or None, place, drift.error_before, drift.error_after
                )
            )
        self._outcomes += len(run.outcomes)
        for tally, (outcomes, revisions) in (
            (self.tally, (run.outcomes, run.revisions)),
            *((self._baselines[name], own) for name, own in guessed.items()),
        ):
            tally.add(outcomes)
            tally.revise(revisions.since(self._first_outcome))
        if run.model.has_tenants:
            self._add_tenants(run, self._first_outcome)
        self.predictions += len(result.predictions)
        self._delay_sum += float(result.plan.delays.sum())
        self._delay_count += len(result.plan.delays)
        self.expectations.merge(run.predictions.expectations(slice(None)))
        revisions = run.revisions.since(self._first_outcome)
        if self._decision.has_actions:
            self._actions += result.predictions.count(slice(None))[1]
            self._by_action.add(run.outcomes)
            self._by_action.revise(revisions)
        self.automation.add(result, revisions)
        if self.estimator:
            self.estimator.add(result, revisions)
        if self.thresholds:
            self.thresholds.add(result.predictions, run.outcomes, revisions)

    def _add_tenants(self, run: Run, first_outcome: int) -> None:
        roster, (before, after, _) = run.model.tenants, run.revisions
        self.tenants.add(roster.names, run.tenants, run.outcomes)
        (chosen,) = np.nonzero(after.rows["number"] >= first_outcome)
        if len(chosen) and run.plan.events:
            ids = (run.plan.events.ids[place] for place in run.evaluation.revising[chosen].tolist())
            numbers = np.array([roster.number(unscoped(str(key))[0]) for key in ids], np.int32)
            self.tenants.add(roster.names, numbers, before[chosen], -1)
            self.tenants.add(roster.names, numbers, after[chosen])

    @property
    def label_delay(self) -> float | None:
        return ratio(self._delay_sum, self._delay_count) or None

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        rows: dict[str, dict[str, int]] = {}
        for (truth, predicted), count in self.tally.confusion.items():
            rows.setdefault(truth, {}).update(
                {} if predicted is None else {predicted: round(count)}
            )
        return {truth: dict(sorted(rows[truth].items())) for truth in sorted(rows)}

    @property
    def unpredicted(self) -> int:
        return round(sum(n for (_, guess), n in self.tally.confusion.items() if guess is None))

    @property
    def baselines(self) -> dict[str, Baseline]:
        """One that never had a label to guess from has no figures."""
        return {
            name: Baseline(tally.accuracy, class_figures(tally))
            if any(guess is not None for _, guess in tally.confusion)
            else Baseline(None, {})
            for name, tally in self._baselines.items()
        }

    @property
    def actions(self) -> dict[str, ActionFigures]:
        counts, labelled = self._actions, self._by_action[ACTION_PRECISION]
        expected, fallback = self.expectations.actions.precision, self._decision.otherwise
        return {
            action: ActionFigures(
                counts[action],
                ratio(counts[action], counts.total()),
                self._cost_if_always(action),
                labelled.get(action, Sample()).share,
                expected.get(action),
            )
            for action in sorted({*self._loss, *counts, *filter(None, [fallback])})
        }

    def _cost_if_always(self, action: str) -> float | None:
        if action not in self._loss:
            return None
        costs, classes = self._loss[action], self.tally.classes
        total = sum(costs.get(name, 0) * own.support for name, own in classes.items())
        return ratio(total, self.tally.weight)
