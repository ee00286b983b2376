"""What inspection shows is what scoring uses, with intervals that agree with SciPy's."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from stream_nb.model.input.features import pack
from stream_nb.model.inspect.description import MAX_FIELDS, describe
from stream_nb.model.inspect.top_features import top_features
from stream_nb.model.store import saved
from tests.model.families import MODELS, synthetic
from tests.support.engine import TEXTBOOK, Stream

DISCRETE = {
    "boolean": ("flag", {"type": "boolean"}),
    "beta": ("flag", {"type": "boolean", "prior": {"true": 2, "false": 5}}),
    "category": ("colour", {"type": "category"}),
    "dirichlet": ("colour", {"type": "category", "prior": {"red": 3, "pink": 0.5}}),
    "edges": ("amount", {"type": "binned", "edges": [0, 2]}),
    "bins": ("links", {"type": "binned"}),
    "joint": ("pair", {"type": "joint", "fields": ["flag", "colour"]}),
    **{
        counting: ("text", {"counting": counting, "tokenizer": "words"})
        for counting in ("binary", "multinomial", "complement", "bernoulli")
    },
}
NUMERIC = [
    {"type": "gaussian"},
    {"type": "gaussian", "prior": {"mean": 9, "kappa": 2, "alpha": 3, "beta": 4}},
    {"type": "poisson"},
    {"type": "poisson", "prior": {"shape": 2, "rate": 3}},
]
PREDICTIVES = {
    "normal": lambda location, scale: stats.norm(location, scale).logpdf,
    "student-t": lambda degrees, location, scale: stats.t(degrees, location, scale).logpdf,
    "poisson": lambda mean: stats.poisson(mean).logpmf,
    "negative-binomial": lambda shape, rate: stats.nbinom(shape, rate / (rate + 1)).logpmf,
}


def trained(name, declared, model, half_life):
    """The class "d" has never had the field."""
    features = {name: declared, "*": {"type": "ignore"}}
    stream = Stream(model=MODELS[model] | {"half_life": half_life}, features=features)
    stream.send(*synthetic(80))
    return stream.learn({}, "d").model


def scored(model, features):
    steps = model.steps()
    steps.score(pack(features), 0)
    return dict(zip(model.classes.names, model.apply(steps).work.evidence.sum(axis=0), strict=True))


def example(family, name, value):
    if family == "joint":
        return {key: it.strip("'") for key, it in (part.split("=") for part in value.split(", "))}
    if family in ("edges", "bins"):
        return {name: max(float(value.strip("[").split(",")[0]), -1)}
    return {name: value}


@pytest.mark.parametrize("half_life", [None, 25])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("family", DISCRETE)
def test_the_probabilities_shown_are_those_that_score(family, model, half_life):
    name, declared = DISCRETE[family]
    model = trained(name, declared, model, half_life)
    (field,) = describe(model, top=100)["fields"]
    assert len(field["values"]) == field["value_count"] > 1
    for label in "abc" if family == "bernoulli" else "abcd":
        shown = {it["value"]: it["classes"][label]["probability"] for it in field["values"]}
        if family not in ("bernoulli", "joint"):
            assert sum(shown.values()) == pytest.approx(1)
        for value, probability in list(shown.items())[:: 1 + len(shown) // 6]:
            evidence = scored(model, example(family, name, value))[label]
            if family == "bernoulli":
                probability *= math.prod(1 - p for word, p in shown.items() if word != value)
            used = math.exp(-evidence if family == "complement" else evidence)
            assert probability == pytest.approx(used, rel=1e-8)


@pytest.mark.parametrize("half_life", [None, 25])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("declared", NUMERIC)
def test_the_distributions_shown_are_those_that_score(declared, model, half_life):
    model = trained("links", declared, model, half_life)
    (field,) = describe(model, top=1)["fields"]
    for label, shown in field["classes"].items():
        density = PREDICTIVES[shown["predictive"].pop("family")](**shown["predictive"])
        assert [scored(model, {"links": x})[label] for x in (0, 2, 9)] == pytest.approx(
            density([0, 2, 9]).tolist()
        )


def test_intervals_follow_each_fields_own_prior():
    stream = Stream(
        model=TEXTBOOK,
        features={
            "laplace": {"type": "boolean"},
            "beta": {"type": "boolean", "prior": {"true": 2, "false": 5}},
            "mle": {"type": "boolean", "smoothing": "mle"},
            "gamma": {"type": "poisson", "prior": {"shape": 2, "rate": 3}},
            "normal": {"type": "gaussian", "prior": {"mean": 0, "kappa": 2, "alpha": 1, "beta": 1}},
        },
    )
    for value in (1, 1, 1, 0):
        stream.learn(dict.fromkeys(stream.model.settings.features, value), "a")
    fields = {it["name"]: it for it in describe(stream.model, top=1)["fields"]}

    def interval(name):
        return fields[name].get("values", [fields[name]])[0]["classes"]["a"]["interval"]

    assert interval("laplace") == pytest.approx(stats.beta(4, 2).interval(0.95))
    assert interval("beta") == pytest.approx(stats.beta(5, 6).interval(0.95))
    assert interval("mle") is None
    assert interval("gamma") == pytest.approx(stats.gamma(5, scale=1 / 7).interval(0.95))
    rate = 1 + (3 - 6 * 0.5**2) / 2
    assert interval("normal") == pytest.approx(stats.t(6, 0.5, np.sqrt(rate / 18)).interval(0.95))


def test_a_boolean_shows_the_value_that_it_has_never_had():
    stream = Stream(model=TEXTBOOK).learn({"x": True}, "a", 3)
    (field,) = describe(stream.model, top=5)["fields"]
    shown = {it["value"]: it["classes"]["a"]["probability"] for it in field["values"]}
    assert shown == pytest.approx({"true": 0.8, "false": 0.2})


def test_a_joints_parameters_stand_beside_the_naive_models():
    stream = Stream(model={"calibrate": False}, features={"all": {"type": "joint", "fields": "*"}})
    for number in range(4):
        stream.learn({f"x{bit}": (number + bit) % 2 for bit in range(10)}, number % 2)
    (field,) = describe(stream.model, top=5)["fields"]
    assert (field["parameters"], field["naive_parameters"]) == (2 * 1023, 2 * 10)


def test_a_description_is_bounded_and_changes_nothing():
    stream = Stream(model={"half_life": "1h", "class_prior": {"a": 1, "b": 1, "c": 2}})
    stream.send(*synthetic(100))
    stream.learn({f"constant{number}": 7 for number in range(100)}, "a")
    before = saved.dumps(stream.model)
    description = json.loads(json.dumps(describe(stream.model, top=3), allow_nan=False))
    assert len(description["fields"]) == MAX_FIELDS < description["field_count"]
    assert max(len(it.get("values", ())) for it in description["fields"]) == 3
    assert [it["prior"] for it in description["classes"].values()] == pytest.approx(
        [0.25, 0.25, 0.5]
    )
    assert saved.dumps(stream.model) == before


@pytest.mark.parametrize("model", MODELS)
def test_top_features_are_frequent_as_well_as_lopsided(model):
    stream = Stream(model=MODELS[model], features={"text": {"tokenizer": "words"}})
    stream.learn({"text": "the lunch"}, "ham", 200).learn({"text": "the cash"}, "ham")
    stream.learn({"text": "the cash"}, "spam", 30).learn({"text": "the twice"}, "spam", 2)
    stream.send(*({"features": {"text": f"the once{n}"}, "label": "spam"} for n in range(20)))
    found = top_features(stream.model, 5)
    assert [(it.value, it.count) for it in found["spam"]] == [("cash", 30), ("twice", 2)]
    assert [it.value for it in found["ham"]] == ["lunch"]
    least = stats.binomtest(30, 31).proportion_ci(method="wilson").low
    assert found["spam"][0].weight == pytest.approx(math.log(least / (1 - least) * 201 / 52))


def test_a_top_word_is_not_listed_again_as_its_stem():
    stream = Stream().learn({"text": "lunch"}, "ham", 30).learn({"text": "jackpot"}, "spam", 30)
    assert [it.value for it in top_features(stream.model, 5)["spam"]] == ["jackpot"]
