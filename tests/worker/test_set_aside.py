"""A start with the wrong settings destroys nothing."""

import time

import pytest

from tests.support.engine import Stream, counts
from tests.support.events import labelled
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup
from tests.worker.streams import replayed

KNOWN = list(labelled(90))
WORDS = {"features": {"text": {"tokenizer": "words"}}}
PROMOTED = {"models": {"next": WORDS}, "predictions": {"model": "next"}}
# Only a model that was kept can have labels that no event is kept for.
FORGETFUL = {"labels": {"max_disk_bytes": "4KB"}}


def restart(group, **sections):
    group.stop()
    group.start(**sections)
    until(lambda: group.is_stored(**sections))


def aside(group):
    return [each.name for each in group.state().model_topic.manifest.models if each.aside_since]


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        (PROMOTED, {}, "the model next, with 30 labels, is set aside for 7d"),
        ({}, {"model": {"merge_classes": {"spam": "ham"}}}, 'with the class "spam" is set aside'),
        ({}, {"model": {"merge_classes": {"spam": ""}}}, 'with the class "spam" is set aside'),
    ],
)
def test_the_right_settings_bring_it_back_up_to_date(right, wrong, said, caplog):
    with MemoryGroup({"events": 2}, **FORGETFUL) as group:
        group.start(**right)
        group.send(*KNOWN[:30])
        group.settle()
        restart(group, **wrong)
        assert said in caplog.text
        group.send(*KNOWN[30:60])
        group.settle()
        restart(group, **right)
        group.send(*KNOWN[60:])
        group.settle()
        assert counts(group.model()) == replayed(KNOWN, **(WORDS if right else {}))
        assert not aside(group)


def test_an_ignored_field_comes_back_and_follows_the_labels_meanwhile():
    with MemoryGroup({"events": 2}) as group:
        group.start()
        group.send(*KNOWN)
        group.settle()
        restart(group, features={"text": {"type": "ignore"}})
        assert aside(group) == ["default"]
        group.send(*({"id": event["id"], "retract": True} for event in KNOWN[:10]))
        group.settle()
        restart(group)
        assert counts(group.model()) == replayed(KNOWN[10:])


def test_a_rollback_across_the_tidying_up_finds_both_models():
    with MemoryGroup({"events": 1}, **FORGETFUL) as group:
        group.start(**PROMOTED)
        group.send(*KNOWN)
        group.settle()
        restart(group, **WORDS)
        restart(group, **PROMOTED)
        models = group.state().engine.models
        assert counts(models.named("default")) == replayed(KNOWN)
        assert counts(models.named("next")) == replayed(KNOWN, **WORDS)


def test_nothing_is_set_aside_for_a_field_that_was_never_counted():
    with MemoryGroup({"events": 1}) as group:
        group.send(*KNOWN)
        group.start()
        restart(group, features={"secret": {"type": "ignore"}})
        assert not aside(group)


def test_after_the_window_it_is_deleted_and_old_labels_are_still_unlearned_rightly(monkeypatch):
    with MemoryGroup({"events": 1}) as group:
        group.send(*KNOWN)
        group.start()
        restart(group, model={"merge_classes": {"spam": "ham"}})
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 8 * 86400)
        until(lambda: not aside(group))
        monkeypatch.undo()
        restart(group)
        group.send(*({"id": e["id"], "retract": True} for e in KNOWN if e["label"] == "spam"))
        group.settle()
        assert counts(group.model()) == replayed([e for e in KNOWN if e["label"] != "spam"])


def test_a_merge_of_an_unknown_class_is_named(caplog):
    with MemoryGroup({"events": 1}) as group:
        group.send(*KNOWN)
        group.start(model={"merge_classes": {"billing": "ham"}})
        restart(group, model={"merge_classes": {"billing": "ham"}})
        assert "merge_classes names" not in caplog.text
        restart(group, model={"merge_classes": {"billing": "ham", "sapm": "ham"}})
        assert 'model.merge_classes names "sapm"' in caplog.text


def test_a_challenger_starts_calibrated_and_says_what_it_lacks():
    known, alone = list(labelled(600)), Stream(**WORDS)
    with MemoryGroup({"events": 1}, labels={"max_disk_bytes": "250KB"}) as group:
        group.send(*known)
        group.start()
        kept = group.metric("kept_events")
        restart(group, **PROMOTED)
        assert 100 < group.metric("model_missing_labels", model="next") == 600 - kept < 400
        alone.send(*known[-int(kept) :])
        ours, theirs = Stream(group.model()), alone
        gaps = [
            abs(
                ours.probabilities(e["features"])["ham"]
                - theirs.probabilities(e["features"])["ham"]
            )
            for e in labelled(50, 1)
        ]
        assert sum(gaps) / len(gaps) < 0.05
