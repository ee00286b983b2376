"""The models that share one ledger, and the numbering of updates that they have in common."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import sizing
from stream_nb.model.layout import LEARN, NOTHING, RELEARN, STEP, UNLEARN
from stream_nb.model.model import Model
from stream_nb.model.steps import ANY_SERIAL, UNJUDGED, Steps
from stream_nb.model.store.fingerprint import digest
from stream_nb.storage.encoding import Moment, Natural


class Numbering(msgspec.Struct):
    """How many updates there have been. Part of the stored format."""

    serials: dict[int, Natural] = {}  # by partition
    labels: Moment = 0.0  # learned, over all partitions
    latest_tick: Moment = 0.0  # a worker that follows another may see this pass `labels`

    @property
    def tick(self) -> float:
        return max(self.labels, self.latest_tick)

    @classmethod
    def of(cls, model: Model) -> "Numbering":
        clock = model.clock
        return cls(dict(model.serials), clock.ticks, clock.latest if clock.in_labels else 0.0)

    def count(self, partition: int, updates: Array) -> None:
        learned = updates["change"] == LEARN
        taught = learned | (updates["change"] == RELEARN)
        self.serials[partition] = self.serials.get(partition, 0) + int(np.count_nonzero(taught))
        self.labels += int(np.count_nonzero(learned))
        self.latest_tick = float(updates["tick"][taught].max(initial=self.latest_tick))


class Start(msgspec.Struct):
    """For a model that began from a file: both numberings as they then stood.

    It has learned none of the earlier updates, so it must not unlearn them. Part of the stored
    format.
    """

    shared: Numbering = msgspec.field(default_factory=Numbering)
    own: Numbering = msgspec.field(default_factory=Numbering)

    def lacks(self, origin: int, serial: int) -> bool:
        return serial < self.shared.serials.get(origin, 0)

    @property
    def tick_shift(self) -> float:
        return self.own.tick - self.shared.tick

    def serial_shift(self, partition: int) -> int:
        return self.own.serials.get(partition, 0) - self.shared.serials.get(partition, 0)


class Models(dict[str, Model]):
    """By key. A key stays with its model for good, also when the model is renamed."""

    def __init__(self, numbering: Numbering) -> None:
        self.numbering = numbering
        self.names: dict[str, str] = {}
        self.digests: dict[str, str] = {}  # of each one's settings
        self.starts: dict[str, Start] = {}
        self.under_policy = False  # a backtest withholds labels, and wants them judged all the same

    def add(self, key: str, name: str, model: Model, start: Start | None = None) -> None:
        self[key], self.names[key], self.starts[key] = model, name, start or Start()
        self.digests[key] = digest(model.settings)

    def remove(self, key: str) -> None:
        del self[key], self.names[key], self.digests[key], self.starts[key]

    def named(self, name: str) -> Model:
        return next(self[key] for key, it in self.names.items() if it == name)

    def signature(self, key: str) -> dict[str, str]:
        """How a prediction names its model."""
        return {"model": self.names[key], "model_digest": self.digests[key]}

    def teach(
        self, partition: int, classes: Sequence[str], updates: Array, features: list[bytes]
    ) -> None:
        """Updates that were made elsewhere."""
        known = max(len(model.classes) for model in self.values())
        for part in sizing.cuts(sizing.update_bytes(known + len(classes), features)):
            for key, model in self.items():
                model.apply(self.steps(key, partition, classes, updates[part], features[part]))
            self.numbering.count(partition, updates[part])

    def steps(
        self,
        key: str,
        partition: int,
        classes: Sequence[str],
        updates: Array,
        features: list[bytes],
        judged: Array | None = None,
        calibrates: Array | bool = False,
    ) -> Steps:
        """The updates in one model's terms. With `judged`, they are a plan's steps."""
        model, start = self[key], self.starts[key]
        shift = start.serial_shift(partition)
        model.serials[partition] = self.numbering.serials.get(partition, 0) + shift
        merged = map(model.classes.merged, classes)
        places = np.array([*(-1 if it is None else model.classes.add(it) for it in merged), -1])
        columns = np.zeros(len(updates), STEP)
        columns["change"], columns["label"] = updates["change"], places[updates["label"]]
        columns["stamp"] = (
            updates["tick"] + start.tick_shift if model.clock.in_labels else updates["time"]
        )
        columns["judged"] = UNJUDGED
        if judged is not None:
            columns["scored"], columns["judged"] = updates["scored"], judged
            columns["calibrates"] = calibrates
        dropped = (columns["label"] < 0) & (updates["label"] >= 0)
        columns["change"][dropped], columns["judged"][dropped] = NOTHING, UNJUDGED
        (undone,) = np.nonzero(updates["change"] == UNLEARN)
        for step, (origin, serial) in zip(
            undone.tolist(), updates[["origin", "serial"]][undone].tolist(), strict=True
        ):
            origin = partition if origin < 0 else origin
            if start.lacks(origin, serial):
                columns["change"][step] = NOTHING
            columns["serial"][step] = serial + shift if origin == partition else ANY_SERIAL
        steps = model.steps(partition)
        steps.extend(features, columns)
        return steps
