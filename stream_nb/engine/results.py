"""What the engine gives back for a batch: each model's run, and what they have in common."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import served
from stream_nb.engine.evaluation import Evaluation
from stream_nb.engine.join import misses
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.learning import Marks, Scored
from stream_nb.engine.predictions import Predictions
from stream_nb.engine.spans import Spans
from stream_nb.events.event import Event
from stream_nb.metrics.outcomes import Outcomes, Revisions
from stream_nb.model.model import Model
from stream_nb.model.steps import Served


@dataclass(frozen=True)
class Run:
    """What one model made of a batch."""

    name: str
    model: Model
    plan: Plan
    scored: Scored
    predictions: Predictions
    evaluation: Evaluation

    @property
    def outcomes(self) -> Outcomes:
        return self.evaluation.outcomes

    @property
    def revisions(self) -> Revisions:
        return self.evaluation.revisions

    @property
    def tenants(self) -> Array:
        """By outcome: its tenant's number in the model's roster."""
        numbers: Array = self.scored.steps["tenant"][self.evaluation.tasks]
        return numbers

    @cached_property
    def judged(self) -> list[Event]:
        """By outcome: the label's record or, after an early label, the event itself."""
        return self.plan.causes(self.evaluation.tasks)


@dataclass(frozen=True)
class Result:
    plan: Plan
    marks: Marks
    runs: dict[str, Run]  # by model; the one that answers is first
    kept: Array  # by prediction: whether it is remembered for its label
    has_refitted: bool

    @property
    def answer(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def predictions(self) -> Predictions:
        return self.answer.predictions

    @property
    def outcomes(self) -> Outcomes:
        return self.answer.outcomes

    @property
    def requested(self) -> int:
        """How many of the predictions the audit wants a label for. A repeat is not asked twice."""
        return int(np.count_nonzero(self.marks.rows["requested"][: self.marks.fresh] & self.kept))

    @property
    def saw_only_mistakes(self) -> bool:
        """Whether any label came while it seemed that only wrong predictions get one."""
        return bool(self.answer.scored.steps["is_suspect"].any())

    @cached_property
    def labels(self) -> Counter[str]:
        """By what became of them: see LABEL_RESULTS."""
        results = Counter[str]()
        for (_, result), count in self.plan.labels.items():
            results[result] += count
        results["misrouted"] = self.plan.misses[misses.OTHER_PARTITION, ""]
        return results

    def served(self) -> Spans:
        """Returns each prediction as it is stored."""
        fresh, entries = self.marks.fresh, []
        for key, run in self.runs.items():
            predictions = run.predictions
            scores = Served(*(row[:fresh] for row in run.scored.served))
            is_plain = np.full(fresh, predictions.decider.is_plain)
            actions = served.Actions(predictions.actions, predictions.choices, is_plain)
            class_keys = run.model.classes.keys[: len(predictions.classes)]
            entries.append(served.entry(key, class_keys, scores, actions))
        return served.encoded(self.marks.rows[:fresh], entries)
