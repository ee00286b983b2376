"""Lays out a case for the page: its values, the model's guesses, and the weightiest words."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from stream_nb.model.input.features import shown, spelled
from stream_nb.model.inspect.explanation import Part, explain
from stream_nb.model.model import Model
from stream_nb.review.cases import Case
from stream_nb.review.places import Finder
from stream_nb.tenancy import unscoped

GUESSES = 3

_MARKED = 6  # parts for the first guess, and as many against it
_FAINTEST = 0.15  # of the strongest part's weight
_MOST_CHARACTERS, _MOST_FIELDS = 100_000, 500
_SHORT_TEXT, _EXCERPT = 24, 140  # characters

Piece = tuple[str, int]  # of a text: 1 speaks for the first guess, and -1 against it


def card(case: Case, model: Model, reviewer: str) -> dict[str, Any]:
    """An audited case gives nothing of the model's away, not even to the browser."""
    guesses, parts = ([], []) if case.is_audited else _opinion(case, model)
    values, fields = _values(case), []
    for name, value in list(values.items())[:_MOST_FIELDS]:
        own = [part for part in parts if part["field"] == name]
        text = value[:_MOST_CHARACTERS]
        field = {"name": name, "pieces": list(_pieces(text, own)), "cut": len(value) - len(text)}
        fields.append(field | {"is_text": _is_prose(text)})
    return {
        "id": case.id,
        "tenant": case.tenant,
        "own_id": unscoped(case.id)[1] if case.tenant else case.id,
        "time": case.time,
        "is_audited": case.is_audited,
        "label": case.label,
        "labelled_by": [own.source for own in case.verdicts.values() if own.label == case.label],
        "own_label": verdict.label if (verdict := case.verdicts.get(reviewer)) else None,
        "guesses": guesses,
        "fields": fields,
        "more_fields": len(values) - len(fields),
    }


def excerpt(case: Case) -> str:
    values = _values(case)
    prose = [text[:_EXCERPT] for text in values.values() if _is_prose(text)]
    whole = " · ".join(prose or (f"{name}: {text[:_EXCERPT]}" for name, text in values.items()))
    return " ".join(whole.split())[:_EXCERPT]


def _values(case: Case) -> dict[str, str]:
    return {
        name: f"({len(value):,} numbers)" if isinstance(value, list) else spelled(value)
        for name, value in shown(case.features).items()
        if value is not None and value != ""
    }


def _is_prose(text: str) -> bool:
    return len(text) > _SHORT_TEXT or len(text.split()) > 2


def _opinion(case: Case, model: Model) -> tuple[list[dict[str, Any]], list[Part]]:
    scores = model.score([case.features], [model.clock.now], explain=True)
    shares, names = scores.probabilities[0], model.classes.names
    live = [model.classes.columns[name] for name in model.classes_of(case.tenant)]
    best = sorted(live, key=lambda column: -shares[column])[:GUESSES]
    # With one class, a probability would say nothing.
    guesses = [
        {"label": names[column], "probability": float(shares[column]) if len(live) > 1 else None}
        for column in best
    ]
    reasons = explain(model, scores, 0, best[0], 4 * _MARKED) if len(live) > 1 else None
    if reasons is None:
        return guesses, []
    sides = ([part for part in reasons[side] if _is_visible(part)] for side in ("for", "against"))
    parts = sorted((part for side in sides for part in side[:_MARKED]), key=_strength)
    return guesses, [part for part in parts if _strength(part) >= _FAINTEST * _strength(parts[-1])]


def _is_visible(part: Part) -> bool:
    """A text's length, its meaning and the like have no place in it to mark."""
    return not re.fullmatch(r"\(.+\)", str(part.get("token", part.get("value"))))


def _strength(part: Part) -> float:
    return abs(float(part["weight"]))


def _pieces(text: str, parts: list[Part]) -> Iterator[Piece]:
    """The parts come weakest first, so a stronger one takes the characters that they share."""
    sides, finder = np.zeros(len(text), np.int8), Finder(text if parts else "")
    for part in parts:
        for start, end in finder.places(part["token"]) if "token" in part else [(0, len(text))]:
            sides[start:end] = 1 if part["weight"] > 0 else -1
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(sides)) + 1).tolist(), len(text)]):
        yield text[start:end], int(sides[start])
