"""Looks at a few of an input's records for signs that they are being misread."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from stream_nb.errors import BadEvent, listed, quoted, toml_key
from stream_nb.events.envelopes import recognise
from stream_nb.events.formats.json import embedded
from stream_nb.events.numbers import looks_numeric, plain_number
from stream_nb.events.paths import Body, find
from stream_nb.events.schema import Schema
from stream_nb.events.time import to_epoch
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.settings.model import REST

_FIRST_RECORDS = 200
_THEN_ONE_IN = 50
_MAX_FIELDS = 200
# Distinct values. A few whole numbers that repeat are codes, and right as text.
_MIN_VALUES, _MIN_UNREPEATED, _MAX_CODES = 3, 8, 20

_ENVELOPES = {
    "connect": "Kafka Connect's schema and payload",
    "debezium": "a Debezium change",
    "cloudevents": "a CloudEvent",
}
_SHORT_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,3}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")
_DAYS = [  # from 1989 to 2079, and from 2009 to 2064
    (range(7_000, 40_000), "days since 1970", '{} to "days"'),
    (range(40_000, 60_000), "a spreadsheet's date", 'source.time_format to "spreadsheet"'),
]


class Doubts:
    def __init__(self, settings: Settings, schema: Schema, warn: Callable[[str], None]) -> None:
        self._declared = settings.features
        self._schema = schema
        self._warn = warn
        self._seen = 0
        # A true count of seconds passes numbers that look like these, but does not keep to them.
        self._days = _DAYS
        # Each text field's values, for as long as they all may be numbers.
        self._texts: dict[str, Counter[str] | None] = {}

    def renew(self) -> None:
        self._seen = 0

    def watch(self, record: Record) -> bool:
        """Looks at the first record of each batch, and says whether it wants the next too."""
        self._seen += 1
        if self._seen <= _FIRST_RECORDS or self._seen % _THEN_ONE_IN == 0:
            with suppress(BadEvent):
                self._look_at(record)
        return self._seen < _FIRST_RECORDS

    def _look_at(self, record: Record) -> None:
        schema, keys = self._schema, self._schema.keys
        body = schema.body(record)
        if not body:
            return
        envelope = recognise(record, body)
        if envelope and envelope != keys.envelope:  # A CloudEvent keeps its headers when opened.
            self._warn(
                f"a record looks like {_ENVELOPES[envelope]}, but is read as it stands; "
                f'set {schema.section}.envelope = "{envelope}"'
            )
            return
        self._check_time(find(body, keys.time), record)
        if not schema.only_labels:
            for name, value in islice(schema.features_of(body).items(), _MAX_FIELDS):
                if name not in self._declared and REST not in self._declared:
                    self._check_feature(name, value)

    def _check_time(self, given: Any, record: Record) -> None:
        schema, path = self._schema, quoted(self._schema.keys.time)
        if given in (None, ""):
            return
        time, setting = schema.time(given, record.timestamp), f"{schema.section}.time_unit"
        if time is None:
            self._warn(
                f"a time at {path} lies in the future, and counts as missing; "
                f"check the producer's clock, {schema.section}.time and {setting}"
            )
        elif not schema.keys.time_unit and str(given).replace(".", "", 1).isdigit():
            self._days = [kind for kind in self._days if int(time) in kind[0]]
            for _, what, cure in self._days:
                self._warn(
                    f"{path} looks like {what}, but is read as seconds; set "
                    f'{cure.format(setting)}, or {setting} to "seconds" if it counts them'
                )

    def _check_feature(self, name: str, value: Any) -> None:
        if type(value) is list and to_epoch(value) is not None:
            self._warn(
                f"{quoted(name)} looks like a time, but is read as {len(value)} numbers; "
                f"name it in {self._schema.section}.time, or {_declare(name, 'ignore')}"
            )
        elif type(value) is str and value:
            self._check_text(name, value)

    def _check_text(self, name: str, text: str) -> None:
        if (inner := _object_in(text)) and self._schema.keys.label in inner:
            self._warn(
                f"{quoted(name)} holds JSON as a string, so its fields, {listed(list(inner)[:5])}, "
                "are read as one text; have the producer send them as an object"
            )
        if name not in self._texts and len(self._texts) >= _MAX_FIELDS:
            return
        values = self._texts.setdefault(name, Counter())
        if values is None:
            return
        in_change = self._schema.keys.envelope == "debezium"
        may_be_number = looks_numeric(text) or (in_change and _SHORT_BASE64.fullmatch(text))
        values[text] += 1
        self._texts[name] = values if may_be_number and len(values) < _MAX_CODES else None
        least = _MIN_UNREPEATED if values.total() == len(values) else _MAX_CODES
        are_whole = all(map(str.isdigit, values))
        if not may_be_number or len(values) < (least if are_whole else _MIN_VALUES):
            return
        if all(plain_number(value) is not None for value in values):
            self._warn(
                f"{quoted(name)} holds numbers written as text, and each is counted as a word; "
                f'{_declare(name, "gaussian")}, or "category" if they are codes'
            )
        elif all(map(looks_numeric, values)):
            self._warn(
                f"{quoted(name)} holds amounts written as text, which are learned as words; "
                'write them as plain numbers, or in Parquet declare them "gaussian"'
            )
        elif any(value.endswith("=") for value in values):
            self._warn(
                f"{quoted(name)} looks like a decimal in base64, whose scale only a schema tells; "
                'set the connector\'s decimal.handling.mode to "double"'
            )


def _object_in(text: str) -> Body | None:
    with suppress(BadEvent):
        if type(inner := embedded(text)) is dict:
            return inner
    return None


def _declare(name: str, kind: str) -> str:
    return f'set features.{toml_key(name)}.type = "{kind}"'
