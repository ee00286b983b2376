"""Takes a batch of events in a straight line: join, score and learn, decide, evaluate, remember.

Each event is scored against exactly the labels before it, however the events are batched.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from stream_nb.engine import reports, sizing, tenants
from stream_nb.engine.evaluation import Evaluator
from stream_nb.engine.join import misses
from stream_nb.engine.join.clock import Limits
from stream_nb.engine.join.join import Join
from stream_nb.engine.join.layout import Rules
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.learning import Marks, Pass, Scored
from stream_nb.engine.models import Models, Numbering
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.predictions import Predictions
from stream_nb.engine.recalibration import Refits
from stream_nb.engine.results import Result, Run
from stream_nb.engine.room import Room
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.spans import chained
from stream_nb.engine.store.records import EARLY
from stream_nb.engine.store.retention import Retention
from stream_nb.errors import InputError
from stream_nb.events.columns import EventColumns
from stream_nb.events.event import Event
from stream_nb.model.forgetting import Clock
from stream_nb.model.model import KernelRunner, Model
from stream_nb.records import Rejection
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.named_models import DEFAULT

# A time that is wrong by this much does little harm, so it is believed at once.
_HARMLESS_HALF_LIVES = 4
_HARMLESS_SHARE_OF_WINDOW = 0.1


class Engine:
    """`model` is the one that answers. Without `models`, it is the only one."""

    def __init__(
        self, model: Model, models: Models | None = None, settings: Settings | None = None
    ) -> None:
        if models is None:
            models = Models(Numbering.of(model))
            models.add(DEFAULT, DEFAULT, model)
        self.models, self.settings = models, settings or model.settings
        self.set_champion(model)
        self.partitions: dict[int, PartitionState] = {}  # a driver may put in its own
        self.sizes_elsewhere: dict[int, int] = {}  # of the stores that other workers hold
        self.retention = Retention.of(self.settings)

    @property
    def room(self) -> Room:
        return Room(self.settings.labels, self.partitions, self.sizes_elsewhere)

    def set_champion(self, model: Model) -> None:
        self.model = model
        self.champion = next(key for key, each in self.models.items() if each is model)
        self.running_order = sorted(self.models, key=lambda key: key != self.champion)

    def partition(self, number: int) -> PartitionState:
        """One that the driver has not provided is made here, in memory alone."""
        if number not in self.partitions:
            self.partitions[number] = PartitionState(number, self.settings.metrics.window)
        return self.partitions[number]

    def process(
        self, events: Sequence[Event], partition: int = 0, *, now: float = 0, explain: bool = False
    ) -> Result:
        """`now` is the driver's time, which dates the outcomes."""
        return self.remember(self.run(self.join(events, partition), now=now, explain=explain))

    def predict(self, events: Sequence[Event], partition: int = 0) -> Result:
        """Answers events without remembering them. Only their own partition can believe a jump."""
        events, limits = EventColumns.of(events), self._limits()
        times = np.minimum(np.nan_to_num(events.times), limits.reference + limits.tolerance)
        return self.run(Plan.to_serve(partition, events, times))

    def join(self, events: Sequence[Event], partition: int = 0) -> Plan:
        """The plan must be run and remembered before the next one is made."""
        events = EventColumns.of(events)
        self._check_times(events, self.partition(partition))
        refused: list[Rejection] = []
        if self.model.has_tenants:
            events, refused = tenants.admitted(events, self.model)
        plan = self.joiner(partition).take(events, self._limits())
        plan.rejections += refused
        if len(self.partitions) > 1 and not self.settings.routes_by_id:
            self._look_elsewhere(plan)
        return plan

    def joiner(self, partition: int) -> Join:
        labels, numbering = self.settings.labels, self.models.numbering
        confirm_after = seconds(labels.confirm_after) if labels.confirm_after else 0.0
        editable = labels.same_id == "update"
        rules = Rules(partition, editable, bool(labels.rank), confirm_after, self.retention)
        serial = numbering.serials.get(partition, 0)
        return Join(self.partition(partition), rules, self.model, serial, numbering.tick)

    def run(
        self,
        plan: Plan,
        *,
        now: float = 0,
        explain: bool = False,
        runner: KernelRunner = operator.call,
    ) -> Result:
        explain = explain or self.settings.predictions.explain or plan.events.explains
        if self._encodes:
            plan.embed(self.models.embedded)
        sampling = Sampling(self.settings, self.models.under_policy)
        marks, runs = Marks(plan, sampling), {}
        refits = Refits(self.models, self.partitions, plan)
        if self._can_refit:
            refits.schedule(self.model.calibration.settled)
        for key in self.running_order:
            model, name, answers = self.models[key], self.models.names[key], key == self.champion
            scored = self._pass(key, plan, marks, refits, explain and answers, runner)
            predictions = Predictions(model, (name, self.models.digests[key]), plan, marks, scored)
            if answers:
                fresh = marks.rows[: marks.fresh]
                fresh["label"] = np.append(model.classes.keys, -1)[predictions.labels]
                chosen = predictions.actions, predictions.choices
                sampling.weigh(fresh, marks.are_served, marks.drawn, *chosen)
                fresh["is_awaited"] = fresh["requested"] | predictions.fell_back
            evaluator = Evaluator(model.classes, marks, scored, predictions, sampling)
            runs[key] = Run(name, model, plan, scored, predictions, evaluator.evaluate(plan, now))
        if self.models.aside:
            self.models.aside.apply_updates(plan.partition, plan.classes, *plan.updates())
        if plan.purged:
            self.models.purge(*plan.purged)
        self.models.numbering.count(plan.partition, plan.tasks)
        return Result(plan, marks, runs, np.zeros(marks.fresh, bool), bool(refits.points))

    def refit_ahead(self) -> Plan | None:
        """Returns a plan that lets calibration recover now, if the next prediction would.

        An export or an answer over HTTP then need not wait for that.
        """
        is_due = self.models.numbering.disturbed > self.model.calibration.previewed
        for number, state in self.partitions.items() if is_due and self._can_refit else ():
            if state.bookmarks.tasks >= state.bookmarks.next_refit:
                return replace(Plan.empty(number), refits=True)
        return None

    @property
    def _encodes(self) -> bool:
        return any(model.embedder.declared for model in self.models.values())

    @property
    def _can_refit(self) -> bool:
        # Confirmations are not kept. They come with the traffic, so they mend calibration anyway.
        return self.model.calibration.enabled and self.settings.labels.confirm_after is None

    def _pass(
        self,
        key: str,
        plan: Plan,
        marks: Marks,
        refits: Refits,
        explain: bool,
        runner: KernelRunner,
    ) -> Scored:
        model, answers = self.models[key], key == self.champion
        work, checks = Pass(self.models, key, plan, marks, answers), list[int]()
        if answers and plan.tasks["is_sparse"].any():
            checks = reports.checkpoints(self.partition(plan.partition).bookmarks, plan.tasks)
        points, withholding = {*refits.points, *checks, len(plan.tasks)}, None
        if answers and model.has_tenants:
            withholding = tenants.Withholding(plan, model.tenants)
            points.update(filter(None, withholding.points))
        for start, end in pairwise([0, *sorted(points)]):
            if start in checks:
                reports.decide(model, self.settings)
            if answers:
                reports.mark(plan, start, end, model)
            if withholding:
                withholding.mark(start, end)
            work.run_to(end, explain, runner)
            if end in refits.points and key in (plan.refitted or self.models):
                refits.carry_out(key, end, marks.are_fair(plan))
        reports.note_suspects(plan, work.scored.steps)
        return work.scored

    def remember(self, result: Result) -> Result:
        plan, marks = result.plan, result.marks
        state, table = self.partitions[plan.partition], plan.table
        # The rows that wait get the predictions that have now been made for them.
        rows = marks.rows_of(table.rows["served"])
        (fresh,) = np.nonzero((rows >= 0) & (rows < marks.fresh) & (table.rows["written"] > 0))
        result.kept[rows[fresh]] = True
        if len(fresh):
            table.rows["served"][fresh] = len(table.served.starts) + rows[fresh]
            table.served = chained(table.served, result.served())
        state.store.max_memory = int(self.settings.labels.max_bytes) // len(self.partitions)
        state.store.has_tenants = self.model.has_tenants
        state.store.write(table)
        self.room.clean(state, plan, self.retention, self.models.numbering.tick)
        for key, run in result.runs.items():
            state.windows[key].add(run.outcomes)
            state.windows[key].revise(run.revisions.after)
        return result

    def batches(
        self, events: Sequence[Event], partition: int | None = None, *, explain: bool = False
    ) -> list[EventColumns]:
        """Cuts events into batches whose working memory is bounded. There is always one.

        For a partition whose store is nearly full, it also cuts where room is to be made.
        """
        events = EventColumns.of(events)
        explain = explain or self.settings.predictions.explain or events.explains
        costs, classes = sizing.stored_bytes(events, self.partitions.values()), 0
        for model in self.models.values():
            own, explains = len(events.labels.union(model.classes.names)), model is self.model
            own = min(own, model.classes.cap)
            caps, classes = model.settings.model, classes + own
            costs += sizing.step_bytes(caps, own, events.widths, events.sizes, explain and explains)
        ends = {part.stop for part in sizing.cuts(costs)}
        if partition is not None:
            ends.update(self.room.points(self.partition(partition), events, classes))
        bounds = pairwise([0, *sorted(ends)])
        return [events[start:end] for start, end in bounds] if len(ends) > 1 else [events]

    def _timed_clocks(self) -> list[Clock]:
        clocks = (model.clock for model in self.models.values())
        return [clock for clock in clocks if clock.half_life and not clock.in_labels]

    def _limits(self) -> Limits:
        clocks, window = self._timed_clocks(), seconds(self.settings.labels.window)
        harmless = [_HARMLESS_HALF_LIVES * (clock.half_life or 0) for clock in clocks]
        return Limits(
            min([_HARMLESS_SHARE_OF_WINDOW * window, *harmless]),
            seconds(self.settings.events.max_time_jump),
            window,
            max((clock.latest for clock in clocks), default=0.0),
        )

    def _look_elsewhere(self, plan: Plan) -> None:
        """Under routing by key, a label may be waiting for an event that another partition has."""
        rows = plan.table.rows
        early = plan.table.ids.take((rows["state"] == EARLY) & (rows["written"] > 0))
        for number, state in self.partitions.items() if len(early.starts) else ():
            if number != plan.partition:
                table, _ = state.store.load(state.store.find(state.store.keys(early)))
                if found := int(np.count_nonzero(table.rows["state"] > EARLY)):
                    plan.misses[misses.OTHER_PARTITION, ""] += found

    def _check_times(self, events: EventColumns, state: PartitionState) -> None:
        timeless = self._timed_clocks() and not state.clock["believed"][0]
        if not timeless or not np.isnan(events.times).all():
            return
        if labelled := next((event for event in events if event.label is not None), None):
            raise InputError(
                f"{labelled.record.place}: model.half_life is a duration, but the events have no "
                "time; name the time field in events.time, or give the half-life in labels"
            )
