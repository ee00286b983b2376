"""Reads JSON that is not one object to a line: an array of objects, or indented objects."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic_core import from_json

from stream_nb.errors import quoted
from stream_nb.events.paths import by_path
from stream_nb.records import Record
from stream_nb.sources.files.file import ENCODING_CURE, HEAD_BYTES, File

_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
_CURE = "mend it, or write one JSON object to a line"


def refuse_wrapped_list(file: File, label: str) -> None:
    """Refuses a file that is one object around a list of events. A pipe may yet send more."""
    head, fields = file.head.removeprefix(codecs.BOM_UTF8), {}
    with suppress(ValueError):
        whole = from_json(head, allow_partial=len(file.head) == HEAD_BYTES)
        # Of many objects, a partial parse gives the first, whether it sees all the head or half.
        is_one = len(file.head) < HEAD_BYTES or whole != from_json(
            head[: 2**17], allow_partial=True
        )
        fields = by_path(whole) if is_one and type(whole) is dict and file.progress() else {}
    lists = {k: len(v) for k, v in fields.items() if type(v) is list and v and type(v[0]) is dict}
    if label not in fields and max(lists.values(), default=0) > 2:
        key = max(lists, key=lists.__getitem__)
        raise file.error(
            f"this is one object, whose {quoted(key)} holds a list; take the events out with "
            f"`jq -c '.{key}[]'`, or set source.format = \"json\" if the object is the event"
        )


def read_documents(file: File, limit: int) -> Iterator[Record | None]:
    """Reads JSON objects that are not laid out one to a line.

    After a fault there is no telling where the next object starts, so reading stops there.
    """
    decoder = json.JSONDecoder(parse_int=str)  # only the object's end is wanted
    text, line, open_arrays = "", 1, 0
    fault: json.JSONDecodeError | None = None
    try:
        for piece in codecs.iterdecode(file.blocks, "utf-8"):
            text, position, fault = text + piece, 0, None
            while between := _BETWEEN.match(text, position):
                position = between.end()
                line += between[0].count("\n")
                open_arrays += between[0].count("[") - between[0].count("]")
                if position == len(text):
                    break
                try:
                    end = decoder.raw_decode(text, position)[1]
                except json.JSONDecodeError as error:
                    fault = error  # or else the object goes on in the next block
                    break
                yield Record(text[position:end].encode(), file.name, line)
                line += text.count("\n", position, end)
                position = end
            fault_line = line + text.count("\n", position, fault.pos) if fault else line
            text = text[position:]
            if len(text) > limit:
                raise file.error(f"broken JSON, or larger than events.max_bytes; {_CURE}", line)
            yield None
    except UnicodeDecodeError:
        raise file.error(f"not UTF-8 text; {ENCODING_CURE}") from None
    except RecursionError:
        raise file.error("the JSON is nested too deeply", line) from None
    if fault:
        raise file.error(f"not valid JSON ({fault.msg}); {_CURE}", fault_line)
    if open_arrays > 0:
        raise file.error("the JSON array never ends; the file may be cut short", line)
