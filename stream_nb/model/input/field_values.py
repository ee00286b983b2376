"""Routes each of an event's values to the fields that count it."""

import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.errors import StateError
from stream_nb.model.input.characters import NORMAL
from stream_nb.model.input.derived import with_derived
from stream_nb.model.input.features import MAX_NAME
from stream_nb.model.input.fields import DESCRIPTIONS, INTERACTIONS, Fields
from stream_nb.model.input.tokens import in_normal_form
from stream_nb.model.input.unpacking import read_feature, read_width
from stream_nb.model.layout import FIELD_VALUE, STRING, Routed, find_sorted

_CORRUPT = -1


class Router:
    def __init__(self, fields: Fields, max_fields: int, interacts: bool = False) -> None:
        self.interacts = interacts
        self._interactions = np.zeros(0, np.int64)  # their fields, once there are two others
        self._fields = fields
        self._max_fields = max_fields
        self._routes: dict[int, list[int]] = {}
        self._index()
        self._room = 0  # for values; a batch is much like the one before
        self.dropped = 0

    def values(self, packed: list[bytes], steps: Array, source: int) -> Routed:
        """Returns the events' values with their fields, and adds the fields that are taught."""
        joined, sizes = b"".join(packed), np.fromiter(map(len, packed), np.int64, len(packed))
        text = np.frombuffer(joined, np.uint8)
        values, astray, all_normal = self._read(text, sizes, steps)
        if astray:
            if self._add_routes(joined, values[values["field"] < 0], steps):
                values, astray, all_normal = self._read(text, sizes, steps)
            lost = (values["field"] < 0) & (values["kind"] <= STRING)
            self.dropped += int(np.count_nonzero(steps["weight"][values["step"][lost]] > 0))
        fields, described = self._fields, self._fields.ids.get(DESCRIPTIONS, -1)
        is_due = (
            self.interacts and not len(self._interactions) and len(fields.rows) - fields.derived > 1
        )
        if is_due and INTERACTIONS[0].part not in fields.left_out:
            self._interactions = np.array([fields.add(field) for field in INTERACTIONS])
        if astray or len(self._interactions) or described >= 0:
            values = with_derived(values, steps, self._interactions, described, ~steps["is_old"])
        if fields.revisions.count:
            values = self._as_learned(values, steps, source)
        return Routed(text, values, all_normal)

    def _read(self, text: Array, sizes: Array, steps: Array) -> tuple[Array, bool, bool]:
        while True:
            values = np.empty(self._room + self._room // 4, FIELD_VALUE)
            self._room, count, astray, all_normal = _read(
                text, sizes, self._keys, self._targets, NORMAL, steps, values
            )
            if count == _CORRUPT:
                raise StateError("the stored features of an event are corrupt")
            if self._room <= len(values):
                return values[:count], astray, all_normal

    def _as_learned(self, values: Array, steps: Array, source: int) -> Array:
        """Leaves out the values of fields that were declared after their event was learned."""
        revisions = self._fields.revisions.of(steps, source)
        born = self._fields.rows["born"][values["field"]]
        return _only(values, born <= revisions[values["step"]], steps)

    def _add_routes(self, joined: bytes, unknown: Array, steps: Array) -> bool:
        fields, known = self._fields, len(self._routes)
        taught = steps["weight"][unknown["step"]] > 0
        # Taught values first and in order, so that the cap takes the same fields at any batch size.
        for teaches, values in ((True, unknown[taught]), (False, unknown[~taught])):
            firsts = values[np.sort(np.unique(values["route"], return_index=True)[1])]
            for key, start, end, kind in firsts[
                ["route", "name_start", "name_end", "kind"]
            ].tolist():
                name = joined[start:end].decode(errors="replace")
                wanted = fields.counting(name, kind) if len(name) <= MAX_NAME else []
                room = teaches and len(fields) - fields.derived + len(wanted) <= self._max_fields
                if wanted and (room or wanted[0] in fields.ids):
                    self._routes[key] = [fields.add(field) for field in wanted]
        if len(self._routes) > known:
            self._index()
        return len(self._routes) > known

    def _index(self) -> None:
        """Lays the routes out for the kernel. The last leads nowhere, for an index of -1."""
        keys = sorted(self._routes)
        targets = [[*self._routes[key], -1][:2] for key in keys]
        self._keys = np.array(keys, np.uint64)
        self._targets = np.array([*targets, [-1, -1]], np.int32)


def _only(values: Array, kept: Array, steps: Array) -> Array:
    values = values.compress(kept)
    bounds = values["step"].searchsorted(np.arange(len(steps) + 1))
    steps["first_value"], steps["end_value"] = bounds[:-1], bounds[1:]
    return values


@kernel
def _read(
    text: Array,
    sizes: Array,
    keys: Array,
    targets: Array,
    normal: Array,
    steps: Array,
    values: Array,
) -> tuple[int, int, bool, bool]:
    """Reads the events into `values`, for as long as there is room.

    Returns the room that is needed, how many values it read, whether any of them has no field,
    and whether all are in normal form.
    """
    room = count = end = 0
    astray, all_normal = False, True
    for number in range(len(steps)):
        start, end = end, end + sizes[number]
        width, position = read_width(text, start, end)
        if width < 0:
            return 0, _CORRUPT, astray, all_normal
        room += 2 * width
        steps[number].first_value = count
        for _ in range(width if room <= len(values) else 0):
            value = values[count]
            position = read_feature(text, position, end, value)
            if position < 0:
                return 0, _CORRUPT, astray, all_normal
            if value.kind >= 0:
                value.normal = in_normal_form(text, value, normal)
                route = find_sorted(keys, value.route)
                value.step, value.field = number, targets[route, 0]
                value.known, value.has_counts = 0, False
                astray, all_normal = astray or route < 0, all_normal and value.normal
                count += 1
                if targets[route, 1] >= 0:
                    values[count] = value
                    values[count].field = targets[route, 1]
                    count += 1
        steps[number].end_value = count
    return room, count, astray, all_normal
