"""Avro and Protobuf from a real Schema Registry, on a real topic."""

import json
import shutil

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from typer.testing import CliRunner

from stream_nb.cli import build_app
from tests.events import messages
from tests.events.building import builder_for, built, features
from tests.events.registries import SENDER, avro, framed, record_schema
from tests.support.apicurio import apicurio
from tests.support.workers import Group

pytestmark = pytest.mark.kafka

TEXTS = {"spam": "claim your prize", "ham": "lunch at noon"}
NULLABLE = ["null", "string"]
MESSAGE = record_schema("Message", id="string", text=NULLABLE, label=NULLABLE)


@pytest.fixture(scope="module")
def real_registry(lacking):
    if not (shutil.which("java") and shutil.which("mvn")):
        lacking("a real Schema Registry needs Java 17 and Maven")
    with apicurio() as registry:
        yield registry


@pytest.fixture
def group(real_registry, kafka_settings, tmp_path, protoc):
    """A topic with 20 events in each format, their labels in the other, and an unknown schema."""
    real_registry.register("sender", messages.SENDER, "PROTOBUF")
    references = [("shop/sender.proto", "sender")]
    number = real_registry.register("tickets-value", messages.TICKETS, "PROTOBUF", references)
    by_topic = {"subject.name.strategy": lambda context, name: f"{context.topic}-value"}
    client = SchemaRegistryClient({"url": real_registry.url})
    serialize = AvroSerializer(client, json.dumps(MESSAGE), conf=by_topic)
    context = SerializationContext(kafka_settings.input[0], "value")
    formats = [
        lambda **row: serialize({"text": None, "label": None} | row, context),
        lambda **row: framed(number, messages.ticket(**row)),
    ]
    values = []
    for n in range(40):
        label = "spam" if n % 4 < 2 else "ham"
        values.append(formats[n % 2](id=f"m{n}", text=TEXTS[label]))
        values.append(formats[1 - n % 2](id=f"m{n}", label=label))
    with Group(kafka_settings, tmp_path) as group:
        group.send(*values, framed(999, b"a"))
        yield group


def test_avro_with_a_reference(real_registry):
    real_registry.register("avro-sender", json.dumps(SENDER))
    schema = json.dumps(record_schema("Mail", sender="Sender"))
    number = real_registry.register("mail-value", schema, references=[("Sender", "avro-sender")])
    builder = builder_for(registry={"url": real_registry.url})
    value = framed(number, avro(SENDER, {"domain": "a"}))
    assert features(built(builder, value)) == {"sender.domain": "a"}
    by_guid = [("__value_schema_id", b"\1" * 17)]
    assert "has no schema" in built(builder, value[5:], headers=by_guid).detail


def test_a_replay_and_a_worker_read_the_topic(group, real_registry, tmp_path):
    url, replayed = f"registry.url={real_registry.url}", tmp_path / "predictions.jsonl"
    topic = f"kafka:{group.kafka.input[0]}"
    command = ["replay", topic, *group.options(url), f"--predictions={replayed}"]
    done = CliRunner().invoke(build_app(), command, catch_exceptions=False)
    assert (done.exit_code, "the registry has no schema 999" in done.stderr) == (0, True)
    worker = group.start(url)
    worker.wait_for(lambda: group.read(group.kafka.dead_letters))
    worker.stop()
    for predictions in (map(json.loads, replayed.read_text().splitlines()), group.predictions()):
        last = [
            (prediction["id"], prediction["label"], prediction["learned"])
            for prediction in predictions
        ][-4:]
        assert last == [
            ("m36", "spam", 36),
            ("m37", "spam", 37),
            ("m38", "ham", 38),
            ("m39", "ham", 39),
        ]
