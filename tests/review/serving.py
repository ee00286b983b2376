"""Review servers in the test's own process, and a client that does what the page does."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

from stream_nb.backtest.reading import Notes
from stream_nb.demo.tickets import tickets
from stream_nb.model.model import Model
from stream_nb.review import server
from stream_nb.review.desk import Desk
from stream_nb.review.logged import LogSource
from stream_nb.settings.loading import validate_settings
from stream_nb.starting import first_engine
from tests.support.http import request
from tests.support.kafka_clients import until

KNOWN = [
    {"id": f"t{number}", "features": features, "label": team}
    for number, (features, team) in enumerate(islice(tickets(), 400))
]
EVENTS = [{"id": event["id"], "features": event["features"]} for event in KNOWN]
TRUTH = {event["id"]: event["label"] for event in KNOWN}


def write_log(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@contextmanager
def served(source):
    """Yields the address, once the queue is ready."""
    stop = threading.Event()
    with server.serving(Desk(source)) as address, ThreadPoolExecutor(1) as pool:
        running = pool.submit(source.run, stop)
        try:
            until(lambda: source.is_ready.is_set() or (running.done() and running.result()))
            yield address
        finally:
            stop.set()
        running.result()


def log_source(log, told=None, **sections):
    """Its answers go to labels.jsonl, and its model to model.snb, both beside the log."""
    sections["review"] = {"port": 0} | sections.get("review", {})
    engine = first_engine(Model(validate_settings(sections)))
    outputs = log.with_name("labels.jsonl"), log.with_name("model.snb")
    return LogSource([str(log)], engine, *outputs, Notes(([] if told is None else told).append))


class Tab:
    def __init__(self, address, reviewer="first", **headers):
        self.address, self.reviewer, self._headers = address, reviewer, headers

    def post(self, path, expect=200, **body):
        body = {"reviewer": self.reviewer} | body
        reply = request(self.address, "POST", path, body, self._headers)
        assert reply.status == expect, reply.body
        return reply.body

    def state(self, **wish):
        """It waits while the queue is being read again, as after an erasure."""
        while "is_loading" in (state := self.post("/next", tab=f"of {self.reviewer}", **wish)):
            time.sleep(0.02)
        return state

    def next(self, **wish):
        return self.state(**wish)["holding"]

    def progress(self):
        return self.state()["progress"]

    def work(self, count, label=TRUTH.get):
        """Answers so many events, and returns their ids."""
        ids = []
        for _ in range(count):
            ids.append(self.next())
            self.post("/labels", id=ids[-1], label=label(ids[-1]))
        return ids
