"""Holds updates back until the model is next read, because each run of it has a fixed cost."""

from stream_nb.model.model import Model, Scores
from stream_nb.model.steps import Steps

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

    def learn(
        self, model: Model, features: bytes, column: int, time: float, weight: float, fair: bool
    ) -> None:
        steps = self._steps(model)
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
