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
from stream_nb.model.steps import Served


class Marks:
    """The predictions that a batch deals with: first those that it makes, then earlier ones.

    Each has a row here, and in every model's `Served`.
    """

    def __init__(self, plan: Plan, sampling: Sampling) -> None:
        tasks, asking = plan.tasks, plan.tasks["input"][plan.serving]
        self.fresh = len(asking)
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


def score_and_learn(
    models: Models,
    key: str,
    plan: Plan,
    marks: Marks,
    *,
    answers: bool,
    explain: bool,
    runner: KernelRunner,
) -> Scored:
    """The model that `answers` must run first, since the others confirm what it served."""
    model, tasks = models[key], plan.tasks
    steps = models.steps(key, plan.partition, plan.classes, tasks)
    present, actions = np.ones(marks.fresh, bool), None
    served = Served.blank(marks.fresh, len(model.classes))
    if marks.stored:
        was_there, earlier, actions = marks.stored.of_model(key, model.classes)
        present = np.append(present, was_there)
        served = Served(*map(np.concatenate, zip(served, earlier, strict=True)))

    (judged,) = np.nonzero(tasks["judges"])
    steps["serves"], steps["served"] = tasks["serves"], marks.rows_of(tasks["served"])
    rows, is_given = steps["served"][judged], tasks["change"][judged] == LEARN
    is_fair = marks.rows["calibrates"][rows] & present[rows] & (is_given | tasks["is_due"][judged])
    has_class = steps["label"][judged] >= 0
    if len(confirmed := np.flatnonzero(tasks["label"][judged] < 0)):
        keys = marks.rows["label"][rows[confirmed]]
        steps["label"][judged[confirmed]] = columns = stored_predictions.columns_of(
            model.classes, keys
        )
        # The model that answers has yet to make this batch's predictions, and finds them itself.
        has_class[confirmed] = (columns >= 0) | (answers & (rows[confirmed] < marks.fresh))
    steps["calibrates"][judged] = (
        is_fair & has_class & (plan.calibrates and model.calibration.enabled)
    )
    steps["scored"] = steps["serves"] | steps["calibrates"]

    features = plan.features
    if len(idle := np.flatnonzero(~steps["scored"] & (steps["change"] == NOTHING))):
        features = features.copy()
        for number in idle.tolist():
            features[number] = NO_FEATURES
    parts, done = [], [steps[:0]]
    for first, scores in models.run(
        key, plan.partition, steps, features, tasks["width"], served, explain, runner
    ):
        done.append(scores.work.steps)
        if done[-1]["serves"].any():
            parts.append((first, scores))
        del scores  # or two parts would be in memory at once
    steps = done[1] if len(done) == 2 else np.concatenate(done)
    return Scored(steps, parts, present, served, actions)
