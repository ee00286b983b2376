"""What a worker has done and how it stands: the figures behind its metrics, probes and log lines.

The worker's thread writes and a scrape reads, under one lock. No figure refers to the live model.
"""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from numpy.typing import ArrayLike

from stream_nb.compiled import Array
from stream_nb.engine import dissent, reports, reviews
from stream_nb.engine.engine import Engine
from stream_nb.engine.join import clock
from stream_nb.engine.join.misses import advice
from stream_nb.engine.results import Result
from stream_nb.engine.store.cleaning import LIVE_SHARE
from stream_nb.engine.store.retention import KEPT
from stream_nb.metrics.drift import DriftDetector
from stream_nb.metrics.estimates import ACCURACY
from stream_nb.metrics.tally import Tally
from stream_nb.metrics.tenants import TenantTally
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.worker.monitoring.automation import AutomationWatch
from stream_nb.worker.monitoring.comparison import Comparison, Windows
from stream_nb.worker.monitoring.decisions import DecisionWatch
from stream_nb.worker.monitoring.fields import FieldWatch
from stream_nb.worker.monitoring.quality import Changes
from stream_nb.worker.transaction import Transaction

log = logging.getLogger(__name__)

STUCK_SECONDS = 20
_LIVE_SECONDS = 120
_WARNING_SECONDS = 10
_LABELS_TO_KNOW_CLASSES = 20
_UNCONFIGURED_SOURCES = 20  # get a series of their own; later ones share one
_TENANT_LABELS = 200  # about so many of a tenant's latest make up its accuracy
_OTHER_SOURCES = "(other)"
_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_BUCKETS = {
    "commit_duration_seconds": _QUICK,
    "prediction_latency_seconds": (*_QUICK, 60, 600, 3600),
    "label_delay_seconds": (1, 10, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400),
    "log_loss": (0.01, 0.1, 0.7, 2.3, 4.6),
}


class Histogram:
    def __init__(self, edges: Sequence[float]) -> None:
        self.edges = np.array(edges, float)
        self.counts = np.zeros(len(edges) + 1)
        self.sum = 0.0

    def add(self, values: ArrayLike, weights: Array | None = None) -> None:
        values = np.asarray(values, float)
        if values.size:
            self.counts += np.bincount(self.edges.searchsorted(values), weights, len(self.counts))
            self.sum += float(values.sum() if weights is None else values @ weights)


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        self.counters: dict[str, Counter[str]] = defaultdict(Counter)  # by name, then label
        self.histograms = {name: Histogram(edges) for name, edges in _BUCKETS.items()}
        self.tally = Tally()  # by each event's first label
        self.revisions = Changes()
        self.comparison = Comparison()
        self.fields = FieldWatch()
        self.decisions = DecisionWatch(settings)
        self.automation = AutomationWatch(settings)
        self.tenants = TenantTally(_TENANT_LABELS)
        self._reviews = reviews.ReviewWatch()
        self.withheld = {"only_mistakes": False, "only_reviews": False}  # figures, by reason
        self.verdicts_by_source: Counter[tuple[str, str]] = Counter()
        self.windows = Windows(settings.metrics.window, [], "", -np.inf)
        self.labels_by_source: Counter[tuple[str, str]] = Counter()  # and result
        self._sources = {*settings.labels.rank, *settings.kafka.input}
        self._max_sources = len(self._sources) + _UNCONFIGURED_SOURCES
        self._warned_once: set[str] = set()
        self.learned: dict[str, int] = {}
        self.sizes: dict[str, tuple[int, int]] = {}  # each with its cap
        self.gauges: dict[str, float] = {}
        self.ready = False
        self.commits = 0
        self.fresh_at = self._beat = self._summarised_at = time.monotonic()
        self._drift = DriftDetector()
        self._cap_hits: Counter[str] = Counter()
        self._summarised: Counter[str] = Counter()
        self._warned_at: dict[str, float] = {}

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._beat

    @property
    def live(self) -> bool:
        return self.silent_seconds < _LIVE_SECONDS

    @property
    def stuck(self) -> bool:
        return self.silent_seconds >= STUCK_SECONDS

    @property
    def serving(self) -> bool:
        return self.ready and not self.stuck

    def beat(self) -> None:
        self._beat = time.monotonic()

    def rolling(self) -> Tally:
        return Tally(self.windows.served(time.time()))

    def count(self, name: str, label: str = "", amount: int = 1) -> None:
        with self.lock:
            self.counters[name][label] += amount

    def restored(self, engine: Engine, duration: float) -> None:
        self._cap_hits = engine.model.cap_hits()
        self.observe(engine)
        with self.lock:
            self.gauges["restore_duration_seconds"] = duration
        self._show_windows(engine)
        self.fresh_at, self.ready = time.monotonic(), True

    def observe(self, engine: Engine) -> None:
        classes, labels = engine.model.classes, self.settings.labels
        stores = [partition.store for partition in engine.partitions.values()]
        # As much as this worker could hold now: the group's room, less what the others use.
        others = (size for n, size in engine.sizes_elsewhere.items() if n not in engine.partitions)
        held, room = sum(store.size for store in stores), int(LIVE_SHARE * labels.max_disk_bytes)
        memory = sum(store.memory_bytes for store in stores)
        with self.lock:
            self.learned = dict(zip(classes.names, classes.labels.tolist(), strict=True))
            self.sizes = engine.model.sizes() | {
                "remembered_bytes": (memory, int(labels.max_bytes)),
                "disk_bytes": (held, max(room - sum(others), held)),
            }
            self.comparison.observe(engine)
            self.fields.observe(engine.model.fields)
            self.gauges["assigned_partitions"] = len(stores)
            self.gauges["remembered_events"] = sum(map(len, stores))
            self.gauges["kept_events"] = sum(int(store.counts[KEPT]) for store in stores)
            self.gauges["waiting_labels"] = sum(store.early_labels for store in stores)
        if classes.labels.sum() >= _LABELS_TO_KNOW_CLASSES and (warning := classes.unused_merges):
            self.warn_once([warning])

    def committed(self, transaction: Transaction, engine: Engine, duration: float) -> None:
        hits, before = engine.model.cap_hits(), self._cap_hits
        self._cap_hits = hits
        with self.lock:  # so that no scrape sees half of a commit
            self.observe(engine)
            for result, _ in transaction.results:
                self._reviews.add(result)
            self._show_windows(engine)
            self.commits += 1
            self.counters["cap_hits"].update(hits - before)
            self.histograms["commit_duration_seconds"].add([duration])
            self._add_input(transaction)
            for result, answered in transaction.results:
                self._add_predictions(result, answered)
                self._add_labels(result)
                self._add_quality(result)
                self.comparison.add(result)
                for _, scores in result.answer.scored.parts:
                    self.fields.add(scores.work)

    def _show_windows(self, engine: Engine) -> None:
        mistakes, reviewed = (
            reports.sees_only_mistakes(engine.model, self.settings),
            self._reviews.sees_only_reviews,
        )
        self.warn_once([reports.NOTICED] * mistakes + [reviews.NOTICED] * reviewed)
        self.withheld = {"only_mistakes": mistakes, "only_reviews": reviewed}
        self.windows = Windows.of(engine)._replace(are_fair=not (mistakes or reviewed))

    def tick(self, lag: int) -> None:
        with self.lock:
            self.gauges["lag_records"] = lag
        elapsed = time.monotonic() - self._summarised_at
        if elapsed >= seconds(self.settings.log.summary_every):
            self._summarise(lag, elapsed)

    def _add_input(self, transaction: Transaction) -> None:
        self.counters["events"].update(
            {kind.name.lower(): n for kind, n in transaction.kinds.items()}
        )
        if rejections := transaction.rejections:
            self.counters["dead_letters"].update(rejection.reason for rejection in rejections)
            more = f" and {len(rejections) - 1} more" if len(rejections) > 1 else ""
            topic = self.settings.kafka.dead_letters
            self.warn("dead_letters", f"{rejections[0]}; sent to {topic}{more}")

    def _add_predictions(self, result: Result, answered: Array) -> None:
        if not len(answered):
            return
        predictions, now = result.predictions, time.time()
        classes, actions = predictions.count(answered)
        self.decisions.expected.merge(predictions.expectations(answered))
        self.automation.add_predictions(predictions, answered)
        self.counters["predictions"].update({**classes, "": len(answered) - classes.total()})
        self.counters["decisions"].update(actions)
        sent = result.plan.events.timestamps[predictions.inputs[answered]]
        self.histograms["prediction_latency_seconds"].add(np.fmax(now - sent, 0))

    def _add_labels(self, result: Result) -> None:
        plan, counters, losses = result.plan, self.counters, result.plan.losses
        counters["labels"].update(result.labels)
        for (source, outcome), count in plan.labels.items():
            self.labels_by_source[self._series_of(source), outcome] += count
        counters["unmatched_labels"][""] += losses.labels
        counters["expired_events"][""] += losses.events
        pushed_out = losses.events_pushed_out + losses.labels_pushed_out + losses.kept_pushed_out
        counters["cap_hits"]["disk_bytes"] += pushed_out
        if plan.refuted:
            counters["doubted_times"][""] += plan.refuted.events
            self.warn("clock", f"partition {plan.partition}: {clock.refutation(plan.refuted)}")
        for jump in plan.jumps:
            self.warn("jump", f"partition {plan.partition}: {clock.announcement(*jump)}")
        self.histograms["label_delay_seconds"].add(plan.delays)
        for (cause, detail), count in plan.misses.items():
            counters["join_misses"][cause] += count
            self.warn(cause, advice(cause, detail))

    def _series_of(self, source: str) -> str:
        if len(self._sources) < self._max_sources:
            self._sources.add(source)
        return source if source in self._sources else _OTHER_SOURCES

    def _add_quality(self, result: Result) -> None:
        run = result.answer
        self.revisions.revise(run.revisions)
        if result.plan.purged and not result.plan.purged[0]:
            self.tenants.forget(result.plan.purged[1])
        self.decisions.add(result)
        self.automation.add_labels(run)
        for (source, verdict), count in dissent.verdicts(result).items():
            self.verdicts_by_source[self._series_of(source), verdict] += count
        if not result.outcomes:
            return
        self.tally.add(result.outcomes)
        if run.model.has_tenants:
            self.tenants.add(run.model.tenants.names, run.tenants, run.outcomes)
        losses, weights = result.outcomes.log_losses, result.outcomes.rows["weight"]
        self.histograms["log_loss"].add(losses[~np.isnan(losses)], weights[~np.isnan(losses)])
        for drift in self._drift.watch(result.outcomes) if self.windows.are_fair else ():
            self.counters["drifts"][""] += 1
            before, after = 100 * drift.error_before, 100 * drift.error_after
            log.warning("drift: the served error rate rose from %.1f%% to %.1f%%", before, after)

    def warn_once(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self._warned_once:
                self._warned_once.add(message)
                log.warning("%s", message)

    def warn(self, subject: str, message: str) -> None:
        """At most one line on a subject every few seconds."""
        now = time.monotonic()
        if now - self._warned_at.get(subject, -np.inf) >= _WARNING_SECONDS:
            self._warned_at[subject] = now
            log.warning("%s", message)

    def _summarise(self, lag: int, elapsed: float) -> None:
        with self.lock:
            names = "events", "predictions", "dead_letters"
            totals = Counter({name: self.counters[name].total() for name in names})
            estimate = self.decisions.estimate(ACCURACY)
        new = totals - self._summarised
        self._summarised, self._summarised_at = totals, time.monotonic()
        rolling, quality = self.rolling(), "no outcomes"
        if estimate:
            quality = "estimated accuracy {:.1%} ({:.1%} to {:.1%})".format(*astuple(estimate))
        elif rolling.count:
            quality = f"accuracy {rolling.accuracy:.1%} on {rolling.count}"
        log.info(
            "%d events (%.0f a second), %d predictions, %d dead letters; lag %d; "
            "%d labels in the model; %s",
            *(new["events"], new["events"] / elapsed, new["predictions"], new["dead_letters"], lag),
            sum(self.learned.values()),
            quality,
        )
