"""Times restores on Apache Kafka with default limits: of a large state, and after long histories.

    python -m tests.worker.large_state

It takes some minutes. The events are synthetic.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

import psutil

from stream_nb.settings.kafka import KafkaSettings
from tests.support.events import labelled
from tests.support.kafka import LocalKafka
from tests.worker.launcher import ForkingGroup

PATIENCE_SECONDS = 900
WORDS = 200
HISTORIES = 40_000, 160_000, 640_000


def group_on(broker, folder, client, name):
    topics = {role: f"{name}-{role}" for role in ("input", "output", "dead_letters")}
    kafka = KafkaSettings(bootstrap_servers=broker.address, client=client, group=name, **topics)
    return ForkingGroup(kafka, folder, partitions=2)


def learn(group, events, total, settings):
    worker = group.start(*settings)
    group.send(*events)
    worker.wait_for(lambda: worker.metric("learned_events") == total, PATIENCE_SECONDS)
    return worker


def restore(group, total, settings):
    """Prints what the topics hold and how long a new worker takes over it."""
    topics = group.kafka.state_topic, group.kafka.model_topic
    journal, model = ([len(it.value) for it in group.read(topic)] for topic in topics)
    worker = group.start(*settings)
    worker.wait_for(lambda: worker.metric("ready"), PATIENCE_SECONDS)
    processor = sum(psutil.Process(worker.process.pid).cpu_times()[:2])
    assert worker.metric("learned_events") == total, worker.log
    print(
        f"{total:9,} labels: model topic {sum(model) / 1e6:.2f} MB, "
        f"journal {sum(journal) / 1e6:.2f} MB, largest record {max(journal + model):,} bytes; "
        f"restored in {worker.metric('restore_duration_seconds'):.2f} s, "
        f"with {processor:.2f} s of processor time",
        flush=True,
    )
    worker.stop()


def trimmed(group, worker):
    """Waits until the worker has deleted from every partition, and then stayed quiet."""
    places = [*group.places(group.kafka.state_topic), *group.places(group.kafka.model_topic)]
    seen = []

    def quiet():
        seen.append((group.broker.first_offsets(places), group.broker.end_offsets(places)))
        return all(seen[-1][0].values()) and seen[-60:] == seen[-1:] * 60

    worker.wait_for(quiet, PATIENCE_SECONDS)
    worker.stop()


def large(group, megabytes):
    """Random words, since they do not compress."""
    rng, count = random.Random(0), megabytes * 300
    settings = (
        *("features.text.type=text", "features.text.tokenizer=words"),
        f"model.max_vocabulary={2 * count * WORDS}",
        # A word takes about half as much in the journal, so the first snapshot is the large one.
        f"worker.snapshot_bytes={0.58 * megabytes:.0f}MB",
    )
    texts = (rng.randbytes(10 * WORDS).hex(" ", 10) for _ in range(count))
    events = [{"features": {"text": text}, "label": rng.choice("ab")} for text in texts]
    trimmed(group, learn(group, events, count, settings))
    restore(group, count, settings)


def histories(group):
    settings = (
        *("features.text.type=text", "features.text.tokenizer=words"),
        *("labels.max_bytes=10MB", "worker.snapshot_bytes=1MB"),
    )
    events, sent = [json.dumps(it).encode() for it in labelled(HISTORIES[-1])], 0
    for total in HISTORIES:
        trimmed(group, learn(group, events[sent:total], total, settings))
        restore(group, sent := total, settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--client", choices=("kafka-python", "confluent"), default="kafka-python")
    parser.add_argument("--megabytes", type=int, default=100, help="of the large model, roughly")
    options = parser.parse_args()
    with LocalKafka() as broker, tempfile.TemporaryDirectory() as folder:
        with group_on(broker, Path(folder), options.client, "large") as group:
            large(group, options.megabytes)
        with group_on(broker, Path(folder), options.client, "long") as group:
            histories(group)


if __name__ == "__main__":
    main()
