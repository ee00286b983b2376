"""Picks a record's format, and reads its value."""

from typing import Any

from stream_nb.errors import BadEvent
from stream_nb.events.formats.defaults import WithDefaults, settled
from stream_nb.events.formats.json import read_json
from stream_nb.events.formats.registry import Registry, framed
from stream_nb.events.formats.values import normalised
from stream_nb.records import Record
from stream_nb.settings.registry import RegistrySettings


class Deserializer:
    def __init__(self, settings: RegistrySettings) -> None:
        self._registry = Registry(settings) if settings.url else None

    def begin_batch(self) -> None:
        if self._registry:
            self._registry.forget_misses()

    def value(self, record: Record) -> Any:
        """Deserializes a record's value.

        The caller may change the outermost object. Raises Unavailable if a registry is down.
        """
        if record.body is not None:
            return normalised(record.body)
        if not record.value:
            return None
        if self._registry and (frame := framed(record.value, record, "value")):
            return self._registry.read(frame)
        try:
            return read_json(record.value)
        except BadEvent:
            if record.value[0] == 0 or not framed(record.value, record, "value"):
                raise
        raise BadEvent(
            "not_json", "not JSON: a header names its schema; set registry.url to read it"
        )

    def key(self, record: Record) -> Any:
        """Deserializes a record's key, for producers that serialize keys as they do values."""
        key = record.key or b""
        if self._registry and (frame := framed(key, record, "key")):
            value = self._registry.read(frame)
            return settled(value.body, meant=True) if type(value) is WithDefaults else value
        return read_json(key) if key.startswith((b"{", b'"')) else key_text(key)


def key_text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")
