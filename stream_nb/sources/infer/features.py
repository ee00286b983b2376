"""Lists the plausible readings of each feature of a sample, with the safest first."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from stream_nb.events.numbers import looks_numeric, plain_number
from stream_nb.model.input.vectors import MAX_DIMENSIONS, listed
from stream_nb.sources.cells import measure_among
from stream_nb.sources.infer.keys import ID_WORDS, holds_dates, holds_epochs, words
from stream_nb.sources.infer.sample import Values, present

# What Debezium adds to a row when it takes off its own envelope.
CHANGE_FIELDS = re.compile(r"__(op|deleted|table|db|schema|lsn|txId|(source_)?ts_[mun]s)")
_MISSING_MARKERS = ("?", "N/A", "n/a", "#N/A", "NA", "NULL", "null", "\\N")
_ENOUGH = 30  # events, below which chance explains too much
_SHORTEST_VECTOR = 8  # a place, a colour or a box is better learned number by number


class Guess(NamedTuple):
    type: str | None  # None: best left undeclared
    reason: str
    warn: bool = False
    leaks: bool = False
    firm: bool = False  # it stands even if the sample scores better without it
    presence_of: str | None = None

    @property
    def keys(self) -> dict[str, Any]:
        presence = {"fields": [self.presence_of], "presence": True}
        return {"type": self.type} | (presence if self.presence_of is not None else {})


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def missing_markers(features: Mapping[str, Values]) -> list[str]:
    found, meant = set[str](), set[str]()
    for values in features.values():
        if _repeats_short_values(known := present(values)):
            distinct = set(known)
            if all(len(str(value)) == 2 for value in distinct):
                meant |= distinct  # among such codes, NA is Namibia or North America
            found |= distinct.intersection(_MISSING_MARKERS)
    return [marker for marker in _MISSING_MARKERS if marker in found - meant]


def readings_of(name: str, values: Values, labels: Values, share: float) -> list[Guess]:
    """The sample has this `share` of its log's rows."""
    known = present(values)
    if not known:
        return [Guess(None, "empty in the sample")]
    if CHANGE_FIELDS.fullmatch(name):
        return [Guess("ignore", "about the change, and not about the row", firm=True)]
    if all(isinstance(value, str | tuple) for value in known) and holds_dates(known):
        return [Guess("ignore", "dates, which later events will not repeat", firm=True)]
    if holds_epochs(name, known):
        return [Guess("ignore", "times, which later events will not repeat")]
    readings = typed_readings(name, known)
    if numbers_in_text(known) == "plain":
        known = [plain_number(str(value)) or 0 for value in known]
    if _are_ids(name, known, share):
        # A row's number tells the label only in a sorted file. A code may have telling parts.
        reason = "is unique per row, so nothing can be learned from it"
        ignored = Guess("ignore", reason, warn=True, firm=_is_number(known[0]))
        return [ignored] if ignored.firm else [ignored, *readings]
    if _gives_label_away(values, labels):
        reason = "gives the label away; keep it only if it is known before the label is"
        return [Guess("ignore", reason, warn=True, leaks=True, firm=True)]
    return readings


def typed_readings(name: str, known: Values) -> list[Guess]:
    distinct = set(known)
    numbers = [value for value in known if _is_number(value)]
    if all(isinstance(value, bool) for value in distinct):
        return [Guess(None, "true or false")]
    category = Guess("category", f"{len(distinct):,} value{'s' * (len(distinct) > 1)}")
    codes = [category] * (2 < len(distinct) < 0.9 * len(known))
    if spelling := numbers_in_text(known):
        reason = f"{'numbers' if spelling == 'plain' else 'amounts'} written as text"
        return [Guess("gaussian", reason), Guess("binned", reason), *codes]
    if lists := _list_readings(known):
        return lists
    zeros = any(isinstance(v, str) and re.fullmatch(r"0\d+", v) for v in distinct)
    if 2 * len(numbers) > len(known) or (zeros and all(str(v).isdecimal() for v in distinct)):
        number = Guess(None, f"numbers from {min(numbers, default=0)} to {max(numbers, default=0)}")
        return [category, number] if zeros or words(name)[-1] in ID_WORDS else [number, *codes]
    if holds_json(known):
        return [Guess("text", "holds JSON as text, so only its words are learned", warn=True)]
    if all(re.fullmatch(r"[A-Z]{1,3}", str(value)) for value in distinct):
        return [category]
    if measure_among(list(map(str, known))):
        reason = "holds numbers with a unit, so they are learned as words; remove the units"
        return [Guess("text", reason, warn=True)]
    if not _repeats_short_values(known):
        return [Guess("text", "free text")]
    # A value with parts may come again with one of them changed, as a payee with a new reference.
    text = Guess("text", f"{category.reason}, whose words may recur in new ones")
    has_parts = any(re.search(r"\w\W+\w|[^\W\d]{3}_?\d\d", str(value)) for value in distinct)
    return [text, category] if has_parts else [category, text]


def numbers_in_text(known: Values) -> Literal["plain", "formatted"] | None:
    """Tells whether a field's text holds numbers, and how they are written.

    Protobuf's JSON puts long integers in quotes, and many programs do so with decimals.
    """
    texts = [value for value in known if isinstance(value, str)]
    distinct = set(texts)
    if 2 * len(texts) <= len(known) or len(distinct) < 3 or not all(map(looks_numeric, distinct)):
        return None
    return "plain" if all(plain_number(text) is not None for text in distinct) else "formatted"


def _list_readings(known: Values) -> list[Guess]:
    """Returns no reading unless the values are lists, or texts that spell lists of numbers."""
    known = known[:: len(known) // 200 + 1]
    lists = [_numbers_listed(value) for value in known]
    are_lists = any(isinstance(value, tuple) for value in known)
    plain = [Guess(None, "lists") if are_lists else Guess("text", "lists, learned as words")]
    length, count = Counter(map(len, lists)).most_common(1)[0]
    numeric = sum(bool(own) or value == "[]" for own, value in zip(lists, known, strict=True))
    if numeric < 0.97 * len(lists) or not (
        are_lists or 4 * sum(len(n) > 1 for n in lists) > len(lists)
    ):
        return plain * are_lists
    fixed = 1 < length <= MAX_DIMENSIONS and count >= 0.97 * len(lists)
    vector = Guess("vector", f"lists of {length:,} numbers")
    if not any(number % 1 > 0 for numbers in lists for number in numbers):
        ids = Guess("set", "lists of ids, in any order")
        return [*plain, ids, vector] if fixed else [ids, *plain]
    if fixed and (length >= _SHORTEST_VECTOR or not are_lists):
        return [vector._replace(firm=True)]
    reason = "holds lists of numbers of several lengths, which are learned as words; pad them"
    return plain if are_lists else [Guess("text", reason, warn=True)]


def _numbers_listed(value: object) -> list[float]:
    if isinstance(value, tuple):
        return [] if str in map(type, value) else list(value)
    try:
        return list(map(float, listed(str(value))))
    except ValueError:
        return []


def holds_json(known: Values) -> bool:
    return all(
        isinstance(value, str) and value.startswith('{"') and value.endswith("}") for value in known
    )


def _repeats_short_values(known: Values) -> bool:
    distinct = set(map(str, known))
    short = all(len(value) <= 60 and len(value.split()) <= 5 for value in distinct)
    return short and 2 * len(distinct) <= len(known)


def _are_ids(name: str, known: Values, share: float) -> bool:
    if len(known) < _ENOUGH or len(set(known)) < 0.98 * len(known):
        return False
    if all(type(value) is int for value in known):
        # A row's number leaves few gaps, unlike a measure by which the rows are sorted.
        return (max(known) - min(known)) * share < 1.5 * len(known) or words(name)[-1] in ID_WORDS
    # Sentences, addresses and scripts without spaces all have parts that recur.
    codes = sum(isinstance(v, str) and bool(re.fullmatch(r"[\w:#+=-]+", v, re.A)) for v in known)
    return codes >= 0.95 * len(known) and not numbers_in_text(known)


def comes_with_label(values: Values, labels: Values) -> bool:
    """Tells whether a field is blank or zero wherever a row has no label yet."""
    filled = Counter(zip(map(bool, values), (label is not None for label in labels), strict=True))
    waiting = filled[True, False] + filled[False, False]
    expected = waiting * filled[True, True] / (len(values) - waiting or 1)
    return expected >= 8 and filled[True, False] <= 0.05 * expected


def _gives_label_away(values: Values, labels: Values) -> bool:
    """Tells whether this field, or its being there at all, is the label in other words.

    A field with many values for each class is no copy: its rows repeat, or it predicts well.
    """
    pairs = [pair for pair in zip(values, labels, strict=True) if pair[1] is not None]
    if len(pairs) < _ENOUGH:
        return False
    count = max(Counter(label for _, label in pairs).values())
    if len(pairs) - count < 10:
        return False
    views = [pairs, [(value is None, label) for value, label in pairs]]
    most = len({label for _, label in pairs}) + 1
    errors = [_errors_by_value(view) for view in views if len(dict(view)) <= most]
    if all(_is_number(value) for value, _ in pairs):
        ordered = sorted(pairs, key=lambda pair: pair[0])
        mixed = len(set(pairs)) > len({value for value, _ in pairs})
        changes = sum(a[1] != b[1] for a, b in pairwise(ordered))
        if not mixed and changes == most - 2:
            return True
    return min(errors) <= 0.02 * (len(pairs) - count)


def _errors_by_value(pairs: list[tuple[Any, Any]]) -> int:
    """Counts the errors of predicting the label from the value."""
    right = {value: count for (value, _), count in reversed(Counter(pairs).most_common())}
    return len(pairs) - sum(right.values())
