"""What the join may ask of the models: whether a class has room, and what receipts will cost."""

from stream_nb.engine.models import Models
from stream_nb.engine.receipts import verdict_bytes
from stream_nb.model.calibration.score_rows import row_bytes
from stream_nb.model.model import Model


class ModelGate:
    """For one batch. The model that answers decides for all."""

    def __init__(self, answering: Model, models: Models) -> None:
        self._classes, self._models = answering.classes, models
        self.convert = answering.converter.convert
        self.open_classes: set[str] = set()
        self._measure()

    def check(self, label: str) -> None:
        if (name := self._classes.merged(label)) is not None:
            self._classes.check(name)

    def admit(self, label: str) -> None:
        self.check(label)
        if (name := self._classes.merged(label)) is not None:
            self._classes.add(name)
        self.open_classes.add(label)
        self._measure()

    def knows(self, label: str) -> bool:
        return all(model.classes.knows(label) for model in self._models.values())

    def receipt_bytes(self, width: int) -> int:
        return self._row_bytes + width * self._feature_bytes

    def _measure(self) -> None:
        classes, models = len(self._classes), len(self._models)
        self.verdict_bytes = models * verdict_bytes(classes)
        self._row_bytes = models * row_bytes(classes, 0)
        # A number is counted by two fields.
        self._feature_bytes = models * row_bytes(classes, 2) - self._row_bytes
