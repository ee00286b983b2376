"""One backtest: a log goes through the engine under a protocol, and is summed up."""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from stream_nb.backtest.baselines import Baselines
from stream_nb.backtest.cautions import Cautions
from stream_nb.backtest.compare.models import ModelComparison
from stream_nb.backtest.display import plural
from stream_nb.backtest.estimating import Estimator
from stream_nb.backtest.protocol.budget import Budget
from stream_nb.backtest.protocol.options import Protocol
from stream_nb.backtest.protocol.policy import Policy
from stream_nb.backtest.protocol.schedule import Schedule
from stream_nb.backtest.reading import EventReader, Notes, Tell, counted
from stream_nb.backtest.scorecard import Scorecard
from stream_nb.backtest.simulation import ErrorSplit
from stream_nb.backtest.summary import Summary, class_figures
from stream_nb.backtest.thresholds import Thresholds
from stream_nb.engine import dissent
from stream_nb.engine.engine import Engine
from stream_nb.engine.join import layout
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.results import Result
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.store.records import DEFERRED
from stream_nb.engine.store.retention import Retention
from stream_nb.engine.store.store import WAITING_LOG
from stream_nb.errors import InputError, listed, printable, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.columns import EventColumns
from stream_nb.events.event import Event
from stream_nb.metrics.tally import ratio
from stream_nb.records import Record, Rejection
from stream_nb.sources.batch import BATCH_RECORDS
from stream_nb.storage.disk import LocalDisk

Progress = Callable[[int, float | None], None]  # events so far, and the share done

_FEW_STEPS = 64  # such a batch is quickly summed up, and may hold the scores of very wide events


def _ignore(*arguments: object) -> None:
    pass


@dataclass(frozen=True)
class Listeners:
    tell: Tell = _ignore  # bad lines and warnings
    progress: Progress = _ignore
    predictions: Callable[[bytes], object] | None = None  # every batch's, as JSON lines
    results: Callable[[Result], None] = _ignore  # the batches that count towards the figures
    training: Callable[[Result], None] = _ignore  # the batches before a holdout
    explain: bool = False  # whether `results` needs explanations


def replay(
    names: Sequence[str],
    engine: Engine,
    protocol: Protocol,
    listeners: Listeners | None = None,
    precision: float | None = None,
) -> Summary:
    """The models learn as it goes. For a wanted `precision`, it also finds the thresholds."""
    scorecard = _scorecard(engine, protocol, precision)
    with closing(LocalDisk(engine.settings.worker.directory)) as disk:
        window, salt = engine.settings.metrics.window, secrets.randbits(63)
        engine.partitions[0] = PartitionState(0, window, disk=disk, salt=salt)
        return _Replay(names, engine, protocol, listeners or Listeners(), scorecard).run()


def _scorecard(engine: Engine, protocol: Protocol, precision: float | None) -> Scorecard:
    settings = engine.settings
    if settings.labels.confirm_after and (protocol.policy == "review" or protocol.label_share < 1):
        raise InputError(
            "labels.confirm_after takes every prediction without a label for right, but this "
            "backtest withholds the labels of wrong ones too; use --label-policy mistakes"
        )
    sampling = Sampling(settings, protocol.policy is not None)
    # Mistakes alone are no sample. With the confirmed predictions, they are all the labels.
    trusted = protocol.policy != "mistakes" or settings.labels.confirm_after is not None
    return Scorecard(
        engine.model.settings.decision,
        Estimator(sampling, trusted) if sampling.is_selective else None,
        Thresholds(precision, weighted=not sampling.under_policy) if precision else None,
    )


class _Replay:
    def __init__(
        self,
        names: Sequence[str],
        engine: Engine,
        protocol: Protocol,
        listeners: Listeners,
        scorecard: Scorecard,
    ) -> None:
        self._names, self._engine, self._protocol = names, engine, protocol
        self._model = model = engine.model
        self._listeners = listeners
        self._settings = settings = engine.settings
        self._can_answer = model.learned > 0 or bool(settings.classes)  # before the log's labels
        self._notes = Notes(listeners.tell)
        self._reader = EventReader(
            names,
            settings,
            self._notes,
            need_label=not self._can_answer,
            delay_column=protocol.delay_column,
        )
        self._reader.expect(model.vector_lengths)
        for each in engine.models.values():
            each.embedder.load()
        self._partition = engine.partition(0)
        self._schedule = Schedule(protocol, settings) if protocol.moves_labels else None
        if self._schedule:
            # A moved label must find its event however late it is. A warning tells the difference.
            engine.retention = Retention(math.inf, math.inf, math.inf)
        self._policy = Policy(protocol.policy, engine) if protocol.policy else None
        budget = protocol.budget
        self._budget = None if budget is None else Budget(budget, engine, protocol.seed)
        engine.models.under_policy = self._policy is not None
        self._comparison = ModelComparison(engine) if len(engine.models) > 1 else None
        self._baselines = Baselines(model.classes)
        self._scorecard = scorecard
        self._error_split = ErrorSplit(model)
        self._cautions = Cautions(model.settings, protocol)
        self._chores: list[Callable[[], object]] = []  # of the last batch; none reads a model
        self._first: Record | None = None
        self._held_out: int | None = None
        self._events = 0

    def run(self) -> Summary:
        batches = self._read()
        if self._protocol.holdout is None:
            for events in batches:
                self._take(events, learning=True, counts=True)
            self._deliver_the_rest(learning=True, counts=True)
        else:
            with counted(batches) as (total, again):
                self._check_usable(self._first is not None)
                self._held_out = self._protocol.held_out(total, self._can_answer)
                self._run_holdout(again, total - self._held_out, total)
        self._catch_up()
        if plan := self._engine.refit_ahead():  # for a model that is saved
            self._engine.run(plan)
        self._check_usable(self._events > 0)
        self._notes.sum_up()
        self._check_labelled()
        self._warn()
        return self._summary()

    def _read(self) -> Iterator[EventColumns]:
        read, weight = 0, 1 if self._protocol.holdout is None else 0.5
        for events in self._reader.batches():
            self._first = self._first or events.records[0]
            self._cautions.read(events)
            yield events
            read += len(events)
            share = self._reader.progress
            self._listeners.progress(read, share and share * weight)

    def _run_holdout(self, batches: Iterable[list[Event]], boundary: int, total: int) -> None:
        done = 0
        for events in batches:
            # A label is no event: it stays on the side of the event before it.
            places = [place for place, event in enumerate(events) if event.features is not None]
            cut = 0 if done > boundary else [*places[boundary - done :], len(events)][0]
            if cut and self._budget:
                self._events += cut
                self._budget.gather(events[:cut])
            elif cut:
                self._take(events[:cut], learning=True, counts=False)
            if done <= boundary < done + len(places):
                for event in self._budget.chosen() if self._budget else ():
                    self._deliver([event], learning=True, counts=False)
                # Labels still on their way come too late to be learned, and are not the holdout's.
                self._deliver_the_rest(learning=False, counts=False)
            if cut < len(events):
                self._take(events[cut:], learning=False, counts=True)
            done += len(places)
            self._listeners.progress(done, (1 + done / total) / 2)
        self._deliver_the_rest(learning=False, counts=True)

    def _take(self, events: Sequence[Event], *, learning: bool, counts: bool) -> None:
        self._events += len(events)
        # A holdout's labels teach nothing, so a policy has no say over them.
        if self._schedule and (learning or not self._policy):
            events, rejections = self._schedule.take(list(events))
            self._reject(rejections)
        self._deliver(events, learning, counts)

    def _deliver(self, events: Sequence[Event], learning: bool, counts: bool) -> None:
        for part in self._policy.parts(list(events)) if self._policy else [events]:
            if not learning:
                part = list(part)  # without the columns, which would no longer be true
                for event in part:
                    event.learn = False
            for batch in self._engine.batches(part, 0, explain=counts and self._listeners.explain):
                self._process(self._engine.join(batch), learning, counts)

    def _deliver_the_rest(self, *, learning: bool, counts: bool) -> None:
        while self._schedule and (labels := self._schedule.release(limit=BATCH_RECORDS)):
            self._deliver(labels, learning, counts)
        if self._schedule and self._settings.labels.confirm_after:
            # For the truth, the reported mistakes whose time is not up yet are judged too.
            for table in self._partition.store.tables(WAITING_LOG):
                (rows,) = np.nonzero(
                    (table.rows["outcome"] == DEFERRED) & (table.rows["label"] >= 0)
                )
                if len(rows):
                    self._process(
                        self._engine.joiner(0).order(table, rows, layout.DUE), learning, counts
                    )

    def _reject(self, rejections: list[Rejection]) -> None:
        self._notes.reject(rejections)
        self._events -= len(rejections)

    def _process(self, plan: Plan, learning: bool, counts: bool) -> None:
        engine, plan.calibrates = self._engine, learning
        # The kernels leave the interpreter free, to finish the last batch and to read the next.
        runner = partial(self._reader.lookahead.beside, chore=self._catch_up)
        result = engine.run(plan, explain=counts and self._listeners.explain, runner=runner)
        guessed = self._baselines.follow(result)
        engine.remember(result)
        self._reject(plan.rejections)
        self._cautions.add(result)
        if self._policy:
            self._policy.follow(result)
        if write := self._listeners.predictions:
            lines = result.predictions.writer()
            self._chores.append(lambda: write(lines()))
        if counts:
            self._chores.append(partial(self._scorecard.add, result, guessed))
        if len(plan.tasks) < _FEW_STEPS or not self._reader.log.rereadable:
            self._catch_up()
        if counts:
            self._error_split.add(result)
            if self._comparison:
                self._comparison.add(result)
            self._listeners.results(result)
        else:
            self._listeners.training(result)

    def _catch_up(self) -> None:
        while self._chores:
            self._chores.pop(0)()

    def _check_usable(self, has_events: bool) -> None:
        if not has_events:
            self._notes.sum_up()
            fault = "no line is a usable event" if self._notes.bad_lines else "the log is empty"
            raise InputError(printable(f"{', '.join(self._names)}: {fault}"))

    def _check_labelled(self) -> None:
        if (
            not len(self._model.classes)
            and self._first
            and not self._partition.bookmarks.labels_by_source
            and "bad_label" not in self._notes.bad_lines
        ):
            fields = list(EventBuilder(self._settings).fields(self._first))
            raise InputError(
                f"no event has a label {quoted(self._settings.events.label)}, so nothing can be "
                f"learned; the fields at {printable(self._first.place)} are "
                f"{listed(fields)}; name the label with "
                "--set events.label=FIELD, or predict with a saved model by --model"
            )

    def _warn(self) -> None:
        warn = self._notes.warn
        if self._schedule and (delays := self._schedule.delays):
            delays.check()
            if delays.undelayed:
                warn(
                    f"{plural(delays.undelayed, 'label')} had no delay or no time, and came at once"
                )
        if warning := self._model.classes.unused_merges:
            warn(warning)
        for warning in self._cautions.warnings(self._model.classes.names, self._partition):
            warn(warning)

    def _summary(self) -> Summary:
        card, tally = self._scorecard, self._scorecard.tally
        classes, actions, estimator = class_figures(tally), card.actions, card.estimator
        return Summary(
            logs=list(map(printable, self._names)),
            protocol=self._protocol.in_words(self._held_out, self._settings.source.shuffle_seed),
            events=self._events,
            bad_lines=self._notes.bad_lines.total(),
            bad_lines_by_reason=dict(self._notes.bad_lines.most_common()),
            learned=self._model.learned,
            holdout=self._held_out,
            predictions=card.predictions,
            scored=tally.count,
            accuracy=tally.accuracy,
            log_loss=tally.log_loss,
            calibration_error=tally.calibration_error,
            classes=classes,
            confusion=card.confusion,
            unpredicted=card.unpredicted,
            baselines=card.baselines,
            label_coverage=ratio(tally.count, card.predictions),
            label_delay=card.label_delay,
            cost=tally.mean_cost,
            actions=actions,
            tenants=card.tenants.worst_first(),
            automation=card.automation.figures(),
            drifts=card.drifts,
            error_split=self._error_split.figures(),
            warnings=self._notes.warnings,
            expected_precision=card.expectations.classes.precision,
            estimates=estimator.estimates(list(classes), list(actions)) if estimator else None,
            thresholds=card.thresholds.advice() if card.thresholds else None,
            dissenting_sources=dissent.dissenting(self._cautions.verdicts),
            models=self._comparison.figures() if self._comparison else {},
        )
