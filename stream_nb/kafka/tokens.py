"""Bearer tokens for SASL OAUTHBEARER, the same for both clients: from OIDC, or signed for MSK."""

import base64
import http.client
import logging
import ssl
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from stream_nb.errors import InputError, StreamNBError, Unavailable, printable, quoted
from stream_nb.kafka import tuning
from stream_nb.kafka.deadlines import within
from stream_nb.settings.kafka import KafkaSettings

log = logging.getLogger(__name__)

_MAX_ANSWER_BYTES = 2**20
_BUSY = (408, 429)


class Token(NamedTuple):
    value: str
    expiry: float  # epoch seconds


class _Grant(msgspec.Struct):
    # Both clients put the token into a message whose parts are split by a control character.
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0, lt=1e9)] = 300  # OAuth 2 lets it be left out.


class _Refusal(msgspec.Struct):
    error: str


class _LoginRefused(InputError):
    pass


class Tokens:
    """Gets the first token at once, so that a refusal reaches the caller and not an I/O thread."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token: Token
        self._renewal: float
        self._renew()

    def current(self) -> Token:
        """Returns the token, renewed at half its life. If that fails, the old one lasts on."""
        with self._lock:
            if time.time() >= self._renewal:
                try:
                    self._renew()
                except StreamNBError as error:
                    log.warning("the token for Kafka was not renewed: %s", error)
                    if time.time() >= self._token.expiry:
                        raise
                    self._renewal = (time.time() + self._token.expiry) / 2
            return self._token

    def _renew(self) -> None:
        obtain = _from_aws if self._settings.sasl_mechanism == "AWS_MSK_IAM" else _from_oidc
        seconds = tuning.REQUEST_SECONDS + 1
        self._token = within(seconds, "get a token for Kafka", lambda: obtain(self._settings))
        self._renewal = (time.time() + self._token.expiry) / 2


def _from_oidc(settings: KafkaSettings) -> Token:
    """Asks for a token by OAuth 2's client credentials grant."""
    parts = settings.sasl_username or "", settings.read_sasl_password() or ""
    encoded, plain = ":".join(map(urllib.parse.quote_plus, parts)), ":".join(parts)
    try:
        return _granted(settings, encoded)
    except _LoginRefused:
        if encoded == plain:
            raise
    # RFC 6749 has both parts form-encoded, but some providers do not decode them.
    return _granted(settings, plain)


def _granted(settings: KafkaSettings, login: str) -> Token:
    url, asked = settings.sasl_oauth_token_url or "", time.time()
    doing = f"cannot get a token from {printable(url)}"
    form = {"grant_type": "client_credentials"}
    if settings.sasl_oauth_scope:
        form["scope"] = settings.sasl_oauth_scope
    request = urllib.request.Request(url, urllib.parse.urlencode(form).encode())
    basic = base64.b64encode(login.encode()).decode()
    # Unredirected, so that the secret goes to this address and no other.
    request.add_unredirected_header("Authorization", f"Basic {basic}")
    request.add_header("Accept", "application/json")
    try:
        with urllib.request.urlopen(
            request, timeout=tuning.REQUEST_SECONDS, context=_trust(settings)
        ) as answer:
            body = answer.read(_MAX_ANSWER_BYTES)
        grant = msgspec.json.decode(body, type=_Grant, strict=False)
    except urllib.error.HTTPError as error:
        with error:
            raise _http_fault(doing, error) from None
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise InputError(
                f"{doing}: its certificate is not trusted ({cause.verify_message}); "
                "add its authority's certificate to kafka.ssl_ca_file"
            ) from None
        raise Unavailable(f"{doing}: {printable(str(cause))}") from None
    except (msgspec.DecodeError, UnicodeError):
        raise InputError(
            f"{doing}: the answer holds no access token; check kafka.sasl_oauth_token_url"
        ) from None
    return Token(grant.access_token, asked + grant.expires_in)


def _trust(settings: KafkaSettings) -> ssl.SSLContext:
    """Trusts both the system's authorities and the brokers', which are often different."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.ssl_ca_file:
        context.load_verify_locations(settings.ssl_ca_file)
    return context


def _http_fault(doing: str, error: urllib.error.HTTPError) -> StreamNBError:
    said = f"HTTP {error.code}"
    # Only the error's code is quoted. Its description may repeat what was sent.
    with suppress(msgspec.DecodeError, UnicodeError, OSError, http.client.HTTPException):
        refusal = msgspec.json.decode(error.read(_MAX_ANSWER_BYTES), type=_Refusal)
        said += f", {quoted(refusal.error)}"
    if error.code >= 500 or error.code in _BUSY:
        return Unavailable(f"{doing}: {said}")
    if error.code in (400, 401, 403):
        return _LoginRefused(
            f"{doing}: it refused the login ({said}); check kafka.sasl_username, the password and "
            "kafka.sasl_oauth_scope"
        )
    return InputError(f"{doing}: {said}; check kafka.sasl_oauth_token_url")


def _from_aws(settings: KafkaSettings) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer
        from botocore import exceptions as aws
    except ImportError:
        raise InputError(
            'kafka.sasl_mechanism AWS_MSK_IAM needs an extra: pip install "stream-nb[msk]"'
        ) from None
    # At DEBUG it logs signatures and session tokens.
    logging.getLogger("botocore").setLevel(logging.WARNING)
    doing = "cannot sign in to MSK"
    try:
        value, expiry_ms = signer.generate_auth_token(settings.aws_region)
    except (AttributeError, ValueError):  # How the signer fails when it finds no credentials.
        raise InputError(
            f"{doing}: no AWS credentials were found; give the worker a role, or set AWS_PROFILE, "
            "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ) from None
    except (aws.ConnectionError, aws.HTTPClientError, aws.CredentialRetrievalError) as error:
        raise Unavailable(f"{doing}: {printable(str(error))}") from None
    except (aws.BotoCoreError, aws.ClientError, OSError) as error:
        raise InputError(f"{doing}: {printable(str(error))}; check the AWS credentials") from None
    return Token(value, expiry_ms / 1000)
