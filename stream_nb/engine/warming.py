"""Compiles, or loads from the cache, every kernel that some settings can need."""

from stream_nb.engine.engine import Engine
from stream_nb.engine.routing import owners_of
from stream_nb.engine.store.records import encoded_ids
from stream_nb.events.builder import EventBuilder
from stream_nb.model.families.registry import family_of
from stream_nb.model.input.embedding import Embedder
from stream_nb.model.input.features import Flat, pack
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.settings.events import EventSettings
from stream_nb.settings.model import FeatureSettings


def warm_up(settings: Settings) -> None:
    """It loads the encoders too."""
    Embedder(settings.features).load()
    plain: dict[str, object] = {"prior": {}, "encoder": None, "encoding": "full"}
    declared = {
        family_of(field.type, field).name: field.model_copy(update=plain)
        for field in settings.features.values()
        if field.type not in ("ignore", "joint")
    }
    if any(field.encoder for field in settings.features.values()):
        declared["any vector"] = FeatureSettings(type="vector")
    model = Model(
        Settings(features=declared, classes=dict.fromkeys("ab" * bool(settings.classes), ""))
    )
    # Any type can read a 1. The others are for undeclared fields, and their interactions.
    features: Flat = {
        **dict.fromkeys(declared, "1"),
        "any text": "a b",
        "a number": 1,
        "another": 1,
    }
    steps = model.steps()
    steps.learn(pack(features), model.classes.add("a"), 0, calibrates=True)
    model.apply(steps)
    saved.restore(saved.parse(saved.dumps(model)))
    # The join has kernels too: an event is predicted and remembered, and its label finds it.
    engine, builder = Engine(model), EventBuilder(model.settings)
    for value in (b'{"id": "a", "features": {"any text": "a"}}', b'{"id": "a", "label": "a"}'):
        engine.process(builder.build([Record(value, "warm-up", 0)])[0]).predictions.lines()
    if settings.tenant_path:
        _warm_up_tenants()
    owners_of(encoded_ids(["a"]), 1)


def _warm_up_tenants() -> None:
    model = Model(Settings(events=EventSettings(tenant="tenant")))
    record = Record(b'{"tenant": "a", "text": "a", "label": "a"}', "warm-up", 0)
    Engine(model).process(EventBuilder(model.settings).build([record])[0])
    model.classes_of("a")
