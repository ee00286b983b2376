"""Live groups with an encoder: each text is encoded once, and a challenger catches up."""

import json
import random
import time
from collections import Counter

import pytest

from stream_nb.encoders.full import FullEncoder
from stream_nb.engine import backfill
from tests.support.cli import stream_nb
from tests.support.encoders import FILLERS, TOPICS, tiny_encoder
from tests.support.engine import Stream, counts
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup
from tests.support.workers import eventually
from tests.worker.test_models import models, roll


def tickets(count):
    chance = random.Random(7)
    for number in range(count):
        topic = chance.choice(sorted(TOPICS))
        words = [*chance.sample(TOPICS[topic], 2), *chance.sample(FILLERS, 3), str(number)]
        features = {"text": " ".join(words), "size": chance.randrange(9)}
        yield {"id": f"t{number}", "time": 1.7e9 + number, "features": features, "label": topic}


KNOWN = list(tickets(240))
EVENTS = [{key: value for key, value in event.items() if key != "label"} for event in KNOWN]
LABELS = [{"id": event["id"], "label": event["label"]} for event in KNOWN]


@pytest.fixture
def encoded(tmp_path):
    return {"features": {"text": {"encoder": str(tiny_encoder(tmp_path / "tiny"))}}}


def replayed(events, **sections):
    stream = Stream(**sections)
    stream.send(*events)
    return pytest.approx(counts(stream.model), abs=1e-9)


def test_a_text_is_encoded_once_for_its_prediction_its_label_and_every_worker(encoded, monkeypatch):
    texts, encode = Counter(), FullEncoder.encode
    monkeypatch.setattr("stream_nb.model.input.embedding._RECENT_TEXTS", 1)
    monkeypatch.setattr(
        FullEncoder, "encode", lambda self, batch: texts.update(batch) or encode(self, batch)
    )
    with MemoryGroup({"events": 4}, **encoded) as group:
        group.start(2)
        group.send(*EVENTS[:60], key=None)
        group.settle()
        group.stop(group.workers[0])
        group.start()
        group.send(*LABELS[:60], {"id": "t0", "retract": True})
        group.settle()
        found = counts(group.model())
    assert [texts[event["features"]["text"]] for event in EVENTS[:60]] == [1] * 60
    assert found == replayed(KNOWN[1:60], **encoded)


def test_a_challenger_with_an_encoder_learns_the_kept_and_the_waiting_events(encoded):
    challenger = {"models": {"next": encoded}}
    with MemoryGroup({"events": 4}) as group:
        group.start(2)
        group.send(*KNOWN[:120], *EVENTS[120:180])
        group.settle()
        roll(group, **challenger)
        group.send(*({"id": event["id"], "retract": True} for event in KNOWN[:10]))
        group.send(*LABELS[120:180], *KNOWN[180:])
        group.settle()
        expected = replayed(KNOWN[10:], **encoded)
        until(lambda: models(group)["next"] == expected)
        assert models(group)["default"] == replayed(KNOWN[10:])
        roll(group, **challenger, predictions={"model": "next"})
        group.send({"id": "new", "features": {"text": "thunder"}})
        group.settle()
        assert group.predictions()[-1]["label"] == "weather"


def test_an_encoder_cannot_be_swapped_in_place(encoded, tmp_path):
    other = {"text": {"encoder": str(tiny_encoder(tmp_path / "other", seed=1))}}
    with MemoryGroup({"events": 1}, **encoded) as group:
        group.start()
        group.send(*KNOWN[:20])
        group.settle()
        group.stop()
        refusal = str(group.launch(features=other).error())
        assert "features.text.encoder" in refusal
        assert "[models.next.features.text]" in refusal
        group.start()
        assert counts(group.model()) == replayed(KNOWN[:20], **encoded)


def test_descriptions_answer_before_any_label_and_a_stray_class_is_a_dead_letter(encoded):
    with MemoryGroup({"events": 1}, **encoded, classes=dict.fromkeys(TOPICS, "")) as group:
        group.start()
        group.send({"id": "a", "features": {"text": "my parcel"}}, {"id": "a", "label": "delivry"})
        group.settle()
        assert [prediction["label"] for prediction in group.predictions()] == ["delivery"]
        (letter,) = group.dead_letters()
        assert b'"delivery"' in b" ".join(value for _, value in letter.headers)
        assert group.model().learned == 0


def test_the_worker_equals_the_backtest(group, encoded, tmp_path):
    records = [record for pair in zip(EVENTS[20:], LABELS, strict=False) for record in pair]
    records = [record | {"time": 1.7e9 + n} for n, record in enumerate(EVENTS[:20] + records)]
    settings = [f"features.text.encoder={encoded['features']['text']['encoder']}"]
    settings += [f'classes.{topic}=""' for topic in TOPICS]
    group.send(*records)
    worker = group.start(*settings, "worker.batch_records=37")
    worker.wait_for(lambda: len(group.predictions()) == len(EVENTS))
    log, output = tmp_path / "log.jsonl", tmp_path / "predictions.jsonl"
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    flags = [part for setting in settings for part in ("--set", setting)]
    stream_nb("replay", log, *flags, "--predictions", output)
    backtested = [json.loads(line)["probabilities"] for line in output.read_text().splitlines()]
    assert [prediction["probabilities"] for prediction in group.predictions()] == backtested


def _catch_up_slowly():
    encoded, backfill._SLOW_PART = backfill._encoded, 1
    backfill._encoded = lambda *arguments: time.sleep(0.1) or encoded(*arguments)


def test_a_challenger_that_is_killed_as_it_catches_up_counts_each_vector_once(group, encoded):
    challenger = f"models.next.features.text.encoder={encoded['features']['text']['encoder']}"
    group.send(*KNOWN[:200])
    worker = group.start()
    worker.wait_metric("learned_events", 200)
    worker.stop()
    for event in EVENTS[200:202]:
        worker = group.start(challenger, alter=_catch_up_slowly)
        worker.wait_for(lambda worker=worker: "encoding the kept events" in worker.log)
        group.send(event)
        worker.wait_for(lambda worker=worker: worker.metric("predictions_total"))
        assert "none is left" not in worker.log, "the prediction waited for the challenger"
        worker.kill()
    group.send({"id": "t199", "retract": True}, *LABELS[200:202])
    worker = group.start(challenger, "predictions.model=next")
    worker.wait_for(lambda: "none is left" in worker.log)
    expected = replayed(KNOWN[:199] + KNOWN[200:202], **encoded)
    eventually(lambda: counts(group.model()) == expected, 30)
