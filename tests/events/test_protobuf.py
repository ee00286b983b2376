"""Protobuf, against a stand-in for the registry."""

import base64
import sys
import uuid

import pytest

from stream_nb.events.event import Kind
from tests.events.building import NOON, built, features
from tests.events.messages import REFERENCES, THREAD, TICKETS, descriptors, review, ticket
from tests.events.registries import builder_with, framed, publish, serving

pytestmark = pytest.mark.usefixtures("protoc")

INPUTS = {
    "mixed": {"label": "spam"},
    "optional": {"label": "abuse"},
    "reviews": {"label": "spam", "role": "labels"},
}
FULL = {
    "id": "t1",
    "time": {"seconds": NOON, "nanos": 500_000_000},
    "text": "é",
    "amount_cents": 2**53 + 1,
    "urgent": True,
    "score": 0.0,
    "channel": "WEB",
    "size": "LARGE",
    "sender": {"domain": "example.org"},
    "tags": ["a", "b"],
    "counts": {"y": 0, "x": 2},
    "known": {"value": False},
}
FULL_FEATURES = {
    "text": "é",
    "amount_cents": 2**53 + 1,
    "urgent": True,
    "score": 0.0,
    "channel": "WEB",
    "size": "LARGE",
    "sender.domain": "example.org",
    "sender.age": 0,
    "tags": "a\nb",
    "counts.x": 2,
    "counts.y": 0,
    "known": False,
}


@pytest.fixture(scope="module")
def builder():
    with serving() as server:
        publish(server, 7, TICKETS, "PROTOBUF", REFERENCES)
        server.pages[f"/schemas/guids/{uuid.UUID(int=7)}"] = server.pages["/schemas/ids/7"]
        yield builder_with(server, inputs=INPUTS)


def given(event):
    return {name: value for name, value in features(event).items() if value is not None}


def test_a_message_with_references_and_well_known_types(builder):
    event = built(builder, framed(7, ticket(**FULL)))
    assert (event.kind, event.id, event.time) == (Kind.UNLABELLED, "t1", NOON + 0.5)
    assert list(features(event).items()) == list(FULL_FEATURES.items())


def test_the_header_may_have_the_schema_and_the_indexes(builder):
    value = review(id="t1", spam=True)
    headers = [("__value_schema_id", b"\1" + uuid.UUID(int=7).bytes + value[:3])]
    assert built(builder, value[3:], source="reviews", headers=headers).label == "true"


def test_a_features_default_is_its_value_unless_the_field_can_be_unset(builder):
    event = built(builder, framed(7, ticket(text="a", label="spam")))
    assert (event.kind, event.id) == (Kind.LABELLED, None)
    assert given(event) == {"text": "a", "amount_cents": 0, "urgent": False, "size": "SMALL"}


def test_a_label_beside_nothing_but_defaults_is_a_label_alone(builder):
    assert built(builder, framed(7, ticket(id="t1", label="spam"))).kind == Kind.LABEL
    assert built(builder, framed(7, ticket(id="t1", label="a", urgent=True))).kind == Kind.LABELLED
    assert given(built(builder, framed(7, ticket(id="t1"))))["urgent"] is False


def test_a_labels_default_is_a_label_only_where_that_is_certain(builder):
    ham = framed(7, review(id="t1", spam=False, abuse=False))
    assert built(builder, ham, source="reviews").label == "false"
    assert built(builder, ham, source="optional").label == "false"
    assert builder.warnings == []
    assert built(builder, ham, source="mixed").label is None
    (warning,) = builder.warnings
    assert "make the field optional" in warning


def test_a_schema_that_comes_as_a_descriptor(registry):
    text = {
        file.name: base64.b64encode(file.SerializeToString()).decode() for file in descriptors()
    }
    references = [(name, text[name]) for name, _ in REFERENCES]
    publish(registry, 7, text["tickets.proto"], "PROTOBUF", references)
    builder = builder_with(registry, inputs=INPUTS)
    assert features(built(builder, framed(7, ticket(**FULL)))) == FULL_FEATURES
    # A descriptor declares the entries of its maps, and so they count in the indexes.
    value = bytes([4, 2, 2]) + review(id="t1", spam=True)[3:]
    assert built(builder, framed(7, value), source="reviews").label == "true"


def test_a_schema_as_confluents_registry_prints_it(registry):
    schema = """
        syntax = "proto3";
        import "confluent/type/decimal.proto";
        import "confluent/meta.proto";
        message Sale {
          repeated .Sale.CountsEntry counts = 1;
          confluent.type.Decimal price = 2 [(confluent.field_meta) = { doc: "in euros" }];
          message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }
        }
    """
    publish(registry, 7, schema, "PROTOBUF")
    counts, price = b"\x0a\x05\x0a\x01x\x10\x03", b"\x12\x06\x0a\x02\x04\xe2\x18\x02"
    event = built(builder_with(registry), framed(7, b"\0" + counts + price))
    assert features(event) == {"counts.x": 3, "price": 12.5}


def test_debeziums_decimal_may_have_a_scale_of_zero_which_is_left_out(registry):
    schema = """
        syntax = "proto3";
        message Envelope {
          Value after = 1;
          string op = 2;
          message Value {
            VariableScaleDecimal price = 1;
            repeated VariableScaleDecimal fees = 2;
            VariableScaleDecimal unset = 3;
            message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }
          }
        }
    """
    publish(registry, 7, schema, "PROTOBUF")
    row = b"\x0a\x03\x12\x01\x2a" + b"\x12\x05\x08\x01\x12\x01\xfb" + b"\x12\x03\x12\x01\x00"
    change = b"\0\x0a" + bytes([len(row)]) + row + b"\x12\x01c"
    event = built(builder_with(registry, events={"envelope": "debezium"}), framed(7, change))
    assert given(event) == {"price": 42, "fees.0": -0.5, "fees.1": 0}


@pytest.mark.parametrize(
    ("payload", "detail"),
    [
        (b"", "cannot be read with its schema 7"),
        (b"\x02\x12private", "cannot be read with its schema 7"),
        (b"\x02\x01private", "cannot be read with its schema 7"),
        (b"\xfe\xff\xff\x7fprivate", "cannot be read with its schema 7"),
        (b"\x00\x0a\x7fprivate", "cannot be read with its schema 7"),
        (THREAD + b"\x0a\x00" * 150_000, "over 200,000 values"),
    ],
    ids=["empty", "no-such-index", "negative-index", "many-indexes", "cut", "wide"],
)
def test_a_bad_message_is_rejected(builder, payload, detail):
    assert detail in built(builder, framed(7, payload)).detail


@pytest.mark.parametrize(
    "schema", ['syntax = "proto3"; message A { B b = 1; }', 'import "missing.proto";']
)
def test_a_schema_that_does_not_compile_is_named_with_the_cause(registry, schema):
    publish(registry, 7, schema, "PROTOBUF")
    detail = built(builder_with(registry), framed(7, b"\0")).detail
    assert detail.startswith("schema 7 is not valid Protobuf: ")
    assert '"B" is not defined' in detail or "missing.proto" in detail


def test_a_missing_extra_is_named(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    publish(registry, 7, TICKETS, "PROTOBUF", REFERENCES)
    assert "stream-nb[protobuf]" in built(builder_with(registry), framed(7, b"\0")).detail
