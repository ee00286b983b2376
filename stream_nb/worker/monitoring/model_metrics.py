"""The series with a `model` label, which compare a worker's models."""

from collections.abc import Iterator, Mapping
from itertools import product

from prometheus_client.core import Metric

from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.paired import OVERALL, Blocks, Measure
from stream_nb.metrics.tally import Tally
from stream_nb.worker.monitoring.comparison import SUMS, Comparison
from stream_nb.worker.monitoring.exposition import counter, counters, gauge, gauges
from stream_nb.worker.monitoring.quality import CHANGES

_LEAST_LABELS = 100  # for an interval


def totals(comparison: Comparison) -> Iterator[Metric]:
    yield gauges(
        "model_answering",
        "1 for the model that answers, and 0 for the others.",
        ["model", "digest"],
        ((labels, labels[0] == comparison.champion) for labels in comparison.digests.items()),
    )
    labels = {name: comparison.labels[name] for name in comparison.digests}
    yield counter("model_labels", "Labels held against each model's predictions.", labels, "model")
    text = "Labels that the model before it had, and it has not learned in full."
    yield gauge("model_missing_labels", text, comparison.missing_labels, "model")
    yield counters(
        "model_outcomes",
        "Each model's sums over the labels that all were judged on: added less removed.",
        ["model", "change", "figure", "class"],
        (
            ([name, *labels], value)
            for name, changes in comparison.outcomes.items()
            for labels, value in changes.sums(comparison.classes[name])
        ),
    )
    cells = list(product(CHANGES, map(str, OVERALL), SUMS))
    yield counters(
        "model_differences",
        "Sums of a model's differences from the one that answers: added less removed.",
        ["model", "versus", "change", "measure", "figure"],
        (
            ([*pair, *cell], value)
            for pair, differences in comparison.differences.items()
            for cell, value in zip(cells, differences.sums.ravel().tolist(), strict=True)
        ),
    )


def rolling(compared: Mapping[str, Outcomes], champion: str) -> Iterator[Metric]:
    tallies = {name: Tally(outcomes) for name, outcomes in compared.items()}
    for figure in ("precision", "recall"):
        yield gauges(
            f"model_rolling_{figure}_ratio",
            f"Each model's {figure} on the window's shared labels.",
            ["model", "class"],
            (
                ([model, name], getattr(counts, figure))
                for model, tally in tallies.items()
                for name, counts in tally.classes.items()
            ),
        )
    for name, text, attribute in (
        ("accuracy_ratio", "accuracy on", "accuracy"),
        ("log_loss", "mean log loss on", "log_loss"),
        ("cost", "mean realised cost on", "mean_cost"),
        ("support_labels", "count of", "count"),
    ):
        values = {model: getattr(tally, attribute) for model, tally in tallies.items()}
        text = f"Each model's {text} the window's shared labels."
        yield gauge(f"model_rolling_{name}", text, values, "model")
    yield gauges(
        "model_rolling_difference",
        "A model's mean difference from the one that answers, with its 95% interval.",
        ["model", "versus", "measure", "estimate"],
        (
            ([name, champion, str(measure), bound], value)
            for name, outcomes in compared.items()
            for measure in (OVERALL if name != champion else ())
            for bound, value in _difference(measure, outcomes, compared[champion]).items()
        ),
    )


def _difference(measure: Measure, ours: Outcomes, theirs: Outcomes) -> dict[str, float]:
    """Returns the difference and its interval, as far as they have support."""
    blocks, others = Blocks(measure), Blocks(measure)
    blocks.add_outcomes(ours)
    others.add_outcomes(theirs)
    if (value := blocks.less(others)) is None:
        return {}
    interval = blocks.interval(others) if len(ours) >= _LEAST_LABELS else None
    return {"value": value, **dict(zip(("low", "high"), interval or (), strict=False))}
