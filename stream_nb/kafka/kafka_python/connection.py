"""How every kafka-python client is configured and opened, and how its errors are translated."""

import json
import logging
import random
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka import errors as kafka_errors
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_nb.errors import InputError, StreamNBError, printable
from stream_nb.kafka import tuning
from stream_nb.kafka.deadlines import close_in_time
from stream_nb.kafka.faults import LOGIN_REFUSED, client_log, fault, unreachable
from stream_nb.kafka.kafka_python.sockets import read_in_bulk
from stream_nb.kafka.kafka_python.throttling import heed_throttling
from stream_nb.kafka.probe import diagnose, tls_context
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.tokens import Tokens
from stream_nb.settings.kafka import KafkaSettings

_KINDS = (KafkaAdminClient, KafkaConsumer, KafkaProducer)
_silent_servers: set[tuple[str, int]] = set()  # Kept from one client to the next.
# The client ignores these options once it is given a context, so they go into the context.
_TLS_SETTINGS = {
    "ssl_cafile": "ssl_ca_file",
    "ssl_certfile": "ssl_cert_file",
    "ssl_keyfile": "ssl_key_file",
}


class _Demote(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if client_log.isEnabledFor(logging.DEBUG):
            client_log.debug("%s", record.getMessage())


# Below WARNING this client logs payloads and passwords.
_log = logging.getLogger("kafka")
_log.setLevel(logging.WARNING)
_log.addHandler(_Demote())
_log.propagate = False


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings) -> None:
        self._tokens, self._extensions = Tokens(settings), settings.oauth_extensions

    def token(self) -> str:
        return self._tokens.current().value

    def extensions(self) -> dict[str, str]:
        return self._extensions


def code_of(error: BaseException) -> int | None:
    # The producer wraps a broker's error, once it has made the transaction fail.
    for cause in (error, *error.args):
        if isinstance(cause, kafka_errors.BrokerResponseError):
            return cast("int | None", cause.errno)
    return None


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except StreamNBError:
        raise
    except Exception as error:  # Not only KafkaError: a stopped I/O thread raises RuntimeError.
        raise fault(doing, code_of(error), str(error) or type(error).__name__) from error


def options(settings: KafkaSettings) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for dotted, text in tuning.user_options(settings).items():
        name = dotted.replace(".", "_")
        defaults = [kind.DEFAULT_CONFIG[name] for kind in _KINDS if name in kind.DEFAULT_CONFIG]
        if not defaults:
            raise InputError(
                f"setting kafka.options.{printable(dotted)}: kafka-python has no such option"
            )
        chosen[name] = text
        if isinstance(defaults[0], int | float) or name.endswith("_bytes"):
            with suppress(ValueError):
                chosen[name] = json.loads(text.lower())
            if not isinstance(chosen[name], int | float):
                expected = "true or false" if isinstance(defaults[0], bool) else "a number"
                raise InputError(f"setting kafka.options.{dotted}: expected {expected}")
    return chosen


def open_client(
    kind: Any, settings: KafkaSettings, quota: Quota | None = None, **particular: Any
) -> Any:
    config = _common(settings) | particular | options(settings)
    config = {name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG}
    opened: list[Any] = []

    def network(**config: Any) -> Any:
        opened.append(client := KafkaNetClient(**config))
        # The client accepts allow_auto_create_topics, but never hands it to its metadata.
        client.cluster.config["allow_auto_create_topics"] = settings.embedded
        read_in_bulk(client._manager)
        _bootstrap(client, settings, config["bootstrap_timeout_ms"])
        if quota:
            heed_throttling(client._manager, quota)
        return client

    try:
        with translated("connect to Kafka"):
            try:
                return kind(**config, kafka_client=network)
            except (kafka_errors.KafkaConfigurationError, ValueError, TypeError) as error:
                if isinstance(error, StreamNBError):
                    raise
                raise InputError(f"setting kafka.options: {printable(str(error))}") from None
    except BaseException:
        # A constructor that fails leaves its sockets and its thread behind.
        for client in opened:
            close_in_time(client.close)
        raise


def _bootstrap(client: Any, settings: KafkaSettings, timeout_ms: float) -> None:
    """Connects, and reports a refused login, which the client would retry until its timeout."""
    manager = client._manager
    connect = manager.get_connection
    failures: list[Exception] = []
    servers = manager.cluster.bootstrap_brokers()
    tried: list[Any] = []

    def promising() -> list[Any]:
        """Avoids servers that were silent, since the client spends all its time on its pick."""
        others = [server for server in servers if (server.host, server.port) not in _silent_servers]
        tried.append(random.choice(others or servers))
        return tried[-1:]

    def watched(*arguments: Any, **keywords: Any) -> Any:
        connection = connect(*arguments, **keywords)
        connection.close_future.add_errback(failures.append)
        return connection

    manager.get_connection, manager.cluster.bootstrap_brokers = watched, promising
    done, diagnosed = manager.bootstrap_async(timeout_ms), False
    # A TLS handshake has no timeout of its own, so the rounds are counted.
    for _ in range(int(timeout_ms / 50) + 1):
        client.poll(timeout_ms=50, future=done)
        if done.is_done:
            break
        for failure in failures:
            if code_of(failure) == LOGIN_REFUSED:
                said = str(failure.args[0]).partition(": ")[2] if failure.args else None
                raise fault("connect to Kafka", LOGIN_REFUSED, "", said)
        if failures and not diagnosed:
            diagnose(settings)
            diagnosed = True
    manager.get_connection = connect
    del manager.cluster.bootstrap_brokers
    last = {(server.host, server.port) for server in tried[-1:]}
    if not done.succeeded():
        _silent_servers.update(last)
        raise unreachable(settings)
    _silent_servers.difference_update(last)


def _common(settings: KafkaSettings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap_servers": list(settings.bootstrap_servers),
        "client_id": tuning.CLIENT_ID,
        "bootstrap_timeout_ms": tuning.REQUEST_SECONDS * 1000,
        "request_timeout_ms": int(tuning.REQUEST_SECONDS * 1000),
        "retry_backoff_ms": tuning.RETRY_BACKOFF_MS,
        "reconnect_backoff_max_ms": tuning.RECONNECT_BACKOFF_MAX_MS,
        "metrics_enabled": False,
        "security_protocol": settings.security_protocol,
    }
    if settings.uses_tls:
        config["ssl_context"] = _tls_context(settings)
    if settings.uses_sasl:
        config["sasl_mechanism"] = settings.wire_mechanism
    if settings.uses_tokens:
        config["sasl_oauth_token_provider"] = _TokenProvider(settings)
    elif settings.uses_sasl:
        config["sasl_plain_username"] = settings.sasl_username
        config["sasl_plain_password"] = settings.read_sasl_password()
    if settings.embedded:
        config |= {"api_version": (2, 3), "check_crcs": False}
    return config


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    chosen = options(settings)
    files = {name: chosen[option] for option, name in _TLS_SETTINGS.items() if option in chosen}
    if password := settings.options.get("ssl.password"):
        files |= {"ssl_key_password": password, "ssl_key_password_file": None}
    context = tls_context(settings.model_copy(update=files))
    context.check_hostname = chosen.get("ssl_check_hostname", True)
    if revoked := chosen.get("ssl_crlfile"):
        try:
            context.load_verify_locations(revoked)
        except OSError as error:
            raise InputError(
                f"setting kafka.options.ssl.crlfile: cannot read it as PEM: {error.strerror}"
            ) from None
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    return context
