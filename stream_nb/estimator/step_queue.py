"""Holds updates back until the model is next read, because each run of it has a fixed cost."""

import hashlib
from collections import Counter

from stream_nb.errors import InputError
from stream_nb.model.model import Model, Scores
from stream_nb.model.steps import Steps
from stream_nb.model.tenants.roster import are_checkpoints
from stream_nb.tenancy import tenant_of

BATCH_BYTES = 2**16  # of features
_BATCH_STEPS = 1000


class StepQueue:
    """Collects steps, and runs them as one batch.

    It is given the model at each call, because River's `clone` copies attributes one by one.
    """

    def __init__(self) -> None:
        self._waiting: Steps | None = None
        self._weights: dict[int, float] = {}  # of the waiting steps whose weight is not 1
        self._size = 0
        # Counts cannot tell which examples were withheld, and unlearning must know.
        self.withheld = Counter[tuple[str | None, bytes]]()

    def was_withheld(self, model: Model, features: bytes, label: str) -> bool:
        """Says how an example was learned. The model must be current."""
        row, key = (
            model.tenants.rows[model.tenants.numbers([features])[0]],
            _digest(features, label),
        )
        if self.withheld[key] or 0 < row["withheld_labels"] == row["labels"]:
            return True
        if row["withheld_labels"] > sum(n for own, n in self.withheld.items() if own[0] == key[0]):
            raise InputError(
                "some of this tenant's labels were withheld from the shared counts before the "
                "model was saved, and it cannot tell which; learn a new model without the example"
            )
        return False

    def note_unlearned(self, features: bytes, label: str) -> None:
        self.withheld -= Counter([_digest(features, label)])

    def learn(
        self, model: Model, features: bytes, column: int, time: float, weight: float, fair: bool
    ) -> None:
        steps = self._steps(model)
        if model.has_tenants:
            if are_checkpoints([steps.serial + 1])[0]:
                self.flush(model)
                model.tenants.decide()
                steps = self._steps(model)
            if model.tenants.rows["is_withheld"][model.tenants.numbers([features])[0]]:
                steps.withheld.append(len(steps))
                self.withheld[_digest(features, model.classes.names[column])] += 1
        if weight != 1:
            self._weights[len(steps)] = weight
        steps.learn(features, column, time, fair)
        self._size += len(features)
        if self._size > BATCH_BYTES or len(steps) >= _BATCH_STEPS:
            self._run(model)

    def score(self, model: Model, features: bytes, time: float, explain: bool) -> Scores:
        """Runs the waiting steps, and scores the example last. To be explained, it runs alone."""
        if explain:
            self.flush(model)
        self._steps(model).score(features, time)
        return self._run(model, explain)

    def flush(self, model: Model) -> None:
        if self._waiting is not None:
            self._run(model)

    def _steps(self, model: Model) -> Steps:
        if self._waiting is None:
            self._waiting = model.steps()
        return self._waiting

    def _run(self, model: Model, explain: bool = False) -> Scores:
        steps, self._waiting, self._size = self._steps(model), None, 0
        uneven, self._weights = self._weights, {}
        weights = [uneven.get(step, 1.0) for step in range(len(steps))] if uneven else None
        if model.embedder.declared:
            steps.features = model.embedder.embedded(steps.features)
        return model.apply(steps, explain=explain, weights=weights)


def _digest(features: bytes, label: str) -> tuple[str | None, bytes]:
    return tenant_of(features), hashlib.blake2b(features + label.encode(), digest_size=8).digest()
