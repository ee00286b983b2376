"""Which predictions are sent for labelling, and what each one's label will then be worth.

A label whose coming depended on the prediction is no fair sample. It teaches the counts all the
same, but calibration learns only from labels that would have come whatever was predicted.
"""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.served import FAIR
from stream_nb.events.columns import EventColumns, picked
from stream_nb.events.event import Id, Kind
from stream_nb.settings import Settings

_NEVER = b"\xff" * 8  # as a share of all hashes, it rounds to 1


class Sampling:
    """`under_policy`: a backtest gives only the labels that production would, and judges all."""

    def __init__(self, settings: Settings, under_policy: bool = False) -> None:
        self._audit, self.under_policy = settings.audit, under_policy
        self.is_selective = settings.labels_are_selective or under_policy
        self._any_label = settings.labels.given == "any"
        self.confirms = settings.labels.confirm_after is not None
        self.audits = settings.audit.is_set
        self.reaches_all = self.inclusion(None) > 0  # every prediction may get a fair label

    def are_served(self, events: EventColumns) -> Array:
        """Says of each event whether its label, if one comes, answers a prediction."""
        return events.by_sort(
            (
                sort.label is None and (self.under_policy or sort.kind is Kind.UNLABELLED)
                for sort in events.sorts
            ),
            bool,
        )

    def draw(self, ids: Sequence[Id | None], places: Array) -> Array:
        """Says which of these ids the audit wants. Every worker and backtest draws the same."""
        if not self._audit.share:
            return np.zeros(len(places), bool)
        salted, hashes = blake2b(f"{self._audit.seed}:".encode(), digest_size=8).copy, []
        for key in picked(ids, places.tolist()):
            (state := salted()).update(str(key).encode())
            hashes.append(_NEVER if key is None else state.digest())
        drawn: Array = np.frombuffer(b"".join(hashes), ">u8") / 2**64 < self._audit.share
        return drawn

    def inclusion(self, action: str | None) -> float:
        """Returns the chance that a served prediction with this action gets a fair label."""
        if self._audit.is_set:
            return 1.0 if action in self._audit.always else self._audit.share
        return float(self._any_label or self.confirms)

    def first_marks(self, served: Array, drawn: Array) -> Array:
        """Returns marks that say whether each label may calibrate, which depends on no score."""
        marks = FAIR.repeat(len(served))
        marks["is_selective"] = self.is_selective
        if self.is_selective and not (
            self.confirms or (self._any_label and not self._audit.is_set)
        ):
            marks["calibrates"] = ~served | drawn
        return marks

    def weigh(
        self, marks: Array, served: Array, drawn: Array, actions: Sequence[str], choices: Array
    ) -> None:
        """Completes the marks, once the actions have been chosen."""
        if not self.is_selective:
            return
        every = [*actions, None]
        requested = drawn | np.array([action in self._audit.always for action in every])[choices]
        chances = np.array([self.inclusion(action) for action in every])[choices]
        is_sample = (requested | (not self._audit.is_set)) & (chances > 0)
        marks["weight"] = np.where(served, is_sample / np.where(is_sample, chances, 1), 1)
        marks["requested"] = served & requested
        marks["counts"] = ~served | requested | self._any_label | self.confirms

    def distrust_unmarked(self, marks: Array) -> None:
        """A prediction that was served before labels were said to be selective is no sample."""
        if self.is_selective:
            unmarked = ~marks["is_selective"]
            marks["weight"][unmarked] = marks["calibrates"][unmarked] = 0
            marks["counts"][unmarked] = self._any_label
