"""Compiles, or loads from the cache, every kernel that some settings can need."""

from stream_nb.engine.engine import Engine
from stream_nb.engine.routing import owners_of
from stream_nb.engine.store.records import encoded_ids
from stream_nb.events.builder import EventBuilder
from stream_nb.model.families.registry import family_of
from stream_nb.model.input.features import Flat, pack
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.records import Record
from stream_nb.settings import Settings


def warm_up(settings: Settings) -> None:
    declared = {
        family_of(field.type, field).name: field.model_copy(update={"prior": {}})
        for field in settings.features.values()
        if field.type not in ("ignore", "joint")
    }
    model = Model(Settings(features=declared))
    # Any type can read a 1. The other two are for undeclared fields.
    features: Flat = {**dict.fromkeys(declared, 1), "any text": "a b", "any number": 1}
    steps = model.steps()
    steps.learn(pack(features), model.classes.add("a"), 0, calibrates=True)
    model.apply(steps)
    saved.restore(saved.parse(saved.dumps(model)))
    # The join has kernels too: an event is predicted and remembered, and its label finds it.
    engine, builder = Engine(model), EventBuilder(model.settings)
    for value in (b'{"id": "a", "features": {"any text": "a"}}', b'{"id": "a", "label": "a"}'):
        engine.process(builder.build([Record(value, "warm-up", 0)])[0]).predictions.lines()
    owners_of(encoded_ids(["a"]), 1)
