"""Teaches a model directly, keeping what is needed to unlearn each event."""

from stream_nb.model.input.features import pack
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.settings.loading import validate_settings


def new_model(**sections):
    return Model(validate_settings(sections))


def teach(model, events):
    """Returns each event's packed features, label, stamp and serial."""
    steps, updates = model.steps(), []
    for event in events:
        features, column = pack(event["features"]), model.classes.add(event["label"])
        stamp, serial = steps.learn(features, column, event.get("time", 0), calibrates=True)
        updates.append((features, event["label"], stamp, serial))
    model.apply(steps)
    return updates


def taught(events, **sections):
    model = new_model(**sections)
    teach(model, events)
    return model


def unlearn(model, updates):
    steps = model.steps()
    for features, label, stamp, serial in updates:
        steps.unlearn(features, model.classes.add(label), stamp, serial)
    model.apply(steps)


def answers(model, events):
    """Each probability, by the event's number and the class's name."""
    scores = model.score([pack(it["features"]) for it in events], [0] * len(events))
    return {
        (number, name): probability
        for number, row in enumerate(scores.probabilities.tolist())
        for name, probability in zip(model.classes.names, row, strict=True)
        if probability
    }


def reloaded(model, /, **sections):
    return saved.restore(
        saved.parse(saved.dumps(model)), validate_settings(sections) if sections else None
    )


def labelled(label, **features):
    return {"features": features, "label": label}
