"""Seeded synthetic events."""

import random

_WORDS = {"ham": range(0, 400), "spam": range(250, 600), "billing": range(500, 700)}


def labelled(count, seed=0):
    rng = random.Random(seed)
    for number in range(count):
        label = rng.choices(list(_WORDS), (6, 3, 1))[0]
        features = {
            "text": " ".join(f"word{rng.choice(_WORDS[label])}" for _ in range(rng.randint(3, 12))),
            "amount": rng.randint(1, 40 * len(label)),
            "new": rng.random() < 0.2 * len(label) - 0.5,
        }
        yield {"id": f"e{seed}-{number}", "features": features, "label": label}


def as_they_arrive(count, seed=0, delay=25):
    """Labelled and unlabelled events, and labels that are late, early, repeated, corrected and
    withdrawn."""
    rng = random.Random(seed)
    timeline = []
    for moment, event in enumerate(labelled(count, seed)):
        event_id, kind = event["id"], rng.random()
        label = {"id": event_id, "label": event["label"]}
        if kind < 0.3:
            timeline.append((moment, event))
            if kind < 0.02:
                timeline.append((moment + delay, event))
            continue
        timeline.append((moment, {"id": event_id, "features": event["features"]}))
        if kind < 0.8:
            timeline.append((moment + rng.uniform(-3, delay), label))
        if kind < 0.33:
            timeline.append((moment + 2 * delay, label))
        elif kind < 0.36:
            timeline.append((moment + 2 * delay, {"id": event_id, "label": "spam"}))
        elif kind < 0.39:
            timeline.append((moment + 2 * delay, {"id": event_id, "retract": True}))
    return [event for _, event in sorted(timeline, key=lambda pair: pair[0])]


def is_unlabelled(event):
    return isinstance(event, dict) and "features" in event and "label" not in event
