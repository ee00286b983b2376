"""A model's counts by name, to compare models whose rows are numbered differently."""

from functools import singledispatch

import numpy as np

from stream_nb.model.families.descriptions import Descriptions
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.multivariate.family import Multivariate
from stream_nb.model.families.multivariate.separate import SeparateCovariances
from stream_nb.model.families.sums import SumsTable
from stream_nb.model.tenants.own_counts import OwnCounts


def counts(model):
    """Every count of a model by name, in today's units, however its rows are numbered."""
    model.fit()
    classes, scale = model.classes.names, model.clock.scale
    found = {("labels", it): int(n) for it, n in zip(classes, model.classes.labels, strict=True)}
    found |= {
        ("weight", it): n * scale for it, n in zip(classes, model.classes.weights, strict=True)
    }
    rows = zip(model.tenants.names, model.tenants.rows["labels"], strict=True)
    found |= {("tenant", name): int(labels) for name, labels in rows}
    for family in model.in_use:
        for field, column, key, count in entries(family):
            found[*model.fields.names[field], key, classes[column]] = count * scale
    return {key: float(value) for key, value in found.items() if value}


@singledispatch
def entries(family):
    """Each count of a family, after its field, its column and its name."""
    raise TypeError(f"say here how to list the counts of {family.name}")


@entries.register
def _(table: KeyedTable):
    held = table.counts()
    for row, column in zip(*held.nonzero(), strict=True):
        field, key = table.rows[["field", "key"]][row].tolist()
        yield field, column, key, held[row, column]
    for kind, sums in (("total", table.totals), ("mass", table.mass)):
        for field, column in zip(*sums.nonzero(), strict=True):
            yield field, column, kind, sums[field, column]


@entries.register
def _(table: OwnCounts):
    held = table.counts()
    for row, column in zip(*held.nonzero(), strict=True):
        field, key = table.rows[["field", "key"]][row].tolist()
        yield field, column, ("own", key), held[row, column]


@entries.register
def _(table: SumsTable):
    sums = table.sums[..., 0]
    for field, column, power in zip(*sums.nonzero(), strict=True):
        yield field, column, power, sums[field, column, power]


@entries.register
def _(family: Descriptions):
    return ()


@entries.register
def _(family: Multivariate):
    for field, sums in family.sums.items():
        table = sums._table
        if isinstance(sums, SeparateCovariances):
            names = [(key, power) for key in table.keys.tolist() for power in (0, 1)]
            rows, others = np.tril_indices(len(names))
            held = table.products.sum(axis=0)
            for column, place in zip(*np.nonzero(np.abs(held) > 1e-12), strict=True):
                pair = sorted([names[rows[place]], names[others[place]]])
                yield field, column, tuple(pair), held[column, place]
        else:
            held = table.by_class.sum(axis=0)
            for column, place in zip(*held.nonzero(), strict=True):
                yield field, column, place, held[column, place]
