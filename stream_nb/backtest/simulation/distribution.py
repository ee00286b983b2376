"""The distribution behind a synthetic stream, and the best guesses that knowing it allows.

Classes are equally likely. An event of class c has the features

    centres[c] + sqrt(dependence) * signs[c] * shared + sqrt(1 - dependence) * own

with one standard normal `shared` for the event and one `own` for each feature. So each feature by
itself is normal with variance 1 whatever the dependence, and that is all that Naive Bayes sees.
"""

import math
from dataclasses import dataclass

import numpy as np

from stream_nb.compiled import Array

# Between the centres of two classes, in standard deviations.
SEPARATION = 3.0
_DECIMALS = 3


@dataclass(frozen=True)
class Distribution:
    centres: Array  # by class and feature
    signs: Array  # likewise, 1 or -1: which way the shared cause moves the feature
    dependence: float  # the size of the correlation of any two features, within a class

    @classmethod
    def drawn(
        cls, random: np.random.Generator, classes: int, features: int, dependence: float
    ) -> "Distribution":
        centres = random.standard_normal((classes, features))
        typical_distance = math.sqrt(2 * centres.var(axis=0, ddof=1).sum())
        # More classes get more room, or a guess among many would be hopeless.
        scale = SEPARATION * math.sqrt(math.log2(classes)) / typical_distance
        signs = random.choice([-1.0, 1.0], centres.shape)
        return cls((centres - centres.mean(axis=0)) * scale, signs, dependence)

    def sample(self, random: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draws events, and returns their classes and their features."""
        classes, features = self.centres.shape
        labels = random.integers(classes, size=count)
        shared = random.standard_normal((count, 1)) * math.sqrt(self.dependence)
        own = random.standard_normal((count, features)) * math.sqrt(1 - self.dependence)
        return labels, (self.centres[labels] + self.signs[labels] * shared + own).round(_DECIMALS)

    def best_guesses(self, values: Array) -> tuple[Array, Array]:
        """Returns each event's most probable class: the true one, and the one if the features were
        independent.
        """
        centres, signs = self.centres, self.signs
        # Squared distances, less the event's own length, which is the same for every class.
        naive = (centres**2).sum(axis=1) - 2 * values @ centres.T
        # The covariances are of rank one plus a multiple of the identity, so Sherman-Morrison
        # inverts them, and all have one determinant.
        along_shared = values @ signs.T - (centres * signs).sum(axis=1)
        discount = self.dependence / (1 + self.dependence * (centres.shape[1] - 1))
        return (naive - discount * along_shared**2).argmin(axis=1), naive.argmin(axis=1)
