"""A worker's Prometheus series. Every label is from a closed set, or bounded by a cap."""

import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from prometheus_client.core import HistogramMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_nb.engine.dissent import VERDICTS
from stream_nb.engine.join.layout import LABEL_RESULTS
from stream_nb.engine.join.misses import CAUSES
from stream_nb.engine.sampling import Sampling
from stream_nb.events.event import Kind
from stream_nb.metrics.tally import ratio
from stream_nb.records import REASONS
from stream_nb.worker.monitoring import model_metrics
from stream_nb.worker.monitoring.corrections import CorrectionFilter
from stream_nb.worker.monitoring.exposition import PREFIX, counter, counters, gauge, gauges
from stream_nb.worker.monitoring.monitor import Monitor
from stream_nb.worker.monitoring.quality import BINS

_WORST_TENANTS, _LEAST_TENANT_LABELS = 20, 20


_CAPS = (
    "vocabulary",
    "category_values",
    "pairs",
    "fields",
    "classes",
    "tokens",
    "disk_bytes",
)
_KINDS = tuple(kind.name.lower() for kind in Kind)

# name: its label, the label's values, and its help
_COUNTERS = {
    "events": ("kind", _KINDS, "Events read, by kind."),
    "dead_letters": ("reason", REASONS, "Records sent to the dead-letter topic."),
    "labels": ("result", LABEL_RESULTS, "Labels and withdrawals, by what became of them."),
    "join_misses": ("cause", CAUSES, "Signs that labels miss their events, by cause."),
    "cap_hits": ("part", _CAPS, "Things pruned, dropped, refused or cut short at a cap."),
    "snapshots": ("kind", ("model", "partition"), "Snapshots written."),
    "unmatched_labels": ("", ("",), "Labels that waited for their event in vain."),
    "expired_events": ("", ("",), "Predicted events that were forgotten without a label."),
    "doubted_times": (
        "",
        ("",),
        "Events dated far ahead, whose times the stream did not bear out.",
    ),
    "disk_faults": ("", ("",), "Times that a local file was damaged, or could not be written."),
    "drifts": ("", ("",), "Times that the served error rate was found to have risen."),
    "commit_failures": ("", ("",), "Times that serving failed, and the state was restored."),
    "rebalances": ("", ("",), "Times that a rebalance ended this worker's assignment."),
}
_GAUGES = {
    "lag_records": "Records not yet committed, over this worker's partitions.",
    "assigned_partitions": "Partition numbers that this worker owns.",
    "remembered_events": "Ids that this worker remembers.",
    "kept_events": "Labelled events that this worker keeps.",
    "waiting_labels": "Labels that are waiting for their event.",
    "restore_duration_seconds": "How long the latest restore took.",
}
_HISTOGRAMS = {
    "commit_duration_seconds": "Time to commit one batch.",
    "prediction_latency_seconds": "From a record's timestamp to the commit of its prediction.",
    "label_delay_seconds": "From an event's time to the time of its label, when joined by id.",
    "log_loss": "Minus the log of the probability that was served for the true class.",
}

_CHANGE_LABELS = ["change", "figure", "class", "bin"]


class WorkerCollector(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._version = version("stream-nb")
        self._corrections = CorrectionFilter()

    def collect(self) -> Iterable[Metric]:
        monitor, windows = self._monitor, self._monitor.windows
        metrics = list(self._rolling())
        metrics += model_metrics.rolling(windows.compared(time.time()), windows.champion)
        with monitor.lock:
            metrics += [*self._quality(), *self._fields(), *self._flow(), *self._state()]
            metrics += model_metrics.totals(monitor.comparison)
            self._corrections.apply(metrics, len(monitor.learned), time.monotonic())
        return metrics

    def _rolling(self) -> Iterator[Metric]:
        tally = self._monitor.rolling()
        classes = tally.classes
        for figure in ("precision", "recall", "f1"):
            values = {name: getattr(counts, figure) for name, counts in classes.items()}
            yield gauge(f"rolling_{figure}_ratio", f"The window's {figure}.", values, "class")
        support = {name: tally.labels[name] for name in classes}
        yield gauge("rolling_support_labels", "Labels in the window.", support, "class")
        for name, text, value in (
            ("accuracy_ratio", "accuracy", tally.accuracy),
            ("log_loss", "mean log loss", tally.log_loss),
            ("calibration_error_ratio", "expected calibration error", tally.calibration_error),
            ("cost", "mean realised cost", tally.mean_cost),
        ):
            yield gauge(f"rolling_{name}", f"The window's {text}.", {"": value})

    def _quality(self) -> Iterator[Metric]:
        monitor = self._monitor
        tally, zeros = monitor.tally, dict.fromkeys(monitor.learned, 0)
        classes = tally.classes
        for name, figure, text in (
            ("correct_predictions", "correct", "Served predictions that a label bore out."),
            ("scored_predictions", "predicted", "Served predictions with a label, by prediction."),
            ("scored_labels", "support", "Labels held against a prediction, by true class."),
        ):
            values = {name: getattr(counts, figure) for name, counts in classes.items()}
            yield counter(name, text, zeros | values, "class")
        emitted, decision = monitor.counters["predictions"], monitor.decisions.settings
        yield counter("predictions", "Predictions emitted.", zeros | +emitted, "class")
        actions = dict.fromkeys(monitor.decisions.actions(zeros), 0)
        decided = actions | monitor.counters["decisions"]
        yield counter("decisions", "Decisions emitted.", decided, "action")
        sampling = Sampling(monitor.settings)
        reasons = monitor.withheld | {
            "no_sample": sampling.is_selective and not sampling.reaches_all
        }
        text = "1 while, for this reason, the labels of served predictions give no figures."
        yield gauge("figures_withheld", text, reasons, "reason")
        coverage = ratio(monitor.counters["labels"]["joined"], emitted.total())
        yield gauge("label_coverage_ratio", "Joined labels per prediction.", {"": coverage})
        _, confidence, correct = (dict(zip(BINS, row, strict=True)) for row in tally.reliability)
        yield counter("confidence", "Summed confidence of scored predictions.", confidence, "bin")
        yield counter("confident_correct", "Correct predictions, by confidence.", correct, "bin")
        text = "What corrections and withdrawals added to, and removed from, the sums above."
        series = monitor.revisions.series(zeros)
        yield counters("revisions", text, _CHANGE_LABELS, series)
        yield from monitor.decisions.metrics(list(zeros))
        yield from monitor.automation.metrics(list(zeros))
        worst = monitor.tenants.worst_first(_LEAST_TENANT_LABELS, _WORST_TENANTS).items()
        text = "The accuracy on a tenant's latest labels, for the worst tenants of this worker."
        yield gauge("tenant_accuracy_ratio", text, {n: own.accuracy for n, own in worst}, "tenant")
        if decision.loss:
            text = "Realised cost of the served decisions."
            yield SummaryMetricFamily(f"{PREFIX}cost", text, tally.cost_count, tally.cost_sum)  # type: ignore[arg-type]

    def _fields(self) -> Iterator[Metric]:
        watch, labels = self._monitor.fields, ["field", "state"]
        text = "Scored events, by whether they had the field."
        yield counters("field_events", text, labels, watch.events())
        text = "The field's tokens or values in scored events, by whether the model knew them."
        yield counters("field_tokens", text, labels, watch.tokens())

    def _flow(self) -> Iterator[Metric]:
        for name, (label, values, text) in _COUNTERS.items():
            counts = self._monitor.counters[name]
            yield counter(name, text, {value: counts[value] for value in values}, label)
        kafka, ranked = self._monitor.settings.kafka, self._monitor.settings.labels.rank
        by_source = self._monitor.labels_by_source
        sources = dict.fromkeys([*ranked, *kafka.input, *(source for source, _ in by_source)])
        series = (
            ([source, result], by_source[source, result])
            for source in sources
            for result in LABEL_RESULTS
            if result != "misrouted"
        )
        text = "Labels and withdrawals, by who gave them and what became of them."
        yield counters("source_labels", text, ["source", "result"], series)
        verdicts = self._monitor.verdicts_by_source
        series = (([source, own], verdicts[source, own]) for source in sources for own in VERDICTS)
        text = "Labels of confident predictions, by who gave them and whether they agreed."
        yield counters("source_verdicts", text, ["source", "verdict"], series)
        for name, text in _HISTOGRAMS.items():
            histogram = self._monitor.histograms[name]
            edges = [*map(floatToGoString, histogram.edges), "+Inf"]
            buckets = list(zip(edges, histogram.counts.cumsum().tolist(), strict=True))
            yield HistogramMetricFamily(PREFIX + name, text, buckets, histogram.sum)

    def _state(self) -> Iterator[Metric]:
        monitor = self._monitor
        yield gauge("learned_events", "Labels in the served model.", monitor.learned, "class")
        for index, name in enumerate(("size", "cap")):
            values = {part: pair[index] for part, pair in monitor.sizes.items()}
            yield gauge(f"state_{name}", f"The {name} of each bounded part.", values, "part")
        for name, text in _GAUGES.items():
            yield gauge(name, text, {"": monitor.gauges.get(name)})
        text = "Since this worker last had all that the group had learned."
        yield gauge("model_staleness_seconds", text, {"": time.monotonic() - monitor.fresh_at})
        yield gauge("ready", "1 while restored and in the group.", {"": monitor.serving})
        kafka = monitor.settings.kafka
        labels = {"version": self._version, "client": kafka.client, "group": kafka.group}
        yield gauges("build_info", "What is running.", list(labels), [(list(labels.values()), 1)])
