"""Holds the named models of one backtest against the one that answers, on the same labels."""

from collections import defaultdict

from stream_nb.backtest.compare.blocks import LogBlocks
from stream_nb.backtest.summary import Difference, ModelFigures, class_figures
from stream_nb.engine.engine import Engine
from stream_nb.engine.results import Result
from stream_nb.metrics.paired import OVERALL
from stream_nb.metrics.tally import Tally


class ModelComparison:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._blocks = {
            key: [LogBlocks(measure) for measure in OVERALL] for key in engine.running_order
        }
        self._first_outcome: int | None = None
        self._saw_only_mistakes = False  # their first few were scored, and flatter a challenger

    def add(self, result: Result) -> None:
        if self._first_outcome is None:
            self._first_outcome = result.plan.first_outcome
        if not self._engine.models.under_policy:
            self._saw_only_mistakes |= result.saw_only_mistakes
        for key, run in result.runs.items():
            self._tallies[key].add(run.outcomes)
            self._tallies[key].revise(run.revisions.since(self._first_outcome))
            for blocks in self._blocks[key]:
                blocks.add_run(run)

    def figures(self) -> dict[str, ModelFigures]:
        """The model that answers comes first."""
        return {self._engine.models.names[key]: self._of(key) for key in self._blocks}

    def _of(self, key: str) -> ModelFigures:
        champion, tally = self._engine.champion, self._tallies[key]
        ours, theirs = _overall(tally), _overall(self._tallies[champion])
        is_fair = not self._saw_only_mistakes
        differences = {
            measure.figure: Difference(value - other, blocks.interval(others))
            for measure, value, other, blocks, others in zip(
                OVERALL, ours, theirs, self._blocks[key], self._blocks[champion], strict=True
            )
            if is_fair and key != champion and value is not None and other is not None
        }
        missing = self._engine.models.starts[key].missing_labels
        return ModelFigures(
            key == champion, tally.count, *ours, class_figures(tally), differences, missing
        )


def _overall(tally: Tally) -> tuple[float | None, float | None, float | None]:
    return tally.accuracy, tally.log_loss, tally.mean_cost
