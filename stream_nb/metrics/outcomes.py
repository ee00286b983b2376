"""An outcome is a label held against the prediction that was served for its event."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAST_PROBABILITY = 1e-15  # keeps a log loss finite

# Packed and little-endian, because outcomes are stored with a group's state.
OUTCOME = np.dtype(
    [
        ("truth", "<i4"),  # a place in `classes`, or -1 while no label stands
        ("predicted", "<i4"),  # likewise, or -1 where there was no prediction
        ("truth_probability", "<f8"),  # NaN where the class had not been seen yet
        ("confidence", "<f8"),  # the probability of the predicted class
        ("cost", "<f8"),  # NaN without a loss for the action
        ("time", "<f8"),  # the stream's clock when the label came
        ("scored_at", "<f8"),  # the driver's clock then
        ("number", "<i8"),  # among its partition's outcomes; -1 if it cannot be revised
        ("weight", "<f8"),  # how many predictions it stands for; 0 if its label is no fair sample
    ]
)

# The action behind an outcome, and what its label is worth. These are summed, and not stored.
DECIDED = np.dtype(
    [
        ("action", "i4"),  # a place in `actions`, or -1
        ("right", "f8"),  # 1 or 0; NaN for an action that is right for no class
        ("weight", "f8"),  # one over the label's chance of being asked for; 0 if it was not
        ("requested", "?"),  # by the audit
        ("is_random", "?"),  # every prediction had the same chance of this label
    ]
)


@dataclass(frozen=True)
class Outcomes:
    classes: Sequence[str]
    rows: NDArray[Any]
    actions: Sequence[str] = ()
    decided: NDArray[Any] | None = None  # by row; outcomes from a window have none

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Outcomes":
        decided = None if self.decided is None else self.decided[which]
        return Outcomes(self.classes, self.rows[which], self.actions, decided)

    @property
    def standing(self) -> "Outcomes":
        """Without those whose label has been withdrawn."""
        withdrawn = self.rows["truth"] < 0
        return self[~withdrawn] if withdrawn.any() else self

    @property
    def fair(self) -> "Outcomes":
        """Without those that stand for no prediction."""
        return self if self.rows["weight"].all() else self[self.rows["weight"] > 0]

    def merged(self, today: Callable[[str], str | None]) -> "Outcomes":
        """Under each class's name of today. A class that has none is dropped."""
        names = [today(name) for name in self.classes]
        if names == list(self.classes):
            return self
        kept = list(dict.fromkeys(name for name in names if name is not None))
        places = np.array([*(-1 if name is None else kept.index(name) for name in names), -1])
        rows = self.rows.copy()
        rows["truth"], rows["predicted"] = places[rows["truth"]], places[rows["predicted"]]
        return Outcomes(kept, rows)

    @property
    def wrong(self) -> NDArray[np.bool_]:
        wrong: NDArray[np.bool_] = self.rows["truth"] != self.rows["predicted"]
        return wrong

    @property
    def log_losses(self) -> NDArray[np.float64]:
        """It has NaN for a label whose class had not been seen before."""
        served = self.rows["truth_probability"]
        losses: NDArray[np.float64] = -np.log(np.maximum(served, LEAST_PROBABILITY))
        return losses


class Revisions(NamedTuple):
    """Outcomes whose standing label has changed, as they were and as they are, in order."""

    before: Outcomes
    after: Outcomes
    served: NDArray[Any]  # by revision and class: the probabilities that had been served

    def since(self, number: int) -> "Revisions":
        chosen = self.after.rows["number"] >= number
        return Revisions(self.before[chosen], self.after[chosen], self.served[chosen])


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    columns: dict[str, int] = {}
    renumbered = [np.zeros(0, OUTCOME)]
    for part in parts:
        places = np.array([*(columns.setdefault(name, len(columns)) for name in part.classes), -1])
        rows = part.rows.copy()
        rows["truth"], rows["predicted"] = places[rows["truth"]], places[rows["predicted"]]
        renumbered.append(rows)
    return Outcomes(list(columns), np.concatenate(renumbered))
