"""Alters a worker process so that a test can see its counts, and strike it at a chosen point.

Test and worker talk through files in one folder. The points that a commit passes are:

    ready       the batch is processed, and nothing is sent
    written     the records are in Kafka, in an open transaction
    ending      the offsets are too, and only the request to commit is left
    committed   the transaction has ended, and the worker has done nothing about that

and `trimming` is just before it deletes what is no longer needed.
"""

import json
import os
import pickle
import signal
import time
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer

from stream_nb.changelog import chunks, stores
from stream_nb.changelog.group import GroupState
from stream_nb.kafka import connect
from stream_nb.kafka.cluster import Cluster
from stream_nb.kafka.confluent.producers import ConfluentTransactor
from stream_nb.kafka.kafka_python.producers import KafkaPythonTransactor
from stream_nb.storage import disk
from stream_nb.worker import committer, serving, snapshot_writer, trimming
from stream_nb.worker import worker as life
from stream_nb.worker.monitoring.monitor import Monitor
from tests.support import commit_points
from tests.support.engine import counts
from tests.support.workers import eventually

SAFEGUARDS = ("transactions", "fencing")


class Rig:
    """`install` runs in the worker, and the other public methods in the test."""

    def __init__(self, folder, kafka, without=None):
        self._folder, self._kafka, self._without = folder, kafka, without
        self._trap = folder / "trap.json"
        self._cargo = None
        self._engine = self._state = None
        self._hastened_at = 0.0

    def spring(self, workers, action, point, cargo=None):
        """Returns the first of the workers to reach the point, as the action befalls it.

        The action is a signal's name, or seconds for which the main thread sleeps. The cargo is
        what the commit must hold: "predictions", a "checkpoint", a "model" snapshot, or "part of a
        model" without the record that makes it count.
        """
        by_pid = {worker.process.pid: worker for worker in workers}
        trap = {"pids": list(by_pid), "action": action, "point": point, "cargo": cargo}
        _publish(self._trap, json.dumps(trap).encode())

        def sprung():
            for worker in workers:
                assert worker.process.poll() in (None, -signal.SIGKILL), worker.log
            return next(self._folder.glob("*.sprung"), None)

        sign = eventually(sprung, 180, f"no worker reached {trap}")
        sign.unlink()
        return by_pid[int(sign.stem)]

    def counts(self, worker):
        """From the tables that the worker is serving from."""
        return self._ask(worker)[0]

    def event_bytes(self, worker):
        """Those of its remembered events: in memory, and in all."""
        return self._ask(worker)[1]

    def _ask(self, worker):
        answer = self._folder / f"{worker.process.pid}.counts"
        answer.unlink(missing_ok=True)
        answer.with_suffix(".asked").touch()
        worker.wait_for(answer.exists, 180)
        return pickle.loads(answer.read_bytes())

    def partitions(self, worker):
        """Those that it serves. A file costs far less to poll than the metrics do."""
        with suppress(FileNotFoundError):
            return json.loads((self._folder / f"{worker.process.pid}.serving").read_bytes())
        return []

    def transactional_id(self, worker):
        return (self._folder / f"{worker.process.pid}.id").read_text()

    def install(self):
        # So that small snapshots come in many chunks, pieces and transactions, as large ones do.
        chunks.CHUNK_BYTES = 2048
        snapshot_writer._TURN_BYTES = 6144  # and with batches between those
        committer.TRANSACTION_BYTES = 6144
        # So that small stores are saved, trimmed and read from the disk, as large ones are.
        stores._SAVE_BYTES, trimming._STORE_SECONDS, life._DISK_SECONDS = 2**15, 2, 5
        disk._PRAGMAS += ("cache_size = 1",)
        for kind in (ConfluentTransactor, KafkaPythonTransactor):
            _around(kind, "commit", self._commit)
            _around(kind, "__init__", self._open)
        _around(serving.Serving, "serve", self._serve)
        commit_points.install(self._reach)
        _around(Cluster, "delete_before", self._trim)
        _around(GroupState, "__init__", self._restore)
        _around(Monitor, "observe", self._observe)
        _around(Monitor, "tick", self._tick)

    def _open(self, create, transactor, settings, transactional_id, *arguments):
        _publish(self._folder / f"{os.getpid()}.id", transactional_id.encode())
        create(transactor, settings, transactional_id, *arguments)

    def _serve(self, serve, work):
        sign = self._folder / f"{os.getpid()}.serving"
        _publish(sign, json.dumps(list(self._state.owned)).encode())
        try:
            serve(work)
        finally:
            sign.unlink()

    def _commit(self, commit, transactor, records, offsets, assignment, accepted):
        self._cargo = self._describe(records)
        try:
            self._pass("ready")
            if self._without == "fencing":
                assignment = assignment._replace(
                    token=self._token_of_no_generation(assignment.token)
                )
            if self._without == "transactions":
                self._send_one_topic_at_a_time(records)
                records = []
            commit(transactor, records, offsets, assignment, accepted)
            self._pass("committed")
        finally:
            self._cargo = None

    def _describe(self, records):
        state = self._kafka.state_topic, self._kafka.model_topic
        keys = [record.key.decode().split() for record in records if record.topic in state]
        kinds = {key[0] for key in keys}
        if kinds & {chunks.MODEL, chunks.MANIFEST}:
            kind, _, _, chunk, count = keys[-1]
            is_whole = kind == chunks.MANIFEST and int(chunk) + 1 == int(count)
            return {"model"} if is_whole else {"model", "part of a model"}
        if any(record.topic == self._kafka.output for record in records):
            return {"predictions"}
        return {"checkpoint" if chunks.CHECKPOINT in kinds else ""}

    def _send_one_topic_at_a_time(self, records):
        if not hasattr(self, "_sender"):
            self._sender = connect(self._kafka).sender()
        self._sender.send([it for it in records if it.topic not in self._kafka.state_topics])
        self._pass("written")
        self._sender.send([it for it in records if it.topic in self._kafka.state_topics])

    def _token_of_no_generation(self, token):
        if self._kafka.client == "kafka-python":
            return token._replace(generation_id=-1, member_id="")
        if not hasattr(self, "_outsider"):
            self._outsider = Consumer({"group.id": self._kafka.group, "log_level": 0})
        return self._outsider.consumer_group_metadata()

    def _reach(self, point):
        # Without transactions, the records are written elsewhere and the point is passed there.
        if self._cargo and (point, self._without) != ("written", "transactions"):
            self._pass(point)

    def _trim(self, delete, *arguments):
        self._pass("trimming")
        delete(*arguments)

    def _restore(self, create, state, *arguments):
        create(state, *arguments)
        self._state = state

    def _hasten_snapshots(self):
        """So that a trap for one, or for its checkpoint, need not wait for many commits."""
        trap = self._trap_for_us()
        if trap and trap["cargo"] != "predictions" and time.monotonic() - self._hastened_at > 3:
            self._hastened_at = time.monotonic()
            self._state.bytes_since_models += 2**30

    def _trap_for_us(self):
        with suppress(FileNotFoundError):
            trap = json.loads(self._trap.read_bytes())
            return trap if os.getpid() in trap["pids"] else None
        return None

    def _observe(self, observe, monitor, engine):
        self._engine = engine
        observe(monitor, engine)

    def _tick(self, tick, *arguments):
        tick(*arguments)
        self._hasten_snapshots()
        asked = self._folder / f"{os.getpid()}.asked"
        if asked.exists():
            asked.unlink()
            logs = [log for each in self._engine.partitions.values() for log in each.store.logs]
            sizes = sum(log.memory_bytes for log in logs), sum(log.extent.size for log in logs)
            _publish(
                asked.with_suffix(".counts"), pickle.dumps((counts(self._engine.model), sizes))
            )

    def _pass(self, point):
        trap = self._trap_for_us()
        if trap and trap["point"] == point and trap["cargo"] in (None, *(self._cargo or ())):
            with suppress(FileNotFoundError):  # Another worker has sprung it.
                self._trap.rename(self._folder / f"{os.getpid()}.sprung")
                if isinstance(trap["action"], str):
                    signal.raise_signal(signal.Signals[trap["action"]])
                else:
                    time.sleep(trap["action"])


def _around(kind, name, wrapper):
    original = getattr(kind, name)
    setattr(kind, name, lambda *given, **named: wrapper(partial(original, **named), *given))


def _publish(path, data):
    draft = path.with_suffix(".draft")
    draft.write_bytes(data)
    draft.rename(path)
