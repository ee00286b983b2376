"""A family that the product does not have needs one class, one line of registry and its type."""

import math
from typing import Literal

import numpy as np
import pytest

from stream_nb.errors import BadEvent, StateError
from stream_nb.model.families import registry, sums
from stream_nb.model.input import scalars
from stream_nb.model.input.features import pack
from stream_nb.model.inspect.description import describe
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.store import saved
from stream_nb.settings import Settings, loading
from stream_nb.settings.model import FeatureSettings, FeatureType
from tests.model.counts import counts
from tests.model.teaching import answers, labelled, new_model, reloaded, taught, teach, unlearn
from tests.support.engine import TEXTBOOK


class Exponential(sums.SumsTable):
    """Waiting times. Its sweep is plain Python, which spares the test a compilation."""

    name = "exponential"

    @staticmethod
    def convert(options):
        return scalars.AS_NUMBER

    def run(self, table, work, steps):
        for step in steps.view(np.recarray):
            for index in range(step.first_value, step.end_value):
                value = work.values.view(np.recarray)[index]
                if work.fields["family"][value["field"]] == table.family:
                    means = self.moments(value["field"])[:, sums.MEAN]
                    if step.scored and means.all():
                        work.evidence[index], value.known = -np.log(means) - value.number / means, 1
                    if step.weight:
                        sums.count_number(table.sums, step, value)

    def posterior(self, traits, sample, pool):
        return {"predictive": {"family": "exponential", "rate": 1 / sample.mean}}


class WiderFeature(FeatureSettings):
    type: FeatureType | Literal["exponential"] = "text"


class WiderSettings(Settings):
    features: dict[str, WiderFeature] = {}  # noqa: RUF012


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "FAMILIES", [Exponential, *registry.FAMILIES])
    monkeypatch.setattr(loading, "Settings", WiderSettings)


SECTIONS = {"model": TEXTBOOK, "features": {"wait": {"type": "exponential"}}}
FIRST = [labelled("fast", wait=0.5, size=1, text="go"), labelled("slow", wait="3", size=2)]
SECOND = [labelled("slow", wait=5, text="stop"), labelled("fast", wait=1.5, size=4)]
QUERY = [{"features": {"wait": 2}}]


def test_it_learns_and_scores():
    fast, slow = math.exp(-2), math.exp(-2 / 4) / 4
    model = taught(FIRST + SECOND, **SECTIONS)
    assert answers(model, QUERY)[0, "fast"] == pytest.approx(fast / (fast + slow))
    why = explain(model, model.score([pack({"wait": 2})], [0], explain=True), 0, 1, 5)
    assert why["for"] == [
        {"field": "wait", "value": 2, "weight": pytest.approx(math.log(slow / fast))}
    ]
    with pytest.raises(BadEvent, match="expected a number"):
        model.converter.admit({"wait": "long"})


def test_it_unlearns():
    model = taught(FIRST, **SECTIONS)
    unlearn(model, teach(model, SECOND))
    assert counts(model) == counts(taught(FIRST, **SECTIONS))


def test_it_saves_loads_and_merges():
    merged, whole = reloaded(taught(FIRST, **SECTIONS)), taught(FIRST + SECOND, **SECTIONS)
    saved.merge(merged, saved.parse(saved.dumps(taught(SECOND, **SECTIONS))))
    assert counts(merged) == counts(whole)
    assert answers(merged, QUERY) == answers(whole, QUERY)
    with pytest.raises(StateError, match=r"features\.wait\.type was 'exponential'"):
        saved.merge(new_model(features={"wait": {"type": "gaussian"}}), saved.export(whole))


def test_it_is_inspected():
    (field,) = describe(taught(FIRST + SECOND, **SECTIONS), top=5, fields=["wait"])["fields"]
    assert field["type"] == "exponential"
    assert field["classes"]["slow"]["predictive"] == {"family": "exponential", "rate": 0.25}
