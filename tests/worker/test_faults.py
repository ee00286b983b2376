"""The short form of the fault run, and the proof that it can fail."""

import pytest

from tests.worker.fault_run import brokers
from tests.worker.fault_run.run import MAX_PAUSE_SECONDS, Plan, run

SHORT = {
    Plan("kafka-python", "key"): [
        "kill in a transaction",
        "freeze before a checkpoint",
        "disk damaged while it runs",
        "state leader frozen",
    ],
    Plan("confluent", "id", tenants=True): [
        "kill in a model snapshot",
        "freeze as a transaction ends",
        "disk scratched while it is down",
        "disk deleted while it runs",
        "group coordinator stopped",
    ],
}


@pytest.fixture(scope="module")
def cluster(local_kafka):
    with brokers.three() as nodes:
        yield nodes


@pytest.mark.parametrize(
    ("plan", "fault"),
    [
        (Plan("kafka-python", without="transactions"), "kill in a transaction"),
        (Plan("confluent", without="fencing"), "freeze before a commit"),
    ],
    ids=["transactions", "fencing"],
)
def test_the_run_fails_without(cluster, plan, fault, tmp_path):
    _, wrong, _ = run(cluster, tmp_path, plan, [fault])
    assert any("predictions too many" in finding for finding in wrong), wrong


@pytest.mark.timeout(600)
@pytest.mark.parametrize("plan", SHORT, ids=lambda plan: f"{plan.client}-by-{plan.routing}")
def test_every_record_is_answered_once_and_every_worker_equals_a_replay(cluster, plan, tmp_path):
    figures, wrong, (pause, cause) = run(cluster, tmp_path, plan, SHORT[plan])
    assert wrong == []
    assert all(figures.values()), figures
    assert 1 < pause < MAX_PAUSE_SECONDS, cause
