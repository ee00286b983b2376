import base64
import json

import pytest

from stream_nb.events.envelopes import recognise
from stream_nb.events.event import Kind
from tests.events.building import NOON, builder_for, decoded, features, record_of
from tests.events.envelopes import (
    ATTRIBUTES,
    CHANGE_WITH_SCHEMA,
    CLOUD_EVENT,
    CLOUD_HEADERS,
    CONNECT,
    DECIMAL,
    change,
    encoded,
    struct,
)


def opened(envelope, value, record=None, **keys):
    return decoded(value, record, events={"envelope": envelope, **keys})


@pytest.mark.parametrize(
    ("envelope", "value"), [("connect", CONNECT), ("debezium", CHANGE_WITH_SCHEMA)]
)
def test_logical_types_are_decoded_by_the_schema(envelope, value):
    event = opened(envelope, value)
    assert (event.id, event.time) == ("7", 5)
    assert features(event) == {
        "amount": -1234.56,
        "exact": 1.25,
        "rate": 1.5,
        "due": "2024-01-01",
        "seen": "2024-01-01T12:00:00Z",
        "never": None,
        "opens": "09:00:00",
        "fees.0": 0.5,
        "limits.1": 2,
        "note": None,
    }


@pytest.mark.parametrize(
    "value", [{"a": 1}, {"schema": {"type": "string"}, "payload": '{"a": 1}'}], ids=str
)
def test_connect_without_a_struct(value):
    assert features(opened("connect", value)) == {"a": 1}


@pytest.mark.parametrize("op", ["c", "u", "r"])
def test_a_change_is_its_row_at_the_databases_time(op):
    row = {"id": 1, "body": "win", "label": "spam"}
    event = opened("debezium", change(op, row, before=row | {"body": "old"}))
    assert (event.kind, event.id, features(event)) == (Kind.LABELLED, "1", {"body": "win"})
    assert (event.time, event.dated) == (NOON, True)


def test_a_rows_own_time_comes_first():
    times = [
        opened("debezium", change("c", {"a": 1, "at": at}), time="at").time for at in (5, None)
    ]
    assert times == [5, NOON]


@pytest.mark.parametrize(
    ("envelope", "value"),
    [
        ("debezium", change("d", None, before={"id": 1, "label": "spam"})),
        ("debezium", {"op": "t", "source": {"connector": "postgresql"}}),
        ("debezium", {"schema": None, "payload": None}),
        ("debezium", b""),
        ("connect", {"schema": {"type": "struct"}, "payload": None}),
        ("cloudevents", ATTRIBUTES),
    ],
)
def test_a_delete_or_an_empty_envelope_is_a_tombstone(envelope, value):
    assert opened(envelope, value).kind == Kind.TOMBSTONE


def test_unchanged_columns_of_any_type_are_named():
    mark = "__debezium_unavailable_value"
    row = {"id": 1, "body": mark, "blob": base64.b64encode(mark.encode()).decode(), "tags": [mark]}
    event = opened("debezium", change("u", row | {"n": {"scale": 1, "value": encoded(15)}}))
    assert (event.unchanged, features(event)) == (("body", "blob", "tags"), {"n": 1.5})


def test_mongodbs_documents_come_as_text():
    document = json.dumps({"_id": {"$oid": "65f1"}, "text": "a", "label": "ham"})
    event = opened("debezium", change("c", document), id="_id")
    assert (event.id, event.label, features(event)) == ("65f1", "ham", {"text": "a"})


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ({"ticket": 41}, "41"),
        ({"schema": struct(a={"type": "int32"}), "payload": {"a": 4, "b": "x"}}, "4,x"),
        ("m1", "m1"),
    ],
)
def test_the_primary_key_may_be_the_id(key, name):
    record = {"key": json.dumps(key).encode()}
    assert opened("debezium", change("c", {"a": 1}), record, id_from_key=True).id == name


@pytest.mark.parametrize(
    ("value", "record"),
    [
        (CLOUD_EVENT, {}),
        (ATTRIBUTES | {"data": '{"text": "a"}'}, {}),
        (ATTRIBUTES | {"data_base64": base64.b64encode(b'{"text": "a"}').decode()}, {}),
        ({"text": "a"}, {"headers": CLOUD_HEADERS}),
    ],
    ids=["structured", "text", "base64", "binary"],
)
def test_a_cloud_events_attributes_give_what_its_data_lacks(value, record):
    event = opened("cloudevents", value, record)
    assert (event.id, event.time, features(event)) == ("e-1", NOON, {"text": "a"})
    event = opened("cloudevents", value, record, id="subject", label="type", label_source="source")
    assert (event.id, event.label, event.source) == ("t-9", "ticket.opened", "/desk")
    assert features(event) == {"text": "a"}


def test_a_label_in_a_cloud_event_names_its_event_and_not_itself():
    event = opened("cloudevents", ATTRIBUTES | {"data": {"id": "m1", "label": "spam"}})
    assert (event.kind, event.id) == (Kind.LABEL, "m1")


@pytest.mark.parametrize(
    ("envelope", "value", "detail"),
    [
        ("debezium", {"id": 1, "text": "private"}, "not a Debezium change"),
        ("debezium", change("u", None, patch="private"), "capture.mode"),
        ("cloudevents", {"id": 1, "text": "private"}, "see events.envelope"),
        ("cloudevents", ATTRIBUTES | {"data": "private"}, "not an object"),
        ("cloudevents", ATTRIBUTES | {"data_base64": "private"}, "not base64"),
        ("connect", {"schema": struct(a=DECIMAL), "payload": {"a": "private"}}, '"a" does not fit'),
        ("connect", {"schema": struct(a=DECIMAL), "payload": {"a": "AAAA" * 10**5}}, "450 bytes"),
    ],
)
def test_a_record_that_does_not_fit_its_envelope_is_rejected(envelope, value, detail):
    rejection = opened(envelope, value)
    assert detail in rejection.detail
    assert "private" not in rejection.detail


@pytest.mark.parametrize(
    ("record", "envelope"),
    [
        (record_of(CONNECT), "connect"),
        (record_of(change("c", {"a": 1})), "debezium"),
        (record_of(CHANGE_WITH_SCHEMA), "debezium"),
        (record_of(b"", body=change("c", {"a": 1})), "debezium"),
        (record_of(CLOUD_EVENT), "cloudevents"),
        (record_of({"a": 1}, headers=CLOUD_HEADERS), "cloudevents"),
    ],
)
def test_an_envelope_without_its_setting_gets_one_warning(record, envelope):
    assert recognise(record) == envelope
    unset, set_ = builder_for(), builder_for(events={"envelope": envelope})
    for builder in (unset, set_):
        builder.build([record, record])
    (warning,) = unset.warnings
    assert f'set events.envelope = "{envelope}"' in warning
    assert set_.warnings == []


@pytest.mark.parametrize(
    "value",
    [
        {"op": "c", "source": "web"},
        {"op": "add", "before": 1, "after": 2},
        {"schema": "v2", "payload": {"a": 1}},
        {"id": 1, "type": "a", "source": "b", "data": {}},
        [1],
        b"text",
    ],
    ids=str,
)
def test_what_only_resembles_an_envelope_is_none(value):
    assert recognise(record_of(value)) is None
