"""Many examples at once: data frames, series, lists and arrays, and answers of the same kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from river.utils import dataframe

from stream_nb.compiled import Array
from stream_nb.errors import InputError
from stream_nb.estimator.natives import TEXT_FIELD


class Table:
    """Reads the rows of `X` as examples, and gives answers in the same kind of container.

    A series is the text, unless the model `knows` no text but a field of the series' name.
    """

    def __init__(self, X: Any, knows: Callable[[str], bool]) -> None:
        self.text_column: str | None = None  # what the user calls the text
        self._frame: Any = None
        if isinstance(X, list | tuple | np.ndarray) and getattr(X, "ndim", True):
            self.examples = [_example(row) for row in X]
            return
        with suppress(TypeError):
            self._frame = dataframe.into_frame(X)
            self.examples = list(self._frame.iter_rows(named=True))
            return
        try:
            series = dataframe.into_series(X)
        except TypeError:
            raise InputError(
                f"X must be a data frame, a series, a list or an array, not a {type(X).__name__}"
            ) from None
        name = str(series.name or TEXT_FIELD)
        if not knows(name):
            self.text_column, name = None if name == TEXT_FIELD else name, TEXT_FIELD
        elif knows(TEXT_FIELD):
            name = TEXT_FIELD
        self._frame = series.alias(name).to_frame()
        self.examples = list(self._frame.iter_rows(named=True))

    def labels(self, chosen: list[Any]) -> Any:
        if self._frame is None:
            return chosen
        return dataframe.to_native_series(chosen, name=None, like=self._frame)

    def probabilities(self, rows: Array, labels: list[Any]) -> Any:
        if self._frame is None:
            return [
                dict(zip(labels, row, strict=True)) if any(row) else {} for row in rows.tolist()
            ]
        return dataframe.to_native_frame(rows, like=self._frame, columns=labels)


def _example(row: Any) -> Any:
    """Returns a row as an example. Unnamed columns are numbered from 0, as in a data frame."""
    if isinstance(row, np.void) and row.dtype.names:
        return dict(zip(row.dtype.names, row.item(), strict=True))
    return dict(enumerate(row)) if isinstance(row, list | tuple | np.ndarray) else row


@contextmanager
def in_row(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"row {number}: {error}") from None
