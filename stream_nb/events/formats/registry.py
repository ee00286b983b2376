"""Reads Avro, Protobuf and JSON whose schema a Schema Registry has."""

from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

from stream_nb.errors import BadEvent, printable
from stream_nb.events.formats.json import read_json
from stream_nb.events.formats.lookups import (
    BadSchema,
    Lookups,
    SchemaId,
    Source,
    UnknownSchema,
    missing_extra,
)
from stream_nb.records import Record
from stream_nb.settings.registry import RegistrySettings

_MAX_SCHEMAS = 1000

Reader = Callable[[bytes], Any]


class Framed(NamedTuple):
    schema_id: SchemaId
    subject: str | None
    payload: bytes


def framed(data: bytes, record: Record, side: str) -> Framed | None:
    """Finds the schema id of a record's "key" or "value".

    It comes before the data, or in a header.
    """
    subject = None if record.partition is None else f"{record.source}-{side}"
    for name, header in record.headers:
        if header and name == f"__{side}_schema_id":
            if header[0] == 1 and len(header) >= 17:
                return Framed(UUID(bytes=header[1:17]), subject, header[17:] + data)
            data = header + data
            break
    if len(data) < 5 or data[0] != 0:
        return None
    return Framed(int.from_bytes(data[1:5]), subject, data[5:])


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        try:
            from stream_nb.events.formats.avro import AvroReader
        except ImportError:
            raise missing_extra() from None
        self._lookups = Lookups(settings)
        self._formats: dict[str, Callable[[list[Source]], Reader]] = {
            "AVRO": AvroReader,
            # It is not validated, which would fetch whatever address a schema refers to.
            "JSON": lambda sources: read_json,
            "PROTOBUF": _protobuf_reader,
        }
        self._readers: dict[tuple[SchemaId, str | None], Reader] = {}
        self._misses: set[tuple[SchemaId, str | None]] = set()

    def forget_misses(self) -> None:
        """Forgets which schemas were missing.

        A replica of the registry can lag, so each batch asks again.
        """
        self._misses.clear()

    def read(self, frame: Framed) -> Any:
        reader = self._readers.get(frame[:2]) or self._reader(frame.schema_id, frame.subject)
        try:
            return reader(frame.payload)
        except BadEvent:
            raise
        except BadSchema as fault:
            raise BadEvent("not_json", f"schema {frame.schema_id} {fault}") from None
        except RecursionError:
            raise BadEvent("too_large", "the value is nested too deeply") from None
        except Exception:  # Decoders raise all sorts, and quote the payload as they do.
            detail = f"the value cannot be read with its schema {frame.schema_id}"
            raise BadEvent("not_json", detail) from None

    def _reader(self, schema_id: SchemaId, subject: str | None) -> Reader:
        key = schema_id, subject
        if len(self._readers) >= _MAX_SCHEMAS or len(self._misses) >= _MAX_SCHEMAS:
            self._readers.clear()
            self._misses.clear()
        try:
            if key in self._misses:
                raise UnknownSchema
            kind, sources = self._lookups.sources(schema_id, subject)
            if kind not in self._formats:
                name = printable(kind[:20])
                raise BadSchema(f"is {name}; only Avro, Protobuf and JSON Schema can be read")
            reader = self._formats[kind](sources)
        except UnknownSchema:
            self._misses.add(key)
            raise BadEvent("not_json", f"the registry has no schema {schema_id}") from None
        except BadSchema as fault:
            reader = _refusing(str(fault))
        self._readers[key] = reader
        return reader


def _refusing(why: str) -> Reader:
    def refuse(payload: bytes) -> None:
        raise BadSchema(why)

    return refuse


def _protobuf_reader(sources: list[Source]) -> Reader:
    try:
        from stream_nb.events.formats.protobuf import ProtobufReader

        return ProtobufReader(sources)
    except ImportError:
        raise BadSchema('is Protobuf; to read it, run: pip install "stream-nb[protobuf]"') from None
