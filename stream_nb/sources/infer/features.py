"""Guesses from a sample what each feature is, and whether it is worth learning."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from stream_nb.model.input.vectors import MAX_DIMENSIONS
from stream_nb.sources.cells import looks_numeric, measure_among, plain_number
from stream_nb.sources.infer.keys import ID_WORDS, holds_dates, holds_epochs, words
from stream_nb.sources.infer.sample import Values, present

_CODE_WORDS = ID_WORDS | {"zip", "zipcode", "postal", "postcode", "code", "phone", "account"}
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


def guess_feature(name: str, values: Values, labels: Values) -> Guess:
    known = present(values)
    if not known:
        return Guess(None, "empty in the sample")
    if length := _vector_length(known):
        return Guess("vector", f"lists of {length:,} numbers", firm=True)
    if CHANGE_FIELDS.fullmatch(name):
        return Guess("ignore", "about the change, and not about the row", firm=True)
    if all(isinstance(value, str | tuple) for value in known) and holds_dates(known):
        return Guess("ignore", "dates, which later events will not repeat", firm=True)
    if holds_epochs(name, known):
        return Guess("ignore", "times, which later events will not repeat")
    if numbers_in_text(name, known):
        known = [
            value if (number := plain_number(str(value))) is None else number for value in known
        ]
    if _unique_per_row(name, known):
        # A row's number tells the label only in a sorted file. A code may have telling parts.
        reason = "is unique per row, so nothing can be learned from it"
        return Guess("ignore", reason, warn=True, firm=_is_number(known[0]))
    if _gives_label_away(values, labels):
        reason = "gives the label away; keep it only if it is known before the label is"
        return Guess("ignore", reason, warn=True, leaks=True, firm=True)
    return guess_type(name, present(values))


def guess_type(name: str, known: Values) -> Guess:
    distinct = len(set(known))
    numbers = [value for value in known if _is_number(value)]
    if any(isinstance(value, tuple) for value in known):
        return Guess(None, "lists")
    if all(isinstance(value, bool) for value in known):
        return Guess(None, "true or false")
    zeros = any(isinstance(v, str) and re.fullmatch(r"0\d+", v) for v in known)
    if 2 * len(numbers) > len(known) or (zeros and all(str(v).isdecimal() for v in known)):
        whole = all(isinstance(number, int) for number in numbers)
        if whole and (zeros or words(name)[-1] in _CODE_WORDS):
            return Guess("category", f"codes, with {distinct:,} values")
        return Guess(None, f"numbers from {min(numbers, default=0)} to {max(numbers, default=0)}")
    if spelling := numbers_in_text(name, known):
        return Guess(
            "gaussian", f"{'numbers' if spelling == 'plain' else 'amounts'} written as text"
        )
    if holds_json(known):
        return Guess("text", "holds JSON as text, so only its words are learned", warn=True)
    if _repeats_short_values(known) or all(re.fullmatch(r"[A-Z]{1,3}", str(v)) for v in known):
        return Guess("category", f"{distinct:,} value{'s' * (distinct > 1)}")
    if measure_among(list(map(str, known))):
        reason = "holds numbers with a unit, so they are learned as words; remove the units"
        return Guess("text", reason, warn=True)
    return Guess("text", "free text")


def numbers_in_text(name: str, known: Values) -> Literal["plain", "formatted"] | None:
    """Tells whether a field's text holds numbers, and how they are written.

    Protobuf's JSON puts long integers in quotes, and many programs do so with decimals.
    """
    texts = [value for value in known if isinstance(value, str)]
    distinct = set(texts)
    if 2 * len(texts) <= len(known) or words(name)[-1] in _CODE_WORDS:
        return None
    if not all(map(looks_numeric, distinct)) or (
        len(distinct) <= 20 and all(map(str.isdecimal, distinct))
    ):
        return None
    if len(distinct) < 3:
        return None
    return "plain" if all(plain_number(text) is not None for text in distinct) else "formatted"


def _vector_length(known: Values) -> int | None:
    """Returns the length that nearly all the values share, if they are vectors.

    Lists of whole numbers are taken for ids.
    """
    lists = [_numbers_listed(value) for value in known[:: len(known) // 200 + 1]]
    length, count = Counter(map(len, lists)).most_common(1)[0]
    if not _SHORTEST_VECTOR <= length <= MAX_DIMENSIONS or count < 0.97 * len(lists):
        return None
    return length if any(number % 1 > 0 for numbers in lists for number in numbers) else None


def _numbers_listed(value: object) -> tuple[float, ...]:
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}", "()"):
        with suppress(ValueError):
            return tuple(map(float, value[1:-1].replace(",", " ").split()))
    return value if isinstance(value, tuple) and str not in map(type, value) else ()


def holds_json(known: Values) -> bool:
    return all(
        isinstance(value, str) and value.startswith('{"') and value.endswith("}") for value in known
    )


def _repeats_short_values(known: Values) -> bool:
    distinct = set(map(str, known))
    short = all(len(value) <= 60 and len(value.split()) <= 5 for value in distinct)
    length = sum(len(value.split()) for value in distinct)
    # Many different phrases share words, which a text field can use and a category cannot.
    phrases = len(distinct) > 50 and length > 2.5 * len(distinct)
    return short and not phrases and 2 * len(distinct) <= len(known)


def _unique_per_row(name: str, known: Values) -> bool:
    if len(known) < _ENOUGH or len(set(known)) < 0.98 * len(known):
        return False
    if all(type(value) is int for value in known):
        counts_rows = all(a < b for a, b in pairwise(known))
        dense = max(known) - min(known) < 1.1 * len(known)
        return counts_rows or dense or words(name)[-1] in ID_WORDS
    # Sentences, addresses and scripts without spaces all have parts that recur.
    codes = sum(isinstance(v, str) and bool(re.fullmatch(r"[\w:#+=-]+", v, re.A)) for v in known)
    return codes >= 0.95 * len(known)


def _gives_label_away(values: Values, labels: Values) -> bool:
    """Tells whether this field alone, or its being there at all, removes nearly all errors."""
    pairs = [pair for pair in zip(values, labels, strict=True) if pair[1] is not None]
    if len(pairs) < _ENOUGH:
        return False
    commonest, count = Counter(label for _, label in pairs).most_common(1)[0]
    if len(pairs) - count < 10:
        return False
    views = [pairs, [(value is None, label) for value, label in pairs]]
    errors = [_errors_by_value(view, commonest) for view in views]
    if all(_is_number(value) for value, _ in pairs):
        ordered = sorted(pairs, key=lambda pair: pair[0])
        mixed = len(set(pairs)) > len({value for value, _ in pairs})
        changes = sum(a[1] != b[1] for a, b in pairwise(ordered))
        if not mixed and changes == len({label for _, label in pairs}) - 1:
            return True
    return min(errors) <= 0.02 * (len(pairs) - count)


def _errors_by_value(pairs: list[tuple[Any, Any]], commonest: object) -> int:
    """Counts the errors of predicting the label from the value.

    A value that occurs once predicts nothing, and the commonest label stands in.
    """
    groups = defaultdict[Any, Counter[Any]](Counter)
    for (value, label), count in Counter(pairs).items():
        groups[value][label] = count
    return sum(
        group.total() - (max(group.values()) if group.total() > 1 else group[commonest])
        for group in groups.values()
    )
