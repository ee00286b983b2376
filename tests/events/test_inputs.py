import pytest

from stream_nb.demo.mixing import mix
from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Kind
from stream_nb.events.inputs import schema_of
from stream_nb.settings.events import EventSettings, InputSettings
from stream_nb.settings.loading import load_settings, validate_settings
from tests.events.building import builder_for, built, decoded, features, record_of

REVIEWS = {"reviews": {"role": "labels", "id": "case.ref", "label": "verdict"}}
REVIEW = {"case": {"ref": 7}, "verdict": "spam", "reviewer": "ann", "features": "any"}


def test_each_input_has_its_own_schema():
    records = [
        record_of({"id": 7, "verdict": "a"}, source="tickets"),
        record_of(REVIEW, source="reviews"),
        record_of(REVIEW, source="logs.d/reviews.2025.jsonl.gz", partition=None),
        record_of({"id": 7, "label": "ham"}, source="reviews.old"),
        record_of({"id": 7, "label": "ham"}, source="logs/rules.csv", partition=None),
        record_of({"case": {"ref": 7}, "retract": True}, source="reviews"),
    ]
    events, _ = builder_for(inputs=REVIEWS).build(records)
    assert [(event.kind, event.id, event.label, event.source) for event in events] == [
        (Kind.UNLABELLED, "7", None, ""),
        (Kind.LABEL, "7", "spam", "reviews"),
        (Kind.LABEL, "7", "spam", "reviews"),
        (Kind.LABEL, "7", "ham", "reviews.old"),
        (Kind.LABEL, "7", "ham", "rules"),
        (Kind.WITHDRAWAL, "7", None, "reviews"),
    ]


def test_the_role_holds_for_the_usual_shape_too():
    value = {"id": "a", "label": "x", "features": {"text": "b"}}
    assert decoded(value, inputs={"events": {"role": "labels"}}).kind == Kind.LABEL


@pytest.mark.parametrize(
    ("value", "detail"),
    [
        ({"case": {"ref": 7}, "text": "a"}, 'none at "verdict"; see inputs.reviews.label'),
        ({"id": 7, "verdict": "a"}, '"case.ref" of its event; see inputs.reviews.id'),
    ],
)
def test_a_record_among_labels_that_is_none_is_rejected(value, detail):
    assert detail in decoded(value, {"source": "reviews"}, inputs=REVIEWS).detail


def test_a_label_may_name_its_source():
    builder = builder_for(events={"label_source": "meta.by"})
    by_ann = {"id": 1, "meta": {"by": "ann"}}
    assert built(builder, by_ann | {"retract": True}).source == "ann"
    assert built(builder, by_ann | {"label": "x"}).kind == Kind.LABEL
    event = built(builder, by_ann | {"label": "x", "text": "a"})
    assert (event.source, features(event)) == ("ann", {"text": "a"})
    assert features(built(builder, by_ann | {"text": "a"})) == {"text": "a"}
    for missing in (None, ""):
        assert built(builder, {"id": 1, "label": "x", "meta": {"by": missing}}).source == "events"
    assert built(builder, {"id": 1, "label": "x", "meta": {"by": "a" * 300}}).reason == "bad_label"


def test_an_input_takes_every_key_of_events():
    assert set(InputSettings.model_fields) == {"role", *EventSettings.model_fields}


def test_an_inputs_keys_lie_over_the_common_ones_even_after_saving():
    given = ["events.id=ref", "events.label=tag", "inputs.a.label=label", "inputs.a.max_bytes=1kB"]
    settings = load_settings(None, [*given, "inputs.a.envelope=Debezium"], environ={})
    for each in (settings, validate_settings(settings.model_dump(include={"events", "inputs"}))):
        keys = schema_of(each, "a")
        assert (keys.id, keys.label, keys.max_bytes) == ("ref", "label", 1000)
        assert (keys.envelope, schema_of(each, "b").label) == ("debezium", "tag")


def test_a_misspelt_key_of_an_input_is_named():
    with pytest.raises(InputError, match=r"inputs\.a\.lable; did you mean label"):
        validate_settings({"inputs": {"a": {"lable": "x"}}})


def test_the_demo_splits_any_record_that_the_builder_reads():
    settings = validate_settings({"inputs": {"events": {"envelope": "connect", "label": "a.b"}}})
    row = {"schema": None, "payload": {"text": "hi", "a": {"b": "x"}, "time": 5}}
    halves, _ = EventBuilder(settings).build(mix([record_of(b"", body=row)], ["late"], settings))
    kinds = [(half.kind, half.id, half.label, half.time) for half in halves]
    assert kinds == [(Kind.UNLABELLED, "demo-1", None, 5), (Kind.LABEL, "demo-1", "x", 5)]


def test_the_demo_leaves_a_change_in_its_envelope():
    settings = validate_settings({"events": {"envelope": "debezium"}})
    record = record_of({"op": "c", "after": {"text": "hi", "label": "x"}})
    assert list(mix([record], ["late"], settings)) == [record]
