"""Scores and learns: runs a plan's tasks through each model, in order."""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import served as stored_predictions
from stream_nb.engine.join.plan import NO_FEATURES, Plan
from stream_nb.engine.models import Models
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.served import Actions, Stored
from stream_nb.engine.store.records import NONE
from stream_nb.model.layout import LEARN, NOTHING
from stream_nb.model.model import KernelRunner, Scores
from stream_nb.model.steps import REPORTED_WEIGHT, Served
from stream_nb.tenancy import prefix_of


class Marks:
    """The predictions that a batch deals with: first those that it makes, then earlier ones.

    Each has a row here, and in every model's `Served`.
    """

    def __init__(self, plan: Plan, sampling: Sampling) -> None:
        tasks, asking = plan.tasks, plan.tasks["input"][plan.serving]
        self.fresh, self.are_audited = len(asking), sampling.audits
        self.are_served = sampling.are_served(plan.events)[asking]
        self.drawn = sampling.draw(plan.events.ids, asking)

        # By a prediction's number in the table. An event may have none, which the last stands for.
        self._rows = np.full(max(len(plan.table), len(tasks)) + 1, NONE)
        self._rows[tasks["served"][plan.serving]] = np.arange(self.fresh)
        needed = np.append(tasks["served"][tasks["judges"]], plan.revisions["served"])
        earlier = np.unique(needed[self._rows[needed] < 0])
        self._rows[earlier] = self.fresh + np.arange(len(earlier))
        self.rows = sampling.first_marks(self.are_served, self.drawn)
        self.stored: Stored | None = None
        if len(earlier):
            spans = plan.table.served.take(earlier)
            self.stored = Stored(
                spans._replace(ends=np.where(earlier < 0, spans.starts, spans.ends))
            )
            sampling.distrust_unmarked(self.stored.marks)
            self.rows = np.concatenate([self.rows, self.stored.marks])
        self.suspect = np.zeros(len(self.rows), bool)  # its label seems to be a reported mistake
        if len(noted := self.rows_of(plan.table.rows["served"][plan.table.rows["suspect"]])):
            self.suspect[noted[noted >= 0]] = True

    def are_fair(self, plan: Plan) -> Array:
        """Says of each task whether its event's label may teach calibration."""
        rows = plan.table.rows.take(plan.tasks["row"])
        own, are_fair = self.rows_of(rows["served"]), ~rows["suspect"]
        stored = stored_predictions.flags(plan.table.served_of(rows[own < 0]), "calibrates")
        are_fair[own < 0] &= stored
        are_fair[own >= 0] &= (self.rows["calibrates"] & ~self.suspect)[own[own >= 0]]
        return are_fair

    def rows_of(self, numbers: Array) -> Array:
        """Returns the rows of the predictions with these numbers in the table, or -1."""
        rows: Array = self._rows[numbers]
        return rows


class Scored(NamedTuple):
    """What one model made of a plan's tasks."""

    steps: Array  # by task
    parts: list[tuple[int, Scores]]  # the scores of any part that predicts, with its first task
    # By row of the marks:
    present: Array  # whether the model made that prediction
    served: Served
    earlier_actions: Actions | None


class Pass:
    """One model's way through a plan's tasks. It may be paused between any two.

    The model that `answers` must go first, since the others confirm what it served.
    """

    def __init__(self, models: Models, key: str, plan: Plan, marks: Marks, answers: bool) -> None:
        self._models, self._key, self._plan, self._marks = models, key, plan, marks
        model, tasks = models[key], plan.tasks
        self._steps = steps = models.steps(key, plan.partition, plan.classes, tasks)
        present, actions = np.ones(marks.fresh, bool), None
        served = Served.blank(marks.fresh, len(model.classes))
        if marks.stored:
            was_there, earlier, actions = marks.stored.of_model(key, model.classes)
            present = np.append(present, was_there)
            served = Served(*map(np.concatenate, zip(served, earlier, strict=True)))
        self.scored, self._reached = Scored(steps, [], present, served, actions), 0

        (judged,) = np.nonzero(tasks["judges"])
        steps["serves"], steps["served"] = tasks["serves"], marks.rows_of(tasks["served"])
        rows, is_given = steps["served"][judged], tasks["change"][judged] == LEARN
        is_fair = marks.rows["calibrates"][rows] & ~marks.suspect[rows] & present[rows]
        is_fair &= (is_given | tasks["is_due"][judged]) & plan.calibrates
        has_class = steps["label"][judged] >= 0
        if answers and not marks.are_audited:  # an audit's random labels are fair
            steps["is_sparse"][judged] = tasks["is_sparse"][judged] & is_fair & has_class
            steps["is_dense"] = tasks["is_dense"]
        if len(confirmed := np.flatnonzero(tasks["label"][judged] < 0)):
            columns = stored_predictions.columns_of(
                model.classes, marks.rows["label"][rows[confirmed]]
            )
            steps["label"][judged[confirmed]] = columns
            # The champion has yet to make this batch's predictions, and finds them itself.
            has_class[confirmed] = (columns >= 0) | (answers & (rows[confirmed] < marks.fresh))
        steps["calibrates"][judged] = is_fair & has_class & model.calibration.enabled
        steps["scored"] = steps["serves"] | steps["calibrates"]

        self._features = plan.features
        (idle,) = np.nonzero(~steps["scored"] & (steps["change"] == NOTHING))
        if len(idle):
            self._features = plan.features.copy()
            for number in idle.tolist():
                self._features[number] = prefix_of(self._features[number]) + NO_FEATURES

    def run_to(self, end: int, explain: bool, runner: KernelRunner) -> None:
        start, self._reached = self._reached, end
        steps, tasks, scored = self._steps[start:end], self._plan.tasks[start:end], self.scored
        steps["weight"] = np.where(tasks["reported"], REPORTED_WEIGHT, 1)
        steps["is_withheld"] = tasks["withheld"]
        work = steps, self._features[start:end], tasks["width"], scored.served, explain, runner
        for first, scores in self._models.run(self._key, self._plan.partition, *work):
            done = scores.work.steps
            steps[first : first + len(done)] = done
            if done["serves"].any():
                scored.parts.append((start + first, scores))
            del scores  # or two parts would be in memory at once
        self._marks.suspect[steps["served"][steps["is_suspect"]]] = True
