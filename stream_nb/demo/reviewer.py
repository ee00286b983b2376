"""The demo's stand-in for people: it labels what went to review, and what the audit asks for."""

from collections import Counter
from collections.abc import Mapping

import msgspec

from stream_nb.demo.figures import Prediction
from stream_nb.kafka.interface import Outgoing, Sender
from stream_nb.records import Record
from stream_nb.settings import Settings


class Reviewer:
    """Gives the labels that the worker asks for.

    It knows every event's label, so it also keeps the truth that the estimates aim at.
    """

    def __init__(self, truths: Mapping[str, str], settings: Settings, sender: Sender) -> None:
        self._truths, self._settings, self._sender = truths, settings, sender
        self.sent = 0
        self.taken: Counter[str] = Counter()  # by action
        self.right: Counter[str] = Counter()  # of those, the ones that named the true class
        self.predictions = self.correct = 0

    def answer(self, records: list[Record]) -> None:
        keys, topic, labels = self._settings.events, self._settings.kafka.input[0], []
        for prediction in filter(None, map(Prediction.of, records)):
            if prediction.id is None or prediction.id not in self._truths:
                continue
            truth, action = self._truths[prediction.id], prediction.decision or "-"
            self.predictions += 1
            self.correct += prediction.label == truth
            self.taken[action] += 1
            self.right[action] += action == truth
            if prediction.audit or action in self._settings.audit.always:
                label = msgspec.json.encode({keys.id: prediction.id, keys.label: truth})
                labels.append(Outgoing(topic, label, prediction.id.encode()))
        if labels:
            self._sender.send(labels)
            self.sent += len(labels)
