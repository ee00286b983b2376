"""Tells, of several files, which hold events and which hold labels for them."""

from collections import defaultdict
from collections.abc import Sequence

from stream_nb.errors import InputError, listed, printable, quoted
from stream_nb.events.inputs import role_of
from stream_nb.settings import Settings
from stream_nb.sources.infer import keys
from stream_nb.sources.infer.survey import Survey
from stream_nb.sources.parts import Part

_MAX_INPUTS = 8  # more are the pieces of one log


def survey_inputs(parts: Sequence[Part], settings: Settings) -> tuple[Survey, list[Survey]]:
    """Surveys all the events as one, and each input of labels.

    Each survey has its id, label and time.
    """
    groups = defaultdict(list)
    for part in parts:
        groups[part.input].append(part)
    labels: list[Survey] = []
    if 1 < len(groups) <= _MAX_INPUTS:
        surveys = [Survey(group, settings) for group in groups.values()]
        events = min(surveys, key=lambda survey: _unlike_events(survey, settings))
        labels = [
            survey for survey in surveys if survey is not events and _link(events, survey, settings)
        ]
    if not labels or len(labels) + 1 < len(groups):
        linked = {"id": events.schema["id"]} if labels else {}
        rest = [part for part in parts if all(part.input != survey.name for survey in labels)]
        events = Survey(rest, settings)
        events.schema |= linked
    for survey in labels:
        survey.find_time(of_label=True)
        if survey.schema.get("label") not in survey.sample.fields and len(labels) > 1:
            survey.schema.pop("label", None)  # --label names the column of another
        survey.find_label()
    if not labels:
        events.find_label(needed=False)
    elif (own := events.named_label()) and own in (
        "label",
        *(survey.schema["label"] for survey in labels),
    ):
        events.schema["label"] = own
    else:
        events.schema.pop("label", None)
    events.find_time()
    events.find_id()
    return events, labels


def _unlike_events(survey: Survey, settings: Settings) -> tuple[bool, bool, int, int]:
    """Returns a sort key that puts the likeliest input of events first.

    Events have fewer labels than the file that labels them, and more records and text.
    """
    label, fields = survey.named_label(), survey.sample.fields
    labelled = label is not None and label != "category" and None not in fields[label][:100]
    text = sum(len(str(value)) for values in fields.values() for value in values[:100])
    size = round(survey.sample.size / survey.draw.share)
    return role_of(settings, survey.name) == "labels", labelled, -text * size, -size


def _link(events: Survey, other: Survey, settings: Settings) -> bool:
    """Gives both their id, and `other` its role, if it holds labels for `events`."""
    if other.given.get("role") == "mixed" or "mail" in (events.format, other.format):
        return False
    ours, theirs = (
        {name: fields[name]} if name in fields else fields
        for survey in (events, other)
        for name, fields in [(survey.schema.get("id"), survey.sample.fields)]
    )
    link = keys.shared_id(ours, theirs, (events.name, other.name), events.draw.share)
    time = keys.likely_time(events.free, settings.source.time_format)
    label = events.named_label()
    features = set(events.sample.fields) - {link and link.in_events, time, label, "id"}
    alike = 2 * len(features & set(other.sample.fields)) > len(features)
    if link is None and not alike:
        events_name, other_name = events.parts[0].source, other.parts[0].source
        raise InputError(
            printable(
                f"{other_name} has other fields than {events_name}, and shares no ids with it, so "
                "it is neither more events nor their labels; draft a config for each file, or "
                "check that both name the events by the same ids"
            )
        )
    if link is None or (alike and "role" not in other.given):
        return False
    events.schema["id"] = link.in_events
    other.schema |= {"role": "labels", "id": link.in_labels}
    if link.rivals:
        other.warnings.append(
            f"took {quoted(link.in_labels)} in {other.parts[0].source} for the id of the event, "
            f"though {listed(link.rivals)} would match too; check inputs.{other.name}.id"
        )
    return True
