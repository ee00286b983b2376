"""Converts features to their declared types. Each model does so for itself."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.msgpack import Ext

from stream_nb.errors import BadEvent, quoted
from stream_nb.model.families.registry import family_of
from stream_nb.model.input import sets, vectors
from stream_nb.model.input.features import MEMBER, Flat, Value, pack, unpack
from stream_nb.model.input.scalars import ANY_TYPE, Conversion, bin_edges, category
from stream_nb.model.input.screening import Screen
from stream_nb.settings.model import REST, FeatureSettings
from stream_nb.storage.encoding import ALREADY_CONVERTED

_AS_GIVEN = Conversion(lambda name, value: value, ANY_TYPE, ANY_TYPE)
_UNCOUNTED = Conversion(lambda name, value: None, ANY_TYPE)
_OWN_CONVERSIONS = {"ignore": _UNCOUNTED, "set": sets.AS_SET}


class Converter:
    """With `counts_members`, a joint's undeclared members are counted on their own as well."""

    def __init__(
        self, declared: Mapping[str, FeatureSettings], counts_members: bool = False
    ) -> None:
        self._joints = {
            name: options.fields for name, options in declared.items() if options.type == "joint"
        }
        self._declared = {
            name: options for name, options in declared.items() if name not in self._joints
        }
        members = {member for members in self._joints.values() for member in members}
        self._of_presence = {name for name, options in declared.items() if options.presence}
        named = {
            name: _OWN_CONVERSIONS.get(options.type)
            or family_of(options.type, options).convert(options)
            for name, options in self._declared.items()
        }
        rest = named.pop(REST, _AS_GIVEN)
        combined = {m for own in declared.values() if not own.presence for m in own.fields}
        self.counts_members = counts_members and bool(combined)
        uncounted = () if counts_members else combined
        self._rest = _UNCOUNTED if REST in uncounted else rest
        self._named = dict.fromkeys(uncounted, _UNCOUNTED) | named
        self._named |= dict.fromkeys(self._joints, _UNCOUNTED)
        self._converters = {name: conversion.convert for name, conversion in self._named.items()}
        self._strict = [
            (name, conversion.convert, conversion.never_refuses)
            for name, conversion in named.items()
            if conversion.never_refuses != ANY_TYPE
        ]
        kept = {name: conversion.keeps for name, conversion in self._named.items()}
        kept[ALREADY_CONVERTED] = frozenset()
        self._vectors = [name for name, options in declared.items() if options.type == "vector"]
        self.lengths: dict[str, int] = {}  # of the vectors: the model's, or else the first seen
        self._sets = [name for name, options in declared.items() if options.type == "set"]
        kept |= dict.fromkeys((f"{name}.0" for name in self._vectors + self._sets), frozenset())
        # A joint adds features, so then every event changes.
        self._screen = Screen({}, frozenset()) if self._joints else Screen(kept, self._rest.keeps)

        self._dropped = {name: options.type == "ignore" for name, options in self._declared.items()}
        self._rest_dropped = self._dropped.pop(REST, False) and REST not in members
        self._dropped |= dict.fromkeys(members, False)
        self._drops = self._rest_dropped or any(self._dropped.values())

    def ignores(self, name: str) -> bool:
        """Returns whether the feature can be dropped. A joint's member never can."""
        return self._dropped.get(name, self._rest_dropped)

    def counts(self, name: str) -> bool:
        """Returns whether a feature or a joint of this name has a field of its own."""
        return name in self._joints or self._named.get(name, self._rest) is not _UNCOUNTED

    def admit(self, features: Flat, lengths: dict[str, int] | None = None) -> Flat:
        """Returns the features without the ignored ones. Refuses a value of a wrong type.

        A first vector's length is noted in `lengths`, which by default are the converter's own.
        """
        for name in self._vectors:
            features = self._with_vector(features, name)
        for name in self._sets:
            features = sets.gathered(features, name)
        if self._drops:
            dropped, rest = self._dropped, self._rest_dropped
            features = {
                name: value for name, value in features.items() if not dropped.get(name, rest)
            }
        for name, convert, safe in self._strict:
            if type(value := features.get(name)) not in safe:
                convert(name, value)
        convert, safe, _ = self._rest
        if safe is not ANY_TYPE:
            for name, value in features.items():
                if type(value) not in safe and name not in self._named:
                    convert(name, value)
        if self._vectors:  # last, so that a refused event sets no length
            self._check_lengths(features, self.lengths if lengths is None else lengths)
        return features

    def _with_vector(self, features: Flat, name: str) -> Flat:
        features = vectors.gathered(features, name)
        vectors.check_gathered(features, name)
        value = None if features.get(name) is None else vectors.vector(name, features[name])
        return features | {name: value} if isinstance(value, Ext) else features

    def _check_lengths(self, features: Flat, lengths: dict[str, int]) -> None:
        given = ((name, features.get(name)) for name in self._vectors)
        found = {name: vectors.length(value) for name, value in given if isinstance(value, Ext)}
        for name, length in found.items():
            if length != lengths.get(name, length):
                raise BadEvent(
                    "bad_feature",
                    f"{quoted(name)} has {length:,} numbers, but earlier vectors had "
                    f"{lengths[name]:,}; vectors from another encoder need a field of their own",
                )
        lengths |= found

    def convert(self, packed: list[bytes]) -> list[bytes]:
        """Returns each event's features as the families count them."""
        if not self._named and self._rest is _AS_GIVEN:
            return packed
        converted = list(packed)
        for number in self._screen.changing(packed):
            converted[number] = pack(self._fitting(unpack(packed[number], embeddings=True)))
        return converted

    def _fitting(self, features: Flat) -> Flat:
        """Converts features, and drops those that were admitted under other settings only."""
        if ALREADY_CONVERTED in features:
            del features[ALREADY_CONVERTED]
            final = {name: value for name, value in features.items() if self._is_final(name, value)}
            others = {name: value for name, value in features.items() if name not in final}
            others = {name: value for name, value in others.items() if MEMBER not in name}
            return self._fitting(others) | final
        for name in self._vectors:
            with suppress(BadEvent):
                features = vectors.gathered(features, name)
        for name in self._sets:
            features = sets.gathered(features, name)
        try:
            return self._converted(features)
        except BadEvent:
            return self._converted(
                {name: value for name, value in features.items() if self._fits(name, value)}
            )

    def _is_final(self, name: str, value: Value) -> bool:
        """Returns whether this is an interval or a combination, which must be converted once."""
        declared = self._declared.get(name, self._declared.get(REST))
        is_interval = declared is not None and bool(declared.edges) and type(value) is str
        return is_interval or name.partition(MEMBER)[0] in self._joints

    def _fits(self, name: str, value: Value) -> bool:
        try:
            self._converted({name: value})
        except BadEvent:
            return False
        return True

    def _converted(self, features: Flat) -> Flat:
        converter, rest = self._converters.get, self._rest.convert
        converted: Flat = {
            name: result
            for name, value in features.items()
            if value is not None
            # A vector needs no conversion, and only a field that is meant for it takes it.
            and (result := value if type(value) is Ext else converter(name, rest)(name, value))
            is not None
        }
        for joint, members in self._joints.items():
            converted |= self._combination(joint, members, features)
        return converted

    def _combination(self, joint: str, members: tuple[str, ...], features: Flat) -> Flat:
        if members == (REST,):
            members = tuple(
                name
                for name, value in features.items()
                if name not in self._declared and type(value) is not Ext
            )
        values = {
            name: _presence(name, features)
            if joint in self._of_presence
            else self._member(name, features.get(name))
            for name in sorted(members)
        }
        if not values or None in values.values():
            return {}
        combination = ", ".join(f"{name}={value!r}" for name, value in values.items())
        return {joint: combination} | {
            joint + MEMBER + name: value for name, value in values.items()
        }

    def _member(self, name: str, value: Value) -> Value:
        declared = self._declared.get(name)
        if value is not None and declared and declared.type in ("boolean", "binned"):
            value = self._converters[name](name, value)
            if declared.type == "binned" and isinstance(value, float):
                value = bin_edges(value)[0]
        return None if value is None else category(name, value)


def _presence(name: str, features: Flat) -> Value:
    """A list of numbers is there if its first member is. NaN is a data frame's empty cell."""
    value = features.get(name, features.get(f"{name}.0"))
    is_there = type(value) is Ext or (value is not None and category(name, value))
    return "present" if is_there else "absent"
