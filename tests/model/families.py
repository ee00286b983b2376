"""Settings that bring every family of table into play, and synthetic events for them."""

import random

from tests.support.engine import TEXTBOOK

WORDS = [f"w{letter}{other}" for letter in "abcdef" for other in "uvwxyz"]

FEATURES = {
    "undeclared": {},
    "boolean": {"flag": {"type": "boolean"}, "*": {"type": "ignore"}},
    "category": {"colour": {"type": "category"}, "*": {"type": "ignore"}},
    "gaussian": {"amount": {"type": "gaussian"}, "*": {"type": "ignore"}},
    "binned": {"amount": {"type": "binned"}, "*": {"type": "ignore"}},
    "edges": {"amount": {"type": "binned", "edges": [0, 2, 5]}, "*": {"type": "ignore"}},
    "poisson": {"links": {"type": "poisson"}, "*": {"type": "ignore"}},
    "joint": {"pair": {"type": "joint", "fields": ["flag", "colour"]}, "*": {"type": "ignore"}},
    **{
        counting: {"text": {"counting": counting}, "*": {"type": "ignore"}}
        for counting in ("binary", "multinomial", "bernoulli", "complement")
    },
}
MODELS = {"default": {}, "laplace": TEXTBOOK, "mle": {"smoothing": "mle", "calibrate": False}}


def synthetic(count, seed=0, late=0.5, rare_words=0):
    """Labelled events. The class "c" first comes after the `late` share of them."""
    chance, events = random.Random(seed), []
    for number in range(count):
        kind = chance.randrange(3 if number >= late * count else 2)
        words = chance.choices(WORDS[8 * kind : 8 * kind + 20], k=chance.randrange(6))
        words += [f"r{chance.randrange(10**6)}" for _ in range(rare_words)]
        features = {
            "text": " ".join(words),
            "flag": chance.random() < 0.2 + 0.3 * kind,
            "colour": chance.choice(["red", "green", "blue", "grey"][kind : kind + 3]),
            "amount": round(chance.gauss(2 * kind, 1 + kind), 3),
            "links": chance.randrange(2 + 3 * kind),
        }
        present = {name: value for name, value in features.items() if chance.random() < 0.9}
        events.append({"features": present, "label": "abc"[kind], "time": 1e9 + 60 * number})
    return events
