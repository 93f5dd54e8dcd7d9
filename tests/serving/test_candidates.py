"""Candidates through the database, held equal to an agent that is rewarded in memory."""

import enum
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bayesarms import (
    Arm,
    ArmFeatures,
    AutoLearner,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
)
from tests.serving.helpers import WINDOW, sql

ITEMS = pd.DataFrame({"price": [1.0, -0.5, 0.2], "new": [0.0, 1.0, 1.0]}, ["hat", "cap", "bag"])
USERS = [[0.5], [-1.0]]


def shop(featurizer=None, learner=None, arms=()):
    featurizer, learner = featurizer or ArmFeatures(), learner or NormalRegressor(1.0)
    return SharedModelAgent(map(Arm, arms), ThompsonSampling(), featurizer, learner)


def featurizers(items):
    def looked_up(X, tokens):
        return items.loc[tokens].reset_index(drop=True).assign(user=np.asarray(X)[:, 0])

    return {
        "ArmFeatures": ArmFeatures(),
        "frame": looked_up,
        "sparse": lambda X, tokens: sparse.csr_array(looked_up(X, tokens).to_numpy()),
        "columns": lambda X, tokens, candidates: np.column_stack([X, candidates["price"]]),
    }


@pytest.mark.parametrize("kind", list(featurizers(None)))
def test_late_rewards_learn_from_the_features_and_offsets_as_they_were(start, clock, kind):
    items = ITEMS.copy()
    live, plain = start(shop(featurizers(items)[kind])), shop(featurizers(items)[kind])
    for offset in (None, [0.1, 0.2, 0.3], None):
        for decision in live.decide(USERS, candidates=items, offset=offset, top_k=2):
            live.add_reward(decision.id, 2, slot=1, event="click")
            plain.reward(decision, [0, 2])
        items["price"] += 1
    clock.now += WINDOW
    other = start(shop(featurizers(items)[kind]))
    assert_allclose(other.snapshot().learner.coef_, plain.learner.coef_)
    assert_allclose(live.snapshot().learner.coef_, plain.learner.coef_)


def test_raw_columns_survive_the_log(start, clock):
    items = pd.DataFrame(
        {
            "kind": pd.Categorical(["shoe", None, "hat"]),
            "since": pd.to_datetime([date(2026, 1, 1), None, date(2026, 3, 1)]),
            "price": [1.0, np.nan, 3.0],
        },
        pd.Index([7, 8, 9], name="id"),
    )
    live, plain = start(shop(learner=AutoLearner())), shop(learner=AutoLearner())
    (decision,) = live.decide(USERS[:1], candidates=items, top_k=3)
    live.reward(decision, {7: 1.0, 8: 0.5, 9: 3.0})
    plain.reward(decision, {7: 1.0, 8: 0.5, 9: 3.0})
    clock.now += WINDOW
    chances = (a.action_probabilities(USERS, candidates=items) for a in (live.snapshot(), plain))
    assert_allclose(*chances)


def test_arms_and_candidates_mix_and_unseen_slots_are_left_out(start, clock):
    live, plain = (
        start(shop(ArmFeatures(ITEMS), arms=ITEMS.index)),
        shop(ArmFeatures(ITEMS), arms=ITEMS.index),
    )
    strangers = {"sock": [3.0, 0.0], "tie": [2.0, 1.0]}
    for request in ({}, {"candidates": ["cap", "bag"]}, {"candidates": strangers}):
        for seen in (0, 1):
            (decision,) = live.decide(USERS[:1], top_k=2, **request)
            live.mark_seen(decision, seen)
        plain.update(USERS[:1], [0], arm=decision.token, **request)
    (decision,) = live.decide(USERS[:1], offset=[1, 2, 3])
    plain.reward(decision, 0)
    clock.now += WINDOW
    assert_allclose(live.snapshot().learner.coef_, plain.learner.coef_)
    assert live.status().failed == 0


def test_a_key_and_a_unit_give_back_the_features(start):
    live = start(shop(), reward_window=None)
    for name in ({"key": "request-1"}, {"unit": "visitor-9"}):
        (first,) = live.decide(USERS[:1], candidates=ITEMS, offset=[1, 2, 3], top_k=2, **name)
        (again,) = live.decide(USERS[:1], candidates=ITEMS * 2, **name)
        assert (again, again.features) == (first, first.features)


def test_the_first_candidates_fix_the_columns_for_every_worker(start, clock, url):
    first, second, third = start(shop()), start(shop()), start(shop())
    (decision,) = first.decide(USERS[:1], candidates=ITEMS)
    with pytest.raises(ValueError, match="new"):
        second.decide(USERS[:1], candidates=ITEMS[["price"]])
    (other,) = third.decide(USERS[:1], candidates=ITEMS[["new", "price"]])
    plain = shop()
    for each in (decision, other):
        second.reward(each.id, 1)
        plain.reward(each, 1)
    clock.now += WINDOW
    for live in (first, second, third, start(shop())):
        assert_allclose(live.snapshot().learner.coef_, plain.learner.coef_)
    assert len(sql(url, "SELECT id FROM bayesarms_decisions")) == 2


def test_a_warm_start_is_kept_when_the_code_has_none(start):
    warm = shop()
    warm.update(USERS, [1, 2], arm=["hat", "cap"], candidates=ITEMS)
    start(warm)
    assert_allclose(start(shop()).snapshot().learner.coef_, warm.learner.coef_)


def test_an_arm_can_join_once_items_have_been_described(start):
    live = start(shop())
    with pytest.raises(ValueError, match="candidates"):
        live.add_arm(Arm("hat"), ITEMS.loc["hat"])
    live.decide(USERS, candidates=ITEMS)
    live.add_arm(Arm("hat"), ITEMS.loc["hat"])
    assert start(shop()).decide(USERS[:1])[0].token == "hat"


def test_whole_lists_are_logged_only_when_asked_for(start, clock):
    brief, whole = start(shop(), name="brief"), start(shop(), log_candidates=True)
    for live in (brief, whole):
        live.decide(USERS, candidates=[ITEMS, ITEMS[:2]], offset=[[1, 2, 3], [4, 5]])
        live.decide(USERS, candidates=ITEMS)
    clock.now += WINDOW
    assert list(brief.log()) == ["arm", "reward", "probability", "X"]
    log = whole.log()
    tables = [ITEMS, ITEMS[:2], ITEMS, ITEMS]
    assert [dict(table) for table in log["candidates"]] == [t.to_dict("index") for t in tables]
    assert [list(row) for row in log["offset"]] == [[1, 2, 3], [4, 5], [0, 0, 0], [0, 0, 0]]
    again = shop()
    again.update(log.X, log.reward, arm=log.arm, candidates=log.candidates, offset=log.offset)
    assert_allclose(again.learner.coef_, whole.snapshot().learner.coef_)


def test_a_log_that_lacks_some_lists_is_refused(start, clock):
    for whole_lists in (False, True):
        (live := start(shop(), log_candidates=whole_lists)).decide(USERS[:1], candidates=ITEMS)
    clock.now += WINDOW
    log = live.log()
    with pytest.raises(ValueError, match="log_candidates"):
        shop().update(log.X, log.reward, arm=log.arm, candidates=log.candidates)


def test_candidates_that_would_not_come_back_are_not_logged(start, url):
    colour = enum.Enum("Colour", "RED")
    live = start(shop())
    with pytest.raises(TypeError, match="cannot be logged"):
        live.decide(USERS, candidates={colour.RED: [1.0]})
    assert not sql(url, "SELECT id FROM bayesarms_decisions")
    assert live.decide(USERS, candidates=ITEMS) and start(shop()).decide(USERS, candidates=ITEMS)


def test_an_items_long_features_are_stored_once(start, clock, url):
    items = dict(enumerate(np.random.default_rng(0).normal(size=(20, 12))))
    agent = SharedModelAgent(learner=NormalRegressor(1.0))
    live = start(agent, log_candidates=True)
    for size in (20, 19, 18):
        live.decide([[1.0]], candidates=dict([*items.items()][:size]))
    assert sql(url, "SELECT count(*) FROM bayesarms_definitions") == [(20,)]
    assert sql(url, "SELECT max(length(offered)) FROM bayesarms_decisions")[0][0] < 600
    clock.now += WINDOW
    assert np.array_equal(live.log().candidates[2].features, [*items.values()][:18])
