"""Why a prediction came out as it did: the parts of the log-odds of its label against the next."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.model import layout
from stream_nb.model.calibration.score_rows import field_at, read_row, trust_in_counts
from stream_nb.model.input.spellings import spelling
from stream_nb.model.model import Model, Scores
from stream_nb.model.tenants.own_counts import KINDS

Part = dict[str, Any]

# What stands for the value of a field whose evidence has no parts to show.
_WHOLES = {
    "embedding": "(its meaning)",
    "vector": "(a vector)",
    "pairs": "(pairs of values)",
    "covariance": "(the numbers together)",
    **{kind: f"(its {kind})" for kind in KINDS},
}


def explain(
    model: Model, scores: Scores, step: int, label: int, top: int, versus: int | None = None
) -> Part | None:
    """Explains one step. `prior`, the weights `for` and `against`, and `remainder` sum to `score`.

    The rival is the column `versus`, or else the likeliest other class. None when either of the
    two is impossible. The scores must have been made with `explain=True`.
    """
    pool, used = scores.pools[:2]
    row = read_row(pool, scores.work.steps["score_row"][step])
    by_class = np.arange(row.classes)
    prior = pool[row.log_priors + by_class] + used[row.log_priors + by_class]
    keys, firsts = field_at(row, np.arange(row.fields))
    weights = used[keys]
    evidence = weights[:, None] * pool[np.add.outer(firsts, by_class)]
    logits = prior + evidence.sum(axis=0)
    others = np.where(by_class == label, -np.inf, logits)
    rival = int(others.argmax()) if versus is None else versus
    if min(others[rival], logits[label]) == -np.inf:
        return None
    parts = _parts(model, scores, step, (label, rival), weights, evidence)
    parts.sort(key=lambda part: -abs(part["weight"]))
    supporting = [part for part in parts if part["weight"] > 0][:top]
    opposing = [part for part in parts if part["weight"] < 0][:top]
    score, head_start = float(logits[label] - logits[rival]), float(prior[label] - prior[rival])
    return {
        "versus": model.classes.names[rival],
        "score": score,
        "prior": head_start,
        "for": supporting,
        "against": opposing,
        "remainder": score - head_start - sum(part["weight"] for part in supporting + opposing),
    }


def _parts(
    model: Model, scores: Scores, step: int, pair: tuple[int, int], weights: Array, evidence: Array
) -> list[Part]:
    work = scores.work
    values = work.values[work.steps["first_value"][step] : work.steps["end_value"][step]]
    tokens: list[Part] = []
    by_name: dict[str, Part] = {}
    for value, weight, by_class in zip(values[values["known"] > 0], weights, evidence, strict=True):
        field = model.fields.names[value["field"]]
        name, odds = field.declared_as, float(by_class[pair[0]] - by_class[pair[1]])
        if field.type in _WHOLES:
            tokens.append({"field": name, "value": _WHOLES[field.type], "weight": odds})
        elif field.type in ("text", "descriptions"):
            if model.calibration.enabled and field.type == "text":
                labels, described = work.steps["learned"][step], len(model.classes.declared)
                weight = weight * trust_in_counts(labels, described) / np.sqrt(value["known"])
            if field.is_derived:
                name = work.text[value["name_start"] : value["name_end"]].tobytes().decode()
            tokens += (
                {"field": name, "token": token, "weight": float(weight * amount)}
                for token, amount in _tokens(scores, value, pair)
            )
        else:
            span = work.text[value["start"] : value["end"]].tobytes()
            is_text = value["kind"] == layout.STRING
            given = span.decode(errors="ignore")[:255] if is_text else msgspec.msgpack.decode(span)
            part = by_name.setdefault(name, {"field": name, "value": given, "weight": 0.0})
            part["weight"] += odds
    # A word may have counts, and be in a description too.
    merged: dict[tuple[object, ...], Part] = {}
    for part in tokens:
        key = part["field"], part.get("token"), part.get("value")
        merged.setdefault(key, part | {"weight": 0.0})["weight"] += part["weight"]
    return [*merged.values(), *by_name.values()]


def _tokens(
    scores: Scores, value: layout.Row, pair: tuple[int, int]
) -> Iterator[tuple[str, float]]:
    work, span = scores.work, slice(value["first_token"], value["end_token"])
    odds = work.token_evidence[span, pair[0]] - work.token_evidence[span, pair[1]]
    spans = work.tokens[["start", "length", "form"]][span].tolist()
    for (start, length, form), amount in zip(spans, odds.tolist(), strict=True):
        if amount:
            yield spelling(form, work.text[start : start + length].tobytes()), amount
