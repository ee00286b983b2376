"""A worker that is held up says why, keeps to its quota, and can always be stopped."""

import sys
import threading
import time
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from stream_nb.errors import Unavailable
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings import Settings
from stream_nb.worker import worker as life
from stream_nb.worker.monitoring import monitor, standstill, watchdog
from stream_nb.worker.monitoring.server import serving
from stream_nb.worker.pacing import Pace
from stream_nb.worker.topics import STATE_CONFIG
from tests.support.events import labelled
from tests.support.http import request
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup

ASKED = [{"id": it["id"], "features": it["features"]} for it in labelled(600)]


@pytest.fixture
def group():
    with MemoryGroup({"events": 1}, metrics={"port": 0}) as group:
        yield group


def probe(worker, path):
    with serving(worker.monitor) as address:
        return request(address, "GET", path).status


def test_a_call_that_hangs_is_named_fails_readiness_and_is_left_behind(group, monkeypatch, caplog):
    worker, free, held = group.start(), threading.Event(), threading.Event()
    monkeypatch.setattr(monitor, "STUCK_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "STOP_SECONDS", 0.3)
    group.cluster.on_commit(lambda point, _: point == "written" and (held.set() or free.wait(60)))
    group.send(ASKED[0])
    until(lambda: "not ready: waiting for Kafka to answer (commit)" in caplog.text)
    assert (probe(worker, "/readyz"), probe(worker, "/livez")) == (503, 200)
    assert worker.metric("ready") == 0
    free.set()
    until(lambda: group.predictions() and probe(worker, "/readyz") == 200)

    group.settle()
    free.clear()
    held.clear()
    group.send(ASKED[1])
    assert held.wait(60)
    until(lambda: probe(worker, "/readyz") == 503)
    group.stop()
    assert "stopping while still waiting for Kafka" in caplog.text
    free.set()


def test_a_join_that_gets_no_answer_is_made_again_by_a_new_client(group, monkeypatch, caplog):
    kind, members = type(member := group.broker.member(["events"])), []
    member.close()

    def poll(member, *arguments, poll=kind.poll):
        members.append(member)
        return (time.sleep(0.05), []) if member is members[0] else poll(member, *arguments)

    monkeypatch.setattr(kind, "poll", poll)
    monkeypatch.setattr(life, "JOIN_SECONDS", 0.2 - group.settings.kafka.session_timeout_ms / 1000)
    group.start()
    assert "has not let us join" in caplog.text


def test_input_behind_an_open_transaction_is_not_taken_for_idle(group, monkeypatch, caplog):
    monkeypatch.setattr(standstill, "STILL_SECONDS", 0.2)
    group.start()
    time.sleep(0.4)
    assert "gives none" not in caplog.text
    other = group.broker.transactor("another program")
    other.begin()
    other.send_records([Outgoing("events", b"{}")])
    until(lambda: "events[0] has more records but gives none" in caplog.text)
    other.close()


def test_batches_and_snapshots_keep_to_the_budget_and_wait_while_there_is_none(monkeypatch):
    monkeypatch.setattr("stream_nb.changelog.chunks.CHUNK_BYTES", 1000)
    with MemoryGroup({"events": 1}, worker={"snapshot_bytes": "5KB"}) as group:
        group.send(*labelled(20, seed=1), *ASKED[:20])
        worker, sizes = group.start(), []
        group.cluster.set_budget(0)
        for _ in range(2):  # so that no turn is under way that began with a budget
            until(lambda beat=worker.monitor._beat: worker.monitor._beat > beat)
        group.cluster.on_commit(
            lambda point, commit: (
                point == "ready" and sizes.append(sum(len(it.value) for it in commit.records))
            )
        )
        group.send(*ASKED[20:])
        time.sleep(0.2)
        assert (sizes, probe(worker, "/readyz")) == ([], 200)
        group.cluster.set_budget(5000)
        group.settle()
        until(lambda: worker.metric("snapshots_total", kind="partition"))
        assert len(group.predictions()) == len(ASKED)
        assert 4000 < max(sizes) < 15_000 < sum(sizes) / 5


def test_new_topics_are_replicated_as_the_input_and_a_thin_old_one_is_named(caplog):
    with MemoryGroup({}, kafka={"input": ["events"]}) as group:
        kafka = group.settings.kafka
        group.broker.create_topic("events", 1, {}, 3)
        group.broker.create_topic(kafka.model_topic, 1, STATE_CONFIG, 1)
        group.start()
        created = [kafka.output, kafka.dead_letters, *kafka.partitioned_state_topics]
        assert group.broker.replica_counts(created) == dict.fromkeys(created, 3)
    assert f"{kafka.model_topic} has a replication factor of 1" in caplog.text


def test_a_signal_cannot_deadlock_a_worker_that_is_waiting():
    """A handler runs between any two lines, also while the interrupted wait holds its lock."""

    def no_broker(_settings):
        attempts.append(1)
        raise Unavailable("no broker")

    def interrupt(frame, _event, _argument):
        if frame.f_code is threading.Condition.wait.__code__:
            caller = frame.f_back.f_back.f_globals["__name__"]
            if caller.startswith("stream_nb") or len(attempts) > 2:
                worker.stop()

    def run():
        sys.settrace(interrupt)
        ended.set_result(worker.run())

    attempts, ended, settings = [], Future(), Settings()
    worker = life.Worker(settings, monitor.Monitor(settings), connect=no_broker)
    threading.settrace(interrupt)
    try:
        threading.Thread(target=run, daemon=True).start()
        until(lambda: attempts, 120)
        assert ended.result(10) is None
    finally:
        threading.settrace(None)


def test_a_batch_of_labels_does_not_make_the_next_predictions_too_many():
    pace, quota = Pace(), SimpleNamespace(budget=lambda: 100_000)
    pace.note(1000, 50_000)
    assert pace.input_room(quota, 2**21, pulse=None) == 2000
    pace.note(1000, 1000)
    assert pace.input_room(quota, 2**21, pulse=None) < 3000
    assert pace.input_room(SimpleNamespace(budget=lambda: None), 2**21, pulse=None) == 2**21
