"""What a group remembers of one id: what was served, why, and its labels."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream_nb.cli.admin.restoring import restored
from stream_nb.compiled import Array, interpreted
from stream_nb.engine import receipts
from stream_nb.engine.engine import Engine
from stream_nb.engine.ledger.entry import Entry
from stream_nb.errors import InputError, listed, quoted
from stream_nb.kafka.interface import Broker
from stream_nb.model.calibration.score_rows import ScoreRows, read_row
from stream_nb.model.classes import Classes
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.model import Model
from stream_nb.settings import Settings

Account = dict[str, Any]


def account_of(broker: Broker, settings: Settings, event_id: str, versus: str | None) -> Account:
    """Its keys are those of `explain --json`, and kept for good."""
    with restored(broker, settings, ledgers=True) as reader:
        engine = reader.state.engine
    found = [it for ledger in engine.ledgers.values() for it in ledger.find([event_id]).values()]
    if not found:
        raise InputError(
            f"the group {settings.kafka.group} does not remember the id {quoted(event_id)}: it was "
            "never read, has been erased, or is older than labels.window and labels.max_bytes reach"
        )
    entry = max(found, key=lambda it: (it.features is not None, it.time))
    served = _served(engine, entry)
    return {
        "id": event_id,
        "state": entry.state.name.lower(),
        "time": _iso(entry.date or entry.time),
        "served": served,
        "explanation": _reasons(engine, entry, served["label"] if served else None, versus),
        "label": entry.label and engine.model.classes.merged(entry.label),
        "labels": [
            {"source": it.source, "label": it.label, "time": _iso(it.time), "undone": it.undone}
            for it in entry.history
        ],
    }


def _served(engine: Engine, entry: Entry) -> Account | None:
    """The first receipt is that of the model that answered."""
    key, receipt = next(((k, it) for k, it in entry.receipts.items() if "/" not in k), ("", b""))
    if not receipt:
        return None
    classes = engine.models.get(key, engine.model).classes
    probabilities = _probabilities(receipt, classes)
    by_class = {
        name: float(share)
        for name, share in sorted(zip(classes.names, probabilities, strict=True))
        if not np.isnan(share)
    }
    return {
        "model": engine.models.names.get(key, key.partition(":")[0]),
        "label": max(by_class, key=by_class.__getitem__) if any(by_class.values()) else None,
        "probabilities": by_class,
    }


def _probabilities(receipt: bytes, classes: Classes) -> Array:
    """By today's column; NaN for a class that was unknown then."""
    if not receipts.is_verdict(receipt):
        pool = np.frombuffer(receipt[: len(receipt) // 8 * 8], "<f8")
        row = interpreted(read_row)(ScoreRows(pool, np.array([0, len(pool)])), 0)
        keys = pool[row.class_keys :][: row.classes]
        served = pool[row.probabilities :][: row.classes]
        (receipt,) = receipts.verdicts(keys, served[None], np.array([-1]))
    probabilities: Array = receipts.read_verdicts([receipt], classes.by_key, len(classes))[0][0]
    return probabilities


def _reasons(engine: Engine, entry: Entry, label: str | None, versus: str | None) -> Account | None:
    """A receipt holds no single words' weights, so the event is scored again."""
    model = engine.model
    rival = None if versus is None else _column(model, versus)
    if entry.features is None:
        return None
    scores = model.score([entry.features], [entry.time], explain=True)
    probabilities, columns = scores.verdicts.probabilities[0], model.classes.columns
    if not probabilities.any():
        return None
    today = int(probabilities.argmax())
    column = columns.get(label or "", today)
    if rival == column:
        raise InputError(f"--versus {quoted(versus or '')} is the class that is being explained")
    reasons = explain(model, scores, 0, column, model.settings.predictions.explain_top, rival)
    return reasons and {
        "as_of": "today",
        "model": engine.models.names[engine.answering],
        "has_learned_it": entry.learned is not None,
        "predicts": model.classes.names[today],
        "label": model.classes.names[column],
        **reasons,
    }


def _column(model: Model, name: str) -> int:
    classes = model.classes
    if name not in classes.columns:
        known = listed(sorted(classes.names)) or "none"
        raise InputError(f"--versus: the model has no class {quoted(name)}; it has {known}")
    return classes.columns[name]


def _iso(time: float) -> str | None:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}" if time > 0 else None
