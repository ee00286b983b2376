"""The classifier's parameters as settings, and the other way round."""

from collections.abc import Iterable, Mapping
from typing import Any

from stream_nb.estimator import natives
from stream_nb.model.input.features import spelled
from stream_nb.settings import Settings
from stream_nb.settings.decision import DecisionSettings
from stream_nb.settings.loading import validate_settings


def as_settings(parameters: Mapping[str, Any]) -> Settings:
    model = dict(parameters)
    if model["smoothing"] is None:
        del model["smoothing"]
    features, merges = model.pop("features"), model.pop("merge_classes")
    if isinstance(features, Mapping):
        features = {
            str(name): {"type": field} if isinstance(field, str) else field
            for name, field in features.items()
        }
    if isinstance(merges, Mapping):
        merges = {
            name: "" if merged is None else spelled(natives.setting(merged))
            for name, merged in merges.items()
        }
    classes = model.pop("classes", None)
    if isinstance(classes, Iterable) and not isinstance(classes, Mapping | str):
        classes = dict.fromkeys(classes, "")
    decision = {name: model.pop(name, None) for name in DecisionSettings.model_fields}
    tenant = model.pop("tenant", None)
    sections = {
        "events": {} if tenant is None else {"tenant": tenant},
        "model": model | {"merge_classes": merges or {}},
        "features": {} if features is None else features,
        "classes": {} if classes is None else classes,
        "decision": {name: value for name, value in decision.items() if value is not None},
    }
    return validate_settings(natives.setting(sections))


def as_parameters(settings: Settings) -> dict[str, Any]:
    given = settings.model_dump(mode="json", exclude_defaults=True)
    return {
        "features": given.get("features"),
        "classes": given.get("classes"),
        "tenant": settings.tenant_path,
        **given.get("model", {}),
        **given.get("decision", {}),
    }
