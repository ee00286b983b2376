"""JSON, and a guess at what a value is when it is not JSON."""

import json
import math
from typing import Any

import msgspec

from stream_nb.errors import BadEvent
from stream_nb.events.formats.values import normalised

_SIGNATURES = {
    b"\x00": "a Schema Registry frame; set registry.url to read it",
    b"\x1f\x8b": "gzip data; let the producer's compression.type compress instead",
    b"\x28\xb5\x2f\xfd": "zstd data; let the producer's compression.type compress instead",
    b"Obj\x01": "an Avro container file",
    b"PAR1": "a Parquet file",
    b"\xff\xfe": "UTF-16 text; send UTF-8",
    b"\xfe\xff": "UTF-16 text; send UTF-8",
    b"\xac\xed": "a serialised Java object",
    b"<": "XML or HTML",
}

_DOLLAR = ord("$")

_parse = msgspec.json.Decoder().decode


def read_json(value: bytes) -> Any:
    try:
        body = _parse(value)
    except (ValueError, RecursionError):
        body = _parse_leniently(value)
    # The first test is much the quicker, and few records pass it.
    return normalised(body) if _DOLLAR in value and b'"$' in value else body


def embedded(value: Any) -> Any:
    """Parses an object that was written as JSON into a string.

    Any other value is returned as it is.
    """
    if type(value) is str and value.lstrip().startswith("{"):
        return read_json(value.encode())
    return value


def _parse_leniently(value: bytes) -> Any:
    """Accepts what common writers emit beyond JSON: NaN, Infinity, a BOM and half an emoji."""
    try:
        body = json.loads(value.decode("utf-8-sig"), parse_constant=_missing, parse_float=_finite)
        return _parse(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
    except RecursionError:
        raise BadEvent("too_large", "the JSON is nested too deeply") from None
    except ValueError as error:
        raise BadEvent("not_json", _diagnosis(value, error)) from None


def _missing(constant: str) -> None:
    return None


def _finite(digits: str) -> float | None:
    return number if math.isfinite(number := float(digits)) else None


def _diagnosis(value: bytes, error: ValueError) -> str:
    if not value.strip():
        return "the record is empty"
    for signature, guess in _SIGNATURES.items():
        if value.startswith(signature):
            return f"not JSON: it looks like {guess}"
    like_json = value.lstrip().startswith((b"{", b"["))
    if isinstance(error, UnicodeDecodeError) and like_json:
        return f"not UTF-8 at byte {error.start}; save or send the JSON as UTF-8"
    if isinstance(error, json.JSONDecodeError) and like_json:
        return f"broken JSON at character {error.pos + 1}: {error.msg.lower().removesuffix(' at')}"
    if isinstance(error, UnicodeDecodeError) or min(value[:64]) < ord("\t"):
        return "not JSON: it looks like binary data, such as Protobuf, MessagePack or bare Avro"
    if like_json:
        return "broken JSON: a number is too long"
    return "not JSON: it looks like plain text; send one JSON object"
