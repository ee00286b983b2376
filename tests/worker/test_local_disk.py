"""A worker's local files are only a cache, so whatever befalls them loses nothing."""

import random
import resource
import shutil
import sys
from functools import partial

import psutil
import pytest

from stream_nb.changelog import stores
from stream_nb.storage import disk
from tests.support.engine import counts
from tests.support.events import labelled
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup
from tests.worker import disks
from tests.worker.streams import events_of, labels_of, replayed

KNOWN = list(labelled(1000))
EVENTS, LABELS = events_of(KNOWN), labels_of(KNOWN)
TINY = {"labels": {"max_bytes": "10KB"}}


def _save_often(patch=setattr):
    """And cache nothing, so that a small store uses its file as a large one does."""
    patch(stores, "_SAVE_BYTES", 0)
    patch(disk, "_PRAGMAS", (*disk._PRAGMAS, "cache_size = 1"))


def _tell(fetched, saved, patch=setattr):
    """Reports the offset of each record that a restore takes, and of each that the disk reaches."""
    take, save = stores.StoreChangelog.take, stores.StoreChangelog.save

    def taking(store, record, commit):
        fetched(record.offset)
        take(store, record, commit)

    def saving(store, **options):
        save(store, **options)
        saved(store._mirrors[0].saved_to)

    _save_often(patch)
    patch(stores.StoreChangelog, "take", taking)
    patch(stores.StoreChangelog, "save", saving)


def _say(word, offset):
    print(f"{word} {offset}.", file=sys.stderr, flush=True)


def _tell_the_log():
    _tell(partial(_say, "fetched"), partial(_say, "saved"))


def _limit_files():
    _save_often()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))


def files():
    return sorted(disk.private_folder(None).glob("*.db"))


@pytest.fixture
def waiting(monkeypatch):
    """A running worker, with all the events waiting on its disk. The first half were copied."""
    fetched, saved = [], []
    _tell(fetched.append, saved.append, monkeypatch.setattr)
    with MemoryGroup({"events": 1}, **TINY) as group:
        place, group.fetched, group.copies = (group.settings.kafka.store_topics[0], 0), fetched, []
        group.start()
        for half in (EVENTS[:500], EVENTS[500:]):
            group.send(*half)
            group.settle()
            until(lambda: group.broker.end_offsets([place])[place] in saved)
            group.stop()
            group.copies.append(files()[0].read_bytes())
            group.start()
        yield group


def assert_all_join(group):
    group.send(*LABELS)
    group.settle()
    assert counts(group.model()) == replayed(KNOWN)
    assert [prediction["id"] for prediction in group.predictions()] == [e["id"] for e in EVENTS]


def test_all_labels_join_although_memory_holds_few_events(waiting):
    assert waiting.fetched == []
    in_memory = waiting.metric("state_size", part="remembered_bytes")
    assert in_memory < waiting.metric("state_size", part="disk_bytes") / 5
    assert_all_join(waiting)
    assert waiting.metric("disk_faults_total") == 0


def test_what_is_on_the_disk_leaves_memory_although_it_would_fit(monkeypatch):
    _save_often(monkeypatch.setattr)
    with MemoryGroup({"events": 1}, labels={"max_bytes": "600KB"}) as group:
        group.send(*EVENTS)
        group.start()
        on_disk = group.metric("state_size", part="disk_bytes")
        assert on_disk < 400_000

        def has_left():
            group.send(b"")  # the gauges follow the commits
            return group.metric("state_size", part="remembered_bytes") < on_disk / 3

        until(has_left)
        assert_all_join(group)


def test_a_missing_folder_is_filled_again(waiting, caplog):
    caplog.set_level("INFO")
    waiting.stop()
    shutil.rmtree(disk.private_folder(None))
    waiting.start()
    assert "the local copy of partition 0 is missing, so it is fetched anew" in caplog.text
    assert waiting.fetched[0] == 0
    assert_all_join(waiting)


def test_an_older_copy_is_brought_up_to_date(waiting):
    waiting.stop()
    files()[0].write_bytes(waiting.copies[0])
    waiting.start()
    assert waiting.fetched[0] > 0
    assert_all_join(waiting)


def test_the_file_of_a_namesake_on_another_cluster_is_not_used(waiting, caplog):
    waiting.stop()
    caplog.set_level("INFO")
    with MemoryGroup({"events": 1}, **TINY) as namesake:
        namesake.send(*LABELS)
        namesake.start()
        assert namesake.model().learned == 0
    assert "is stale, so it is fetched anew" in caplog.text
    waiting.start()
    assert_all_join(waiting)


@pytest.mark.parametrize("spoil", [disks.overwrite, disks.scratch, disks.cut_short])
def test_a_file_that_is_damaged_before_a_start(waiting, spoil, caplog):
    waiting.stop()
    spoil(files()[0], random.Random(0))
    waiting.start()
    assert_all_join(waiting)
    assert f"the local file {files()[0]} is damaged" in caplog.text
    assert disks.RECOVERY in caplog.text


@pytest.mark.parametrize("spoil", [disks.delete, disks.overwrite, disks.scratch, disks.cut_short])
def test_a_file_that_is_spoilt_while_in_use(waiting, spoil, caplog):
    spoil(files()[0], random.Random(0))
    assert_all_join(waiting)
    until(lambda: disks.RECOVERY in caplog.text)
    assert until(lambda: waiting.metric("disk_faults_total")) == 1
    assert "make room" not in caplog.text


def test_a_directory_that_cannot_be_used_is_done_without_while_memory_suffices(tmp_path, caplog):
    (blocked := tmp_path / "a file").touch()
    with MemoryGroup({"events": 1}, worker={"directory": str(blocked)}) as group:
        group.send(*EVENTS)
        group.start()
        assert_all_join(group)
    assert f"cannot write to {blocked}" in caplog.text
    assert "worker.directory" in caplog.text


def test_a_restart_fetches_only_what_its_disk_lacks_and_survives_damage_to_it(group, client):
    place, tiny = (group.kafka.store_topics[0], 0), "labels.max_bytes=10KB"
    group.send(*EVENTS[:900])
    first = group.start(tiny, alter=_tell_the_log)
    first.wait_metric("events_total", 900)
    # Kafka writes the last marker only after the commit has returned, so the end may still move.
    first.wait_for(lambda: f"saved {group.broker.end_offsets([place])[place]}." in first.log)
    first.stop()
    end = group.broker.end_offsets([place])[place]
    group.send(*EVENTS[900:])
    elsewhere = group.start(tiny, f"worker.directory={group.folder / 'elsewhere'}")
    elsewhere.wait_metric("events_total", 100)
    elsewhere.stop()

    second = group.start(tiny, alter=_tell_the_log).wait_ready()
    fetched = [line for line in second.log.splitlines() if line.startswith("fetched")]
    assert fetched == [f"fetched {r.offset}." for r in group.read(place[0]) if r.offset >= end]
    assert fetched
    disks.overwrite(*disks.open_files(second), random.Random(0))
    group.send(*LABELS)
    second.wait_metric("learned_events", len(KNOWN))
    assert "is damaged" in second.log
    assert counts(group.model()) == replayed(KNOWN)
    assert len(group.predictions()) == len(EVENTS)


@pytest.mark.skipif(sys.platform != "linux", reason="it lifts another process's limit")
def test_a_full_disk_holds_the_worker_up_until_there_is_room(group):
    group.send(*EVENTS, *LABELS)
    worker = group.start("labels.max_bytes=10KB", "worker.batch_records=100", alter=_limit_files)
    worker.wait_for(lambda: worker.log.count(disks.RECOVERY) > 3)
    assert "make room there, or set worker.directory" in worker.log
    psutil.Process(worker.process.pid).rlimit(psutil.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    worker.wait_metric("learned_events", len(KNOWN))
    assert counts(group.model()) == replayed(KNOWN)
    assert len(group.predictions()) == len(EVENTS)
    worker.stop()
