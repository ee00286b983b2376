"""Schema Registry framing and Avro, against a stand-in for the registry."""

import base64
import json
import ssl
import sys
import uuid
from urllib.parse import quote

import pytest

from stream_nb.errors import InputError, Unavailable
from stream_nb.events.event import Kind
from tests.events.building import builder_for, built, features, record_of
from tests.events.registries import (
    MAIL,
    NOON,
    PAGES,
    PAID,
    SENDER,
    avro,
    builder_with,
    framed,
    publish,
    record_schema,
    serving,
)
from tests.support.kafka import free_ports
from tests.support.kafka_secured import write_certificates

GUID = uuid.UUID(int=77)
BY_GUID = [("__value_schema_id", b"\1" + GUID.bytes)]


def build(builder, *values):
    return builder.build([record_of(value, offset) for offset, value in enumerate(values)])


def test_a_topic_may_hold_framed_and_plain_values(registry):
    values = [PAID, b'{"a": 1}', framed(2, b'{"b": 2}'), MAIL, PAID, b""]
    events, rejections = build(builder_with(registry), *values)
    paid = {"note": "é", "amount": 12.5}
    assert rejections == []
    expected = [paid, {"a": 1}, {"b": 2}, {"sender.domain": "example.org"}, paid]
    assert list(map(features, events[:-1])) == expected
    assert (events[0].time, events[-1].kind) == (NOON.timestamp(), Kind.TOMBSTONE)
    assert [event.record.value for event in events] == values
    assert registry.asked.count("/schemas/ids/1") == 1


@pytest.mark.parametrize(
    ("value", "detail"),
    [
        (framed(1, b"\x7fprivate"), "cannot be read with its schema 1"),
        (PAID[:-2], "cannot be read with its schema 1"),
        (PAID + b"private", "cannot be read with its schema 1"),
        (framed(1, b"\x02\xfe\xff\xff\xff\xff\x7fprivate"), "cannot be read with its schema 1"),
        (framed(2, b"{private"), "broken JSON"),
        (framed(3, b"private"), "schema 3 is XSD"),
        (framed(6, b"private"), "schema 6 is not valid Avro"),
        (framed(9, b"private"), "no schema 9"),
        (framed(2**32 - 1, b"private"), "no schema 4294967295"),
    ],
    ids=["noise", "cut", "long", "huge", "json", "xsd", "bad-schema", "no-id", "no-such-id"],
)
def test_a_bad_value_is_rejected_and_its_neighbours_are_not(registry, value, detail):
    publish(registry, 6, record_schema("Broken", a="Missing"))
    events, rejections = build(builder_with(registry), PAID, value, value, PAID)
    assert [event.record.offset for event in events] == [0, 3]
    assert [(each.record.value, each.reason) for each in rejections] == [(value, "not_json")] * 2
    assert detail in rejections[0].detail
    assert "private" not in rejections[0].detail
    assert len(registry.asked) <= 3


def test_a_schema_that_was_unknown_is_asked_for_again_in_the_next_batch(registry):
    builder, value = builder_with(registry), framed(9, avro(SENDER, {"domain": "a"}))
    assert "no schema 9" in built(builder, value).detail
    publish(registry, 9, SENDER)
    assert features(built(builder, value)) == {"domain": "a"}


def test_one_schema_serves_events_and_their_labels(registry):
    nullable = {"text": "string", "label": "string", "retract": "boolean", "features": SENDER}
    schema = record_schema("M", id="string", **{k: ["null", v] for k, v in nullable.items()})
    publish(registry, 7, schema)
    rows = [{"text": "zebra offer"}, {"label": "spam"}, {"retract": True}]
    values = [framed(7, avro(schema, dict.fromkeys(nullable) | {"id": "m1"} | row)) for row in rows]
    kinds = [event.kind for event in build(builder_with(registry), *values)[0]]
    assert kinds == [Kind.UNLABELLED, Kind.LABEL, Kind.WITHDRAWAL]


def test_a_union_of_referred_types_is_read(registry):
    publish(registry, 7, ["null", "Sender"], references=[("Sender", json.dumps(SENDER))])
    value = framed(7, avro(["null", SENDER], {"domain": "a"}))
    assert features(built(builder_with(registry), value)) == {"domain": "a"}


def test_a_time_past_the_calendar_is_null_and_spares_its_record(registry):
    stamp = {"type": "long", "logicalType": "timestamp-millis"}
    day = {"type": "int", "logicalType": "date"}
    publish(registry, 7, record_schema("T", until=["null", stamp], due=day, since=stamp))
    numbers = record_schema("T", until=["null", "long"], due="int", since="long")
    value = framed(7, avro(numbers, {"until": 2**63 - 1, "due": 2**31 - 1, "since": 1500}))
    expected = {"until": None, "due": None, "since": "1970-01-01T00:00:01.500000Z"}
    assert features(built(builder_with(registry), value)) == expected


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        (["null", "T"], b"\2" * 10**6 + b"\0"),
        ({"type": "array", "items": "null"}, avro("long", 2**60)),
        ({"type": "array", "items": record_schema("Empty")}, avro("long", 2**60)),
        ({"type": "bytes", "logicalType": "decimal", "precision": 9}, avro("bytes", b"1" * 10**6)),
    ],
    ids=["chain", "nulls", "empty-records", "decimal"],
)
def test_a_value_that_would_crash_or_stall_the_reader_is_refused(registry, kind, payload):
    publish(registry, 7, record_schema("T", a=kind))
    assert built(builder_with(registry), framed(7, payload)).reason == "too_large"


def test_a_short_chain_of_records_is_read(registry):
    publish(registry, 7, record_schema("T", n="int", next=["null", "T"]))
    event = built(builder_with(registry), framed(7, bytes([2, 2, 4, 0])))
    assert features(event) == {"n": 1, "next.n": 2, "next.next": None}


def test_the_schema_may_be_named_in_a_header(registry):
    registry.pages[f"/schemas/guids/{GUID}"] = PAGES["/schemas/ids/1"]
    for headers in (BY_GUID, [("__value_schema_id", PAID[:5])]):
        assert features(built(builder_with(registry), PAID[5:], headers=headers))["amount"] == 12.5
        assert "set registry.url" in built(builder_for(), PAID[5:], headers=headers).detail


def test_a_guid_is_unknown_to_a_registry_that_has_none_but_not_to_a_wrong_address(registry):
    no_route = 404, {"error_code": 0}
    registry.faults[f"/schemas/guids/{GUID}"] = no_route
    assert f"no schema {GUID}" in built(builder_with(registry), PAID[5:], headers=BY_GUID).detail
    registry.faults[f"/schemas/ids/{2**31 - 1}"] = no_route
    with pytest.raises(Unavailable):
        built(builder_with(registry), PAID[5:], headers=BY_GUID)


def test_each_topic_gets_the_schema_of_its_own_context(registry):
    other = {"schema": json.dumps(record_schema("Place", town="string"))}
    publish(registry, 7, SENDER)
    registry.pages["/schemas/ids/7?subject=places-value"] = other
    builder, value = builder_with(registry), framed(7, avro("string", "a"))
    assert features(built(builder, value, source="places")) == {"town": "a"}
    assert features(built(builder, value, source="senders")) == {"domain": "a"}


def put_in_context(registry, subject, schema, *references):
    listed = [{"name": name, "subject": it, "version": 1} for name, it in references]
    page = {"schema": json.dumps(schema), "references": listed}
    registry.pages[f"/subjects/{quote(subject, safe='')}/versions/1"] = page


@pytest.mark.parametrize("told_by", ["the answer", "the id's subjects", "the guid's ids"])
def test_references_are_resolved_in_the_schemas_own_context(registry, told_by):
    # The default context has a "sender" too, whose field is named "domain".
    put_in_context(registry, ":.eu:sender", record_schema("Sender", country="string"))
    page = registry.pages[f"/schemas/guids/{GUID}"] = PAGES["/schemas/ids/4"]
    value, headers = MAIL, []
    if told_by == "the answer":
        registry.pages["/schemas/ids/4"] = page | {"subject": ":.eu:events-value"}
    elif told_by == "the id's subjects":
        path = "/schemas/ids/4/subjects?subject=events-value&deleted=true"
        registry.pages[path] = [":.eu:events-value"]
    else:
        registry.pages[f"/schemas/guids/{GUID}/ids"] = [{"context": ".eu", "id": 4}]
        value, headers = MAIL[5:], BY_GUID
    event = built(builder_with(registry), value, headers=headers)
    assert features(event) == {"sender.country": "example.org"}


def test_a_reference_to_another_context_takes_its_own_references_from_there(registry):
    listed = [{"name": "Sender", "subject": ":.shared:sender", "version": 1}]
    page = PAGES["/schemas/ids/4"] | {"subject": ":.eu:events-value", "references": listed}
    registry.pages["/schemas/ids/4"] = page
    sender = record_schema("Sender", at="Place")
    put_in_context(registry, ":.shared:sender", sender, ("Place", "geo/place"))
    put_in_context(registry, ":.shared:geo/place", record_schema("Place", town="string"))
    put_in_context(registry, ":.eu:geo/place", record_schema("Place", street="string"))
    assert features(built(builder_with(registry), MAIL)) == {"sender.at.town": "example.org"}


def test_a_context_is_guessed_only_where_the_registry_will_not_tell(registry):
    registry.faults["/schemas/ids/4/subjects"] = 503, b""
    with pytest.raises(Unavailable):
        built(builder_with(registry), MAIL)
    for status in (403, 404):
        registry.faults["/schemas/ids/4/subjects"] = status, {"error_code": status}
        assert features(built(builder_with(registry), MAIL)) == {"sender.domain": "example.org"}


@pytest.mark.parametrize("code", [40401, 40402, 40403])
def test_each_of_the_registrys_codes_for_a_missing_schema_rejects_the_record(registry, code):
    registry.faults["/schemas/ids/9"] = 404, {"error_code": code, "message": "Not found"}
    assert "no schema 9" in built(builder_with(registry), framed(9, b"a")).detail


def test_apicurios_old_address_gets_the_new_one(registry):
    registry.faults["/apis/ccompat/v6/schemas/ids/1"] = 404, b"<html>not found</html>"
    with pytest.raises(Unavailable, match="ends in /apis/ccompat/v7"):
        built(builder_for(registry={"url": f"{registry.url}/apis/ccompat/v6"}), PAID)


def test_debeziums_decimals_of_any_scale_are_numbers_wherever_they_lie(registry):
    number = record_schema("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
    schema = record_schema("Row", price=number, fees={"type": "array", "items": number["name"]})
    publish(registry, 7, schema)
    row = {"price": {"scale": 0, "value": b"\x2a"}, "fees": [{"scale": 1, "value": b"\xfb"}]}
    event = built(builder_with(registry), framed(7, avro(schema, row)))
    assert features(event) == {"price": 42, "fees.0": -0.5}


def test_a_framed_key_gives_the_id_of_a_change(registry):
    publish(registry, 7, record_schema("Key", ticket="int"))
    builder = builder_with(registry, events={"envelope": "debezium", "id_from_key": True})
    change = {"op": "c", "after": {"text": "a"}}
    assert built(builder, change, key=framed(7, avro("int", 41))).id == "41"


@pytest.mark.parametrize("path", ["/schemas/ids/4", "/subjects/sender/versions/1"])
@pytest.mark.parametrize(
    "answer",
    [
        (500, {"error_code": 50001, "message": "store error"}),
        (503, b"<html>busy</html>"),
        (429, b""),
        (404, b"<html>not found</html>"),
        (404, {"error_code": 404, "message": "HTTP 404 Not Found"}),
        (200, b"<html>sign in</html>"),
        (200, {}),
    ],
)
def test_a_failing_registry_rejects_nothing_and_is_asked_again(registry, path, answer):
    builder = builder_with(registry)
    registry.faults[path] = answer
    with pytest.raises(Unavailable, match=registry.url):
        build(builder, MAIL)
    registry.faults.clear()
    records, rejections = build(builder, MAIL)
    assert (len(records), rejections) == (1, [])


def test_a_registry_that_is_down_holds_up_only_framed_values():
    builder = builder_for(registry={"url": f"http://127.0.0.1:{free_ports(1)[0]}"})
    assert len(build(builder, b'{"a": 1}')[0]) == 1
    with pytest.raises(Unavailable):
        build(builder, PAID)


def test_basic_authentication(registry):
    registry.authorization = f"Basic {base64.b64encode(b'me:a:b@c').decode()}"
    assert build(builder_with(registry, {"username": "me", "password": "a:b@c"}), PAID)[0]
    with pytest.raises(InputError, match=r"registry\.username") as raised:
        build(builder_with(registry, {"username": "me", "password": "hush"}), PAID)
    assert "hush" not in str(raised.value)


def test_a_private_authority(tmp_path):
    write_certificates(certificates := tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificates / "broker-both.pem")
    with serving(tls) as server:
        assert build(builder_with(server, {"ca_file": certificates / "ca.pem"}), PAID)[0]
        with pytest.raises(InputError, match="not trusted"):
            build(builder_with(server), PAID)
        with pytest.raises(InputError, match=r"absent\.pem"):
            builder_with(server, {"ca_file": certificates / "absent.pem"})


def test_a_missing_extra_is_named(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka.schema_registry", None)
    with pytest.raises(InputError, match=r"stream-nb\[registry\]"):
        builder_with(registry)
