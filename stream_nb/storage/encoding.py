"""The one stored encoding, for model files and for all that a group keeps in Kafka.

    "SNB" | kind, 1 byte | format version, 2 | CRC-32 of the rest, 4 | zstd(MessagePack)

Numbers in the header are big-endian; arrays inside are little-endian bytes. Nothing is executed
on reading, and whatever is read is checked before a kernel sees it.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import zstandard

from stream_nb.compiled import Array
from stream_nb.errors import StateError
from stream_nb.storage.migrations import version_1, version_2

Stored = TypeVar("Stored")
Natural = Annotated[int, msgspec.Meta(ge=0, le=2**52)]
Moment = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]

FORMAT_VERSION = 3
MODEL, COMMIT, MANIFEST, COMMAND, STORE_CHANGE, FORWARDS = b"M", b"E", b"F", b"C", b"S", b"W"
ALREADY_CONVERTED = version_1.ALREADY_CONVERTED

_MAGIC = b"SNB"
_HEADER = struct.Struct(">3scHI")
_PREFIX, _MAP, _BINARY = struct.Struct(">BI"), 0xDF, 0xC6  # MessagePack's type and length
_PART_BYTES = 2**20
_MAX_BYTES = 2**34
_LARGEST = 1e280
_WRONG_SHAPE: tuple[type[Exception], ...] = (
    *(zstandard.ZstdError, msgspec.DecodeError, RecursionError, MemoryError),
    *(
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        struct.error,
    ),  # from migrations
)


def encode(kind: bytes, value: object) -> bytes:
    parts = list(_packed(value))
    compressor = zstandard.ZstdCompressor(level=1).compressobj(sum(map(len, parts)))
    body, checksum = [*map(compressor.compress, parts), compressor.flush()], 0
    for part in body:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_HEADER.pack(_MAGIC, kind, FORMAT_VERSION, checksum), *body])


def _packed(value: object) -> Iterator[bytes | memoryview]:
    """MessagePack in parts. Copying a large view into one piece would hold up other threads."""
    if isinstance(value, dict):
        yield _PREFIX.pack(_MAP, len(value))
        for item in chain.from_iterable(value.items()):
            yield from _packed(item)
    elif isinstance(value, memoryview):
        yield _PREFIX.pack(_BINARY, len(value))
        yield from (value[at : at + _PART_BYTES] for at in range(0, len(value), _PART_BYTES))
    else:
        yield msgspec.msgpack.encode(value)


def decode(kind: bytes, data: bytes, shape: type[Stored], partition: int = 0) -> Stored:
    """Reads any format version. An earlier one may leave out which partition it lies in."""
    with shape_checked():
        version, content = _content(kind, data)
        if version < 3 and kind in version_2.UPGRADES:
            upgraded = version_2.UPGRADES[kind](msgspec.msgpack.decode(content), partition)
            content = msgspec.msgpack.encode(upgraded)
        return msgspec.msgpack.decode(content, type=shape)


def decode_earlier(data: bytes) -> Any:
    """Returns a value of version 1 or 2 as version 2 held it, in plain lists and maps."""
    with shape_checked():
        return msgspec.msgpack.decode(_content(kind_of(data), data)[1])


def kind_of(data: bytes) -> bytes:
    return data[len(_MAGIC) : len(_MAGIC) + 1]


def is_earlier(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[2] < FORMAT_VERSION


@contextmanager
def shape_checked() -> Iterator[None]:
    try:
        yield
    except StateError:
        raise
    except _WRONG_SHAPE:
        raise StateError("it is corrupt: its content has the wrong shape") from None


def _content(kind: bytes, data: bytes) -> tuple[int, bytes]:
    """Returns the format version, and the MessagePack. That of version 1 comes as version 2's."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise StateError("it was not written by stream-nb")
    _, found, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise StateError(
            f"it has format version {version}, newer than this release's {FORMAT_VERSION}; "
            "upgrade stream-nb"
        )
    body = memoryview(data)[_HEADER.size :]
    require(version >= 1 and found == kind, "its header is wrong")
    require(zlib.crc32(body) == checksum, "its checksum is wrong")
    require(0 <= zstandard.frame_content_size(body) <= _MAX_BYTES, "its size is impossible")
    content = zstandard.decompress(body)
    if version == 1:
        content = msgspec.msgpack.encode(version_1.UPGRADES[kind](msgspec.msgpack.decode(content)))
    return version, content


def require(condition: object, fault: str) -> None:
    if not condition:
        raise StateError(f"it is corrupt: {fault}")


def to_bytes(array: Array, dtype: str) -> bytes:
    return array.astype(dtype, copy=False).tobytes()


def as_view(array: Array, dtype: str) -> memoryview:
    """It is stored like bytes, and saves a copy. The array must not change after this."""
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data


def from_bytes(data: bytes, dtype: str, *shape: int) -> Array:
    """A read-only array, of this shape and finite."""
    try:
        array = np.frombuffer(data, dtype).reshape(shape)
    except ValueError:
        raise StateError("it is corrupt: a table has the wrong size") from None
    if array.dtype.kind == "f" and array.size:
        require(-_LARGEST < array.min() <= array.max() < _LARGEST, "a number is out of range")
    return array
