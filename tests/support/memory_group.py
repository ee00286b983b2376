"""Whole workers as threads, on a broker in memory."""

import gc
import json
import math
import threading
from concurrent.futures import Future

import pytest

from stream_nb.changelog.restoring import every_partition, restored
from stream_nb.engine.warming import warm_up
from stream_nb.kafka.interface import Outgoing
from stream_nb.model.store.fingerprint import digest
from stream_nb.settings.loading import validate_settings
from stream_nb.worker import committer, serving
from stream_nb.worker.monitoring.metrics import WorkerCollector
from stream_nb.worker.monitoring.monitor import Monitor
from stream_nb.worker.worker import Worker
from tests.support.kafka_clients import until
from tests.support.memory_broker import MemoryCluster
from tests.support.state import remembered, unpacked


class WorkerThread:
    def __init__(self, settings, cluster):
        self.monitor, self._ended = Monitor(settings), Future()
        self._worker = Worker(settings, self.monitor, connect=cluster.connect)
        self.replica = self._worker.replica
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        try:
            self._ended.set_result(self._worker.run())
        except BaseException as error:
            self._ended.set_exception(error)

    @property
    def ready(self):
        if self._ended.done():
            self._ended.result()
        return self.monitor.ready

    def metric(self, name, **labels):
        """The sum of the matching series, or None where there is none."""
        values = [
            sample.value
            for family in WorkerCollector(self.monitor).collect()
            for sample in family.samples
            if sample.name == f"stream_nb_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def error(self):
        return self._ended.exception(30)

    def stop(self):
        self._worker.stop()
        return self.error()


def _threads_with_uncounted_commits(patch):
    """The broker shows a commit a moment before its worker's metrics do."""
    threads, flight, settle = set(), committer.Flight, committer.Committer.settle

    def sending(*arguments):
        threads.add(threading.current_thread())
        return flight(*arguments)

    def settling(own):
        try:
            settle(own)
        finally:
            threads.discard(threading.current_thread())

    patch.setattr(committer, "Flight", sending)
    patch.setattr(committer.Committer, "settle", settling)
    return threads


class MemoryGroup:
    """`topics` are the inputs, with their partition counts."""

    def __init__(self, topics, **sections):
        self.cluster, self.workers = MemoryCluster(), []
        self._sections = {"kafka": {"input": list(topics)}} | sections
        self.settings = validate_settings(self._sections)
        self.broker = self.cluster.connect(self.settings.kafka)
        for topic, partitions in topics.items():
            self.broker.create_topic(topic, partitions, {})

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        self._patch.setattr(serving, "POLL_SECONDS", 0.01)
        self._patch.setattr(serving, "CHORES_SECONDS", 0.05)
        self._uncounted = _threads_with_uncounted_commits(self._patch)
        warm_up(self.settings)
        gc.freeze()  # a worker collects garbage before each restore, and Numba has many objects
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self._patch.undo()

    def postpone_chores(self):
        """A worker that starts now does them once, and not again."""
        self._patch.setattr(serving, "CHORES_SECONDS", math.inf)

    def launch(self, **sections):
        return WorkerThread(validate_settings(self._sections | sections), self.cluster)

    def start(self, count=1, **sections):
        self.workers += (self.launch(**sections) for _ in range(count))
        self.settle()
        return self.workers[-1]

    def stop(self, *workers):
        for worker in workers or list(self.workers):
            self.workers.remove(worker)
            if error := worker.stop():
                raise error

    def send(self, *events, topic=None, partition=None, key=lambda event: event.get("id")):
        def outgoing(event):
            raw = isinstance(event, bytes)
            name = None if raw or key is None else key(event)
            value = event if raw else json.dumps(event).encode()
            place = topic or self.settings.kafka.input[0]
            return Outgoing(place, value, name and name.encode(), partition=partition)

        self.broker.sender().send(list(map(outgoing, events)))

    def settle(self):
        """Until every record and every forward has been committed and counted."""
        until(self._settled)

    def _settled(self):
        members = self.cluster.members(self.settings.kafka.group)
        if len(members) != len(self.workers) or not all(it.ready for it in self.workers):
            return False
        state = self.state()
        places = [place for it in members if it.assignment for place in it.assignment.partitions]
        read = state.offsets(places) == self.broker.end_offsets(places)
        learned = state.engine.model.learned
        owned = sum(it.monitor.gauges["assigned_partitions"] for it in self.workers)
        return (
            read
            and all(it.assignment for it in members)
            and not self._has_untaken_forwards(state)
            and owned == sum(bool(progress.anchor) for progress in state.used.values())
            and all(progress.is_sorted for progress in state.used.values() if progress.owners)
            and not self._uncounted
            and any(sum(it.monitor.learned.values()) == learned for it in self.workers)
        )

    def _has_untaken_forwards(self, state):
        forwards = self.cluster.records(self.settings.kafka.repartition_topic)
        return any(
            each.offset >= state.progress(each.partition).forwards_taken for each in forwards
        )

    def state(self):
        with restored(self.broker, self.settings) as reader:
            return reader.state

    def remembered(self):
        """By partition: the features of each id that its store holds."""
        with restored(self.broker, self.settings, every_partition) as reader:
            partitions = reader.state.engine.partitions
            return {number: remembered(each.store) for number, each in partitions.items()}

    def stored(self):
        """All that the state topics hold, unpacked."""
        return unpacked(map(self.cluster.records, self.settings.kafka.state_topics))

    def is_stored(self, **sections):
        """Whether the latest snapshot has the models of these settings, and no others."""
        settings = validate_settings(self._sections | sections)
        stored = self.state().model_topic.manifest.models
        wanted = {name: digest(settings.of_model(name)) for name in settings.model_names}
        answers = stored[0].name == settings.predictions.model
        return answers and {it.name: it.digest for it in stored if not it.aside_since} == wanted

    def model(self):
        return self.state().engine.model

    def metric(self, name, **labels):
        return sum(worker.metric(name, **labels) or 0 for worker in self.workers)

    def predictions(self):
        return [json.loads(it.value) for it in self.cluster.records(self.settings.kafka.output)]

    def dead_letters(self):
        return self.cluster.records(self.settings.kafka.dead_letters)
