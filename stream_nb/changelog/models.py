"""Makes the models that the settings name from those that a group has stored."""

import heapq
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import itemgetter

from stream_nb.changelog.model_topic import Manifest, StoredModel
from stream_nb.engine.engine import Engine
from stream_nb.engine.models import Models, Numbering
from stream_nb.engine.store.store import EventStore
from stream_nb.errors import StateError, printable, toml_key
from stream_nb.model.forgetting import Clock
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.fingerprint import ChangedMeaning
from stream_nb.model.store.warm_start import Example
from stream_nb.settings import Settings
from stream_nb.settings.named_models import NEVER, UNDECLARED
from stream_nb.starting import start_after, start_model

log = logging.getLogger(__name__)

_BATCH_BYTES = 2**20


def signature(settings: Settings) -> str:
    """Equal for workers that run the same models, and answer with the same one."""
    models = (
        f"{name}:{fingerprint.digest(settings.of_model(name))}" for name in settings.model_names
    )
    return " ".join([settings.predictions.model, *sorted(models)])


def is_reconfigured(listing: Sequence[StoredModel], settings: Settings) -> bool:
    return any(
        listed.name in settings.model_names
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
    """The stored models that the settings name. The one that answered stays, as a parent."""
    listing = manifest.models
    spare = [listed for listed in listing if listed.name not in settings.model_names]
    found: list[tuple[StoredModel, str, Model]] = []
    for each in listing:
        if own_settings:
            found.append((each, each.name, _as_stored(stored[each.key], settings)))
        elif each not in spare:
            found.append(_as_configured(each, stored, spare, settings))
    wanted = settings.predictions.model
    if own_settings and "model" not in settings.predictions.model_fields_set:
        wanted = listing[0].name
    if all(name != wanted for _, name, _ in found):
        if all(listed is not listing[0] for listed, _, _ in found):
            found.append((listing[0], "", _as_stored(stored[listing[0].key], settings)))
        wanted = next(name for listed, name, _ in found if listed is listing[0])
    models = Models(manifest.numbering or Numbering.of(found[0][2]))
    for each, name, model in found:
        models.add(each.key, name, model, each.start)
    return Engine(models.named(wanted), models, settings)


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
    models = engine.models
    return [
        StoredModel(key, models.names[key], models.digests[key], models.starts[key])
        for key in engine.running_order
    ]


def _as_stored(stored: saved.SavedModel, settings: Settings) -> Model:
    own = stored.own_settings()
    sections = {name: getattr(own, name) for name in fingerprint.SECTIONS}
    return saved.restore(stored, settings.model_copy(update=sections))


def _as_configured(
    listed: StoredModel,
    stored: dict[str, saved.SavedModel],
    spare: list[StoredModel],
    settings: Settings,
) -> tuple[StoredModel, str, Model]:
    """A name whose settings have become those of a model that was removed takes that one over."""
    own = settings.of_model(listed.name)
    try:
        return listed, listed.name, saved.restore(stored[listed.key], own)
    except ChangedMeaning as change:
        for other in spare:
            if other.digest == fingerprint.digest(own):
                log.info("the model %s is now called %s", other.name, listed.name)
                return other, listed.name, saved.restore(stored[other.key], own)
        raise StateError(f"{change}: {_as_new_model(change, own, settings)}") from None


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

    def learned(store: EventStore) -> Iterator[tuple[float, Example]]:
        for table in store.tables(*(log.number for log in store.logs if log.is_whole)):
            rows = table.rows[["learned", "tick", "time", "origin", "serial"]].tolist()
            for features, (label, tick, time, *update) in zip(table.features, rows, strict=True):
                if label >= 0 and not start.lacks(*update):
                    stamp = tick + start.tick_shift if in_labels else time
                    yield tick, (features, table.names[label], stamp)

    batch: list[Example] = []
    size = 0
    for _, example in heapq.merge(*map(learned, stores), key=itemgetter(0)):
        batch.append(example)
        size += len(example[0]) + 100
        if size >= _BATCH_BYTES:
            yield batch
            pulse()
            batch, size = [], 0
    yield batch
