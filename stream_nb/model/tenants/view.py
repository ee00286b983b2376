"""One tenant's own counts as a model of their own, which can be inspected like any other."""

import numpy as np

from stream_nb.errors import InputError, quoted
from stream_nb.model.calibration import sharing
from stream_nb.model.families.family import Description
from stream_nb.model.input.tokens import NOTE
from stream_nb.model.model import Model


def standing_of(model: Model, tenant: str) -> Description:
    row = model.tenants.rows[_number(model, tenant)]
    shared, partly, alone = sharing.trust_in_heads(row["leads"]).tolist()
    return {
        "name": tenant,
        "labels": int(row["labels"]),
        "withheld_labels": int(row["withheld_labels"]),
        "trust": {"shared": shared, "partly": partly, "alone": alone},
    }


def own_model(model: Model, tenant: str) -> Model:
    """It has the tenant's classes, tokens and values, and nothing of the other tenants."""
    own, key = model.own_counts, model.tenants.rows["key"][_number(model, tenant)]
    view = Model(model.settings.model_copy(update={"classes": {}}), model.edition)
    view.clock, weights = model.clock, own.class_weights(key)
    (columns,) = np.nonzero(weights)
    for column in columns.tolist():
        view.classes.add(model.classes.names[column])
    view.classes.weights[:] = weights[columns]
    view.classes.labels[:] = np.maximum(np.round(weights[columns] * model.clock.scale), 1)
    (rows,) = np.nonzero((own.owners == key) & (own.rows["total"] > 0))
    keys, counts = own.rows["key"][rows] - key, own.counts(rows, columns.tolist())
    tables = [table for table in model.in_use if table.name in ("vocabulary", "values")]
    for shared in (model.keyed[table.name] for table in tables):
        _, ours, theirs = np.intersect1d(keys, shared.rows["key"], return_indices=True)
        is_token = (shared.rows["form"][theirs] != NOTE) & (shared.rows["total"][theirs] > 0)
        found, table = shared.rows[theirs[is_token]], view.keyed[shared.name]
        fields = np.unique(found["field"])
        numbers = np.array([view.fields.add(model.fields.names[field]) for field in fields], int)
        found["field"], found["born"] = numbers[fields.searchsorted(found["field"])], 0
        view.fit()
        if len(found):
            table.insert(found, shared.letters, counts[ours[is_token]])
    return view


def _number(model: Model, tenant: str) -> int:
    number = model.tenants.number(tenant[:255]) if tenant.isprintable() else 0
    if not model.tenants.rows["labels"][number]:
        raise InputError(f"--tenant: the model has no label of a tenant {quoted(tenant)}")
    return number
