"""Kafka Connect's JSON: a payload beside the schema that says what its numbers and bytes mean."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stream_nb.errors import BadEvent, quoted
from stream_nb.events.formats.values import MAX_NESTING, decimal
from stream_nb.events.time import iso_date, iso_time, iso_time_of_day

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium."
_TIMES: dict[str, Callable[[int], str | None]] = {
    f"{_CONNECT}Date": iso_date,
    f"{_CONNECT}Time": partial(iso_time_of_day, per_second=10**3),
    f"{_CONNECT}Timestamp": partial(iso_time, per_second=10**3),
    f"{_DEBEZIUM}time.Date": iso_date,
    f"{_DEBEZIUM}time.Time": partial(iso_time_of_day, per_second=10**3),
    f"{_DEBEZIUM}time.MicroTime": partial(iso_time_of_day, per_second=10**6),
    f"{_DEBEZIUM}time.NanoTime": partial(iso_time_of_day, per_second=10**9),
    f"{_DEBEZIUM}time.Timestamp": partial(iso_time, per_second=10**3),
    f"{_DEBEZIUM}time.MicroTimestamp": partial(iso_time, per_second=10**6),
    f"{_DEBEZIUM}time.NanoTimestamp": partial(iso_time, per_second=10**9),
}

# What Debezium sends for a large column that an update did not touch, in each of its types.
UNCHANGED = "__debezium_unavailable_value"
_BYTES = UNCHANGED.encode()
_TEXTS = base64.b64encode(_BYTES).decode(), _BYTES.hex(), "b68a35a7-17ad-35b3-af2a-ae46edb4545a"
_MARKS = *_TEXTS, *([text] for text in (UNCHANGED, *_TEXTS)), list(_BYTES), {UNCHANGED: UNCHANGED}
_HSTORE_TEXT = re.compile(rf'\{{\s*"{UNCHANGED}"\s*:\s*"{UNCHANGED}"\s*\}}')


def has_schema(body: Any) -> bool:
    if type(body) is not dict or len(body) != 2 or "payload" not in body:
        return False
    schema = body.get("schema", False)
    return schema is None or (type(schema) is dict and "type" in schema)


def payload_of(body: Any) -> Any:
    """Returns a record's payload.

    A converter may be told to leave the schema out, and the body is then the payload.
    """
    return _typed(body["payload"], body["schema"], "payload") if has_schema(body) else body


def _typed(value: Any, schema: Any, name: str, depth: int = MAX_NESTING) -> Any:
    if value is None or schema is None:
        return value
    if not depth:
        raise BadEvent("too_large", f"the record is nested past {MAX_NESTING} levels")
    try:
        kind, logical = schema["type"], schema.get("name")
        if logical in _TIMES and type(value) is int:
            return _TIMES[logical](value)
        if logical == f"{_CONNECT}Decimal" and type(value) is str:
            return _decimal(value, schema["parameters"]["scale"])
        if logical == f"{_DEBEZIUM}data.VariableScaleDecimal":
            return _decimal(value["value"], value["scale"])
        if kind == "struct":
            fields = {field["field"]: field for field in schema["fields"]}
            return {
                key: _typed(item, fields.get(key), key, depth - 1) for key, item in value.items()
            }
        if kind == "array" and type(value) is list:
            return [_typed(item, schema["items"], name, depth - 1) for item in value]
        if kind == "map":  # a list of pairs, unless its keys are strings
            pairs = value.items() if type(value) is dict else value
            return {
                str(key): _typed(item, schema["values"], name, depth - 1) for key, item in pairs
            }
    except BadEvent:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        raise BadEvent("bad_event", f"{quoted(name)} does not fit its Connect schema") from None
    return value


def _decimal(encoded: str, scale: str | int) -> Any:
    return decimal(base64.b64decode(encoded, validate=True), int(scale))


def marked(value: Any) -> Any:
    """Returns `UNCHANGED` for any spelling of that mark, and any other value as it is."""
    is_mark = value in _MARKS or (type(value) is str and _HSTORE_TEXT.fullmatch(value))
    return UNCHANGED if is_mark else value


def column(value: Any) -> Any:
    """Decodes a Debezium column, as far as that is possible without its schema."""
    if type(value) is dict and value.keys() == {"scale", "value"}:  # a decimal of any scale
        with suppress(ValueError, TypeError, ArithmeticError):
            return _decimal(value["value"], value["scale"])
    return marked(value)
