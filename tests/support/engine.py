"""Drives the production engine with events written as dictionaries."""

import gzip
import json

from msgspec.structs import replace

from stream_nb.engine.engine import Engine
from stream_nb.engine.repair import Report, repair
from stream_nb.events.builder import EventBuilder
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model
from stream_nb.records import Record
from stream_nb.settings.loading import validate_settings
from tests.model.counts import counts as counts
from tests.support.data import public_data

TEXTBOOK = {"smoothing": "laplace", "calibrate": False}


class Stream:
    """`Stream(model={"half_life": 5}).send(event, ...)` returns the predictions."""

    def __init__(self, start_from=None, **sections):
        self.engine = Engine(start_from or Model(validate_settings(sections)))
        self.model = self.engine.model
        self.builder = EventBuilder(self.model.settings)
        self.tally = Tally()
        self.results = []
        self.rejections = []
        self._sent = 0

    def send(
        self, *events, batch=5000, partition=0, learning=True, source="log", cut=False, **options
    ):
        """With `cut`, the engine may cut each batch further, as it does for its drivers."""
        values = [e if isinstance(e, bytes) else json.dumps(e).encode() for e in events]
        records = [Record(value, source, self._sent + n) for n, value in enumerate(values, 1)]
        self._sent += len(records)
        predictions = []
        for start in range(0, len(records), batch):
            decoded, rejections = self.builder.build(records[start : start + batch])
            if not learning:
                decoded = [replace(event, learn=False) for event in decoded]
            self.rejections += rejections
            for part in self.engine.batches(decoded, partition) if cut else [decoded]:
                predictions += self._note(self.engine.process(part, partition, **options))
        return predictions

    def repair(self, order, partition=0):
        report = Report()
        for plan in filter(None, repair(self.engine, partition, order, report)):
            self._note(self.engine.remember(self.engine.run(plan)))
        return report

    def _note(self, result):
        self.results.append(result)
        self.rejections += result.plan.rejections
        self.tally.add(result.outcomes)
        self.tally.revise(result.answer.revisions)
        return result.predictions.objects()

    @property
    def store(self):
        return self.engine.partition(0).store

    def total(self, result):
        """Returns how many labels have come to this result."""
        return sum(each.labels[result] for each in self.results)

    def lost(self, kind):
        return sum(getattr(each.plan.losses, kind) for each in self.results)

    def learn(self, features, label, times=1):
        self.send(*[{"features": features, "label": label}] * times)
        return self

    def predict(self, features):
        return self.send({"features": features})[0]

    def probabilities(self, features):
        return self.predict(features)["probabilities"]


def remembered_ids(store):
    return [table.id_of(row) for table in store.tables() for row in range(len(table))]


def public_stream(name):
    with gzip.open(public_data(f"streams/{name}.jsonl.gz")) as lines:
        return [json.loads(line) for line in lines]
