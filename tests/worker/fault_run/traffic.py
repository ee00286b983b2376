"""The synthetic input of the fault run, and a reader that times the pauses in its predictions."""

import itertools
import json
import random
import threading
import time
from contextlib import closing, suppress

from msgspec.structs import replace
from pydantic import SecretStr

from stream_nb.errors import Unavailable
from stream_nb.kafka import connect
from stream_nb.kafka.interface import Outgoing
from tests.support.events import as_they_arrive

BAD = (b'{"id": "cut off', b"\xff\xfe", b"[1, 2]", b'{"id": "x", "label": ["a", "list"]}')
LABEL_PARTITIONS = 4  # under routing by id
_RECORDS_AT_ONCE, _REST_SECONDS = 30, 0.3
# So that the pauses are the workers', and not these clients' own waits for a frozen broker.
_IMPATIENT = {"socket.timeout.ms": SecretStr("3000"), "enable.sparse.connections": SecretStr("0")}


class Traffic:
    """Sends about 100 records a second. A send that fails is dropped: the audit reads the topics.

    A pause is the time between two predictions for one input partition, as a read-committed reader
    gets them.
    """

    def __init__(self, kafka, partitions, routing, seed, tenants):
        self._kafka = kafka.model_copy(update={"client": "confluent", "options": _IMPATIENT})
        self._records = _records(kafka, routing, seed, tenants)
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=it, daemon=True) for it in (self._send, self._read)
        ]
        self._heard = {}  # by input partition: when its latest prediction came
        self._asked = dict.fromkeys(range(partitions), 0.0)  # and when that event was sent
        self.pauses = []  # of a second or more, as their start and end

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def answered_since(self, moment):
        """Whether every partition has had an answer to an event that was sent after the moment."""
        return min(self._asked.values()) > moment

    def _send(self):
        with closing(connect(self._kafka)) as broker:
            while not self._done.is_set():
                with suppress(Unavailable), closing(broker.sender()) as sender:
                    while not self._done.wait(_REST_SECONDS):
                        sent = [("tracestate", b"sent=%f" % time.monotonic())]
                        batch = itertools.islice(self._records, _RECORDS_AT_ONCE)
                        sender.send([replace(record, headers=sent) for record in batch])

    def _read(self):
        positions = {(self._kafka.output, number): 0 for number in self._asked}
        with closing(connect(self._kafka)) as broker:
            while not self._done.wait(0.1):
                with suppress(Unavailable), closing(broker.reader()) as reader:
                    reader.assign(positions)
                    while not self._done.wait(0.1):
                        for record in reader.poll(0, 10_000):
                            self._hear(record)
                        positions = reader.positions()

    def _hear(self, record):
        number, now = json.loads(record.value)["source"]["partition"], time.monotonic()
        if now - self._heard.get(number, now) >= 1:
            self.pauses.append((self._heard[number], now))
        self._heard[number] = now
        self._asked[number] = float(dict(record.headers)["tracestate"].removeprefix(b"sent="))


def _records(kafka, routing, seed, tenants):
    rng, (events, labels) = random.Random(seed), kafka.input
    for part in itertools.count(seed * 10**6):
        dates, start = {}, time.time()
        for event in as_they_arrive(500, part):
            topic, key = events if "features" in event else labels, event["id"].encode()
            event = event | ({"tenant": sum(key) % 3} if tenants else {})
            if routing == "id":
                # Without a key, an id's labels may pass each other, and only dates tell their
                # order. A record that is delivered again keeps its date.
                event = event | {"time": dates.setdefault(str(event), start + len(dates) / 500)}
                # An event's key is not its id, so most events are forwarded too.
                key = key[::-1] if topic == events else None
            number = None if key else rng.randrange(LABEL_PARTITIONS)
            yield Outgoing(topic, json.dumps(event).encode(), key, partition=number)
            if rng.random() < 0.02:
                yield Outgoing(topic, rng.choice(BAD), rng.randbytes(4))
