import json
import pickle
import re
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from stream_nb.backtest.protocol.options import parse_protocol
from stream_nb.backtest.replay import Listeners, replay
from stream_nb.backtest.report import HtmlReport, mistakes
from stream_nb.backtest.report.curves import Curves
from stream_nb.backtest.report.findings import Findings
from stream_nb.backtest.report.history import History, LearningCurve
from stream_nb.backtest.simulation import Simulation, simulate
from stream_nb.engine.engine import Engine
from stream_nb.metrics.outcomes import OUTCOME, Outcomes
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings
from stream_nb.sources import lines
from tests.support.engine import Stream

SECTIONS = [
    "summary",
    "time",
    "confusion",
    "curves",
    "calibration",
    "cost",
    "learning",
    "features",
    "mistakes",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self._texts = html, Counter(), [], []
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes
        self._texts.append(" " if tag in ("td", "th", "small", "dd") else "")

    def handle_data(self, data):
        if self.lasttag != "style":
            self._texts.append(data)

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


@pytest.fixture
def report_of(tmp_path):
    def report_of(log, /, start_from=None, holdout=None, **settings):
        path = tmp_path / "log.jsonl"
        path.write_text("".join(json.dumps(event) + "\n" for event in log))
        model = start_from or Model(validate_settings(settings))
        report = HtmlReport(model)
        listeners = Listeners(results=report.add, training=report.add_training, explain=True)
        summary = replay([str(path)], Engine(model), parse_protocol(holdout), listeners)
        report.write(tmp_path / "report.html", summary)
        page = Page((tmp_path / "report.html").read_text("utf-8"))
        assert not re.search(r"\b(nan|inf|None)\b", page.html.replace("[-inf", ""))
        return page, summary

    return report_of


def outcomes_of(truths, predicted, classes="abc"):
    rows = np.zeros(len(truths), OUTCOME)
    rows["weight"] = 1
    rows["truth"], rows["predicted"], rows["truth_probability"] = truths, predicted, 0.5
    return Outcomes(list(classes), rows)


def findings_of(events, batch):
    stream = Stream()
    findings, served = Findings(stream.model), []
    for start in range(0, len(events), batch):
        served += stream.send(*events[start : start + batch], explain=True)
        findings.add(stream.results[-1])
    return findings, served, stream


def test_the_page_has_every_section_and_needs_nothing_else(report_of):
    loss = {"keep": {"c1": 1}, "drop": {"c2": 3}, "review": {"c1": 0.2, "c2": 0.2}}
    page, summary = report_of(
        simulate(Simulation(seed=1, drift=1500), 3000), decision={"rule": "risk", "loss": loss}
    )
    ids = page.values("id")
    assert [section for section in ids if section in SECTIONS] == SECTIONS
    assert len(ids) == len(set(ids))
    assert page.tags["svg"] == 8
    assert not page.tags["script"]
    assert "://" not in page.html
    links = [*page.values("href"), *page.values("xlink:href"), *page.values("src")]
    links += re.findall(r"url\((.*?)\)", page.html)
    assert {link.removeprefix("#") for link in links} <= {*ids, "data:,"}

    assert f"This model {summary.accuracy:.2%}" in page.text
    assert f"Majority class {summary.baselines['majority'].accuracy:.2%}" in page.text
    assert f"mean cost {summary.cost:.3f}" in page.text
    assert f"review {summary.actions['review'].count:,}" in page.text
    assert f"c1 → c2 {summary.confusion['c1']['c2']:,}" in page.text
    assert summary.drifts
    assert f"{len(summary.drifts)} drift" in page.text
    assert "their time in UTC" in page.text
    assert page.tags["article"] == mistakes.MOST


def test_names_and_texts_stay_text(report_of):
    names = ["<script>alert(1)</script>", '"><img src=x onerror=1>', r"$\frac{$", "垃圾 スパム"]
    names += ["</svg></style>{{ 7*7 }}", "_a_&amp;", "evil\u202e\x00\x1b", "x" * 256, "مرحبا"]
    log = [
        {"id": f"<i>{n}", "features": {"<u>": f"{names[n % 9]} <b>", "<s>": n}, "label": name}
        for n, name in enumerate(names * 20 + names[::-1])
    ]
    for kept in (names, names[:3]):  # a map, and a table
        page, _ = report_of([event for event in log if event["label"] in kept])
        assert not {"script", "img", "b", "u", "s"} & {*page.tags}
        assert page.tags["style"] == 1
        assert page.tags["article"]
        assert not page.values("onerror")
        assert not {"\u202e", "\x00", "\x1b"} & {*page.html}
        assert all(name in page.text for name in kept if name.isprintable())


def test_secrets_stay_out_of_the_page(report_of):
    page, _ = report_of(
        simulate(Simulation(), 20),
        kafka={"bootstrap_servers": "private.example:9092"},
        model={"half_life": 50},
        features={"x1": {"type": "text"}},
    )
    assert "model.half_life = 50" in page.text
    assert 'features.x1.type = "text"' in page.text
    assert "private.example" not in page.html


def test_many_classes_give_a_small_page(report_of):
    page, _ = report_of(simulate(Simulation(classes=150, features=3), 5000))
    assert len(page.html) < 700_000
    assert "middle half of the classes" in page.text
    assert "The rarest classes or cells are left out" in page.text


@pytest.mark.parametrize("count", [1, 30])
def test_one_class(report_of, count):
    page, _ = report_of([{"features": {"text": "hello"}, "label": "ham"}] * count)
    assert set(SECTIONS) <= set(page.values("id"))
    assert "1 class ·" in page.text
    assert "No prediction was wrong" in page.text


def test_no_outcomes(report_of):
    model = Stream().learn({"text": "win"}, "spam", 20).learn({"text": "hi"}, "ham", 20).model
    page, _ = report_of([{"features": {"text": "win"}}] * 3, model)
    assert "No label was scored for the 3 predictions" in page.text
    assert not page.tags["svg"]
    assert "win" in page.text


def test_under_a_holdout_the_learning_curve_is_of_the_events_before_it(report_of):
    page, _ = report_of(simulate(Simulation(), 1250), holdout="50")
    assert "Scored labels 50" in page.text
    assert ">1k</text>" in page.html.partition('id="learning"')[2]

    model = Stream().learn({"x1": 1}, "c1").model
    page, _ = report_of(simulate(Simulation(), 50), model, holdout="100%")
    assert "The model learned nothing during the holdout" in page.text


def test_rolling_figures_equal_a_direct_count_at_any_batch_size():
    random = np.random.default_rng(0)
    truths, predicted = random.integers(3, size=9000), random.integers(-1, 3, size=9000)
    for batch in (37, 9000):
        history = History()
        for start in range(0, 9000, batch):
            history.add(outcomes_of(truths, predicted)[start : start + batch])
        rolling = history.rolling()
        assert rolling.ends[-1] == 9000
        for point, end in enumerate(rolling.ends[:-1]):
            truth, guess = (labels[end - rolling.window : end] for labels in (truths, predicted))
            assert rolling.precision[point, 1] == pytest.approx((truth[guess == 1] == 1).mean())
            assert rolling.recall[point, 2] == pytest.approx((guess[truth == 2] == 2).mean())
            assert rolling.error[point] == pytest.approx((truth != guess).mean())


def test_precision_without_support_is_a_gap():
    history = History()
    history.add(outcomes_of([0, 1] * 50, [0] * 100))
    assert np.isnan(history.rolling().precision[:, 1]).all()
    assert (history.rolling().recall[:, 1] == 0).all()


def test_the_learning_curve_covers_each_outcome_once():
    wrong = np.random.default_rng(0).random(5000) < 0.3
    curve = LearningCurve()
    curve.add(outcomes_of(wrong[:777], 0))
    curve.add(outcomes_of(wrong[777:], 0))
    ends, errors, losses = curve.points()
    assert ends[-1] == 5000
    stretches = np.split(wrong, ends[:-1].astype(int))
    assert errors == pytest.approx([stretch.mean() for stretch in stretches])
    assert losses == pytest.approx(np.log(2))


@pytest.mark.parametrize("sharpness", [1, 8])
def test_average_precision_agrees_with_scikit_learn(sharpness):
    random = np.random.default_rng(0)
    truths = np.r_[random.integers(2, size=500), random.integers(3, size=4500)]
    served = np.exp(sharpness * (np.eye(3)[truths] + random.standard_normal((5000, 3))))
    served[:500, 2] = 0  # the third class appears late
    served /= served.sum(axis=1, keepdims=True)
    curves = Curves()
    curves.add(served[:500, :2], truths[:500], np.ones(500))
    curves.add(served[500:], truths[500:], np.ones(4500))
    for column in range(3):
        exact = average_precision_score(truths == column, served[:, column])
        assert curves.curve(column).average_precision == pytest.approx(exact, abs=0.01)


def test_the_sums_do_not_grow_with_the_log():
    history, learning, curves = History(), LearningCurve(), Curves()
    sizes = []
    for count in (1000, 300_000):
        outcomes = outcomes_of(np.arange(count) % 3, 0)
        history.add(outcomes)
        learning.add(outcomes)
        curves.add(
            np.random.default_rng(0).dirichlet([1, 1, 1], count),
            outcomes.rows["truth"],
            np.ones(count),
        )
        sizes.append(len(pickle.dumps((history, learning, curves))))
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize(("delay", "batch"), [(0, 5000), (0, 64), (150, 64)])
def test_mistakes_are_the_most_confident_with_the_served_explanations(delay, batch):
    events = list(simulate(Simulation(label_delay=delay), 800))
    findings, served, _ = findings_of([event | {"explain": True} for event in events], batch)
    truths = {event["id"]: event["label"] for event in events if "label" in event}
    wrong = [
        prediction
        for prediction in served
        if len(prediction["probabilities"]) == 2 and prediction["label"] != truths[prediction["id"]]
    ]
    wrong.sort(key=lambda prediction: -max(prediction["probabilities"].values()))
    assert [
        (mistake.id, mistake.explanation, mistake.rescored) for mistake in findings.mistakes.worst
    ] == [
        (prediction["id"], prediction["explanation"], False)
        for prediction in wrong[: mistakes.MOST]
    ]


def test_past_the_budget_a_mistake_is_scored_again_and_the_model_is_left_alone(monkeypatch):
    events = list(simulate(Simulation(label_delay=150), 800))
    exact, served, _ = findings_of(events, 64)
    monkeypatch.setattr(mistakes, "_HELD_BYTES", 0)
    findings, served_meanwhile, _ = findings_of(events, 64)
    assert served_meanwhile == served
    for mistake, held in zip(findings.mistakes.worst, exact.mistakes.worst, strict=True):
        assert (mistake.id, mistake.features) == (held.id, held.features)
        assert mistake.rescored
        assert mistake.explanation["versus"] == mistake.truth


def test_an_explanation_that_was_not_served_says_so(report_of, monkeypatch):
    monkeypatch.setattr(mistakes, "_HELD_BYTES", 0)
    monkeypatch.setattr(lines, "BATCH_RECORDS", 100)
    page, _ = report_of(simulate(Simulation(features=2, label_delay=200), 2000))
    assert "not those that were served" in page.text
