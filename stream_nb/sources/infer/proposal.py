"""Turns what the surveys of a log found into a first plan. What the user has set is kept."""

import re
from collections import Counter
from collections.abc import Sequence

from stream_nb.errors import quoted
from stream_nb.events.formats.connect import UNCHANGED
from stream_nb.events.numbers import written_number
from stream_nb.model.input.features import spelled
from stream_nb.settings import Settings
from stream_nb.settings.base import Section
from stream_nb.settings.model import REST
from stream_nb.sources.cells import decimal_mark
from stream_nb.sources.files.formats import TABLES
from stream_nb.sources.infer.choosing import choose
from stream_nb.sources.infer.features import (
    Guess,
    comes_with_label,
    missing_markers,
    numbers_in_text,
    readings_of,
)
from stream_nb.sources.infer.labels import null_words
from stream_nb.sources.infer.plan import Keys, ProposedConfig
from stream_nb.sources.infer.sample import FieldSample, Values, present
from stream_nb.sources.infer.survey import Survey

_KEY_ORDER = ("role", "envelope", "label", "time", "time_unit", "id")
_DEFAULTS = {"id": "id", "label": "label", "time": "time", "envelope": "none"}


def propose(events: Survey, labellers: Sequence[Survey], settings: Settings) -> ProposedConfig:
    surveys = [events, *labellers]
    origin = ", ".join(part.source for survey in surveys for part in survey.parts[:3])
    plan = ProposedConfig(
        [
            f"Drafted by `stream-nb init` from {events.sample.size:,} events of {origin}.",
            "Check the label and the types; every other setting has a default.",
        ],
        {"kafka": {}, "source": {}, "events": {}, "labels": {}},
        {name: _given(section) for name, section in settings.inputs.items() if name != events.name},
        {name: _given(feature) for name, feature in settings.features.items()},
    )
    sample = events.sample
    if events.schema.get("id") in sample.fields:
        sample = sample.by_id(events.schema["id"])
    cells = {
        name: values
        for name, values in sample.features.items()
        if name != events.schema.get("label")
    }
    missing = missing_markers(cells) if events.format in TABLES else []
    found = {"kafka": _topics(surveys), "source": _source(surveys, missing), "labels": {}}
    if events.is_change_feed and events.schema.get("id"):
        found["labels"] = {"same_id": "update"}
    for name, keys in found.items():
        given = _given(getattr(settings, name))
        given = {key: value for key, value in given.items() if name != "kafka" or key == "input"}
        plan.sections[name] = keys | given
        plan.notes |= {f"{name}.{key}": [] for key in given}
    plan.sections["events"] = _schema(events, "events", plan)
    for survey in labellers:
        # An input has the keys of [events] unless it says otherwise.
        unset = {
            key: default
            for key, default in _DEFAULTS.items()
            if events.schema.get(key, default) != default
        }
        own = _schema(survey, f"inputs.{survey.name}", plan)
        plan.inputs[survey.name] = own | {
            key: value for key, value in unset.items() if key not in own
        }
        if "time_unit" in events.schema:
            plan.inputs[survey.name].setdefault("time_unit", "seconds")
    labels = _labels(events, sample, labellers)
    plan.guessed = _features(events, sample, labels, plan, settings)
    return plan


def _given(section: Section) -> Keys:
    return section.model_dump(exclude_unset=True, exclude_none=True)


def _topics(surveys: Sequence[Survey]) -> Keys:
    names = [survey.name for survey in surveys]
    legal = all(re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII) for name in names)
    return {"input": names} if len(names) > 1 and legal else {}


def _source(surveys: Sequence[Survey], missing: list[str]) -> Keys:
    """Returns the keys of [source] that all the tables agree on, since the section is for all
    files.
    """
    tables = [survey.found for survey in surveys if survey.format in TABLES]
    tables = tables or [surveys[0].found]
    found = {
        key: value for key, value in tables[0].items() if all(value == t.get(key) for t in tables)
    }
    if len(surveys) > 1:
        found.pop("order", None)  # events and labels are merged by time in any case
    return found | ({"missing": missing} if missing else {})


def _schema(survey: Survey, section: str, plan: ProposedConfig) -> Keys:
    keys = {key: survey.schema[key] for key in _KEY_ORDER if key in survey.schema} | survey.schema
    if "label" in keys:
        classes = Counter(_classes(survey.sample.fields[keys["label"]]))
        if "rename_labels" not in keys and (nulls := null_words(classes)):
            keys["rename_labels"] = dict.fromkeys(nulls, "")
            plan.notes[f"{section}.rename_labels"] = ["These mean that there is no label."]
            classes = Counter({name: n for name, n in classes.items() if name not in nulls})
        top = ", ".join(f"{quoted(name, 24)} {n:,}" for name, n in classes.most_common(3))
        more = ", …" * (len(classes) > 3)
        plan.notes[f"{section}.label"] = [f"{len(classes):,} classes: {top}{more}"]
    plan.notes[section] = notes = []
    if survey.format == "mail":
        notes += [
            "Labels are folders' names. Join them like this:",
            'rename_labels = { Junk = "spam", Inbox = "ham" }',
        ]
        return keys
    for role in ("time", "id"):
        if role not in keys:
            notes.append(f"No {role} was found.")
        elif keys[role] == "" and role not in survey.given:
            note = f"The field called {role} does not hold the event's {role}."
            plan.notes[f"{section}.{role}"] = [note]
    if not keys.get("id"):
        notes.append("Labels that come late need events.id, to find their event.")
    return keys


def _classes(labels: Values) -> list[str]:
    return [spelled(label[0] if isinstance(label, tuple) else label) for label in present(labels)]


def _labels(events: Survey, sample: FieldSample, labellers: Sequence[Survey]) -> Values:
    """Returns a label for each row of the sample, from whichever input has one."""
    labels = sample.fields.get(events.schema.get("label", ""), [None] * sample.size)
    for survey in labellers:
        ids, given = (survey.sample.fields[survey.schema[role]] for role in ("id", "label"))
        by_id = dict(zip(map(spelled, ids), given, strict=True))
        pairs = zip(sample.fields[events.schema["id"]], labels, strict=True)
        labels = [by_id.get(spelled(event_id), label) for event_id, label in pairs]
    return labels


def _features(
    events: Survey, sample: FieldSample, labels: Values, plan: ProposedConfig, settings: Settings
) -> dict[str, Guess]:
    missing = plan.sections["source"].get("missing", [])
    prefix, declared, free = "features." if sample.beside else "", settings.features, events.free
    label, renamed = (
        events.schema.get("label", ""),
        plan.sections["events"].get("rename_labels", {}),
    )

    def classes(given: Values) -> Values:
        names = (None if value is None else _classes([value])[0] for value in given)
        return [renamed.get(name, name) or None for name in names]

    # A row may gain a field along with its label, which merging its versions would hide.
    labels, unmerged = classes(labels), classes(events.sample.fields.get(label, []))
    readings, columns = {}, {}
    for name, cells in sample.features.items():
        if prefix + name not in free:
            if prefix:  # inside `features`, a label would be learned as one
                readings[name] = [Guess("ignore", "the label, id or time", firm=True)]
        elif name not in (*declared, REST, "retract") and REST not in declared:
            values = [None if value in missing else value for value in cells]
            versions = [None if own == UNCHANGED else own for own in events.sample.features[name]]
            readings[name] = readings_of(name, values, labels, events.draw.share)
            if events.format == "mail" and name in ("subject", "body"):
                readings[name] = [Guess("text", "free text", firm=True)]
            elif comes_with_label(values, labels) or (
                unmerged and comes_with_label(versions, unmerged)
            ):
                reason = "comes only with the label, so no event has it when it is predicted"
                readings[name] = [Guess("ignore", reason, warn=True, firm=True)]
            elif events.format not in TABLES and numbers_in_text(present(values)) == "formatted":
                reason = "holds amounts that JSON gives as text; write plain numbers to learn them"
                readings[name] = [Guess("text", reason, warn=True)]
            if not (readings[name][0].type == "vector" and readings[name][0].firm):
                columns[name] = _as_read(values) if events.format in TABLES else values
    chosen = choose(readings, columns, labels)
    return {name: guess for name, guess in chosen.items() if name not in declared}


def _as_read(values: Values) -> Values:
    """Converts formatted numbers, as a table's reader does once they are declared."""
    if numbers_in_text(known := present(values)) != "formatted":
        return values
    mark = decimal_mark(map(str, known)) or "."
    return [written_number(str(value), mark) for value in values]
