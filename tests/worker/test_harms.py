"""Harms and their repairs on Apache Kafka, with two workers and kills in the middle."""

import pytest

from tests.engine.test_harms import after, asked, figures, floods, numbered
from tests.support import harms
from tests.support.engine import Stream
from tests.support.state import unpacked
from tests.support.workers import eventually
from tests.worker.test_life_cycle import BASE, Pair

PROMOTED = (*BASE, "models.next.model.max_classes=200", "predictions.model=next")


@pytest.mark.timeout(600)
def test_a_flood_a_bad_job_a_rollback_and_an_erasure(make_group):
    sms, group = numbered("sms"), make_group(partitions=4, client="confluent")
    pair, held_out = Pair(group), sms[3500:]

    def learn(events, total):
        group.send(*events)
        pair.replace(kill=True)
        for worker in pair.workers:
            worker.wait_metric("learned_events", total)

    def exported():
        return figures(held_out, Stream(group.model()).send(*asked(held_out)))

    def is_unharmed(accuracy, loss, _):
        return accuracy > clean[0] - 0.005 and loss < 1.25 * clean[1]

    def is_not_drowned(accuracy, _, caught):
        return accuracy > clean[0] - 0.01 and caught >= clean[2] - 15

    clean, private = after(sms), {"id": "u", "text": "quetzal", "label": "ham"}
    group.send(*sms[:3000], private)
    eventually(lambda: group.model().learned == 3001)
    group.send(*harms.flipped(sms[3000:3500]))
    eventually(lambda: group.model().learned == 3501)
    assert exported()[0] < 0.9
    named = {"source": "job", "verdict": "disagreed"}
    assert sum(each.metric("source_verdicts_total", **named) or 0 for each in pair.workers) >= 20
    assert "Undid 500 labels" in pair.order("undo", "--source=job")
    eventually(lambda: is_unharmed(*exported()), what=lambda: f"{exported()} for {clean}")

    learn(floods(sms)["numbered"][:3000] + floods(sms)["noise"][:500], 6501)
    assert is_not_drowned(*exported())

    pair.roll(PROMOTED)
    eventually(lambda: group.model().settings.model.max_classes == 200)
    pair.roll(BASE, kills=(True, False))
    assert "the model next, with 6,501 labels, is set aside" in pair.workers[0].log
    assert "Beyond reach: 0 labels" in pair.order("erase", "--id=u")
    assert b"quetzal" not in unpacked(map(group.read, group.kafka.state_topics))
    pair.roll(PROMOTED)
    assert "the model next is back" in pair.workers[0].log
    group.send(*asked(held_out))
    eventually(lambda: len(group.predictions()) == len(held_out))
    answers = {answer["id"]: answer for answer in group.predictions()}
    assert {(answer["model"], answer["learned"]) for answer in answers.values()} == {("next", 6500)}
    assert is_not_drowned(*figures(held_out, [answers[event["id"]] for event in held_out]))
