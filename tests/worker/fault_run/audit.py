"""Holds what a group has committed against one replay of its input."""

import json
from collections import Counter

from stream_nb.errors import StateError
from stream_nb.worker import dead_letters
from tests.support.engine import Stream, counts
from tests.support.events import is_unlabelled
from tests.worker.disks import RECOVERY
from tests.worker.fault_run.traffic import BAD

FEATURES = {"text": {"type": "text", "tokenizer": "words"}}  # few rows, so snapshots stay frequent


def audit(group, tables, tenants):
    """`tables` has each live worker's counts. Returns the run's figures, and what is wrong."""
    kafka = group.kafka
    records = [record for topic in kafka.input for record in group.read(topic)]
    records.sort(key=lambda record: record.timestamp)
    good = [record for record in records if record.value not in BAD]
    bad = [record.place for record in records if record.value in BAD]
    asked = [record.place for record in good if is_unlabelled(json.loads(record.value))]
    replay = Stream(features=FEATURES, events={"tenant": "tenant"} if tenants else {})
    replay.send(*(record.value for record in good))

    sources = [prediction["source"] for prediction in group.predictions()]
    answered = ["{topic}[{partition}]@{offset}".format(**source) for source in sources]
    dead = [_origin(dict(record.headers)) for record in group.read(kafka.dead_letters)]
    wrong = [*_not_once("predictions", answered, asked), *_not_once("dead letters", dead, bad)]
    expected = counts(replay.model)
    try:
        tables = tables | {"the export": counts(group.model())}
    except StateError as error:
        wrong.append(f"the export was refused: {error}")
    for name, found in tables.items():
        if differing := {key for key, _ in found.items() ^ expected.items()}:
            key = min(differing, key=len)
            example = f"{key} is {found.get(key)} and not {expected.get(key)}"
            wrong.append(f"{len(differing)} counts of {name} differ from the replay's; {example}")
    figures = {
        "records": len(records),
        "predictions": len(answered),
        "dead letters": len(dead),
        "labels learned": replay.model.learned,
        "counts compared": len(expected),
        "restores": sum(it.log.count("ready after") for it in group.workers),
        "disk faults noticed": sum(worker.log.count(RECOVERY) for worker in group.workers),
    }
    return figures, wrong


def _origin(headers):
    names = dead_letters.TOPIC, dead_letters.PARTITION, dead_letters.OFFSET
    return "{}[{}]@{}".format(*(headers[name].decode() for name in names))


def _not_once(what, found, expected):
    found, expected = Counter(found), Counter(expected)
    for fault, places in (("too many", found - expected), ("missing", expected - found)):
        if places:
            yield f"{places.total()} {what} {fault}, such as for {next(iter(places))}"
