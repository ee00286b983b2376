"""Decision rules, their risks, and what the decisions turn out to cost."""

import pytest

from tests.support.engine import TEXTBOOK, Stream

LOSS = {"deliver": {"spam": 1}, "quarantine": {"ham": 9}, "review": {"spam": 0.3, "ham": 0.3}}
# Of 90 ham and 10 spam, by maximum likelihood.
SENDERS = {"friend": (79, 0), "shop": (10, 3), "stranger": (1, 2), "casino": (0, 5)}


def senders(**decision):
    stream = Stream(
        model={"smoothing": "mle", "calibrate": False},
        features={"from": {"type": "category"}},
        decision=decision,
    )
    for sender, (ham, spam) in SENDERS.items():
        stream.learn({"from": sender}, "ham", ham).learn({"from": sender}, "spam", spam)
    return stream


@pytest.mark.parametrize(
    ("decision", "choices"),
    [
        ({"rule": "map"}, ["ham", "ham", "spam", "spam"]),
        ({"rule": "ml"}, ["ham", "spam", "spam", "spam"]),
        ({"rule": "risk", "loss": LOSS}, ["deliver", "deliver", "review", "quarantine"]),
    ],
)
def test_the_rule_chooses_the_decision_and_leaves_the_label(decision, choices):
    predictions = senders(**decision).send(*({"features": {"from": it}} for it in SENDERS))
    assert [it["decision"] for it in predictions] == choices
    assert [it["label"] for it in predictions] == ["ham", "ham", "spam", "spam"]


def test_a_prediction_gives_each_actions_risk():
    risks = senders(rule="risk", loss=LOSS).predict({"from": "shop"})["risks"]
    assert risks == pytest.approx({"deliver": 3 / 13, "quarantine": 90 / 13, "review": 0.3})


def test_maximum_likelihood_ignores_prior_and_calibration():
    stream = Stream(features={"from": {"type": "category"}}, decision={"rule": "ml"})
    for sender, (ham, spam) in SENDERS.items():
        stream.learn({"from": sender}, "ham", ham).learn({"from": sender}, "spam", spam)
    assert stream.predict({"from": "shop"})["decision"] == "spam"
    assert stream.predict({"from": "friend"})["decision"] == "ham"


@pytest.mark.parametrize("rule", ["map", "ml"])
@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
def test_ties_go_to_the_first_name(order, rule):
    stream = Stream(model=TEXTBOOK, decision={"rule": rule})
    for label in order:
        stream.learn({"x": True}, label)
    prediction = stream.predict({"x": True})
    assert (prediction["label"], prediction["decision"]) == ("a", "a")


def cost_of(stream, *truths):
    events = [{"features": {"from": sender}, "label": label} for sender, label in truths]
    stream.send(*events, learning=False)
    return stream.results[-1].outcomes.rows["cost"].tolist()


def test_realised_cost_is_the_loss_of_the_action_taken():
    truths = [("friend", "ham"), ("shop", "spam"), ("stranger", "ham"), ("casino", "ham")]
    assert cost_of(senders(rule="risk", loss=LOSS), *truths) == [0, 1, 0.3, 9]


def test_a_loss_over_classes_prices_the_other_rules():
    stream = senders(rule="map", loss={"ham": {"spam": 1}, "spam": {"ham": 9}})
    assert cost_of(stream, ("shop", "spam"), ("stranger", "ham"), ("casino", "spam")) == [1, 9, 0]


def test_a_late_label_is_charged_for_the_decision_that_was_served():
    stream = senders(rule="risk", loss=LOSS)
    assert stream.send({"id": 1, "features": {"from": "casino"}})[0]["decision"] == "quarantine"
    stream.learn({"from": "casino"}, "ham", 100)
    stream.send({"id": 1, "label": "ham"})
    assert stream.results[-1].outcomes.rows["cost"].tolist() == [9]
