import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from stream_nb.cli import build_app
from stream_nb.kafka.interface import Outgoing
from stream_nb.worker.topics import STATE_CONFIG, all_topics
from tests.support.kafka import free_ports
from tests.support.workers import Group

EVENT = {"id": "m1", "features": {"text": "win cash"}}
LABEL = {"id": "m1", "label": "spam"}


@pytest.fixture
def group(kafka_settings, tmp_path):
    with Group(kafka_settings, tmp_path, partitions=2) as group:
        yield group


def check(group, *assignments, status=0):
    """The findings of each level, as one text."""
    result = CliRunner().invoke(
        build_app(), ["check", *group.options(*assignments)], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    lines = result.stdout.splitlines()
    levels = ("ok", "warning", "fault")
    return SimpleNamespace(
        **{it: "\n".join(line for line in lines if line.startswith(it)) for it in levels}
    )


def send(group, *placed):
    """Each is an event, its key and its partition."""
    topic, sender = group.kafka.input[0], group.broker.sender()
    sender.send([Outgoing(topic, json.dumps(it).encode(), key, (), n) for it, key, n in placed])
    sender.close()


def test_a_sound_installation_passes_and_is_left_as_it_was(client, group):
    group.send(EVENT, LABEL, {"features": {"text": "hello"}, "label": "ham"})
    found = check(group)
    assert (found.fault, found.warning) == ("", "")
    assert "the latest 3 are all usable" in found.ok
    assert "GB of memory" in found.ok
    assert "1 inside events, and 1 sent by id" in found.ok
    assert "labels in the sample that meet their events: 1" in found.ok
    assert f"the worker will create {group.kafka.output}" in found.ok
    assert list(group.broker.partition_counts(all_topics(group.kafka))) == [*group.kafka.input]


def test_a_broker_that_is_down_is_a_fault(group):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    found = check(group, f"kafka.bootstrap_servers={address}", status=2)
    assert address in found.fault
    assert "check kafka.bootstrap_servers" in found.fault


def test_a_misspelt_input_is_pointed_out(group):
    found = check(group, f"kafka.input={group.kafka.group}-evnets")
    assert "no input topic" in found.warning


def test_all_faults_of_the_topics_are_given_at_once(group):
    kafka, labels = group.kafka, f"{group.kafka.group}-labels"
    group.broker.create_topic(labels, 3, {})
    group.broker.create_topic(kafka.state_topic, 1, STATE_CONFIG | {"cleanup.policy": "compact"})
    uneven = check(group, f"kafka.input={kafka.input[0]},{labels}", "labels.routing=key", status=2)
    assert f"{labels} has 3" in uneven.fault
    assert "set cleanup.policy=delete" in uneven.fault
    by_hand = check(group, "kafka.create_topics=false", status=2)
    assert f"missing: {kafka.output}" in by_hand.fault
    assert "fewer partitions than the input; give it 2" in by_hand.fault


def test_bad_records_warn_when_rare_and_are_a_fault_when_common(group):
    group.send(*[EVENT | {"label": "spam"}] * 200, b"\x1b[2Jsecret")
    rare = check(group)
    assert "1 of the latest 201 would be dead letters (not_json)" in rare.warning
    assert "secret" not in rare.warning
    common = check(group, "features.text.type=gaussian", status=2)
    assert "200 of the latest 201 would be dead letters (bad_feature)" in common.fault


def test_fields_under_other_names_are_pointed_out(group):
    group.send({"uid": "m1", "features": {"body": "win cash"}, "verdict": "spam", "\x1b[2J": 1})
    found = check(group, "features.text.type=text")
    assert "events.label" in found.warning
    assert "events.id" in found.warning
    assert 'no event has "text"' in found.warning
    assert r'"verdict", "\x1b[2J"' in found.warning
    assert check(group, "events.label=verdict", "events.id=uid").warning == ""
    own = f"inputs.{group.kafka.input[0]}"
    warning = check(group, f"{own}.label=ruling", f"{own}.id=key").warning
    assert f'no record has a "ruling", so nothing is learned; name their field in {own}.' in warning
    assert f'has an "key", so no later label can join it; name its field in {own}.id' in warning


@pytest.mark.parametrize(
    ("event", "label", "cure"),
    [
        ((EVENT, b"user-7", 0), (LABEL, b"m1", 1), "give both the same key"),
        ((EVENT, b"m1", 0), (LABEL, b"m1", 1), "partitioner=murmur2_random"),
        ((EVENT, b"m1", 0), (LABEL | {"id": "m0"}, None, 0), "and labels no key"),
        (({"text": "win cash"}, None, 0), (LABEL, b"m1", 0), "events.id_from_key"),
    ],
)
def test_labels_that_cannot_find_their_events_are_a_fault(group, event, label, cure):
    send(group, event, label)
    assert cure in check(group, "labels.routing=key", status=2).fault


def test_settings_that_the_state_would_refuse_are_a_fault(group):
    group.send({"text": "win cash", "label": "spam"})
    worker = group.start("features.text.tokenizer=words")
    worker.wait_metric("learned_events", 1)
    assert "model suits these settings" in check(group, "features.text.tokenizer=words").ok
    assert "features.text.tokenizer" in check(group, "features.text.type=text", status=2).fault
    assert worker.metric("rebalances_total") == 0


def test_a_move_to_an_input_with_fewer_partitions_is_a_fault(group):
    send(group, (EVENT, b"m1", 1))
    group.start().wait_metric("predictions_total", 1)
    smaller = f"{group.kafka.group}-smaller"
    group.broker.create_topic(smaller, 1, {})
    assert f"but {smaller} has only 1" in check(group, f"kafka.input={smaller}", status=2).fault


class EmptyRegistry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.end_headers()
        self.wfile.write(b'{"error_code": 40403, "message": "Schema not found"}')

    def log_message(self, *_):
        pass


def test_the_registry_is_asked_even_with_no_record_to_decode(group):
    with HTTPServer(("127.0.0.1", 0), EmptyRegistry) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        assert f"{url} answers" in check(group, f"registry.url={url}").ok
        server.shutdown()
    assert "a worker would wait" in check(group, f"registry.url={url}", status=2).fault
