"""Rolling windows of outcomes."""

import random

import pytest

from stream_nb.metrics.tally import Tally
from stream_nb.metrics.window import Window, merged
from tests.metrics.outcomes import outcomes


def truths(found):
    return "".join(found.classes[place] for place in found.rows["truth"])


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_a_window_holds_the_latest_outcomes_however_they_were_batched(batch):
    chance, window = random.Random(0), Window(50)
    labels, predictions = chance.choices("abc", k=600), chance.choices([*"abc", None], k=600)
    for start in range(0, 600, batch):
        window.add(outcomes(labels[start : start + batch], predictions[start : start + batch]))
    assert truths(window.outcomes()) == "".join(labels[-50:])
    latest = Tally(outcomes(labels[-50:], predictions[-50:]))
    assert Tally(window.outcomes()).confusion == latest.confusion


def test_a_duration_passes_on_the_streams_clock():
    window = Window("1m")
    window.add(outcomes("abc", "abc", time=[0, 50, 100]))
    assert truths(window.outcomes()) == "bc"
    assert truths(window.outcomes(time=150)) == "c"


def test_once_the_window_has_passed_precision_is_absent():
    window = Window("1m")
    window.add(outcomes(["spam"], ["spam"], scored_at=1000))
    assert Tally(window.outcomes(now=1059)).classes["spam"].precision == 1
    assert Tally(window.outcomes(now=1061)).classes == {}


def test_a_count_does_not_expire():
    window = Window(5)
    window.add(outcomes("ab", "ab"))
    assert truths(window.outcomes(time=1e9, now=1e9)) == "ab"


def test_partitions_merge_in_the_order_of_scoring():
    first, second = Window(3), Window(3)
    first.add(outcomes("ace", "aaa", scored_at=[1, 3, 5]))
    second.add(outcomes("bd", "bb", scored_at=[2, 4]))
    assert truths(merged(3, [first, second]).outcomes()) == "cde"
    assert len(merged(3, []).outcomes()) == 0
