"""Entries as the journal and the snapshots hold them: each encoded alone, or many in a block."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec

from stream_nb.engine.ledger.blocks import Block, Blocks, indexed
from stream_nb.engine.ledger.entry import Entry, State
from stream_nb.errors import StateError
from stream_nb.storage.encoding import require

_FIRST_ARRAY = b"\x90"

_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_block = msgspec.msgpack.Decoder(Block).decode


class Written(NamedTuple):
    """What one commit or page writes to a ledger. It has at most one entry for each key."""

    entries: Sequence[Entry]  # in order of writing
    data: Sequence[bytes] | None = None  # their encodings, if those have been made
    blocks: Blocks | None = None


def encoded(entries: Iterable[Entry]) -> list[bytes]:
    return list(map(_encode, entries))


def decoded(page: list[bytes]) -> list[Entry]:
    """One of a ledger's own, in order of writing."""
    alone, blocks = _apart(page)
    entries = chain(map(_decode_entry, alone), *(_decode_block(it).entries() for it in blocks))
    return sorted(entries, key=attrgetter("position"))


def checked(stored: list[bytes]) -> Written:
    alone, data = _apart(stored)
    with _shape_checked():
        blocks = indexed(data, list(map(_decode_block, data))) if data else None
    return Written(checked_entries(alone), alone, blocks)


def checked_entries(stored: list[bytes]) -> list[Entry]:
    with _shape_checked():
        entries = list(map(_decode_entry, stored))
    for entry in entries:
        has_event = entry.state > State.EARLY
        whole = bool(entry.features) if has_event else not (entry.features or entry.learned)
        require(whole, "a remembered event is impossible")
    return entries


def _apart(data: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """The entries, which are MessagePack arrays, and the blocks, which are maps."""
    blocks = [it for it in data if it < _FIRST_ARRAY]
    return [it for it in data if it >= _FIRST_ARRAY] if blocks else data, blocks


@contextmanager
def _shape_checked() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise StateError("it is corrupt: a remembered event has the wrong shape") from None
