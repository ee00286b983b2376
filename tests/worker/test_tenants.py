"""Live groups with tenants."""

import json

import pytest

from stream_nb.review.live import LiveSource
from tests.review.serving import Tab, served
from tests.support.cli import stream_nb
from tests.support.engine import Stream, counts
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup
from tests.support.tenants import DECLARED, TENANTED, dealt, only, shifted
from tests.worker.test_models import WORDS, models, roll

KNOWN = shifted(dealt(600, "abcde"), "e")


def test_it_equals_its_backtest_across_a_kill_and_a_tenant_is_offboarded(group):
    records = [only(own, part) for own in KNOWN for part in ("features", "label")]
    records = [record | {"time": 1.7e9 + number} for number, record in enumerate(records)]
    options = group.options(setting := "events.tenant=tenant")
    group.send(*records[:700])
    worker = group.start(setting, "worker.batch_records=97")
    worker.wait_metric("learned_events", 350)
    worker.kill()
    group.send(*records[700:])
    worker = group.start(setting)
    worker.wait_metric("learned_events", 600)
    backtest = Stream(**TENANTED)
    keys = "id", "tenant", "probabilities"
    assert [[own[key] for key in keys] for own in group.predictions()] == [
        [own[key] for key in keys] for own in backtest.send(*records)
    ]
    assert counts(group.model()) == counts(backtest.model)
    assert 0.5 < worker.metric("tenant_accuracy_ratio", tenant="e") < 1

    assert "--tenant" in stream_nb("explain", "0", *options, expect=2).stderr
    account = json.loads(stream_nb("explain", "0", "--tenant", "e", "--json", *options).stdout)
    assert account["features"] == next(own for own in KNOWN if own["tenant"] == "e")["features"]
    others = Stream(**TENANTED)
    others.send(*(own for own in KNOWN if own["tenant"] != "e"))
    erased = stream_nb("labels", "erase", "--tenant", "e", *options).stdout
    assert f"Erased {600 - others.model.learned} events" in erased
    assert counts(group.model()) == counts(others.model)
    worker.wait_metric("tenant_accuracy_ratio", None, tenant="e")


def test_all_workers_and_a_challenger_count_a_dissenter_alike():
    with MemoryGroup({"events": 4}, **DECLARED) as group:
        group.start(2)
        for start in range(0, 600, 100):
            group.send(*KNOWN[start : start + 100])
            group.settle()
        assert group.cluster.records(group.settings.kafka.repartition_topic) == []
        assert group.model().tenants.rows["withheld_labels"].sum() > 50
        roll(group, models={"next": WORDS})
        assert counts(group.model()).items() & models(group)["next"].items() >= {
            (("tenant", "e"), sum(own["tenant"] == "e" for own in KNOWN))
        }
        roll(group, models={"next": WORDS}, predictions={"model": "next"})
        asked = [own for own in KNOWN if own["tenant"] == "e"][-20:]
        group.send(*(only(own, "features") for own in asked))
        group.settle()
        answers = {own["id"]: own["label"] for own in group.predictions()}
        assert sum(own["label"] == answers[own["id"]] for own in asked) >= 16
        group.send(*(only(own) | {"retract": True} for own in KNOWN))
        group.settle()
        assert models(group) == {"default": {}, "next": {}}


@pytest.fixture
def queueing():
    decision = {"rule": "threshold", "thresholds": {"*": 1}, "otherwise": "review"}
    with MemoryGroup({"events": 2}, **TENANTED, decision=decision, review={"port": 0}) as group:
        group.start()
        group.send({"tenant": "busy", "text": "x", "label": "theirs"})
        group.send(*(only(own, "features") for own in dealt(200, ["busy"]) + dealt(3, "a")))
        group.settle()
        yield group


def test_tenants_take_turns_in_the_review_queue_and_see_their_own_classes(queueing):
    with served(LiveSource(queueing.settings, queueing.cluster.connect)) as address:
        tab, seen = Tab(address), []
        for _ in range(6):
            state = tab.state()
            seen.append(
                (
                    state["card"]["tenant"],
                    "theirs" in json.dumps(state["card"]) + str(state["classes"]),
                )
            )
            tab.post("/labels", id=state["holding"], label="new")
        assert sorted(seen) == [("a", False)] * 3 + [("busy", True)] * 3
        assert "tenant" in tab.post("/labels", 400, id="0", label="x")["error"]
        tab.post("/labels", id="0", tenant="a", label="mine")
        until(lambda: queueing.model().classes_of("a") == ["mine", "new"])


def test_a_page_for_one_tenant_shows_and_takes_nothing_else(queueing):
    with served(LiveSource(queueing.settings, queueing.cluster.connect, "a")) as address:
        tab = Tab(address)
        assert (tab.progress()["waiting"], tab.progress()["learned"]) == (3, 0)
        assert tab.state(holding="busy\x1d5", revisits=True)["card"]["tenant"] == "a"
        tab.post("/labels", 403, id="5", tenant="busy", label="x")
        tab.post("/labels", id="0", label="mine")
        until(lambda: tab.progress()["learned"] == 1)
        until(lambda: [own["name"] for own in tab.post("/overview")["reviewers"]] == ["first"])
