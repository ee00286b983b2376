"""Asks a Schema Registry for schemas.

A record is rejected only for what it is. Whatever is wrong with the registry is raised, so that the
caller waits and no good record is lost.
"""

import re
from contextlib import suppress
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

import msgspec

from stream_nb.errors import InputError, StreamNBError, Unavailable, printable
from stream_nb.settings.registry import RegistrySettings

SchemaId = int | UUID

# No such subject, version or schema. Apicurio may give any of them for an unknown id.
_NOT_FOUND = (40401, 40402, 40403)
_NOT_OFFERED = (403, 404, 405, 501)
_CONTEXT = re.compile(r":\.[^:]*:")  # as in the subject ":.staging:orders-value"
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


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Schema(msgspec.Struct, rename={"text": "schema", "kind": "schemaType"}):
    text: Annotated[str, msgspec.Meta(min_length=1)]
    kind: str | None = None
    subject: str | None = None
    references: list[_Reference] | None = None


class _Place(msgspec.Struct):
    context: str


class Lookups:
    def __init__(self, settings: RegistrySettings) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient

            # The client's own methods drop a schema's subject, and cache without a bound.
            self._rest = SchemaRegistryClient(_client_config(settings))._rest_client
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
        if isinstance(schema_id, UUID):
            schema, context = self._by_guid(schema_id)
        else:
            schema, context = self._by_id(schema_id, subject)
        found: dict[str, str] = {}
        self._follow(schema, context, found, set())
        sources = [*(Source(*pair) for pair in found.items()), Source("", schema.text)]
        return schema.kind or "AVRO", sources

    def _by_id(self, number: int, subject: str | None) -> tuple[_Schema, str]:
        """Returns the schema, and the context of its references as a prefix for their subjects."""
        if number > _LARGEST_ID:  # Ids are signed, and a larger one gets a plain 404.
            raise UnknownSchema
        path, query = f"schemas/ids/{number}", {"subject": subject} if subject else {}
        try:
            schema = self._ask(path, query, _Schema, (403, 404) if subject else ())
        except UnknownSchema:
            # Each context of a registry has its own ids, and the subject tells the context. But
            # a producer may name its subjects in another way than after the topic.
            if subject:
                return self._by_id(number, None)
            raise
        owners = [schema.subject] if schema.subject else []
        if schema.references and not owners:  # An older registry must be asked for the subject.
            with suppress(UnknownSchema):
                query |= {"deleted": "true"}
                owners = self._ask(f"{path}/subjects", query, list[str], _NOT_OFFERED)
        return schema, _context_of(owners[0]) if owners else ""

    def _by_guid(self, guid: UUID) -> tuple[_Schema, str]:
        path, places = f"schemas/guids/{guid}", []
        try:
            schema = self._ask(path, {}, _Schema, (404,))
        except UnknownSchema:
            # An older registry has no such route. This tells its 404 from that of a wrong address.
            self._by_id(_LARGEST_ID, None)
            raise
        if schema.references:
            with suppress(UnknownSchema):
                places = self._ask(f"{path}/ids", {}, list[_Place], _NOT_OFFERED)
        context = min((place.context for place in places), default=".")
        return schema, _context_of(schema.subject or "") if context == "." else f":{context}:"

    def _follow(self, schema: _Schema, context: str, found: dict[str, str], seen: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MAX_REFERENCES:
                raise BadSchema(f"refers to more than {_MAX_REFERENCES} others")
            # A subject that names no context is in that of the schema that refers to it.
            subject = ("" if _context_of(reference.subject) else context) + reference.subject
            referred = self._version(subject, reference.version)
            self._follow(referred, _context_of(subject), found, seen)
            found[reference.name] = referred.text

    def _version(self, subject: str, version: int) -> Any:
        path = f"subjects/{quote(subject, safe='')}/versions/{version}"
        try:
            return self._ask(path, {"deleted": "true"}, _Schema)
        except UnknownSchema:  # A registry keeps what is referred to, so this replica lags.
            raise Unavailable(f"{self._where} lacks a schema that another refers to") from None

    def _ask(
        self, path: str, query: dict[str, str], shape: Any, unknown_if: tuple[int, ...] = ()
    ) -> Any:
        try:
            answer = self._rest.get(path, query or None)
        except Exception as error:
            # A proxy or a wrong path gives 404 too, but without the registry's own code.
            is_missing = _status(error) == 404 and getattr(error, "error_code", 0) in _NOT_FOUND
            if is_missing or _status(error) in unknown_if:
                raise UnknownSchema from None
            raise self._fault(error) from None
        try:
            return msgspec.convert(answer, shape, strict=False)
        except msgspec.ValidationError:
            fact = f"{self._where} answered without a schema"
            raise Unavailable(f"{fact}; check registry.url") from None

    def _fault(self, error: Exception) -> StreamNBError:
        status = _status(error)
        if status in (401, 403):
            return InputError(
                f"{self._where} refused access (HTTP {status}); "
                "check registry.username, the password and the user's rights"
            )
        if status:
            cure = "; check registry.url" if status == 404 else ""
            if cure and "/ccompat/v6" in self._where:
                cure += ", which for Apicurio 3 ends in /apis/ccompat/v7"
            return Unavailable(f"{self._where} answered with HTTP {status}{cure}")
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return InputError(
                f"{self._where} has a certificate that is not trusted, or is for another host; "
                "check registry.url and registry.ca_file"
            )
        return Unavailable(f"{self._where} gave no usable answer: {printable(str(error)[:200])}")


def _context_of(subject: str) -> str:
    return match[0] if (match := _CONTEXT.match(subject)) else ""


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
