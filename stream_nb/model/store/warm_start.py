"""Starts a model under new settings, from another model and the remembered labelled events."""

from collections.abc import Iterable
from dataclasses import dataclass

from stream_nb.model.families.family import Origin
from stream_nb.model.input.characters import EDITION
from stream_nb.model.layout import RICH
from stream_nb.model.model import Model
from stream_nb.model.steps import Steps
from stream_nb.model.store import fingerprint, saved
from stream_nb.settings import Settings

Example = tuple[bytes, str, float]  # features as they came, the label, and its stamp


@dataclass(frozen=True)
class WarmStart:
    """The names of the fields in each part of the new model, and the labels that it rests on."""

    inherited: list[str]
    inherited_labels: int  # the class counts rest on these too, unless there are none
    relearned: list[str]
    relearned_labels: int


def warm_start(
    parent: Model, settings: Settings, examples: Iterable[Iterable[Example]]
) -> tuple[Model, WarmStart]:
    """Takes the parent's counts where they mean the same, and learns the rest from the examples.

    The examples are batches of events that the parent has learned, oldest first, with stamps in the
    new model's clock. Each can later be unlearned with that stamp and its serial in the parent.
    """
    inherits = fingerprint.same_half_life(parent.settings, settings)
    model = _inheriting(parent, settings) if inherits else Model(settings)
    model.serials = dict(parent.serials)
    inherited, inherited_labels = _names(model), model.learned
    learner = _learned(model, examples, calibrating=not inherits)
    relearned = saved.export(learner)
    saved.add(model, relearned, Origin.RELEARNED, labels=not inherits)
    if not inherits:
        model.calibration.adopt(relearned.calibration, model.classes.keys)
    return model, WarmStart(inherited, inherited_labels, _names(learner), learner.learned)


def _inheriting(parent: Model, settings: Settings) -> Model:
    changed = {
        field.declared_as
        for field in saved.counted_fields(parent)
        if any(fingerprint.field_changes(parent.settings, settings, field))
    }
    stored = saved.export(parent, lambda field: field.declared_as not in changed)
    cuttings = parent.fields.rows["cutting"]
    if not any(cuttings[parent.fields.ids[field]] == RICH for field in stored.field_names()):
        stored.edition = EDITION
    return saved.restore(stored, settings)


def _learned(model: Model, examples: Iterable[Iterable[Example]], calibrating: bool) -> Model:
    """A model of the fields that the given one lacks."""
    learner = Model(model.settings, model.edition)
    learner.fields.left_out = set(_names(model))
    for batch in examples:
        steps = Steps(0, 0, None)  # with no count of its own, it keeps the stamps as they are
        for features, label, stamp in batch:
            if (name := learner.classes.merged(label)) is not None:
                steps.learn(features, learner.classes.add(name), stamp, calibrating)
        learner.apply(steps)
    return learner


def _names(model: Model) -> list[str]:
    return sorted({field.declared_as for field in model.fields.names})
