"""Real workers on a cluster as a provider runs it: with tokens, ACLs, a policy, quotas, outages."""

import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from stream_nb.worker.monitoring import watchdog
from tests.support.engine import Stream, counts
from tests.support.events import labelled
from tests.support.kafka_admin import documented_rights, grant, limited_client_id
from tests.support.kafka_clients import CLIENTS, fresh_settings
from tests.support.kafka_secured import PASSWORD
from tests.worker.launcher import ForkingGroup


@pytest.fixture
def make_group(own_kafka, tmp_path):
    def make(client, partitions=1, **given):
        kafka = fresh_settings(bootstrap_servers=own_kafka.address, client=client, **given)
        return stack.enter_context(ForkingGroup(kafka, tmp_path, partitions))

    with ExitStack() as stack:
        yield make


def ask(name):
    return {"id": name, "features": {"text": "word1"}}


def test_a_token_and_the_documented_acls_are_all_that_a_group_needs(make_group, own_kafka, server):
    server.subject, server.lifetime_seconds = "worker", 10
    with ThreadPoolExecutor() as pool:  # Together, since they mostly wait.
        list(pool.map(partial(work_as_documented, make_group, own_kafka, server), CLIENTS))


def work_as_documented(make_group, own_kafka, server, client):
    name = f"{fresh_settings().group}-fixed-segment.bytes"  # The cluster's policy forbids that.
    group = make_group(client, 2, group=name, input=(f"{name}-events", f"{name}-reviews"))
    kafka, events = group.kafka, list(labelled(100))
    grant(own_kafka, documented_rights(kafka))
    login = (
        f"kafka.bootstrap_servers=127.0.0.1:{own_kafka.ports['OIDC']}",
        *("kafka.security_protocol=SASL_PLAINTEXT", "kafka.sasl_mechanism=OAUTHBEARER"),
        *(f"kafka.sasl_oauth_token_url={server.url}", "kafka.sasl_oauth_scope=kafka"),
        *("kafka.sasl_username=root", f"kafka.sasl_password={PASSWORD}"),
        *("labels.routing=id", "worker.snapshot_bytes=1KB"),
    )
    refused = group.start(*login, "kafka.sasl_password=wrong-pass")
    workers = [group.start(*login) for _ in range(2)]
    for worker in workers:
        worker.wait_metric("assigned_partitions", 1)
    assert refused.wait_exit() == 2
    assert "refused the login" in refused.log

    group.send(*({"id": event["id"], "features": event["features"]} for event in events), b"junk")
    reviews = [{"id": event["id"], "label": event["label"]} for event in events]
    group.send(*reviews, topic=kafka.input[1], partition=0)
    for worker in workers:
        worker.wait_metric("learned_events", 100)
    first = kafka.model_topic, 0
    workers[0].wait_for(lambda: group.broker.first_offsets([first])[first])  # It has deleted.
    replay = Stream()
    replay.send(*events)
    assert counts(group.model()) == counts(replay.model)
    assert (len(group.predictions()), len(group.read(kafka.dead_letters))) == (100, 1)

    check = group.fork("check", *group.options(*login))
    # The two commands reach the group in the same way.
    order = {
        "kafka-python": ("erase", "--id", "e0-0"),
        "confluent": ("undo", "--source", kafka.input[1]),
    }
    repair = group.fork("labels", *order[client], *group.options(*login))
    assert repair.wait_exit() == 0, repair.log
    assert group.model().learned == {"kafka-python": 99, "confluent": 0}[client]
    assert check.wait_exit() == 0, check.log
    assert "no transaction hangs" in check.log
    logs = "".join(worker.log for worker in group.workers)
    assert "Your plan does not let you set segment.bytes" in logs
    assert not any(secret in logs for secret in (PASSWORD, "wrong-pass", *server.issued))


def test_quotas_slow_a_worker_on_a_backlog_and_do_not_stop_it(make_group, own_kafka):
    rng, running = random.Random(0), []
    events = [{"id": str(n), "features": {"text": rng.randbytes(500).hex()}} for n in range(2500)]
    for client in CLIENTS:  # Together, since they mostly wait.
        rates = {"producer_byte_rate": 100_000, "consumer_byte_rate": 250_000}
        client_id = limited_client_id(own_kafka.address, **rates)
        group = make_group(client, session_timeout_ms=3000)
        group.send(*events)
        options = f"kafka.options.client.id={client_id}", "features.text.type=category"
        running.append((group, group.start(*options)))
    for group, worker in running:
        worker.wait_metric("lag_records", 0)
        assert [answer["id"] for answer in group.predictions()] == [e["id"] for e in events]
        assert "the quota producer_byte_rate" in worker.log
        assert "the quota consumer_byte_rate" in worker.log
        assert worker.log.count("ready after") <= 3, worker.log


def _stop_soon():
    watchdog.STOP_SECONDS = 1


def test_on_a_frozen_broker_a_worker_says_so_and_then_stops_or_goes_on(make_group, own_kafka):
    groups = [make_group(client, session_timeout_ms=3000) for client in CLIENTS * 2]
    workers = [group.start(alter=_stop_soon) for group in groups]
    for group, worker in zip(groups, workers, strict=True):
        group.send(ask("before"))
        worker.wait_metric("predictions_total", 1)
    with own_kafka.frozen():
        deadline = time.monotonic() + 30
        for worker in workers[2:]:
            worker.process.send_signal(signal.SIGTERM)
        for worker in workers[:2]:
            worker.wait_for(lambda worker=worker: worker.get("/readyz")[0] == 503)
            assert time.monotonic() < deadline
        for worker in workers[:2]:
            worker.wait_for(lambda worker=worker: "waiting for Kafka" in worker.log)
            assert worker.get("/livez")[0] == 200
        for worker in workers[2:]:
            assert worker.wait_exit(30) == 0
            assert json.loads(worker.log.splitlines()[-1])["message"] == "stopped"
    for group, worker in zip(groups, workers[:2], strict=False):
        group.send(ask("after"))
        worker.wait_metric("predictions_total", 2)
        assert [answer["id"] for answer in group.predictions()] == ["before", "after"]
