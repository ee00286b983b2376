"""The adapter's own record codec and key hash must agree with kafka-python's. No broker is used."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.errors import CorruptRecordError
from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from stream_nb.kafka.interface import Outgoing
from stream_nb.kafka.kafka_python.appending import _extend
from stream_nb.kafka.kafka_python.unpacking import FetchedRecords, records_of
from stream_nb.partitioner import partitions_of
from stream_nb.records import Record

NOW = 1_700_000_000_000
# On both sides of each point where a varint grows by a byte.
EDGES = st.sampled_from([0, 1, 63, 64, 65, 8191, 8192, 8193, 20_000])
BYTES = st.binary(max_size=80) | EDGES.map(lambda size: b"\xff" * size)
STEPS = EDGES | EDGES.map(lambda step: -step)


def batch_of(rows, *, base=0, codec=0, producer=-1, flags=0):
    """Each row is an offset within the batch, a time, a key, a value and headers."""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 2**24)
    for row in rows:
        builder.append(*row)
    data = builder.build()
    data[:8] = base.to_bytes(8)
    data[22] |= flags
    return data


def plain(*values, **options):
    return batch_of([(n, NOW, None, value, []) for n, value in enumerate(values)], **options)


def fetched(offset, *batches, **options):
    data = MemoryRecords(b"".join(batches))
    return FetchedRecords(offset, TopicPartition("t", 3), data, **{"check_crcs": False} | options)


@settings(deadline=None)
@given(
    st.lists(
        st.tuples(
            EDGES,
            STEPS,
            st.none() | BYTES,
            st.none() | BYTES,
            st.lists(st.tuples(st.text(max_size=5), st.none() | BYTES), max_size=2),
        ),
        min_size=1,
        max_size=6,
    ),
    st.integers(0, 4),
)
def test_records_are_read_as_the_client_wrote_them(rows, codec):
    data = batch_of([(gap, NOW + step, *rest) for gap, step, *rest in rows], base=7, codec=codec)
    assert records_of(DefaultRecordBatch(data), "t", 3) == [
        Record(value or b"", "t", 7 + gap, 3, (NOW + step) / 1000, key, headers or ())
        for gap, step, key, value, headers in rows
    ]


@settings(deadline=None)
@given(
    st.lists(
        st.tuples(BYTES, st.none() | BYTES, st.lists(st.tuples(st.text(), BYTES), max_size=2)),
        max_size=8,
    ),
    st.integers(100, 50_000),
)
def test_records_are_written_as_the_client_would_write_them(rows, batch_bytes):
    ours, theirs = (MemoryRecordsBuilder(2, 0, batch_bytes) for _ in range(2))
    for batch in (ours, theirs):
        batch.append(NOW, None, b"first")
    added = _extend(ours, [Outgoing("t", *row) for row in rows], 0, NOW)
    for value, key, headers in rows:
        if theirs.append(NOW, key, value, headers) is None:
            break
    for batch in (ours, theirs):
        batch.close()
    assert (1 + added, ours.buffer()) == (theirs.next_offset(), theirs.buffer())


def test_the_brokers_time_replaces_the_producers_and_no_time_is_none():
    rows = [(0, NOW, None, b"a", []), (1, NOW + 5000, None, b"b", [])]
    stamped = batch_of(rows, flags=DefaultRecordBatch.TIMESTAMP_TYPE_MASK)
    records = fetched(0, stamped, batch_of([(0, -1, None, b"c", [])], base=2)).take()
    assert [record.timestamp for record in records] == [NOW / 1000 + 5] * 2 + [None]


def test_the_position_follows_what_was_taken_and_passes_aborted_records():
    def marker(base, kind):
        rows = [(0, NOW, bytes([0, 0, 0, kind]), b"", [])]
        return batch_of(rows, base=base, producer=9, flags=DefaultRecordBatch.CONTROL_MASK)

    part = fetched(
        1,
        plain(b"before", b"a", b"b"),
        plain(b"aborted", base=3, producer=9),
        plain(b"c", base=4),
        marker(5, 0),
        plain(b"d", base=6, producer=9),
        marker(7, 1),
        aborted_transactions=[SimpleNamespace(producer_id=9, first_offset=3)],
    )
    steps = [([r.value for r in part.take(n)], part.next_fetch_offset) for n in (1, 2, 5)]
    assert steps == [([b"a"], 2), ([b"b", b"c"], 5), ([b"d"], 8)]
    assert not part


def test_records_in_the_format_before_kafka_0_11_are_read():
    batch = MemoryRecordsBuilder(1, 0, 1000, offset=4)
    batch.append(NOW, b"k", b"v")
    batch.close()
    part = fetched(4, batch.buffer())
    assert (part.take(), part.next_fetch_offset) == ([Record(b"v", "t", 4, 3, NOW / 1000, b"k")], 5)


def test_a_damaged_batch_is_refused():
    data = plain(b"value")
    with pytest.raises(CorruptRecordError, match="damaged"):
        fetched(0, data.replace(b"value", b"valve"), check_crcs=True).take()
    for malformed in (data[:-3], data + b"\0"):
        with pytest.raises(CorruptRecordError, match="malformed"):
            records_of(DefaultRecordBatch(malformed), "t", 3)


@settings(deadline=None)
@given(st.lists(st.binary(max_size=40), min_size=1), st.integers(1, 5000))
def test_keys_are_hashed_as_the_client_hashes_them(keys, count):
    wanted = [(murmur2(key) & 0x7FFFFFFF) % count for key in keys]
    assert partitions_of(keys, count).tolist() == wanted
