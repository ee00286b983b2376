"""Makes the models that the settings name from those that a group has stored."""

import heapq
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import itemgetter

from stream_nb.changelog.model_topic import Manifest, StoredModel
from stream_nb.changelog.succession import COPY, chosen_for
from stream_nb.engine import recalibration
from stream_nb.engine.engine import Engine
from stream_nb.engine.models import Models, Numbering
from stream_nb.engine.store.store import EventStore
from stream_nb.model.forgetting import Clock
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.refitting import Example
from stream_nb.settings import Settings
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
        if listed.aside_since is not None:
            log.info("the model %s is back, with all that was learned meanwhile", listed.name)
        if listed.name != name:
            log.info("the model %s is now called %s", listed.name, name)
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
        key = listed.key.partition(COPY)[0]
        models.add(listed.key if key in models else key, name, model, listed.start)
    for listed in aside:
        key = listed.key
        while key in models or key in models.aside:
            key += COPY
        models.aside.add(key, listed.name, _as_stored(stored[listed.key], settings), listed.start)
        models.aside_since[key] = now if listed.aside_since is None else listed.aside_since
    return Engine(models.named(champion), models, settings)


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
    if own.tenant_path and not settings.tenant_path:
        sections["events"] = settings.events.model_copy(update={"tenant": own.tenant_path})
    return saved.restore(stored, settings.model_copy(update=sections))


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
