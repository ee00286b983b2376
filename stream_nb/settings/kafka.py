"""Where the cluster is, which topics to use, and how to be let in."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from stream_nb.errors import quoted
from stream_nb.settings.base import Names, Section
from stream_nb.settings.secrets import not_both, read_secret

_ADDRESS = re.compile(r"(?:\w+://)?(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?", re.ASCII)
_WEB_ADDRESS = re.compile(r"https?://(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?(/[!-~]*)?", re.ASCII)
_EXTENSION = re.compile(r"(?!auth=)[A-Za-z]+=[!-~]+")  # by RFC 7628
_MSK_SERVER = re.compile(r".+\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?:\d+")
# The settings that belong to one mechanism, by the start of their names.
_MECHANISM_OF = {"sasl_oauth": "OAUTHBEARER", "sasl_aws": "AWS_MSK_IAM"}


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError(
            f"{quoted(name)} cannot name a topic: use up to 249 letters, digits, '.', '_' and '-'"
        )
    return name


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        name = prefix + key.lower().replace("_", ".")
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, str(value).lower() if isinstance(value, bool) else value


Topic = Annotated[str, AfterValidator(_topic)]


class KafkaSettings(Section):
    embedded: ClassVar[bool] = False

    bootstrap_servers: Names = Field(("localhost:9092",), min_length=1)
    """Brokers to connect to first."""
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    """The Kafka library. confluent is faster."""
    group: str = Field("stream-nb", min_length=1)
    """The consumer group. It also names the state topics."""
    input: Names = Field(("events",), min_length=1)
    """Topics with events and labels."""
    output: Topic = "predictions"
    """The topic for predictions."""
    dead_letters: Topic = "dead-letters"
    """The topic for bad records."""
    state: Topic | None = None
    """The changelog's topic, and the prefix of its others. Unset: `GROUP-state`."""
    create_topics: bool = True
    """Create missing topics, and grow the state topics with the input."""
    replication_factor: int | None = Field(
        None,
        ge=1,
        lt=2**15,
    )
    """Replicas of created topics. Unset: the input's."""
    session_timeout_ms: int = Field(10_000, ge=1000, le=900_000)
    """How long a silent worker keeps its partitions."""

    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(_upper)
    ] = "PLAINTEXT"
    """How to connect."""
    ssl_ca_file: Path | None = None
    """Certificates to trust. Unset: the system's."""
    ssl_cert_file: Path | None = None
    """The worker's certificate, as PEM."""
    ssl_key_file: Path | None = None
    """Its key, if that is in another file."""
    ssl_key_password: SecretStr | None = None
    """For an encrypted key."""
    ssl_key_password_file: Path | None = None
    """A file with that password."""
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"],
        BeforeValidator(_upper),
    ] = "PLAIN"
    """How to log in."""
    sasl_username: str | None = None
    """The user, or the OAuth client id."""
    sasl_password: SecretStr | None = None
    """The password, or the OAuth client secret."""
    sasl_password_file: Path | None = None
    """A file with that password."""
    sasl_oauth_token_url: str | None = None
    """The identity provider's token endpoint."""
    sasl_oauth_scope: str | None = None
    """Scopes to ask for, with spaces between."""
    sasl_oauth_extensions: Names = ()
    """`name=value` pairs to give the broker at login."""
    sasl_aws_region: str | None = Field(
        None,
        pattern=r"^[a-z0-9-]+$",
    )
    """The MSK region. Unset: read from the server's name."""
    # Any of them may be a secret.
    options: dict[str, SecretStr] = Field(default_factory=dict)
    """Further client options, by dotted name."""

    @field_validator("bootstrap_servers")
    @classmethod
    def _hosts_and_ports(cls, servers: tuple[str, ...]) -> tuple[str, ...]:
        matches = [_ADDRESS.fullmatch(server) for server in servers]
        if not all(match and 0 < int(match[2] or 9092) < 2**16 for match in matches):
            raise ValueError('expected host:port, or several with commas, as in "kafka:9092"')
        return tuple(f"{match[1]}:{match[2] or 9092}" for match in matches if match)

    @field_validator("input")
    @classmethod
    def _topics(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(_topic, names)))

    @field_validator("sasl_oauth_token_url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        if url is not None and not _WEB_ADDRESS.fullmatch(url):
            raise ValueError(
                'expected an address with no password in it, as in "https://login.example.org/token"'
            )
        return url

    @field_validator("sasl_oauth_extensions")
    @classmethod
    def _pairs(cls, pairs: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_EXTENSION.fullmatch, pairs)):
            raise ValueError('expected name=value, or several with commas, as in "pool=a,zone=b"')
        return pairs

    @field_validator("options", mode="before")
    @classmethod
    def _flat(cls, table: object) -> object:
        return dict(_flattened(table)) if isinstance(table, Mapping) else table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        try:
            _topic(self.model_topic)
        except ValueError as error:
            raise ValueError(f"{error}; change the group, or name a topic in state") from None
        not_both(self, "ssl_key_password")
        not_both(self, "sasl_password")
        # Otherwise someone who gave a certificate would talk in the clear and not know it.
        for prefix, used in (("ssl", self.uses_tls), ("sasl", self.uses_sasl)):
            for name, field in type(self).model_fields.items():
                if not used and name.startswith(prefix) and getattr(self, name) != field.default:
                    raise ValueError(
                        f"{name} has no effect while security_protocol is "
                        f"{self.security_protocol}; choose one with {prefix.upper()} in its name"
                    )
        if self.ssl_key_file and not self.ssl_cert_file:
            raise ValueError("ssl_key_file needs ssl_cert_file")
        if self.uses_sasl:
            self._check_login()
        return self

    def _check_login(self) -> None:
        mechanism = self.sasl_mechanism
        for prefix, owner in _MECHANISM_OF.items():
            for name in type(self).model_fields:
                if name.startswith(prefix) and getattr(self, name) and mechanism != owner:
                    raise ValueError(f"{name} has no effect unless sasl_mechanism is {owner}")
        login = self.sasl_username, self.sasl_password or self.sasl_password_file
        if mechanism == "AWS_MSK_IAM":
            if any(login):
                raise ValueError("AWS_MSK_IAM uses AWS's credentials, and no username or password")
            if not self.aws_region:
                raise ValueError("AWS_MSK_IAM needs sasl_aws_region, as no server's name shows it")
        elif mechanism == "OAUTHBEARER":
            if not (all(login) and self.sasl_oauth_token_url):
                raise ValueError(
                    "OAUTHBEARER needs sasl_oauth_token_url, the client's id in sasl_username, and "
                    "its secret in sasl_password or sasl_password_file"
                )
        elif not all(login) and "sasl.mechanism" not in self.options:
            raise ValueError("SASL needs sasl_username, and sasl_password or sasl_password_file")

    @property
    def state_topic(self) -> str:
        return self.state or f"{self.group}-state"

    @property
    def model_topic(self) -> str:
        return f"{self.state_topic}-model"

    @property
    def store_topics(self) -> tuple[str, str]:
        """The changelogs of the events that wait, and of those that have been labelled."""
        return f"{self.state_topic}-waiting", f"{self.state_topic}-labelled"

    @property
    def repartition_topic(self) -> str:
        return f"{self.state_topic}-repartition"

    @property
    def partitioned_state_topics(self) -> tuple[str, ...]:
        """The state topics that have a partition for each of the input's."""
        return self.state_topic, *self.store_topics, self.repartition_topic

    @property
    def state_topics(self) -> tuple[str, ...]:
        return self.model_topic, *self.partitioned_state_topics

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def uses_tokens(self) -> bool:
        return self.sasl_mechanism in _MECHANISM_OF.values()

    @property
    def wire_mechanism(self) -> str:
        """MSK takes an IAM signature as a bearer token."""
        return "OAUTHBEARER" if self.uses_tokens else self.sasl_mechanism

    @property
    def oauth_extensions(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self.sasl_oauth_extensions)

    @property
    def aws_region(self) -> str | None:
        named = _MSK_SERVER.fullmatch(self.bootstrap_servers[0])
        return self.sasl_aws_region or (named[1] if named else None)

    def read_key_password(self) -> str | None:
        return read_secret(self.ssl_key_password, self.ssl_key_password_file)

    def read_sasl_password(self) -> str | None:
        return read_secret(self.sasl_password, self.sasl_password_file)
