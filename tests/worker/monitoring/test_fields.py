"""The signs of a broken input, in the metrics and in `check`."""

import pytest

from stream_nb.cli.admin.sample_check import sample_findings
from stream_nb.worker.monitoring.fields import MAX_WATCHED
from tests.support.memory_group import MemoryGroup


def tickets(count, field="body", labelled=True):
    for number in range(count):
        features = {field: f"help with topic{number % 5}", "amount": number}
        rare = {"note": "a long remark " * 5} if labelled and not number % 50 else {}
        yield {"features": features | rare} | ({"label": f"c{number % 5}"} if labelled else {})


@pytest.mark.parametrize("counting", ["multinomial", "bernoulli"])
def test_missing_fields_and_unknown_tokens_are_counted(counting):
    body = {"tokenizer": "words", "counting": counting}
    with MemoryGroup({"events": 1}, features={"body": body, "tier": {"type": "category"}}) as group:
        first = {"body": "win cash", "tier": "gold", "amount": 1}
        group.send(*({"features": first, "label": it} for it in ("spam", "ham")))
        group.start()
        group.stop()
        group.start()
        group.send(
            {"id": "a", "features": {"body": "win big prizes", "tier": "gold", "amount": 2}},
            {"features": {"text": "renamed", "tier": "iron", "amount": None}},
            {"features": {"body": "never seen"}},
            {"features": {"body": "win again"}, "label": "ham"},
            {"id": "a", "label": "spam"},  # its event is not counted again
        )
        group.settle()

        def counts(name, field, *states):
            return [group.metric(f"field_{name}_total", field=field, state=it) for it in states]

        assert counts("events", "body", "present", "missing") == [3, 1]
        assert counts("events", "amount", "present", "missing") == [1, 3]
        assert counts("tokens", "body", "known", "unknown") == [2, 5]
        assert counts("tokens", "tier", "known", "unknown") == [1, 1]


def test_the_watched_fields_are_bounded_and_declared_ones_come_first():
    with MemoryGroup({"events": 1}, features={"last": {"type": "category"}}) as group:
        wide = {f"f{number}": "x" for number in range(2 * MAX_WATCHED)}
        group.send({"features": wide | {"last": "x"}, "label": "ham"})
        group.start()
        assert group.metric("field_events_total") == MAX_WATCHED
        assert group.metric("field_events_total", field="last") == 1


def findings(group):
    sample = sample_findings(group.broker, group.settings, {"events": 1}, has_model=True)
    return [(it.level, it.text) for it in sample if it.subject == "fields"]


@pytest.mark.parametrize(
    "features",
    [
        {},
        {"body": {"tokenizer": "words", "counting": "multinomial"}},
        {"body": {"type": "text"}, "amount": {"type": "gaussian"}, "*": {"type": "ignore"}},
    ],
)
def test_check_names_the_field_that_vanished_and_the_one_that_came(features):
    with MemoryGroup({"events": 1}, features=features) as group:
        group.send(*tickets(200), *tickets(200, labelled=False))
        group.start()
        assert [level for level, _ in findings(group)] == ["ok"]

        # Most of the sample is from before, and the model has begun to learn the new name.
        group.send(*tickets(20, "message"), *tickets(100, "message", labelled=False))
        group.settle()
        ((level, text),) = findings(group)
        assert level == "fault"
        assert 'none of the latest 100 events has "body"' in text
        assert 'have "message",' in text
        assert "amount" not in text


def test_check_accepts_the_loss_of_a_field_that_is_now_ignored():
    with MemoryGroup({"events": 1}) as group:
        group.send(*tickets(200), *({"features": {"amount": it}} for it in range(100)))
        group.start()
        assert [level for level, _ in findings(group)] == ["fault"]
        group.stop()
        group.settings = group.start(features={"body": {"type": "ignore"}}).monitor.settings
        assert [level for level, _ in findings(group)] == ["ok"]
