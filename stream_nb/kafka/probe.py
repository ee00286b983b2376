"""Asks a broker what the clients do not tell: why it will not connect, and whether it can fence."""

import socket
import ssl
import struct
from contextlib import suppress

from stream_nb.errors import InputError, printable
from stream_nb.kafka.faults import TOO_OLD, fault, unreachable
from stream_nb.kafka.tuning import CLIENT_ID
from stream_nb.settings.kafka import KafkaSettings

_SECONDS = 2
_API_VERSIONS, _SASL_HANDSHAKE = (18, 0), (17, 1)  # key and version
# By key: the first TxnOffsetCommit with a generation, and OffsetFetch that awaits a transaction.
_FENCING_VERSIONS = {28: 3, 9: 7}
_MECHANISM_UNKNOWN, _NO_SASL_HERE = 33, 34
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a host name and for an IP address


def tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
    except OSError as error:
        raise InputError(
            f"setting kafka.ssl_ca_file: cannot read PEM certificates from "
            f"{printable(str(settings.ssl_ca_file))}: {error.strerror}"
        ) from None
    # Python 3.13 turns this on, and would refuse private authorities that librdkafka accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.ssl_cert_file:
        # With no password at all, OpenSSL would ask for one on the terminal.
        password = settings.read_key_password() or ""
        try:
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
        except OSError as error:
            raise InputError(
                "cannot load kafka.ssl_cert_file and kafka.ssl_key_file: they must be a matching "
                f"pair of PEM files, with the right kafka.ssl_key_password ({error.strerror})"
            ) from None
    return context


def diagnose(settings: KafkaSettings) -> None:
    """Raises InputError for a fault in the settings, or Unavailable if nothing listens."""
    if _connects_otherwise(settings):
        return
    cause = "no answer"
    for server in settings.bootstrap_servers[:3]:
        try:
            _open(server).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            continue
        if mistake := _mistake(server, settings):
            raise InputError(f"cannot connect to Kafka at {server}: {mistake}")
        return
    if len(settings.bootstrap_servers) <= 3:
        raise unreachable(settings, cause)


def require_fencing(settings: KafkaSettings) -> None:
    """Refuses a broker too old to fence, on which either client would commit for a zombie."""
    if settings.embedded or _connects_otherwise(settings):
        return
    context = tls_context(settings) if settings.uses_tls else None
    for server in settings.bootstrap_servers:
        try:
            with _open(server, context) as connection:
                answer = _ask(connection, _API_VERSIONS)
            newest = {key: last for key, _, last in struct.iter_unpack(">hhh", answer[6:])}
        except (OSError, UnicodeError, struct.error):
            continue
        if any(newest.get(key, -1) < needed for key, needed in _FENCING_VERSIONS.items()):
            raise fault(f"work exactly once on {server}", TOO_OLD, "")
        return
    raise unreachable(settings)


def _connects_otherwise(settings: KafkaSettings) -> bool:
    """Whether the client has options for its connections that this probe does not know."""
    prefixes = "ssl.", "enable.ssl.", "proxy.", "socks5."
    return any(name.startswith(prefixes) for name in settings.options)


def _mistake(server: str, settings: KafkaSettings) -> str | None:
    context = tls_context(settings) if settings.uses_tls else None
    try:
        with _open(server, context) as connection:
            _ask(connection, _API_VERSIONS)
            with suppress(OSError):
                return _sasl_mistake(connection, settings)
            return None
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _NAME_MISMATCHES:
            return (
                "the broker's certificate is for another host name; "
                "use that name in kafka.bootstrap_servers"
            )
        return (
            f"the broker's certificate is not trusted ({error.verify_message}); "
            "give its authority's certificate in kafka.ssl_ca_file"
        )
    except TimeoutError:
        return None
    except OSError as error:
        if context is None:
            return _switch("expects TLS", "SSL or SASL_SSL") if _speaks_tls(server) else None
        if _speaks_plainly(server):
            return _switch("does not use TLS", "PLAINTEXT or SASL_PLAINTEXT")
        if any(word in str(error) for word in ("CERTIFICATE", "UNKNOWN_CA")):
            return (
                "the broker wants a client certificate that it trusts; "
                "check kafka.ssl_cert_file and kafka.ssl_key_file"
            )
        return None


def _sasl_mistake(connection: socket.socket, settings: KafkaSettings) -> str | None:
    if "sasl.mechanism" in settings.options:
        return None
    answer = _ask(connection, _SASL_HANDSHAKE, _string(settings.wire_mechanism))
    code = int.from_bytes(answer[:2])
    if code == _NO_SASL_HERE and settings.uses_sasl:
        return _switch("does not use SASL", "SSL" if settings.uses_tls else "PLAINTEXT")
    if code in (0, _MECHANISM_UNKNOWN) and not settings.uses_sasl:
        return _switch(
            "expects a SASL login", "SASL_SSL" if settings.uses_tls else "SASL_PLAINTEXT"
        )
    if code == _MECHANISM_UNKNOWN:
        offered, rest = [], answer[6:]
        while rest:
            end = 2 + int.from_bytes(rest[:2])
            offered.append(printable(rest[2:end].decode(errors="replace")))
            rest = rest[end:]
        return (
            f"the broker does not offer {settings.sasl_mechanism}; "
            f"set kafka.sasl_mechanism to one of {', '.join(offered)}"
        )
    return None


def _switch(fact: str, protocols: str) -> str:
    return f"this port {fact}; set kafka.security_protocol to {protocols}"


def _speaks_plainly(server: str) -> bool:
    with suppress(OSError), _open(server) as connection:
        return bool(_ask(connection, _API_VERSIONS))
    return False


def _speaks_tls(server: str) -> bool:
    try:
        _open(server, ssl.create_default_context()).close()
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True


def _open(server: str, context: ssl.SSLContext | None = None) -> socket.socket:
    host, _, port = server.rpartition(":")
    host = host.strip("[]")
    connection = socket.create_connection((host, int(port)), _SECONDS)
    return context.wrap_socket(connection, server_hostname=host) if context else connection


def _ask(connection: socket.socket, api: tuple[int, int], body: bytes = b"") -> bytes:
    request = struct.pack(">hhi", *api, 1) + _string(CLIENT_ID) + body
    # A broker that refuses our certificate says so and hangs up. Reading still gives the reason.
    with suppress(OSError):
        connection.sendall(len(request).to_bytes(4) + request)
    with connection.makefile("rb") as stream:
        size = int.from_bytes(stream.read(4))
        if not 4 < size < 2**16:
            raise ConnectionError("the answer is not Kafka's")
        return stream.read(size)[4:]


def _string(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()
