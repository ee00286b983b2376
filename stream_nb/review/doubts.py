"""Finds the kept labels that the model most doubts.

A model that has learned a wrong label tends to repeat it. So each label is judged by a copy of the
model that has unlearned it, along with a tenth of the others.
"""

from collections.abc import Iterable
from typing import NamedTuple

from stream_nb.model.model import Model
from stream_nb.model.store.refitting import Example, teach
from stream_nb.review.cases import Case

MOST_EXAMINED = 20_000

_FOLDS, _SCORED_AT_ONCE = 10, 100
_MOST_WORK = 400 * 10**6  # as bytes of features times classes


class Doubt(NamedTuple):
    odds: float  # of the label against the guess
    id: str
    label: str
    guess: str
    probability: float


def examined(cases: Iterable[Case], model: Model) -> dict[str, Example]:
    """Returns the first of the cases that are in the counts. Long ones allow fewer."""
    found, work = dict[str, Example](), 0
    for case in cases:
        if (work := work + (len(case.features) + 100) * (len(model.classes) + 8)) > _MOST_WORK:
            break
        if example := case.example:
            found[case.id] = example
    return found


def doubts(copy: Model, examples: dict[str, Example]) -> list[Doubt]:
    """Returns those for which another class is likelier, the most doubted first."""
    keys, classes, found = sorted(examples), copy.classes, []
    # A run of wrong labels leaves a lean towards their class, which would clear them.
    copy.fit()
    copy.calibration.biases[:] = 0
    for fold in filter(None, (keys[first::_FOLDS] for first in range(_FOLDS))):
        teach(copy, (examples[key] for key in fold), unlearn=True)
        for start in range(0, len(fold), _SCORED_AT_ONCE):
            part = fold[start : start + _SCORED_AT_ONCE]
            scores = copy.score(
                [examples[key].features for key in part], [copy.clock.now] * len(part)
            )
            for key, shares in zip(part, scores.probabilities, strict=True):
                label, best = examples[key].label, int(shares.argmax())
                column = classes.columns.get(classes.merged(label) or "")
                if column is not None and shares[column] < shares[best]:
                    odds = float(shares[column] / shares[best])
                    found.append(Doubt(odds, key, label, classes.names[best], float(shares[best])))
        teach(copy, (examples[key] for key in fold))
    return sorted(found)
