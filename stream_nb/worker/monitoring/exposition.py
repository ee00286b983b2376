"""Builds metric families. Users' text stays text, and carries nothing that a terminal obeys."""

import re
from collections.abc import Iterable, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

PREFIX = "stream_nb_"

# The format escapes \n itself. A backslash that reads like one of our escapes is escaped too, so
# that two names never become one.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    r"|\\(?=x[0-9a-f]{2}|u[0-9a-f]{4})"
)

Values = Mapping[str, float | None]
Series = Iterable[tuple[Sequence[str], float | None]]  # each one's label values, and its value


def gauge(name: str, text: str, values: Values, label: str = "") -> Metric:
    return gauges(name, text, [label] if label else [], _series(values))


def counter(name: str, text: str, values: Values, label: str) -> Metric:
    return counters(name, text, [label] if label else [], _series(values))


def gauges(name: str, text: str, labels: Sequence[str], series: Series) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, text, labels=labels), series)


def counters(name: str, text: str, labels: Sequence[str], series: Series) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, text, labels=labels), series)


def _series(values: Values) -> Series:
    return (([key], value) for key, value in values.items())


def _filled(family: GaugeMetricFamily | CounterMetricFamily, series: Series) -> Metric:
    """A series without a value is left out."""
    for values, value in series:
        if value is not None:
            family.add_metric([_UNSAFE.sub(_escaped, text) for text in values], value)
    return family


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
