"""All that a report gathers from a backtest's batches, in bounded memory."""

from stream_nb.backtest.report.curves import Curves
from stream_nb.backtest.report.history import History, LearningCurve
from stream_nb.backtest.report.mistakes import Mistakes
from stream_nb.engine.engine import Result
from stream_nb.model.model import Model
from stream_nb.scoring.tally import Tally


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

    def add(self, result: Result) -> None:
        self.mistakes.add(result)
        outcomes = result.outcomes
        if len(outcomes):
            self.tally.add(outcomes)
            self.history.add(outcomes)
            self.learning.add(outcomes)
            self.curves.add(result.served, outcomes.rows["truth"])
