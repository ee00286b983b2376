"""Records as Kafka Connect, Debezium and CloudEvents write them."""

import base64

from tests.events.building import NOON


def encoded(unscaled):
    return base64.b64encode(unscaled.to_bytes(3, signed=True)).decode()


def struct(**fields):
    return {
        "type": "struct",
        "fields": [schema | {"field": name} for name, schema in fields.items()],
    }


def logical(name, kind="int64", **parameters):
    return {"type": kind, "name": name, "parameters": parameters}


def change(op, row, **more):
    source = {"connector": "postgresql", "ts_ms": NOON * 1000, "txId": 9, "table": "tickets"}
    return {"before": None, "after": row, "source": source, "op": op, "ts_ms": 1, **more}


DECIMAL = logical("org.apache.kafka.connect.data.Decimal", "bytes", scale="2")
ROW_SCHEMA = struct(
    id={"type": "int32"},
    time=logical("org.apache.kafka.connect.data.Timestamp"),
    amount=DECIMAL,
    exact=DECIMAL,
    rate=logical("io.debezium.data.VariableScaleDecimal", "struct"),
    due=logical("io.debezium.time.Date", "int32"),
    seen=logical("io.debezium.time.MicroTimestamp"),
    never=logical("io.debezium.time.MicroTimestamp"),
    opens=logical("org.apache.kafka.connect.data.Time", "int32"),
    fees={"type": "array", "items": DECIMAL},
    limits={"type": "map", "keys": {"type": "int32"}, "values": DECIMAL},
    note={"type": "string", "optional": True, "default": "none"},
)
ROW = {
    "id": 7,
    "time": 5000,
    "amount": encoded(-123456),
    "exact": 1.25,
    "rate": {"scale": 3, "value": encoded(1500)},
    "due": 19723,
    "seen": NOON * 10**6,
    "never": 2**63 - 1,
    "opens": 9 * 3_600_000,
    "fees": [encoded(50)],
    "limits": [[1, encoded(200)]],
    "note": None,
}
CONNECT = {"schema": ROW_SCHEMA, "payload": ROW}
CHANGE_WITH_SCHEMA = {"schema": struct(after=ROW_SCHEMA), "payload": change("c", ROW)}
ATTRIBUTES = {
    "specversion": "1.0",
    "id": "e-1",
    "type": "ticket.opened",
    "source": "/desk",
    "subject": "t-9",
    "time": "2024-01-01T12:00:00Z",
}
CLOUD_EVENT = ATTRIBUTES | {"data": {"text": "a"}}
CLOUD_HEADERS = [(f"ce_{name}", value.encode()) for name, value in ATTRIBUTES.items()]
