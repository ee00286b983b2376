"""Actions, the audit loop and reported mistakes, in running workers."""

import logging
from collections import Counter

import pytest

from stream_nb.metrics.estimates import Sample
from tests.support.events import labelled
from tests.support.memory_group import MemoryGroup
from tests.support.workers import Group, eventually

LOOP = (
    "decision.rule=threshold",
    'decision.thresholds={"*"=0.9}',
    "decision.otherwise=review",
    "audit.share=0.25",
    "audit.always=review",
)


def unlabelled(events):
    return [{key: it[key] for key in it if key != "label"} for it in events]


def net(source, name, **labels):
    added, removed = (source.metric(name, change=it, **labels) or 0 for it in ("added", "removed"))
    return added - removed


def audited(source, **figure):
    terms = [
        {"term": term, "result": it} for term in ("weight", "variance") for it in ("right", "wrong")
    ]
    return Sample(
        *(net(source, "audit_sums_total", **figure, **it) for it in [{"term": "labels"}, *terms])
    )


def test_the_audit_loop_on_kafka_survives_a_kill(kafka_settings, tmp_path):
    events = list(labelled(1200))
    truths = {it["id"]: it["label"] for it in events}
    with Group(kafka_settings, tmp_path, partitions=2) as group:
        group.send(*labelled(60, seed=1))
        worker = group.start(*LOOP)
        worker.wait_metric("learned_events", 60)
        group.send(*unlabelled(events))
        worker.wait_metric("predictions_total", 1200)
        served = group.predictions()
        weights = {
            it["id"]: 1 if it["decision"] == "review" else 4 * it.get("audit", 0) for it in served
        }
        asked = [it for it in served if weights[it["id"]]]
        assert 240 < sum("audit" in it for it in served) < 360
        assert worker.metric("audit_labels_total", state="requested") == len(asked)
        worker.kill()

        # Users also report mistakes that nobody asked about. The new share must not reweigh.
        wrong = [it for it in served if it["label"] != truths[it["id"]]]
        given = {it["id"] for it in asked + wrong}
        group.send(*({"id": it, "label": truths[it]} for it in given))
        worker = group.start(*LOOP, "audit.share=0.5")
        worker.wait_metric("learned_events", 60 + len(given))
        worker.wait_metric("audit_labels_total", len(asked), state="arrived")
        sample = audited(worker, figure="accuracy")
        counted = worker.metric("correct_predictions_total") / worker.metric("scored_labels_total")

    misses = sum(weights[it["id"]] for it in wrong)
    assert sample[:3] == (len(asked), sum(weights.values()) - misses, misses)
    estimate = sample.estimate(0.25)
    assert counted == pytest.approx(estimate.value)
    assert estimate.low < 1 - len(wrong) / 1200 < estimate.high


def test_actions_have_a_measured_and_an_expected_precision_that_sum_across_a_group():
    events = list(labelled(300))
    decision = {"rule": "threshold", "thresholds": {"*": 0.8}, "otherwise": "review"}
    with MemoryGroup({"events": 2}, decision=decision, audit={"share": 1}) as group:
        group.send(*labelled(60, seed=1))
        group.start(2)
        group.stop()  # so that the counters start anew
        group.start(2)
        group.send(*unlabelled(events))
        group.settle()
        served = group.predictions()
        removed = {
            it["id"]: it["probabilities"]["spam"] for it in served if it["decision"] == "spam"
        }
        eventually(lambda: group.metric("predictions_total") == 300)
        expected = group.metric("expected_correct_decisions_total", action="spam")
        assert expected == pytest.approx(sum(removed.values()))
        assert group.metric("expected_correct_predictions_total") == pytest.approx(
            sum(it["probabilities"][it["label"]] for it in served)
        )
        assert group.metric("decisions_total", action="review") > 0

        first, *rest = removed
        group.send(*({"id": it, "label": "spam"} for it in removed), {"id": first, "label": "ham"})
        eventually(lambda: group.metric("labels_total", result="corrected"))
        scored = [
            net(group, "scored_decisions_total", action="spam", result=it)
            for it in ("right", "wrong")
        ]
        assert scored == [len(rest), 1]
        assert audited(group, figure="action_precision", action="spam")[1:3] == (len(rest), 1)
        assert all(it.metric("audit_labels_total", state="arrived") for it in group.workers)


@pytest.mark.parametrize(("given", "warnings"), [("any", 1), ("mistakes", 0)])
def test_the_log_says_when_labels_look_like_reported_mistakes(caplog, given, warnings):
    events = list(labelled(600))
    truths = {it["id"]: it["label"] for it in events}
    with MemoryGroup({"events": 1}, labels={"given": given}) as group:
        group.send(*labelled(20, seed=1), *unlabelled(events))
        group.start()
        wrong = [it["id"] for it in group.predictions() if it["label"] != truths[it["id"]]]
        group.send(*({"id": it, "label": truths[it]} for it in wrong))
        eventually(lambda: group.metric("labels_total", result="joined") == len(wrong))
    told = [it for it in caplog.records if "predictions that were wrong" in it.getMessage()]
    assert [it.levelno for it in told] == [logging.WARNING] * warnings


def test_a_restarted_worker_confirms_each_prediction_once():
    def at(minutes, names):
        return [{"id": it, "time": 1e9 + 60 * minutes, "features": {"text": "ham"}} for it in names]

    lessons = [{"time": 1e9, "features": {"text": it}, "label": it} for it in ["ham", "spam"] * 3]
    with MemoryGroup({"events": 1}, labels={"given": "mistakes", "confirm_after": "1h"}) as group:
        group.send(*lessons, *at(0, "abc"), {"id": "a", "label": "spam"})
        group.start()
        scored = Counter()
        for minutes, name in ((61, "d"), (122, "e")):
            group.stop()
            worker = group.start()
            group.send(*at(minutes, name))
            eventually(lambda worker=worker: worker.metric("predictions_total"))
            for label in ("ham", "spam"):
                scored[label] += worker.metric("scored_labels_total", **{"class": label})
        assert scored == {"ham": 3, "spam": 1}
        assert group.model().learned == 7


def test_automatic_decisions_are_counted_by_the_rule_and_at_each_threshold():
    events = list(labelled(300))
    decision = {"rule": "threshold", "thresholds": {"*": 0.8}, "otherwise": "review"}
    audit = {"share": 0.5, "always": ["review"]}
    with MemoryGroup({"events": 2}, decision=decision, audit=audit) as group:
        group.send(*labelled(60, seed=1))
        group.start(2)
        group.stop()  # so that the counters start anew
        group.start(2)
        group.send(*unlabelled(events))
        group.settle()
        served = group.predictions()
        decided = [it for it in served if it["decision"] != "review"]
        first, *rest = (it for it in decided if it.get("audit"))
        other = "ham" if first["label"] == "spam" else "spam"
        group.send(*({"id": it["id"], "label": it["label"]} for it in served))
        group.send({"id": first["id"], "label": other})
        eventually(lambda: group.metric("labels_total", result="corrected"))
        eventually(lambda: group.metric("labels_total", result="joined") == 300)

        def counted(threshold):
            scored = (
                net(group, "scored_automatic_decisions_total", threshold=threshold, result=it)
                for it in ("right", "wrong")
            )
            return group.metric("automatic_decisions_total", threshold=threshold), *scored

        assert 0 < len(decided) < 300
        assert counted("current") == counted("0.8") == (len(decided), 2 * len(rest), 2)
        assert counted("0") == (300, 2 * len(rest) + 300 - len(decided), 2)


def test_reviews_alone_give_automatic_decisions_no_precision():
    settings = {"decision": {"otherwise": "review"}, "audit": {"always": ["review"]}}
    with MemoryGroup({"events": 1}, **settings) as group:
        group.send(*labelled(60, seed=1), *unlabelled(labelled(20)))
        worker = group.start()
        eventually(lambda: worker.metric("automatic_decisions_total", threshold="current"))
        assert worker.metric("scored_automatic_decisions_total") is None
