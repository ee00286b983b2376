"""The series that follow corrections, and name sources and causes."""

import re
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from stream_nb.kafka.interface import Outgoing
from stream_nb.worker.monitoring.exposition import gauge
from stream_nb.worker.monitoring.metrics import WorkerCollector
from tests.deploy.files import ROOT
from tests.support.memory_group import MemoryGroup

LESSONS = [{"features": {"text": it}, "label": it} for it in ("ham", "spam", "ham", "spam")]
RANKED = {
    "events": {"label_source": "by"},
    "labels": {"rank": ["person", "rule"]},
    "decision": {"rule": "risk", "loss": {"deliver": {"spam": 1}, "quarantine": {"ham": 3}}},
}


@pytest.fixture
def group():
    with MemoryGroup({"events": 1}, **RANKED) as group:
        group.send(*LESSONS, *({"id": it, "features": {"text": "spam"}} for it in "abc"))
        group.start()
        yield group


def label(group, *given):
    group.send(*({"id": name, "label": label, "by": by} for name, label, by in given))
    group.settle()


def standing(group, name, figure, **labels):
    added, removed = (
        group.metric("revisions_total", change=change, figure=figure, **labels)
        for change in ("added", "removed")
    )
    return group.metric(name, **labels) + added - removed


def test_revisions_turn_the_sums_of_first_labels_into_those_of_standing_ones(group):
    label(group, *((name, "spam", "rule") for name in "abc"))
    first = group.metric("correct_predictions_total")
    label(group, ("a", "ham", "person"))
    group.send({"id": "b", "retract": True, "by": "rule"})
    group.settle()
    assert group.metric("correct_predictions_total") == first

    labels = standing(group, "scored_labels_total", "support")
    assert labels == group.metric("rolling_support_labels") == len(LESSONS) + 2
    assert standing(group, "scored_labels_total", "support", **{"class": "ham"}) == 3
    correct = standing(group, "correct_predictions_total", "correct")
    assert correct == first - 2 == standing(group, "confident_correct_total", "confident_correct")
    assert correct / labels == pytest.approx(group.metric("rolling_accuracy_ratio"))
    for name in ("log_loss", "cost"):
        total, count = (standing(group, it, it) for it in (f"{name}_sum", f"{name}_count"))
        assert total / count == pytest.approx(group.metric(f"rolling_{name}"))
    gaps = (
        standing(group, "confidence_total", "confidence", bin=it)
        - standing(group, "confident_correct_total", "confident_correct", bin=it)
        for it in (f"{tenth / 10:.1f}" for tenth in range(1, 11))
    )
    error = sum(map(abs, gaps)) / standing(group, "scored_predictions_total", "predicted")
    assert error == pytest.approx(group.metric("rolling_calibration_error_ratio"))


def test_labels_are_counted_by_a_bounded_set_of_sources(group):
    label(group, *((f"x{number}", "ham", f"intern {number}") for number in range(25)))
    label(group, ("a", "spam", "rule"), ("a", "ham", "person"), ("a", "spam", "rule"))
    label(group, ("b", "ham", "person"), ("b", "spam", "rule"))

    def count(source, result):
        return group.metric("source_labels_total", source=source, result=result)

    assert (count("rule", "joined"), count("person", "corrected")) == (1, 1)
    assert count("rule", "outranked") == group.metric("labels_total", result="outranked") > 0
    assert [count(it, "early") for it in ("intern 19", "intern 20", "(other)")] == [1, 0, 5]


def test_misses_are_counted_by_cause_and_tombstones_by_kind(group):
    group.broker.sender().send([Outgoing("events", b"", b"a")])
    other = {"features": {"text": "other"}}
    group.send({"id": "b", "label": "ham"} | other, {"id": "c"} | other)
    group.settle()
    assert group.metric("events_total", kind="tombstone") == 1
    assert group.metric("join_misses_total") == 2
    assert group.metric("join_misses_total", cause="label_differs") == 1
    assert group.metric("join_misses_total", cause="id_reused") == 1


def test_a_scrape_is_safe_to_print_and_every_series_is_documented(group):
    names = ["\x1b[2J", r"\x1b[2J"]
    group.send(*({"features": {it: "word"}, "label": it, "by": it} for it in names))
    group.settle()
    collector = WorkerCollector(group.workers[0].monitor)
    text = generate_latest(collector).decode()
    assert "\x1b" not in text
    for key in ("class", "source", "field"):
        assert rf'{key}="\\x1b[2J"' in text
    series = [line.rpartition(" ")[0] for line in text.splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))

    manual = re.sub(r"\{[\w,]+\}`", "`", (ROOT / "docs/reference/metrics.md").read_text())
    for family in collector.collect():
        assert f"`{family.name[10:]}{'_total' * (family.type == 'counter')}`" in manual


def test_escaping_keeps_names_apart_and_leaves_ordinary_ones_alone():
    plain = ["C:\\users", "é 日本", 'say "hi"']
    names = [*plain, "\t", "\\t", "\\\t", r"\x09", r"\x5cx09", "\u202e", r"\u202e", "\ud800"]
    family = gauge("test", "", dict.fromkeys(names, 1), "class")
    shown = [sample.labels["class"] for sample in family.samples]
    assert shown[: len(plain)] == plain
    assert len(set(shown)) == len(names)
    assert generate_latest(SimpleNamespace(collect=lambda: [family])).decode().count("\t") == 0
