"""Envelopes: what Kafka Connect, Debezium and CloudEvents put around the data."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

from stream_nb.errors import BadEvent
from stream_nb.events.cloud_headers import binary_attributes
from stream_nb.events.formats.connect import column, has_schema, payload_of
from stream_nb.events.formats.json import embedded, read_json
from stream_nb.events.paths import Body, find
from stream_nb.records import Headers, Record
from stream_nb.settings.events import Envelope

_ROW_CHANGES = ("c", "u", "r")  # create, update, and a snapshot's read
_OTHER_CHANGES = ("d", "t", "m")  # delete, truncate, and a message in the log


class Opened(NamedTuple):
    data: Any  # None where there is nothing to predict or to learn
    attributes: Body  # what the envelope says of the data, with its time under "time"


class WrongEnvelope(Exception):
    """Says what the record was expected to be."""


def recognise(record: Record, body: Body | None = None) -> Envelope | None:
    """Returns the envelope that a record seems to have.

    Give the body of a record that is not JSON.
    """
    if "specversion" in binary_attributes(record.headers):
        return "cloudevents"
    try:
        found = body or record.body or read_json(record.value)
    except BadEvent:
        return None
    if has_schema(found):
        return "debezium" if _is_change(found["payload"]) else "connect"
    return "debezium" if _is_change(found) else "cloudevents" if _is_cloud_event(found) else None


def _connect(body: Any, headers: Headers) -> Opened:
    return Opened(payload_of(body), {})


def _debezium(body: Any, headers: Headers) -> Opened:
    change = payload_of(body)
    if change is None:
        return Opened(None, {})
    if not _is_change(change):
        raise WrongEnvelope('a Debezium change, with "op" and "after"')
    if change["op"] in _OTHER_CHANGES:
        return Opened(None, {})
    row = embedded(change.get("after"))  # MongoDB's documents come as text
    if type(row) is not dict:
        raise BadEvent(
            "bad_event",
            'the change has no row in "after"; for MongoDB, set the connector\'s capture.mode '
            "to change_streams_update_full",
        )
    attributes = {name: value for name, value in change.items() if name not in ("before", "after")}
    # The first is when the database changed, the second when the connector saw it.
    attributes["time"] = find(change, "source.ts_ms") or change.get("ts_ms")
    return Opened({name: column(value) for name, value in row.items()}, attributes)


def _is_change(body: Any) -> bool:
    if type(body) is not dict or body.get("op") not in _ROW_CHANGES + _OTHER_CHANGES:
        return False
    return "after" in body or "before" in body or find(body, "source.connector") is not None


def _cloud_event(body: Any, headers: Headers) -> Opened:
    attributes = binary_attributes(headers)
    if "specversion" in attributes:
        return Opened(body, attributes)
    if not _is_cloud_event(body):
        raise WrongEnvelope('a CloudEvent, with "specversion" or the header ce_specversion')
    attributes = dict(body)
    data, encoded = attributes.pop("data", None), attributes.pop("data_base64", None)
    if data is None and encoded is not None:
        try:
            decoded = base64.b64decode(encoded)
        except (ValueError, TypeError):
            raise BadEvent("bad_event", '"data_base64" is not base64') from None
        data = read_json(decoded)
    return Opened(data, attributes)


def _is_cloud_event(body: Any) -> bool:
    return type(body) is dict and "specversion" in body and ("type" in body or "data" in body)


OPENERS: dict[Envelope, Callable[[Any, Headers], Opened]] = {
    "connect": _connect,
    "debezium": _debezium,
    "cloudevents": _cloud_event,
}
