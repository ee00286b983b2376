"""Several workers, partitions and topics on Apache Kafka."""

import json
import time
from functools import partial

import pytest

from stream_nb import modelfile
from stream_nb.changelog.reader import StateReader
from tests.engine.join import test_senders as senders
from tests.support.engine import Stream, counts
from tests.support.events import labelled
from tests.support.workers import eventually


def apart(events):
    """The events without their labels, and the labels alone."""
    return (
        [{"id": it["id"], "features": it["features"]} for it in events],
        [{"id": it["id"], "label": it["label"]} for it in events],
    )


def replayed(events):
    stream = Stream()
    stream.send(*events)
    return stream.model


def share_out(workers, *shares):
    def owned():
        return sorted(it.metric("assigned_partitions") for it in workers if it.metric("ready"))

    eventually(lambda: owned() == sorted(shares), what=lambda: [it.log for it in workers])


@pytest.fixture
def two_topics(make_group, kafka_settings):
    return partial(make_group, input=(kafka_settings.input[0], f"{kafka_settings.group}-labels"))


def test_remembered_events_survive_a_rebalance_and_a_restart(make_group):
    group, events = make_group(partitions=2), list(labelled(300))
    asked, labels = apart(events)
    group.send(*asked)
    first = group.start("worker.snapshot_bytes=1KB")
    first.wait_metric("remembered_events", 300)
    first.wait_for(lambda: first.metric("snapshots_total", kind="partition") >= 2)

    second = group.start()
    share_out([first, second], 1, 1)
    group.send(*labels[:150])
    for worker in (first, second):
        worker.wait_metric("learned_events", 150)
        assert 0 < worker.metric("labels_total", result="joined") < 150
    assert first.metric("rebalances_total") >= 1
    first.stop()
    second.stop()

    group.send(*labels[150:], labels[0], {"id": labels[1]["id"], "retract": True})
    third = group.start()
    third.wait_metric("events_total", 152)
    results = {it: third.metric("labels_total", result=it) for it in ("joined", "repeated")}
    assert results == {"joined": 150, "repeated": 1}
    assert counts(group.model()) == counts(replayed([events[0], *events[2:]]))


def test_cloud_events_with_one_id_stay_apart_across_workers_and_a_crash(make_group):
    group, envelope = make_group(partitions=2), "events.envelope=cloudevents"
    workers = [group.start(envelope), group.start(envelope)]
    share_out(workers, 1, 1)
    for partition in (0, 1):
        group.send(*senders.EVENTS[partition::2], partition=partition)
    eventually(lambda: len(group.predictions()) == len(senders.EVENTS))
    for worker in workers:
        worker.kill()
    group.start(envelope).wait_metric("remembered_events", len(senders.EVENTS))
    group.send(*senders.NAMED[:30], *senders.FROM_SOURCE[30:], senders.desk("0", "x"))
    eventually(lambda: group.read(group.kafka.dead_letters))
    group.workers[-1].wait_metric("learned_events", len(senders.KNOWN))
    assert counts(group.model()) == senders.learned(*senders.KNOWN)
    assert sorted(it["id"] for it in group.predictions()) == sorted(it[1] for it in senders.KNOWN)


@pytest.mark.timeout(600)
def test_a_backlog_of_labels_far_beyond_the_cap_still_joins(two_topics, client):
    group = two_topics()
    padded = [it | {"features": it["features"] | {"pad": "x" * 600}} for it in labelled(6000)]
    asked, labels = apart(padded)
    for start in range(0, len(asked), 50):
        group.send(*asked[start : start + 50])
        group.send(*labels[start : start + 50], topic=group.kafka.input[1])
    # Room for a tenth of the events. One fetch brings all the labels, but few events.
    worker = group.start("labels.max_disk_bytes=1MB", "worker.batch_records=500")
    # So small a store makes room after every few records, which is slow.
    worker.wait_for(lambda: worker.metric("events_total") == 12_000, timeout=500)
    assert worker.metric("labels_total", result="joined") == 6000
    assert worker.metric("unmatched_labels_total") == 0


def test_uneven_partition_counts_are_refused(two_topics):
    group = two_topics(partitions=2)
    events, labels = group.kafka.input
    group.broker.grow_topic(labels, 3)
    assert f"{events} has 2, {labels} has 3" in group.refusal("labels.routing=key")


def test_a_label_on_the_wrong_partition_is_counted_and_explained(make_group):
    group = make_group(partitions=2)
    (event,), (label,) = apart(list(labelled(1)))
    group.send(event, partition=0)
    worker = group.start("labels.routing=key")
    worker.wait_metric("predictions_total", 1)
    group.send(label, partition=1)
    worker.wait_metric("labels_total", 1, result="misrouted")
    assert "partitioner=murmur2_random" in worker.log
    assert not worker.metric("learned_events")


def test_a_worker_without_partitions_is_ready_and_follows_within_two_seconds(group, client):
    workers = [group.start(), group.start()]
    share_out(workers, 0, 1)
    owner, spare = sorted(workers, key=lambda it: -it.metric("assigned_partitions"))
    events = enumerate(labelled(1000), 1)

    def follows_in_time():
        """Tried until it holds, since a busy machine can hold up any one try."""
        count, event = next(events)
        group.send(event)
        owner.wait_metric("learned_events", count)
        learned_at = time.monotonic()
        spare.wait_metric("learned_events", count)
        return time.monotonic() - learned_at < 2

    eventually(follows_in_time)
    assert spare.metric("events_total") == 0


def test_added_partitions_keep_the_model_and_are_read_from_their_start(two_topics):
    group, events = two_topics(), list(labelled(200))
    worker = group.start("worker.start=latest", "labels.routing=key").wait_ready()
    group.send(*events[:100])
    worker.wait_metric("learned_events", 100)

    group.broker.grow_topic(group.kafka.input[0], 2)
    group.send(*events[100:], partition=1)
    worker.wait_for(lambda: "different partition counts" in worker.log)
    group.broker.grow_topic(group.kafka.input[1], 2)
    worker.wait_metric("learned_events", 200)
    assert "labels for events from before the change" in worker.log
    assert counts(group.model()) == counts(replayed(events))


def test_a_saved_model_is_counted_once_and_export_gives_it_back_grown(make_group, tmp_path):
    group, events = make_group(partitions=3), list(labelled(300))
    seed, grown = tmp_path / "seed.snb", tmp_path / "grown.snb"
    modelfile.save(replayed(events[:200]), seed)
    export = partial(group.fork, "model", "export", grown, *group.options())
    assert export().wait_exit() == 2
    assert "has no model yet" in group.workers[-1].log

    group.send(*events[200:])
    workers = [group.start(flags=["--model", seed]) for _ in range(3)]
    for worker in workers:
        worker.wait_metric("learned_events", 300)
    late = group.start(flags=["--model", seed]).wait_ready()
    assert "the model file is not used" in late.log
    assert late.metric("learned_events") == 300
    assert export().wait_exit() == 0
    assert counts(modelfile.load(grown)) == counts(replayed(events))


def _hold_restores(gate):
    """Keeps a restore going, with the model loaded and the commits unread, while `gate` exists."""
    catch_up = StateReader.catch_up

    def held(reader, owned, pulse):
        print(json.dumps({"restoring": list(owned)}), flush=True)
        while gate.exists():
            pulse()
            time.sleep(0.02)
        catch_up(reader, owned, pulse)

    StateReader.catch_up = held


def test_a_second_worker_joins_in_the_middle_of_a_restore(make_group, tmp_path):
    group, events = make_group(partitions=2), list(labelled(200))
    asked, labels = apart(events[100:])
    group.send(*events[:100], *asked)
    first = group.start()
    first.wait_metric("events_total", 200)
    first.stop()
    commits = group.kafka.state_topic, 0
    last = max(it.offset for it in group.read(commits[0]) if it.partition == 0)
    assert group.broker.end_offsets([commits])[commits] > last + 1, "it must end in a marker"

    (gate := tmp_path / "gate").touch()
    slow = group.start(alter=partial(_hold_restores, gate))
    slow.wait_for(lambda: '"restoring": [0, 1]' in slow.log)
    assert (slow.get("/livez")[0], slow.get("/readyz")[0]) == (200, 503)
    joiner = group.start().wait_ready()
    gate.unlink()
    group.send(*labels)
    for worker in (slow, joiner):
        worker.wait_metric("learned_events", 200)
    assert counts(group.model()) == counts(replayed(events))
