"""Starts a model under new settings, from another model and the remembered labelled events."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from stream_nb.model.families.family import Origin
from stream_nb.model.input.characters import EDITION
from stream_nb.model.layout import RICH
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint, saved
from stream_nb.model.store.refitting import MOST_EXAMPLES, Example, refit, teach
from stream_nb.settings import Settings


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
    model = _inheriting(parent, settings) if inherits else Model(settings)
    model.serials = dict(parent.serials)
    inherited, inherited_labels = _names(model), model.learned
    learner, latest = Model(settings, model.edition), deque[Example](maxlen=MOST_EXAMPLES)
    learner.fields.left_out = set(inherited)
    for batch in examples:
        teach(learner, batch)
        latest += batch
    saved.add(model, saved.export(learner), Origin.RELEARNED, labels=not inherits)
    if latest and (_names(learner) or not parent.calibration.enabled):
        model.calibration.streak_weight[:] = parent.calibration.streak_weight
        refit(model, list(latest))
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


def _names(model: Model) -> list[str]:
    return sorted({field.declared_as for field in model.fields.names})
