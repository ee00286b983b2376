"""Starts a model under new settings, from another model and the remembered labelled events."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from stream_nb.model.families.family import Origin
from stream_nb.model.input.characters import EDITION
from stream_nb.model.input.fields import INTERACTIONS, OWN_FIELDS, Field
from stream_nb.model.layout import RICH
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.refitting import MOST_EXAMPLES, Example, refit, teach
from stream_nb.settings import Settings
from stream_nb.settings.model import FeatureSettings


@dataclass(frozen=True)
class WarmStart:
    """The names of the fields in each part of the new model, and the labels that it rests on."""

    inherited: list[str]
    inherited_labels: int  # the class counts rest on these too, unless there are none
    relearned: list[str]
    relearned_labels: int

    def lacks(self, parent: Model) -> int:
        """Returns how many of the parent's labels the new model has not learned in full."""
        is_whole = self.inherited_labels and not self.relearned and self.inherited
        return 0 if is_whole else max(parent.learned - self.relearned_labels, 0)


def warm_start(
    parent: Model, settings: Settings, examples: Iterable[list[Example]]
) -> tuple[Model, WarmStart]:
    """Takes the parent's counts where they mean the same, and learns the rest from the examples.

    The examples are batches of events that the parent has learned, oldest first, with stamps in the
    new model's clock. Each can later be unlearned with that stamp and its serial in the parent.
    """
    inherits = fingerprint.same_half_life(parent.settings, settings)
    model, interacts = _inheriting(parent, settings) if inherits else (Model(settings), False)
    model.serials = dict(parent.serials)
    inherited, inherited_labels = _parts(model.fields.names), model.learned
    learner, latest = Model(settings, model.edition), deque[Example](maxlen=MOST_EXAMPLES)
    # Interactions are learned from all the fields, and else only the missing ones are counted.
    if interacts or not settings.model.interacts:
        learner.fields.left_out = {*inherited, INTERACTIONS[0].part}
    for batch in examples:
        teach(learner, batch)
        latest += batch
    learned = saved.export(learner, lambda field: field.part not in inherited)
    saved.add(model, learned, Origin.RELEARNED, labels=not inherits)
    if latest and (learned.fields or not parent.calibration.enabled):
        model.calibration.streak_weight[:] = parent.calibration.streak_weight
        refit(model, list(latest))
    # Kept events that lack a vector are encoded later.
    vectors = [Field(name, "embedding") for name in model.embedder.names.values()]
    relearned = sorted({*_parts([*learned.field_names(), *vectors])} - {*inherited})
    return model, WarmStart(inherited, inherited_labels, relearned, learner.learned)


def _inheriting(parent: Model, settings: Settings) -> tuple[Model, bool]:
    """Returns the new model, and whether it has the parent's interactions."""
    own, digests = parent.settings, parent.embedder.digests
    counted = [field for field in saved.counted_fields(parent) if not field.is_derived]
    changed = {
        field.part for field in counted if any(fingerprint.field_changes(own, settings, field))
    }
    encoded = {
        name
        for name in {*own.features, *settings.features}
        if fingerprint.encoder_changes(own, settings, name, digests)
    }

    def is_inherited(field: Field) -> bool:
        if field.type == "embedding" and field.declared_as in encoded:
            return False
        if field in OWN_FIELDS:
            return True
        return not changed if field.is_derived else field.part not in changed

    stored = saved.export(parent, is_inherited)
    stored.interacts &= not changed
    # What is left of a text with another encoder is its tokens, which mean the same under any.
    for name in encoded:
        stored.encoders.pop(name, None)
        options = settings.features.get(name, FeatureSettings())
        if options.type == own.features.get(name, FeatureSettings()).type:
            wanted = options.model_dump(include={"encoder", "encoding"})
            stored.settings["features"][name] = stored.settings["features"].get(name, {}) | wanted
    cuttings = parent.fields.rows["cutting"]
    if not any(cuttings[parent.fields.ids[field]] == RICH for field in stored.field_names()):
        stored.edition = EDITION
    model = saved.restore(stored, settings)
    return model, saved.keeps_interactions(model, stored)


def _parts(fields: Iterable[Field]) -> list[str]:
    return sorted({field.part for field in fields if not field.is_derived})
