"""The demo's simulated reviewer, who starts the model off and leaves the rest to the page."""

from collections.abc import Mapping

from stream_nb.demo.figures import Prediction
from stream_nb.kafka.interface import Outgoing, Sender
from stream_nb.records import Record
from stream_nb.review.answers import Answer, AnswerFormat
from stream_nb.settings import Settings


class Reviewer:
    """Gives the labels that the worker asks for, where it knows the truth."""

    def __init__(self, truths: Mapping[str, str], settings: Settings, sender: Sender) -> None:
        self._truths, self._settings, self._sender = truths, settings, sender
        self._format = AnswerFormat(settings, settings.kafka.input[0], is_topic=True)
        self.sent = 0

    def answer(self, records: list[Record]) -> None:
        labels = []
        for prediction in filter(None, map(Prediction.of, records)):
            is_asked = prediction.audit or prediction.decision in self._settings.audit.always
            if is_asked and (key := prediction.id) and key in self._truths:
                record = self._format.event(Answer(key, self._truths[key], "simulated")).record
                labels.append(Outgoing(record.source, record.value, key.encode()))
        if labels:
            self._sender.send(labels)
            self.sent += len(labels)
