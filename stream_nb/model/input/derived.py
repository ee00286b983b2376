"""Adds the values that no feature gives: an event's interactions, and texts to match descriptions.

Each belongs to a derived field, so calibration weighs it and explanations show it like any other.
"""

import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.model.layout import FIELD_VALUE, STRING


def with_derived(values: Array, steps: Array, fields: Array, described: int, shown: Array) -> Array:
    """Returns the values with the derived ones after each step's own, and without the fieldless.

    The `fields` of the interactions get a value in the steps that are `shown` to them. The field
    `described`, unless it is -1, gets a copy of each text.
    """
    room = len(values) * (1 + (described >= 0)) + len(steps) * len(fields)
    extended = np.empty(room, FIELD_VALUE)
    return extended[: _extend(values, steps, fields, described, shown, extended)]


@kernel
def _extend(
    values: Array, steps: Array, fields: Array, described: int, shown: Array, extended: Array
) -> int:
    count = 0
    for number in range(len(steps)):
        step, first = steps[number], count
        for index in range(step.first_value, step.end_value):
            if values[index].field >= 0:
                extended[count] = values[index]
                count += 1
        for place in range(len(fields) if shown[number] and count > first + 1 else 0):
            extended[count] = extended[first]
            value = extended[count]
            value.field, value.kind, value.normal, value.end = fields[place], -1, True, value.start
            count += 1
        for index in range(step.first_value, step.end_value if described >= 0 else 0):
            if values[index].kind == STRING and step.scored:
                extended[count] = values[index]
                extended[count].field = described
                count += 1
        step.first_value, step.end_value = first, count
    return count
