"""How much of a backtest's log was decided without a person, and how much of that rightly."""

from stream_nb.backtest.estimating import Estimator
from stream_nb.backtest.summary import Automation, TradePoint
from stream_nb.engine.automation import Trade
from stream_nb.engine.results import Result
from stream_nb.engine.reviews import ReviewWatch
from stream_nb.metrics.estimates import MIN_LABELS, Sample
from stream_nb.metrics.outcomes import Revisions
from stream_nb.metrics.tally import ratio
from stream_nb.settings.decision import DecisionSettings

_THRESHOLDS = (*(n / 20 for n in range(20)), 0.96, 0.97, 0.98, 0.99, 0.995, 0.999, 0.9999)


class AutomationTally:
    def __init__(self, decision: DecisionSettings, estimator: Estimator | None) -> None:
        self._trade = trade = Trade(decision, _THRESHOLDS)
        self._estimator = estimator
        self._has_every_label = estimator is not None and estimator.under_policy
        self._predictions, self._decisions = 0, trade.no_decisions()
        self._given, self._every = trade.no_labels(), trade.no_labels()
        self._classes: list[str] = []
        self._reviews, self._saw_only_mistakes = ReviewWatch(), False

    def add(self, result: Result, revisions: Revisions) -> None:
        trade = self._trade
        if not trade.can_decline:
            return
        self._classes = result.predictions.classes
        self._predictions += len(result.predictions)
        self._decisions += trade.decisions(result.predictions, slice(None))
        for sign, part in ((1, result.outcomes), (1, revisions.after), (-1, revisions.before)):
            self._given += sign * trade.labels(part)
            if self._has_every_label:
                self._every += sign * trade.labels(part, weighted=False)
        self._reviews.add(result)
        self._saw_only_mistakes |= result.saw_only_mistakes

    def figures(self) -> Automation | None:
        if not self._trade.can_decline:
            return None
        share, *shares = (ratio(count, self._predictions) for count in self._decisions.tolist())
        sums = self._every if self._has_every_label else self._given
        sample, *samples = (Sample(*column) for column in sums.T.tolist())
        chance = self._least_chance(self._trade.automatic_actions(self._classes))
        given = Sample(*self._given[:, 0].tolist()).estimate(chance)
        is_known = self._has_every_label or chance == 1 or given is not None
        # Another threshold would decide events that had any action.
        are_fair = self._has_every_label or self._least_chance(None) > 0
        return Automation(
            share,
            sample.share if is_known else None,
            given if chance < 1 else None,
            [
                TradePoint(at, part, own.share if are_fair and own.labels >= MIN_LABELS else None)
                for at, part, own in zip(_THRESHOLDS, shares, samples, strict=True)
            ],
        )

    def _least_chance(self, actions: set[str] | None) -> float:
        if self._saw_only_mistakes or self._reviews.sees_only_reviews:
            return 0.0
        return self._estimator.least_chance(actions) if self._estimator else 1.0
