"""A case is an event as reviewers need it: its values, its labels, and whether it awaits one."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.engine import Engine
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.served import Stored
from stream_nb.engine.store.records import CONFIRMED, Table
from stream_nb.model.store.refitting import Example
from stream_nb.tenancy import tenant_of


class Verdict(NamedTuple):
    """One source's label or, with None, its withdrawal."""

    source: str
    label: str | None
    time: float = 0.0


class Case(msgspec.Struct, array_like=True):
    id: str
    features: bytes
    time: float | None = None
    is_asked: bool = True  # it is in the queue whenever no label stands
    is_audited: bool = False  # it was drawn at random, so the model's guess must stay hidden
    is_ready: bool = True  # it has the vectors that the model needs
    history: list[Verdict] = []  # oldest first, without those that were undone
    label: str | None = None  # the standing one
    served: str | None = None  # the model's answer before it had the label
    learned: tuple[str, float, bool, bool] | None = None  # as its `example` needs it

    @property
    def tenant(self) -> str | None:
        return tenant_of(self.features)

    @property
    def is_waiting(self) -> bool:
        return self.is_asked and self.label is None

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Each source's last word, where that is a label."""
        last = {verdict.source: verdict for verdict in self.history}
        return {source: own for source, own in last.items() if own.label is not None}

    @property
    def example(self) -> Example | None:
        if self.learned is None:
            return None
        label, stamp, is_reported, is_withheld = self.learned
        return Example(self.features, label, stamp, True, is_reported, is_withheld)


def cases_in(table: Table, rows: Array, engine: Engine) -> Iterator[Case]:
    """Gives a case for each of these stored events, which must have ids and features."""
    own, model = table.rows.take(rows), engine.model
    stored, ids = Stored(table.served_of(own)), [str(table.id_of(row)) for row in rows.tolist()]
    is_asked = stored.marks["is_awaited"] & (own["state"] != CONFIRMED)
    bare = [table.bare_id_of(row)[0] for row in rows.tolist()]
    is_audited = Sampling(engine.settings).draw(bare, np.arange(len(ids)))
    shares = np.zeros((len(ids), 1 + len(model.classes)))
    for key in filter(None, set(champions := stored.champions())):
        answered = np.array([champion == key for champion in champions])
        served = stored.of_model(key, model.classes)[1].probabilities
        shares[answered, 1:] = np.nan_to_num(served[answered])
    guesses, shift = shares.argmax(axis=1), engine.models.starts[engine.champion].tick_shift
    stamps = own["tick"] + shift if model.clock.in_labels else own["time"]
    times, classes = np.where(own["dated"], own["given"], own["time"]), [None, *model.classes.names]
    columns = own[["features", "label", "learned", "reported", "withheld"]].tolist()
    for number, (features, label, learned, is_reported, is_withheld) in enumerate(columns):
        history = table.history_of(rows[number])[["source", "label", "time", "undone"]].tolist()
        yield Case(
            ids[number],
            table.features[features],
            float(times[number]) or None,
            bool(is_asked[number]),
            bool(is_audited[number]),
            history=[
                Verdict(table.names[source], table.name(name), time)
                for source, name, time, is_undone in history
                if not is_undone
            ],
            label=table.name(label),
            served=classes[guesses[number]],
            learned=(table.names[learned], float(stamps[number]), is_reported, is_withheld)
            if learned >= 0
            else None,
        )
