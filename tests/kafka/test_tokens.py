"""Logins by token on Apache Kafka: OIDC from a local server, and the signed tokens of MSK's IAM."""

import logging
import os
import time
from types import SimpleNamespace

import pytest

from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka.interface import Outgoing
from stream_nb.kafka.tokens import Tokens
from tests.support.kafka_clients import Clients, fresh_settings, join, take, until, values
from tests.support.kafka_secured import PASSWORD


def oidc(server, **given):
    login = {
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "oauthbearer",
        "sasl_oauth_token_url": server.url,
        "sasl_oauth_scope": "kafka",
        "sasl_oauth_extensions": "logicalCluster=lkc-1,identityPoolId=pool-1",
        "sasl_username": "root",
        "sasl_password": PASSWORD,
    }
    return fresh_settings(**login | given)


@pytest.fixture
def at(own_kafka, client):
    return lambda name: {
        "bootstrap_servers": f"127.0.0.1:{own_kafka.ports[name]}",
        "client": client,
    }


def test_work_goes_on_past_the_life_of_a_token(server, at, caplog):
    caplog.set_level(logging.DEBUG)
    server.lifetime_seconds = 6  # The broker ends a session when its token expires.
    with Clients(oidc(server, **at("OIDC"))) as clients:
        clients.create()
        member, transactor, sender = clients.member(), clients.transactor(), clients.sender()
        assignment, place = join(member), (clients.events, 0)
        member.start({place: 0})
        for offset, rest in ((1, 8), (2, 0)):
            sender.send([Outgoing(clients.events, b"%d" % offset)])
            (record,) = take(member, 1)
            transactor.commit([Outgoing(clients.output, record.value)], {place: offset}, assignment)
            time.sleep(rest)  # Idle clients renew their tokens too.
        assert clients.broker.end_offsets([place]) == {place: 2}
        assert values(clients.read(clients.output)) == [b"1", b"2"]
    assert not any(secret in caplog.text for secret in (PASSWORD, *server.issued))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (
            {"sasl_password": "wrong-pass"},
            r'/token: it refused the login \(HTTP 401, "invalid_client',
        ),
        ({"sasl_oauth_scope": "other"}, "the broker refused the login.*invalid_token"),
    ],
)
def test_a_refused_login_says_who_refused_it(server, at, given, cause):
    with (
        Clients(oidc(server, **at("OIDC"), **given)) as clients,
        pytest.raises(InputError, match=cause) as raised,
    ):
        clients.broker.partition_counts([clients.events])
    assert not any(secret in str(raised.value) for secret in ("wrong-pass", *server.issued))


def test_a_token_that_expires_while_its_server_is_down_is_no_refused_login(server, at):
    server.lifetime_seconds = 2
    with Clients(oidc(server, **at("OIDC"))) as clients:

        def fails():
            try:
                clients.broker.partition_counts([clients.events])
            except Unavailable as fault:
                return "HTTP 503" in str(fault)

        assert not fails()
        server.answer = 503, ""
        until(fails)
        server.answer = None
        assert clients.broker.partition_counts([clients.events]) == {}


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        ((503, ""), Unavailable, "HTTP 503"),
        ((429, {"error": "slow_down"}), Unavailable, "slow_down"),
        ((404, ""), InputError, "HTTP 404; check kafka.sasl_oauth_token_url"),
        ((200, "<html>"), InputError, "no access token"),
        ((200, {"access_token": "a\x01b"}), InputError, "no access token"),
    ],
)
def test_only_a_passing_fault_of_the_token_server_is_waited_out(server, answer, error, cause):
    server.answer = answer
    with pytest.raises(error, match=cause):
        Tokens(oidc(server))


def test_the_clients_id_and_secret_are_form_encoded(server):
    name, secret = server.client = ["urn:app", "a+b:c %2Fé"]
    Tokens(oidc(server, sasl_username=name, sasl_password=secret))
    assert server.logins == ["urn%3Aapp:a%2Bb%3Ac+%252F%C3%A9"]


def test_a_provider_that_does_not_decode_gets_the_secret_as_it_is(server):
    server.client, server.decode = ["root", "a+b="], str
    assert Tokens(oidc(server, sasl_password="a+b=")).current().value in server.issued
    with pytest.raises(InputError, match="refused the login"):
        Tokens(oidc(server, sasl_password="wrong"))
    assert server.logins == ["root:a%2Bb%3D", "root:a+b=", "root:wrong"]


def test_a_token_serves_to_its_end_while_its_server_is_down(server, caplog, monkeypatch):
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr("stream_nb.kafka.tokens.time", clock)
    server.lifetime_seconds = 100
    tokens = Tokens(oidc(server))
    first = tokens.current()
    server.answer = 503, ""
    clock.now = first.expiry - 1
    assert tokens.current() == first
    assert "not renewed" in caplog.text
    clock.now = first.expiry
    with pytest.raises(Unavailable):
        tokens.current()
    server.answer = None
    assert tokens.current().expiry > first.expiry


@pytest.fixture
def iam(at, monkeypatch, tmp_path):
    """Made-up credentials, and nowhere else for the signer to look."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))

    def clients(key):
        if key:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
        login = {"sasl_mechanism": "aws_msk_iam", "sasl_aws_region": "eu-west-1"}
        return Clients(fresh_settings(security_protocol="SASL_PLAINTEXT", **login, **at("IAM")))

    return clients


def test_a_record_passes_with_a_token_signed_for_msk(iam, caplog):
    caplog.set_level(logging.DEBUG)
    with iam("MADEUPKEY") as clients:
        clients.create(clients.events)
        clients.send(clients.events, [b"v"])
        assert values(clients.read(clients.events)) == [b"v"]
    assert "Signature" not in caplog.text


@pytest.mark.parametrize(
    ("key", "cause"),
    [("OTHERKEY", "refused the login.*access_denied"), (None, "no AWS credentials")],
)
def test_wrong_or_missing_aws_credentials_are_named(iam, key, cause):
    with iam(key) as clients, pytest.raises(InputError, match=cause):
        clients.broker.partition_counts([clients.events])
