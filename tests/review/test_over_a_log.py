"""The review server over a log, as the page uses it."""

import csv
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from stream_nb import modelfile
from stream_nb.errors import InputError
from stream_nb.review import desk, server
from tests.review.serving import EVENTS, KNOWN, TRUTH, Tab, log_source, read_log, served, write_log
from tests.support.cli import stream_nb
from tests.support.encoders import TOPICS, tiny_encoder
from tests.support.engine import Stream, counts
from tests.support.http import request
from tests.support.kafka_clients import until


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "tickets.jsonl", EVENTS)


def learned(events, **sections):
    stream = Stream(**sections)
    stream.send(*events)
    return pytest.approx(counts(stream.model))


def saved_counts(log, name="model.snb"):
    return counts(modelfile.load(log.with_name(name)))


def replayed_counts(*logs):
    stream_nb("replay", *logs, "--save-model", logs[0].with_name("replayed.snb"))
    return saved_counts(logs[0], "replayed.snb")


def test_the_answers_give_a_label_file_for_replay_and_a_model(log):
    with served(log_source(log)) as address:
        tab = Tab(address)
        wrong, undone, *right = tab.work(30)
        tab.post("/labels", id=wrong, label="other")
        tab.post("/take-back", id=undone)
        assert tab.progress()["waiting"] == len(EVENTS) - 29
    labels = log.with_name("labels.jsonl")
    assert read_log(labels)[0] == {"id": wrong, "label": TRUTH[wrong], "label_source": "first"}
    final = {key: TRUTH[key] for key in right} | {wrong: "other"}
    expected = learned(own | {"label": final[own["id"]]} for own in EVENTS if own["id"] in final)
    assert saved_counts(log) == expected
    assert replayed_counts(log, labels) == expected


def test_a_table_with_other_names_and_no_ids_is_labelled_whole(tmp_path):
    with (log := tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Body", "Team"], *([own, ""] for own in ("a b", "c d", "a b"))]
        )
    with served(log_source(log, events={"label": "Team"})) as address:
        tab = Tab(address)
        first, _ = tab.work(2, lambda _: "x")
        assert tab.next() is None
        for label in "yx":
            tab.post("/labels", id=first, label=label)
    expected = learned({"Body": own, "label": "x"} for own in ("a b", "c d"))
    assert saved_counts(log) == expected
    labels, model = tmp_path / "labels.jsonl", tmp_path / "again.snb"
    stream_nb("replay", labels, "--set", "events.label=Team", "--save-model", model)
    assert saved_counts(log, model.name) == expected
    with served(log_source(log, events={"label": "Team"})) as address:
        assert Tab(address).next() is None
    assert saved_counts(log) == expected


def test_it_resumes_from_the_answers_without_the_line_that_a_crash_cut(log):
    with served(log_source(log)) as address:
        done = Tab(address).work(10)
    labels = log.with_name("labels.jsonl")
    labels.write_bytes(labels.read_bytes() + b'{"id":"t1","lab')
    with served(log_source(log)) as address:
        tab = Tab(address)
        assert [own["id"] for own in tab.state()["recent"]] == done[::-1]
        done += tab.work(5)
    assert [own["id"] for own in read_log(labels)] == done
    assert saved_counts(log) == learned(own for own in KNOWN if own["id"] in done)


@pytest.mark.parametrize(
    "content",
    ["id,label\nt1,bug\n", json.dumps(EVENTS[0]) + "\n", "notes", '{"label": ["a", "b"]}'],
)
def test_a_file_that_holds_no_answers_is_left_alone(log, content):
    log.with_name("labels.jsonl").write_text(content)
    with pytest.raises(InputError, match=r"labels\.jsonl:1.*name another"), served(log_source(log)):
        pass
    assert log.with_name("labels.jsonl").read_text() == content


@pytest.mark.parametrize("other", [{"id": "t1"}, {"label": "y"}])
def test_a_log_that_lacks_some_ids_is_replayed_with_all_its_labels(tmp_path, other):
    events = [{"text": "a b"}, {"text": "c d"} | other]
    log = write_log(tmp_path / "log.jsonl", events)
    with served(source := log_source(log)) as address:
        Tab(address).work(1 if "label" in other else 2, lambda _: "x")
    expected = learned({"label": "x"} | own for own in events)
    assert saved_counts(log) == expected
    assert replayed_counts(*[log] * source.needs_log, log.with_name("labels.jsonl")) == expected


def test_a_corrected_typo_stays_corrected_once_the_classes_are_declared(log):
    answers = [{"id": "t1", "label": label} for label in ("biling", "billing")]
    write_log(log.with_name("labels.jsonl"), answers)
    classes = dict.fromkeys(TRUTH.values(), "")
    with served(log_source(log, classes=classes)):
        pass
    assert saved_counts(log) == learned([EVENTS[1] | {"label": "billing"}], classes=classes)


def test_the_extra_fields_of_a_label_in_the_log_do_not_replace_its_event(log):
    write_log(log, [*EVENTS[:3], {"id": "t1", "label": TRUTH["t1"], "agent": "bob"}])
    with served(log_source(log)):
        pass
    assert saved_counts(log) == learned([KNOWN[1]])


def test_answers_that_a_new_config_parts_from_their_events_are_pointed_out(tmp_path):
    log = write_log(tmp_path / "log.jsonl", [{"Ticket": "T-1", "text": "a b"}])
    with served(log_source(log)) as address:
        Tab(address).work(1, lambda _: "x")
    with pytest.raises(InputError, match="no id"), served(log_source(log, events={"id": "Ticket"})):
        pass
    with served(log_source(log, told := [], features={"Ticket": {"type": "ignore"}})):
        assert "1 event that the log lacks" in "".join(told)


def test_events_that_share_an_id_are_pointed_out(log):
    write_log(log, [own | {"id": "same"} for own in EVENTS[:3]])
    with served(log_source(log, told := [])):
        assert "only the last of each" in "".join(told)


def test_no_answer_goes_to_a_file_that_an_editor_has_replaced(log):
    with served(log_source(log)) as address:
        write_log(log.with_name("edited"), []).replace(log.with_name("labels.jsonl"))
        assert "restart" in Tab(address).post("/labels", 503, id="t1", label="bug")["error"]


def test_two_servers_cannot_write_one_file(log):
    with served(log_source(log)), pytest.raises(InputError, match="another review"):  # noqa: SIM117
        with served(log_source(log)):
            pass


def test_an_answer_that_cannot_be_written_is_not_saved_or_learned(log, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with served(log_source(log)) as address:
        tab = Tab(address)
        key = tab.next()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            assert "No space" in tab.post("/labels", 503, id=key, label="bug")["error"]
        assert (tab.next(), tab.progress()["learned"]) == (key, 0)
    assert log.with_name("labels.jsonl").read_bytes() == b""


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"id": "nobody", "label": "bug"}, "no event with the id"),
        ({"id": "t1", "label": "biling"}, 'the nearest is "billing"'),
        ({"id": "t1", "label": ""}, "label"),
        ({"id": "t1"}, "either"),
        ({"id": "t1", "label": "bug", "retract": True}, "either"),
        ({"label": "bug"}, "`id`"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(log, body, cause):
    with served(log_source(log, classes=dict.fromkeys(TRUTH.values(), ""))) as address:
        assert cause in Tab(address).post("/labels", 400, **body)["error"]
    assert log.with_name("labels.jsonl").read_bytes() == b""


def test_no_two_reviewers_have_one_event_until_a_lease_ends(tmp_path, monkeypatch):
    with served(log_source(write_log(tmp_path / "few.jsonl", EVENTS[:3]))) as address:
        tabs = [Tab(address, name) for name in "abcd"]
        held = [tab.next() for tab in tabs]
        assert sorted(held[:3]) == ["t0", "t1", "t2"]
        assert [tab.next() for tab in tabs] == [*held[:3], None]
        assert tabs[3].next(holding=held[0]) is None
        monkeypatch.setattr(desk, "LEASE_SECONDS", -1)
        for tab in tabs[:3]:
            tab.next()
        assert tabs[3].next() in held[:3]


def test_after_a_restart_an_open_page_keeps_its_event(tmp_path, monkeypatch):
    monkeypatch.setattr(desk, "_RECLAIM_SECONDS", 2)
    with served(log_source(write_log(tmp_path / "one.jsonl", EVENTS[:1]))) as address:
        first, second = Tab(address), Tab(address, "second")
        with ThreadPoolExecutor(1) as pool:
            wanting = pool.submit(second.next, server="an earlier one")
            assert not wait([wanting], 0.2).done
            assert first.next(server="an earlier one", holding="t0") == "t0"
            assert wanting.result() is None


def test_a_skipped_event_is_left_for_others(tmp_path):
    with served(log_source(write_log(tmp_path / "one.jsonl", EVENTS[:1]))) as address:
        first, second = Tab(address), Tab(address, "second")
        assert first.next(skip=first.next()) is None
        assert first.progress()["skipped"] == 1
        assert second.next() == "t0"
        second.next(leaves=True)
        assert first.next(unskip=True) == "t0"


def test_a_card_has_guesses_and_marks_unless_it_is_audited(tmp_path):
    asked = [{"id": f"q{n}", "text": f"The PARCEL {'ab'[n % 2] * n} is <b>"} for n in range(20)]
    log = write_log(tmp_path / "log.jsonl", KNOWN + asked)
    with served(log_source(log, audit={"share": 0.3})) as address:
        cards = [Tab(address).state(holding=own["id"])["card"] for own in asked]
    assert {card["is_audited"] for card in cards} == {True, False}
    for card, event in zip(cards, asked, strict=True):
        (field,) = card["fields"]
        assert "".join(text for text, _ in field["pieces"]) == event["text"]
        marked = " ".join(text for text, side in field["pieces"] if side > 0)
        if card["is_audited"]:
            assert (card["guesses"], len(field["pieces"])) == ([], 1)
        else:
            assert (len(card["guesses"]), card["guesses"][0]["label"]) == (3, "delivery")
            assert "PARCEL" in marked


def test_the_overview_finds_a_careless_reviewer_whose_work_can_be_undone(log):
    with served(log_source(log)) as address:
        careful, careless = Tab(address), Tab(address, "careless")
        good, bad = list(TRUTH)[:200], list(TRUTH)[200:208]
        for key in good:
            careful.post("/labels", id=key, label=TRUTH[key])
        for key in bad:
            careless.post("/labels", id=key, label="bug" if TRUTH[key] != "bug" else "billing")
        careless.post("/labels", id=good[0], label="nonsense")
        overview = careful.post("/overview")
        first, second = overview["reviewers"]
        assert (first["name"], first["labels"], second["labels"]) == ("first", 200, 9)
        assert first["with_others"] == second["with_others"] == [0, 1]
        assert second["with_model"][0] <= 3
        doubted = [own["id"] for own in overview["doubts"]]
        # Most of the wrong labels name one class, so they vouch for each other in part.
        assert len({good[0], *bad} & set(doubted[:12])) >= 6
        confirmed = next(own for own in overview["doubts"] if own["id"] in bad)
        careful.post("/labels", id=confirmed["id"], label=confirmed["label"])
        assert confirmed["id"] not in [own["id"] for own in careful.post("/overview")["doubts"]]
        careful.post("/take-back", id=confirmed["id"])
        assert careful.post("/undo", of="careless") == {"undone": 9}
        assert [own["name"] for own in careful.post("/overview")["reviewers"]] == ["first"]
    expected = learned(own for own in KNOWN if own["id"] in good)
    assert saved_counts(log) == expected
    assert replayed_counts(log, log.with_name("labels.jsonl")) == expected


@pytest.mark.parametrize(
    ("path", "body"), [("/overview", {}), ("/labels", {"id": "t0", "label": "bug"})]
)
def test_a_request_that_comes_as_the_server_stops_is_told_so(log, path, body, monkeypatch):
    monkeypatch.setattr(desk, "_LOADING_SECONDS", 1)
    source, stop = log_source(log), threading.Event()
    stop.set()
    with server.serving(desk.Desk(source)) as address:
        source.run(stop)
        assert "is stopping" in Tab(address).post(path, 503, **body)["error"]


def test_a_stop_cuts_a_waiting_request_off_without_a_traceback(log, monkeypatch, caplog):
    asked, over = threading.Event(), threading.Event()
    monkeypatch.setattr(desk.Desk, "overview", lambda _: asked.set() or over.wait(60))
    with ThreadPoolExecutor(1) as pool:
        with server.serving(desk.Desk(log_source(log))) as address:
            reply = pool.submit(request, address, "POST", "/overview", {})
            asked.wait(60)
        until(lambda: "Cancel 1 running task" in caplog.text)
        over.set()
        assert reply.result().status == 500
    assert "Traceback" not in caplog.text


def test_with_an_encoder_events_join_the_queue_as_they_are_encoded(tmp_path):
    events = [{"id": word, "text": word} for words in TOPICS.values() for word in words]
    sections = {"features": {"text": {"encoder": str(tiny_encoder(tmp_path / "tiny"))}}}
    sections["classes"] = dict.fromkeys(TOPICS, "")
    with served(
        log_source(log := write_log(tmp_path / "log.jsonl", events), **sections)
    ) as address:
        tab = Tab(address)
        until(lambda: not tab.progress()["unencoded"])
        assert tab.state(holding="thunder")["card"]["guesses"][0]["label"] == "weather"
        tab.post("/labels", id="thunder", label="weather")
    assert saved_counts(log) == learned([{"text": "thunder", "label": "weather"}], **sections)


def test_a_label_budget_backtests_the_choices_of_the_page(log, tmp_path):
    with served(log_source(write_log(log, EVENTS[:300]))) as address:
        Tab(address).work(25)
    known, model = write_log(tmp_path / "known.jsonl", KNOWN), tmp_path / "budget.snb"
    flags = "--holdout", 100, "--label-budget", 25, "--save-model", model, "--json"
    summary = json.loads(stream_nb("replay", known, *flags).stdout)
    assert (summary["learned"], summary["scored"], summary["events"]) == (25, 100, 400)
    assert saved_counts(log, model.name) == saved_counts(log)


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["review", "LOG"], "--labels labels.jsonl"),
        (["review", "LOG", "--labels", "LOG"], "one of the inputs"),
        (["review", "--set", "review.host=0.0.0.0"], "review.token"),
        (["replay", "LOG", "--label-budget", 5], "--holdout"),
    ],
)
def test_a_command_that_cannot_work_says_what_to_do(log, arguments, cure):
    assert cure in stream_nb(*(log if own == "LOG" else own for own in arguments), expect=2).stderr
