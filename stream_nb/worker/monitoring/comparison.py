"""What each of a worker's models made of the labels, beside the model that answers."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_nb.engine.engine import Engine
from stream_nb.engine.results import Result
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.paired import OVERALL, on_same_labels
from stream_nb.metrics.window import Window, merged
from stream_nb.worker.monitoring.quality import CHANGES, Changes

SUMS = ("count", "sum", "squares")

_BLOCK_LABELS = 25


class Differences:
    """A challenger's figures less the champion's, as counters by CHANGES, OVERALL and SUMS.

    As in `Blocks`, neighbouring labels are not taken as independent: the squares are those of the
    sums of blocks.
    """

    def __init__(self) -> None:
        self.sums = np.zeros((len(CHANGES), len(OVERALL), len(SUMS)))
        self._labels, self._open = 0, np.zeros(len(OVERALL))  # the last block, so far

    def add(self, ours: Outcomes, theirs: Outcomes, sign: int) -> None:
        blocks = (self._labels + np.arange(len(ours))) // _BLOCK_LABELS
        self._labels = (self._labels + len(ours)) % _BLOCK_LABELS
        for number, measure in enumerate(OVERALL if len(ours) else ()):
            (our_parts, our_wholes), (parts, wholes) = measure.terms(ours), measure.terms(theirs)
            wholes = np.minimum(our_wholes, wholes)
            by_block = np.bincount(blocks, sign * (our_parts - parts) * (wholes > 0))
            total, before = by_block.sum(), self._open[number]
            by_block[0] += before
            change = np.array([sign * wholes.sum(), total, np.square(by_block).sum() - before**2])
            self.sums[:, number] += np.maximum([change, -change], 0)
            self._open[number] = by_block[-1] if self._labels else 0


class Comparison:
    """By the models' names. A model that runs alone is only counted, which costs nothing."""

    def __init__(self) -> None:
        self.champion = ""
        self.digests: dict[str, str] = {}
        self.classes: dict[str, list[str]] = {}
        self.labels: Counter[str] = Counter()  # that each was judged on, whatever the others were
        self.outcomes: dict[str, Changes] = {}
        self.missing_labels: dict[str, int] = {}
        self.differences: dict[tuple[str, str], Differences] = {}  # by challenger and champion

    def observe(self, engine: Engine) -> None:
        """A model's series start at 0 when it comes, and end when it goes."""
        models, names = engine.models, engine.models.names
        self.champion = names[engine.champion]
        self.digests = {name: models.digests[key] for key, name in names.items()}
        compared = names if len(names) > 1 else {}
        self.classes = {name: list(models[key].classes.names) for key, name in compared.items()}
        self.outcomes = {name: self.outcomes.get(name) or Changes() for name in self.classes}
        pairs = [(name, self.champion) for name in self.classes if name != self.champion]
        self.differences = {pair: self.differences.get(pair) or Differences() for pair in pairs}
        self.missing_labels = {
            name: models.starts[key].missing_labels for key, name in names.items()
        }

    def add(self, result: Result) -> None:
        runs = {run.name: run for run in result.runs.values()}
        self.labels.update({name: len(run.outcomes) for name, run in runs.items()})
        if self.differences and runs.keys() == self.outcomes.keys():
            self._count({name: run.outcomes for name, run in runs.items()}, 1)
            self._count({name: run.revisions.after for name, run in runs.items()}, 1)
            self._count({name: run.revisions.before for name, run in runs.items()}, -1)

    def _count(self, by_model: Mapping[str, Outcomes], sign: int) -> None:
        if not all(map(len, by_model.values())):
            return
        shared = on_same_labels(by_model)
        for name, changes in self.outcomes.items():
            changes.count(shared[name], sign)
        for (name, versus), differences in self.differences.items():
            differences.add(shared[name], shared[versus], sign)


class Windows(NamedTuple):
    """The latest outcomes as they stood at a commit, so a scrape can read them without the lock."""

    size: float | str
    partitions: list[dict[str, Window]]  # each by model
    champion: str
    clock: float
    are_fair: bool = True  # not while only mistakes or reviews get labels

    @classmethod
    def of(cls, engine: Engine) -> "Windows":
        names = engine.models.names
        return cls(
            engine.settings.metrics.window,
            [
                {name: partition.windows[key].copy() for key, name in names.items()}
                for partition in engine.partitions.values()
            ],
            names[engine.champion],
            max((partition.time for partition in engine.partitions.values()), default=-np.inf),
        )

    def served(self, now: float) -> Outcomes:
        windows = (by_model[self.champion] for by_model in self.partitions if self.are_fair)
        return merged(self.size, windows).outcomes(self.clock, now)

    def compared(self, now: float) -> dict[str, Outcomes]:
        """Each model's outcomes on the same labels, row by row. Empty for a model alone."""
        shared: dict[str, list[Window]] = {}
        for by_model in self.partitions:
            if len(by_model) > 1 and self.are_fair:
                held = on_same_labels({name: window.held() for name, window in by_model.items()})
                for name, outcomes in held.items():
                    shared.setdefault(name, []).append(Window(self.size))
                    shared[name][-1].add(outcomes)
        return {
            name: merged(self.size, windows).outcomes(self.clock, now)
            for name, windows in shared.items()
        }
