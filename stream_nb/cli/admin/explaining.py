"""What a group remembers of one id: what was served, why, and its labels."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream_nb.changelog.group import GroupState
from stream_nb.changelog.repairs import check_tenant
from stream_nb.changelog.restoring import every_partition, restored
from stream_nb.engine.engine import Engine
from stream_nb.engine.routing import owners_of
from stream_nb.engine.served import Stored
from stream_nb.engine.store.records import State, Table, encoded_ids
from stream_nb.errors import InputError, listed, quoted
from stream_nb.events.inputs import has_senders
from stream_nb.events.senders import AMBIGUOUS, unsourced
from stream_nb.kafka.interface import Broker
from stream_nb.model.input.features import shown
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.model import Model
from stream_nb.settings import Settings
from stream_nb.tenancy import scoped, tenant_of

Account = dict[str, Any]


def account_of(
    broker: Broker, settings: Settings, event_id: str, versus: str | None, tenant: str | None = None
) -> Account:
    """Its keys are those of `explain --json`, and kept for good."""
    whole = scoped(tenant, event_id.encode(errors="replace").decode())
    bare, sender = unsourced(whole) if has_senders(settings) else (whole, None)
    ids = encoded_ids([bare, whole])

    def holders(state: GroupState) -> Collection[int]:
        check_tenant(state.engine.model, tenant, is_needed=True)
        if state.owners and all(progress.is_sorted for progress in state.used.values()):
            return [int(owners_of(ids, state.owners)[0])]
        return every_partition(state)

    with restored(broker, settings, holders) as reader:
        engine = reader.state.engine
        stores = (partition.store for partition in engine.partitions.values())
        tables = [
            store.load(locator)[0]
            for store in stores
            for locator in np.unique(store.find(store.keys(ids)))[:, None]
        ]
    found = [table for table in tables if table.rows["state"].any()]
    if not sender and any(table.rows["shared"][0] for table in found):
        raise InputError(f"{quoted(event_id)}: {AMBIGUOUS}")
    if not (found := [table for table in found if not sender or table.id_of(0) == whole]):
        raise InputError(
            f"the group {settings.kafka.group} does not remember the id {quoted(event_id)}: it was "
            "never read, has been erased, or is older than labels.window or labels.keep"
        )
    table = max(found, key=lambda table: (bool(table.features[0]), table.rows["time"][0]))
    row, served = table.rows[0], _served(engine, table)
    label = table.name(row["label"])
    return {
        "id": event_id,
        **({} if tenant is None else {"tenant": tenant}),
        "state": State(row["state"]).name.lower(),
        "time": _iso(row["given"] if row["dated"] else row["time"]),
        "features": shown(table.features[0]) if table.features[0] else None,
        "served": served,
        "explanation": _reasons(engine, table, served["label"] if served else None, versus),
        "label": label and engine.model.classes.merged(label),
        "labels": [
            {
                "source": table.names[source],
                "label": table.name(name),
                "time": _iso(time),
                "undone": undone,
            }
            for source, name, time, undone in table.history_of(0)[
                ["source", "label", "time", "undone"]
            ].tolist()
        ],
    }


def _served(engine: Engine, table: Table) -> Account | None:
    stored = Stored(table.served)
    if (key := stored.champions()[0]) is None:
        return None
    classes = engine.models.get(key, engine.model).classes
    probabilities = stored.of_model(key, classes)[1].probabilities[0]
    by_class = {
        name: float(share)
        for name, share in sorted(zip(classes.names, probabilities, strict=True))
        if not np.isnan(share)
    }
    return {
        "model": engine.models.names.get(key, key.partition(":")[0]),
        "label": max(by_class, key=by_class.__getitem__) if any(by_class.values()) else None,
        "probabilities": by_class,
    }


def _reasons(engine: Engine, table: Table, label: str | None, versus: str | None) -> Account | None:
    """No single word's weight is stored, so the event is scored again."""
    model, features = engine.model, table.features_of(0)
    rival = None if versus is None else _column(model, versus, tenant_of(features or b""))
    if features is None:
        return None
    scores = model.score([features], table.rows["time"].tolist(), explain=True)
    probabilities, columns = scores.probabilities[0], model.classes.columns
    if not probabilities.any():
        return None
    today = int(probabilities.argmax())
    column = columns.get(label or "", today)
    if rival == column:
        raise InputError(f"--versus {quoted(versus or '')} is the class that is being explained")
    reasons = explain(model, scores, 0, column, model.settings.predictions.explain_top, rival)
    return reasons and {
        "as_of": "today",
        "model": engine.models.names[engine.champion],
        "has_learned_it": bool(table.rows["learned"][0] >= 0),
        "predicts": model.classes.names[today],
        "label": model.classes.names[column],
        **reasons,
    }


def _column(model: Model, name: str, tenant: str | None) -> int:
    classes = model.classes
    if name not in (own := model.classes_of(tenant) if tenant else sorted(classes.names)):
        known = listed(own) or "none"
        raise InputError(f"--versus: the model has no class {quoted(name)}; it has {known}")
    return classes.columns[name]


def _iso(time: float) -> str | None:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}" if time > 0 else None
