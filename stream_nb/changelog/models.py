"""Makes the models that the settings name from those that a group has stored.

A start destroys nothing. A stored model that the settings no longer name, or would take a field or
a class from, is set aside whole. It goes on learning, and comes back if the settings do.
"""

import heapq
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import itemgetter

from stream_nb.changelog.model_topic import Manifest, StoredModel
from stream_nb.engine import recalibration
from stream_nb.engine.engine import Engine
from stream_nb.engine.models import Models, Numbering
from stream_nb.engine.store.store import EventStore
from stream_nb.errors import StateError, printable, quoted, toml_key
from stream_nb.model.forgetting import Clock
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.fingerprint import ChangedMeaning
from stream_nb.model.store.refitting import Example
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.named_models import NEVER, UNDECLARED
from stream_nb.starting import start_after, start_model

log = logging.getLogger(__name__)

_BATCH_BYTES = 2**20
_COPY = "~"  # ends the key of a model that is set aside while its successor keeps the key
_MOST_ASIDE = 4


def signature(settings: Settings) -> str:
    """Equal for workers that run the same models, and answer with the same one."""
    models = (
        f"{name}:{fingerprint.digest(settings.of_model(name))}" for name in settings.model_names
    )
    return " ".join([settings.predictions.model, *sorted(models)])


def is_reconfigured(listing: Sequence[StoredModel], settings: Settings) -> bool:
    return any(
        listed.name in settings.model_names
        and listed.aside_since is None
        and listed.digest != fingerprint.digest(settings.of_model(listed.name))
        for listed in listing
    )


def restored(
    manifest: Manifest,
    stored: dict[str, saved.SavedModel],
    settings: Settings,
    *,
    own_settings: bool = False,
) -> Engine:
    """Returns the stored models that the settings name. The champion stays too, as a parent."""
    listing, now = manifest.models, time.time()
    if own_settings:
        active = (listed for listed in listing if listed.aside_since is None)
        chosen = {listed.name: listed for listed in active}
    else:
        chosen = chosen_for(listing, stored, settings)
    found, aside = list[tuple[StoredModel, str, Model]](), list[StoredModel]()
    for name, listed in chosen.items():
        own = stored[listed.key]
        if own_settings:
            found.append((listed, name, _as_stored(own, settings)))
            continue
        wanted = settings.of_model(name)
        found.append((listed, name, saved.restore(own, wanted)))
        if listed.aside_since is not None or listed.name != name:
            log.info("the model %s is back, up to date, and is called %s", listed.name, name)
        if fingerprint.may_lose(own.own_settings(), wanted):
            aside.append(listed)
    aside += (listed for listed in listing if listed not in chosen.values())

    champion = settings.predictions.model
    if own_settings and "model" not in settings.predictions.model_fields_set:
        champion = listing[0].name
    if champion not in chosen:
        if listing[0] not in chosen.values():
            found.append((listing[0], "", _as_stored(stored[listing[0].key], settings)))
        champion = next(name for listed, name, _ in found if listed is listing[0])
    models = Models(manifest.numbering or Numbering.of(found[0][2]))
    for listed, name, model in found:
        # One that takes its successor's place takes its key too, which the waiting events name.
        key = listed.key.partition(_COPY)[0]
        models.add(listed.key if key in models else key, name, model, listed.start)
    for listed in aside:
        key = listed.key
        while key in models or key in models.aside:
            key += _COPY
        models.aside.add(key, listed.name, _as_stored(stored[listed.key], settings), listed.start)
        models.aside_since[key] = now if listed.aside_since is None else listed.aside_since
    return Engine(models.named(champion), models, settings)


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
    successor = models.get(key.partition(_COPY)[0])
    if successor is None or not fingerprint.same_half_life(model.settings, successor.settings):
        return f"the model {name}, with {model.learned:,} labels,"
    fields = {field.declared_as for field in saved.counted_fields(model)}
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


def missing(engine: Engine) -> list[str]:
    return [
        name for name in engine.settings.model_names if name not in engine.models.names.values()
    ]


def complete(engine: Engine, stores: Collection[EventStore], pulse: Callable[[], None]) -> set[str]:
    """Starts the missing models, from all the group's stores. Returns their keys."""
    settings, models, parent = engine.settings, engine.models, engine.champion
    started = {
        start_model(models, name, settings, parent, _examples(engine, stores, name, pulse))
        for name in missing(engine)
    }
    if not models.names[parent]:
        models.remove(parent)
    engine.set_champion(models.named(settings.predictions.model))
    return started


def listing_of(engine: Engine) -> list[StoredModel]:
    models, aside = engine.models, engine.models.aside
    return [
        StoredModel(key, models.names[key], models.digests[key], models.starts[key])
        for key in engine.running_order
    ] + [
        StoredModel(key, aside.names[key], aside.digests[key], aside.starts[key], since)
        for key, since in models.aside_since.items()
    ]


def exports(engine: Engine) -> dict[str, saved.SavedModel]:
    every = {**engine.models, **engine.models.aside}
    return {listed.key: saved.export(every[listed.key]) for listed in listing_of(engine)}


def _as_stored(stored: saved.SavedModel, settings: Settings) -> Model:
    own = stored.own_settings()
    sections = {name: getattr(own, name) for name in fingerprint.SECTIONS}
    return saved.restore(stored, settings.model_copy(update=sections))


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
            elif _COPY in listed.key:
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


def _examples(
    engine: Engine, stores: Iterable[EventStore], name: str, pulse: Callable[[], None]
) -> Iterator[list[Example]]:
    """Gives the kept events that the answering model has learned, oldest first."""
    own = engine.settings.of_model(name)
    start = start_after(engine.models, engine.champion, own)
    in_labels = Clock.of(own.model.half_life).in_labels

    def learned(store: EventStore) -> Iterator[recalibration.Kept]:
        for table in store.tables(*(log.number for log in store.logs if log.is_whole)):
            yield from recalibration.kept_in(table)

    kept = heapq.merge(*map(learned, stores), key=itemgetter(0))
    batch: list[Example] = []
    size = 0
    for example in recalibration.examples_for(kept, start, in_labels):
        batch.append(example)
        size += len(example.features) + 100
        if size >= _BATCH_BYTES:
            yield batch
            pulse()
            batch, size = [], 0
    yield batch
