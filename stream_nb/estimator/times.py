"""Reads an example's time, and keeps one wild date from moving the model's clock."""

from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from stream_nb.errors import InputError
from stream_nb.estimator.natives import is_missing
from stream_nb.records import LAST_TIME

_MAX_JUMP = 366 * 86400


class StreamTime(msgspec.Struct, array_like=True):
    """Tracks the time of the learned examples. Pickles hold these fields in this order."""

    latest: float = 0.0
    last: float = 0.0  # stands in for a missing or wild time
    doubted: float | None = None  # the previous time, if it was not believed
    believed: int = 0

    def believe(self, time: float | None) -> float:
        """Returns the time to learn an example at.

        A jump is believed while there is little to hold against it, or when it is repeated.
        """
        if time is None:
            return self.last
        if abs(time - self.last) > _MAX_JUMP and self.believed > 1:
            doubted, self.doubted = self.doubted, time
            if doubted is None or abs(time - doubted) > _MAX_JUMP:
                return self.last
        self.believed += 1
        self.latest, self.last, self.doubted = max(self.latest, time), time, None
        return time


def epoch(time: Any) -> float | None:
    """Returns a time as epoch seconds, or None if it is missing. A naive datetime is in UTC.

    >>> epoch(datetime(1970, 1, 2)), epoch(np.datetime64("1970-01-02")), epoch(86400)
    (86400.0, 86400.0, 86400.0)
    """
    if time is None:
        return None
    if isinstance(time, np.datetime64):
        time = time.astype("datetime64[us]").item()
    if is_missing(time):
        return None
    if type(time) is date:
        time = datetime(time.year, time.month, time.day)
    if isinstance(time, datetime):
        time = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if type(time) is bool or not isinstance(time, Real | Decimal) or not abs(time) <= LAST_TIME:  # type: ignore[operator]
        raise InputError("t must be a datetime or epoch seconds, before the year 2200")
    return float(time)
