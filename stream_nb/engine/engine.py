"""Processes batches of events in three stages: join them, run the models, and remember.

Each event is scored against exactly the labels before it, however the events are batched.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import judging, serving, sizing
from stream_nb.engine.gate import ModelGate
from stream_nb.engine.join import mishaps
from stream_nb.engine.join.history import Ranking
from stream_nb.engine.join.machine import Join, Rules
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.judging import Run
from stream_nb.engine.ledger.entry import State
from stream_nb.engine.ledger.ledger import Ledger, Losses, allowance
from stream_nb.engine.ledger.packing import Written, encoded
from stream_nb.engine.ledger.timeline import Limits
from stream_nb.engine.models import Models, Numbering
from stream_nb.engine.predictions import Predictions
from stream_nb.errors import InputError
from stream_nb.events.columns import EventColumns, hashed
from stream_nb.events.event import Event
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.window import Window
from stream_nb.model.model import KernelRunner, Model
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.named_models import DEFAULT

# A time that is wrong by this much does little harm, so it is believed at once.
_HARMLESS_HALF_LIVES = 4
_HARMLESS_SHARE_OF_WINDOW = 0.1


@dataclass(frozen=True)
class Result:
    plan: Plan
    steps: Array
    runs: dict[str, Run]  # by model
    answer: Run  # of the model that answers
    entries: list[bytes] = field(default_factory=list)  # as the ledger took them

    @property
    def predictions(self) -> Predictions:
        return self.answer.predictions

    @property
    def outcomes(self) -> Outcomes:
        return self.answer.outcomes

    @cached_property
    def labels(self) -> Counter[str]:
        """By what became of them: see LABEL_RESULTS."""
        results = Counter[str]()
        for (_, result), count in self.plan.labels.items():
            results[result] += count
        results["misrouted"] = self.plan.mishaps[mishaps.OTHER_PARTITION, ""]
        return results


class Engine:
    """`model` is the one that answers. Without `models`, it is the only one."""

    def __init__(
        self, model: Model, models: Models | None = None, settings: Settings | None = None
    ) -> None:
        if models is None:
            models = Models(Numbering.of(model))
            models.add(DEFAULT, DEFAULT, model)
        self.models, self.settings = models, settings or model.settings
        self.answer_with(model)
        self.ledgers: dict[int, Ledger] = {}
        self.sizes_elsewhere: dict[int, int] = {}  # of the ledgers that other workers hold
        # The latest outcomes, by partition and model.
        self.windows: dict[int, dict[str, Window]] = defaultdict(self.new_windows)
        self.ranking = Ranking(self.settings.labels.rank)
        # Without a journal, entries are encoded late, by `Ledger.pack`, or not at all.
        self.has_journal = True

    def answer_with(self, model: Model) -> None:
        self.model = model
        self.answering = next(key for key, it in self.models.items() if it is model)
        # So an event's first receipt is that of the model that answered.
        self.running_order = sorted(self.models, key=lambda key: key != self.answering)

    def ledger(self, partition: int) -> Ledger:
        if partition not in self.ledgers:
            self.ledgers[partition] = self.new_ledger()
        return self.ledgers[partition]

    def new_ledger(self) -> Ledger:
        return Ledger(seconds(self.settings.labels.window), int(self.settings.labels.max_bytes))

    def new_windows(self) -> dict[str, Window]:
        return defaultdict(partial(Window, self.settings.metrics.window))

    def batches(self, events: list[Event], *, explain: bool = False) -> list[list[Event]]:
        """Cuts events into batches whose working memory is bounded. There is always one."""
        events = EventColumns.of(events)
        # A label or an edit may unlearn the earlier event under its id, and learn it again.
        widths, sizes = np.array([events.widths, events.sizes]) + 2 * self._earlier_events(events)
        labels = events.labels.union(
            it.label
            for ledger in self.ledgers.values()
            for it in ledger.early.find(events.hashes)
            if it.label
        )
        explain = explain or self.settings.predictions.explain or events.explains
        costs = np.zeros(len(events), np.int64)
        for model in self.models.values():
            classes = len(labels.union(model.classes.names))
            explains = explain and model is self.model
            costs += sizing.step_bytes(model.settings.model, classes, widths, sizes, explains)
        parts = list(sizing.cuts(costs))
        return [events[part] for part in parts] if len(parts) > 1 else [events]

    def process(
        self, events: Sequence[Event], partition: int = 0, *, now: float = 0, explain: bool = False
    ) -> Result:
        """`now` dates the outcomes."""
        return self.remember(self.run(self.join(events, partition), now=now, explain=explain))

    def predict(self, events: Sequence[Event], partition: int) -> Result:
        """Answers events that another ledger will remember, and leaves their receipts on them."""
        plan, limits = self.plan(partition), self._limits()
        latest = limits.reference + limits.tolerance  # only their own ledger can believe a jump
        plan.explains = EventColumns.of(events).explains
        for event in events:
            plan.serve(event, min(event.time or 0, latest))
        return self.run(plan)

    def plan(self, partition: int) -> Plan:
        """An empty one. It must be run and remembered before the next is begun."""
        ledger, numbering = self.ledger(partition), self.models.numbering
        ledger.max_bytes = self._allowance(partition)
        return Plan(partition, ledger, numbering.serials.get(partition, 0), numbering.tick)

    def gate(self) -> ModelGate:
        return ModelGate(self.model, self.models)

    def join(self, events: Sequence[Event], partition: int = 0) -> Plan:
        plan, events = self.plan(partition), EventColumns.of(events)
        plan.explains = events.explains
        self._check_times(events, plan.ledger)
        labels = self.settings.labels
        confirm_after = seconds(labels.confirm_after) if labels.confirm_after else None
        editable, in_columns = labels.same_id == "update", not serving.takes_notes(self.models)
        rules = Rules(self.ranking, editable, self._limits(), confirm_after, in_columns)
        Join(plan, self.gate(), rules).take(events)
        if len(self.ledgers) > 1:
            self._look_elsewhere(plan)
        return plan

    def run(
        self,
        plan: Plan,
        *,
        now: float = 0,
        explain: bool = False,
        runner: KernelRunner = operator.call,
    ) -> Result:
        steps = plan.steps
        explain = explain or self.settings.predictions.explain or plan.explains
        runs = {
            key: judging.run(self.models, key, plan, now, explain and key == self.answering, runner)
            for key in self.running_order
        }
        self.models.numbering.count(plan.partition, steps)
        return Result(plan, steps, runs, runs[self.answering])

    def remember(self, result: Result) -> Result:
        plan, ledger = result.plan, result.plan.ledger
        data = encoded(plan.entries) if self.has_journal else None
        blocks = plan.newcomers.blocks(plan.partition) if plan.newcomers else None
        if data is not None:
            result.entries.extend(data + (blocks.data if blocks else []))
        ledger.write(Written(plan.entries, data, blocks))
        ledger.count_claims(plan.claims)
        self.sweep(plan.losses)
        for cause, count in (
            (mishaps.EVENTS_PUSHED_OUT, plan.losses.events_pushed_out),
            (mishaps.LABELS_PUSHED_OUT, plan.losses.labels_pushed_out),
        ):
            if count:
                plan.mishaps[cause, ""] = count
        for key, run in result.runs.items():
            window = self.windows[plan.partition][key]
            window.add(run.outcomes)
            window.revise(run.revisions.after)
        return result

    def sweep(self, losses: Losses) -> None:
        """Forgets what is too old, and gives back the room that other partitions now need."""
        for partition, ledger in self.ledgers.items():
            if ledger.size:
                ledger.max_bytes = self._allowance(partition)
                ledger.sweep(losses)

    def _earlier_events(self, events: EventColumns) -> Array:
        """By event: the most features that another under its id has, and then the most bytes."""
        most = np.zeros((2, len(events)), np.int64)
        if (again := events.repeated).any():
            _, ids = np.unique(events.hashes[again], return_inverse=True)
            for row, own in zip(most, (events.widths, events.sizes), strict=True):
                by_id = np.zeros(len(ids), np.int64)
                np.maximum.at(by_id, ids, own[again])
                row[again] = by_id[ids]
        for ledger in self.ledgers.values():
            np.maximum(most, ledger.events.measure(events.hashes), out=most)
        return most

    def _allowance(self, partition: int) -> int:
        sizes = self.sizes_elsewhere | {number: it.size for number, it in self.ledgers.items()}
        del sizes[partition]
        return allowance(int(self.settings.labels.max_bytes), sizes.values())

    def _timed_models(self) -> list[Model]:
        return [it for it in self.models.values() if it.clock.half_life and not it.clock.in_labels]

    def _limits(self) -> Limits:
        clocks = [model.clock for model in self._timed_models()]
        harmless = [_HARMLESS_HALF_LIVES * (clock.half_life or 0) for clock in clocks]
        return Limits(
            min([_HARMLESS_SHARE_OF_WINDOW * seconds(self.settings.labels.window), *harmless]),
            seconds(self.settings.events.max_time_jump),
            max((clock.latest for clock in clocks), default=0.0),
        )

    def _look_elsewhere(self, plan: Plan) -> None:
        early = [it.id for it in plan.entries if it.state is State.EARLY]
        hashes = hashed(early)
        for ledger in self.ledgers.values() if early else ():
            if ledger is not plan.ledger and (found := int(ledger.events.holds(hashes).sum())):
                plan.mishaps[mishaps.OTHER_PARTITION, ""] += found

    def _check_times(self, events: Sequence[Event], ledger: Ledger) -> None:
        timeless = self._timed_models() and not ledger.timeline.believed
        if not timeless or any(it.time is not None for it in events):
            return
        if labelled := next((event for event in events if event.label is not None), None):
            raise InputError(
                f"{labelled.record.place}: model.half_life is a duration, but the events have no "
                "time; name the time field in events.time, or give the half-life in labels"
            )
