"""Tells whether an example can have been learned, for callers that remember no events.

Counts are sums, so they can show that an example was never learned, but not that it was.
"""

import numpy as np

from stream_nb.errors import quoted
from stream_nb.model.families.family import SLACK, Example
from stream_nb.model.families.floods import FAINT
from stream_nb.model.input.features import unpack
from stream_nb.model.layout import Work
from stream_nb.model.model import Model


def objection(
    model: Model,
    features: bytes,
    column: int,
    stamp: float,
    weight: float,
    is_withheld: bool = False,
) -> str | None:
    """Returns the reason why this example cannot have been learned, or None if it can."""
    clock, weight = model.clock, weight * (FAINT if is_withheld else 1.0)
    if clock.half_life:
        if stamp > clock.now:
            return "nothing was learned as late as that"
        weight *= 2.0 ** ((stamp - clock.now) / clock.half_life)
    others = model.classes.weights[column] * clock.scale - weight
    if not model.classes.labels[column] or others < -SLACK:
        return "the class has no such label left"
    work = model.score([features], [clock.latest]).work
    work.steps["is_withheld"] = is_withheld
    example = Example(work, column, weight, others, clock.scale)
    names = _uncounted(model, features, work)
    for family in model.in_use:
        names += [model.fields.names[field].declared_as for field in family.lacking(example)]
    return f"the class's counts of {quoted(names[0])} do not hold it" if names else None


def _uncounted(model: Model, features: bytes, work: Work) -> list[str]:
    if len(model.fields) - model.fields.derived + 2 > model.settings.model.max_fields:
        return []
    counted = {model.fields.names[field].name for field in work.values["field"]}
    return [
        name
        for name, value in unpack(*model.converter.convert([features])).items()
        if name not in counted
        and value is not None
        and (not isinstance(value, float) or np.isfinite(value))
    ]
