import json
import shutil
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from stream_nb.cli import feed
from stream_nb.errors import InputError
from stream_nb.kafka import connect
from stream_nb.kafka.embedded import embedded_broker
from stream_nb.settings import Settings
from stream_nb.sources import feeding, open_log
from stream_nb.sources.readers import topic
from tests.support.cli import stream_nb

NOW = int(time.time()) - 3600


def fill(kafka_settings, count):
    """Event n lies in partition n % 3, n seconds after NOW. The fourth partition stays empty."""
    name = kafka_settings.input[0]
    with closing(connect(kafka_settings)) as broker:
        broker.create_topic(name, 4, {})
    with closing(KafkaProducer(bootstrap_servers=list(kafka_settings.bootstrap_servers))) as sender:
        for n in sorted(range(count), key=lambda n: n % 3):
            sender.send(name, b'{"n":%d}' % n, partition=n % 3, timestamp_ms=(NOW + n) * 1000)
        sender.flush()
    return f"kafka:{name}"


def test_a_topic_is_merged_by_time_between_its_bounds(read, kafka_settings, client):
    name = fill(kafka_settings, 30)

    def numbers(**source):
        return [event["n"] for event in read(name, kafka=kafka_settings, source=source).events]

    assert numbers() == list(range(30))
    assert numbers(start=2, end=4) == list(range(6, 12))
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(NOW + n)) for n in (4, 20))
    assert numbers(start=start, end=end) == list(range(4, 20))
    assert numbers(start=99) == []
    servers = list(kafka_settings.bootstrap_servers)
    with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        assert kafka_settings.group not in str(admin.list_groups())


def test_partitions_far_ahead_wait_and_a_second_reading_is_the_same(kafka_settings, monkeypatch):
    monkeypatch.setattr(topic, "_BUFFERED_RECORDS", 400)
    monkeypatch.setattr(topic, "BATCH_RECORDS", 150)
    log = open_log([fill(kafka_settings, 1200)], Settings(kafka=kafka_settings))
    for _ in range(2):
        numbers = [json.loads(r.value)["n"] for batch in log.batches() for r in batch.records]
        assert (numbers, log.progress) == (list(range(1200)), 1)
        fill(kafka_settings, 3)


def test_a_real_kcat_dump_equals_the_topic(read, write, kafka_settings):
    if not shutil.which("kcat"):
        pytest.skip("kcat is not installed")
    name = fill(kafka_settings, 30)
    command = ["kcat", "-CJe", "-b", kafka_settings.bootstrap_servers[0], "-t", name[6:]]
    dump = write("dump", subprocess.run(command, capture_output=True, check=True).stdout)
    dumped, direct = read(dump, source={"order": "time"}), read(name, kafka=kafka_settings)
    assert len(dumped.records) == 30
    assert [(r.value, r.place, r.timestamp) for r in dumped.records] == [
        (r.value, r.place, r.timestamp) for r in direct.records
    ]


def test_feed_sends_by_id_and_reports_bad_lines(read, kafka_settings):
    lines = ['{"id":7,"x":1}', "oops", '{"id":7,"label":"a"}', json.dumps({"x": "y" * 2**21})]
    name, server = kafka_settings.input[0], kafka_settings.bootstrap_servers[0]
    options = ["--set", f"kafka.bootstrap_servers={server}", "--set", f"kafka.input={name}"]
    done = stream_nb("feed", "-", *options, input="\n".join([*lines, '{"x":2}']))
    assert done.stdout == f"Sent 3 events to {name}, 1 with a label. Skipped 2 bad lines.\n"
    assert "stdin:2: not JSON" in done.stderr
    assert "stdin:4: larger than the topic takes" in done.stderr
    records = read(f"kafka:{name}", kafka=kafka_settings).records
    assert [r.value.decode() for r in records if r.key == b"7"] == [lines[0], lines[2]]
    assert [r.value for r in records if r.key is None] == [b'{"x":2}']


def test_feed_keeps_to_its_rate(write, kafka_settings, monkeypatch):
    naps = []
    monkeypatch.setattr(
        feeding, "time", SimpleNamespace(monotonic=lambda: sum(naps), sleep=naps.append)
    )
    settings = Settings(kafka=kafka_settings)
    log = open_log([str(write("log", '{"x":1}\n' * 41))], settings)
    with closing(connect(kafka_settings)) as broker:
        steps = list(feeding.feed(log.batches(), broker, settings, rate=200))
    assert [len(step.events) for step in steps] == [4] * 10 + [1]
    assert sum(naps) == pytest.approx(40 / 200)


def test_a_missing_topic_is_named_and_not_made(read, kafka_settings):
    kafka = kafka_settings.model_copy(update={"create_topics": False})
    with closing(connect(kafka)) as broker, pytest.raises(InputError, match="create_topics"):
        list(feeding.feed([], broker, Settings(kafka=kafka)))
    with pytest.raises(InputError, match="has no topic"):
        read(f"kafka:{kafka.input[0]}", kafka=kafka)


def test_bounds_are_refused_for_files(read, write):
    with pytest.raises(InputError, match="kafka:TOPIC"):
        read(write("log", "{}"), source={"start": 5})


def test_feed_warns_of_a_table_without_labels(write, monkeypatch, capsys):
    table = str(write("t.csv", "text,kind\nhello,a\n"))
    with embedded_broker(Settings(kafka={"client": "confluent"}).kafka) as kafka:
        monkeypatch.setattr("stream_nb.kafka.connect", lambda _: connect(kafka))
        feed.command([table])
        out, err = capsys.readouterr()
        assert "events.label" in err
        assert out.startswith("Sent 1 event to")
        feed.command([table], assignments=["events.label=kind"])
        assert "warning" not in capsys.readouterr().err
