"""Compares fingerprints: the settings that shape counts, unlike priors, caps and decisions."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from stream_nb.errors import StateError, printable
from stream_nb.model.forgetting import Clock
from stream_nb.model.input import embedding
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import MEMBER
from stream_nb.model.input.fields import INTERACTIONS, Field
from stream_nb.settings import Settings
from stream_nb.settings.model import REST, FeatureSettings

SECTIONS = {"model", "features", "classes", "decision"}

Change = tuple[str, object, object]  # the dotted setting, before and after; None is unset

_PRIORS = {"smoothing", "alpha", "prior"}
_ENCODING = ("encoder", "encoding")  # these shape a text's vectors, and not its tokens
_CHANGES_NAMED = 5


class ChangedMeaning(StateError):
    """The counts cannot be used under the new settings. Another model can be learned under them."""

    def __init__(self, changes: Sequence[Change]) -> None:
        super().__init__(changes)
        self.changes = list(changes)

    @property
    def fact(self) -> str:
        named = "; ".join(
            f"{setting} was {_shown(before)} and is now {_shown(after)}"
            for setting, before, after in self.changes[:_CHANGES_NAMED]
        )
        return printable(f"it was counted under other settings: {named}")

    def __str__(self) -> str:
        return f"{self.fact}. Change them back, or learn a new model"


def digest(settings: Settings) -> str:
    """Hashes the model's settings. Defaults are left out, so a new setting changes no digest."""
    given = settings.model_dump(mode="json", include=SECTIONS, exclude_defaults=True)
    text = json.dumps({name: section for name, section in given.items() if section}, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=4).hexdigest()


def check_fingerprint(
    saved: Settings, given: Settings, fields: Iterable[Field], digests: Mapping[str, str]
) -> None:
    """Refuses settings that would count these fields in another way.

    A field that is no longer counted at all is no change: its counts are dropped. The `digests`
    are those of the saved encoders.
    """
    counts = Converter(given.features, given.model.calibrate).counts
    changes = {
        change[0]: change
        for field in fields
        if counts(field.declared_as) and not field.is_derived
        for change in (
            *field_changes(saved, given, field),
            *encoder_changes(saved, given, field.declared_as, digests),
        )
    }
    if not same_half_life(saved, given):
        changes[""] = ("model.half_life", saved.model.half_life, given.model.half_life)
    if changes:
        raise ChangedMeaning(list(changes.values()))


def encoder_changes(
    saved: Settings, given: Settings, name: str, digests: Mapping[str, str]
) -> list[Change]:
    """Another name for the same weights, such as a folder with a copy of them, is no change."""
    before, after = (own.features.get(name, FeatureSettings()) for own in (saved, given))
    changes = [
        (f"features.{name}.{option}", getattr(before, option), getattr(after, option))
        for option in _ENCODING
        if getattr(before, option) != getattr(after, option)
    ]
    may_be_a_copy = (
        changes and before.encoder and after.encoder and before.encoding == after.encoding
    )
    return [] if may_be_a_copy and embedding.loaded(after).digest == digests.get(name) else changes


def may_lose(saved: Settings, given: Settings) -> bool:
    """Says whether the given settings could take a field or a class from a saved model."""
    return bool(_losses(saved, given))


def regains(earlier: Settings, since: Settings, given: Settings) -> bool:
    """Says whether the given settings want something back that was lost after the earlier ones."""
    lost = _losses(earlier, since, given)
    return bool(lost - _losses(earlier, given, since))


def _losses(saved: Settings, given: Settings, *others: Settings) -> set[tuple[str, str | None]]:
    before, after = (Converter(own.features, own.model.calibrate) for own in (saved, given))
    declared = [field for own in (saved, given, *others) for field in own.features.items()]
    names = {REST, *(name for field, options in declared for name in (field, *options.fields))}
    fields = {(name, REST) for name in names if before.counts(name) and not after.counts(name)}
    if saved.model.interacts and not given.model.interacts:
        fields.add((INTERACTIONS[0].name, REST))
    return fields | (given.model.merged_classes().items() - saved.model.merged_classes().items())


def same_half_life(saved: Settings, given: Settings) -> bool:
    return Clock.of(saved.model.half_life) == Clock.of(given.model.half_life)


def same_declarations(saved: Settings, given: Settings) -> bool:
    unshaping = {*_PRIORS, *_ENCODING}
    before, after = (
        {name: field.model_dump(exclude=unshaping) for name, field in settings.features.items()}
        for settings in (saved, given)
    )
    has_joints = any(field["type"] == "joint" for field in after.values())
    return before == after and not (has_joints and given.model.calibrate > saved.model.calibrate)


def field_changes(saved: Settings, given: Settings, field: Field) -> Iterator[Change]:
    name = field.declared_as
    before, after = (_counting(settings, name, field.type) for settings in (saved, given))
    for option in before:
        if option in after and before[option] != after[option]:
            yield f"features.{name}.{option}", before[option], after[option]
    if before.get("fields") == [REST]:
        # A joint of all undeclared features loses those that are declared, and gains the ignored.
        member = field.name.partition(MEMBER)[2]
        if member in given.features:
            yield f"features.{member}.type", None, given.features[member].type
        for other, declared in saved.features.items():
            if declared.type == "ignore" and other != REST and other not in given.features:
                yield f"features.{other}.type", declared.type, None


def _counting(settings: Settings, name: str, field_type: str) -> dict[str, object]:
    declared = settings.features.get(name, settings.features.get(REST))
    if declared is None and field_type in ("text", "boolean"):
        declared = FeatureSettings.model_validate({"type": field_type})
    if declared is None:
        return {"type": None}
    members = {member: settings.features.get(member) for member in sorted(declared.fields)}
    return declared.model_dump(mode="json", exclude={*_PRIORS, *_ENCODING}) | {
        "fields": [
            f"{member} as {options.type} {options.edges}"
            if options and options.type in ("boolean", "binned")
            else member
            for member, options in members.items()
        ],
    }


def _shown(value: object) -> str:
    return "unset" if value is None else repr(value)
