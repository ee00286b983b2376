"""The example in config/, on Apache Kafka: reviews from another service, under other keys."""

import json
import uuid

from typer.testing import CliRunner

from stream_nb import modelfile
from stream_nb.cli import build_app
from stream_nb.kafka.interface import Outgoing
from tests.support.data import ROOT
from tests.support.engine import Stream, counts
from tests.support.events import labelled

EXAMPLE = (ROOT / "config" / "tickets-and-reviews.toml").read_text()
KNOWN = [
    {"id": it["id"], "body": it["features"]["text"], "plan": n % 3, "label": it["label"]}
    for n, it in enumerate(labelled(400))
]
TICKETS = [{key: it for key, it in known.items() if key != "label"} for known in KNOWN]
REVIEWS = [
    {"case": {"ref": it["id"]}, "verdict": verdict, "by": by, "note": "looked at it"}
    for it in KNOWN
    for by, verdict in (("agent", it["label"]), ("rule", "spam"))
]


def command(*arguments, status=0):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def test_check_gives_the_cure_and_then_every_review_joins(make_group, tmp_path):
    # The broker is shared, so the topics get names of their own.
    tickets, reviews = (f"{it}-{uuid.uuid4().hex}" for it in ("tickets", "reviews"))
    config = tmp_path / "example.toml"
    config.write_text(EXAMPLE.replace("[inputs.reviews]", f"[inputs.{reviews}]"))
    group = make_group(partitions=0, input=(tickets, reviews))
    group.broker.create_topic(tickets, 3, {})
    group.broker.create_topic(reviews, 2, {})
    group.send(*TICKETS)
    sender = group.broker.sender()
    sender.send([Outgoing(reviews, json.dumps(it).encode(), it["by"].encode()) for it in REVIEWS])
    sender.close()

    faults = command("check", *group.options(), status=2)
    assert f'set role = "labels", id = "case.ref" under [inputs.{reviews}]' in faults
    assert "0 faults" in command("check", "-c", config, *group.options())

    workers = [group.start(flags=["-c", config]) for _ in range(2)]
    clean = Stream(features={"plan": {"type": "category"}})
    clean.send(*KNOWN)
    workers[0].wait_metric("learned_events", len(KNOWN))
    workers[0].wait_for(lambda: counts(group.model()) == counts(clean.model))
    assert sorted(it["id"] for it in group.predictions()) == sorted(it["id"] for it in KNOWN)

    logs = tmp_path / f"{tickets}.jsonl", tmp_path / f"{reviews}.jsonl"
    for log, records in zip(logs, (TICKETS, REVIEWS), strict=True):
        log.write_text("\n".join(map(json.dumps, records)))
    command("replay", *logs, "-c", config, "--save-model", tmp_path / "replayed.snb")
    assert counts(modelfile.load(tmp_path / "replayed.snb")) == counts(clean.model)
