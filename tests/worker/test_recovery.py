"""One worker on Apache Kafka: it equals a replay, whatever happens to it."""

import time
from functools import partial

import pytest

from stream_nb.changelog.reader import StateReader
from stream_nb.changelog.snapshots import Snapshots
from tests.support.engine import Stream, counts
from tests.support.events import as_they_arrive, is_unlabelled, labelled


def served(predictions):
    return [{key: value for key, value in it.items() if key != "source"} for it in predictions]


def test_predictions_equal_a_replay_across_a_kill(group, client):
    events = [event | {"time": 1.7e9 + n} for n, event in enumerate(as_they_arrive(6000))]
    replay = Stream(model={"max_vocabulary": 3000, "half_life": "10s"})
    with_features = [event for event in events if "features" in event]
    predicted = zip(replay.send(*events), with_features, strict=True)
    expected = [prediction for prediction, event in predicted if is_unlabelled(event)]
    settings = (
        *("model.max_vocabulary=3000", "model.half_life=10s"),
        *("worker.batch_records=40", "worker.snapshot_bytes=100KB"),
    )

    group.send(*events[:7000])
    first = group.start(*settings)
    first.wait_for(lambda: (first.metric("snapshots_total", kind="model") or 0) >= 2)
    first.kill()
    group.send(*events[7000:])
    second = group.start(*settings, "worker.batch_records=1000")
    second.wait_metric("lag_records", 0)
    second.wait_metric("learned_events", replay.model.learned)

    assert served(group.predictions()) == served(expected)
    assert counts(group.model()) == counts(replay.model)
    assert second.metric("predictions_total") < len(expected), "recovery moved a counter"
    window = replay.engine.partitions[0].windows["default"].outcomes()
    assert second.metric("rolling_accuracy_ratio") == (~window.wrong).mean()
    second.stop()


def _outlast_the_poll_interval_once(kind, name):
    work = getattr(kind, name)

    def slowly(*arguments):
        setattr(kind, name, work)
        time.sleep(4.5)
        return work(*arguments)

    setattr(kind, name, slowly)


@pytest.mark.parametrize(
    ("client", "slow"),
    [
        ("kafka-python", (Snapshots, "needing_checkpoints")),
        ("confluent", (StateReader, "catch_up")),
    ],
    ids=["chores", "restore"],
)
def test_work_that_outlasts_the_poll_interval_loses_and_repeats_nothing(group, client, slow):
    events = as_they_arrive(600)
    replay = Stream()
    replay.send(*events)
    group.send(*events)
    worker = group.start(
        "kafka.options.max.poll.interval.ms=3000",
        *("worker.batch_records=100", "worker.snapshot_bytes=5KB"),
        alter=partial(_outlast_the_poll_interval_once, *slow),
    )
    worker.wait_metric("lag_records", 0)
    assert worker.metric("rebalances_total") + worker.metric("commit_failures_total") or (
        "waiting for Kafka" in worker.log
    ), "it never lost its place in the group"
    asked = [event["id"] for event in events if is_unlabelled(event)]
    assert [it["id"] for it in group.predictions()] == asked
    assert counts(group.model()) == counts(replay.model)


def test_corrections_outlive_a_restart_and_a_redelivery(group):
    corrected, withdrawn = labelled(2)
    group.send(corrected, withdrawn)
    group.send({"id": corrected["id"], "label": "eggs"}, {"id": withdrawn["id"], "retract": True})
    first = group.start()
    first.wait_metric("events_total", 4)
    first.stop()
    group.send(corrected, withdrawn)
    group.start().wait_metric("labels_total", 2, result="repeated")
    assert counts(group.model()) == counts(Stream().learn(corrected["features"], "eggs").model)
