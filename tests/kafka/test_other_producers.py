"""Input as other programs write it, and a user's own client option, on Apache Kafka."""

import shutil
import subprocess

import pytest

from stream_nb.errors import InputError
from stream_nb.settings.kafka import KafkaSettings
from tests.support.kafka_clients import Clients, values

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def kcat(clients, lacking):
    if not shutil.which("kcat"):
        lacking("kcat is not installed")
    clients.create(clients.events)
    command = ["kcat", "-P", "-b", clients.settings.bootstrap_servers[0], "-t", clients.events]

    def write(lines, *flags):
        subprocess.run([*command, *flags], input=b"\n".join(lines), check=True, timeout=30)

    return write


def test_a_header_name_that_is_not_utf8_does_not_block_the_partition(clients, kcat):
    # Enough of them for the interpreter to specialise the calls.
    kcat([b"k:v"] * 100, "-K:", "-H", b"caf\xe9=v")
    records = clients.read(clients.events)
    assert [(r.key, r.value) for r in records] == [(b"k", b"v")] * 100
    assert {type(record.value) for record in records} == {bytes}


def test_input_from_kcat_in_every_codec(clients, kcat):
    expected = []
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        # Long and dull, since a batch that does not shrink is sent as it is.
        lines = [f"{codec} {number} {'spam ' * 100}".encode() for number in range(3)]
        kcat(lines, "-z", codec)
        expected += lines
    assert values(clients.read(clients.events)) == expected


def test_a_null_value_is_read_as_empty_and_a_null_header_as_null(clients, kcat):
    kcat([b"gone:"], "-K:", "-Z", "-H", "null")
    (tombstone,) = clients.read(clients.events)
    assert (tombstone.key, tombstone.value) == (b"gone", b"")
    assert list(tombstone.headers) == [("null", None)]


def test_an_option_reaches_the_client(kafka_settings):
    name = {"kafka-python": "max.request.size", "confluent": "message.max.bytes"}
    options = {name[kafka_settings.client]: "1000"}
    settings = KafkaSettings(**kafka_settings.model_dump() | {"options": options})
    with Clients(settings) as clients:
        clients.create(clients.events)
        with pytest.raises(InputError, match="larger"):
            clients.send(clients.events, [b"x" * 2000])
