"""JSON, and a guess at what a value is when it is not JSON."""

import re
from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json

from stream_nb.errors import BadEvent
from stream_nb.events.formats.values import normalised

_SIGNATURES = {
    b"\x00": "a Schema Registry frame; set registry.url to read it",
    b"\x1f\x8b": "gzip data; let the producer's compression.type compress instead",
    b"\x28\xb5\x2f\xfd": "zstd data; let the producer's compression.type compress instead",
    b"Obj\x01": "an Avro container file",
    b"PAR1": "a Parquet file",
    **dict.fromkeys((b"\xff\xfe", b"\xfe\xff"), "UTF-16 text; send UTF-8"),
    b"\xac\xed": "a serialised Java object",
    b"<": "XML or HTML",
}

_DOLLAR, _N, _I, _BACKSLASH = b"$NI\\"
# JavaScript and Java write half an emoji when they cut a text short. Group 1 is what may stay.
_SURROGATE = re.compile(
    rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)


def read_json(value: bytes) -> Any:
    """Parses JSON. NaN and Infinity, which Python writes, are missing values."""
    if _BACKSLASH in value:
        value = _SURROGATE.sub(lambda found: found[1] or b"?", value)
    try:
        body = from_json(value.removeprefix(BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        if "recursion" in str(error):
            raise BadEvent("too_large", "the JSON is nested too deeply") from None
        raise BadEvent("not_json", _diagnosis(value, str(error))) from None
    # To look for one byte is much the quicker, and most records fail that test.
    is_odd = (_N in value and b"NaN" in value) or (_I in value and b"Infinity" in value)
    is_odd = is_odd or b"999" in value  # SQLite writes infinity as 9e999
    return normalised(body) if is_odd or (_DOLLAR in value and b'"$' in value) else body


def embedded(value: Any) -> Any:
    """Parses an object that was written as JSON into a string. Other values stay as they are."""
    if type(value) is str and value.lstrip().startswith("{"):
        return read_json(value.encode())
    return value


def _diagnosis(value: bytes, error: str) -> str:
    if not value.strip():
        return "the record is empty"
    for signature, guess in _SIGNATURES.items():
        if value.startswith(signature):
            return f"not JSON: it looks like {guess}"
    if value.lstrip().startswith((b"{", b"[")):
        cure = "; save or send it as UTF-8" * ("unicode" in error)
        return f"broken JSON: {error.replace('line 1 column', 'byte')}{cure}"
    if min(value[:64]) < ord("\t") or not value[:1].isascii():
        return "not JSON: it looks like binary data, such as Protobuf, MessagePack or bare Avro"
    return "not JSON: it looks like plain text; send one JSON object"
