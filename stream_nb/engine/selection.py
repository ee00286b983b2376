"""Chooses which waiting event a person should label next.

A label teaches most where the two likeliest classes are closest. To score every event after every
label would be too slow, so each choice scores the closest calls so far, and a random sample.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from stream_nb.compiled import Array
from stream_nb.events.event import Id
from stream_nb.model.input.features import unpack
from stream_nb.model.layout import resized
from stream_nb.model.model import Model

_SCORED = 128  # events of each kind, for one choice
_MOST_WORK = 12 * 10**6  # for each kind, as bytes of features times classes
_RANDOM_EVERY = 4  # choices. Close calls alone never show where the model is sure and wrong
_LEAST_AUDITED = 0.25  # of the choices, while any audited event waits
_RECENT, _ALIKE = 5, 0.6  # a near-copy shares that much of its words with one of so many choices
_COMPARED_CHARACTERS = 2000
_CONFIDENCE_KEPT = 0.7

_SLOT = np.dtype(
    [("is_open", "?"), ("is_audited", "?"), ("tenant", "i4"), ("arrival", "i8"), ("margin", "f8")]
)
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\d_]+")  # some scripts have no spaces


class Selector:
    """The same events and labels, in the same order, give the same choices."""

    def __init__(self, features_of: Callable[[list[Id]], list[bytes]], seed: int = 0) -> None:
        self._features_of = features_of
        self._random = np.random.default_rng(seed % 2**64)
        self._places: dict[Id, int] = {}
        self._keys: list[Id] = []
        self._slots, self._vacant, self._arrivals = np.zeros(0, _SLOT), list[int](), 0
        self._recent = deque[frozenset[str]](maxlen=_RECENT)
        self._choices, self._tenants = 0, dict[str | None, int]()
        # By tenant: the turn that it last had, and how much it is owed an audit.
        self._turns, self._last_turns, self._audits_due = 0, np.zeros(0, int), np.zeros(0)
        # The mean probability of the likeliest class, over the latest random samples.
        self.confidence: float | None = None

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, key: Id) -> bool:
        return key in self._places

    @property
    def audited(self) -> int:
        return int(np.count_nonzero(self._slots["is_open"] & self._slots["is_audited"]))

    @property
    def unready(self) -> int:
        return len(self) - int(np.count_nonzero(self._slots["is_open"]))

    def add(
        self, key: Id, *, is_audited: bool = False, is_ready: bool = True, tenant: str | None = None
    ) -> None:
        """An event that is not ready takes its place now, and is chosen once it is added again."""
        if key in self._places:
            self._slots["is_open"][self._places[key]] = is_ready
            return
        if not self._vacant:
            self._vacant.append(len(self._keys))
            self._keys.append(key)
            if len(self._keys) > len(self._slots):
                self._slots = resized(self._slots, 2 * len(self._keys))
        place = self._places[key] = self._vacant.pop()
        self._keys[place], self._arrivals = key, self._arrivals + 1
        self._slots[place] = (
            is_ready,
            is_audited,
            self._tenants.setdefault(tenant, len(self._tenants)),
            self._arrivals,
            np.inf,
        )

    def remove(self, key: Id) -> None:
        if (place := self._places.pop(key, None)) is not None:
            self._slots["is_open"][place], self._keys[place] = False, ""
            self._vacant.append(place)

    def choose(self, model: Model, excluded: Iterable[Id] = ()) -> Id | None:
        """Returns None if no event is left. The chosen one stays until it is removed."""
        slots, is_open = self._slots, self._slots["is_open"].copy()
        is_open[[self._places[key] for key in excluded if key in self._places]] = False
        if not is_open.any():
            return None
        is_open &= slots["tenant"] == (tenant := self._next_tenant(slots["tenant"][is_open]))
        audited = np.flatnonzero(is_open & slots["is_audited"])
        others = np.flatnonzero(is_open & ~slots["is_audited"])
        share = len(audited) / (len(audited) + len(others))
        self._audits_due[tenant] += max(share, _LEAST_AUDITED) if len(audited) else 0
        if len(audited) and self._audits_due[tenant] >= 1:
            # The oldest goes first, so that the model has no say in which are labelled.
            self._audits_due[tenant] -= 1
            oldest = _least(audited, slots["arrival"][audited])
            return self._first_unlike_recent(oldest.tolist(), self._features(oldest))
        return self._first_unlike_recent(*self._closest_calls(model, others))

    def _next_tenant(self, waiting: Array) -> int:
        """Tenants take turns, so a busy one keeps no other waiting."""
        self._last_turns = resized(self._last_turns, len(self._tenants))
        self._audits_due, self._turns = (
            resized(self._audits_due, len(self._tenants)),
            self._turns + 1,
        )
        tenant = int(waiting[self._last_turns[waiting].argmin()])
        self._last_turns[tenant] = self._turns
        return tenant

    def _closest_calls(self, model: Model, places: Array) -> tuple[list[int], list[bytes]]:
        margins = self._slots["margin"]
        sample = self._random.choice(places, min(len(places), _SCORED), replace=False)
        known = places[margins[places] < np.inf]
        parts = [self._affordable(model, own) for own in (sample, _least(known, margins[known]))]
        found = parts[0] | parts[1]
        scored, features = np.array(list(found)), list(found.values())
        shares = model.score(features, [model.clock.now] * len(found)).probabilities
        second, first = np.sort(np.pad(shares, ((0, 0), (2, 0))), axis=1)[:, -2:].T
        margins[scored] = first - second
        if np.count_nonzero(model.classes.are_live) < 2:
            margins[scored], self.confidence = np.inf, None
        else:
            now = float(first[: len(parts[0])].mean())
            self.confidence = now + _CONFIDENCE_KEPT * ((self.confidence or now) - now)
        self._choices += 1
        # The random sample comes first, so it also wins the ties.
        is_random = self._choices % _RANDOM_EVERY == 0
        order = np.arange(len(scored)) if is_random else margins[scored].argsort(kind="stable")
        return scored[order].tolist(), [features[number] for number in order]

    def _affordable(self, model: Model, places: Array) -> dict[int, bytes]:
        """Returns the features of the first events, of which long ones allow fewer."""
        found, work = dict[int, bytes](), 0
        for start in range(0, len(places), 16):
            part = places[start : start + 16]
            for place, features in zip(part.tolist(), self._features(part), strict=True):
                found[place] = features
                if (work := work + len(features) * (len(model.classes) + 40)) > _MOST_WORK:
                    return found
        return found

    def _features(self, places: Array) -> list[bytes]:
        return self._features_of([self._keys[place] for place in places.tolist()])

    def _first_unlike_recent(self, places: list[int], features: list[bytes]) -> Id:
        """If all are near-copies of a recent choice, it takes one of the least recent's."""
        best, best_age, best_words = places[0], -1, frozenset[str]()
        for place, packed in zip(places, features, strict=True):
            words = _words(packed)
            ages = (n for n, old in enumerate(reversed(self._recent)) if _are_alike(words, old))
            if (age := next(ages, _RECENT)) > best_age:
                best, best_age, best_words = place, age, words
            if age == _RECENT:
                break
        self._recent.append(best_words)
        return self._keys[best]


def _least(places: Array, values: Array) -> Array:
    """Returns the places with the least values, in rising order."""
    few = values.argpartition(_SCORED)[:_SCORED] if len(values) > _SCORED else slice(None)
    least: Array = places[few][values[few].argsort(kind="stable")]
    return least


def _words(packed: bytes) -> frozenset[str]:
    """Returns an event's words without their digits, and its other values whole."""
    words = set[str]()
    for name, value in unpack(packed).items():
        own = _WORD.findall(value[:_COMPARED_CHARACTERS].lower()) if type(value) is str else []
        words.update(own if len(own) > 1 else [f"{name}={getattr(value, 'data', value)}"])
    return frozenset(words)


def _are_alike(one: frozenset[str], other: frozenset[str]) -> bool:
    shared = len(one & other)
    return shared >= _ALIKE * (len(one) + len(other) - shared)
