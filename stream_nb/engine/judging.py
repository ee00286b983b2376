"""Runs a batch's plan on one model, and holds its labels against what that model served."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import receipts, serving
from stream_nb.engine.join.plan import AS_SERVED, Plan
from stream_nb.engine.join.spans import Spans
from stream_nb.engine.ledger.entry import Receipts
from stream_nb.engine.models import Models
from stream_nb.engine.predictions import Predictions
from stream_nb.engine.sampling import Sampling
from stream_nb.events.event import Event
from stream_nb.metrics.outcomes import DECIDED, OUTCOME, Outcomes, Revisions
from stream_nb.model.decision import Decider
from stream_nb.model.layout import LEARN
from stream_nb.model.model import KernelRunner, Model, Scores
from stream_nb.model.steps import UNJUDGED


@dataclass(frozen=True)
class Run:
    """What one model made of a batch."""

    model: Model
    signature: dict[str, str]  # its name, and the digest of its settings
    plan: Plan
    scores: Scores
    decider: Decider
    outcomes: Outcomes  # one for each event's first label that counts, in order
    steps: Array  # by outcome: the plan's step
    served: Array  # by outcome and class: the probabilities that had been served
    revisions: Revisions

    @cached_property
    def predictions(self) -> Predictions:
        events = _chosen(self.plan.events, np.flatnonzero(self.scores.work.steps["scored"]))
        return Predictions(self.model, self.decider, self.scores, events, self.signature)

    @cached_property
    def judged(self) -> list[Event]:
        """By outcome: the label's event or, after an early label, the event itself."""
        return _chosen(self.plan.events, self.steps)

    @property
    def answers(self) -> Array:
        """By outcome: whether its label was given after the prediction had been served."""
        steps = self.scores.work.steps
        answers: Array = ~steps["scored"][self.steps] & (steps["change"][self.steps] == LEARN)
        return answers

    @property
    def requested(self) -> int:
        """How many of the predictions the audit wants a label for. A repeat is not asked twice."""
        if not self.model.settings.audit.is_set:
            return 0
        scored = _chosen(self.plan.receipts, np.flatnonzero(self.scores.work.steps["scored"]))
        return sum(serving.mark_of(it).requested for it in scored if it)

    @property
    def unanswered(self) -> int:
        """How many predictions went out without a label."""
        steps = self.scores.work.steps
        return int(np.count_nonzero(steps["scored"] & (steps["judged"] == UNJUDGED)))


def run(
    models: Models, key: str, plan: Plan, now: float, explain: bool, runner: KernelRunner
) -> Run:
    """Also leaves the model's receipts with the plan's entries. `now` dates the outcomes."""
    model, steps = models[key], plan.steps
    sampling = Sampling(model.settings, models.under_policy)
    judged, recalled = _judged_by(key, plan, steps)
    given = steps["change"] == LEARN  # a backtest also judges labels that it withholds
    given[plan.matured] = True
    calibrates = serving.calibrating(sampling, plan, steps) & given & plan.calibrates
    classes, named = serving.confirmations(key, plan, steps, calibrates)
    batch = models.steps(key, plan.partition, classes, named, plan.features, judged, calibrates)
    batch.recalled = recalled
    scores = model.apply(batch, explain=explain, runner=runner)
    decider, verdicts = Decider(model.settings.decision, model.classes), scores.verdicts

    (chosen,) = np.nonzero(scores.work.steps["judged"] != UNJUDGED)
    as_served, likeliest = verdicts.judged[chosen], verdicts.judged_likeliest[chosen]
    waiting = np.flatnonzero(steps["scored"] & (steps["judged"] == UNJUDGED))
    pool, starts = scores.rows
    plan.leave(key, waiting, Spans(pool, starts[waiting], starts[waiting + 1]))
    kept = receipts.verdicts(model.classes.keys, as_served, likeliest)
    plan.leave(key, chosen, Spans.of_each(kept))
    noted = serving.note(key, decider, sampling, scores, plan) or bool(plan.recalled)

    truths, notes = scores.work.steps["label"][chosen], None
    (confirmed,) = np.nonzero(steps["label"][chosen] < 0)
    served_as = _chosen(plan.receipts, chosen[confirmed])
    truths[confirmed] = [_column(model, AS_SERVED, it) for it in served_as]
    if noted:
        notes = [it or {} for it in _chosen(plan.receipts, chosen)]
    outcomes, served = _outcomes(key, decider, as_served, likeliest, truths, notes)
    outcomes.rows["time"], outcomes.rows["scored_at"] = steps["clock"][chosen], now
    numbers = plan.first_outcome + np.cumsum(steps["judged"] != UNJUDGED) - 1
    outcomes.rows["number"] = numbers[chosen]
    counted = _counted(outcomes, sampling, confirmed, (given | steps["scored"])[chosen])
    if not counted.all():
        outcomes, served, chosen = outcomes[counted], served[counted], chosen[counted]
    revisions = _revisions(key, model, decider, plan, sampling)
    signature = models.signature(key)
    return Run(model, signature, plan, scores, decider, outcomes, chosen, served, revisions)


def _chosen(items: list[Any], places: Array) -> list[Any]:
    return list(map(items.__getitem__, places.astype(int).tolist()))


def _column(model: Model, label: str | None, kept: Receipts) -> int:
    name = serving.mark_of(kept).label if label == AS_SERVED else label
    return model.classes.columns.get(model.classes.merged(name or "") or "", -1)


def _counted(outcomes: Outcomes, sampling: Sampling, confirmed: Array, given: Array) -> Array:
    """Which count towards the figures. Also takes the weight from those that are no sample."""
    decided = outcomes.decided
    assert decided is not None
    # Silence is no answer to an audit.
    unanswered = confirmed[decided["requested"][confirmed]]
    decided["weight"][unanswered], decided["requested"][unanswered] = 0, False
    counted: Array = outcomes.rows["truth"] >= 0
    if not sampling.under_policy:
        counted &= decided["shown"]
        return counted
    decided["shown"] &= given
    decided["weight"] *= given
    return counted


def _judged_by(key: str, plan: Plan, steps: Array) -> tuple[Array, list[bytes]]:
    """A model that was not there when an event was served has nothing to be judged by."""
    judged = steps["judged"].copy()
    recalled = [kept.get(key, b"") for kept in plan.recalled]
    lacking = [UNJUDGED - 1 - n for n, row in enumerate(recalled) if not row or len(row) % 8]
    if lacking:
        judged[np.isin(judged, lacking)] = UNJUDGED
        recalled = [b"" if len(row) % 8 else row for row in recalled]
    return judged, recalled


def _revisions(
    key: str, model: Model, decider: Decider, plan: Plan, sampling: Sampling
) -> Revisions:
    revised = [
        it
        for it in plan.revisions
        if receipts.is_verdict(it.receipts.get(key, b""))
        and (sampling.under_policy or serving.mark_of(it.receipts).counts)
    ]
    if not revised:
        nothing = Outcomes(decider.classes, np.zeros(0, OUTCOME), (), np.zeros(0, DECIDED))
        return Revisions(nothing, nothing, np.zeros((0, len(decider.classes))))
    classes, notes = model.classes, [it.receipts for it in revised]
    verdicts = [kept[key] for kept in notes]
    as_served, likeliest = receipts.read_verdicts(verdicts, classes.by_key, len(classes))
    sides, given = [], np.array([it.taught for it in revised])
    for labels in ([it.before for it in revised], [it.after for it in revised]):
        truths = np.array([_column(model, *it) for it in zip(labels, notes, strict=True)])
        outcomes, served = _outcomes(key, decider, as_served, likeliest, truths, notes)
        outcomes.rows["number"] = [it.outcome for it in revised]
        _counted(outcomes, sampling, np.flatnonzero([it == AS_SERVED for it in labels]), given)
        sides.append(outcomes)
    return Revisions(sides[0], sides[1], served)


def _outcomes(
    key: str,
    decider: Decider,
    as_served: Array,
    likeliest: Array,
    truths: Array,
    notes: list[Receipts] | None,
) -> tuple[Outcomes, Array]:
    """Without `notes`, each action was the most probable class, and every label is fair."""
    probabilities = np.where(np.isnan(as_served), 0, as_served)
    labels = decider.most_probable(probabilities, likeliest)
    rows, each = np.zeros(len(truths), OUTCOME), np.arange(len(truths))
    decided = np.zeros(len(truths), DECIDED)
    if not len(truths):
        return Outcomes(decider.classes, rows, decider.actions, decided), probabilities
    choices, decided["weight"], decided["shown"] = labels, 1, True
    if notes is not None:
        choices = serving.actions_taken(key, decider, notes, probabilities, likeliest)
        marks = np.array([serving.mark_of(kept)[:3] for kept in notes], float)
        decided["weight"], decided["requested"], decided["shown"] = marks.T
    rows["truth"], rows["predicted"] = truths, labels
    rows["truth_probability"] = as_served[each, truths]
    rows["confidence"] = probabilities[each, labels]
    rows["cost"] = decider.costs(choices, truths)
    decided["action"], decided["right"] = choices, decider.rightness()[choices, truths]
    return Outcomes(decider.classes, rows, decider.actions, decided), probabilities
