"""Synthetic tickets, dealt out to tenants."""

import random
from itertools import islice

from stream_nb.demo.tickets import tickets

TEAMS = "account", "billing", "bug", "cancellation", "delivery"
TENANTED = {"events": {"tenant": "tenant"}}
DECLARED = TENANTED | {"classes": dict.fromkeys(TEAMS, "")}


def dealt(count, tenants, seed=0):
    """Every tenant numbers its own tickets from 0."""
    chance, numbers, events = random.Random(seed), dict.fromkeys(tenants, 0), []
    for features, team in islice(tickets(seed), count):
        tenant = chance.choice(tenants)
        events.append(
            {"id": str(numbers[tenant]), "tenant": tenant, "features": features, "label": team}
        )
        numbers[tenant] += 1
    return events


def shifted(events, tenant, by=1):
    """Has one tenant send every ticket to another team than the others do."""
    return [
        own | {"label": TEAMS[(TEAMS.index(own["label"]) + by) % len(TEAMS)]}
        if own["tenant"] == tenant
        else own
        for own in events
    ]


def only(event, *keys):
    return {key: event[key] for key in ("id", "tenant", *keys)}


def accuracy(events, predictions, tenants=None):
    pairs = zip(events, predictions, strict=True)
    right = [a["label"] == b["label"] for a, b in pairs if not tenants or a["tenant"] in tenants]
    return sum(right) / len(right)
