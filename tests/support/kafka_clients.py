"""Drives the broker interface in tests, and closes whatever was opened."""

import time
import uuid
from contextlib import ExitStack

from stream_nb.kafka import connect
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings.kafka import KafkaSettings

CLIENTS = "kafka-python", "confluent"


def fresh_settings(**given):
    """A group and topics that no other test has."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    own = {
        "group": name,
        "input": f"{name}-events",
        "output": f"{name}-predictions",
        "dead_letters": f"{name}-dead-letters",
        "session_timeout_ms": 6000,
    }
    return KafkaSettings(**own | given)


def until(attempt, seconds=120):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.005)
    return result


def join(member, after=None):
    def new_assignment():
        assignment, _ = member.poll(0.05, 100)
        return (
            assignment
            if assignment and (after is None or assignment.serial != after.serial)
            else None
        )

    return until(new_assignment)


def take(member, count, max_records=100):
    records = []

    def enough():
        records.extend(member.poll(0.05, max_records)[1])
        return len(records) >= count

    until(enough)
    return records


def values(records):
    return [record.value for record in records]


class Clients(ExitStack):
    def __init__(self, settings, connect=connect):
        super().__init__()
        self.settings = settings
        self.events, self.output = settings.input[0], settings.output
        self.broker = self.keep(connect(settings))

    def keep(self, client):
        self.callback(client.close)
        return client

    def create(self, *topics, partitions=1, config=None):
        for topic in topics or (self.events, self.output):
            self.broker.create_topic(topic, partitions, config or {})

    def member(self, *topics):
        return self.keep(self.broker.member(topics or [self.events]))

    def reader(self, offsets):
        reader = self.keep(self.broker.reader())
        reader.assign(offsets)
        return reader

    def transactor(self, name="a"):
        return self.keep(self.broker.transactor(f"{self.settings.group}-{name}"))

    def sender(self):
        return self.keep(self.broker.sender())

    def send(self, topic, payloads, partition=0):
        self.sender().send([Outgoing(topic, value, partition=partition) for value in payloads])

    def read(self, topic):
        """Every committed record, once all transactions on the topic have ended."""
        places = [(topic, number) for number in range(self.broker.partition_counts([topic])[topic])]
        ends = self.broker.end_offsets(places)
        reader = self.reader(self.broker.first_offsets(places))
        records = []

        def at_end():
            records.extend(reader.poll(0.05, 1000))
            return all(reader.positions()[place] >= end for place, end in ends.items())

        until(at_end)
        return records
