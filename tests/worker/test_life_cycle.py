"""A model's whole life on Apache Kafka, under a feed that never stops, with kills on the way."""

import itertools
import json
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stream_nb.changelog.restoring import restored
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings import Settings
from tests.support.engine import Stream, counts
from tests.support.events import labelled
from tests.support.workers import eventually

DELAY = 40  # events between one and its label
FIELD = {"queue": {"type": "category"}}
BASE = "events.label_source=by", "worker.snapshot_bytes=100KB", "api.port=0"
WITH_FIELD = (*BASE, "features.queue.type=category")
CHALLENGED = (*WITH_FIELD, "models.next.features.text.tokenizer=words")
PROMOTED = (*CHALLENGED, "predictions.model=next")


class Feed:
    def __init__(self, group):
        self.known, self.has_queue, self.stopping = [], False, threading.Event()
        self._group = group

    def run(self):
        with closing(self._group.broker.sender()) as sender:

            def send(*events):
                topic = self._group.kafka.input[0]
                sender.send(
                    [Outgoing(topic, json.dumps(it).encode(), it["id"].encode()) for it in events]
                )

            for number, event in enumerate(labelled(10**6)):
                if self.stopping.wait(0.02):
                    break
                event["features"] |= {"queue": number % 3} if self.has_queue else {}
                send({"id": event["id"], "features": event["features"]})
                self.known.append(event)
                send(*labels(self.known[-DELAY - 1 : -DELAY], "people"))
            send(*labels(self.known[-DELAY:], "people"))

    def wait_for(self, more):
        count = len(self.known) + more
        eventually(lambda: len(self.known) >= count)


def labels(events, by, label=None):
    return [{"id": it["id"], "label": label or it["label"], "by": by} for it in events]


class Pair:
    def __init__(self, group):
        self._group, self._settings = group, BASE
        self.workers = [group.start(*BASE), group.start(*BASE)]
        self.wait_ready()

    def wait_ready(self):
        for worker in self.workers:
            worker.wait_for(lambda it=worker: it.metric("assigned_partitions") == 2)
            worker.wait_ready()

    def replace(self, *, kill):
        old = self.workers.pop(0)
        old.kill() if kill else old.stop()
        self.workers.append(self._group.start(*self._settings))

    def roll(self, settings, kills=(False, False)):
        self._settings = settings
        for kill in kills:
            self.replace(kill=kill)
            self.wait_ready()

    def order(self, *arguments):
        """A worker is killed as soon as the order is out."""
        topic = self._group.kafka.model_topic, 0
        ends = self._group.broker.end_offsets
        before = ends([topic])[topic]
        command = self._group.fork("labels", *arguments, *self._group.options(*self._settings))
        command.wait_for(lambda: ends([topic])[topic] >= before + 2)
        self.replace(kill=True)
        assert command.wait_exit() == 0, command.log
        self.wait_ready()
        return command.log

    def ask(self, event):
        address = self.workers[0].log.split("predictions at ")[1].split()[0].rstrip('",}')
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(address, json.dumps(event).encode(), timeout=30) as response:
            return json.load(response)


@pytest.mark.timeout(600)
def test_add_a_field_challenge_promote_poison_undo_erase_and_roll_back(make_group):
    group = make_group(partitions=4, client="confluent")
    feed, pair = Feed(group), Pair(group)
    private = [{"id": f"u{n}", "text": "quetzal word1", "customer": "ursula"} for n in range(8)]
    with ThreadPoolExecutor() as pool:
        feeding = pool.submit(feed.run)
        try:
            feed.wait_for(2 * DELAY)
            pair.roll(WITH_FIELD)
            feed.has_queue = True
            feed.wait_for(2 * DELAY)
            pair.roll(CHALLENGED, kills=(False, True))
            pair.roll(PROMOTED)
            assert pair.ask({"text": "word1"})["model"] == "next"

            since, victims = time.time() - 1, feed.known[: -2 * DELAY]
            group.send(*labels(victims, "job", "poison"), *private, *labels(private, "me", "ham"))
            for worker in pair.workers:
                worker.wait_metric("learned_events", len(victims), **{"class": "poison"})
            said = pair.order("undo", "--source=job", f"--since={since}")
            assert f"Undid {len(victims):,} labels" in said
            assert "Erased 8 events" in pair.order("erase", "--where=customer=ursula")
            pair.roll(CHALLENGED)
            feed.wait_for(DELAY)
        finally:
            feed.stopping.set()
        feeding.result()

    for worker in pair.workers:
        worker.wait_metric("learned_events", len(feed.known))
    with restored(group.broker, Settings(kafka=group.kafka)) as reader:
        models = reader.state.engine.models
    for name, features in (("default", FIELD), ("next", FIELD | {"text": {"tokenizer": "words"}})):
        clean = Stream(features=features)
        clean.send(*feed.known)
        assert counts(models.named(name)) == counts(clean.model)
    predictions = group.predictions()
    assert sorted(it["id"] for it in predictions) == sorted(it["id"] for it in feed.known + private)
    answered = {it["id"]: it["model"] for it in predictions}
    turns = [name for name, _ in itertools.groupby(answered[it["id"]] for it in feed.known)]
    assert (turns[0], turns[1], turns[-1]) == ("default", "next", "default")
