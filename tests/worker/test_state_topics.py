"""Who reads the state topics, how large they grow, and what is deleted from them."""

import re
import shlex
import shutil
import signal
import threading
from collections import defaultdict

import pytest

from stream_nb.storage.disk import private_folder
from stream_nb.worker import serving, trimming
from tests.support.engine import counts
from tests.support.events import labelled
from tests.support.kafka_clients import until
from tests.support.memory_broker.clients import MemoryReader
from tests.support.memory_group import MemoryGroup
from tests.worker import disks
from tests.worker.streams import by_customer, events_of, labels_of, replayed

KNOWN = list(labelled(1000))
EVENTS, LABELS = events_of(KNOWN), labels_of(KNOWN)
WORDS = {"features": {"text": {"type": "text", "tokenizer": "words"}}}  # for a small model


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(trimming, "_STORE_SECONDS", 0)


def size(group, *topics):
    records = (record for topic in topics for record in group.cluster.records(topic))
    return sum(len(record.key) + len(record.value) for record in records)


def test_with_default_settings_every_label_finds_its_event_whatever_the_keys(make_group, client):
    group = make_group(partitions=4)
    workers = [group.start(), group.start()]
    for worker in workers:
        worker.wait_metric("assigned_partitions", 2)
    group.send(*EVENTS, key=by_customer)
    for number in range(4):
        group.send(*LABELS[number::4], key=None, partition=number)
    for worker in workers:
        worker.wait_metric("learned_events", len(KNOWN))
    assert counts(group.model()) == replayed(KNOWN)
    assert sorted(each["id"] for each in group.predictions()) == sorted(e["id"] for e in EVENTS)
    # They share one directory.
    assert len({file for worker in workers for file in disks.open_files(worker)}) == 4
    assert not any(disks.RECOVERY in worker.log for worker in workers)


def test_records_that_are_keyed_by_their_id_are_never_forwarded():
    with MemoryGroup({"events": 5}) as group:
        group.start(2)
        places = [(group.settings.kafka.repartition_topic, number) for number in range(5)]
        group.send(*EVENTS, *LABELS)
        group.settle()
        assert group.model().learned == len(KNOWN)
        assert not any(group.broker.end_offsets(places).values())


def test_a_worker_reads_only_its_own_remembered_events_and_forwards(monkeypatch):
    read, poll = defaultdict(set), MemoryReader.poll

    def spy(reader, *arguments):
        records = poll(reader, *arguments)
        read[threading.current_thread()] |= {(each.source, each.partition) for each in records}
        return records

    monkeypatch.setattr(MemoryReader, "poll", spy)
    with MemoryGroup({"events": 4}) as group:
        kafka = group.settings.kafka
        group.start()
        group.send(*EVENTS[:500], *KNOWN[500:900], key=by_customer)
        group.settle()
        before = set(read)
        group.start()
        group.send(*EVENTS[900:], key=by_customer)
        group.settle()
        (newcomer,) = read.keys() - before
        own = [number for _, number in group.cluster.members(kafka.group)[-1].assignment.partitions]
    assert len(own) == 2
    assert {place for place in read[newcomer] if place[0] != kafka.model_topic} == {
        *((kafka.state_topic, number) for number in range(4)),
        *((topic, n) for topic in (*kafka.store_topics, kafka.repartition_topic) for n in own),
    }


@pytest.mark.parametrize("labels", ["inside", "late", "none"])
def test_all_state_topics_together_stay_within_the_cap(labels, monkeypatch):
    # A real cap leaves room for seconds of commits. This one is small, so time is scaled too.
    monkeypatch.setattr(serving, "CHORES_SECONDS", 0.01)
    cap, sizes, small = 600_000, [], WORDS | {"metrics": {"window": 20}}
    with MemoryGroup({"events": 2}, labels={"max_disk_bytes": cap}, **small) as group:
        group.start(2)
        topics = group.settings.kafka.state_topics
        group.cluster.on_commit(
            lambda point, _: point == "ready" and sizes.append(size(group, *topics))
        )
        for seed in range(20):
            known = list(labelled(200, seed))
            sent = known if labels == "inside" else events_of(known)
            group.send(*sent, *labels_of(known) * (labels == "late"), key=by_customer)
            group.settle()
        assert group.model().learned == (0 if labels == "none" else 4000)
        assert group.metric("cap_hits_total", part="disk_bytes") > 2000
    assert cap / 10 < max(sizes) <= cap


def test_trimming_does_not_write_the_kept_events_again(eager):
    with MemoryGroup({"events": 1}, worker={"snapshot_bytes": 1}, **WORDS) as group:
        kafka = group.settings.kafka
        group.send(*KNOWN)
        group.start()
        kept, commits = group.cluster.records(kafka.store_topics[1]), (kafka.state_topic, 0)
        for seed in (1, 2, 3):
            end = group.broker.end_offsets([commits])[commits]

            def is_trimmed(seed=seed, end=end):
                group.send(*events_of(labelled(20, seed)))
                return group.broker.first_offsets([commits])[commits] >= end

            until(is_trimmed)
        assert group.cluster.records(kafka.store_topics[1]) == kept
        assert group.remembered()[0].keys() >= {event["id"] for event in KNOWN}


def test_expired_events_leave_the_waiting_topic_and_labelled_ones_stay(eager):
    dated = [event | {"time": 1.7e9 + number} for number, event in enumerate(KNOWN[:300])]
    with MemoryGroup({"events": 1}, labels={"window": "100s"}) as group:
        group.send({"id": "forsaken", "text": "quetzal", "time": 1.7e9}, dated[0])
        group.start()
        until(lambda: group.metric("lag_records") == 0)
        assert b"quetzal" in group.stored()
        for start in range(0, 300, 50):
            group.send(*events_of(dated[max(start, 1) : start + 50]))
            group.settle()
        until(lambda: b"quetzal" not in group.stored())
        group.stop()
        shutil.rmtree(private_folder(None))
        group.start()
        group.send(*LABELS[250:300], {"id": KNOWN[0]["id"], "label": "eggs"})
        group.settle()
        assert counts(group.model()) == replayed([KNOWN[0] | {"label": "eggs"}, *KNOWN[250:300]])


def test_a_challenger_learns_the_kept_events_of_every_partition_long_after_the_window():
    dated = [event | {"time": 1.7e9 + number} for number, event in enumerate(KNOWN)]
    with MemoryGroup({"events": 4}, labels={"window": "60s", "max_bytes": "10KB"}) as group:
        group.start(2)
        group.send(*dated)
        group.settle()
        group.stop(group.workers[0])
        group.start(models={"next": WORDS})
        group.stop(group.workers[0])
        until(lambda: group.is_stored(models={"next": WORDS}))
        assert counts(group.state().engine.models.named("next")) == replayed(KNOWN, **WORDS)


def _freeze_before_it_asks_for_the_ends():
    mark_now = trimming.Trimmer.mark_now

    def frozen(trimmer):
        trimming.Trimmer.mark_now = mark_now
        print("frozen", flush=True)
        signal.raise_signal(signal.SIGSTOP)
        return mark_now(trimmer)

    trimming.Trimmer.mark_now = frozen


def test_a_zombie_does_not_trim_what_a_newer_owner_has_written(group):
    """It has no waiting event, so all of that topic looks unneeded to it."""
    small = "labels.max_disk_bytes=1MB"
    group.send(*KNOWN[:900])
    zombie = group.start(small, alter=_freeze_before_it_asks_for_the_ends)
    zombie.wait_for(lambda: "frozen" in zombie.log)
    group.send(*EVENTS[900:])
    heir = group.start(small)
    heir.wait_metric("predictions_total", 100)
    heir.stop()
    zombie.process.send_signal(signal.SIGCONT)
    group.send(*LABELS[900:])
    zombie.wait_metric("learned_events", len(KNOWN))
    assert counts(group.model()) == replayed(KNOWN)


def test_after_the_commits_are_lost_the_refusal_says_so_and_its_advice_works(group, tmp_path):
    group.send(*KNOWN[:300])
    first = group.start("worker.snapshot_bytes=1KB")
    first.wait_for(lambda: first.metric("snapshots_total", kind="partition"))
    first.wait_for(lambda: first.metric("snapshots_total", kind="model"))
    first.stop()
    group.send(*KNOWN[300:310])
    second = group.start()
    second.wait_metric("learned_events", 310)
    second.stop()
    group.read(group.kafka.state_topic)  # the last marker may still be on its way
    group.broker.delete_before(group.broker.end_offsets(group.places(group.kafka.state_topic)))

    log = group.refusal()
    assert "What the group learned there is lost. Its last snapshot has 300 labels" in log
    assert "is kept" not in log
    file = tmp_path / "rescued.snb"
    export = shlex.split(re.search("`stream-nb (.*?)`", log)[1].replace("FILE", str(file)))
    assert group.fork(*export, *group.options()).wait_exit() == 0
    assert "choose another kafka.group" in log
    flags = re.search(r"--model FILE and --set [\w.=]+", log)[0].replace("FILE and", str(file))
    heir = group.start(f"kafka.group={group.kafka.group}-2", flags=shlex.split(flags)).wait_ready()
    group.send(*KNOWN[310:320])
    heir.wait_metric("learned_events", 310)
