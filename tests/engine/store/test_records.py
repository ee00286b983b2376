import numpy as np
import pytest

from stream_nb.engine.spans import Spans
from stream_nb.engine.store import records
from stream_nb.engine.store.records import CONFIRMED, EARLY, MAX_LABELS, NONE, Table
from stream_nb.errors import StateError

NAMES = ["ham", "spam", "日本", "x" * 300, ""]  # the last is only ever a source
NUMBERS = ["time", "given", "seen", "tick", "doubt", "version", "outcome", "serial", "origin"]
COLUMNS = [*NUMBERS, "width", "state", "level", "dated", "retired"]


def random_table(seed, count):
    rng, table = np.random.default_rng(seed), Table.blank(count)
    rows, history = table.rows, table.history
    for column in COLUMNS:
        rows[column] = rng.integers(10**9 if column in NUMBERS else 3, size=count)
    rows["state"] = rng.integers(EARLY, CONFIRMED + 1, count)
    rows["history"] = rng.integers(MAX_LABELS + 1, size=count)
    rows["label"] = rng.integers(NONE, 4, count)
    for column, places in (("features", count), ("served", count), ("learned", 4)):
        rows[column] = np.where(rows["state"] == EARLY, NONE, rng.integers(places, size=count))
    for column in ("time", "date", "dated", "inline", "undone", "source"):
        history[column] = rng.integers(len(NAMES), size=history.shape)
    history["label"] = rng.integers(NONE, 4, history.shape)
    table.ids = records.encoded_ids([[None, n, f"é{n}"][n % 3] for n in range(count)])
    table.features = [rng.bytes(rng.choice([1, 40, 70_000])) for _ in range(count)]
    table.served = Spans.of([rng.bytes(rng.integers(90)) for _ in range(count)])
    table.names = NAMES
    return table


def spelled_out(table, number):
    row, history = table.rows[number], table.history_of(number)
    return (
        row[COLUMNS].item(),
        table.id_of(number),
        table.features_of(number),
        table.served_of(table.rows[[number]]).apart(),
        [table.name(name) for name in (row["label"], row["learned"], *history["label"])],
        [table.name(source) for source in history["source"]],
        history[["time", "date", "dated", "inline", "undone"]].tolist(),
    )


def packed(table, chosen):
    return records.pack(table, chosen, table.rows.take(chosen)).data.tobytes()


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize("seed", range(5))
def test_records_unpack_as_they_were_packed(seed, count):
    table = random_table(seed, count)
    chosen = np.random.default_rng(seed).permutation(count)[: count // 2 + 1]
    again = records.unpack(records.split(packed(table, chosen)))
    assert [spelled_out(again, n) for n in range(len(again))] == [
        spelled_out(table, n) for n in chosen
    ]


@pytest.mark.parametrize("missing", [1, 30])
def test_a_record_that_is_cut_off_is_refused(missing):
    data = packed(random_table(0, 3), np.arange(3))
    with pytest.raises(StateError, match="cut off"):
        records.unpack(records.split(data[:-missing]))
