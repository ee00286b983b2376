"""A CloudEvent's headers, by the bindings for Kafka and for HTTP."""

import re
from urllib.parse import unquote

from stream_nb.records import Headers

_KAFKA, _HTTP = "ce_", "ce-"  # A bridge may copy HTTP's to Kafka.
_CONTENT_TYPE = "content-type"
_STRUCTURED = b"application/cloudevents"


def is_cloud_header(name: str) -> bool:
    return name.lower() == _CONTENT_TYPE or name.lower().startswith((_KAFKA, _HTTP))


def binary_attributes(headers: Headers) -> dict[str, str]:
    """Returns the attributes in the headers, or none if the content type puts them in the body."""
    attributes = {}
    for written, value in headers:
        if value is None:
            continue
        name = written.lower()
        if name == _CONTENT_TYPE and value.strip().lower().startswith(_STRUCTURED):
            return {}
        if name.startswith((_KAFKA, _HTTP)):
            text = value.decode(errors="replace")
            attributes[name[3:]] = _from_http(text) if name.startswith(_HTTP) else text
    return attributes


def _from_http(text: str) -> str:
    """Decodes a value, which HTTP's binding percent-encodes and may put in quotes."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = re.sub(r"\\(.)", r"\1", text[1:-1])
    return unquote(text)
