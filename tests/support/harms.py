"""Accidents that befall a model, as synthetic records to send after a stream's first events."""

import random
import string


def flipped(events, source="job"):
    """Each of these two-class events, with the other label."""
    first, second = sorted({event["label"] for event in events})
    other = {first: second, second: first}
    return [event | {"label": other[event["label"]], "by": source} for event in events]


def at_random(events, source="job"):
    rng, labels = random.Random(0), sorted({event["label"] for event in events})
    return [event | {"label": rng.choice(labels), "by": source} for event in events]


def copies(event, count, *, numbered=False):
    text = event["features"]["text"]
    return [
        {
            "id": f"copy{number}",
            "features": {"text": f"{text} ref {100_000 + 7 * number}" if numbered else text},
            "label": event["label"],
        }
        for number in range(count)
    ]


def random_words(labels):
    """Messages of 100 words that never recur, with these labels."""
    rng = random.Random(0)

    def word():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 9)))

    return [
        {
            "id": f"noise{n}",
            "features": {"text": " ".join(word() for _ in range(100))},
            "label": own,
        }
        for n, own in enumerate(labels)
    ]
