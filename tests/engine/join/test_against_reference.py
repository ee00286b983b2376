"""On random traffic, the compiled join does exactly what the plain one does."""

import json
import math
import random
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from stream_nb.engine.join import layout
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.repair import Erase, Undo
from stream_nb.engine.store.records import State
from stream_nb.model.layout import LEARN, RELEARN, UNLEARN
from stream_nb.records import Record
from stream_nb.storage.disk import LocalDisk
from tests.engine.join.reference import AS_SERVED, ReferenceJoin
from tests.support.engine import Stream

START, WINDOW = 1_700_000_000, 60
CLASSES, SOURCES = ("ham", "spam", "billing"), ("person", "rule", "job")
CHANGES = {LEARN: "learn", RELEARN: "learn", UNLEARN: "unlearn"}


def rules(seed):
    """Sixteen seeds give every combination: the settings, and the same for the reference."""
    choices = [
        ({"rank": SOURCES[:2]}, {"rank": SOURCES[:2]}),
        ({"same_id": "update"}, {"editable": True}),
        ({"given": "mistakes", "confirm_after": "20s"}, {"confirm_after": 20}),
        ({"keep": "150s"}, {"keep": 150}),
    ]
    labels, plain = {"window": f"{WINDOW}s"}, {"window": WINDOW}
    for bit, (setting, argument) in enumerate(choices):
        if seed >> bit & 1:
            labels, plain = labels | setting, plain | argument
    return labels, plain


def traffic(seed, size):
    """Gives runs of records, each with the repair that follows it."""
    rng, now, sent = random.Random(seed), START, []
    ids = [f"é{number}" for number in range(rng.choice([4, 12, 40]))]

    def record():
        features = {"text": rng.choice(["win cash", "lunch", "invoice due"]), "queue": "web"}
        label = {"label": rng.choice(CLASSES), "by": rng.choice(SOURCES)}
        body = rng.choice(
            [
                *[{"features": features}, {"features": features} | label, label] * 3,
                {"retract": True, "by": label["by"]},
                {"features": {"queue": "web", "note": "seen"}} | label,
                {"features": features, "id": None} | rng.choice([label, {}]),
            ]
        )
        age = rng.randrange(4 if "features" in body else 30)
        time = now - age if rng.random() < 0.7 or not sent else None
        busy = ids[: rng.choice([2, len(ids)])] if now // 100 % 2 else ids[2:]
        return {"id": rng.choice(busy), "time": time} | body

    first = [{"features": {"text": "a"}, "time": START}] * 4
    for _ in range(4):
        run, first = first, []
        for _ in range(size // 4):
            now += rng.randrange(3)
            sent.append(rng.choice(sent[-3:]) if sent and rng.random() < 0.1 else record())
            run.append(sent[-1])
            if len(sent) % 2:  # no gap is so wide that the clock would doubt it
                run.append({"features": {"text": "a"}, "time": now})
        undo = Undo(rng.choice(SOURCES), now - rng.choice([20, 1000]))
        yield run, rng.choice([undo, undo, Erase(rng.sample(ids, 2))])


def effects(plan):
    for task, features in zip(plan.tasks, plan.features, strict=True):
        label = plan.classes[task["label"]] if task["label"] >= 0 else None
        if task["serves"]:
            yield "predict", features, task["time"]
        if task["judges"]:
            yield "judge", task["outcome"], label
        if task["change"] in CHANGES:
            yield CHANGES[task["change"]], features, task["time"], label


def revisions(plan):
    for outcome, *labels in plan.revisions[["outcome", "before", "after"]].tolist():
        yield outcome, *(AS_SERVED if n == layout.AS_SERVED else plan.table.name(n) for n in labels)


def remembered(store):
    for table in store.tables():
        for number, row in enumerate(table.rows):
            history = table.history_of(number)[["label", "source", "undone"]].tolist()
            yield (
                table.id_of(number) or None,
                State(row["state"]).name.lower(),
                table.features_of(number),
                table.name(row["learned"]),
                *((table.name(name), table.name(by), undone) for name, by, undone in history),
            )


def compare(seed, size, batch, disk=None):
    labels, plain = rules(seed)
    stream = Stream(labels=labels | {"max_bytes": "1KB"}, events={"label_source": "by"})
    stream.engine.partitions[0] = PartitionState(0, 1000, disk=disk, salt=seed)
    reference, served = ReferenceJoin(**plain), []
    for run, order in traffic(seed, size):
        records = [Record(json.dumps(value).encode(), "log", 0) for value in run]
        for event in stream.builder.build(records)[0]:
            reference.take(event)
        if isinstance(order, Undo):
            reference.undo(order.source, order.since)
        else:
            reference.erase(order.ids)
        served += stream.send(*run, batch=batch)
        stream.repair(order)

    plans = [result.plan for result in stream.results]
    assert not stream.rejections
    assert [effect for plan in plans for effect in effects(plan)] == reference.effects
    assert [revision for plan in plans for revision in revisions(plan)] == reference.revisions
    assert sum((plan.labels for plan in plans), Counter()) == reference.results

    # Each label was held against the very prediction that its event was served.
    rows = np.concatenate([result.outcomes.rows for result in stream.results])
    assert len(rows) or "confirm_after" in plain
    for outcome, probability in rows[["number", "truth_probability"]].tolist():
        number, label = reference.judged[outcome]
        wanted = served[number]["probabilities"].get(label or served[number]["label"], math.nan)
        assert probability == pytest.approx(wanted, nan_ok=True)

    sweeping = {"features": {"text": "a"}, "time": reference.clock + 1}
    stream.send(sweeping)
    reference.take(*stream.results[-1].plan.events)
    held = Counter(remembered(stream.store))
    assert len(stream.store) == held.total()
    assert held == Counter(
        (
            *(entry.id, entry.state, entry.features, entry.learned),
            *((label.name, label.source, label.undone) for label in entry.history),
        )
        for entry in reference.entries
    )
    return stream


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("batch", [23, 5000])
def test_in_memory(seed, batch):
    compare(seed + 16 * batch, 500, batch)


@pytest.mark.parametrize("seed", [0, 7, 9, 14])
def test_a_record_at_a_time(seed):
    compare(seed, 80, 1)


@pytest.mark.parametrize("seed", [0, 3, 5, 6, 12])
def test_with_most_records_on_disk(seed, tmp_path):
    with closing(LocalDisk(tmp_path)) as disk:
        store = compare(seed, 800, 50, disk).store
        assert disk.is_open
        assert sum(log.memory_bytes for log in store.logs) < store.size / 2
