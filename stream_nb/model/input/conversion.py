"""Converts features to their declared types. Each model does so for itself."""

from collections.abc import Mapping

from stream_nb.errors import BadEvent
from stream_nb.model.families.registry import family_of
from stream_nb.model.input.features import MEMBER, Flat, Value, pack, unpack
from stream_nb.model.input.scalars import ANY_TYPE, Conversion, bin_edges, category
from stream_nb.model.input.screening import Screen
from stream_nb.settings.model import REST, FeatureSettings
from stream_nb.storage.encoding import ALREADY_CONVERTED

_AS_GIVEN = Conversion(lambda name, value: value, ANY_TYPE, ANY_TYPE)
_UNCOUNTED = Conversion(lambda name, value: None, ANY_TYPE)


class Converter:
    def __init__(self, declared: Mapping[str, FeatureSettings]) -> None:
        self._joints = {name: it.fields for name, it in declared.items() if it.type == "joint"}
        self._declared = {name: it for name, it in declared.items() if name not in self._joints}
        members = {member for members in self._joints.values() for member in members}
        named = {
            name: _UNCOUNTED if it.type == "ignore" else family_of(it.type, it).convert(it)
            for name, it in self._declared.items()
        }
        rest = named.pop(REST, _AS_GIVEN)
        self._rest = _UNCOUNTED if REST in members else rest
        self._named = dict.fromkeys(members, _UNCOUNTED) | named
        self._named |= dict.fromkeys(self._joints, _UNCOUNTED)
        self._converters = {name: it.convert for name, it in self._named.items()}
        self._strict = [
            (name, conversion.convert, conversion.never_refuses)
            for name, conversion in named.items()
            if conversion.never_refuses != ANY_TYPE
        ]
        kept = {name: conversion.keeps for name, conversion in self._named.items()}
        kept[ALREADY_CONVERTED] = frozenset()
        # A joint adds features, so then every event changes.
        self._screen = Screen({}, frozenset()) if self._joints else Screen(kept, self._rest.keeps)

        self._dropped = {name: it.type == "ignore" for name, it in self._declared.items()}
        self._rest_dropped = self._dropped.pop(REST, False) and REST not in members
        self._dropped |= dict.fromkeys(members, False)
        self._drops = self._rest_dropped or any(self._dropped.values())

    def ignores(self, name: str) -> bool:
        """A joint's member is needed, even if it is not counted by itself."""
        return self._dropped.get(name, self._rest_dropped)

    def counts(self, name: str) -> bool:
        """Whether a feature or a joint of this name has a field of its own."""
        return name in self._joints or self._named.get(name, self._rest) is not _UNCOUNTED

    def admit(self, features: Flat) -> Flat:
        """The features as they came, without the ignored ones. Refuses a value of a wrong type."""
        if self._drops:
            dropped, rest = self._dropped, self._rest_dropped
            features = {name: it for name, it in features.items() if not dropped.get(name, rest)}
        for name, convert, safe in self._strict:
            if type(value := features.get(name)) not in safe:
                convert(name, value)
        convert, safe, _ = self._rest
        if safe is not ANY_TYPE:
            for name, value in features.items():
                if type(value) not in safe and name not in self._named:
                    convert(name, value)
        return features

    def convert(self, packed: list[bytes]) -> list[bytes]:
        """Each event's features as the families count them."""
        if not self._named and self._rest is _AS_GIVEN:
            return packed
        converted = list(packed)
        for number in self._screen.changing(packed):
            converted[number] = pack(self._fitting(unpack(packed[number])))
        return converted

    def _fitting(self, features: Flat) -> Flat:
        """An event may have been admitted under other settings. What no longer fits is missing."""
        if ALREADY_CONVERTED in features:
            del features[ALREADY_CONVERTED]
            final = {name: it for name, it in features.items() if self._is_final(name, it)}
            others = {name: it for name, it in features.items() if name not in final}
            return self._fitting({n: it for n, it in others.items() if MEMBER not in n}) | final
        try:
            return self._converted(features)
        except BadEvent:
            return self._converted(
                {name: it for name, it in features.items() if self._fits(name, it)}
            )

    def _is_final(self, name: str, value: Value) -> bool:
        """Only intervals and combinations would change if they were converted twice."""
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
            if value is not None and (result := converter(name, rest)(name, value)) is not None
        }
        for joint, members in self._joints.items():
            converted |= self._combination(joint, members, features)
        return converted

    def _combination(self, joint: str, members: tuple[str, ...], features: Flat) -> Flat:
        if members == (REST,):
            members = tuple(name for name in features if name not in self._declared)
        values = {name: self._member(name, features.get(name)) for name in sorted(members)}
        if not values or None in values.values():
            return {}
        combination = ", ".join(f"{name}={value!r}" for name, value in values.items())
        return {joint: combination} | {joint + MEMBER + name: it for name, it in values.items()}

    def _member(self, name: str, value: Value) -> Value:
        declared = self._declared.get(name)
        if value is not None and declared and declared.type in ("boolean", "binned"):
            value = self._converters[name](name, value)
            if declared.type == "binned" and isinstance(value, float):
                value = bin_edges(value)[0]
        return None if value is None else category(name, value)
