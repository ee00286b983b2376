"""What each of a worker's models made of the labels, beside the model that answers."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.engine import Engine, Result
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.window import Window, merged
from stream_nb.worker.monitoring.pairing import MEASURES, SUMS, differences, on_same_labels
from stream_nb.worker.monitoring.quality import CHANGES, Changes


class Comparison:
    """By the models' names. A model that runs alone is only counted, which costs nothing."""

    def __init__(self) -> None:
        self.champion = ""
        self.digests: dict[str, str] = {}
        self.classes: dict[str, list[str]] = {}
        self.labels: Counter[str] = Counter()  # that each was judged on, whatever the others were
        self.outcomes: dict[str, Changes] = {}
        # By a challenger and the model that answers, then by CHANGES, MEASURES and SUMS.
        self.differences: dict[tuple[str, str], Array] = {}

    def observe(self, engine: Engine) -> None:
        """A model's series start at 0 when it comes, and end when it goes."""
        models, names = engine.models, engine.models.names
        self.champion = names[engine.champion]
        self.digests = {name: models.digests[key] for key, name in names.items()}
        compared = names if len(names) > 1 else {}
        self.classes = {name: list(models[key].classes.names) for key, name in compared.items()}
        self.outcomes = {name: self.outcomes.get(name) or Changes() for name in self.classes}
        pairs = [(name, self.champion) for name in self.classes if name != self.champion]
        shape = len(CHANGES), len(MEASURES), len(SUMS)
        self.differences = {pair: self.differences.get(pair, np.zeros(shape)) for pair in pairs}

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
        for (name, versus), sums in self.differences.items():
            change = sign * differences(shared[name], shared[versus])
            sums += np.maximum([change, -change], 0)


class Windows(NamedTuple):
    """The latest outcomes as they stood at a commit, so a scrape can read them without the lock."""

    size: float | str
    partitions: list[dict[str, Window]]  # each by model
    champion: str
    clock: float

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
        windows = (by_model[self.champion] for by_model in self.partitions)
        return merged(self.size, windows).outcomes(self.clock, now)

    def compared(self, now: float) -> dict[str, Outcomes]:
        """Each model's outcomes on the same labels, row by row. Empty for a model alone."""
        shared: dict[str, list[Window]] = {}
        for by_model in self.partitions:
            if len(by_model) > 1:
                held = on_same_labels({name: window.held() for name, window in by_model.items()})
                for name, outcomes in held.items():
                    shared.setdefault(name, []).append(Window(self.size))
                    shared[name][-1].add(outcomes)
        return {
            name: merged(self.size, windows).outcomes(self.clock, now)
            for name, windows in shared.items()
        }
