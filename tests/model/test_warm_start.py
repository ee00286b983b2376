"""A model under new settings inherits what means the same, and relearns the rest."""

import pytest

from stream_nb.model.model import Model
from stream_nb.model.store.refitting import Example
from stream_nb.model.store.warm_start import WarmStart, warm_start
from stream_nb.settings.loading import validate_settings
from tests.model.counts import counts
from tests.model.families import synthetic
from tests.model.teaching import new_model, reloaded, taught, teach, unlearn

EVENTS = synthetic(200, rare_words=1)
REMEMBERED = 80
CHANGES = [
    {"text": {"tokenizer": "words", "counting": "bernoulli"}},
    {"links": {"type": "poisson"}, "colour": {"type": "category"}},
    {"amount": {"type": "binned", "edges": [0, 2]}},
]


def started(parent, updates, **sections):
    examples = [Example(*update[:3]) for update in updates]
    return warm_start(parent, validate_settings(sections), iter([examples[:30], examples[30:]]))


def of_fields(model, names):
    return {key: it for key, it in counts(model).items() if key[0] in names}


@pytest.mark.parametrize("half_life", [None, 2, 500, "1h"])
@pytest.mark.parametrize("features", CHANGES)
def test_each_part_has_the_counts_that_it_should(features, half_life):
    sections = {"model": {"half_life": half_life}, "features": features}
    parent = new_model(model=sections["model"])
    updates = teach(parent, EVENTS)
    model, start = started(parent, updates[-REMEMBERED:], **sections)
    inherited = sorted({"text", "flag", "colour", "amount", "links"} - features.keys())
    assert start == WarmStart(inherited, len(EVENTS), sorted(features), REMEMBERED)
    kept = [*inherited, "labels", "weight"]
    assert of_fields(model, kept) == of_fields(parent, kept)
    recent = taught(EVENTS[-REMEMBERED:], **sections)
    assert of_fields(model, features) == pytest.approx(of_fields(recent, features))
    assert (model.serials, model.clock) == (parent.serials, parent.clock)
    assert model.calibration.updates == parent.calibration.updates + REMEMBERED + 1

    model = reloaded(model)
    for it in (model, parent):
        unlearn(it, updates[-REMEMBERED:])
    assert of_fields(model, features) == {}
    assert of_fields(model, kept) == of_fields(parent, kept)


def test_with_another_half_life_everything_is_relearned():
    parent = new_model()
    updates = teach(parent, EVENTS)[-REMEMBERED:]
    model, start = started(parent, updates, model={"half_life": "1h"})
    assert (start.inherited, start.inherited_labels, start.relearned_labels) == ([], 0, REMEMBERED)
    recent = taught(EVENTS[-REMEMBERED:], model={"half_life": "1h"})
    assert counts(model) == counts(recent)
    assert model.calibration.updates == REMEMBERED + 1
    assert model.serials == parent.serials
    unlearn(model, updates)
    assert counts(model) == {}


def test_a_change_of_prior_alone_relearns_nothing():
    parent = new_model()
    model, start = started(parent, teach(parent, EVENTS), model={"alpha": 0.1})
    assert start.relearned == []
    assert counts(model) == counts(parent)


def test_relearned_counts_can_be_unlearned_from_a_table_that_had_been_pruned():
    caps = {"max_category_values": 30}
    parent = new_model(model=caps)
    updates = teach(parent, EVENTS)
    assert parent.cap_hits()["category_values"]
    model, _ = started(parent, updates, model={}, features={"colour": {"type": "category"}})
    assert of_fields(model, ["colour"])
    unlearn(model, updates)
    assert of_fields(model, ["colour"]) == {}


def test_a_new_joint_is_learned_and_merged_classes_are_followed():
    members = {"flag": {"type": "boolean"}, "colour": {"type": "category"}}
    sections = {
        "model": {"merge_classes": {"b": "a", "c": ""}},
        "features": members | {"pair": {"type": "joint", "fields": ["flag", "colour"]}},
    }
    parent = new_model(features=members)
    model, start = started(parent, teach(parent, EVENTS), **sections)
    kept = [it | {"label": "a"} for it in EVENTS if it["label"] != "c"]
    assert (start.relearned, start.relearned_labels) == (["pair"], len(kept))
    assert counts(model) == pytest.approx(counts(taught(kept, **sections)))


@pytest.mark.parametrize(("counting", "edition"), [("binary", 1), ("multinomial", 3)])
def test_the_tokenizer_is_the_newest_unless_text_is_inherited(counting, edition):
    parent = Model(validate_settings({"features": {"colour": {"type": "category"}}}), edition=1)
    features = {"colour": {"type": "category"}, "text": {"counting": counting}}
    model, _ = started(parent, teach(parent, EVENTS), features=features)
    assert model.edition == edition
