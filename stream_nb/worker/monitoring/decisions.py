"""Actions and the audit: what was expected of the predictions, and what their labels showed.

All of it is sums, so a group's figures follow from its workers'. The Prometheus rules turn the
audit's sums into estimates.
"""

from collections.abc import Iterable, Iterator

from prometheus_client.core import Metric

from stream_nb.engine.results import Result, Run
from stream_nb.engine.sampling import Sampling
from stream_nb.metrics.estimates import (
    ACCURACY,
    ACTION_PRECISION,
    PRECISION,
    RECALL,
    Estimate,
    Sample,
    Samples,
)
from stream_nb.metrics.expectations import Chances, Expectations
from stream_nb.settings import Settings
from stream_nb.worker.monitoring.exposition import Series, counter, counters, gauge
from stream_nb.worker.monitoring.quality import CHANGES

# The result and the term of each of a sample's sums.
_TERMS = (
    ("", "labels"),
    *((result, term) for term in ("weight", "variance") for result in ("right", "wrong")),
)


class _Changes:
    """A counter cannot fall, so a revision is added and removed."""

    def __init__(self, of_all: bool) -> None:
        self.sides = self._added, self._removed = Samples(of_all), Samples(of_all)

    def add(self, run: Run) -> None:
        self._added.add(run.outcomes)
        if len(run.revisions.after):
            self._added.add(run.revisions.after.standing)
            self._removed.add(run.revisions.before.standing)

    def samples(self, figure: str, names: list[str]) -> Iterator[tuple[str, str, Sample]]:
        """Each with its change and its name. Known names start at 0."""
        for change, side in zip(CHANGES, self.sides, strict=True):
            for name, sample in (dict.fromkeys(names, Sample()) | side[figure]).items():
                yield change, name, sample


class DecisionWatch:
    """For the model that answers."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings.of_model(settings.predictions.model).decision
        self._audit, self._sampling = settings.audit, Sampling(settings)
        self._scored, self._audited = _Changes(of_all=True), _Changes(of_all=False)
        self.expected = Expectations()
        self.requested = self.arrived = 0

    def add(self, result: Result) -> None:
        run = result.answer
        if not self.settings.is_plain:
            self._scored.add(run)
        if self._audit.is_set:
            self._audited.add(run)
            self.requested += result.requested
            if run.outcomes.decided is not None:
                self.arrived += int(run.outcomes.decided["requested"].sum())

    def estimate(self, figure: str, name: str = "") -> Estimate | None:
        """From this worker's labels since it started."""
        added, removed = (each[figure].get(name, Sample()) for each in self._audited.sides)
        sample = Sample(*(more - less for more, less in zip(added, removed, strict=True)))
        return sample.estimate(self._sampling.inclusion(name if figure == ACTION_PRECISION else ""))

    def actions(self, classes: Iterable[str]) -> list[str]:
        names = self.settings.loss if self.settings.rule == "risk" else classes
        return list(dict.fromkeys([*names, *filter(None, [self.settings.otherwise])]))

    def metrics(self, classes: list[str]) -> Iterator[Metric]:
        actions = [] if self.settings.is_plain else self.actions(classes)
        for name, chances, known, label in (
            ("predictions", self.expected.classes, classes, "class"),
            ("decisions", self.expected.actions, [], "action"),
        ):
            text = f"Emitted {name} that should prove right, by their own probabilities."
            yield counter(f"expected_correct_{name}", text, _right(chances, known), label)
        yield counters(
            "scored_decisions",
            "Served decisions with a standing label, right or wrong: added less removed.",
            ["change", "action", "result"],
            (
                ([change, action, result], count)
                for change, action, sample in self._scored.samples(ACTION_PRECISION, actions)
                for result, count in (("right", sample.hits), ("wrong", sample.misses))
            ),
        )
        yield from self._of_audit(classes, actions)

    def _of_audit(self, classes: list[str], actions: list[str]) -> Iterator[Metric]:
        audited = self._audit.is_set
        labels = {"requested": self.requested, "arrived": self.arrived} if audited else {}
        yield counter("audit_labels", "Labels that the audit asked for.", labels, "state")
        chances = {each: self._sampling.inclusion(each) for each in ("", *actions) if audited}
        text = "The chance that a prediction is audited: at least, and with each action."
        yield gauge("audit_chance_ratio", text, chances, "action")
        yield counters(
            "audit_sums",
            "The sums behind the estimates, by inverse probability: added less removed.",
            ["change", "figure", "class", "action", "result", "term"],
            self._sums(classes, actions) if audited else (),
        )

    def _sums(self, classes: list[str], actions: list[str]) -> Series:
        known = {ACCURACY: [""], PRECISION: classes, RECALL: classes}
        for figure, names in (known | ({ACTION_PRECISION: actions} if actions else {})).items():
            for change, name, sample in self._audited.samples(figure, names):
                subject = ("", name) if figure == ACTION_PRECISION else (name, "")
                for term, value in zip(_TERMS, sample, strict=True):
                    yield [change, figure, *subject, *term], value


def _right(chances: Chances, known: list[str]) -> dict[str, float]:
    return dict.fromkeys(known, 0.0) | {name: float(each[0]) for name, each in chances.sums.items()}
