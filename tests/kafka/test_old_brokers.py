"""Kafka 2.5, the oldest that works, by kafka-python's table of what each release offers."""

import struct
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from kafka.protocol.admin import DescribeProducersRequest
from kafka.protocol.broker_version_data import BROKER_API_VERSIONS, BrokerVersionData

from stream_nb.cli.admin import cluster_check
from stream_nb.kafka import probe
from stream_nb.kafka.kafka_python import hanging
from tests.support.kafka_clients import fresh_settings


@pytest.mark.parametrize(("release", "faults"), [((2, 4), 1), ((2, 5), 0), ((2, 8), 0)])
def test_only_a_broker_before_2_5_is_too_old(monkeypatch, caplog, release, faults):
    offered = BROKER_API_VERSIONS[release].items()
    answer = bytes(6) + b"".join(struct.pack(">hhh", key, *span) for key, span in offered)
    monkeypatch.setattr(probe, "_open", lambda *_: nullcontext())
    monkeypatch.setattr(probe, "_ask", lambda *_: answer)
    assert len(list(cluster_check.fencing(fresh_settings()))) == faults
    assert caplog.text == ""


def test_a_broker_that_cannot_list_transactions_is_not_called_too_old(monkeypatch):
    versions = BrokerVersionData((2, 5))
    admin = SimpleNamespace(
        describe_topics=lambda _: [{"name": "events", "partitions": [0], "error_code": 0}],
        describe_producers=lambda _: versions.api_version(DescribeProducersRequest),
        close=lambda: None,
    )
    monkeypatch.setattr(hanging, "open_client", lambda *_: admin)
    (finding,) = cluster_check.transactions(fresh_settings())
    assert finding.text.endswith("as Kafka can from 3.0; workers do not need that")
    assert "too old" not in finding.text
