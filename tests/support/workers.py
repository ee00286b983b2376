"""Real worker processes on a real broker, and the topics as a client sees them."""

import json
import re
import signal
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import closing
from functools import cached_property

from prometheus_client.parser import text_string_to_metric_families

from stream_nb.cli.admin.export import export_model
from stream_nb.kafka import connect
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings import Settings
from tests.support.cli import COMMAND

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(condition, timeout=120, what="", every=0.05):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out: {what() if callable(what) else what}"
        time.sleep(every)
    return result


class WorkerProcess:
    def __init__(self, command, log_file):
        self._log_file = log_file
        with log_file.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log_file.read_text()

    @cached_property
    def address(self):
        found = eventually(
            lambda: re.search(r"metrics at (http://\S+)/metrics", self.log) or self._died(),
            what=lambda: self.log,
        )
        return found[1]

    def get(self, path):
        try:
            with _NO_PROXY.open(self.address + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    def metric(self, name, **labels):
        """The sum of the matching series, or None where there is none."""
        lines = re.findall(rf"^stream_nb_{name}\b.*", self.get("/metrics")[1], re.MULTILINE)
        values = [
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == f"stream_nb_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_for(self, condition, timeout=120):
        return eventually(lambda: self._died() or condition(), timeout, lambda: self.log)

    def wait_ready(self):
        self.wait_for(lambda: self.get("/readyz")[0] == 200)
        return self

    def wait_metric(self, name, value, **labels):
        self.wait_for(lambda: self.metric(name, **labels) == value)

    def wait_exit(self, timeout=120):
        status = self.process.wait(timeout)
        assert "Traceback" not in self.log, self.log
        return status

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.wait_exit() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _died(self):
        assert self.process.poll() is None, self.log


class Group:
    """A context manager around one group's topics and workers. It kills what it started."""

    def __init__(self, kafka, folder, partitions=1):
        self.kafka = kafka
        self.folder, self.directory = folder, folder / "local"
        self.workers = []
        self.broker = connect(kafka.model_copy(update={"client": "confluent"}))
        self._sender = self.broker.sender()
        for topic in kafka.input if partitions else ():
            self.broker.create_topic(topic, partitions, {})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        self._sender.close()
        self.broker.close()

    def options(self, *assignments):
        kafka = self.kafka
        common = (
            f"kafka.bootstrap_servers={','.join(kafka.bootstrap_servers)}",
            f"kafka.input={','.join(kafka.input)}",
            *(
                f"kafka.{name}={getattr(kafka, name)}"
                for name in ("client", "group", "output", "dead_letters", "session_timeout_ms")
            ),
            "metrics.port=0",
            *[f"worker.directory={self.directory}"] * bool(self.directory),
        )
        return [part for it in (*common, *assignments) for part in ("--set", it)]

    def start(self, *assignments, flags=(), command=COMMAND):
        arguments = [*command, "run", *self.options(*assignments), *map(str, flags)]
        log_file = self.folder / f"{self.kafka.group}-{len(self.workers)}.log"
        self.workers.append(WorkerProcess(arguments, log_file))
        return self.workers[-1]

    def send(
        self, *events, topic=None, partition=None, headers=(), key=lambda event: event.get("id")
    ):
        """Dictionaries, keyed by their id unless `key` says otherwise, or raw bytes."""

        def key_of(event):
            name = key(event) if key and isinstance(event, dict) else None
            return name and name.encode()

        self._sender.send(
            [
                Outgoing(
                    topic or self.kafka.input[0],
                    event if isinstance(event, bytes) else json.dumps(event).encode(),
                    key_of(event),
                    headers,
                    partition,
                )
                for event in events
            ]
        )

    def places(self, topic):
        return [(topic, n) for n in range(self.broker.partition_counts([topic]).get(topic, 0))]

    def read(self, *topics):
        """All that is committed, once the open transactions have ended and have their markers."""
        places = [place for topic in topics for place in self.places(topic)]
        if not places:
            return []
        firsts, ends = self.broker.first_offsets(places), self.broker.end_offsets(places)
        records = []
        with closing(self.broker.reader()) as reader:
            reader.assign(firsts)

            def read_on():
                while polled := reader.poll(0.05, 100_000):
                    records.extend(polled)
                positions = {**firsts, **reader.positions()}
                return all(positions[place] >= ends[place] for place in places)

            eventually(read_on, what=f"reading {topics}")
        return records

    def predictions(self):
        return [json.loads(record.value) for record in self.read(self.kafka.output)]

    def model(self):
        return export_model(Settings(kafka=self.kafka))
