"""Notes each prediction's action and mark in its receipts, and reads them back for its label.

Settings may change before the label comes, and the label is held against what was served.
"""

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger.entry import Receipts
from stream_nb.engine.models import Models
from stream_nb.engine.receipts import MARK, UNRECORDED, Mark, action_key, packed, read_mark
from stream_nb.engine.sampling import Sampling
from stream_nb.model.decision import Decider
from stream_nb.model.model import Scores
from stream_nb.model.steps import UNJUDGED

_FAIR = Mark()


def takes_notes(models: Models) -> bool:
    return models.under_policy or any(
        it.settings.labels_are_selective or not it.settings.decision.is_plain
        for it in models.values()
    )


def mark_of(receipts: Receipts) -> Mark:
    return read_mark(receipts[MARK]) if MARK in receipts else _FAIR


def calibrating(sampling: Sampling, plan: Plan, steps: Array) -> Array:
    """By step: whether its label is a fair sample. That never depends on this batch's scores."""
    fair, judged = np.ones(len(steps), bool), steps["judged"]
    if sampling.is_selective:
        unmarked = packed(sampling.unmarked())
        for receipts in plan.recalled:
            receipts.setdefault(MARK, unmarked)
        (here,) = np.nonzero(judged >= 0)
        events = [it for step in judged[here].tolist() if (it := plan.events[step])]
        served = map(sampling.is_served, events)
        fair[here] = list(map(sampling.calibrates, served, sampling.draw(events)))
    if plan.recalled:
        recalled = np.array([MARK not in it or mark_of(it).calibrates for it in plan.recalled])
        earlier = judged < UNJUDGED
        fair[earlier] = recalled[UNJUDGED - 1 - judged[earlier]]
    return fair


def confirmations(key: str, plan: Plan, steps: Array, calibrates: Array) -> tuple[list[str], Array]:
    """The plan's classes and steps, with the class that another model served for a confirmation.

    The model that served it gets no label, as it may not have scored the event yet; its
    calibration finds the class. Where none was served, `calibrates` is cleared.
    """
    classes = dict(plan.classes)
    named = steps.copy() if plan.matured else steps
    for step in plan.matured:
        receipts = plan.receipts[step] or {}
        if steps["label"][step] < 0 and next(iter(receipts), key) != key:
            if (label := mark_of(receipts).label) is None:
                calibrates[step] = False
            else:
                named["label"][step] = classes.setdefault(label, len(classes))
    return list(classes), named


def note(key: str, decider: Decider, sampling: Sampling, scores: Scores, plan: Plan) -> bool:
    """Returns whether the settings call for any note. The first model to run sets the marks."""
    if decider.is_plain and not sampling.is_selective:
        return False
    steps, verdicts = scores.work.steps, scores.verdicts
    scored = [it for it in np.flatnonzero(steps["scored"]).tolist() if plan.receipts[it]]
    kept = [it for step in scored if (it := plan.receipts[step])]
    labels, choices, _ = decider.decide(
        verdicts.probabilities[scored], verdicts.likeliest[scored], decider.ready(steps)[scored]
    )
    if not decider.is_plain:
        name, encoded = action_key(key), [*(it.encode() for it in decider.actions), b""]
        for receipts, choice in zip(kept, choices.tolist(), strict=True):
            receipts[name] = encoded[choice]
    if sampling.is_selective and kept and MARK not in kept[0]:
        events = [event for step in scored if (event := plan.events[step])]
        classes, actions = [*decider.classes, None], [*decider.actions, None]
        served, drawn = map(sampling.is_served, events), sampling.draw(events)
        cases = list(zip(served, drawn, labels.tolist(), choices.tolist(), strict=True))
        marks = {
            it: packed(sampling.mark(it[0], it[1], classes[it[2]], actions[it[3]]))
            for it in set(cases)
        }
        for receipts, case in zip(kept, cases, strict=True):
            receipts[MARK] = marks[case]
    return True


def actions_taken(
    key: str, decider: Decider, notes: list[Receipts], probabilities: Array, likeliest: Array
) -> Array:
    """Each one's place in the decider's actions. Without a note, it was the most probable class."""
    name, classes = action_key(key), [*(it.encode() for it in decider.classes), b""]
    labels = decider.most_probable(probabilities, likeliest).tolist()
    taken = [kept.get(name, classes[label]) for kept, label in zip(notes, labels, strict=True)]
    distinct = sorted(set(taken))
    places = {
        it: -1 if it == UNRECORDED else decider.place(it.decode(errors="replace") or None)
        for it in distinct
    }
    choices = np.array([places[it] for it in taken], int)
    if UNRECORDED in places:
        again = decider.decide(probabilities, likeliest).choices
        choices = np.where([it == UNRECORDED for it in taken], again, choices)
    return choices
