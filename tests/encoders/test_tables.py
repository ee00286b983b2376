import numpy as np
import pytest

from tests.support.encoders import VOCABULARY, tiny_encoder

MAKING = "making the static table"


def test_a_table_is_made_once(start, folder, caplog):
    first, second = (start(folder, "static").encode(VOCABULARY) for _ in range(2))
    assert caplog.text.count(MAKING) == 1
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    "harm",
    [lambda it: b"", lambda it: it[:-100], lambda it: it[:999] + bytes([it[999] ^ 1]) + it[1000:]],
)
def test_a_damaged_table_is_made_again(start, folder, tables, caplog, harm):
    first = start(folder, "static").encode(VOCABULARY)
    (path,) = tables.rglob("*.npz")
    path.write_bytes(harm(path.read_bytes()))
    for _ in range(2):
        assert np.array_equal(start(folder, "static").encode(VOCABULARY), first)
    assert caplog.text.count(MAKING) == 2


def test_a_table_that_cannot_be_kept_is_made_at_each_start(start, folder, tables, caplog):
    tables.write_text("This is no folder.")
    first, second = (start(folder, "static").encode(VOCABULARY) for _ in range(2))
    assert caplog.text.count(MAKING) == caplog.text.count("HF_ASSETS_CACHE") == 2
    assert np.array_equal(first, second)


def test_new_weights_get_a_new_table(start, folder):
    first = start(folder, "static").encode(["cash"])
    assert not np.allclose(start(tiny_encoder(folder, seed=1), "static").encode(["cash"]), first)


def test_a_wide_table_is_reduced(start, folder, monkeypatch):
    monkeypatch.setattr("stream_nb.encoders.table.MAX_DIMENSIONS", 6)
    encoder = start(folder, "static")
    cash, refund, rain = encoder.encode(["cash", "refund", "rain"])
    assert encoder.dimensions == len(cash) == 6
    assert cash @ refund > cash @ rain + 0.5


def test_the_table_does_not_depend_on_which_way_the_axes_come_out(
    start, folder, tables, monkeypatch
):
    tables.touch()
    first, eigh = start(folder, "static").encode(VOCABULARY), np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda it: (eigh(it)[0], -eigh(it)[1]))
    assert np.array_equal(start(folder, "static").encode(VOCABULARY), first)
