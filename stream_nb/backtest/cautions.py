"""Watches a backtest for what makes its figures misleading, and says so in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from stream_nb.backtest.display import plural
from stream_nb.backtest.protocol.options import Protocol
from stream_nb.engine import dissent, reports, reviews
from stream_nb.engine.join import clock
from stream_nb.engine.join.misses import EVENTS_PUSHED_OUT, advice
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.results import Result
from stream_nb.errors import listed, quoted
from stream_nb.events.columns import EventColumns
from stream_nb.model.layout import resized
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.model import REST
from stream_nb.sources.infer.labels import label_warnings

_TELLING_RUN = 10  # labels of one class in a row


class Cautions:
    def __init__(self, settings: Settings, protocol: Protocol) -> None:
        self._settings = settings
        self._window = seconds(settings.labels.window) if protocol.delay else None
        self._saw_only_mistakes, self._reviews = False, reviews.ReviewWatch()
        self._first_time: float | None = None
        self._last_time: float | None = None
        self._support = np.zeros(0, np.int64)
        self._latest_label = -1
        self._runs = self._past_window = self._unmatched = 0
        self._refuted: clock.Refuted | None = None
        self._jump_back: list[tuple[float, float]] = []
        self._label_refused = self._scored = False
        self.verdicts: Counter[tuple[str, str]] = Counter()  # by source
        self._misses: dict[str, str] = {}  # by cause, the first detail

    def read(self, events: EventColumns) -> None:
        """A batch's two ends are enough to tell a log that runs backwards."""
        for place in (0, -1):
            if events.features[place] and not np.isnan(time := float(events.times[place])):
                self._first_time = time if self._first_time is None else self._first_time
                self._last_time = time

    def add(self, result: Result) -> None:
        truths, width = result.outcomes.rows["truth"], len(result.outcomes.classes)
        if len(truths):
            self._runs += int(np.count_nonzero(np.diff(truths, prepend=self._latest_label)))
            self._latest_label = int(truths[-1])
            self._support = resized(self._support, width) + np.bincount(truths, minlength=width)
        self._scored |= bool(len(truths) or len(result.answer.revisions.after.standing))
        self._saw_only_mistakes |= result.saw_only_mistakes
        self._reviews.add(result)
        self.verdicts += dissent.verdicts(result)
        self._label_refused |= any(bad.reason == "bad_label" for bad in result.plan.rejections)
        for cause, detail in result.plan.misses:
            self._misses.setdefault(cause, detail)
        if refuted := result.plan.refuted:
            earlier = self._refuted.events if self._refuted else 0
            self._refuted = (self._refuted or refuted)._replace(events=earlier + refuted.events)
        self._jump_back = self._jump_back or [jump for jump in result.plan.jumps if jump[0] < 0][:1]
        self._unmatched += result.plan.losses.labels
        if self._window is not None:
            self._past_window += int(np.count_nonzero(result.plan.delays > self._window))

    def warnings(self, classes: Sequence[str], partition: PartitionState) -> Iterator[str]:
        waiting = partition.store.early_labels
        yield from self._of_label_field(len(classes), waiting)
        yield from self._of_order()
        yield from self._of_clock(partition)
        for cause, detail in self._misses.items():
            # Events that no label came for were no loss.
            if cause != EVENTS_PUSHED_OUT or self._unmatched + waiting:
                yield advice(cause, detail)
        yield from label_warnings(classes)
        yield from self._of_decisions(classes)
        yield from self._of_selection()
        if self._past_window:
            yield (
                f"{plural(self._past_window, 'label')} came later than labels.window "
                f"({self._settings.labels.window}); they count here, but not in a worker"
            )
        if unmatched := self._unmatched + waiting:
            yield (
                f"{plural(unmatched, 'label')} met no event with the same id, and went unused; "
                "check events.id, or raise labels.window or labels.max_disk_bytes"
            )

    def _of_label_field(self, classes: int, waiting: int) -> Iterator[str]:
        label = quoted(self._settings.events.label)
        if self._label_refused and classes >= self._settings.model.max_classes:
            yield (
                f"{label} has more values than model.max_classes ({classes:,}), so it may be the "
                "wrong column for the label; check events.label, or raise the cap"
            )
        elif self._settings.labels.given == "mistakes" and classes and not self._scored:
            yield (
                "no label was scored, since reported mistakes are no fair sample; "
                "set labels.confirm_after or audit.share to get figures"
            )
        elif not (self._scored or self._unmatched or waiting):
            yield (
                "no label was scored; if the log has labels, check that events.label "
                f"({label}) names their field"
            )

    def _of_order(self) -> Iterator[str]:
        backwards = (self._last_time or 0) < (self._first_time or 0)
        if backwards and self._settings.source.order is None:
            yield (
                "the log ends at an earlier time than it starts, so the model may have learned "
                'from the future; set source.order = "time", or "stored" to keep this order'
            )
        long_runs = np.count_nonzero(self._support >= _TELLING_RUN)
        if long_runs > 1 and self._runs == np.count_nonzero(self._support):
            yield (
                "the log is sorted by label, so these figures say little about a live stream; "
                "put it in time order, or shuffle it with --shuffle"
            )

    def _of_clock(self, partition: PartitionState) -> Iterator[str]:
        if self._refuted:
            yield clock.refutation(self._refuted)
        yield from (clock.announcement(*jump) for jump in self._jump_back)
        if doubted := clock.in_doubt(partition.clock):
            yield (
                f"the log ends with {plural(doubted, 'event')} dated far ahead of the stream's "
                "clock, too few to move it, so they counted at the clock's time"
            )

    def _of_decisions(self, classes: Sequence[str]) -> Iterator[str]:
        decision = self._settings.decision
        costed = {name for costs in decision.loss.values() for name in costs}
        if unknown := sorted(costed - {*classes}):
            yield f"decision.loss has costs for {listed(unknown)}, which no label names"
        if decision.thresholds and decision.rule != "threshold":
            yield f'decision.thresholds has no effect, since decision.rule is "{decision.rule}"'
        elif unknown := sorted({*decision.thresholds} - {*classes, REST}):
            yield f"decision.thresholds names {listed(unknown)}, which no label names"
        actions = {*(decision.loss if decision.rule == "risk" else classes), decision.otherwise}
        if unknown := sorted({*self._settings.audit.always} - actions):
            yield (
                f"audit.always names {listed(unknown)}, which is no action; "
                "check it against decision.otherwise and decision.loss"
            )

    def _of_selection(self) -> Iterator[str]:
        labels = self._settings.labels
        for source, own in dissent.dissenting(self.verdicts).items():
            yield own.warning(source)
        if self._saw_only_mistakes:
            yield reports.NOTICED
        if self._reviews.sees_only_reviews:
            yield reviews.NOTICED
        if labels.confirm_after and self._last_time is None:
            yield (
                "labels.confirm_after is a duration, but the events have no time, so no "
                "prediction was confirmed; name the time field in events.time"
            )
