"""What each format version stored must open, whole, for good.

A new version's folder is written once, by `python -m tests.test_stored_formats`, from synthetic
events. The folders of earlier versions are never rewritten. In each, `after.json` has what that
release answered from the group's state before it learned, and its counts after the expected events.
From version 3 on, `tenants` holds the same for CloudEvents whose tenants and sources share ids.
"""

import base64
import json

import pytest

from stream_nb import modelfile
from stream_nb.errors import StateError
from stream_nb.events.builder import EventBuilder
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings.loading import validate_settings
from stream_nb.storage import encoding
from tests.support.data import ROOT
from tests.support.engine import Stream, counts
from tests.support.events import as_they_arrive, labelled
from tests.support.state import StateWriter, remembered

FIXTURES = ROOT / "tests" / "fixtures"
VERSIONS = range(1, encoding.FORMAT_VERSION + 1)
FOLDERS = pytest.mark.parametrize(
    ("version", "part"), [*((it, "") for it in VERSIONS), *((it, "tenants") for it in VERSIONS[2:])]
)
BURST = 38
SECTIONS = {
    "worker": {"snapshot_bytes": 1},
    "model": {"half_life": "1h", "max_vocabulary": 120},
    "features": {
        "words": {"counting": "multinomial", "tokenizer": "words"},
        "lexicon": {"counting": "bernoulli"},
        "code": {"type": "category"},
        "visits": {"type": "poisson"},
        "band": {"type": "binned", "edges": [2, 5]},
        "place": {"type": "vector"},
        "pair": {"type": "joint", "fields": ["code", "new"]},
    },
}
TENANT_SECTIONS = SECTIONS | {
    "events": {"envelope": "cloudevents", "tenant": "tenant"},
    "features": {"*": {"type": "ignore"}, "amount": {"type": "binned"}, "words": {"type": "text"}},
}


def held(model):
    """It leaves out what earlier releases did not count: a joint's member, and interactions."""
    left_out = "new", "(interactions)"
    return {repr(key): count for key, count in counts(model).items() if key[0] not in left_out}


def answers(stream, events):
    return [it["probabilities"] for it in stream.send(*events)]


def from_file(folder, sections):
    stream = Stream(modelfile.load(folder / "model.snb"))
    stream.builder = EventBuilder(validate_settings(sections))  # a file knows no envelope
    return stream


def assert_goes_on(stream, expected, name, tolerance=None):
    assert held(stream.model) == pytest.approx(expected["counts"])
    found = answers(stream, expected["events"])
    assert found == [pytest.approx(answer, abs=tolerance) for answer in expected[name]]


@FOLDERS
def test_a_model_file_opens(version, part):
    folder = FIXTURES / f"v{version}" / part
    expected = json.loads((folder / "expected.json").read_text())
    stream = from_file(folder, expected["settings"])
    after = json.loads((folder / "after.json").read_text())
    unchanged = answers(from_file(folder, expected["settings"]), after["queries"])
    assert unchanged == [pytest.approx(answer, abs=1e-9) for answer in after["answers"]]
    assert_goes_on(stream, expected, "from_file", 0.03 if version < 3 else None)


@FOLDERS
def test_a_groups_state_opens(version, part):
    folder = FIXTURES / f"v{version}" / part
    expected = json.loads((folder / "expected.json").read_text())
    topics = StateWriter(validate_settings(expected["settings"]))
    for topic, key, value in json.loads((folder / "state.json").read_text()):
        topics.append([Outgoing(topic, base64.b64decode(value), key.encode(), partition=0)])
    state = topics.restored().state
    engine = state.engine
    assert sorted(remembered(engine.partitions[0].store)) == sorted(expected["remembered"])
    assert _window_and_offsets(state) == expected["window" if version > 2 else "ledger"]
    stream = Stream(engine.model)
    stream.engine = engine
    after = json.loads((folder / "after.json").read_text())
    assert answers(stream, after["queries"]) == [
        pytest.approx(answer, abs=1e-9) for answer in after["answers"]
    ]
    # Before version 3, a late label calibrated by its served scores, and no member counted alone.
    assert_goes_on(stream, expected, "from_state", 0.15 if version < 3 else None)
    assert held(stream.model) == pytest.approx(after["counts"])


def test_a_newer_version_is_refused_by_name(tmp_path):
    data = bytearray((FIXTURES / "v1" / "model.snb").read_bytes())
    data[5] = encoding.FORMAT_VERSION + 1
    (tmp_path / "new.snb").write_bytes(data)
    with pytest.raises(StateError, match=r"new\.snb: .* newer than this release"):
        modelfile.load(tmp_path / "new.snb")


def _events():
    for number, event in enumerate(as_they_arrive(40, delay=10)):
        if "features" in event:
            amount = event["features"]["amount"]
            text = ("Ｆree CASH 0800, today!", "你好世界 สวัสดี", "naïve pa\u200bssword 😀")[
                amount % 3
            ]
            more = {"words": text, "lexicon": text, "code": amount % 4, "visits": amount % 7}
            more["place"] = [amount % 3, amount / 8, number % 5]
            event = event | {"features": event["features"] | more | {"band": amount % 7}}
        yield event | {"time": 1.7e9 + 60 * number}


def _burst(seed):
    """Every other event waits for its label."""
    for number, event in enumerate(labelled(BURST, seed)):
        if number % 2:
            del event["label"]
        yield event | {"time": 1.7e9 + 900 * seed}


def _as_cloud_event(event):
    """Two tenants with two sources each, so that four events have the same id."""
    seed, number = event.get("id", "question-0").split("-")
    key, place = divmod(int(number), 4)
    data = {name: value for name, value in event.items() if name != "id"}
    attributes = {"id": f"{seed}-{key}", "source": ("/chat", "/mail")[place % 2]}
    if "features" not in event:
        data["id"], attributes["source"] = "{id} source={source}".format(**attributes), "/desk"
    data["tenant"] = "ab"[place // 2]
    return {"specversion": "1.0", "type": "ticket", **attributes, "data": data}


def _window_and_offsets(state):
    offsets = {topic: it.offset for (topic, _), it in state.positions.items()}
    return [len(state.engine.partitions[0].windows["default"].outcomes()), offsets]


def _write(folder, sections, as_sent=dict):
    """Commits, then snapshots that replace them, then commits again."""
    writer, events = StateWriter(validate_settings(sections)), list(_events())
    writer.found()
    for start in (0, 15, 30):
        writer.commit(map(as_sent, events[start : start + 15]))
        if start:
            writer.commit(map(as_sent, _burst(start // 15)))
        if start == 15:
            writer.snapshot()
    later = [
        {"id": f"e{seed}-{number}", "time": 1.7e9 + 2700} | verdict
        for seed in (1, 2)
        for number, verdict in ((0, {"retract": True}), (BURST - 5, {"label": "billing"}))
    ] + events[45:]
    engine, kafka = writer.reader.state.engine, writer.settings.kafka
    stream = Stream(engine.model)
    stream.engine = engine
    folder.mkdir(parents=True)
    modelfile.save(stream.model, folder / "model.snb")
    state = [
        [topic, it.key.decode(), base64.b64encode(it.value).decode()]
        for topic in kafka.state_topics
        for it in writer.cluster.records(topic)
    ]
    remembered_ids = list(remembered(engine.partitions[0].store))
    queries = [{"features": event["features"]} for event in events if "features" in event][:5]
    later, queries = list(map(as_sent, later)), list(map(as_sent, queries))
    after = {"queries": queries, "answers": answers(stream, queries)}
    expected = {
        "settings": sections,
        "counts": held(stream.model),
        "remembered": remembered_ids,
        "window": _window_and_offsets(writer.reader.state),
        "events": later,
        "from_file": answers(from_file(folder, sections), later),
        "from_state": answers(stream, later),
    }
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "expected.json").write_text(json.dumps(expected))
    (folder / "after.json").write_text(json.dumps(after | {"counts": held(stream.model)}))


if __name__ == "__main__":
    latest = FIXTURES / f"v{encoding.FORMAT_VERSION}"
    _write(latest, SECTIONS)
    _write(latest / "tenants", TENANT_SECTIONS, _as_cloud_event)
