"""What a record with features is: to the event under its id, and to the stream as a whole."""

from collections.abc import Callable
from enum import Enum, auto

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.engine.spans import Spans
from stream_nb.events.event import Event
from stream_nb.model.input.features import Flat, pack, spelled, unpack
from stream_nb.model.input.unpacking import read_feature, read_width
from stream_nb.model.layout import EMBEDDING, FIELD_VALUE, STRING, combine, hash_span
from stream_nb.storage.migrations.version_1 import ALREADY_CONVERTED
from stream_nb.tenancy import prefix_of

Convert = Callable[[list[bytes]], list[bytes]]

_MOST_NAMES = 1024  # a stream with more has no fixed shape
_FEW_NAMES = 32
_NUMBER, _WORD, _PROSE = range(3)  # kinds of value
_SPACE, _PROSE_SPACES = ord(" "), 2


class Likeness(Enum):
    SAME = auto()  # the same values, nulls aside
    AGREES = auto()  # gives none of the event's fields another value
    DIFFERS = auto()
    BLANK = auto()  # has no value at all


class EventShape(msgspec.Struct, array_like=True):
    """The fields of a partition's unlabelled events. Part of the stored format.

    A flat record with an id, a label and a reviewer's name could be a labelled event. Its shape
    tells that it is not, also when its event has not come yet or has been forgotten.
    """

    names: list[str] = []  # that any has had
    constant: dict[str, int] = {}  # that all have had, each with its size in the first
    size: int = 0  # of the first
    kinds: list[int] = []  # of value that any has had

    def labels_among(
        self, features: list[bytes], sizes: Array, awaits: Array, flat: Array
    ) -> Array:
        """Returns the places of the `flat` labelled records that are labels alone.

        It learns from those that `awaits` marks, and judges each record by the ones before it.
        """
        (places,) = np.nonzero(awaits | flat)
        if len(self.names) > _MOST_NAMES or not len(places):
            return places[:0]
        shapes = np.empty(len(places), np.uint64)
        packed = Spans.of_joined(b"".join(features), sizes).take(places)
        _shapes(*packed.for_kernel(), np.empty(1, FIELD_VALUE), shapes)
        (teaching,) = np.nonzero(awaits[places])
        firsts = np.sort(teaching[np.unique(shapes[teaching], return_index=True)[1]]).tolist()
        found, start = [places[:0]], 0
        for end in (*firsts, len(places)):
            shape = self._with(features[places[end]]) if end < len(places) else None
            if shape != self:
                judged = start + np.flatnonzero(flat[places[start:end]])
                _, each, which = np.unique(shapes[judged], True, True)
                verdicts = [self._is_label(features[place]) for place in places[judged[each]]]
                found.append(places[judged[np.array(verdicts, bool)[which]]])
                if shape is None or len(self.names) > _MOST_NAMES:
                    break
                self.names, self.constant, self.size = shape.names, shape.constant, shape.size
                self.kinds, start = shape.kinds, end
        return np.concatenate(found)

    def _with(self, packed: bytes) -> "EventShape":
        features = unpack(packed)
        values = _present(features)
        kinds = sorted({*self.kinds, *(_kind(features[name]) for name in values)})
        if not self.names:
            sizes = {name: len(value) + 1 for name, value in values.items()}
            return EventShape(list(values), sizes, sum(sizes.values()), kinds)
        constant = {name: size for name, size in self.constant.items() if name in values}
        return EventShape(list(dict.fromkeys([*self.names, *values])), constant, self.size, kinds)

    def _is_label(self, packed: bytes) -> bool:
        """It has a field that no event has had, and lacks most of what they all have.

        Renamed and sparse fields are new too, but they hold prose or numbers as the events do. A
        single word proves nothing, since that is what a reviewer's name is.
        """
        features = unpack(packed)
        own = _present(features).keys()
        new = [_kind(features[name]) for name in own - self.names]
        if not 0 < len(self.names) <= _MOST_NAMES or not new:
            return False
        lacking = [size for name, size in self.constant.items() if name not in own]
        if {*new} <= {*self.kinds} - {_WORD} and 2 * len(new) >= len(lacking):
            return False
        is_fixed = bool(self.constant) or len(self.names) <= _FEW_NAMES
        return 2 * sum(lacking) > self.size or (is_fixed and own.isdisjoint(self.names))


def likeness(known: bytes, given: bytes, convert: Convert) -> Likeness:
    """`convert` is for an event that format version 1 stored after its conversion."""
    if known == given:
        return Likeness.SAME
    ours, theirs = _comparable(known, given, convert)
    if ours == theirs:
        return Likeness.SAME
    if not theirs:
        return Likeness.BLANK
    return Likeness.DIFFERS if _differing(ours, theirs) else Likeness.AGREES


def differing_field(known: bytes, given: bytes, convert: Convert) -> str | None:
    return next(iter(_differing(*_comparable(known, given, convert))), None)


def share_a_field(known: bytes, given: bytes) -> bool:
    return not _present(unpack(known)).keys().isdisjoint(_present(unpack(given)))


def completed(event: Event, known: bytes) -> bytes:
    """Returns the event's features with the values that a change feed left out as unchanged."""
    assert event.features is not None
    kept = {
        name: value
        for name, value in unpack(known).items()
        if any(name == path or name.startswith(f"{path}.") for path in event.unchanged)
    }
    return prefix_of(event.features) + pack(kept | unpack(event.features))


def _comparable(known: bytes, given: bytes, convert: Convert) -> tuple[dict[str, str], ...]:
    ours = unpack(known)
    if ALREADY_CONVERTED in ours:
        (given,) = convert([given])
    return _present(ours), _present(unpack(given))


def _present(features: Flat) -> dict[str, str]:
    return {name: spelled(value) for name, value in features.items() if value is not None}


def _kind(value: object) -> int:
    if not isinstance(value, str):
        return _NUMBER
    return _PROSE if value.count(" ") >= _PROSE_SPACES else _WORD


def _differing(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    """An empty text is what a shared schema without nulls sends for a field that it leaves out."""
    return [name for name, value in theirs.items() if value and ours.get(name, value) != value]


@kernel
def _shapes(text: Array, starts: Array, ends: Array, scratch: Array, shapes: Array) -> None:
    """Writes a hash of the names and kinds of each event's values, whatever their order."""
    value = scratch[0]
    for number in range(len(starts)):
        width, position = read_width(text, starts[number], ends[number])
        shapes[number] = 0
        while width > 0 and position >= 0:
            position, width = read_feature(text, position, ends[number], value), width - 1
            if position >= 0 and 0 <= value.kind < EMBEDDING:
                kind, spaces = _WORD if value.kind == STRING else _NUMBER, 0
                for index in range(value.start, value.end if kind == _WORD else 0):
                    if (spaces := spaces + (text[index] == _SPACE)) == _PROSE_SPACES:
                        kind = _PROSE
                        break
                name = hash_span(text, value.name_start, value.name_end)
                shapes[number] += combine(name, np.uint64(kind))
