"""Writes a batch of predictions as JSON lines, by column.

msgspec encodes each column in one call, into a numbered list of pieces of JSON. A line is then a
row of piece numbers, and one kernel copies the pieces of every row into place. Piece 0 is empty, so
multiplying piece numbers by a mask leaves them out of the rows where the mask is false.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, copy_bytes, kernel
from stream_nb.records import Record

_encode_lines = msgspec.json.Encoder().encode_lines
_NEWLINE, _COMMA, _OPENING_BRACE = b"\n,{"


class PredictionColumns(NamedTuple):
    """The predictions to write. Each array has a row for each of them."""

    ids: list[str | None]
    classes: list[str]
    probabilities: Array  # by class
    shown: Array  # by class: whether it appears in "probabilities"
    top: int | None  # the setting predictions.top
    labels: Array  # the place in `classes`, or -1 for null
    actions: list[str]
    choices: Array  # the place in `actions`, or -1 for null
    learned: Array
    model: str
    digest: str
    records: list[Record]
    reasons: list[str]
    reason: Array  # the place in `reasons`, or -1 for no such key
    audit: Array
    risky_actions: list[str]
    risks: Array  # by risky action; written only where there is a label
    explanations: dict[int, dict[str, Any] | None]  # by row; other rows have no such key
    tenants: list[str | None] | None = None


class _FileSource(msgspec.Struct, gc=False):
    file: str
    line: int


class _TopicSource(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int


class _Pieces:
    """Collects pieces of JSON. A newline ends each one, since encoded JSON never holds any.

    Each method returns the number of the first piece that it added.
    """

    def __init__(self) -> None:
        self._chunks, self._count = [b"\n"], 1

    def literal(self, text: bytes) -> int:
        return self._add(text + b"\n", 1)

    def values(self, values: Sequence[object]) -> int:
        return self._add(_encode_lines(values), len(values))

    def keys(self, names: list[str]) -> int:
        """Adds `,"name":` for each name. The comma is dropped after an opening brace."""
        return self._add((b"," + _encode_lines(names).replace(b"\n", b":\n,"))[:-1], len(names))

    def _add(self, chunk: bytes, count: int) -> int:
        self._chunks.append(chunk)
        self._count += count
        return self._count - count

    def join(self, count: int, line: Sequence[int | Array]) -> bytes:
        """Returns `count` lines. Each item of `line` is one piece, a column or a matrix of them."""
        table = np.empty((count, sum(map(_width, line))), np.int32)
        column = 0
        for numbers in line:
            if isinstance(numbers, int) or numbers.ndim == 1:
                table[:, column] = numbers
                column += 1
            else:
                table[:, column : column + numbers.shape[1]] = numbers
                column += numbers.shape[1]
        text = np.frombuffer(b"".join([b"\n", *self._chunks]), np.uint8)
        (newlines,) = (text == _NEWLINE).nonzero()
        output = np.empty(_size(newlines, table), np.uint8)
        return output[: _copy_pieces(text, newlines, table, output)].tobytes()


def encode(columns: PredictionColumns) -> bytes:
    """Returns one JSON object for each prediction, each ended by a newline."""
    pieces, rows = _Pieces(), np.arange(len(columns.ids))
    sources = [
        _FileSource(record.source, record.offset)
        if record.partition is None
        else _TopicSource(record.source, record.partition, record.offset)
        for record in columns.records
    ]
    signature = _encode_lines([{"model": columns.model, "model_digest": columns.digest}])[1:-2]
    tenants = columns.tenants
    line: list[int | Array] = [
        pieces.literal(b'{"id":'),
        pieces.values(columns.ids) + rows,
        *([pieces.literal(b',"tenant":'), pieces.values(tenants) + rows] if tenants else ()),
        pieces.literal(b',"label":'),
        pieces.values([None, *columns.classes]) + 1 + columns.labels,
        pieces.literal(b',"decision":'),
        pieces.values([None, *columns.actions]) + 1 + columns.choices,
        pieces.literal(b',"probabilities":{'),
        _members(pieces, columns.classes, *_shown_probabilities(columns)),
        pieces.literal(b'},"learned":'),
        pieces.values(columns.learned.tolist()) + rows,
        pieces.literal(b',%b,"source":' % signature),
        pieces.values(sources) + rows,
        pieces.literal(b',"reason":') * (has_reason := columns.reason >= 0),
        (pieces.values(columns.reasons) + columns.reason) * has_reason,
        pieces.literal(b',"audit":true') * columns.audit,
    ]
    if actions := columns.risky_actions:
        has_label = columns.labels >= 0
        shown = has_label[:, None].repeat(len(actions), axis=1)
        line += (
            pieces.literal(b',"risks":{') * has_label,
            _members(pieces, actions, np.arange(len(actions)), columns.risks, shown),
            pieces.literal(b"}") * has_label,
        )
    if columns.explanations:
        explained, numbers = list(columns.explanations), np.zeros((len(rows), 2), int)
        numbers[explained, 0] = pieces.literal(b',"explanation":')
        first = pieces.values(list(columns.explanations.values()))
        numbers[explained, 1] = first + np.arange(len(explained))
        line.append(numbers)
    return pieces.join(len(rows), [*line, pieces.literal(b"}")])


def _shown_probabilities(columns: PredictionColumns) -> tuple[Array, Array, Array]:
    """Returns the classes' places in the order of writing, their probabilities, and which show.

    Classes go by name. A row with more than `top` keeps its likeliest, and they go by probability.
    """
    classes, top = columns.classes, columns.top
    by_name = np.array(sorted(range(len(classes)), key=classes.__getitem__), int)
    probabilities = columns.probabilities.take(by_name, axis=1)
    shown = columns.shown.take(by_name, axis=1)
    if top is None or top >= len(classes):
        return by_name, probabilities, shown
    too_many = shown.sum(axis=1, keepdims=True) > top
    ranks = np.where(shown, probabilities * too_many, -1)
    rows, kept = np.arange(len(ranks)), np.empty((len(ranks), top), int)
    for place in range(top):  # for a few of many classes, this is faster than sorting
        kept[:, place] = best = ranks.argmax(axis=1)
        ranks[rows, best] = -2
    return by_name[kept], probabilities[rows[:, None], kept], shown[rows[:, None], kept]


def _members(
    pieces: _Pieces, names: list[str], places: Array, values: Array, shown: Array
) -> Array:
    """Returns the pieces of one object for each row: a key and a number, wherever one is shown."""
    members = np.empty((len(shown), 2 * shown.shape[1]), np.int32)
    members[:, ::2] = (pieces.keys(names) + places) * shown
    first = pieces.values(values.ravel().tolist())
    members[:, 1::2] = np.arange(first, first + shown.size).reshape(shown.shape) * shown
    return members


def _width(numbers: int | Array) -> int:
    return 1 if isinstance(numbers, int) or numbers.ndim == 1 else numbers.shape[1]


@kernel
def _size(newlines: Array, table: Array) -> int:
    size = len(table)
    for piece in table.flat:
        size += newlines[piece + 1] - newlines[piece] - 1
    return size


@kernel
def _copy_pieces(text: Array, newlines: Array, table: Array, output: Array) -> int:
    """Writes each row's pieces and a newline to `output`, and returns how many bytes that took."""
    size = 0
    for row in range(len(table)):
        for column in range(table.shape[1]):
            piece = table[row, column]
            start, end = newlines[piece] + 1, newlines[piece + 1]
            if text[start] == _COMMA and output[size - 1] == _OPENING_BRACE:
                start += 1
            copy_bytes(output, size, text[start:end])
            size += end - start
        output[size] = _NEWLINE
        size += 1
    return size
