"""Reads Parquet through DuckDB. Columns keep their types, so text that looks numeric stays text."""

import glob
import json
import os
from collections.abc import Callable, Iterator

import duckdb

from stream_nb.events.numbers import plain_number
from stream_nb.events.time import AmbiguousCell
from stream_nb.records import Record
from stream_nb.sources.cells import Numbers, decimal_mark, label_value
from stream_nb.sources.files.file import File
from stream_nb.sources.readers.tables.columns import (
    NUMERIC_TYPES,
    column_keys,
    declared_type,
    time_reader,
    with_features_apart,
)
from stream_nb.sources.reading import Reading

# One thread reads ahead by one row group only. Nothing is ever downloaded.
_CONFIG = {"threads": "1", "autoinstall_known_extensions": "false"}
_TABLE = "read_parquet($path, hive_partitioning = false, binary_as_string = $texts)"
_NESTED = ("struct", "map", "list", "array", "union", "variant")
_ROWS_AT_ONCE = 1024


def _integer(value: object) -> object:
    """Turns an integer of over 64 bits into text, since it is a code."""
    return str(value) if (whole := plain_number(str(value))) is None else whole


# DuckDB writes NaN into JSON, and integers of any length.
_parse_nested = json.JSONDecoder(parse_constant=lambda name: None, parse_int=_integer).decode


def read_parquet(file: File, reading: Reading) -> Iterator[Record]:
    with file.on_disk() as path, duckdb.connect(config=dict(_CONFIG)) as database:
        try:
            database.execute("SET enable_progress_bar = false")
            database.execute("SET enable_external_file_cache = false")
            database.execute("SET TimeZone = 'UTC'")  # or times are spelt in the machine's zone
            yield from _records(database, glob.escape(os.path.abspath(path)), file, reading)
        except duckdb.Error as error:
            raise file.error(f"cannot read it as Parquet: {str(error).splitlines()[0]}") from None


def _records(
    database: duckdb.DuckDBPyConnection, path: str, file: File, reading: Reading
) -> Iterator[Record]:
    options = {"path": path, "texts": False}

    def query(select: str, rest: str = "") -> duckdb.DuckDBPyConnection:
        return database.execute(f"SELECT {select} FROM {_TABLE} {rest}", options)

    def sample(column: str) -> list[tuple[int, str]]:
        first = enumerate(query(column, "LIMIT 5000").fetchall(), 1)
        return [(row, cell) for row, (cell,) in first if cell and cell not in missing]

    events, source = reading.settings.events, reading.settings.source
    missing = {"", *source.missing}
    # Some writers store text as plain bytes. Only this option reaches those in a list or a struct.
    kinds = [kind for _, kind, *_ in query("*", "LIMIT 0").description]
    options["texts"] = any(kind.id in _NESTED and "BLOB" in str(kind) for kind in kinds)
    # Warehouses export integers as decimals, and a float would round a long id.
    types = {
        name: "hugeint" if kind.id == "decimal" and str(kind).endswith(",0)") else kind.id
        for name, kind, *_ in query("*", "LIMIT 0").description
    }
    types.pop("__index_level_0__", None)  # the row numbers that pandas adds
    nested = [name for name, kind in types.items() if kind in _NESTED]
    keys = column_keys(list(types), file, reading, nested=nested)
    if len(set(keys)) < len(keys):
        raise file.error("two columns' names differ only in case or spaces; rename one")
    selected, converters = [], dict[str, Callable[[str], object]]()
    for key, (name, kind) in zip(keys, types.items(), strict=True):
        selected.append(_expression(name, kind, is_time=key == events.time))
        is_text = kind in ("varchar", "blob")
        if kind in _NESTED:
            converters[key] = _parse_nested
        elif kind == "hugeint":
            converters[key] = _integer
        elif is_text and key == events.time:
            converters[key] = time_reader(sample(selected[-1]), file, reading)
        elif is_text and key == events.label:
            converters[key] = label_value
        elif is_text and declared_type(key, reading.settings) in NUMERIC_TYPES:
            mark = source.decimal or decimal_mark(cell for _, cell in sample(selected[-1]))
            converters[key] = Numbers(mark, None, lambda text: None)
        elif is_text:
            converters[key] = str

    total, number = query("count(*)").fetchall()[0][0], 0
    file.progress = lambda: number / (total or 1)
    result = query(", ".join(selected))
    while rows := result.fetchmany(_ROWS_AT_ONCE):
        for row in rows:
            number += 1
            if reading.skips():
                continue
            body = dict(zip(keys, row, strict=True))
            try:
                for key, convert in converters.items():
                    cell = body[key]
                    body[key] = None if cell is None or cell in missing else convert(cell)
            except AmbiguousCell as doubt:
                raise file.error(str(doubt), number) from None
            if "features" in body and "features" not in nested:
                body = with_features_apart(body, reading)
            yield Record(b"", file.name, number, body=body)


def _expression(name: str, kind: str, *, is_time: bool) -> str:
    column = '"' + name.replace('"', '""') + '"'
    if kind in _NESTED:
        return f"to_json({column})::VARCHAR"
    if kind == "blob":  # bytes that are no text, such as a binary id, keep their escapes
        return f"coalesce(try(decode({column})), {column}::VARCHAR)"
    if is_time and kind.startswith(("timestamp", "date")):
        return f"epoch({column})"
    if kind in ("float", "decimal"):  # by way of its digits, so that 0.1 stays 0.1
        column, kind = f"{column}::VARCHAR::DOUBLE", "double"
    if kind == "double":
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    if kind in ("boolean", "varchar") or kind.endswith(("int", "integer")):
        return column
    return f"{column}::VARCHAR"
