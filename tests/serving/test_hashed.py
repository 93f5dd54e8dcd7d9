"""`HashedFeatures` through the database, held equal to an agent that is rewarded in memory."""

import pandas as pd
import polars as pl
from numpy.testing import assert_allclose

from bayesarms.evaluation import evaluate
from tests.features.test_hashed import ITEMS, USERS, shop
from tests.serving.helpers import WINDOW


def test_two_workers_learn_late_rewards_whatever_form_the_tables_had(start, clock):
    workers, plain = [start(shop(), log_candidates=True) for _ in range(2)], shop()
    items = pd.DataFrame(ITEMS.values(), ITEMS)
    requests = [
        (USERS[:1], ITEMS, None),
        (pd.DataFrame(USERS)[1:].iloc[:, ::-1], items.iloc[::-1, ::-1], None),
        (pl.DataFrame(USERS)[1:], items.astype({"colour": "category"}), [0.1, 0.2, 0.3]),
        (USERS[1:], {7: {"price": 3, "colour": None}, 8: ITEMS["hat"]}, None),
    ]
    for turn, (users, candidates, offset) in enumerate(requests):
        (decision,) = workers[turn % 2].decide(users, candidates=candidates, offset=offset, top_k=2)
        clock.now += WINDOW / 2
        workers[1 - turn % 2].add_reward(decision.id, 1, slot=1, event="click")
        plain.reward(decision, [0, 1])
        clock.now += WINDOW
        workers[0].sync()
    restarted = start(shop())
    for worker in (*workers, restarted):
        assert_allclose(worker.snapshot().learner.coef_, plain.learner.coef_, atol=1e-9)
    assert evaluate(shop(), **restarted.log(slot=1)).ipw.value > 0
