"""All that a report gathers from a backtest's batches, in bounded memory."""

from stream_nb.backtest.report.curves import Curves
from stream_nb.backtest.report.history import History, LearningCurve
from stream_nb.backtest.report.mistakes import Mistakes
from stream_nb.engine.results import Result
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model


class Findings:
    """Arrays are by the model's columns, which only ever grow."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tally = Tally()
        self.history = History()
        self.learning = LearningCurve()
        self.training = LearningCurve()  # of the events before a holdout
        self.curves = Curves()
        self.mistakes = Mistakes(model)
        self._first_outcome: int | None = None  # earlier ones were before a holdout

    def add(self, result: Result) -> None:
        self.mistakes.add(result)
        outcomes = result.outcomes
        if len(outcomes):
            self.tally.add(outcomes)
            self.history.add(outcomes)
            self.learning.add(outcomes)
            self.curves.add(
                result.answer.evaluation.served, outcomes.rows["truth"], outcomes.rows["weight"]
            )
        if self._first_outcome is None:
            self._first_outcome = result.plan.first_outcome
        revisions = result.answer.revisions.since(self._first_outcome)
        if len(revisions.after):
            self.tally.revise(revisions)
            for sign, side in ((1, revisions.after), (-1, revisions.before)):
                standing = side.rows["truth"] >= 0
                rows = side.rows[standing]
                self.history.revise(side[standing], rows["number"] - self._first_outcome, sign)
                self.curves.add(revisions.served[standing], rows["truth"], sign * rows["weight"])
