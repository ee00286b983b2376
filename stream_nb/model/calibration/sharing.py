"""Learns for each tenant how far to trust the shared counts, and how far its own.

There are three heads, each with a weight for every field. The first is the usual calibration. The
second starts half-way, and the third uses a tenant's own counts alone. All tenants train the heads
together. A tenant itself only keeps score of which head has predicted its labels best, and is
answered with their weights mixed by that score. So it needs a few labels to depart, and not many.
"""

import math

import numpy as np

from stream_nb.compiled import Array, part
from stream_nb.model.layout import Row

SHARED, PARTLY, ALONE = range(3)
HEADS = 3

_PRIOR = 0.0, -3.0, -4.5  # a new tenant's log-odds for each head
_MOST_BEHIND = 10.0  # so that a tenant can change its mind within a few labels
# Part of the shared head's loss is forgiven, so one that is merely as good does not win by luck.
_ALLOWED_SHARE, _MOST_ALLOWED = 0.15, 0.05
_MOST_SURPRISE, _VOTE = 4.0, 0.7  # of one label
WORSE_THAN_GUESSES = 3.0  # the score of chance from which a tenant's labels count as that


def first_weights(fields: Array, head: int) -> Array:
    shared, own = {PARTLY: (0.5, 0.6), ALONE: (0.0, 1.0)}[head]
    weights: Array = shared * fields["first_weight"] + own * fields["own_weight"]
    return weights


def odds_of_going_alone(leads: Array) -> Array:
    odds: Array = leads[:, ALONE] - leads[:, SHARED] + _PRIOR[ALONE]
    return odds


def trust_in_heads(leads: Array) -> Array:
    shares = np.empty(HEADS)
    write_shares(leads, shares)
    return shares


@part
def write_shares(leads: Array, shares: Array) -> None:
    total = 0.0
    for head in range(HEADS):
        shares[head] = math.exp(leads[head] + _PRIOR[head])
        total += shares[head]
    for head in range(HEADS):
        shares[head] /= total


@part
def keep_score(tenant: Row, chances: Array, classes: int) -> None:
    """Takes the probability that each head gave to a tenant's label, among so many classes."""
    best, blind = -math.inf, math.log(1 / classes)
    for head in range(HEADS):
        chances[head] = max(math.log(max(chances[head], 1e-300)), blind - _MOST_SURPRISE)
        allowance = min(-_ALLOWED_SHARE * chances[head], _MOST_ALLOWED) if head == SHARED else 0.0
        tenant.leads[head] += chances[head] + allowance
        best = max(best, tenant.leads[head] + _PRIOR[head])
    for head in range(HEADS):
        behind = max(tenant.leads[head] + _PRIOR[head] - best, -_MOST_BEHIND)
        tenant.leads[head] = behind - _PRIOR[head]
    # Each label has about one vote, since a model that is too sure does not make labels guesses.
    vote = min(max(blind - chances[SHARED], -_VOTE), _VOTE)
    tenant.chance = min(max(tenant.chance + vote, -_MOST_BEHIND), _MOST_BEHIND)
    tenant.has_changed = 1


@part
def count_label(tenant: Row, step: Row) -> None:
    sign = 1 if step.weight > 0 else -1
    tenant.labels = max(tenant.labels + sign, 0)
    tenant.withheld_labels = max(tenant.withheld_labels + sign * step.is_withheld, 0)
    tenant.unlearned = (tenant.unlearned + (sign < 0)) * (tenant.labels > 0)
    if not tenant.labels:
        for head in range(HEADS):
            tenant.leads[head] = 0.0
        tenant.chance = tenant.is_withheld = 0.0
        tenant.has_changed = 1
