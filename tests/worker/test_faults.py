"""The short form of the fault run, and the proof that it can fail."""

import pytest

from tests.worker import fault_run

SHORT = [
    "kill in a transaction",
    "freeze before a commit",
    "join and leave",
    "kill in a model snapshot",
    "freeze as a transaction ends",
    "broker restart",
    "freeze before a ledger snapshot",
]


@pytest.fixture(scope="module")
def broker(local_kafka):
    with fault_run.cluster() as node:
        yield node


@pytest.mark.timeout(900)
def test_every_record_is_answered_once_and_every_worker_equals_a_replay(broker, client, tmp_path):
    figures, wrong = fault_run.run(broker, tmp_path, client, SHORT, seed=1)
    assert wrong == []
    assert all(figures.values()), figures


@pytest.mark.parametrize(
    ("client", "safeguard", "fault"),
    [
        ("kafka-python", "transactions", "kill in a transaction"),
        ("confluent", "fencing", "freeze before a commit"),
    ],
)
def test_the_run_fails_without(broker, client, safeguard, fault, tmp_path):
    _, wrong = fault_run.run(broker, tmp_path, client, [fault], seed=1, without=safeguard)
    assert any("predictions too many" in finding for finding in wrong), wrong
