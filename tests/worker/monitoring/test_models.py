"""The series that compare models."""

import pytest

from tests.support.memory_group import MemoryGroup

# The default model is blind to the only field that tells.
BLIND = {"features": {"text": {"type": "ignore"}}, "model": {"calibrate": False}}
SIGHTED = {"models": {"next": {"features": {"text": {"type": "text"}}}}}


def events(prefix, count):
    for number in range(count):
        label = "ham" if number % 4 else "spam"
        yield {"id": f"{prefix}{number}", "features": {"text": label, "size": "s"}}, label


def net(group, name, **labels):
    added, removed = (group.metric(name, change=it, **labels) for it in ("added", "removed"))
    return added - removed


def total(group, model, figure):
    return net(group, "model_outcomes_total", model=model, figure=figure)


def difference(group, measure, figure):
    labels = {"model": "next", "versus": "default", "measure": measure, "figure": figure}
    return net(group, "model_differences_total", **labels)


@pytest.fixture
def group():
    """Eight events were served before the challenger came, and still wait for their labels."""
    with MemoryGroup({"events": 2}, **BLIND) as group:
        group.send(*(event | {"label": label} for event, label in events("lesson", 40)))
        group.start()
        group.send(*(event for event, _ in events("old", 8)))
        group.settle()
        assert group.metric("model_labels_total", model="default") == 40
        assert group.workers[0].metric("model_outcomes_total") is None
        group.stop()
        group.start(**SIGHTED)
        yield group


def test_models_are_compared_on_the_labels_that_all_were_judged_on(group):
    (worker,) = group.workers
    assert worker.metric("model_labels_total", model="next") == 0
    assert worker.metric("model_differences_total") == 0
    assert worker.metric("model_rolling_accuracy_ratio") is None
    assert worker.metric("model_answering", model="next") == 0
    digest = group.predictions()[-1]["model_digest"]
    assert worker.metric("model_answering", model="default", digest=digest) == 1

    # Teaches the challenger its field, whatever it could relearn.
    group.send(*(event | {"label": label} for event, label in events("more", 8)))
    group.settle()
    before = {model: total(group, model, "correct") for model in ("default", "next")}
    group.send(*(event for event, _ in events("new", 120)))
    labelled = [*events("old", 8), *events("new", 120)]
    group.send(*({"id": event["id"], "label": label} for event, label in labelled))
    # Two corrections that favour the default, a withdrawal, and one that the challenger never saw.
    group.send(*({"id": it, "label": "ham"} for it in ("new0", "new4", "old0")))
    group.send({"id": "new1", "retract": True})
    group.settle()

    assert [group.metric("model_labels_total", model=it) for it in before] == [136, 128]
    assert total(group, "default", "correct") - before["default"] == 90 + 2 - 1
    assert total(group, "next", "correct") - before["next"] == 120 - 2 - 1
    for model in before:
        figures = ("correct", "support", "log_loss_sum", "log_loss_count")
        correct, support, loss, losses = (total(group, model, it) for it in figures)
        assert support == worker.metric("model_rolling_support_labels", model=model) == 127
        assert worker.metric("model_rolling_accuracy_ratio", model=model) == correct / support
        assert worker.metric("model_rolling_log_loss", model=model) == pytest.approx(loss / losses)
    spam = {"class": "spam"}
    assert worker.metric("model_rolling_recall_ratio", model="default", **spam) == 0
    assert worker.metric("model_rolling_precision_ratio", model="default", **spam) is None

    for measure, figure in (("accuracy", "correct"), ("log_loss", "log_loss_sum")):
        gap = total(group, "next", figure) - total(group, "default", figure)
        assert difference(group, measure, "sum") == pytest.approx(gap)
    assert difference(group, "cost", "count") == 0
    assert worker.metric("model_rolling_difference", measure="cost") is None
    count, gap, squares = (difference(group, "accuracy", it) for it in ("count", "sum", "squares"))
    # The challenger wins about six labels in each block, so the squares are far above its wins.
    assert (count, squares > 3 * gap) == (127, True)
    shown = worker.metric("model_rolling_difference", measure="accuracy", estimate="low")
    assert 0 < shown < gap / count


def test_after_a_promotion_the_former_model_is_the_challenger(group):
    group.stop()
    worker = group.start(**SIGHTED, predictions={"model": "next"})
    group.send(*(event | {"label": label} for event, label in events("more", 8)))
    group.settle()
    assert worker.metric("model_answering", model="next") == worker.metric("model_answering") == 1
    pair = {"model": "default", "versus": "next", "measure": "accuracy"}
    assert net(group, "model_differences_total", figure="count", **pair) == 8
    assert worker.metric("model_rolling_difference", estimate="value", **pair) < 0
    assert worker.metric("model_rolling_difference", estimate="low") is None
