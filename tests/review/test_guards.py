"""Who may read events and send labels."""

import pytest

from tests.review.serving import EVENTS, Tab, log_source, read_log, served, write_log
from tests.support.http import request

ROUTES = "/hello", "/next", "/labels", "/take-back", "/overview", "/undo"


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "tickets.jsonl", EVENTS[:5])


def statuses(address, **headers):
    return {request(address, "POST", route, b"{}", headers).status for route in ROUTES}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example:8081", "Sec-Fetch-Site": "same-origin"},
    ],
    ids=str,
)
def test_another_site_is_refused(log, headers):
    with served(log_source(log)) as address:
        assert statuses(address, **headers) == {403}
        assert 403 not in statuses(address, Origin=address.rstrip("/"))


def test_the_page_cannot_be_framed_and_no_event_is_given_to_a_plain_get(log):
    with served(log_source(log)) as address:
        policy = request(address, "GET", "/").headers["Content-Security-Policy"]
        assert {request(address, "GET", route).status for route in ROUTES} == {405}
    assert "frame-ancestors 'none'" in policy
    assert "default-src 'none'" in policy


def test_the_token_and_the_size_are_checked_before_the_body_is_read(log):
    huge = {"Content-Length": str(10**9)}
    with served(log_source(log, review={"token": "s3cret"})) as address:
        assert statuses(address, **huge) == {401}
        assert statuses(address, Authorization="Bearer guess") == {401}
        assert statuses(address, Authorization="Bearer s3cret", **huge) == {413}
        assert Tab(address, Authorization="Bearer s3cret").next()


def test_a_login_proxy_names_the_reviewer(log):
    with served(log_source(log, review={"user_header": "X-User"})) as address:
        assert statuses(address) == {403}
        rebound = "other.example:" + address.rstrip("/").rpartition(":")[2]
        assert statuses(address, Host=rebound, **{"X-User": "vouched"}) == {403}
        Tab(address, "claimed", Host="review.example", **{"X-User": "vouched"}).work(1)
    assert read_log(log.with_name("labels.jsonl"))[0]["label_source"] == "vouched"
