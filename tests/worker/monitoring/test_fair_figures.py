"""A worker's figures estimate all its traffic, or are absent."""

import time

import pytest

from tests.engine.test_harms import asked, numbered
from tests.support.events import labelled
from tests.support.memory_group import MemoryGroup

QUEUE = {"rule": "threshold", "thresholds": {"*": 0.8}, "otherwise": "review"}
WEAK = {"models": {"next": {"features": {"*": {"type": "ignore"}, "age": {"type": "gaussian"}}}}}


def serve(group, events, gets_label):
    """Returns the true accuracy."""
    truths = {event["id"]: event["label"] for event in events}
    for start in range(0, len(events), 2000):
        group.send(*asked(events[start : start + 2000]))
        group.settle()
        chosen = (own for own in group.predictions()[start:] if gets_label(own, truths[own["id"]]))
        group.send(*({"id": own["id"], "label": truths[own["id"]]} for own in chosen))
        group.settle()
    return sum(own["label"] == truths[own["id"]] for own in group.predictions()) / len(events)


@pytest.mark.parametrize("share", [0.05, 0])
def test_under_a_review_queue(share):
    events, audit = numbered("adult", 13_000), {"share": share, "always": ["review"]}
    with MemoryGroup({"events": 1}, decision=QUEUE, audit=audit, metrics={"window": 3000}) as group:
        group.send(*events[:1000])
        worker = group.start()
        truth = serve(
            group, events[1000:], lambda own, _: own.get("audit") or own["decision"] == "review"
        )
        assert worker.metric("drifts_total") == 0
        assert worker.metric("figures_withheld", reason="no_sample") == (not share)
        if share:
            assert worker.metric("rolling_accuracy_ratio") == pytest.approx(truth, abs=0.025)
            counted = worker.metric("correct_predictions_total") / worker.metric(
                "scored_labels_total"
            )
            assert counted == pytest.approx(truth, abs=0.025)
        else:
            assert worker.metric("scored_labels_total") == 1000


def test_labels_for_reviews_alone_give_no_figure(caplog):
    events = numbered("adult", 3000)
    with MemoryGroup({"events": 1}, decision=QUEUE) as group:
        group.send(*events[:1000])
        worker = group.start()
        serve(group, events[1000:], lambda own, _: own["decision"] == "review")
        assert worker.metric("figures_withheld", reason="only_reviews") == 1
        assert worker.metric("rolling_accuracy_ratio") is None
        assert "labels come only for predictions that went to review" in caplog.text
        group.send(*({"id": event["id"], "label": event["label"]} for event in events[1000:]))
        group.settle()
        assert worker.metric("rolling_accuracy_ratio") > 0.8


def test_labels_for_mistakes_alone_give_no_figure_and_no_verdict(caplog):
    events = numbered("adult", 5000)
    with MemoryGroup({"events": 1}, **WEAK) as group:
        group.send(*events[:1000])
        worker = group.start()
        assert worker.metric("model_rolling_difference", measure="accuracy", estimate="high") < 0
        serve(group, events[1000:], lambda own, truth: own["label"] != truth)
        assert worker.metric("figures_withheld", reason="only_mistakes") == 1
        assert worker.metric("rolling_accuracy_ratio") is None
        assert worker.metric("model_rolling_difference") is None
        assert worker.metric("scored_labels_total") < 1010
        assert "labels come only for predictions that were wrong" in caplog.text


@pytest.mark.parametrize(
    ("cure", "gives_figures"),
    [
        ({"audit": {"share": 1}}, True),
        ({"labels": {"given": "mistakes", "confirm_after": "1s"}}, True),
        ({"labels": {"given": "mistakes"}}, False),
    ],
    ids=["audit", "confirm_after", "given"],
)
def test_the_settings_that_are_advised_for_mistakes_alone_end_the_alarm(cure, gives_figures):
    events = list(labelled(1200))
    with MemoryGroup({"events": 1}) as group:
        group.send(*events[:100])
        worker = group.start()
        serve(group, events[100:1100], lambda own, truth: own["label"] != truth)
        assert worker.metric("figures_withheld", reason="only_mistakes") == 1
        group.stop()
        worker = group.start(**cure)
        later, now = events[1100:], time.time()
        group.send(*(event | {"time": now + n} for n, event in enumerate(asked(later))))
        group.send(*({"id": event["id"], "label": event["label"]} for event in later[:50]))
        group.settle()
        assert worker.metric("figures_withheld", reason="only_mistakes") == 0
        assert worker.metric("figures_withheld") == (not gives_figures)
        assert bool(worker.metric("scored_labels_total")) == gives_figures
        if gives_figures:
            assert worker.metric("rolling_accuracy_ratio") > 0.7
