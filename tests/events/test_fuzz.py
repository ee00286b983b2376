"""Seeded damage to every format. Anything but an event or a rejection is a bug."""

import copy
import json
import random

import pytest

from stream_nb.events.envelopes import recognise
from stream_nb.events.event import Kind
from stream_nb.events.time import to_epoch
from stream_nb.records import REASONS
from tests.events.building import builder_for, features, record_of
from tests.events.envelopes import (
    ATTRIBUTES,
    CHANGE_WITH_SCHEMA,
    CLOUD_EVENT,
    CLOUD_HEADERS,
    CONNECT,
    change,
)
from tests.events.messages import REFERENCES, TICKETS, review, ticket
from tests.events.registries import MAIL, PAID, builder_with, framed, publish

ROUNDS = 1200
MARK = "private"
MONGO = ("$oid", "$date", "$numberLong", "$numberDouble", "$binary", "$timestamp")
ODD = [
    *(
        None,
        True,
        0,
        -1,
        2**63,
        10**400,
        1e308,
        -1e308,
        0.5,
        float("nan"),
        "",
        MARK,
        "\ud83d",
        "9" * 5000,
    ),
    *("{", '{"a": 1}', "1e999", "c", "d", "struct", "map", "array", "AAAA", "2024-01-01", "²"),
    *([], [MARK], [[]], [None], [[1]], [2024, 1, 1], [10**30, 1, 1], {}, {MARK[:1]: {}}),
    *({"seconds": 10**400}, {"seconds": []}, {"long": {}}, {"scale": 10**30, "value": "AQ=="}),
    {"scale": -400, "value": "AQ=="},
]
BODIES = [
    CONNECT,
    CHANGE_WITH_SCHEMA,
    CLOUD_EVENT,
    ATTRIBUTES | {"data_base64": "eyJhIjogMX0="},
    change("u", {"id": 1, "label": "a", "by": "b", "n": {"scale": 1, "value": "AQ=="}}),
    {"id": "a", "label": "b", "time": 1, "features": {"c": 1}, "retract": False, "explain": True},
    {"id": 1, "label": "a", "time": 2, "by": "b", "c": {"d": [1, 2]}},
]


def damaged(body, chance):
    body = copy.deepcopy(body)
    for _ in range(chance.randint(0, 3)):
        holder = body
        while holder:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if isinstance(holder[key], dict | list) and chance.random() < 0.8:
                holder = holder[key]
                continue
            odd, luck = copy.deepcopy(chance.choice(ODD)), chance.random()
            holder[key] = {chance.choice(MONGO): odd} if luck < 0.2 else odd
            if luck > 0.85:
                del holder[key]
            break
    return body


def scrambled(value, chance, start=0):
    value = bytearray(value)
    for _ in range(chance.randint(0, 3)):
        at = chance.randint(start, len(value))
        value[at : at + chance.randint(0, 3)] = chance.randbytes(chance.randint(0, 3))
    return bytes(value)


def check(builder, records):
    events, rejections = builder.build(records)
    assert len(events) + len(rejections) == len(records)
    assert events
    assert rejections
    for rejection in rejections:
        assert rejection.reason in REASONS
        assert MARK not in rejection.detail
    for event in events:
        assert event.id is None or type(event.id) is str
        assert event.time is None or abs(event.time) < 1e10
        if event.kind in (Kind.UNLABELLED, Kind.LABELLED):
            assert bool(event.width) == any(value is not None for value in features(event).values())
    for record in records:
        recognise(record)
        json.dumps(builder.fields(record), allow_nan=False)


@pytest.mark.parametrize("envelope", ["none", "connect", "debezium", "cloudevents"])
def test_json_and_envelopes(envelope):
    chance, records = random.Random(envelope), []
    for _ in range(ROUNDS):
        value, key = (json.dumps(damaged(chance.choice(BODIES), chance)).encode() for _ in "vk")
        if chance.random() < 0.1:
            value = scrambled(value, chance)
        headers = [(name, scrambled(value, chance)) for name, value in CLOUD_HEADERS]
        source, binary = chance.choice(["events", "own", "labels"]), chance.random() < 0.2
        records.append(record_of(value, source=source, key=key, headers=headers * binary))
    own = {"id": "c.d", "id_from_key": True, "label_source": "by", "time_unit": "yyyymmdd"}
    inputs = {"own": own, "labels": {"role": "labels"}}
    check(builder_for(events={"envelope": envelope}, inputs=inputs), records)


def test_avro(registry):
    chance = random.Random(1)
    values = [scrambled(chance.choice([PAID, MAIL]), chance, 5) for _ in range(ROUNDS)]
    check(builder_with(registry), list(map(record_of, values)))


def test_the_header_that_names_a_schema(registry):
    chance, names = random.Random(4), [PAID[:5], b"\1" * 17]
    headers = [[("__value_schema_id", scrambled(chance.choice(names), chance))] for _ in range(100)]
    check(builder_with(registry), [record_of(PAID[5:], headers=variant) for variant in headers])


@pytest.mark.usefixtures("protoc")
def test_protobuf(registry):
    publish(registry, 7, TICKETS, "PROTOBUF", REFERENCES)
    chance = random.Random(2)
    full = ticket(id="a", time={"seconds": 1}, score=1, sender={"age": 1}, counts={"x": 1}, size=1)
    messages = [full, review(id="a", spam=True), ticket(label="a", tags=["b"], known={})]
    values = [framed(7, scrambled(chance.choice(messages), chance)) for _ in range(ROUNDS)]
    check(builder_with(registry), list(map(record_of, values)))


def test_times():
    chance = random.Random(3)
    times = [b"2024-01-01T13:00+01:00[Europe/Paris]", b"Mon, 01 Jan 2024 12:00:00 GMT"]
    times += [b"/Date(1704110400000+0100)/", b"20240101120000", b"0001-01-01 00:00:00 +2300 X"]
    texts = [scrambled(chance.choice(times), chance).decode("latin-1") for _ in range(4 * ROUNDS)]
    assert {type(to_epoch(text)) for text in texts} == {float, type(None)}
