"""Leaves out the series that count a class's corrections, until the class has one.

With many classes these are about half of a worker's series, and most stay at 0 for ever.
"""

from collections.abc import Iterable

from prometheus_client.core import Metric, Sample

from stream_nb.worker.monitoring.exposition import PREFIX

FEW_CLASSES = 20  # whose series are all shown from the start
# Prometheus's increase() misses whatever a series has counted before its first scrape. So a new
# series reads 0 for this long, which is more than the usual time between scrapes.
LEAD_SECONDS = 90


class CorrectionFilter:
    def __init__(self) -> None:
        self._shown_from: dict[tuple[str, ...], float] = {}  # when each shows its real value

    def apply(self, families: Iterable[Metric], classes: int, now: float) -> None:
        """Changes the families in place. They must be all those of one scrape."""
        before, self._shown_from = self._shown_from, {}
        is_few = classes <= FEW_CLASSES
        for family in families:
            kept = []
            for sample in family.samples:
                if not _counts_corrections(sample):
                    kept.append(sample)
                elif sample.value or is_few:
                    key = sample.name, *sample.labels.values()
                    start = now if is_few else before.get(key, now + LEAD_SECONDS)
                    self._shown_from[key] = start
                    kept.append(sample if now >= start else sample._replace(value=0))
            family.samples = kept


def _counts_corrections(sample: Sample) -> bool:
    labels = sample.labels
    is_revision = sample.name == f"{PREFIX}revisions_total" or labels.get("change") == "removed"
    return is_revision and bool(labels.get("class") or labels.get("action"))
