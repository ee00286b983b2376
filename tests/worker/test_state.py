"""A group's state on Apache Kafka: its size, what is refused, and the cures that the docs give."""

import struct
from contextlib import closing, suppress

import pytest
from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition

from stream_nb import modelfile
from stream_nb.changelog import chunks
from stream_nb.kafka.interface import OffsetGone, Outgoing
from stream_nb.storage import encoding
from stream_nb.worker.topics import all_topics
from tests.support.events import labelled
from tests.support.workers import eventually

EVENTS = list(labelled(30))


def learn(group, events, total, *assignments, flags=()):
    """Runs a worker until it has read everything, and holds its model to a number of labels."""
    group.send(*events)
    worker = group.start(*assignments, flags=flags)
    worker.wait_metric("lag_records", 0)
    assert (worker.metric("learned_events") or 0) == total, worker.log
    worker.stop()
    return worker


@pytest.fixture
def taught(group):
    learn(group, EVENTS[:10], 10)
    return group


def refusal(group, *assignments):
    """A refusal that leaves every topic as it was."""
    places = [place for topic in all_topics(group.kafka) for place in group.places(topic)]

    def bounds():
        return group.broker.first_offsets(places), group.broker.end_offsets(places)

    group.read(*all_topics(group.kafka))  # the last markers may still be on their way
    before = bounds()
    log = group.refusal(*assignments)
    assert bounds() == before
    return log


def write(group, records):
    sender = group.broker.sender()
    sender.send(records)
    sender.close()


def operator(group):
    return closing(KafkaAdminClient(bootstrap_servers=list(group.kafka.bootstrap_servers)))


def forget_offsets(group):
    name = group.kafka.group
    with operator(group) as admin:
        eventually(lambda: admin.delete_groups([name]) == {name: "OK"})


def move_offset(group, offset):
    name, place = group.kafka.group, TopicPartition(group.kafka.input[0], 0)
    with operator(group) as admin:
        offsets = {place: OffsetAndMetadata(offset, "", -1)}
        eventually(lambda: not admin.alter_group_offsets(name, offsets)[place].errno)


def test_the_state_topics_stay_bounded_however_long_the_history(make_group):
    group = make_group(partitions=2)
    topics = group.kafka.state_topics
    small = (
        "features.text.type=text",
        "features.text.tokenizer=words",
        "labels.max_disk_bytes=400KB",
        "metrics.window=100",  # a checkpoint holds it, and the usual one would take 80 KB
    )
    group.send(*labelled(3000))
    worker = group.start(*small, "worker.snapshot_bytes=20KB", "worker.batch_records=200")
    worker.wait_metric("learned_events", 3000)

    def trimmed():
        """The history's entries alone come to several times this."""
        with suppress(OffsetGone):
            return sum(len(it.value) for it in group.read(*topics)) < 400_000

    worker.wait_for(trimmed)
    assert all(worker.metric("snapshots_total", kind=it) > 2 for it in ("model", "partition"))
    worker.stop()
    learn(group, [], 3000, *small)


def damaged(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def newer(data):
    return data[:4] + struct.pack(">H", encoding.FORMAT_VERSION + 1) + data[6:]


@pytest.mark.parametrize(
    ("spoil", "cause"), [(damaged, "checksum is wrong"), (newer, "upgrade stream-nb")]
)
def test_a_spoilt_snapshot_is_refused_by_name_and_not_overwritten(taught, spoil, cause):
    topic = taught.kafka.model_topic
    model, manifest = taught.read(topic)
    write(taught, [Outgoing(topic, spoil(model.value), model.key)])
    write(taught, [Outgoing(topic, manifest.value, manifest.key)])
    place = taught.read(topic)[2].place
    log = refusal(taught)
    assert place in log
    assert cause in log


def test_a_corrupt_entry_is_refused_by_name_also_by_export(taught, tmp_path):
    topic = taught.kafka.state_topic
    last = taught.read(topic)[-1]
    number = int(last.key.split()[1]) + 1
    write(taught, chunks.cut(topic, 0, chunks.COMMIT, number, damaged(last.value)))
    fault = f"{taught.read(topic)[-1].place}: it is corrupt"
    assert fault in refusal(taught)
    export = taught.fork("model", "export", tmp_path / "model", *taught.options())
    assert export.wait_exit() == 2
    assert fault in export.log


@pytest.mark.parametrize("role", ["state_topic", "model_topic"])
def test_state_that_someone_has_deleted_is_refused(taught, role):
    taught.broker.delete_before({(getattr(taught.kafka, role), 0): 1})
    assert "it is incomplete" in refusal(taught)


@pytest.mark.parametrize("config", [{"cleanup.policy": "compact"}, {"retention.ms": "86400000"}])
def test_a_state_topic_that_would_lose_state_is_refused(group, config):
    group.broker.create_topic(group.kafka.state_topic, 1, {"retention.ms": "-1"} | config)
    assert "{}={}, which would lose state".format(*config.popitem()) in group.refusal()


def test_another_group_cannot_use_the_same_state(taught):
    kafka = taught.kafka
    log = refusal(taught, f"kafka.group={kafka.group}-2", f"kafka.state={kafka.state_topic}")
    assert "belongs to the group" in log


def test_a_change_of_meaning_is_refused_with_the_config_for_a_new_model(taught):
    log = refusal(taught, "features.text.tokenizer=words")
    assert "features.text.tokenizer was 'default' and is now 'words'" in log
    assert "[models.next.features.text] with" in log
    learn(taught, EVENTS[10:20], 20, "features.fresh.type=category", "model.smoothing=laplace")


def test_a_model_moves_to_a_new_state_by_export(taught, tmp_path):
    modelfile.save(taught.model(), path := tmp_path / "model")
    moved = f"kafka.state={taught.kafka.group}-state-2", "worker.accept_gap=true"
    learn(taught, EVENTS[10:], 30, *moved, flags=["--model", path])


def test_a_gap_in_the_input_is_refused_until_it_is_accepted(taught):
    taught.send(*EVENTS[10:])
    taught.broker.delete_before({(taught.kafka.input[0], 0): 15})
    log = refusal(taught)
    assert f"offsets 10 to 14 of {taught.kafka.input[0]}[0] were deleted" in log
    assert "worker.accept_gap=true" in log
    learn(taught, [], 25, "worker.accept_gap=true")
    learn(taught, [], 25)


def test_the_state_is_trusted_over_offsets_that_expired_or_were_rewound(taught):
    forget_offsets(taught)
    learn(taught, EVENTS[10:20], 20)
    move_offset(taught, 0)
    assert "nothing is learned twice" in learn(taught, EVENTS[20:], 30).log


def test_offsets_that_are_ahead_of_the_state_are_a_gap(taught):
    taught.send(*EVENTS[10:])
    move_offset(taught, 20)
    assert "is 20, but its state stops at 10" in refusal(taught)


def test_a_group_is_reset_by_deleting_its_state_and_its_offsets(taught):
    topics = list(taught.kafka.state_topics)
    with operator(taught) as admin:
        admin.delete_topics(topics)
    eventually(lambda: not taught.broker.partition_counts(topics))
    assert "has no state from that" in taught.refusal()
    forget_offsets(taught)
    learn(taught, [], 10, "model.half_life=100")


def test_start_latest_skips_only_what_came_before_the_group(group):
    learn(group, EVENTS[:10], 0, "worker.start=latest")
    learn(group, EVENTS[10:], 20, "worker.start=latest")
    learn(group, [], 30, f"kafka.group={group.kafka.group}-2")
