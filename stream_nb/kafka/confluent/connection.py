"""How every librdkafka client is configured and opened, and how its errors are translated."""

import logging
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from stream_nb.errors import InputError, StreamNBError, printable
from stream_nb.kafka import tuning
from stream_nb.kafka.faults import LOGIN_REFUSED, OFFSET_OUT_OF_RANGE, client_log, fault
from stream_nb.kafka.probe import tls_context
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.tokens import Tokens
from stream_nb.settings.kafka import KafkaSettings

_PROTOCOL_CODES = {
    KafkaError._AUTO_OFFSET_RESET: OFFSET_OUT_OF_RANGE,
    KafkaError._LOG_TRUNCATION: OFFSET_OUT_OF_RANGE,
}


class _Demote:
    """Stands in for a logger. Without one, librdkafka writes to stderr."""

    def log(self, _level: int, message: str, *arguments: object) -> None:
        client_log.log(logging.DEBUG, message, *arguments)


QUIET = {"logger": _Demote()}


def refused_login(error: Any) -> bool:
    # librdkafka gives the same code when a broker goes down in the middle of a login. It then
    # names an error of its own, which starts with "Local:".
    text = error.str().lower()
    answered = "authentication failed" in text or "sasl authentication error" in text
    return error.code() == KafkaError._AUTHENTICATION and answered and "local:" not in text


def translate(doing: str, error: Any, said: str | None = None) -> StreamNBError:
    if refused_login(error):
        words = re.search(r"SASL authentication error: (.*) \(after \d+ms", error.str())
        return fault(doing, LOGIN_REFUSED, "", words[1] if words else None)
    return fault(doing, _PROTOCOL_CODES.get(error.code(), error.code()), error.str(), said)


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise translate(doing, error.args[0]) from error
    except SystemError as error:
        # The client runs further callbacks while a fatal error is pending, which Python objects to.
        cause: BaseException | None = error
        while cause and not isinstance(cause, KafkaException):
            cause = cause.__cause__ or cause.__context__
        if cause:
            raise translate(doing, cause.args[0]) from error
        raise fault(doing, None, "the client has failed, as when it is fenced") from error


def reporting_to(quota: Quota) -> dict[str, Any]:
    return {"throttle_cb": lambda event: quota.throttled(event.throttle_time)}


def open_client(kind: Any, settings: KafkaSettings, particular: dict[str, Any]) -> Any:
    options = tuning.user_options(settings)
    try:
        return kind(_common(settings) | particular | options)
    except (KafkaException, TypeError, ValueError) as error:
        if isinstance(error, StreamNBError):
            raise
        text = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        for value in options.values():
            text = text.replace(f'"{value}"', "given")
        raise InputError(f"setting kafka.options: {printable(text)}") from None


def _common(settings: KafkaSettings) -> dict[str, Any]:
    config: dict[str, Any] = {
        **QUIET,
        "bootstrap.servers": ",".join(settings.bootstrap_servers),
        "client.id": tuning.CLIENT_ID,
        "allow.auto.create.topics": settings.embedded,
        "retry.backoff.ms": tuning.RETRY_BACKOFF_MS,
        "reconnect.backoff.max.ms": tuning.RECONNECT_BACKOFF_MAX_MS,
        "topic.metadata.refresh.interval.ms": tuning.METADATA_AGE_MS,
        "metadata.max.age.ms": 900_000,
        "socket.nagle.disable": True,
        "enable.metrics.push": False,
        "security.protocol": settings.security_protocol,
    }
    if settings.uses_tls:
        tls_context(settings)  # For its clearer complaints about the files.
        # The wheel's own OpenSSL does not know where this system keeps its authorities.
        authorities = settings.ssl_ca_file or ssl.get_default_verify_paths().cafile
        config["ssl.ca.location"] = authorities
        config["ssl.certificate.location"] = settings.ssl_cert_file
        config["ssl.key.location"] = settings.ssl_key_file or settings.ssl_cert_file
        config["ssl.key.password"] = settings.read_key_password()
    if settings.uses_sasl:
        config["sasl.mechanism"] = settings.wire_mechanism
    if settings.uses_tokens:
        tokens, extensions = Tokens(settings), settings.oauth_extensions
        config["oauth_cb"] = lambda _: (*tokens.current(), tuning.CLIENT_ID, extensions)
    elif settings.uses_sasl:
        config["sasl.username"] = settings.sasl_username
        config["sasl.password"] = settings.read_sasl_password()
    return {name: value for name, value in config.items() if value is not None}
