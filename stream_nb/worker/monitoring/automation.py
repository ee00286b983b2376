"""Counts what is decided without a person: under the rule in force, and at a few thresholds."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from stream_nb.compiled import Array
from stream_nb.engine.automation import Trade
from stream_nb.engine.predictions import Predictions
from stream_nb.engine.results import Run
from stream_nb.engine.sampling import Sampling
from stream_nb.metrics.estimates import Sample
from stream_nb.settings import Settings
from stream_nb.worker.monitoring.exposition import Series, counter, counters
from stream_nb.worker.monitoring.quality import CHANGES

_THRESHOLDS = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)
_COLUMNS = ("current", *map(str, _THRESHOLDS))


class AutomationWatch:
    """For the model that answers. A counter cannot fall, so a revision is added and removed."""

    def __init__(self, settings: Settings) -> None:
        decision = settings.of_model(settings.predictions.model).decision
        self._trade = trade = Trade(decision, _THRESHOLDS)
        self._sampling = Sampling(settings)
        self._decisions = trade.no_decisions()
        self._added, self._removed = trade.no_labels(), trade.no_labels()

    def add_predictions(self, predictions: Predictions, answered: Array) -> None:
        self._decisions += self._trade.decisions(predictions, answered)

    def add_labels(self, run: Run) -> None:
        self._added += self._trade.labels(run.outcomes)
        if len(run.revisions.after):
            self._added += self._trade.labels(run.revisions.after)
            self._removed += self._trade.labels(run.revisions.before)

    def metrics(self, classes: list[str]) -> Iterator[Metric]:
        yield counter(
            "automatic_decisions",
            "Emitted predictions that need no person: by the current rule, and at each threshold.",
            dict(zip(_COLUMNS, self._decisions.tolist(), strict=True)),
            "threshold",
        )
        yield counters(
            "scored_automatic_decisions",
            "Such decisions with a standing label, right or wrong: added less removed.",
            ["change", "threshold", "result"],
            self._scored(classes),
        )

    def _scored(self, classes: list[str]) -> Series:
        """Leaves out a column if some of its decisions can never get a fair label."""
        sampling = self._sampling
        rule_is_fair = all(map(sampling.inclusion, self._trade.automatic_actions(classes)))
        for change, sums in zip(CHANGES, (self._added, self._removed), strict=True):
            for column, terms in zip(_COLUMNS, sums.T.tolist(), strict=True):
                if rule_is_fair if column == _COLUMNS[0] else sampling.reaches_all:
                    sample = Sample(*terms)
                    yield [change, column, "right"], sample.hits
                    yield [change, column, "wrong"], sample.misses
