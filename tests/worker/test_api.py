"""POST /predict, over real HTTP, from a worker on a broker in memory."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from stream_nb.errors import InputError
from stream_nb.settings.loading import validate_settings
from stream_nb.worker.api import server
from stream_nb.worker.api.replica import Replica
from tests.events.building import features
from tests.support.engine import counts
from tests.support.events import labelled
from tests.support.http import request
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup

KNOWN = list(labelled(200))
QUERY = {"id": "q", "features": KNOWN[0]["features"]}


@contextmanager
def serving(settings, replica, ready=lambda: True):
    with server.serving(settings, replica, ready) as address:

        def post(body, path="/predict", method="POST", **headers):
            return request(address, method, path, body, headers)[:2]

        yield post


@pytest.fixture(scope="module")
def taught():
    with MemoryGroup({"events": 2}, api={"port": 0}, events={"max_bytes": "10KB"}) as group:
        worker = group.start(2)
        group.send(*KNOWN)
        group.settle()
        until(lambda: worker.metric("learned_events") == len(KNOWN))
        with serving(group.settings, worker.replica) as group.post:
            yield group


def test_it_answers_as_kafka_does_and_learns_nothing(taught):
    before = counts(taught.model())
    asked = QUERY | {"explain": True}
    status, answer = taught.post(asked | {"label": "spam"})
    assert status == 200
    assert "label was not learned" in answer["warning"]
    assert "warning" not in taught.post(asked)[1]
    assert not any("q" in ids for ids in taught.remembered().values())
    taught.send(asked)
    taught.settle()
    (served,) = taught.predictions()
    assert counts(taught.model()) == before
    assert answer["probabilities"] == pytest.approx(served["probabilities"], abs=0.02)
    assert answer["explanation"].keys() == served["explanation"].keys()
    assert (answer["label"], answer["model"]) == (served["label"], "default")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{oops", 400, "JSON"),
        (b"", 400, "no features"),
        ([QUERY], 400, "object"),
        ({"id": "q", "label": "spam"}, 400, "no features"),
        (QUERY | {"time": "yesterday-ish"}, 400, "time"),
    ],
)
def test_a_bad_body_is_refused_with_the_cause(taught, body, status, cause):
    found, answer = taught.post(body)
    assert found == status
    assert cause in answer["error"]


def test_a_large_body_and_other_routes_are_refused(taught):
    assert taught.post({"text": "x" * 20_000})[0] == 413
    assert taught.post(QUERY, path="/")[0] == 404
    assert taught.post(QUERY, method="PUT")[0] == 405


@pytest.mark.parametrize(("token", "status"), [("guess", 401), ("s3cret", 413)])
def test_the_token_and_the_size_are_checked_before_the_body_is_read(token, status):
    settings = validate_settings({"api": {"port": 0, "token": "s3cret"}})
    with serving(settings, Replica()) as post:
        headers = {"Authorization": f"Bearer {token}", "Content-Length": str(10**9)}
        assert post(b"", **headers)[0] == status


def test_a_body_of_unstated_size_is_refused_once_it_passes_the_limit(taught):
    assert taught.post(iter([b" " * 4000] * 3))[0] == 413


def test_what_is_not_committed_is_not_served():
    with MemoryGroup({"events": 1}, api={"port": 0}) as group:
        worker, during = group.start(), []
        with serving(group.settings, worker.replica) as post:
            group.cluster.on_commit(
                lambda point, _: (
                    point != "ending" or during or during.append(post(QUERY)[1]["label"])
                )
            )
            group.send(*KNOWN)
            until(lambda: post(QUERY)[1]["label"])
            assert during[0] is None


def test_a_cloud_event_is_read_in_either_mode():
    class Echo(Replica):
        def predict(self, event):
            return {"id": event.id, "features": features(event)}

    events = {"envelope": "cloudevents", "id": "subject"}
    attributes = {"specversion": "1.0", "id": "1", "source": "/desk", "type": "opened"}
    headers = {f"Ce-{name}": value for name, value in attributes.items()}
    headers["ce-subject"] = "caf%C3%A9%201"
    with serving(validate_settings({"api": {"port": 0}, "events": events}), Echo()) as post:
        assert post({"text": "a"}, **headers) == (200, {"id": "café 1", "features": {"text": "a"}})
        headers["Content-Type"] = "application/cloudevents+json"
        whole = attributes | {"subject": "t2", "data": {"text": "b"}}
        assert post(whole, **headers) == (200, {"id": "t2", "features": {"text": "b"}})


def test_a_worker_that_is_restoring_says_so():
    settings = validate_settings({"api": {"port": 0}})
    with serving(settings, Replica(), ready=lambda: False) as post:
        assert post(QUERY)[0] == 503


def test_overload_is_turned_away(monkeypatch):
    monkeypatch.setattr(server, "MAX_WAITING", 2)
    entered, release = threading.Semaphore(0), threading.Event()

    class Slow(Replica):
        def predict(self, event):
            entered.release()
            release.wait(30)
            return {}

    settings = validate_settings({"api": {"port": 0}})
    with serving(settings, Slow()) as post, ThreadPoolExecutor() as pool:
        held = [pool.submit(post, QUERY) for _ in range(2)]
        assert all(entered.acquire(timeout=30) for _ in held)
        assert post(QUERY)[0] == 429
        release.set()
        assert [it.result()[0] for it in held] == [200, 200]


def test_a_token_is_needed_off_loopback_and_is_checked(taught):
    with pytest.raises(InputError, match=r"needs api\.token"):
        validate_settings({"api": {"port": 0, "host": "0.0.0.0"}})
    settings = validate_settings({"api": {"port": 0, "token": "s3cret"}})
    with serving(settings, taught.workers[0].replica) as post:
        assert post(QUERY)[0] == 401
        assert post(QUERY, Authorization="Bearer guess")[0] == 401
        assert post(QUERY, Authorization="Bearer s3cret")[0] == 200
