"""The models that share one join, and the numbering of updates that they have in common."""

import operator
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.engine import sizing
from stream_nb.model.layout import LEARN, NOTHING, RELEARN, STEP, UNLEARN
from stream_nb.model.model import KernelRunner, Model, Scores
from stream_nb.model.steps import ANY_SERIAL, REPORTED_WEIGHT, Served
from stream_nb.model.store.fingerprint import digest
from stream_nb.storage.encoding import Moment, Natural

_MOST_ALLOWANCE, _ALLOWANCE_BY_LABEL = 4.0, 0.125


class Numbering(msgspec.Struct):
    """How many updates there have been. Part of the stored format."""

    serials: dict[int, Natural] = {}  # by partition
    labels: Moment = 0.0  # learned, over all partitions
    latest_tick: Moment = 0.0  # a worker that follows another may see this pass `labels`
    standing: dict[int, int] = {}  # by partition: labels learned less labels unlearned
    # Labels may be taken back now and then. Each one beyond that allowance disturbs calibration.
    allowance: Moment = _MOST_ALLOWANCE
    disturbed: Natural = 0

    @property
    def tick(self) -> float:
        return max(self.labels, self.latest_tick)

    @classmethod
    def of(cls, model: Model) -> "Numbering":
        clock = model.clock
        return cls(dict(model.serials), clock.ticks, clock.latest if clock.in_labels else 0.0)

    def disturbances(self, updates: Array) -> tuple[Array, float]:
        """Returns what `disturbed` would be after each update, and the allowance after all."""
        counts = np.empty(len(updates), np.int64)
        changes = updates["change"].copy()
        if (changes == UNLEARN).any():
            # An edit or a new date learns the same label again, under the same tick.
            (order,) = np.nonzero(changes)
            order = order[updates["tick"][order].argsort(kind="stable")]
            now, then = updates.take(order[:-1]), updates.take(order[1:])
            stays = (then["change"] == RELEARN) & (
                now[["tick", "label"]] == then[["tick", "label"]]
            )
            changes[order[:-1][stays]] = NOTHING
        return counts, _disturb(changes, float(self.allowance), self.disturbed, counts)

    def count(self, partition: int, updates: Array) -> None:
        counts, self.allowance = self.disturbances(updates)
        self.disturbed = int(counts.max(initial=self.disturbed))
        learned = updates["change"] == LEARN
        taught = learned | (updates["change"] == RELEARN)
        self.serials[partition] = self.serials.get(partition, 0) + int(np.count_nonzero(taught))
        self.labels += int(np.count_nonzero(learned))
        net = int(np.count_nonzero(taught) - np.count_nonzero(updates["change"] == UNLEARN))
        self.standing[partition] = self.standing.get(partition, 0) + net
        self.latest_tick = float(updates["tick"][taught].max(initial=self.latest_tick))


@kernel
def _disturb(changes: Array, allowance: float, total: int, counts: Array) -> float:
    for number in range(len(changes)):
        if changes[number] == LEARN:
            allowance = min(allowance + _ALLOWANCE_BY_LABEL, _MOST_ALLOWANCE)
        elif changes[number] == UNLEARN:
            total, allowance = total + (allowance < 1), max(allowance - 1, 0.0)
        counts[number] = total
    return allowance


class Start(msgspec.Struct):
    """For a model that began from a file: both numberings as they then stood.

    It has learned none of the earlier updates, so it must not unlearn them. Part of the stored
    format.
    """

    shared: Numbering = msgspec.field(default_factory=Numbering)
    own: Numbering = msgspec.field(default_factory=Numbering)
    file: str = ""
    missing_labels: Natural = 0  # that the model before it had, and it has not learned in full

    def lacks(self, origin: int, serial: int) -> bool:
        return serial < self.shared.serials.get(origin, 0)

    @property
    def tick_shift(self) -> float:
        return self.own.tick - self.shared.tick

    def serial_shift(self, partition: int) -> int:
        return self.own.serials.get(partition, 0) - self.shared.serials.get(partition, 0)


class Models(dict[str, Model]):
    """By key. A key stays with its model for good, also when the model is renamed."""

    def __init__(self, numbering: Numbering, *, has_aside: bool = True) -> None:
        self.numbering = numbering
        # Those that the settings no longer name. They go on learning, and predict nothing.
        self.aside = Models(numbering, has_aside=False) if has_aside else self
        self.aside_since: dict[str, float] = {}  # by key, in the driver's time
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
        return next(self[key] for key, own in self.names.items() if own == name)

    def teach(
        self, partition: int, classes: Sequence[str], updates: Array, features: list[bytes]
    ) -> None:
        """Makes updates that were decided elsewhere."""
        for models in (self, self.aside):
            models.apply_updates(partition, classes, updates, features)
        self.numbering.count(partition, updates)

    def apply_updates(
        self, partition: int, classes: Sequence[str], updates: Array, features: list[bytes]
    ) -> None:
        for key in self:
            steps = self.steps(key, partition, classes, updates)
            for _ in self.run(key, partition, steps, features, np.zeros(len(updates), int)):
                pass

    def embedded(self, features: list[bytes]) -> list[bytes]:
        """Returns the features with the vectors of every model's encoders."""
        for model in self.values():
            features = model.embedder.embedded(features) if model.embedder.declared else features
        return features

    @property
    def embeddings(self) -> list[str]:
        """The names of those vectors."""
        return sorted({name for model in self.values() for name in model.embedder.names.values()})

    def purge(self, name: str, value: str) -> None:
        for model in (*self.values(), *self.aside.values()):
            model.purge(name, value)

    def steps(self, key: str, partition: int, classes: Sequence[str], updates: Array) -> Array:
        """Returns the updates in one model's terms. Their labels are places in `classes`."""
        model, start = self[key], self.starts[key]
        shift = start.serial_shift(partition)
        model.serials[partition] = self.numbering.serials.get(partition, 0) + shift
        merged = map(model.classes.merged, classes)
        model.classes.note_merged(classes)
        places = np.array(
            [*(-1 if name is None else model.classes.add(name) for name in merged), -1]
        )
        steps = np.zeros(len(updates), STEP)
        steps["change"], steps["label"] = updates["change"], places[updates["label"]]
        steps["weight"], steps["served"] = np.where(updates["reported"], REPORTED_WEIGHT, 1), -1
        steps["is_withheld"] = updates["withheld"]
        steps["is_old"], in_labels = updates["is_old"], model.clock.in_labels
        steps["stamp"] = updates["tick"] + start.tick_shift if in_labels else updates["time"]
        steps["change"][(steps["label"] < 0) & (updates["label"] >= 0)] = NOTHING  # a dropped class
        (undone,) = np.nonzero(updates["change"] == UNLEARN)
        earlier = updates[["label", "origin", "serial"]][undone].tolist()
        for step, (label, origin, serial) in zip(undone.tolist(), earlier, strict=True):
            into, until = model.classes.former_merges.get(classes[label], (None, {}))
            own_serial = min(serial + start.serial_shift(origin), ANY_SERIAL)
            if own_serial < until.get(origin, 0):
                into = into and model.classes.merged(into)
                steps["label"][step] = model.classes.add(into) if into else -1
            if start.lacks(origin, serial) or steps["label"][step] < 0:
                steps["change"][step] = NOTHING
            steps["serial"][step], steps["origin"][step] = own_serial, origin - partition
        return steps

    def run(
        self,
        key: str,
        partition: int,
        steps: Array,
        features: list[bytes],
        widths: Array,
        served: Served | None = None,
        explain: bool = False,
        runner: KernelRunner = operator.call,
    ) -> Iterator[tuple[int, Scores]]:
        """Runs the steps in parts of bounded memory, and gives each one's first step and scores."""
        model, sizes = self[key], np.fromiter(map(len, features), np.int64, len(features))
        costs = sizing.step_bytes(model.settings.model, len(model.classes), widths, sizes, explain)
        for part in sizing.cuts(costs):
            batch = model.steps(partition)
            batch.extend(features[part], steps[part])
            batch.served = served or batch.served
            yield part.start, model.apply(batch, explain=explain, runner=runner)
