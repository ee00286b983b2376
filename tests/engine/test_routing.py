import random

import pytest
from kafka.partitioner.default import murmur2

from stream_nb.engine.routing import owners_of
from stream_nb.engine.spans import Spans


@pytest.mark.parametrize("partitions", [1, 4, 7, 1000])
def test_an_id_is_owned_where_kafka_puts_it_as_a_key(partitions):
    rng = random.Random(0)
    ids = [rng.randbytes(size).replace(b"\x1d", b"") for size in range(40) for _ in range(10)] + [
        "é日本".encode()
    ]
    wanted = [(murmur2(key) & 0x7FFFFFFF) % partitions for key in ids]
    assert owners_of(Spans.of(ids), partitions).tolist() == wanted
    scoped = [b"a tenant\x1d" + key for key in ids]
    assert owners_of(Spans.of(scoped), partitions).tolist() == wanted
