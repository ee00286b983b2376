import copy
import datetime
import decimal
import gzip
import math

import pytest

from stream_nb.errors import BadEvent
from stream_nb.events.event import Kind
from stream_nb.model.input.features import unpack
from tests.events.building import NOON, builder_for, decoded, features, record_of
from tests.support.engine import Stream, counts

IGNORING = {"by": {"type": "ignore"}}


@pytest.mark.parametrize(
    ("given", "name"),
    [(1, "1"), (1.0, "1"), ("1", "1"), (True, "true"), (None, None), ("", None), ("e\u0301", "é")],
)
def test_labels_are_text(given, name):
    assert decoded({"features": {}, "label": given}).label == name


@pytest.mark.parametrize(
    ("given", "name"), [(["spam"], "spam"), ([], None), ([0], "0"), ({"string": "spam"}, "spam")]
)
def test_a_label_may_come_wrapped(given, name):
    assert decoded({"text": "a", "label": given}).label == name


def test_labels_that_python_takes_for_equal_stay_apart():
    records = [
        record_of({"features": {}, "label": label}) for label in ("1", True, 1, "true", True)
    ]
    assert [event.label for event in builder_for().build(records)[0]] == [
        "1",
        "true",
        "1",
        "true",
        "true",
    ]


@pytest.mark.parametrize(
    ("value", "kind", "width"),
    [
        ({"id": 1, "text": "a"}, Kind.UNLABELLED, 1),
        (
            {"id": 1, "text": "a", "label": None, "retract": None, "explain": None},
            Kind.UNLABELLED,
            1,
        ),
        ({"id": 1, "text": "a", "features": None}, Kind.UNLABELLED, 1),
        ({"id": 1, "text": None}, Kind.UNLABELLED, 0),
        ({"id": 1, "by": "ann"}, Kind.UNLABELLED, 0),
        ({"id": 1, "features": {}}, Kind.UNLABELLED, 0),
        ({"id": 1, "text": "a", "label": "x"}, Kind.LABELLED, 1),
        ({"id": 1, "n": 0, "label": "x"}, Kind.LABELLED, 1),
        ({"id": 1, "n": -2.0, "label": "x"}, Kind.LABELLED, 1),
        ({"features": {}, "label": "x"}, Kind.LABELLED, 0),
        ({"id": 1, "features": {"by": "ann"}, "label": "x"}, Kind.LABELLED, 0),
        ({"text": None, "label": "x"}, Kind.LABELLED, 0),
        ({"id": 1, "label": "x"}, Kind.LABEL, 0),
        ({"id": 1, "label": "x", "text": None, "by": "ann"}, Kind.LABEL, 0),
        ({"id": 1, "label": "x", "features": {}}, Kind.LABEL, 0),
        ({"id": 1, "label": "x", "features": {"a": None, "b": {"c": None}}}, Kind.LABEL, 0),
        ({"id": 1, "label": "x", "features": None, "retract": None}, Kind.LABEL, 0),
        ({"id": 1, "retract": True}, Kind.WITHDRAWAL, 0),
        ({"id": 1, "retract": True, "label": "x", "features": {"a": 1}}, Kind.WITHDRAWAL, 0),
        (b"", Kind.TOMBSTONE, 0),
        (b"null", Kind.TOMBSTONE, 0),
    ],
)
def test_kinds(value, kind, width):
    event = decoded(value, features=IGNORING)
    assert (event.kind, event.width) == (kind, width)
    assert (event.features is not None) == (kind in (Kind.UNLABELLED, Kind.LABELLED))
    assert (event.label is not None) == (kind in (Kind.LABELLED, Kind.LABEL))
    assert event.source == ("" if kind in (Kind.UNLABELLED, Kind.TOMBSTONE) else "events")


def test_a_label_that_is_renamed_to_nothing_is_none():
    keys = {"rename_labels": {"unsure": ""}}
    assert decoded({"text": "a", "label": "unsure"}, events=keys).kind == Kind.UNLABELLED
    assert "rename_labels" in decoded({"id": 1, "label": "unsure"}, events=keys).detail


def test_an_unchanged_column_is_named_and_is_no_feature():
    row = {"id": 1, "body": "__debezium_unavailable_value", "label": "ham"}
    assert decoded(row).kind == Kind.LABEL
    event = decoded(row | {"title": "hello"})
    assert (event.unchanged, features(event), event.width) == (("body",), {"title": "hello"}, 1)


def test_a_readers_values_are_used_and_left_as_they_were():
    day, price = datetime.date(2024, 1, 2), decimal.Decimal("1.5")
    body = {"case": {"ref": 7, "day": day}, "label": "x", "n": math.inf, "price": price}
    before = copy.deepcopy(body)
    event = decoded({"id": "other", "features": {}}, {"body": body}, events={"id": "case.ref"})
    assert (event.id, features(event)) == ("7", {"case.day": "2024-01-02", "n": None, "price": 1.5})
    assert decoded({"features": {}}, {"body": {"a": 1}}).width == 1
    assert body == before


def test_a_records_body_and_fields():
    builder, value = builder_for(), {"id": 1, "meta": {"at": [1, 2]}, "features": {"a": {"b": 2}}}
    assert builder.body(record_of(value)) == value
    assert builder.fields(record_of(value)) == {"id": 1, "meta.at": [1, 2], "a.b": 2}
    assert builder.fields(record_of(b"{broken")) == builder.body(record_of(b"")) == {}
    with pytest.raises(BadEvent, match="broken JSON"):
        builder.body(record_of(b"{broken"))


def test_mongodbs_wrappers_are_their_values():
    document = {
        "_id": {"$oid": "65f1"},
        "time": {"$date": {"$numberLong": str(NOON * 1000)}},
        "seen": {"$date": "2024-01-01T00:00:00Z"},
        "sizes": [{"$numberInt": "3"}, {"$numberLong": "9007199254740993"}],
        "price": {"$numberDecimal": "12.50"},
        "ratio": {"$numberDouble": "NaN"},
        "other": {"$numberInt": "many"},
    }
    event = decoded(document, events={"id": "_id"})
    assert (event.id, event.time) == ("65f1", NOON)
    assert features(event) == {
        "seen": "2024-01-01T00:00:00Z",
        "sizes.0": 3,
        "sizes.1": 9007199254740993,
        "price": 12.5,
        "ratio": None,
        "other.$numberInt": "many",
    }


def test_json_that_was_encoded_twice_is_read():
    assert features(decoded('{"text": "a"}')) == {"text": "a"}


def test_an_existing_topic_needs_no_reshaping():
    event = decoded(
        {
            "meta": {"ref": 7, "at": NOON, "lang": "de"},
            "verdict": "Junk",
            "tags": ["a b", "c"],
            "point": [1, 2.5],
        },
        events={
            "id": "meta.ref",
            "time": "meta.at",
            "label": "verdict",
            "rename_labels": {"Junk": "spam"},
        },
    )
    assert (event.id, event.label, event.time) == ("7", "spam", NOON)
    expected = {"meta.lang": "de", "tags": "a b\nc", "point.0": 1, "point.1": 2.5}
    assert unpack(event.features) == expected


def test_the_key_is_the_id_only_when_configured():
    assert decoded({"features": {}}, {"key": b"user"}).id is None
    assert decoded({"features": {}}, {"key": b"m1"}, events={"id_from_key": True}).id == "m1"


def test_what_common_writers_emit_beyond_json_is_read():
    value = b'\xef\xbb\xbf{"a": NaN, "b": -Infinity, "c": 1e999, "d": "x\\ud83d", "e": %d}' % 2**70
    halves = rb'{"a": "\uDE00 \ud83d\ud83d\ude00 \\ud83d"}'
    assert unpack(decoded(halves).features) == {"a": "? ?\U0001f600 \\ud83d"}
    expected = {"a": None, "b": None, "c": None, "d": "x?", "e": str(2**70)}
    assert unpack(decoded(b'{"a": 9e999, "b": 1}').features) == {"a": None, "b": 1}
    assert unpack(decoded(value).features) == expected


def test_features_stay_as_they_came_and_ignored_ones_are_dropped():
    types = {"n": "gaussian", "b": "boolean", "c": "category", "secret": "ignore"}
    event = decoded(
        {"features": {"n": " 3.5", "b": "Yes", "c": 7.0, "secret": "x"}},
        features={name: {"type": kind} for name, kind in types.items()},
    )
    assert unpack(event.features) == {"n": " 3.5", "b": "Yes", "c": 7.0}


@pytest.mark.parametrize(
    ("value", "reason", "detail"),
    [
        (b" ", "not_json", "empty"),
        (b'{"id": 1,', "not_json", "at byte 9"),
        (b"win cash", "not_json", "plain text"),
        (b'{"text": "caf\xe9"}', "not_json", "as UTF-8"),
        (b"\0\0\0\0\x07abc", "not_json", "Schema Registry"),
        (gzip.compress(b"{}", mtime=0), "not_json", "gzip"),
        (b"\x08\x96\x01", "not_json", "Protobuf"),
        (b"[1]", "bad_event", "not an object"),
        ({"id": 1}, "bad_event", "neither features nor a label"),
        ({"label": "a"}, "bad_event", 'a label alone needs the "id"'),
        ({"retract": True}, "bad_event", 'a withdrawal needs the "id"'),
        ({"id": 1, "retract": "yes"}, "bad_event", "true or false"),
        ({"features": "cash"}, "bad_event", "must be an object"),
        ({"features": {}, "id": "x" * 2000}, "bad_event", "longer than 1024"),
        ({"features": {}, "label": ["a", "b"]}, "bad_label", "lists 2 labels"),
        ({"features": {}, "time": "yesterday"}, "bad_time", "not a date and time"),
        ({"features": {}, "time": True}, "bad_time", "not a date and time"),
        ({"features": {"visits": -1}}, "bad_feature", "expected a count"),
        pytest.param(b"[" * 100_000, "too_large", "nested", id="deep"),
        pytest.param(b'{"a":' * 20 + b"1" + b"}" * 20, "too_large", "16 levels", id="nested"),
        pytest.param({"text": "x" * 5_000_000}, "too_large", "events.max_bytes", id="long"),
        pytest.param({"a": [0] * 40_000}, "too_large", "40,000 features", id="wide"),
    ],
)
def test_a_bad_record_is_rejected_with_a_reason(value, reason, detail):
    rejection = decoded(value, features={"visits": {"type": "poisson"}})
    assert rejection.reason == reason
    assert detail in rejection.detail


def test_a_rejection_says_where_and_what_but_quotes_no_value():
    rejection = decoded({"amount\x1b": "secret"}, features={"*": {"type": "gaussian"}})
    assert str(rejection) == r'events[3]@4812: "amount\x1b" is text, expected a number'


def test_a_bad_event_is_not_half_learned():
    good = {"features": {"text": "win cash", "amount": 3}, "label": "spam"}
    bad = {"features": {"text": "other words", "amount": "three"}, "label": "ham"}
    streams = [Stream(features={"amount": {"type": "gaussian"}}) for _ in range(2)]
    streams[0].send(good, b"{broken", bad, good)
    streams[1].send(good, good)
    assert [rejection.record.offset for rejection in streams[0].rejections] == [2, 3]
    assert counts(streams[0].model) == counts(streams[1].model)
