"""Guesses from a sample which fields are the label, the id and the time."""

import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from stream_nb.events.time import AmbiguousCell, Times, to_epoch
from stream_nb.model.input.features import spelled
from stream_nb.sources.infer.sample import Values, present

Fields = Mapping[str, Values]

ID_WORDS = {"id", "uuid", "guid", "key"}

_LABEL_NAMES = (
    *("label", "class", "target", "y", "outcome", "verdict", "intent", "sentiment", "spam"),
    *("fraud", "churn", "survived", "default", "diagnosis", "species", "category", "result"),
)
_LABEL_HINTS = {"type", "kind", "status", "decision", "tag", "tags", "topic", "queue", "team"}
_LABELLER_WORDS = {"reviewer", "annotator", "moderator", "analyst", "agent", "author", "user", "by"}
_SERIAL_WORDS = {"no", "nr", "num", "number", "ref", "reference"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "created", "sent", "received", "at"}
_LABEL_TIME_WORDS = {"updated", "label", "labelled", "labeled", "closed", "reviewed", "decided"}
_OTHER_TIME_WORDS = {"birth", "due", "expiry", "expires"}
_PLAUSIBLE_EPOCHS = (3e8, 5e9)  # 1979 to 2128
_ENOUGH_DATES = 10  # fewer may be in order by chance


class Link(NamedTuple):
    """Names the two fields that hold the same ids."""

    in_events: str
    in_labels: str
    rivals: list[str]  # other fields of the labels that fit as well


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def label_candidates(fields: Fields, max_classes: int) -> tuple[list[str], bool]:
    """Returns the fields that are likeliest to be the label, and whether a name leaves no doubt."""
    classes = {}
    for name, values in fields.items():
        known = present(values)
        measured = any(isinstance(value, float) and not value.is_integer() for value in known)
        several = any(isinstance(value, tuple) and len(value) > 1 for value in known)
        fits = known and not (measured or several) and len(set(known)) <= max_classes
        if fits and name != "retract" and not holds_dates(known):
            classes[name] = len(set(known)), len(known)
    for exact in (True, False):
        for word in _LABEL_NAMES if exact else (*_LABEL_NAMES, "labels"):  # Jira's are mere tags
            for name, (count, _) in classes.items():
                if words(name) == [word] if exact else count > 1 and words(name)[-1] == word:
                    return [name], exact
    few = {name: n for name, (n, size) in classes.items() if 1 < n <= max(2, size / 2)}
    names, fewest = list(fields), min(few.values(), default=0)

    def signs(name: str) -> int:
        """Scores how much a field looks like the label.

        Labels usually have a telling name, few values, and the last place or the first.
        """
        first, last = words(name)[0], words(name)[-1]
        named = (last in _LABEL_HINTS or first == "is") - (last in _LABELLER_WORDS)
        placed = 2 if name == names[-1] else 1 if name == names[0] else 0
        return 3 * named + placed + 2 * (few[name] == fewest)

    most = max(map(signs, few), default=0)
    return [name for name in few if signs(name) == most], False


def likely_id(fields: Fields, labels: Values | None, *, is_change_feed: bool = False) -> str | None:
    fit = {
        name: len(set(present(values))) / len(values)  # the share that is distinct
        for name in sorted(fields, key=lambda name: words(name) != ["id"])
        if _may_be_ids(values := fields[name])
    }
    named = [name for name in fit if words(name)[-1] in ID_WORDS]
    serial = [name for name in fit if words(name)[-1] in _SERIAL_WORDS or name.endswith("#")]
    # A primary key may have any name, and so may the field that leads a label to its event.
    codes = [name for name in fit if not any(" " in str(value) for value in fields[name])]
    for name in (*named, *serial, *(code for code in codes if is_change_feed or code == "subject")):
        least = 0.01 if is_change_feed and name in named else 0.2
        if labels and fit[name] >= least and _labels_follow(fields[name], labels):
            return name
    for name in named:
        # A new version of a row repeats its id.
        plain = words(name) == ["id"]
        least = 0.01 if is_change_feed and plain else 0.3 if is_change_feed or plain else 0.95
        if fit[name] >= least:
            return name
    # Such a name may also be a quantity's, so the values must leave no doubt.
    return next((name for name in serial if fit[name] >= (0.3 if is_change_feed else 1)), None)


def _may_be_ids(values: Values) -> bool:
    known = present(values)
    return bool(known) and all(type(v) is int or (type(v) is str and len(v) < 200) for v in known)


def _labels_follow(ids: Values, labels: Values) -> bool:
    """Tells whether some values recur, first without a label and then with one."""
    labelled = defaultdict(list)
    for value, label in zip(ids, labels, strict=True):
        if value is not None:
            labelled[value].append(label is not None)
    recurring = [seen for seen in labelled.values() if len(seen) > 1]
    followed = sum(seen[-1] and not seen[0] for seen in recurring)
    return followed > 0.8 * len(recurring) and followed > 0.1 * sum(map(any, labelled.values()))


def shared_id(events: Fields, labels: Fields, names: tuple[str, str], share: float) -> Link | None:
    """Finds the fields by which the labels name their events.

    `names` are those of the two inputs. `events` has only this share of its log's records.
    """
    ours, theirs = (words(name)[-1].removesuffix("s") for name in names)
    in_events, in_labels = _id_columns(events, 0.3), _id_columns(labels, 0.1)
    fits = {}
    for mine, known in in_events.items():
        for other, sought in in_labels.items():
            found = len(known & sought) / len(sought) / share
            if found >= 0.2:
                # Two files that each count their rows from 1 overlap too, so names must decide.
                said = {word.removesuffix("s") for word in words(other)}
                fits[mine, other] = (
                    (ours in said) - (theirs in said) - (said == {"id"}) + min(found, 1),
                    words(mine) == words(other),
                    words(mine)[-1] in ID_WORDS | _SERIAL_WORDS,
                    words(other)[-1] in ID_WORDS | _SERIAL_WORDS,
                )
    if not fits:
        return None
    mine, other = max(fits, key=fits.__getitem__)
    return Link(mine, other, [rival for field, rival in fits if field == mine and rival != other])


def _id_columns(fields: Fields, least: float) -> dict[str, set[str]]:
    columns = {}
    for name, values in fields.items():
        distinct = set(map(spelled, known := present(values)))
        named = words(name)[-1] in ID_WORDS | _SERIAL_WORDS
        many = len(distinct) >= (least if named else 0.7) * len(values)
        phrases = not named and any(value.count(" ") > 1 for value in distinct)
        if many and not phrases and _may_be_ids(values) and (named or not holds_dates(known)):
            columns[name] = distinct
    return columns


def likely_time(fields: Fields, time_format: str | None, *, of_label: bool = False) -> str | None:
    """Returns the field that is likeliest to be the time.

    A file of labels may also echo its events' times, so its own names go first.
    """

    def doubt(name: str) -> tuple[bool, bool]:
        return not _LABEL_TIME_WORDS.intersection(words(name)), words(name) != ["time"]

    unnamed = []
    for name in sorted(fields, key=doubt):
        said, known = set(words(name)), present(fields[name])
        if not known or said & _OTHER_TIME_WORDS or (said & _LABEL_TIME_WORDS and not of_label):
            continue
        named = said & (_TIME_WORDS | _LABEL_TIME_WORDS)
        if holds_epochs(name, known) or ((named or of_label) and holds_dates(known, time_format)):
            return name
        unnamed.append(name)
    # In any language, the dates by which a log is sorted are its time.
    return next((field for field in unnamed if _are_sorted_dates(fields[field], time_format)), None)


def holds_epochs(name: str, known: Values) -> bool:
    low, high = _PLAUSIBLE_EPOCHS
    named = (_TIME_WORDS | _LABEL_TIME_WORDS).intersection(words(name))
    return bool(named) and all(low < (to_epoch(value) or 0) < high for value in known)


def _are_sorted_dates(values: Values, time_format: str | None) -> bool:
    if None in values or len(set(values)) < _ENOUGH_DATES or not holds_dates(values, time_format):
        return False
    cells = list(map(str, values))
    try:
        seconds = [epoch or 0 for epoch in map(Times(time_format, cells).epoch, cells)]
    except AmbiguousCell:
        return False
    return sorted(seconds) in (seconds, seconds[::-1])


def holds_dates(known: Values, time_format: str | None = None) -> bool:
    cells = list(map(str, known[:100]))
    times, dates = Times(time_format, cells), 0
    for value, cell in zip(known, cells, strict=False):
        try:
            time = times.read(cell)
            dates += isinstance(time, datetime) or (time_format == "spreadsheet" and bool(time))
            dates += isinstance(value, tuple) and to_epoch(value) is not None
        except AmbiguousCell:
            dates += 1
    return dates >= 0.9 * len(cells)
