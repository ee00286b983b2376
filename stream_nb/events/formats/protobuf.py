"""Protobuf, with its fields under the names that the schema gives them."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from stream_nb.errors import BadEvent
from stream_nb.events.formats.defaults import Default, WithDefaults
from stream_nb.events.formats.lookups import Source
from stream_nb.events.formats.protoc import describe
from stream_nb.events.formats.values import MAX_VALUES, decimal, normalised
from stream_nb.events.time import iso_time

_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
# Messages that stand for one value.
_VALUES: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda message: iso_time(
        message.seconds * 10**9 + message.nanos, 10**9
    ),
    "google.protobuf.Duration": lambda message: message.seconds + message.nanos / 1e9,
    "google.type.Date": lambda message: f"{message.year:04}-{message.month:02}-{message.day:02}",
    "confluent.type.Decimal": lambda message: decimal(message.value, message.scale),
    **{f"google.protobuf.{name}Value": lambda message: message.value for name in _WRAPPERS},
    **{f"google.protobuf.{name}": MessageToDict for name in ("Struct", "Value", "ListValue")},
}
# Each table's schema declares this message anew, so it is known by its fields.
_DEBEZIUM_DECIMAL = {"scale": FieldDescriptor.TYPE_INT32, "value": FieldDescriptor.TYPE_BYTES}


class ProtobufReader:
    def __init__(self, sources: list[Source]) -> None:
        self._file, self._pool = describe(sources)
        self._classes: dict[bytes, Any] = {}  # by the message indexes, as they are written
        self._defaults: dict[Any, dict[str, Default | None]] = {}
        self._as_value = cache(_as_value)
        self._room = 0

    def __call__(self, payload: bytes) -> WithDefaults:
        indexes, end = _message_indexes(payload)
        written = payload[:end]
        if written not in self._classes:
            self._classes[written] = self._class(indexes)
        self._room = MAX_VALUES
        return WithDefaults(self._message(self._classes[written].FromString(payload[end:])))

    def _class(self, indexes: list[int]) -> Any:
        names, choices = [self._file.package], self._file.message_type
        for index in indexes:
            names.append(choices[index].name)
            choices = choices[index].nested_type
        return GetMessageClass(self._pool.FindMessageTypeByName(".".join(filter(None, names))))

    def _message(self, message: Any) -> Any:
        descriptor = message.DESCRIPTOR
        if as_value := self._as_value(descriptor):
            self._spend(1)
            return normalised(as_value(message))
        if descriptor not in self._defaults:
            self._defaults[descriptor] = {
                field.name: _default(field) for field in descriptor.fields
            }
        body: dict[str, Any] = self._defaults[descriptor].copy()
        self._spend(len(body) + 1)
        for field, value in message.ListFields():
            if not field.is_repeated:
                body[field.name] = self._value(field, value)
                continue
            self._spend(len(value))
            if _is_map(field):
                entry = field.message_type.fields_by_name["value"]
                pairs = (
                    value
                    if isinstance(value, Mapping)
                    else {entry.key: entry.value for entry in value}
                )
                # A map has no order of its own, and features must come in the same one each time.
                body[field.name] = {
                    str(key): self._value(entry, pairs[key]) for key in sorted(pairs)
                }
            else:
                body[field.name] = [self._value(field, item) for item in value]
        return body

    def _value(self, field: Any, value: Any) -> Any:
        if field.message_type:
            return self._message(value)
        return _enum_name(field, value) if field.enum_type else normalised(value)

    def _spend(self, values: int) -> None:
        self._room -= values
        if self._room < 0:
            raise BadEvent("too_large", f"the record has over {MAX_VALUES:,} values")


def _as_value(descriptor: Any) -> Callable[[Any], Any] | None:
    """Returns what reads a message that stands for one value, and None for any other."""
    shape = {field.name: field.type for field in descriptor.fields if not field.is_repeated}
    if shape == _DEBEZIUM_DECIMAL and len(descriptor.fields) == len(shape):
        return _VALUES["confluent.type.Decimal"]
    return _VALUES.get(descriptor.full_name)


def _is_map(field: Any) -> bool:
    """Tells whether a field is a map, which some schemas spell out as a list of entries."""
    entry = field.message_type
    if entry is None or entry.containing_type is None or not entry.name.endswith("Entry"):
        return False
    return [member.name for member in entry.fields] == ["key", "value"]


def _default(field: Any) -> Default | None:
    """Returns what a field means where the message leaves it out."""
    if field.has_presence or field.is_repeated or field.default_value in ("", b""):
        return None
    value = _enum_name(field, 0) if field.enum_type else field.default_value
    return None if value is None else Default(value)


def _enum_name(field: Any, number: int) -> str | None:
    known = field.enum_type.values_by_number.get(number)
    name: str = known.name if known else str(number)
    return None if number == 0 and name.upper().endswith("UNSPECIFIED") else name


def _message_indexes(payload: bytes) -> tuple[list[int], int]:
    """Returns the path to the message's type in the schema, and where the message starts.

    >>> _message_indexes(bytes([0])), _message_indexes(bytes([4, 2, 0]))
    (([0], 1), ([1, 0], 3))
    """
    count, position = _varint(payload, 0)
    indexes = []
    for _ in range(count):
        index, position = _varint(payload, position)
        indexes.append(index)
    return indexes or [0], position


def _varint(payload: bytes, position: int) -> tuple[int, int]:
    """Reads a zigzag integer. An index is never negative, and two bytes hold any up to 8,191."""
    low = payload[position]
    high = payload[position + 1] if low >= 0x80 else 0
    if low & 1 or high >= 0x80 or (low >= 0x80 and not high):
        raise ValueError("not a message index")
    return (low & 0x7F | high << 7) >> 1, position + 1 + (low >= 0x80)
