"""The classes, their counts and the class prior.

A class is live while it can be predicted: if the settings declare it or, where they declare none,
while it has a label.
"""

import difflib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.errors import BadEvent, folded, listed, quoted
from stream_nb.model.families.floods import FAINT
from stream_nb.model.layout import STEP, changed, name_key, resized
from stream_nb.settings.model import ModelSettings

# The labels that each declared class starts with in the class prior, so that the first few real
# ones do not drown the descriptions.
_PRIOR_LABELS = 30.0


class Classes:
    """Gives each class a column, and counts its labels.

    At the cap, a new class takes the column of one whose labels have all been withdrawn.
    So a column holds only from the `add` that gave it until the batch's end.
    """

    def __init__(self, settings: ModelSettings, declared: Sequence[str] = (), cap: int = 0) -> None:
        self._settings, self.cap = settings, cap or settings.max_classes
        self._merges = settings.merged_classes()
        self._shares = settings.class_shares()
        self.names: list[str] = []  # by column
        self.columns: dict[str, int] = {}
        self.keys = np.zeros(0)
        self.by_name = np.zeros(0, np.int64)  # the columns, in the order that breaks ties
        self.labels = np.zeros(0, np.int64)
        self.weights = np.zeros(0)
        self.arrivals = 0  # how often a class has taken a column
        self.refused = 0  # labels past the cap
        self.merges_used: set[str] = set()  # the merged classes that a label or a count has had
        # Merges that the settings no longer name: into which class, and up to which updates.
        self.former_merges: dict[str, tuple[str | None, dict[int, int]]] = {}
        self._fixed = np.zeros(0)
        self._claimed: set[int] = set()  # columns that steps are about to teach
        self.declared = list(declared)  # they have the first columns
        self.allowed = set(declared) or (self._shares and set(self._shares))  # None for any
        for name in declared:
            self.add(name)

    @property
    def are_live(self) -> Array:
        declared = len(self.declared)
        return np.arange(len(self)) < declared if declared else self.labels.astype(bool)

    @property
    def live(self) -> list[int]:
        """The columns of the live classes, in the order that breaks ties."""
        are_live = self.are_live.tolist()
        return [column for column in self.by_name.tolist() if are_live[column]]

    def __len__(self) -> int:
        return len(self.names)

    def merged(self, name: str) -> str | None:
        """Returns the class that a label stands for today, or None if it has been dropped."""
        return self._merges.get(name, name)

    def note_merged(self, names: Iterable[str]) -> None:
        self.merges_used |= self._merges.keys() & names

    @property
    def unused_merges(self) -> str | None:
        """Returns a warning, if classes are to be merged that the model has never met."""
        unknown = sorted(self._merges.keys() - self.merges_used - {*self._merges.values()})
        if not unknown:
            return None
        return (
            f"model.merge_classes names {listed(unknown)}, which no label has; check the spelling"
        )

    @property
    def merged_keys(self) -> dict[float, float | None]:
        return {
            name_key(name): None if today is None else name_key(today)
            for name, today in self._merges.items()
        }

    @property
    def by_key(self) -> dict[float, int]:
        """Maps each class's key to its column. The keys of merged classes come last."""
        own = {key: column for column, key in enumerate(self.keys.tolist())}
        merged = self.merged_keys.items()
        return own | {key: own[today] for key, today in merged if today in own and key not in own}

    def knows(self, label: str) -> bool:
        """Returns whether the label needs no new column, and passes `check`."""
        name = self.merged(label)
        is_listed = not self.allowed or name in self.allowed
        return name is None or (name in self.columns and is_listed)

    def check(self, *names: str) -> None:
        """Refuses labels that would be too many classes, or that could never be predicted."""
        cap, wanted = self.cap, len(self.names)
        for name in names:
            if self.declared and name not in self.declared:
                by_spelling = {folded(own): own for own in self.declared}
                (near,) = difflib.get_close_matches(folded(name), by_spelling, n=1, cutoff=0)
                raise BadEvent(
                    "bad_label",
                    f"the class {quoted(name)} is not in [classes]; the nearest is "
                    f"{quoted(by_spelling[near])}. Add it there, or to model.merge_classes",
                )
            if self._shares is not None and name not in self._shares:
                raise BadEvent("bad_label", f"the class {quoted(name)} is not in model.class_prior")
            if name in self.columns:
                self._claimed.add(self.columns[name])
            else:
                wanted += 1
        if wanted > cap and wanted > len(self.names) and wanted - len(self._vacant()) > cap:
            self.refused += 1
            raise BadEvent(
                "bad_label",
                f"the label would be class {cap + 1}; check events.label, "
                "or raise model.max_classes",
            )

    def add(self, name: str) -> int:
        if name not in self.columns:
            column = self.columns[name] = self._free_column()
            self.names[column], self.keys[column] = name, name_key(name)
            self._fixed[column] = 1 if self._shares is None else self._shares.get(name, 0)
            self.by_name = np.array([self.columns[name] for name in sorted(self.names)], np.int64)
            self.arrivals += 1
        self._claimed.add(self.columns[name])
        return self.columns[name]

    def settle(self) -> None:
        """Ends a batch, so that the columns of classes without labels can be reused."""
        self._claimed.clear()

    def _vacant(self) -> list[int]:
        empty = np.flatnonzero((self.labels == 0) & ~self.are_live).tolist()
        return [column for column in empty if column not in self._claimed]

    def _free_column(self) -> int:
        if len(self) >= self.cap and (vacant := self._vacant()):
            del self.columns[self.names[vacant[0]]]
            self.weights[vacant[0]] = 0
            return vacant[0]
        self.names.append("")
        self.keys, self._fixed = resized(self.keys, len(self)), resized(self._fixed, len(self))
        self.labels = resized(self.labels, len(self))
        self.weights = resized(self.weights, len(self))
        return len(self) - 1

    def preview(self, steps: Array) -> None:
        """Writes into each step how many classes and labels the model has before it."""
        _preview(steps, self.labels, len(self.declared))

    def log_priors(self, scale: float) -> Array:
        """Returns the class prior as it is now, given the factor from stored counts to today's."""
        steps, log_priors = np.zeros(1, STEP), np.empty((1, len(self)))
        steps["scored"], steps["scale"] = True, scale
        self.sweep(steps, 0, 1, log_priors)
        return log_priors.ravel()

    def sweep(self, steps: Array, first: int, end: int, log_priors: Array) -> int:
        """Returns how many labels these steps gave. The families must have had them."""
        learned = self._settings.class_prior == "learned"
        shares, floor = (self.weights, 1e-300) if learned else (self._fixed, 0.0)
        prior = _Prior(shares, floor, len(self.declared), learned * _PRIOR_LABELS)
        return _sweep(steps, first, end, self.labels, self.weights, prior, log_priors)


class _Prior(NamedTuple):
    shares: Array
    floor: float  # keeps a class possible after all its labels have been forgotten
    declared: int
    head_start: float  # of each declared class, in labels


@kernel
def _preview(steps: Array, before_batch: Array, declared: int) -> None:
    labels = before_batch.copy()
    live, learned = np.count_nonzero(labels), labels.sum()
    for number in range(len(steps)):
        step = steps[number]
        step.live, step.learned = declared or live, learned
        if step.weight:
            before = labels[step.label]
            labels[step.label] = after = max(before + (1 if step.weight > 0 else -1), 0)
            live, learned = live + (after > 0) - (before > 0), learned + after - before


@kernel
def _sweep(
    steps: Array,
    first: int,
    end: int,
    labels: Array,
    weights: Array,
    prior: _Prior,
    log_priors: Array,
) -> int:
    """Writes each scored step's log priors and counts its label. Returns how many were learned."""
    given = 0
    for number in range(first, end):
        step = steps[number]
        total = 0.0
        for column in range(len(labels) if step.scored else 0):
            total += _share(prior, labels, column, step.scale)
        log_total = math.log(total)
        for column in range(len(labels) if step.scored else 0):
            share = _share(prior, labels, column, step.scale)
            log_priors[number, column] = math.log(share) - log_total if share else -math.inf
        if step.weight:
            labels[step.label] = max(labels[step.label] + (1 if step.weight > 0 else -1), 0)
            weight = step.weight * (FAINT if step.is_faint else 1.0)
            weights[step.label] = changed(weights[step.label], weight, step.scale)
            given += step.weight > 0
    return given


@part
def _share(prior: _Prior, labels: Array, column: int, scale: float) -> float:
    if not prior.declared:
        return float(max(prior.shares[column], prior.floor)) if labels[column] else 0.0
    share: float = prior.shares[column] + prior.head_start / scale
    return share if column < prior.declared else 0.0
