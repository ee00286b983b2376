import numpy as np
import pytest

from stream_nb.engine.store import index
from stream_nb.engine.store.index import Index, keys_of


@pytest.mark.parametrize("high_bits", [0, 0xFF << 56], ids=["spread", "crowded at the end"])
def test_the_index_equals_a_dict(high_bits, monkeypatch):
    monkeypatch.setattr(index, "_MOVED_AT_ONCE", 50)
    rng, table, plain = np.random.default_rng(0), Index(np.zeros), {}
    pool = keys_of(rng.integers(2**64, size=1500, dtype=np.uint64) | np.uint64(high_bits))
    for _ in range(150):
        keys = rng.choice(pool, rng.integers(80))
        if rng.random() < 0.6:
            values, sizes = rng.integers(2**32, size=len(keys)), rng.integers(1, 10**6, len(keys))
            table.put(keys, values, sizes)
            plain.update(zip(keys.tolist(), zip(values, sizes, strict=True), strict=True))
        else:
            table.remove(keys)
            for key in keys.tolist():
                plain.pop(key, None)
        values, most_bytes = table.find(pool)
        wanted, sizes = np.array([plain.get(key, (-1, 0)) for key in pool.tolist()]).T
        assert values.tolist() == wanted.tolist()
        assert ((sizes <= most_bytes) & (most_bytes <= np.maximum(2 * sizes, 512))).all()
    assert len(plain) > 500


def test_an_index_that_is_emptied_as_it_is_filled_does_not_grow():
    rng, table, sizes = np.random.default_rng(0), Index(np.zeros), set()
    for _ in range(20):
        keys = keys_of(rng.integers(2**64, size=100, dtype=np.uint64))
        table.put(keys, np.arange(100), np.ones(100))
        table.remove(keys)
        sizes.add(table.memory_bytes)
    assert len(sizes) == 1
