from collections import Counter
from itertools import pairwise

import pytest

from stream_nb.engine.selection import Selector
from stream_nb.model.input.features import pack
from tests.support.engine import Stream


@pytest.fixture
def model():
    stream = Stream()
    for _ in range(20):
        stream.learn({"text": "cash prize"}, "spam").learn({"text": "lunch meeting"}, "ham")
    return stream.model


def choices(model, texts, count, audited=()):
    selector = Selector(lambda keys: [pack({"text": texts[key]}) for key in keys])
    for key in range(len(texts)):
        selector.add(key, is_audited=key in audited)
    chosen = []
    for _ in range(count):
        chosen.append(selector.choose(model))
        selector.remove(chosen[-1])
    return chosen


def word(number):
    return "".join(chr(ord("a") + int(digit)) for digit in f"{number:04}")


def test_the_closest_call_comes_first_and_nothing_is_left_out(model):
    texts = ["cash prize", "cash lunch", "lunch meeting"]
    first, *rest, end = choices(model, texts, 4)
    assert (first, sorted(rest), end) == (1, [0, 2], None)


def test_close_calls_are_found_among_many_more_events_than_are_scored_at_once(model):
    texts = [
        f"{'cash lunch' if n % 100 == 0 else 'cash prize'} {word(n)} x{word(n)}"
        for n in range(3000)
    ]
    assert sum(key % 100 == 0 for key in choices(model, texts, 20)) >= 13


def test_near_copies_do_not_come_in_a_row(model):
    copies = [f"Cash lunch offer for you today, number {n}" for n in range(50)]
    texts = copies + [f"cash prize {word(n)} x{word(n)}" for n in range(50)]
    are_copies = [key < 50 for key in choices(model, texts, 40)]
    assert are_copies[0]
    assert not any(map(all, pairwise(are_copies)))


@pytest.mark.parametrize(("audited", "share"), [(20, 0.25), (600, 0.6)])
def test_audited_events_come_oldest_first_however_sure_the_model_is(model, audited, share):
    texts = [
        f"cash {'prize' if n < audited else 'lunch'} {word(n)} x{word(n)}" for n in range(1000)
    ]
    chosen = choices(model, texts, 40, range(audited))
    assert Counter(key < audited for key in chosen)[True] == pytest.approx(40 * share, abs=1)
    assert (own := [key for key in chosen if key < audited]) == list(range(len(own)))
