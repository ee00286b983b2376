import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_nb import NaiveBayes


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def examples(thread):
    return [({"text": f"w{thread} n{n}x t{n % 7}", "n": n}, f"c{n % 5}") for n in range(150)]


def test_threads_that_share_a_model_lose_no_label():
    shared, alone = NaiveBayes(calibrate=False), NaiveBayes(calibrate=False)

    def work(thread):
        for number, (x, y) in enumerate(examples(thread)):
            shared.learn_one(x, y)
            assert sum(shared.predict_proba_one(x).values()) == pytest.approx(1)
            if number % 50 == 0:
                assert pickle.loads(pickle.dumps(shared)).predict_many([x]) != [None]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for thread in range(4):
        alone.learn_many(*zip(*examples(thread), strict=True))
    asked = {"text": "w1 t3 n17x"}
    assert shared.predict_proba_one(asked) == pytest.approx(alone.predict_proba_one(asked))


def test_two_models_can_merge_each_other_at_once():
    models = [NaiveBayes(), NaiveBayes()]
    models[0].learn_one("win cash", "spam")
    models[1].learn_one("lunch today", "ham")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda turn: models[turn % 2].merge(models[1 - turn % 2]), range(8)))
    assert [model.predict_many(["cash", "lunch"]) for model in models] == [["spam", "ham"]] * 2
