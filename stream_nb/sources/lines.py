"""Splits bytes into numbered lines, a block at a time. JSON lines need nothing more."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import count, repeat

from stream_nb.records import Record
from stream_nb.sources.batch import BATCH_RECORDS, RecordBatch, too_large


def read_lines(blocks: Iterable[bytes], source: str, limit: int) -> Iterator[RecordBatch]:
    """Makes an undecoded record of each line that is not blank."""
    number = 1
    for lines in line_blocks(blocks, limit):
        if lines is None:
            yield RecordBatch([], [too_large(source, number, limit)])
            number += 1
            continue
        for start in range(0, len(lines), BATCH_RECORDS):
            part = lines[start : start + BATCH_RECORDS]
            records = list(map(Record, part, repeat(source), count(number)))
            number += len(part)
            if not all(part) or any(map(bytes.isspace, part)):
                records = [record for record in records if record.value.strip()]
            if records:
                yield RecordBatch(records, [])


def line_blocks(blocks: Iterable[bytes], limit: int) -> Iterator[list[bytes] | None]:
    """Gives the lines that have arrived, without their ends, and None for one over the limit."""
    pieces: list[bytes] = []  # of the line that is still open
    size = 0
    # With blocks no longer than the limit, only a line that spans blocks can pass it.
    for block in _evened(blocks, limit):
        lines = block.split(b"\n")
        size += len(lines[0])
        if size <= limit:
            pieces.append(lines[0])
        if len(lines) == 1:
            continue
        rest = lines.pop()
        if size <= limit:
            lines[0] = b"".join(pieces).removeprefix(codecs.BOM_UTF8)
        else:
            del lines[0]
            yield None
        yield lines
        pieces, size = [rest], len(rest)
    if size:
        yield [b"".join(pieces).removeprefix(codecs.BOM_UTF8)] if size <= limit else None


def _evened(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Gives blocks of at most this size, in which every line ends in a line feed alone."""
    after_return = False
    for block in blocks:
        if after_return:
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for start in range(0, len(block), size):
            yield block[start : start + size]
