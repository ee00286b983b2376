"""Holds a batch's labels against what one model served."""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join.layout import AS_SERVED
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.learning import Marks, Scored
from stream_nb.engine.predictions import Predictions
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.served import columns_of
from stream_nb.metrics.outcomes import DECIDED, OUTCOME, Outcomes, Revisions
from stream_nb.model.classes import Classes
from stream_nb.model.layout import LEARN


class Evaluation(NamedTuple):
    outcomes: Outcomes  # one for each event's first label that counts, in order
    tasks: Array  # by outcome: the task that judged it
    served: Array  # by outcome and class: the probabilities that had been served
    revisions: Revisions
    revised: Array  # by revision: its row of the marks
    revising: Array  # by revision: the input that made it


class Evaluator:
    def __init__(
        self,
        classes: Classes,
        marks: Marks,
        scored: Scored,
        predictions: Predictions,
        sampling: Sampling,
    ) -> None:
        self._classes, self._marks, self._scored = classes, marks, scored
        self._decider, self._sampling = predictions.decider, sampling
        self._under_policy = sampling.under_policy
        # By row of the marks:
        self._probabilities, self._labels = predictions.probabilities, predictions.labels
        self._choices = predictions.choices
        if actions := scored.earlier_actions:
            earlier = scored.served.probabilities[marks.fresh :]
            earlier = np.where(np.isnan(earlier), 0, earlier)
            labels = self._decider.most_probable(earlier, scored.served.likeliest[marks.fresh :])
            taken = np.where(actions.is_plain, labels, actions.places + len(classes))
            taken[~actions.is_plain & (actions.places < 0)] = -1
            names, places = [*classes.names, *actions.names], np.full(taken.max() + 2, -1)
            for number in np.unique(taken[taken >= 0]).tolist():
                places[number] = self._decider.place(names[number])
            self._probabilities = np.concatenate([self._probabilities, earlier])
            self._labels = np.append(self._labels, labels)
            self._choices = np.append(self._choices, places[taken])

    def evaluate(self, plan: Plan, now: float) -> Evaluation:
        """`now` is the driver's time, which dates the outcomes."""
        (numbers,) = np.nonzero(plan.tasks["judges"])
        tasks = plan.tasks.take(numbers)
        rows, is_confirmed = self._marks.rows_of(tasks["served"]), tasks["label"] < 0
        # A backtest also judges the labels that it withholds.
        is_given = (tasks["change"] == LEARN) | tasks["is_due"] | tasks["serves"]
        truths = self._scored.steps["label"][numbers]
        outcomes, counted = self._outcomes(rows, truths, is_confirmed, is_given)
        outcomes.rows["time"], outcomes.rows["scored_at"] = tasks["clock"], now
        outcomes.rows["number"] = tasks["outcome"]
        counted &= outcomes.rows["truth"] >= 0
        if not counted.all():
            outcomes, numbers, rows = outcomes[counted], numbers[counted], rows[counted]
        return Evaluation(outcomes, numbers, self._probabilities[rows], *self._revisions(plan))

    def _revisions(self, plan: Plan) -> tuple[Revisions, Array, Array]:
        revisions, classes = plan.revisions, self._classes
        rows = self._marks.rows_of(revisions["served"])
        if not len(rows):
            nothing = Outcomes(
                self._decider.classes, np.zeros(0, OUTCOME), (), np.zeros(0, DECIDED)
            )
            return Revisions(nothing, nothing, np.zeros((0, len(classes)))), rows, rows
        merged = map(classes.merged, plan.table.names)
        columns = np.array([*(classes.columns.get(name or "", -1) for name in merged), -1, -1])
        sides = []
        for labels in (revisions["before"], revisions["after"]):
            side, kept = self._outcomes(
                rows, columns[labels], labels == AS_SERVED, revisions["taught"]
            )
            side.rows["number"] = revisions["outcome"]
            sides.append(side[kept])
        both = Revisions(sides[0], sides[1], self._probabilities[rows[kept]])
        return both, rows[kept], revisions["input"][kept]

    def _outcomes(
        self, rows: Array, truths: Array, is_confirmed: Array, is_given: Array
    ) -> tuple[Outcomes, Array]:
        """Returns an outcome for each of these predictions, and which of them count."""
        decider, marks = self._decider, self._marks.rows.take(rows)
        outcomes, decided = np.zeros(len(rows), OUTCOME), np.zeros(len(rows), DECIDED)
        is_suspect = self._marks.suspect[rows]
        counted = self._scored.present[rows] & (marks["counts"] & ~is_suspect | self._under_policy)
        outcomes["weight"] = 1
        if not len(rows) or not decider.classes:
            outcomes["truth"] = outcomes["predicted"] = -1
            return Outcomes(decider.classes, outcomes, decider.actions, decided), counted
        if is_confirmed.any():
            truths = np.where(is_confirmed, columns_of(self._classes, marks["label"]), truths)
        labels, choices = self._labels[rows], self._choices[rows]
        outcomes["truth"], outcomes["predicted"] = truths, labels
        outcomes["truth_probability"] = self._scored.served.probabilities[rows, truths]
        outcomes["confidence"] = self._probabilities[rows, labels]
        outcomes["cost"] = decider.costs(choices, truths)
        decided["action"], decided["right"] = choices, decider.rightness()[choices, truths]
        # Silence is no answer to an audit.
        is_sample = ~(is_confirmed & marks["requested"])
        decided["requested"] = marks["requested"] & is_sample
        if self._under_policy:
            is_sample &= is_given & ~is_suspect
        decided["weight"] = marks["weight"] * is_sample
        decided["is_random"] = marks["calibrates"] | self._under_policy
        if not self._under_policy:  # which has every label
            # A sample that some predictions can never enter says nothing of the whole.
            is_whole = marks["calibrates"] | self._sampling.reaches_all
            outcomes["weight"] = decided["weight"] * is_whole
        return Outcomes(decider.classes, outcomes, decider.actions, decided), counted
