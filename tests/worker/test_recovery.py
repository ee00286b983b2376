"""One worker on Apache Kafka: it equals a replay, whatever happens to it."""

from tests.support.engine import Stream, counts
from tests.support.events import as_they_arrive, is_unlabelled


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
    window = replay.engine.ledger(0).window.outcomes()
    assert second.metric("rolling_accuracy_ratio") == (~window.wrong).mean()
    second.stop()
