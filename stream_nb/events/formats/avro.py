"""Avro, by fastavro, with guards where a value could stall or crash it."""

import io
import json
from collections.abc import Callable
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from stream_nb.errors import BadEvent
from stream_nb.events.formats.lookups import BadSchema, Source
from stream_nb.events.formats.values import MAX_DECIMAL_BYTES, MAX_VALUES, decimal, normalised

# fastavro has one table of logical types for the whole process, so ours get names of their own.
_OURS = "stream-nb-"
_DEBEZIUM_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_TIMES = (
    *("long-timestamp-millis", "long-local-timestamp-millis", "int-time-millis", "int-date"),
    *("long-timestamp-micros", "long-local-timestamp-micros", "long-time-micros"),
)


class AvroReader:
    def __init__(self, sources: list[Source]) -> None:
        self._weightless = 0
        self._recursive = False
        named: dict[str, Any] = {}
        try:
            for source in sources:
                schema = self._guarded(json.loads(source.text), ())
                self._schema = fastavro.parse_schema(schema, named)
        except Exception:
            raise BadSchema("is not valid Avro") from None
        self._schema = self._with_named(self._schema, named)
        # The compiled reader has no limit of depth, and a long chain overflows its stack.
        self._read = _read_py.schemaless_reader if self._recursive else fastavro.schemaless_reader

    def __call__(self, payload: bytes) -> Any:
        self._weightless = 0
        stream = io.BytesIO(payload)
        value = self._read(stream, self._schema, None)
        if stream.read().strip(b"\0"):  # Some producers send the padding of their buffer.
            raise ValueError("another schema wrote this")
        return normalised(value)

    def count_weightless(self) -> None:
        self._weightless += 1
        if self._weightless > MAX_VALUES:
            raise BadEvent("too_large", f"the record has over {MAX_VALUES:,} values")

    def _guarded(self, schema: Any, within: tuple[str, ...]) -> Any:
        if isinstance(schema, list):  # a union, whose choice takes a byte
            return [
                branch if branch == "null" else self._guarded(branch, within) for branch in schema
            ]
        if schema == "null":
            schema = {"type": "null"}
        if isinstance(schema, str):
            self._recursive |= schema.rpartition(".")[2] in within
            return schema
        kind, logical = schema["type"], schema.get("logicalType")
        if "fields" in schema:
            within = (*within, schema["name"].rpartition(".")[2])
            for field in schema["fields"]:
                field["type"] = self._guarded(field["type"], within)
                field.pop("default", None)  # of no use to a reader, and often not valid
        for key in schema.keys() & {"items", "values"}:
            schema[key] = self._guarded(schema[key], within)
        if (
            kind == "null"
            or schema.get("fields") == []
            or (kind, schema.get("size")) == ("fixed", 0)
        ):
            # These take no bytes, so that an array of them could claim any length.
            schema |= {"logicalType": f"{_OURS}weightless", "count": self.count_weightless}
        elif _DEBEZIUM_DECIMAL in (schema.get("connect.name"), schema.get("name")):
            schema["logicalType"] = f"{_OURS}decimal"
        elif f"{kind}-{_OURS}{logical}" in LOGICAL_READERS:
            schema["logicalType"] = f"{_OURS}{logical}"
        return schema

    @staticmethod
    def _with_named(schema: Any, named: dict[str, Any]) -> Any:
        """Resolves a schema's references by name.

        The schema may be only the name of a type that it refers to, or a union of such.
        """
        if isinstance(schema, list):
            return [AvroReader._with_named(branch, named) for branch in schema]
        if isinstance(schema, str) and schema in named:
            return fastavro.parse_schema(named[schema] | {"name": f"{schema}_"}, named)
        return schema


def _time(read: Callable[..., Any]) -> Callable[..., Any]:
    def read_or_null(*arguments: Any) -> Any:
        try:
            return read(*arguments)
        except (OverflowError, ValueError):  # The largest long is a common way to say "never".
            return None

    return read_or_null


def _decimal(data: bytes, *schemas: Any) -> Any:
    if len(data) > MAX_DECIMAL_BYTES:
        raise BadEvent("too_large", f"a decimal has over {MAX_DECIMAL_BYTES} bytes")
    return LOGICAL_READERS["bytes-decimal"](data, *schemas)


def _weightless(value: Any, schema: Any, reader_schema: Any) -> Any:
    schema["count"]()
    return value


LOGICAL_READERS.update(
    {name.replace("-", f"-{_OURS}", 1): _time(LOGICAL_READERS[name]) for name in _TIMES}
    | {f"{kind}-{_OURS}decimal": _decimal for kind in ("bytes", "fixed")}
    | {f"record-{_OURS}decimal": lambda record, *_: decimal(record["value"], record["scale"])}
    | {f"{kind}-{_OURS}weightless": _weightless for kind in ("null", "record", "fixed")}
)
