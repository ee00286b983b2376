"""An input's schema: finds an event's parts in a record, and checks each of them."""

import unicodedata
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from stream_nb.errors import BadEvent, quoted
from stream_nb.events.envelopes import OPENERS, WrongEnvelope
from stream_nb.events.formats.connect import UNCHANGED, marked, payload_of
from stream_nb.events.formats.defaults import Default, WithDefaults, settled
from stream_nb.events.formats.deserializer import Deserializer, key_text
from stream_nb.events.formats.json import embedded
from stream_nb.events.inputs import has_senders, role_of, schema_of, section_of
from stream_nb.events.paths import Body, by_path, find, take
from stream_nb.events.senders import Sender
from stream_nb.events.time import DAY, DAY_OR_MONTH, AmbiguousCell, Times
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import Scalar, flattened, spelled
from stream_nb.records import LAST_TIME, Record
from stream_nb.settings import Settings
from stream_nb.tenancy import MAX_TENANT_BYTES, prefix, scoped

MAX_ID = 1024
MAX_LABEL = 256
LABEL_SOURCE = "label_source"  # says who gave a label, unless the settings name another field

_MAX_KNOWN_LABELS, _MAX_KNOWN_TENANTS = 1000, 100_000
_ABSENT = object()
_NESTED = frozenset({list, dict})
_AVRO_TYPES = {"string", "boolean", "int", "long", "float", "double"}


class Parts(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """What a record says, unchecked but for an id that is text.

    It is also the usual event's own shape, with the default keys and flat features, so msgspec
    can parse such a record straight into it.
    """

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID)] | int | None = None
    label: Scalar = None
    time: Scalar = None
    features: dict[str, Scalar] | None = None
    retract: bool | None = None
    explain: bool | None = None


class FoundParts(Parts):
    """The parts of a record of any other shape."""

    features: Any = None
    source: Any = None
    tenant: Any = None
    flat: bool = False  # it has no `features` object, so its other fields stand in
    sender: Sender | None = None


_parse_usual = msgspec.json.Decoder(Parts).decode


class Schema:
    def __init__(
        self, settings: Settings, name: str, deserializer: Deserializer, warn: Callable[[str], None]
    ) -> None:
        self.keys = keys = schema_of(settings, name)
        self.section = section_of(settings, name)
        self.only_labels = role_of(settings, name) == "labels"
        self.known_labels: dict[Scalar, str] = {}  # as written, and as learned
        self.times = Times(settings.source.time_format, unit=keys.time_unit)
        self.has_senders = has_senders(settings)
        self._sender: Sender | None = None  # of the latest record; sure, if the id is its own
        self._deserializer = deserializer
        self._warn = warn
        self._ignores = Converter(settings.features).ignores
        self.max_bytes = int(keys.max_bytes)
        self._open = OPENERS.get(keys.envelope)
        self._paths = keys.id, keys.label, keys.time, keys.label_source or None
        self.paths = tuple(filter(None, (*self._paths, keys.tenant)))
        self.has_tenants = settings.tenant_path is not None
        self.known_tenants: dict[object, tuple[str, bytes]] = {}  # what ids and features begin with
        self.parse_usual = _parser(keys.tenant)
        self._may_be_usual = self._paths == ("id", "label", "time", None) and not self._open
        self._may_be_usual &= "." not in (keys.tenant or "")
        # Records are much alike, so each tells whether `parse_usual` is worth a try on the next.
        self.usual = self._may_be_usual
        nested = any("." in path for path in self.paths)
        self._take: Callable[[Body, str, None], Any] = take if nested else dict.pop

    def parts(self, record: Record) -> FoundParts | None:
        """None for a tombstone."""
        body = self.body(record)
        if body is None:
            return None
        take, (id_path, label_path, time_path, source_path) = self._take, self._paths
        key = self.id(take(body, id_path, None), record)
        parts = FoundParts(key, take(body, label_path, None), take(body, time_path, None))
        if source_path:
            parts.source = take(body, source_path, None)
        elif LABEL_SOURCE in body and (parts.label is not None or body.get("retract")):
            parts.source = body.pop(LABEL_SOURCE)
        if self.keys.tenant:
            parts.tenant = self._tenant_in(body)
        features = body.pop("features", None)
        if "retract" in body or "explain" in body:
            parts.explain, parts.retract = _switch(body, "explain"), _switch(body, "retract")
        self.usual = self._may_be_usual and not body and parts.source is None
        if (sender := self._sender) and (parts.label is not None or parts.retract):
            parts.sender = Sender(sender.name, False)
        if parts.retract or self.only_labels:
            return parts
        if features is None:
            parts.features, parts.flat = flattened(body) or None, True
        elif type(features) is dict:
            parts.features = flattened(features)
        else:
            raise BadEvent("bad_event", '"features" must be an object of names and values')
        if sender and sender.is_sure and parts.features:
            parts.sender, parts.flat = sender, False
        return parts

    def body(self, record: Record) -> Body | None:
        """Deserialized, and out of its envelope. The caller may change the outermost object."""
        if len(record.value) > self.max_bytes:
            limit = f"{self.section}.max_bytes ({self.max_bytes:,})"
            raise BadEvent("too_large", f"the record has {len(record.value):,} bytes, over {limit}")
        body = self._deserializer.value(record)
        if type(body) is WithDefaults:
            body = self._opened(_object(body.body), record)
            body = body and self._settled(body)
        elif self._open or type(body) is not dict:
            body = self._opened(_object(body), record)
        return body and self._by_its_marks(body)

    def _by_its_marks(self, row: Body) -> Body | None:
        """Heeds the marks that other tools leave in a row. None means that it is no event."""
        if "_task_hash" in row and row.get("answer") in ("reject", "ignore"):
            if row["answer"] == "reject" and self.keys.label == "answer":
                return row
            self._warn(
                'skipped the tasks whose "answer" in Prodigy is "reject" or "ignore"; '
                f'to learn accepted against rejected, set {self.section}.label = "answer"'
            )
            return None
        if "__deleted" in row or "__op" in row:
            if row.get("__deleted") in (True, "true") or row.get("__op") in ("d", "t"):
                return None
        elif _NESTED.isdisjoint(map(type, row.values())):
            return row
        return {name: marked(value) for name, value in row.items()}

    def _opened(self, body: Body | None, record: Record) -> Body | None:
        if self._open is None or body is None:
            return body
        try:
            data, attributes = self._open(body, record.headers)
        except WrongEnvelope as expected:
            cure = f"see {self.section}.envelope"
            raise BadEvent("bad_event", f"the record is not {expected}; {cure}") from None
        data = _object(data)
        return None if data is None else self._completed(dict(data), attributes)

    def _completed(self, data: Body, attributes: Body) -> Body:
        """A part that the data lacks may be in its envelope, of which nothing is a feature."""
        if (self.keys.envelope, self.keys.id) == ("cloudevents", "id"):
            name = _text(attributes.get("source") or "", "bad_event", "source", MAX_ID)
            self._sender = Sender(name, "id" not in data) if name else None
        for path in self.paths:
            lacking = find(data, path, _ABSENT) is _ABSENT
            if lacking and (value := find(attributes, path)) is not None:
                data[path] = value
        if find(data, self.keys.time) in (None, "") and attributes.get("time") is not None:
            take(data, self.keys.time)
            data[self.keys.time] = attributes["time"]
        return data

    def _settled(self, body: Body) -> Body:
        """A default is a feature's value, but it is no id, time or source, and seldom a label."""
        keys, parts = self.keys, {}
        for path in self.paths:
            if type(find(body, path)) is not Default:
                continue
            default = take(body, path)
            if path == keys.label and self.only_labels:
                parts[path] = default.value
            elif path == keys.label:
                self._warn(
                    f"Protobuf leaves out {quoted(path)} where it is {spelled(default.value)}, so "
                    "those events count as unlabelled; if that is a class, make the field optional"
                )
        alone = find(body, keys.label) is not None and find(body, keys.id) is not None
        alone = alone and not any(
            value is not None and type(value) is not Default and not self._ignores(name)
            for name, value in self.features_of(body).items()
        )
        result: Body = settled(body, meant=not alone)
        return result | parts

    def features_of(self, body: Body) -> Body:
        """By their dotted paths, with lists left whole."""
        rest = body.copy()
        for path in self.paths:
            take(rest, path)
        return by_path(rest["features"] if type(rest.get("features")) is dict else rest)

    def id(self, given: object, record: Record) -> str | None:
        if type(given) is str and 0 < len(given) <= MAX_ID:
            return given
        if given is None and record.key and self.keys.id_from_key:
            given = self._key(record)
        return None if given is None else _text(given, "bad_event", self.keys.id, MAX_ID)

    def _key(self, record: Record) -> object:
        if self.keys.envelope not in ("connect", "debezium"):
            return key_text(record.key or b"")
        key = payload_of(self._deserializer.key(record))  # the row's primary key, as an object
        if type(key) is not dict:
            return key
        return ",".join(map(spelled, flattened(key).values()))

    def label(self, given: object) -> str | None:
        if type(given) is list and len(given) > 1:
            count = f"{len(given):,} labels"
            raise BadEvent("bad_label", f"{quoted(self.keys.label)} lists {count}; send one")
        single = (given[0] if given else None) if type(given) is list else given
        label = None if single is None else _text(single, "bad_label", self.keys.label, MAX_LABEL)
        if label is None or label == UNCHANGED:
            return None
        label = unicodedata.normalize("NFC", label)
        label = self.keys.rename_labels.get(label, label)
        if label and type(given) is str and len(self.known_labels) < _MAX_KNOWN_LABELS:
            self.known_labels[given] = label
        return label or None

    def _tenant_in(self, body: Body) -> object:
        """It may lie among the features, and is then no feature all the same."""
        path = self.keys.tenant or ""
        inner = take(body, f"features.{path}")
        return inner if (outer := take(body, path)) is None else outer

    def tenant(self, given: object) -> tuple[str, bytes]:
        """Returns what the tenant's ids begin with, and what its features do."""
        path = self.keys.tenant
        name = None if given is None else _text(given, "bad_event", path or "", MAX_TENANT_BYTES)
        if not name or not name.strip():
            fact = f"it has no tenant in {quoted(path)}" if path else "other inputs have tenants"
            raise BadEvent(
                "bad_event", f"{fact}; every event and label needs one, in {self.section}.tenant"
            )
        name = unicodedata.normalize("NFC", name)
        if not name.isprintable() or len(name.encode()) > MAX_TENANT_BYTES:
            fault = f"over {MAX_TENANT_BYTES} bytes long" if name.isprintable() else "not printable"
            raise BadEvent("bad_event", f"the tenant's name in {quoted(path or '')} is {fault}")
        if type(given) in (str, int) and len(self.known_tenants) < _MAX_KNOWN_TENANTS:
            self.known_tenants[given] = scoped(name, ""), prefix(name)
        return scoped(name, ""), prefix(name)

    def source(self, given: object) -> str | None:
        return _text(given, "bad_label", self.keys.label_source or LABEL_SOURCE, MAX_LABEL)

    def time(self, given: object, timestamp: float | None) -> float | None:
        """A time from the future is not believed."""
        try:
            time = self.times.epoch(given)
        except AmbiguousCell:
            raise BadEvent("bad_time", f"{quoted(self.keys.time)} {DAY_OR_MONTH}") from None
        if time is None:
            if given == "":
                return None
            if _chosen(given) is not given:
                return self.time(_chosen(given), timestamp)
            cure = f"see {self.section}.time, {self.section}.time_unit and source.time_format"
            raise BadEvent("bad_time", f"{quoted(self.keys.time)} is not a date and time; {cure}")
        latest = LAST_TIME if timestamp is None else timestamp + DAY  # clocks differ
        return time if -LAST_TIME <= time <= latest else None


def _parser(tenant: str | None) -> Callable[[bytes], Parts]:
    """Returns a parser of the usual event, which may have a tenant under this key."""
    if tenant is None or tenant in Parts.__struct_fields__:
        return _parse_usual

    class TenantParts(Parts, rename={"tenant": tenant}):
        tenant: str | int | None = None

        def __post_init__(self) -> None:
            if self.features and tenant in self.features:
                raise ValueError("the tenant is among the features")

    return msgspec.json.Decoder(TenantParts).decode


def _object(value: Any) -> Body | None:
    value = embedded(value)
    if value is not None and type(value) is not dict:
        raise BadEvent("bad_event", "the record's data is not an object of names and values")
    return value


def _chosen(value: object) -> object:
    """Avro's JSON, as console consumers print it, puts a nullable value under its type's name."""
    if type(value) is dict and len(value) == 1 and value.keys() <= _AVRO_TYPES:
        (inner,) = value.values()
        return inner if isinstance(inner, str | int | float) else value
    return value


def _text(value: object, reason: str, path: str, limit: int) -> str | None:
    if isinstance(value, dict | list) and isinstance(value := _chosen(value), dict | list):
        raise BadEvent(reason, f"{quoted(path)} must be text, a number or a boolean")
    text = spelled(value)
    if len(text) > limit:
        raise BadEvent(reason, f"{quoted(path)} is longer than {limit} characters")
    return text or None


def _switch(body: Body, name: str) -> bool:
    """Takes a boolean out of the event. Any other value stays, as a flat event's feature."""
    if type(body.get(name)) is bool or body.get(name) is None:
        return body.pop(name, None) is True
    if name == "retract":
        raise BadEvent("bad_event", '"retract" must be true or false')
    return False
