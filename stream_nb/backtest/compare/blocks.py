"""Sums a backtest's outcomes by block, so that two backtests of one log can be compared."""

import zlib

import numpy as np

from stream_nb.engine.results import Result, Run
from stream_nb.metrics.paired import Blocks, Measure


class LogBlocks(Blocks):
    def __init__(self, measure: Measure) -> None:
        super().__init__(measure)
        self._first_outcome: int | None = None
        self._lines = 0  # a checksum of the scored labels' places

    def add(self, result: Result) -> None:
        self.add_run(result.answer)

    def add_run(self, run: Run) -> None:
        lines = np.array([event.record.offset for event in run.judged], np.int64)
        self._lines = zlib.crc32(lines.tobytes(), self._lines)
        if self._first_outcome is None:
            self._first_outcome = run.plan.first_outcome
        self.add_outcomes(run.outcomes)
        before, after, _ = run.revisions.since(self._first_outcome)
        for sign, outcomes in ((1, after.standing), (-1, before.standing)):
            self.revise(outcomes, outcomes.rows["number"] - self._first_outcome, sign)

    def pairs_with(self, other: Blocks) -> bool:
        same_lines = isinstance(other, LogBlocks) and self._lines == other._lines
        return same_lines and super().pairs_with(other)
