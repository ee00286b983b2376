"""Hive's partitions: a folder called name=value is a column of the files under it."""

import re
from contextlib import suppress
from urllib.parse import unquote

from stream_nb.errors import BadEvent, printable
from stream_nb.events.envelopes import recognise
from stream_nb.events.formats.json import read_json
from stream_nb.sources.batch import RecordBatch
from stream_nb.sources.cells import any_value
from stream_nb.sources.reading import Reading

_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULLS = ("", "NULL", "__HIVE_DEFAULT_PARTITION__")


def partitions_of(path: str, reading: Reading) -> dict[str, object]:
    found = {unquote(name): unquote(text) for name, text in _FOLDER.findall(printable(path))}
    values = (None if text in _NULLS else any_value(text) for text in found.values())
    return dict(zip(reading.keys(found), values, strict=True))


def partitioned(batch: RecordBatch, reading: Reading) -> RecordBatch:
    """Adds the columns to each record. A label alone gets no feature, which would end that."""
    columns, roles = reading.partitions, {*reading.roles, "label_source"}
    for record in batch.records if columns else ():
        with suppress(BadEvent):
            body = record.body or read_json(record.value)
            if type(body) is dict and not recognise(record, body):
                features = inner if type(inner := body.get("features")) is dict else body
                for key, value in columns.items():
                    if key in roles or not body.keys() <= roles:
                        (body if key in roles else features).setdefault(key, value)
                record.body = body
    return batch
