"""Decides which stored model each of the settings' names goes on from, and which are set aside.

A start destroys nothing. A stored model that the settings no longer name, or would take a field or
a class from, is set aside whole. It goes on learning, and comes back if the settings do.
"""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence

from stream_nb.changelog.model_topic import StoredModel
from stream_nb.engine.engine import Engine
from stream_nb.engine.models import Models
from stream_nb.errors import StateError, printable, quoted, toml_key
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.fingerprint import ChangedMeaning
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.named_models import NEVER, UNDECLARED

log = logging.getLogger(__name__)

COPY = "~"  # ends the key of a model that is set aside while its successor keeps the key
_MOST_ASIDE = 4


def chosen_for(
    listing: Sequence[StoredModel], stored: dict[str, saved.SavedModel], settings: Settings
) -> dict[str, StoredModel]:
    """Returns the stored model that each name goes on from, where there is one."""
    chosen: dict[str, StoredModel] = {}
    refused: dict[str, ChangedMeaning] = {}
    for name in settings.model_names:
        digest = fingerprint.digest(wanted := settings.of_model(name))
        file = settings.models[name].start if name in settings.models else None
        own = sorted(
            (listed for listed in listing if listed.name == name),
            key=lambda listed: -(listed.aside_since or math.inf),
        )
        active = own[0] if own and own[0].aside_since is None else None
        for listed in own:
            earlier = stored[listed.key]
            try:
                saved.check_usable(earlier, wanted)
            except ChangedMeaning as change:
                refused |= {name: change} if listed is active else {}
                continue
            if name not in chosen:
                if listed is active or listed.start.file == str(file or ""):
                    chosen[name] = listed
            elif listed.digest == digest != chosen[name].digest:
                chosen[name] = listed
            elif COPY in listed.key:
                since = stored[chosen[name].key].own_settings()
                if fingerprint.regains(earlier.own_settings(), since, wanted):
                    chosen[name] = listed
        # The champion's settings have moved to this name, as when a promotion is tidied up.
        is_heir = listing[0].digest == digest and listing[0].name not in settings.model_names
        if is_heir and active and active.digest != digest and listing[0] not in chosen.values():
            chosen[name] = listing[0]
    # A name whose settings have become those of another stored model takes that one over.
    for name in [name for name in settings.model_names if name not in chosen]:
        wanted, is_new = settings.of_model(name), name not in refused
        for listed in listing:
            is_free = listed not in chosen.values() and listed.digest == fingerprint.digest(wanted)
            # A new name does so only where a rollback has given that model's name to another.
            if is_free and (not is_new or listed.name in refused):
                chosen.setdefault(name, listed)
        if name in refused and name not in chosen:
            fault = refused[name]
            raise StateError(f"{fault}: {_as_new_model(fault, wanted, settings)}")
    return {name: chosen[name] for name in settings.model_names if name in chosen}


def _as_new_model(change: ChangedMeaning, wanted: Settings, settings: Settings) -> str:
    names = ("next", "next-2", "next-3", "next-4")
    name = next(free for free in names if free not in settings.models)
    tables: dict[str, dict[str, object]] = defaultdict(dict)
    for setting, _, after in change.changes:
        if setting == "model.half_life":
            tables["model"]["half_life"] = NEVER if after is None else after
            continue
        field, _, option = setting.removeprefix("features.").rpartition(".")
        declared = wanted.features.get(field, wanted.features.get("*"))
        key = toml_key(field)
        if declared is None:
            tables[f"features.{key}"] = {"type": UNDECLARED}
        else:
            shown = {"type", option, *declared.model_fields_set} - {"prior"}
            options = declared.model_dump(mode="json", include=shown, exclude_none=True)
            tables[f"features.{key}"] |= options
    parts = (
        f"[models.{name}.{table}] with "
        + ", ".join(f"{key} = {json.dumps(value)}" for key, value in values.items())
        for table, values in tables.items()
    )
    return printable(
        f"keep the old settings, and add {'; '.join(parts)}. "
        f'It starts warm, and answers once you set predictions.model = "{name}"'
    )


def tidy(engine: Engine, announced: set[float | None]) -> None:
    """Drops what has been aside for too long, or holds nothing that the named models lack.

    It says what is newly set aside, and adds that to the `announced`. The models must be current.
    """
    models, window = engine.models, engine.settings.labels.window
    newest = sorted(models.aside, key=models.aside_since.__getitem__)[::-1]
    for place, key in enumerate(newest):
        name, since = models.aside.names[key], models.aside_since[key]
        if time.time() - since > seconds(window) or place >= _MOST_ASIDE:
            log.warning("the model %s that was set aside is now deleted", name)
        elif since in announced:
            continue
        elif held := _held_alone(models, key):
            message = "%s is set aside for %s, and comes back up to date if the settings do"
            log.warning(message, printable(held), window)
            continue
        models.aside.remove(key)
        del models.aside_since[key]
    announced.update(models.aside_since.values())


def _held_alone(models: Models, key: str) -> str:
    """Says in words what a model that is set aside has, and its successor lacks."""
    model, name = models.aside[key], models.aside.names[key]
    successor = models.get(key.partition(COPY)[0])
    if successor is None or not fingerprint.same_half_life(model.settings, successor.settings):
        return f"the model {name}, with {model.learned:,} labels,"
    fields = {field.declared_as for field in saved.counted_fields(model) if not field.is_derived}
    lost = {
        "field": [field for field in sorted(fields) if not successor.converter.counts(field)],
        "class": [
            label
            for label, count in zip(model.classes.names, model.classes.labels, strict=True)
            if count and successor.classes.merged(label) != label
        ],
    }
    parts = [f"the {kind} {', '.join(map(quoted, names))}" for kind, names in lost.items() if names]
    return f"the model {name} with {' and '.join(parts)}" if parts else ""
