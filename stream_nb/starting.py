"""Starts the models that the settings name: empty, from a file, or warm from another."""

import copy
import logging
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from stream_nb import modelfile
from stream_nb.engine.engine import Engine
from stream_nb.engine.models import Models, Numbering, Start
from stream_nb.errors import InputError, StateError, listed
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.fingerprint import ChangedMeaning
from stream_nb.model.store.refitting import Example
from stream_nb.model.store.warm_start import warm_start
from stream_nb.settings import Settings
from stream_nb.settings.named_models import DEFAULT

log = logging.getLogger(__name__)


def first_engine(default: Model) -> Engine:
    """For a backtest or a new group. `default` has all the settings, and is new or saved."""
    settings, models = default.settings, Models(Numbering.of(default))
    default.calibration.rebase(default.classes.keys)
    models.add(DEFAULT, DEFAULT, default)
    for name in settings.models:
        start_model(models, name, settings, DEFAULT, ())
    return Engine(models.named(settings.predictions.model), models, settings)


def start_model(
    models: Models, name: str, settings: Settings, parent: str, examples: Iterable[list[Example]]
) -> str:
    """Returns its key. The parent is a key too, and has learned the examples."""
    own = settings.of_model(name)
    file = settings.models[name].start if name in settings.models else None
    if file:
        model = _from_file(name, file, own)
        start = Start(copy.deepcopy(models.numbering), Numbering.of(model), str(file))
        model.calibration.rebase(model.classes.keys)
        log.info("the model %s starts from %s, with %d labels", name, file, model.learned)
    else:
        start = start_after(models, parent, own)
        model, parts = warm_start(models[parent], own, examples)
        missing = max(start.missing_labels, parts.lacks(models[parent]))
        start = replace(start, file="", missing_labels=missing)
        if models[parent].learned:
            log.info(
                "the model %s starts warm: from %s it takes %s, which rest on %d labels; "
                "it relearns %s from %d remembered labels, and lacks %d",
                *(name, models.names[parent], listed(parts.inherited) or "no fields"),
                *(parts.inherited_labels, listed(parts.relearned) or "no fields"),
                *(parts.relearned_labels, missing),
            )
    model.calibration.previewed = model.calibration.settled = models.numbering.disturbed
    # Another model of this name may have served predictions, under other settings.
    key = f"{name}:{fingerprint.digest(own)[:4]}"
    while key in models or key in models.aside:
        key += "'"
    models.add(key, name, model, start)
    return key


def _from_file(name: str, file: Path, settings: Settings) -> Model:
    """Its faults are the setting's, and must not be taken for those of a group's state."""
    try:
        return saved.restore(modelfile.read(file), settings)
    except ChangedMeaning as change:
        fault = f"{file}: {change.fact}; give the file's values under [models.{name}]"
    except StateError as error:
        fault = str(error)
    raise InputError(f"setting models.{name}.start: {fault}")


def start_after(models: Models, parent: str, settings: Settings) -> Start:
    """A warm model lacks what its parent lacks. Another half-life takes the group's ticks."""
    start = models.starts[parent]
    if fingerprint.same_half_life(models[parent].settings, settings):
        return start
    return Start(Numbering(start.shared.serials), Numbering(start.own.serials))
