"""Asks a Schema Registry for schemas.

A record is rejected only for what it is. Whatever is wrong with the registry is raised, so that the
caller waits and no good record is lost.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from stream_nb.errors import InputError, StreamNBError, Unavailable, printable
from stream_nb.settings.registry import RegistrySettings

SchemaId = int | UUID

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_SECONDS = 5
_LARGEST_ID = 2**31 - 1
_MAX_REFERENCES = 200


class BadSchema(Exception):
    """No record that names this schema can be read. The message goes on from "schema 7"."""


class UnknownSchema(BadSchema):
    pass


class Source(NamedTuple):
    name: str  # as the schemas that refer to it have it
    text: str


class Lookups:
    def __init__(self, settings: RegistrySettings) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient

            self._client = SchemaRegistryClient(_client_config(settings))
        except ImportError:
            raise missing_extra() from None
        except OSError as error:
            raise InputError(
                f"setting registry.ca_file: cannot read PEM certificates from "
                f"{printable(str(settings.ca_file))}: {error.strerror}"
            ) from None
        self._where = f"the schema registry at {printable(settings.url or '')}"

    def sources(self, schema_id: SchemaId, subject: str | None) -> tuple[str, list[Source]]:
        """Returns the schema's type, and its text after those of the schemas that it refers to."""
        try:
            schema = self._schema(schema_id, subject)
            found: dict[str, str] = {}
            self._follow(schema, found, set())
        finally:
            self._client.clear_caches()  # They have no bound, and would keep an empty answer.
        sources = [*(Source(*pair) for pair in found.items()), Source("", schema.schema_str)]
        return schema.schema_type or "AVRO", sources

    def _schema(self, schema_id: SchemaId, subject: str | None) -> Any:
        if isinstance(schema_id, UUID):
            return self._by_guid(schema_id)
        if schema_id > _LARGEST_ID:  # Ids are signed, and a larger one gets a plain 404.
            raise UnknownSchema
        if subject:
            # Each context of a registry has its own ids, and the subject tells the context. But
            # a producer may name its subjects in another way than after the topic.
            with suppress(UnknownSchema):
                return self._ask(lambda: self._client.get_schema(schema_id, subject), (403, 404))
        return self._ask(lambda: self._client.get_schema(schema_id))

    def _by_guid(self, guid: UUID) -> Any:
        try:
            return self._ask(lambda: self._client.get_schema_by_guid(str(guid)), (404,))
        except UnknownSchema:
            # An older registry has no such route. This tells its 404 from that of a wrong address.
            self._schema(_LARGEST_ID, None)
            raise

    def _follow(self, schema: Any, found: dict[str, str], seen: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MAX_REFERENCES:
                raise BadSchema(f"refers to more than {_MAX_REFERENCES} others")
            referred = self._version(reference.subject, reference.version)
            self._follow(referred, found, seen)
            found[reference.name] = referred.schema_str

    def _version(self, subject: str, version: int) -> Any:
        try:
            return self._ask(lambda: self._client.get_version(subject, version, True).schema)
        except UnknownSchema:  # A registry keeps what is referred to, so this replica lags.
            raise Unavailable(f"{self._where} lacks a schema that another refers to") from None

    def _ask(self, question: Callable[[], Any], unknown_if: tuple[int, ...] = ()) -> Any:
        try:
            schema = question()
        except Exception as error:
            # A proxy or a wrong path gives 404 too, but without the registry's own code.
            answer = _status(error), getattr(error, "error_code", 0)
            if answer == (404, _SCHEMA_NOT_FOUND) or _status(error) in unknown_if:
                raise UnknownSchema from None
            raise self._fault(error) from None
        if not schema.schema_str:
            raise Unavailable(f"{self._where} answered without a schema; check registry.url")
        return schema

    def _fault(self, error: Exception) -> StreamNBError:
        status = _status(error)
        if status in (401, 403):
            return InputError(
                f"{self._where} refused access (HTTP {status}); "
                "check registry.username, the password and the user's rights"
            )
        if status:
            cure = "; check registry.url" if status == 404 else ""
            return Unavailable(f"{self._where} answered with HTTP {status}{cure}")
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return InputError(
                f"{self._where} has a certificate that is not trusted, or is for another host; "
                "check registry.url and registry.ca_file"
            )
        return Unavailable(f"{self._where} gave no usable answer: {printable(str(error)[:200])}")


def _status(error: Exception) -> int:
    return getattr(error, "http_status_code", 0)


def missing_extra() -> InputError:
    return InputError(
        "registry.url is set, but support for Schema Registry is not installed; "
        'run: pip install "stream-nb[registry]"'
    )


def _client_config(settings: RegistrySettings) -> dict[str, object]:
    config: dict[str, object] = {"url": settings.url, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
    if settings.username:
        config["basic.auth.user.info"] = f"{settings.username}:{settings.read_password()}"
    if settings.ca_file:
        config["ssl.ca.location"] = str(settings.ca_file)
    return config
