"""One model for many tenants: what they share, and what they must not."""

import json
import pickle
import random

import pytest

from stream_nb import InputError, NaiveBayes, StateError, modelfile
from stream_nb.engine.repair import Erase, Undo
from stream_nb.model.store import saved
from stream_nb.settings.loading import validate_settings
from tests.support.cli import stream_nb
from tests.support.encoders import TOPICS, tiny_encoder
from tests.support.engine import Stream, counts, remembered_ids
from tests.support.tenants import DECLARED, TENANTED, accuracy, dealt, only, shifted

FIVE = dealt(2000, "abcde")
FLIPPED = shifted(FIVE, "e")


def taught(events, sections=DECLARED, batch=5000, **more):
    stream = Stream(**sections | more)
    stream.answers = stream.send(*events, batch=batch)
    return stream


def pooled(events):
    plain = [{"features": own["features"], "label": own["label"]} for own in events]
    return taught(plain, {"classes": DECLARED["classes"]}).answers


def withheld(stream):
    roster = stream.model.tenants
    return {
        name: int(n)
        for name, n in zip(roster.names, roster.rows["withheld_labels"], strict=True)
        if n
    }


def test_ids_and_classes_belong_to_their_tenant():
    stream = Stream(**TENANTED)
    first, _ = stream.send(
        *({"id": 1001, "tenant": own, "text": f"from {own}"} for own in (7, "b"))
    )
    assert (first["id"], first["tenant"], first["label"]) == ("1001", "7", None)
    assert "the tenant has no class yet" in first["reason"]
    stream.send(
        {"id": 1001, "tenant": "7", "label": "north"}, {"id": 1001, "tenant": "b", "label": "south"}
    )
    stream.send({"tenant": "b", "text": "else", "label": "west"})
    asked = ({"tenant": own, "text": "from b", "explain": True} for own in ("7", "b", "new"))
    answers = stream.send(*asked)
    assert [list(own["probabilities"]) for own in answers] == [["north"], ["south", "west"], []]
    assert answers[1]["label"] == "south"
    assert "south" not in json.dumps([answers[0], answers[2]])
    assert not any(field.name == "tenant" for field in stream.model.fields.names)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"id": "a", "text": "x"}, 'no tenant in "account.id"'),
        ({"id": "a", "label": "x", "account": {"id": ""}}, "no tenant"),
        ({"text": "x", "account": {"id": "é" * 200}}, "over 255 bytes"),
        ({"text": "x", "account": {"id": "a\x1db"}}, "not printable"),
        ({"text": "x", "account": {"id": ["a"]}}, "must be text"),
        ({"text": "x", "account": {"id": "third"}}, "model.max_tenants"),
    ],
)
def test_a_record_without_a_usable_tenant_is_refused(event, cause):
    stream = Stream(events={"tenant": "account.id"}, model={"max_tenants": 2})
    good = [{"features": {"text": "x", "account": {"id": own}}, "label": "x"} for own in "aba"]
    stream.send(*good[:2], event, good[2])
    (rejection,) = stream.rejections
    assert cause in rejection.detail
    assert (stream.model.learned, len(stream.model.fields) - stream.model.fields.derived) == (3, 1)


@pytest.mark.parametrize("count", [5, 200])
def test_tenants_that_agree_do_as_well_as_one_pooled_model(count):
    events = dealt(2000, [f"t{number}" for number in range(count)])
    stream = taught(events)
    assert accuracy(events, stream.answers) > accuracy(events, pooled(events)) - 0.003
    assert sum(withheld(stream).values()) <= 2


def table_rows(count):
    chance = random.Random(0)
    for number in range(count):
        team = chance.choice(["bug", "billing"])
        features = {
            "size": chance.gauss(10 if team == "bug" else 30, 4),
            "new": chance.random() < 0.5,
        }
        yield {"id": number, "tenant": "abcde"[number % 5], "features": features, "label": team}


@pytest.mark.parametrize(
    ("events", "sections"),
    [
        (FLIPPED, {}),
        (FLIPPED, {"model": {"half_life": 1000}}),
        (shifted(list(table_rows(2000)), "e"), {}),
    ],
    ids=["text", "half-life", "table"],
)
def test_a_dissenter_gets_its_own_way_and_does_not_hurt_the_others(events, sections):
    stream, others = taught(events, **sections), [own for own in events if own["tenant"] != "e"]
    alone = accuracy(others, taught(others, **sections).answers)
    assert accuracy(events, stream.answers, "abcd") > alone - 0.01
    assert accuracy(events[1000:], stream.answers[1000:], "e") > 0.8
    assert withheld(stream).keys() == {"e"}


def test_a_tenant_departs_by_meaning_where_the_words_are_new(tmp_path):
    features = {"text": {"encoder": str(tiny_encoder(tmp_path / "tiny"))}}
    names, stream = list(TOPICS), Stream(**TENANTED, features=features)
    other = dict(zip(names, names[1:] + names[:1], strict=True))
    for place in [*range(8)] * 6:
        for topic, words in TOPICS.items():
            labels = {"a": topic, "b": topic, "c": other[topic]}
            stream.send(
                *({"tenant": t, "text": words[place], "label": own} for t, own in labels.items())
            )
    for tenant, expected in (("a", names), ("c", list(other.values()))):
        answers = stream.send(*({"tenant": tenant, "text": words[9]} for words in TOPICS.values()))
        assert [own["label"] for own in answers] == expected


def test_a_follower_unlearns_a_label_of_a_tenant_that_is_new_in_the_same_batch():
    events = [own | {"id": str(number)} for number, own in enumerate(FIVE[:10])]
    owner = taught([*events, {"id": "0", "tenant": events[0]["tenant"], "retract": True}])
    follower, (result,) = Stream(**DECLARED), owner.results
    follower.engine.models.teach(0, result.plan.classes, *result.plan.updates())
    assert owner.model.learned == 9
    assert counts(follower.model) == counts(owner.model)


def test_batching_and_saving_change_no_answer():
    late = [only(own, "label") for own in FLIPPED]
    records = [
        own
        for n in range(600)
        for own in (only(FLIPPED[n], "features"), *late[max(n - 9, 0) : n - 8][: n > 8])
    ]
    records[900:900] = [only(own) | {"retract": True} for own in FLIPPED[380:440]]
    whole, parts = taught(records), taught(records, batch=7)
    assert (whole.answers, counts(whole.model)) == (parts.answers, counts(parts.model))
    assert withheld(whole)["e"] > 50
    again = Stream(saved.restore(saved.parse(saved.dumps(whole.model))))
    asked = [only(own, "features") for own in FLIPPED[1000:1030]]
    assert [own["probabilities"] for own in again.send(*asked)] == [
        own["probabilities"] for own in whole.send(*asked)
    ]


@pytest.mark.parametrize(
    "events",
    [FIVE, FLIPPED, shifted(shifted(dealt(1500, "abe"), "b"), "e", 2)],
    ids=["agree", "flip", "differ"],
)
def test_erasing_a_tenant_leaves_the_counts_as_if_it_had_never_been_there(events):
    secret = {"tenant": "e", "features": {"text": "zebra crossing"}, "label": "secretariat"}
    stream = taught([*events, secret, only(secret | {"id": "waits"}, "features")], TENANTED)
    report = stream.repair(Erase(tenant="e"))
    others = [own for own in events if own["tenant"] != "e"]
    assert (report.events, report.forgotten) == (len(events) - len(others) + 2, 0)
    assert counts(stream.model) == counts(taught(others, TENANTED).model)
    stored = repr(saved.export(stream.model))
    assert ("zebra" in stored, "secretariat" in stored) == (False, False)
    assert stream.send(only(events[0] | {"tenant": "e"}, "features"))[0]["label"] is None


def test_undo_and_erase_keep_to_one_tenant_and_undo_mends_its_standing():
    stream = taught(FIVE[:1000])
    stream.send(*FLIPPED[1000:], source="job")
    report = stream.repair(Undo("job", tenant="e"))
    stream.repair(Erase(["0"], tenant="a"))
    kept = [
        own
        for n, own in enumerate(FIVE)
        if (own["tenant"] != "e" or n < 1000) and only(own) != {"id": "0", "tenant": "a"}
    ]
    assert report.labels == len(FIVE) - len(kept) - 1
    assert counts(stream.model) == counts(taught(kept).model)
    asked = [own for own in FIVE[1000:] if own["tenant"] == "e"]
    assert accuracy(asked, stream.send(*(only(own, "features") for own in asked))) > 0.85


def test_a_busy_tenant_takes_no_others_room_in_the_vocabulary_or_the_classes():
    stream = taught(FLIPPED[:1000], TENANTED, model={"max_tenant_values": 12_000, "max_classes": 8})
    before = {key: n for key, n in counts(stream.model).items() if "('own'," in str(key)}
    chance = random.Random(0)
    noise = (
        " ".join("".join(chance.choices("abcdefgh", k=7)) for _ in range(9)) for _ in range(1500)
    )
    stream.send(
        *({"tenant": "busy", "text": text, "label": f"c{n % 500}"} for n, text in enumerate(noise))
    )
    stream.send(
        *({"tenant": "busy", "text": f"{n} {n * 7} w{n}x", "label": "c0"} for n in range(9000))
    )
    assert stream.model.cap_hits()["tenant_values"] > 0
    assert len(stream.model.classes_of("busy")) == 8
    assert "its tenant's class 9" in stream.rejections[0].detail
    after = counts(stream.model)
    assert sum(after.get(key) == n for key, n in before.items()) > 0.6 * len(before)
    stream.send({"tenant": "a", "text": "x", "label": "a new team"})
    assert "a new team" in stream.model.classes_of("a")


@pytest.mark.parametrize("keys", [["features"], ["features", "label"]], ids=["waiting", "labelled"])
def test_a_busy_tenant_takes_no_others_room_in_the_store(keys):
    stream, quiet = Stream(**DECLARED, labels={"max_disk_bytes": "600KB"}), dealt(60, "a")
    flood = dealt(5000, ["busy"])
    stream.send(
        *(only(own, *keys) for own in flood[:800] + quiet + flood[800:]), cut=True, batch=200
    )
    ids = remembered_ids(stream.store)
    assert len(ids) < 2000
    assert sum(key.startswith("a") for key in ids) == 60


def test_a_model_of_tenants_is_not_used_without_them():
    with pytest.raises(StateError, match=r'events\.tenant = "tenant"'):
        saved.restore(saved.export(taught(FIVE[:20]).model), validate_settings({}))


def test_python_gives_the_engines_answers_and_unlearns_exactly(tmp_path):
    events, model = FLIPPED[:600], NaiveBayes(tenant="tenant")
    examples = [own["features"] | {"tenant": own["tenant"]} for own in events]
    answers = []
    for x, event in zip(examples, events, strict=True):
        answers.append(model.predict_proba_one(x))
        model.learn_one(x, event["label"])
    assert answers == [own["probabilities"] for own in taught(events, TENANTED).answers]
    with pytest.raises(InputError, match="needs its tenant"):
        model.predict_one("no tenant")
    model.save(tmp_path / "model.snb")
    last = max(n for n, own in enumerate(events) if own["tenant"] == "e")
    with pytest.raises(InputError, match="cannot tell which"):
        NaiveBayes.load(tmp_path / "model.snb").unlearn_one(examples[last], events[last]["label"])
    model = pickle.loads(pickle.dumps(model))
    for x, event in zip(examples, events, strict=True):
        model.unlearn_one(x, event["label"])
    model.save(tmp_path / "model.snb")
    assert counts(modelfile.load(tmp_path / "model.snb")) == {}


def test_a_table_is_backtested_reported_and_inspected_by_tenant(tmp_path):
    events = [own | {"tenant": f"00{'abcde'.index(own['tenant'])}"} for own in FLIPPED[:900]]
    rows = [
        f'{own["tenant"]},{own["id"]},"{own["features"]["text"]}",{own["label"]}' for own in events
    ]
    rows += ["000,x,zebra,stripes", f"004,{events[-1]['id']}0,lion,mane"]
    (log := tmp_path / "log.csv").write_text("\n".join(["Account,id,text,label", *rows]))
    assert "--set events.tenant=Account" in stream_nb("init", log).stderr
    model, report = tmp_path / "model.snb", tmp_path / "report.html"
    flags = "--set", "events.tenant=Account", "--save-model", model, "--report", report, "--json"
    summary = json.loads(stream_nb("replay", log, *flags).stdout)
    figures = summary["tenants"]
    assert sorted(figures) == ["000", "001", "002", "003", "004"]
    assert [own["accuracy"] for own in figures.values()] == sorted(
        own["accuracy"] for own in figures.values()
    )
    right = sum(own["accuracy"] * own["scored"] for own in figures.values())
    assert right / summary["scored"] == pytest.approx(summary["accuracy"])
    assert "<th>Tenant</th>" in report.read_text()
    shown = stream_nb("model", "inspect", model, "--tenant", "004", "--top", 5000, "--json").stdout
    described = json.loads(shown)
    assert described["learned"] == described["tenant"]["labels"] == figures["004"]["scored"]
    assert ("lion" in shown, "zebra" in shown, "stripes" in shown) == (True, False, False)
    assert "own counts of 004" in stream_nb("model", "inspect", model, "--tenant", "004").stdout
    assert "tenant  accuracy" in stream_nb("replay", log, "--model", model).stdout
