"""A whole model as plain values of bounded size: what `model inspect` prints."""

from collections.abc import Sequence

import numpy as np

from stream_nb.errors import InputError, quoted
from stream_nb.model.calibration.parameters import VALUE
from stream_nb.model.families.family import Description, Inquiry, Now
from stream_nb.model.input.fields import INTERACTIONS, SMOOTHINGS
from stream_nb.model.inspect.top_features import top_features
from stream_nb.model.model import Model
from stream_nb.settings.model import FeatureSettings

__all__ = ["MAX_FIELDS", "Description", "describe"]

MAX_FIELDS = 50

_SMOOTHING_NAMES = {number: name for name, number in SMOOTHINGS.items()}


def describe(
    model: Model, top: int, fields: Sequence[str] = (), classes: Sequence[str] = ()
) -> Description:
    """Describes the model, with each table's `top` commonest values.

    Naming fields or classes leaves out the others.
    """
    model.fit()
    names, columns = model.classes.names, model.classes.live
    every = model.fields.names
    listed = [n for n, field in enumerate(every) if field.type != "member" and not field.is_derived]
    _require_known("field", fields, [every[number].declared_as for number in listed])
    _require_known("class", classes, [names[column] for column in columns])
    chosen = [number for number in listed if every[number].declared_as in fields]
    shown = {names[column]: column for column in columns if not classes or names[column] in classes}
    options = model.settings.model
    return {
        "learned": model.learned,
        "half_life": options.half_life,
        "calibrated": options.calibrate,
        "class_prior": "fixed" if isinstance(options.class_prior, dict) else options.class_prior,
        "classes": _classes(model, columns),
        "field_count": len(listed),
        "fields": [_field(model, number, shown, top) for number in chosen or listed[:MAX_FIELDS]],
        "interactions": {
            field.type: float(model.calibration.weights[model.fields.ids[field], VALUE])
            for field in INTERACTIONS
            if field in model.fields.ids
        },
        **(
            {"tenant_count": tenants}
            if (tenants := int(np.count_nonzero(model.tenants.rows["labels"])))
            else {}
        ),
        "encoders": dict(model.embedder.digests),
        "telling": {
            name: [feature._asdict() for feature in found]
            for name, found in top_features(model, top, fields).items()
            if name in shown
        },
    }


def _require_known(kind: str, wanted: Sequence[str], known: list[str]) -> None:
    known = list(dict.fromkeys(known))
    for name in wanted:
        if name not in known:
            some = ", ".join(map(quoted, known[:20])) + (", …" if len(known) > 20 else "")
            raise InputError(f"the model has no {kind} {quoted(name)}; it has {some or 'none'}")


def _classes(model: Model, columns: list[int]) -> dict[str, Description]:
    priors = np.exp(model.classes.log_priors(model.clock.scale))
    biased = model.calibration.enabled and model.settings.model.class_prior == "learned"
    return {
        model.classes.names[column]: {
            "labels": int(model.classes.labels[column]),
            "count": float(model.classes.weights[column] * model.clock.scale),
            "prior": float(priors[column]),
            "calibration_bias": float(model.calibration.biases[column, VALUE]) if biased else 0.0,
        }
        for column in columns
    }


def _field(model: Model, field: int, columns: dict[str, int], top: int) -> Description:
    name, field_type = model.fields.names[field].declared_as, model.fields.names[field].type
    options = model.fields.declaration(name) or FeatureSettings()
    now = Now(model.clock.scale, len(model.classes.live))
    fields = model.fields.rows.view(np.recarray)
    inquiry = Inquiry(field, field_type, options, fields, now, columns, top)
    traits = inquiry.traits
    weight = float(model.calibration.weights[field, VALUE]) if model.calibration.enabled else 1.0
    return {
        "name": name,
        "type": field_type,
        "smoothing": _SMOOTHING_NAMES[traits.smoothing],
        "alpha": float(traits.alpha),
        "prior": dict(options.prior),
        "calibration_weight": 0.0 if traits.silent else weight,
    } | model.families[int(traits.family)].describe(inquiry)
