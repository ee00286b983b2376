"""What needs no features: guess the majority class, or repeat the last label.

Both guess when the model does, from the labels that the model had been given by then. They
learn an id's first label only.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.results import Result
from stream_nb.metrics.outcomes import Outcomes, Revisions
from stream_nb.model.classes import Classes
from stream_nb.model.layout import LEARN, resized

NAMES = ("majority", "last_label")


class Guessed(NamedTuple):
    outcomes: Outcomes
    revisions: Revisions


class Baselines:
    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._counts = classes.labels.copy()  # a saved model's labels count too
        self._last = -1

    def follow(self, result: Result) -> dict[str, Guessed]:
        """Guesses for the same labels as the model. It notes each guess with its prediction."""
        plan, run, marks = result.plan, result.answer, result.marks
        judged, learned = run.evaluation.tasks, np.zeros(len(plan.tasks), bool)
        learned[judged] = plan.tasks["change"][judged] == LEARN
        labels = run.outcomes.rows["truth"][learned[judged]]
        states = np.stack([self._majorities(labels), np.append(self._last, labels)], axis=1)
        self._last = int(states[-1, 1])
        guesses = states[(np.cumsum(learned) - learned)[plan.serving]].astype(np.int32)
        marks.rows["note"][: marks.fresh] = guesses.view(np.int64)[:, 0]

        before, after, served = run.revisions
        first = _guesses(marks.rows["note"][marks.rows_of(plan.tasks["served"][judged])])
        revised = _guesses(marks.rows["note"][run.evaluation.revised])
        return {
            name: Guessed(
                _with(run.outcomes, first[:, n]),
                Revisions(_with(before, revised[:, n]), _with(after, revised[:, n]), served),
            )
            for n, name in enumerate(NAMES)
        }

    def _majorities(self, labels: Array) -> Array:
        """Before each label and after the last. Ties go to the first name in sort order."""
        width, by_name = len(self._classes), self._classes.by_name
        if not width:
            return np.full(1, -1)
        counts = resized(self._counts, width)
        added = np.bincount(labels, minlength=width)
        order = np.argsort(labels.astype(np.uint16 if width < 2**16 else int), kind="stable")
        reached = np.empty(len(labels), np.int64)  # by each label's class, with that label
        reached[order] = np.arange(1, len(labels) + 1) + np.repeat(
            counts + added - np.cumsum(added), added
        )
        # Counts only rise, so the leader is a running maximum of count and then name.
        precedence = np.argsort(by_name[::-1])
        start = (counts * width + precedence).max()
        leaders = np.maximum.accumulate(np.append(start, reached * width + precedence[labels]))
        self._counts = counts + added
        return np.where(leaders >= width, by_name[::-1][leaders % width], -1)


def _guesses(notes: Array) -> Array:
    return notes.view(np.int32).reshape(-1, 2)


def _with(outcomes: Outcomes, predicted: Array) -> Outcomes:
    rows = outcomes.rows.copy()
    rows["predicted"] = predicted
    return Outcomes(outcomes.classes, rows)
