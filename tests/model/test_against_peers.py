"""Each textbook family beside River or scikit-learn, or SciPy where they lack the model."""

import random
import re
from collections import Counter

import numpy as np
import pytest
from scipy import special, stats
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

from tests.model.families import MODELS, WORDS
from tests.support.engine import TEXTBOOK, Stream, public_stream

CLASSES = ["a", "b", "c"]


def posteriors(sections, rows, labels, queries):
    stream = Stream(**sections)
    stream.send(*({"features": x, "label": y} for x, y in zip(rows, labels, strict=True)))
    predictions = stream.send(*({"features": x} for x in queries))
    assert not stream.rejections
    return np.array([list(it["probabilities"].values()) for it in predictions])


def by_bayes(labels, log_likelihood):
    """`log_likelihood` takes a mask of one class's rows, and scores every query."""
    masks = [labels == name for name in CLASSES]
    joint = [np.log(mask.mean()) + log_likelihood(mask) for mask in masks]
    return special.softmax(np.transpose(joint), axis=1)


def column(values):
    return [{"x": value} for value in np.asarray(values).tolist()]


@pytest.fixture
def chance():
    return np.random.default_rng(0)


@pytest.fixture
def kinds(chance):
    return chance.choice(3, 90, p=[0.6, 0.3, 0.1])


@pytest.fixture
def labels(kinds):
    return np.array(CLASSES)[kinds]


def test_multinomial_equals_river_at_every_event():
    from river import feature_extraction, naive_bayes

    events = public_stream("sms")
    stream = Stream(
        model=TEXTBOOK, features={"text": {"counting": "multinomial", "tokenizer": "words"}}
    )
    bag = feature_extraction.BagOfWords(strip_accents=False, tokenizer=re.compile(r"\w\w+").findall)
    peer, known = naive_bayes.MultinomialNB(alpha=1), set()
    for event, ours in zip(events, stream.send(*events), strict=True):
        words = bag.transform_one(event["features"]["text"])
        theirs = peer.predict_proba_one({word: n for word, n in words.items() if word in known})
        assert ours["probabilities"] == pytest.approx(theirs, abs=1e-6)
        peer.learn_one(words, event["label"])
        known.update(words)
    assert len(events) == 5574


@pytest.mark.parametrize("alpha", [1, 0.01, 7.5])
@pytest.mark.parametrize(
    ("counting", "peer", "binary"),
    [
        ("multinomial", naive_bayes.MultinomialNB, False),
        ("binary", naive_bayes.MultinomialNB, True),
        ("bernoulli", naive_bayes.BernoulliNB, True),
        ("complement", naive_bayes.ComplementNB, False),
    ],
)
def test_text_equals_scikit_learn(counting, peer, binary, alpha, chance, kinds, labels):
    texts = [" ".join(chance.choice(WORDS[5 * it : 5 * it + 20], 12)) for it in kinds]
    queries = [" ".join(chance.choice([*WORDS, "unknown"], size)) for size in range(30)]
    vectors = CountVectorizer(binary=binary).fit(texts)
    fitted = peer(alpha=alpha).fit(vectors.transform(texts), labels)
    # scikit-learn's complement model leaves the class prior out.
    prior = "uniform" if counting == "complement" else "learned"
    sections = {
        "model": TEXTBOOK | {"alpha": alpha, "class_prior": prior},
        "features": {"x": {"counting": counting, "tokenizer": "words"}},
    }
    ours = posteriors(sections, column(texts), labels, column(queries))
    assert ours == pytest.approx(fitted.predict_proba(vectors.transform(queries)), abs=1e-8)


def test_bernoulli_is_exact_over_a_hundred_thousand_words(chance):
    lexicon = np.array([f"w{number}" for number in range(100_000)])
    texts = [
        " ".join([*own, *lexicon[np.minimum(chance.zipf(1.3, 30), 99_999) // (1 + number % 2)]])
        for number, own in enumerate(lexicon.reshape(4000, 25))
    ]
    labels = ["ab"[number % 2] for number in range(len(texts))]
    queries = ["", *(" ".join(chance.choice(lexicon[:2000], 20)) for _ in range(20))]
    vectors = CountVectorizer(binary=True)
    peer = naive_bayes.BernoulliNB().fit(vectors.fit_transform(texts), labels)
    sections = {
        "model": TEXTBOOK,
        "features": {"x": {"counting": "bernoulli", "tokenizer": "words"}},
    }
    ours = posteriors(sections, column(texts), labels, column(queries))
    theirs = peer.predict_log_proba(vectors.transform(queries))
    assert len(vectors.vocabulary_) == 100_000
    assert np.log(ours) == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("half_life", [None, 8, 50])
def test_bernoulli_equals_the_sum_over_the_lexicon_at_every_event(half_life):
    """Withdrawals and forgetting move words between the series and the direct sum."""
    chance, kept = random.Random(3), {}
    stream = Stream(
        model=TEXTBOOK | {"half_life": half_life},
        features={"x": {"counting": "bernoulli", "tokenizer": "words"}},
    )
    for number in range(1, 301):
        words = {*chance.choices(WORDS, [1 / rank for rank in range(1, 37)], k=4)}
        label = chance.choice("ab")
        event = {"id": number, "features": {"x": " ".join(words)}, "label": label}
        (ours,) = stream.send(event)
        if len({it for _, it in kept.values()}) == 2:
            lexicon = set().union(*(seen for seen, _ in kept.values()))
            joint = []
            for name in "ab":
                messages, containing = 0, Counter()
                for then, (seen, _) in filter(lambda it: it[1][1] == name, kept.items()):
                    weight = 0.5 ** ((number - 1 - then) / half_life) if half_life else 1
                    messages += weight
                    containing.update(dict.fromkeys(seen, weight))
                present = {word: (containing[word] + 1) / (messages + 2) for word in lexicon}
                joint.append(
                    messages * np.prod([p if w in words else 1 - p for w, p in present.items()])
                )
            assert ours["probabilities"]["a"] == pytest.approx(joint[0] / sum(joint), abs=1e-7)
        kept[number] = words, label
        if number > 100 and chance.random() < 0.6:
            # Withdrawing rounds a count below 1e-9 to 0, so let no message grow that faint.
            oldest = min(kept) if half_life else chance.choice(list(kept))
            stream.send({"id": oldest, "retract": True})
            del kept[oldest]


@pytest.mark.parametrize("alpha", [1, 0.3])
def test_categories_equal_scikit_learn(alpha, chance, kinds, labels):
    table = np.column_stack([chance.binomial(size, 0.3 + 0.2 * kinds) for size in (1, 2, 3)])
    rows = [dict(zip("xyz", row, strict=True)) for row in table.tolist()]
    peer = naive_bayes.CategoricalNB(alpha=alpha).fit(table, labels)
    sections = {"model": TEXTBOOK | {"alpha": alpha}, "features": {"*": {"type": "category"}}}
    assert posteriors(sections, rows, labels, rows) == pytest.approx(peer.predict_proba(table))


def test_booleans_equal_scikit_learn(chance, kinds, labels):
    table = chance.random((len(kinds), 3)) < np.outer(0.2 + 0.3 * kinds, [1, 0.5, 0])
    rows = [dict(zip("xyz", row, strict=True)) for row in table.tolist()]
    peer = naive_bayes.BernoulliNB().fit(table, labels)
    ours = posteriors({"model": TEXTBOOK}, rows, labels, [dict.fromkeys("xyz", True), *rows])
    assert ours == pytest.approx(peer.predict_proba([[True] * 3, *table]))


def test_bins_are_categories(chance, kinds, labels):
    values, edges = np.round(chance.normal(kinds, 1.5)), [-1, 0, 2]
    bins = np.digitize(values, edges)[:, None]
    peer = naive_bayes.CategoricalNB().fit(bins, labels)
    sections = {"model": TEXTBOOK, "features": {"x": {"type": "binned", "edges": edges}}}
    ours = posteriors(sections, column(values), labels, column(values))
    assert ours == pytest.approx(peer.predict_proba(bins))


def test_logarithmic_bins_are_eight_to_a_doubling(chance, kinds, labels):
    values = chance.uniform(8 + kinds, 16 + 8 * kinds) * chance.choice([-1, 1], len(kinds))
    edges = [*range(8, 16), *range(16, 32, 2)]
    _, bins = np.unique(np.digitize(abs(values), edges) * np.sign(values), return_inverse=True)
    peer = naive_bayes.CategoricalNB().fit(bins[:, None], labels)
    sections = {"model": TEXTBOOK, "features": {"x": {"type": "binned"}}}
    ours = posteriors(sections, column(values), labels, column(values))
    assert ours == pytest.approx(peer.predict_proba(bins[:, None]))


@pytest.mark.parametrize("features", [{}, {"*": {"type": "gaussian"}}])
def test_gaussian_mle_equals_scikit_learn(features, chance, kinds, labels):
    table = chance.normal(kinds[:, None] * [1, -20] + [0, 1e6], 1 + kinds[:, None] * [1, 9])
    rows = [dict(zip("xy", row, strict=True)) for row in table.tolist()]
    peer = naive_bayes.GaussianNB(var_smoothing=0).fit(table, labels)
    ours = posteriors({"model": MODELS["mle"], "features": features}, rows, labels, rows)
    assert ours == pytest.approx(peer.predict_proba(table), abs=1e-8)


@pytest.mark.parametrize("prior", [{}, {"mean": -3, "kappa": 2, "alpha": 1.5, "beta": 4}])
def test_gaussian_predicts_with_students_t(prior, chance, kinds, labels):
    values, queries = chance.normal(2 * kinds, 1 + kinds), np.linspace(-30, 30, 25)
    default = {"mean": values.mean(), "kappa": 1, "alpha": 0.5, "beta": values.var() / 2}
    mean, kappa, alpha, beta = (prior or default).values()

    def predictive(mask):
        n, sample = mask.sum(), values[mask]
        centre = (kappa * mean + sample.sum()) / (kappa + n)
        rate = beta + (kappa * mean**2 + sample @ sample - (kappa + n) * centre**2) / 2
        scale = np.sqrt(rate * (1 + 1 / (kappa + n)) / (alpha + n / 2))
        return stats.t(2 * alpha + n, centre, scale).logpdf(queries)

    sections = {"model": TEXTBOOK, "features": {"x": {"type": "gaussian", "prior": prior}}}
    ours = posteriors(sections, column(values), labels, column(queries))
    assert ours == pytest.approx(by_bayes(labels, predictive))


@pytest.mark.parametrize("prior", [None, {}, {"shape": 2.5, "rate": 0.5}])
def test_poisson_predicts_with_the_negative_binomial(prior, chance, kinds, labels):
    values, queries = chance.poisson(1 + 3 * kinds), np.arange(25)

    def predictive(mask):
        if prior is None:
            return stats.poisson(values[mask].mean()).logpmf(queries)
        shape, rate = prior.values() or (1, 1 / values.mean())
        rate += mask.sum()
        return stats.nbinom(shape + values[mask].sum(), rate / (rate + 1)).logpmf(queries)

    sections = {
        "model": MODELS["mle" if prior is None else "laplace"],
        "features": {"x": {"type": "poisson", "prior": prior or {}}},
    }
    ours = posteriors(sections, column(values), labels, column(queries))
    assert ours == pytest.approx(by_bayes(labels, predictive))


def test_a_beta_prior(chance, kinds, labels):
    values = chance.random(len(kinds)) < 0.4 * kinds

    def predictive(mask):
        posterior = stats.betabinom(1, 2.5 + values[mask].sum(), 8 + (~values[mask]).sum())
        return posterior.logpmf([0, 1])

    features = {"x": {"type": "boolean", "prior": {"true": 2.5, "false": 8}}}
    sections = {"model": {"calibrate": False}, "features": features}
    ours = posteriors(sections, column(values), labels, column([False, True]))
    assert ours == pytest.approx(by_bayes(labels, predictive))


@pytest.mark.parametrize("kind", [{"type": "category"}, {"tokenizer": "words"}])
def test_a_dirichlet_prior(kind, chance, kinds, labels):
    """Blue is listed and never seen. Grey is seen and not listed, so it has alpha."""
    names = np.array(["red", "green", "grey", "blue"])
    values = chance.binomial(2, 0.2 + 0.3 * kinds)

    def predictive(mask):
        counts = np.bincount(values[mask], minlength=4)
        return np.log(stats.dirichlet(counts + np.array([5, 0.5, 2, 3])).mean())

    features = {"x": kind | {"alpha": 2, "prior": {"red": 5, "green": 0.5, "blue": 3}}}
    sections = {"model": {"calibrate": False}, "features": features}
    ours = posteriors(sections, column(names[values]), labels, column(names))
    assert ours == pytest.approx(by_bayes(labels, predictive))


def test_proportional_smoothing_shares_the_prior_by_class_size(chance, kinds, labels):
    values = chance.binomial(3, 0.2 + 0.3 * kinds)

    def predictive(mask):
        prior = len(CLASSES) * mask.mean()
        return np.log(stats.dirichlet(np.bincount(values[mask], minlength=4) + prior).mean())

    sections = {"model": {"calibrate": False}, "features": {"x": {"type": "category"}}}
    ours = posteriors(sections, column(values), labels, column(range(4)))
    assert ours == pytest.approx(by_bayes(labels, predictive))


@pytest.mark.parametrize("half_life", [1, 3.5, "150s"])
def test_forgetting_equals_weighted_samples(half_life, chance):
    """Long enough for the stored counts to be rescaled several times."""
    kinds = chance.integers(3, size=400)
    labels, ages = np.array(CLASSES)[kinds], np.arange(len(kinds))[::-1]
    weights = 0.5 ** (ages / (2.5 if half_life == "150s" else half_life))
    table = np.column_stack([chance.binomial(2, 0.3 + 0.2 * kinds) for _ in "xy"])
    rows = [dict(zip("xy", row, strict=True)) for row in table.tolist()]
    stream = Stream(model=TEXTBOOK | {"half_life": half_life}, features={"*": {"type": "category"}})
    times = (1.7e9 - 60 * ages).tolist()
    stream.send(
        *(
            {"features": x, "label": y, "time": t}
            for x, y, t in zip(rows, labels, times, strict=True)
        )
    )
    ours = [list(stream.probabilities(x).values()) for x in rows[:10]]
    peer = naive_bayes.CategoricalNB().fit(table, labels, sample_weight=weights)
    assert np.array(ours) == pytest.approx(peer.predict_proba(table[:10]))
