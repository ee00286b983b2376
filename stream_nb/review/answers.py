"""Writes reviewers' answers as label records, in the shape that one input is read in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import BadEvent, InputError, toml_key
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.inputs import input_name, schema_of
from stream_nb.events.schema import LABEL_SOURCE
from stream_nb.records import Record
from stream_nb.review.cases import Case
from stream_nb.settings import Settings
from stream_nb.tenancy import scoped, unscoped


class Answer(NamedTuple):
    id: str
    label: str | None  # None withdraws
    reviewer: str


class AnswerFormat:
    """The `destination` is a topic or a file. One thread at a time may use it."""

    def __init__(self, settings: Settings, destination: str, *, is_topic: bool) -> None:
        self._destination, self._partition = destination, 0 if is_topic else None
        self._name, self._has_tenants = (
            input_name(destination, is_topic),
            bool(settings.tenant_path),
        )
        self._keys, self.builder = schema_of(settings, self._name), EventBuilder(settings)

    def check(self) -> None:
        """Refuses an input that would not read an answer as it was meant."""
        key = scoped("the tenant" if self._has_tenants else None, "the id")
        try:
            found = self.event(Answer(key, "the label", "the reviewer"))
        except BadEvent:
            found = None
        if not found or (found.id, found.source, found.features) != (
            key,
            "the reviewer",
            None,
        ):
            raise InputError(
                f"answers are plain JSON, which {self._destination} is not set up to read; add "
                f'[inputs.{toml_key(self._name)}] with envelope = "none", id = "id", '
                'label = "label" and, if there are tenants, tenant = "tenant"'
            )

    def event(self, answer: Answer, features: dict[str, Any] | None = None) -> Event:
        """Returns the answer as it will be read, with the record to write. Raises BadEvent.

        It has no time, so that it counts as the newest word and follows its event in a replay.
        """
        keys, body = self._keys, dict[str, Any]()
        tenant, body[keys.id] = unscoped(answer.id) if self._has_tenants else (None, answer.id)
        body |= {keys.tenant: tenant} if keys.tenant else {}
        body |= {"retract": True} if answer.label is None else {keys.label: answer.label}
        body[keys.label_source or LABEL_SOURCE] = answer.reviewer
        body |= {"features": features} if features else {}
        record = Record(msgspec.json.encode(body), self._destination, 0, self._partition)
        events, rejections = self.builder.build([record])
        for rejection in rejections:
            raise BadEvent(rejection.reason, rejection.detail)
        if answer.label is not None and events[0].label is None:
            raise BadEvent("bad_label", "rename_labels drops that label; choose another")
        return events[0]


def taking_back(case: Case, reviewer: str) -> Iterator[Answer]:
    """Gives the answers that leave a case as if this reviewer had never labelled it."""
    if reviewer in case.verdicts:
        yield Answer(case.id, None, reviewer)
        # Unless sources are ranked, a withdrawal takes back the others' labels too.
        others = [verdict for verdict in case.history if verdict.source != reviewer]
        if others and others[-1].label is not None:
            yield Answer(case.id, others[-1].label, others[-1].source)
