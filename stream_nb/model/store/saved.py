"""A model as stored values. Loading adds the counts to an empty model, and merging to any other.

Only what has a count is stored, so an event that was unlearned leaves nothing of its own behind.
"""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.errors import InputError, StateError, quoted
from stream_nb.model.calibration.online import SavedCalibration
from stream_nb.model.families.family import Origin, Placing, Stored, stored_counts
from stream_nb.model.forgetting import Clock, era_factor
from stream_nb.model.generations import Generations
from stream_nb.model.input.characters import ROLES
from stream_nb.model.input.fields import DERIVED, OWN_FIELDS, Field
from stream_nb.model.model import Model
from stream_nb.model.store import fingerprint
from stream_nb.model.tenants.roster import SavedTenants
from stream_nb.settings import Settings
from stream_nb.settings.loading import validate_settings
from stream_nb.storage import encoding
from stream_nb.storage.encoding import Moment, Natural, require, to_bytes

Generation = Annotated[int, msgspec.Meta(ge=0, lt=2**30)]


class SavedModel(msgspec.Struct):
    """Each default is what format version 1 meant."""

    settings: dict[str, dict[str, Any]]
    classes: list[str]
    labels: bytes
    weights: bytes
    fields: list[tuple[str, str]]
    ticks: Moment
    latest: Moment
    serials: dict[int, Natural]
    tables: dict[str, Stored]  # by family
    moments: bytes  # in version 1: the sums of all numeric families, in place of their tables
    calibration: SavedCalibration
    typed_labels: dict[str, bool | int | float] = {}
    edition: int = 1  # of the default tokenizer
    revision: Generation = 0  # how often the declarations have changed
    revisions: list[dict[int, Natural]] = []  # each source's updates before the latest changes
    born: list[Generation] = []  # by field: its revision
    # None before version 3, which also counted no joint's members on their own:
    base_calibration: SavedCalibration | None = None
    merges_used: list[str] | None = None
    former_merges: dict[str, tuple[str | None, dict[int, Natural]]] = {}
    encoders: dict[str, str] = {}  # by the name of each text that has one: its digest
    interacts: bool = False  # its interactions hold the labels from their fields' revision on
    tenants: SavedTenants | None = None

    @property
    def sections(self) -> dict[str, dict[str, Any]]:
        return self.settings | ({"events": {"tenant": self.tenants.path}} if self.tenants else {})

    def own_settings(self) -> Settings:
        try:
            require(set(self.settings) <= fingerprint.SECTIONS, "it has unknown sections")
            return validate_settings(self.sections)
        except InputError as error:
            raise StateError(f"its settings cannot be read: {error}") from None

    def field_names(self) -> list[Field]:
        return [Field(*field) for field in self.fields]


def dumps(model: Model) -> bytes:
    return encoded(export(model))


def encoded(saved: SavedModel) -> bytes:
    return encoding.encode(encoding.MODEL, msgspec.structs.asdict(saved))


def parse(data: bytes) -> SavedModel:
    return encoding.decode(encoding.MODEL, data, SavedModel)


def counted_fields(model: Model) -> list[Field]:
    model.fit()
    numbers = sorted(number for family in model.in_use for number in family.counted().tolist())
    # Where a derived field comes among the others depends on how the events were batched.
    fields = (model.fields.names[number] for number in numbers)
    return sorted(fields, key=lambda field: (field.is_derived, field.type == "embedding"))


def export(model: Model, keep: Callable[[Field], bool] = lambda field: True) -> SavedModel:
    classes, names = model.classes, list(filter(keep, counted_fields(model)))
    fields = np.array([model.fields.ids[field] for field in names], np.int64)
    columns = np.flatnonzero(classes.labels)
    live = [classes.names[column] for column in columns]
    return SavedModel(
        # Defaults too, so that a later change of a default cannot change what the counts mean.
        settings=model.settings.model_dump(mode="json", include=fingerprint.SECTIONS),
        classes=live,
        labels=to_bytes(classes.labels[columns], "<i8"),
        weights=to_bytes(classes.weights[columns], "<f8"),
        fields=list(names),
        ticks=model.clock.ticks,
        latest=model.clock.latest,
        serials=dict(model.serials),
        tables={
            model.families[number].name: model.families[number].export(fields, columns)
            for number in sorted(set(model.fields.rows["family"][fields].tolist()))
        },
        moments=b"",
        calibration=model.calibration.export(classes.keys),
        typed_labels={
            name: label
            for name, label in model.typed_labels.items()
            if name in live or name in classes.declared
        },
        edition=model.edition,
        revision=model.fields.revisions.count,
        revisions=list(model.fields.revisions.marks),
        born=model.fields.rows["born"][fields].tolist(),
        base_calibration=model.calibration.base,
        merges_used=sorted(classes.merges_used),
        former_merges=dict(classes.former_merges),
        encoders=dict(sorted(model.embedder.digests.items())),
        interacts=model.settings.model.interacts,
        tenants=model.tenants.export(path) if (path := model.settings.tenant_path) else None,
    )


def restore(saved: SavedModel, settings: Settings | None = None) -> Model:
    """Returns the saved model, under its own settings or others that count its fields alike.

    Fields that are now ignored are left out, and classes are merged as the settings say.
    """
    own = saved.own_settings()
    settings = settings or own
    saved = _usable(saved, own, settings)
    require(saved.edition in ROLES, "its tokenizer is unknown")
    require(len(saved.born) in (0, len(saved.fields)), "a field has no revision")
    model = Model(settings, saved.edition)
    model.serials = dict(saved.serials)
    model.fields.revisions = Generations(saved.revision, saved.revisions)
    model.embedder.expect(_binding_digests(saved, own, settings))
    model.typed_labels = {
        name: label for name, label in saved.typed_labels.items() if name in model.classes.declared
    }
    add(model, saved, Origin.SAVED)
    model.converter.lengths |= model.vector_lengths
    has_joints = any(field.type == "joint" for field in own.features.values())
    gains_members = has_joints and own.model.calibrate and saved.base_calibration is None
    gains_interactions = settings.model.interacts and not keeps_interactions(model, saved)
    if gains_members or gains_interactions or not fingerprint.same_declarations(own, settings):
        model.fields.revisions.begin(saved.serials)
    model.calibration.adopt(saved.calibration, model.classes.keys)
    model.calibration.base = saved.base_calibration or saved.calibration
    classes, before = model.classes, own.model.merged_classes()
    classes.note_merged(
        [*saved.classes, *(before if saved.merges_used is None else saved.merges_used)]
    )
    ended = before.keys() - settings.model.merge_classes.keys()
    classes.former_merges = saved.former_merges | {
        name: (before[name], dict(saved.serials)) for name in sorted(ended)
    }
    return model


def keeps_interactions(model: Model, saved: SavedModel) -> bool:
    """No field's share in them can be taken out, so they start anew when a field is dropped."""
    own = (field.declared_as for field in saved.field_names() if not field.is_derived)
    return (
        saved.interacts and model.settings.model.interacts and all(map(model.converter.counts, own))
    )


def check_usable(saved: SavedModel, settings: Settings) -> None:
    """Raises ChangedMeaning if `restore` would."""
    _usable(saved, saved.own_settings(), settings)


def merge(model: Model, saved: SavedModel) -> None:
    """Adds the counts. Calibration is no sum, so the model keeps its own, if it has any."""
    # Under our settings first, because a model that is refused must leave ours as it was.
    saved = export(theirs := restore(saved, model.settings))
    model.classes.check(*saved.classes)
    if saved.encoders != model.embedder.digests:
        raise StateError("it was learned with another encoder, though of the same name")
    for name, length in theirs.vector_lengths.items():
        if (ours := model.vector_lengths.get(name, length)) != length:
            raise StateError(f"its {quoted(name)} has {length:,} numbers, and ours has {ours:,}")
    fields = len({*model.fields.names, *saved.fields} - {*DERIVED})
    if fields > max(model.settings.model.max_fields, len(model.fields) - model.fields.derived):
        raise StateError(f"the sum would have {fields:,} fields; raise model.max_fields")
    add(model, saved, Origin.OTHER)
    model.converter.lengths |= model.vector_lengths
    if not model.calibration.updates:
        model.calibration.adopt(saved.calibration, model.classes.keys)


def add(model: Model, saved: SavedModel, origin: Origin, *, labels: bool = True) -> None:
    """Adds the fields' counts and, unless the model has them already, the classes' `labels`."""
    require(len(set(saved.fields)) == len(saved.fields), "a field is there twice")
    require(len(set(saved.classes)) == len(saved.classes), "a class is there twice")
    by_class = stored_counts(saved.labels, "<i8", len(saved.classes))
    weights = stored_counts(saved.weights, "<f8", len(saved.classes))
    fields, columns = _add_fields(model, saved, origin), _add_classes(model, saved, by_class)
    model.fit()
    factor, kept = _align_clocks(model, saved, origin), columns >= 0
    if labels:
        np.add.at(model.classes.labels, columns[kept], by_class[kept])
        np.add.at(model.classes.weights, columns[kept], weights[kept] * factor)
        if saved.tenants:
            model.tenants.merge(saved.tenants)
    else:
        fields[[field == OWN_FIELDS[-1] for field in saved.field_names()]] = -1
    model.classes.settle()
    families = np.append(model.fields.rows["family"], -1)[fields]
    for number in sorted(set(families.tolist()) - {-1}):
        family, own = model.families[number], fields.copy()
        own[(families != number) & (not family.counts_other_fields)] = -1
        stored = saved.tables.get(family.name, {"sums": saved.moments})
        family.add(stored, Placing(own, columns, factor, origin, model.serials, model.clock.scale))


def _usable(saved: SavedModel, own: Settings, settings: Settings) -> SavedModel:
    if saved.tenants and saved.tenants.names and not settings.tenant_path:
        raise StateError(
            "it was learned from tenants, and would show each the others' classes; set "
            f"events.tenant = {quoted(saved.tenants.path)} again"
        )
    try:
        fingerprint.check_fingerprint(own, settings, saved.field_names(), saved.encoders)
    except fingerprint.ChangedMeaning:
        if not saved.moments:
            raise
        # Version 1 also kept the fields whose counts were all gone.
        return _usable(export(restore(saved)), own, settings)
    return saved


def _binding_digests(saved: SavedModel, own: Settings, settings: Settings) -> dict[str, str]:
    """A text that no label has taught yet may be given another encoder."""
    counted = {field.declared_as for field in saved.field_names()}
    return {
        name: digest
        for name, digest in saved.encoders.items()
        if name in counted or not fingerprint.encoder_changes(own, settings, name, saved.encoders)
    }


def _add_fields(model: Model, saved: SavedModel, origin: Origin) -> Array:
    """Adds the saved fields. Returns our number for each, or -1 if we do not count it."""
    fields, numbers = model.fields, np.full(len(saved.fields), -1)
    interacts = keeps_interactions(model, saved)
    for place, field in enumerate(saved.field_names()):
        is_wanted = interacts or (field in OWN_FIELDS and model.has_tenants)
        if is_wanted if field.is_derived else model.converter.counts(field.declared_as):
            numbers[place] = number = fields.add(field)
            if origin is not Origin.OTHER:
                own = origin is Origin.SAVED and saved.born
                fields.rows["born"][number] = saved.born[place] if own else 0
    return numbers


def _add_classes(model: Model, saved: SavedModel, labels: Array) -> Array:
    """Adds the saved classes. Returns our column for each, or -1 if it is dropped or empty."""
    classes, columns = model.classes, np.full(len(saved.classes), -1)
    for place, name in enumerate(saved.classes):
        if labels[place] and (today := classes.merged(name)) is not None:
            columns[place] = classes.add(today)
            if today in saved.typed_labels:
                model.typed_labels.setdefault(today, saved.typed_labels[today])
    return columns


def _align_clocks(model: Model, saved: SavedModel, origin: Origin) -> float:
    """Brings the model's clock up to date. Returns the factor from the saved units to its own."""
    ours = model.clock
    theirs = Clock(ours.half_life, ours.in_labels, saved.ticks, saved.latest)
    if origin is Origin.OTHER and ours.in_labels:
        # Two counts of labels share no time line, so both models' latest labels count as fresh.
        return theirs.scale / ours.scale
    era = ours.era
    ours.ticks, ours.latest = max(ours.ticks, theirs.ticks), max(ours.latest, theirs.latest)
    model.decay(era_factor(ours.era - era))
    return era_factor(ours.era - theirs.era)
