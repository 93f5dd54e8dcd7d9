"""Visitors who come back, outcomes that arrive in pieces, and slots that were never seen."""

from datetime import timedelta
from uuid import uuid4

import pandas as pd
import pytest

import bayesarms as ba
from tests.serving.conftest import also_pooled, sqlite_only
from tests.serving.helpers import WINDOW, at_once, beta, counts, linear, refusal, sql


def revenue(tokens="A"):
    arms = [ba.Arm(token, learner=ba.GammaPoisson()) for token in tokens]
    return ba.Agent(arms, ba.ThompsonSampling())


def test_a_unit_keeps_its_arm_on_any_worker_and_after_pruning_and_counts_once(start, clock):
    one, other, units = start(), start(), ["it's", 17, uuid4()]
    first = [one.decide(unit=unit, key=f"a{unit}") for unit in units]
    assert [other.decide(unit=unit, key=f"b{unit}", top_k=2) for unit in units] == first
    clock.now += WINDOW + 1
    assert [one.decide(unit=unit) for unit in units] == first
    assert one.prune(timedelta(0)) == 3
    assert [start().decide(unit=unit) for unit in units] == first
    clock.now += WINDOW
    assert sum(other.summary().observations) == 3


@also_pooled
def test_workers_that_race_agree_on_a_unit_and_count_each_event_once(start, clock):
    workers = [start(revenue("ABC")) for _ in range(4)]

    def work(index):
        seen = [workers[index].decide(unit=unit)[0] for unit in range(5)]
        shared = sum(workers[index].add_reward(d, 1, event="all") for d in seen)
        own = sum(workers[index].add_reward(d, 10, event=index) for d in seen)
        return seen, shared, own

    seen, shared, own = zip(*at_once(work), strict=True)
    assert (seen, sum(shared), sum(own)) == ((seen[0],) * 4, 5, 20)
    clock.now += WINDOW
    assert workers[0].log().reward.tolist() == [41] * 5


@pytest.mark.parametrize("why", ["paused", "shipped", "unavailable"])
def test_a_unit_that_is_moved_keeps_one_new_arm_and_counts_once_for_its_first(start, clock, why):
    one, other, options = start(), start(), {}
    (old,) = one.decide(unit="v", available=["A"])
    if why == "unavailable":
        options = {"available": ["B", "C"]}
    else:
        one.ship("B") if why == "shipped" else one.remove_arm("A")
    other.sync()
    (new,) = one.decide(unit="v", **options)
    assert new.token != "A" and new.id == old.id
    assert [live.decide(unit="v", **options) for live in (one, other) * 4] == [[new]] * 8
    assert one.reward(new, 1)
    clock.now += WINDOW
    assert (one.log().arm, one.log().reward.tolist()) == (["A"], [1])
    one.add_arm("A") if why == "paused" else one.ship(None)
    assert one.decide(unit="v") == [old]


def test_a_stale_worker_does_not_take_away_an_arm_that_was_just_added_or_brought_back(start):
    one, stale = start(), start()
    one.remove_arm("A")
    stale.sync()
    for token in "DA":
        one.add_arm(ba.Arm(token, learner=ba.BetaBernoulli()))
        first = one.decide(unit=token, available=[token])
        assert stale.decide(unit=token) == first


def test_a_forgotten_unit_is_a_new_one_and_its_name_was_never_stored(start, clock, url):
    live = start(linear())
    (first,) = live.decide([[1.0]], unit="ann@example.com")
    assert live.decide([[2.0]], unit="ann@example.com")[0].context == [[1.0]]
    assert "ann" not in str(sql(url, "SELECT * FROM bayesarms_units"))
    assert [live.forget("ann@example.com") for _ in range(2)] == [True, False]
    assert not sql(url, "SELECT * FROM bayesarms_units")
    assert live.decide([[2.0]], unit="ann@example.com")[0].id != first.id
    clock.now += WINDOW
    assert len(live.log().id) == 1


@sqlite_only
def test_a_unit_takes_one_row(start):
    with pytest.raises(ValueError, match="A unit has one decision"):
        start().decide(n=2, unit="v")
    with pytest.raises(ValueError, match="unit must be"):
        start().decide(unit="")


def test_orders_add_up_and_each_counts_once(start, clock, url):
    one, other = (start(revenue(), default_reward=7) for _ in range(2))
    buyer, capped, silent = one.decide(n=3)
    assert one.add_reward(buyer.id, 49.5, event="order-1")
    assert other.add_reward(buyer, 20, event=2)
    assert other.add_reward(buyer, -9.5, event="refund")
    assert not other.add_reward(buyer, 49.5, event="order-1")
    assert refusal(one.add_reward, buyer, 5, event="order-1") == "conflict"
    for y in (-61, "a lot", [1, 2], float("nan"), None):
        assert refusal(one.add_reward, buyer, y, event="bad") == "invalid"
    assert refusal(one.add_reward, "0" * 32, 1, event="x") == "unknown"
    assert one.add_reward(topped := one.decide()[0], 50, event=1, cap=30)
    assert one.add_reward(topped, -10, event=2)
    with pytest.raises(ValueError, match="needs an event"):
        one.add_reward(buyer, 1)
    assert [one.add_reward(capped, 2, cap=3) for _ in range(3)] == [True, True, False]
    clock.now += WINDOW
    assert refusal(one.add_reward, buyer, 1, event="late") == "late"
    assert one.log().reward.tolist() == [60, 3, 7, 30]
    assert not one.add_reward(buyer, 20, event=2)
    assert refusal(one.add_reward, silent, 1, event="late") == "late"
    clock.now += 1
    assert one.prune(timedelta(0)) == 4 and not sql(url, "SELECT * FROM bayesarms_events")


def logit():
    arms = [ba.Arm("A", learner=ba.BayesianGLM(1.0, link="logit"))]
    return ba.ContextualAgent(arms, ba.ThompsonSampling())


@sqlite_only
@pytest.mark.parametrize(("build", "X"), [(beta, None), (logit, [[1.0]])])
def test_an_outcome_between_0_and_1_stops_at_1(start, clock, build, X):
    live = start(build())
    (decision,) = live.decide(X)
    assert [live.add_reward(decision, 1) for _ in range(2)] == [True, False]
    assert live.add_reward(decision, 49.9, event="order", cap=100)
    clock.now += WINDOW
    assert live.log().reward.tolist() == [1]


def test_whole_and_added_rewards_do_not_mix(start):
    live = start(revenue())
    whole, added = live.decide(n=2)
    live.reward(whole, 1), live.add_reward(added, 1, event="a")
    assert refusal(live.add_reward, whole, 1, event="a") == "conflict"
    assert refusal(live.reward, added, 2) == "conflict"
    assert not live.reward(added, 1)
    windowless = start(revenue(), reward_window=None)
    with pytest.raises(ValueError, match="needs a reward_window"):
        windowless.add_reward(windowless.decide()[0], 1, event="a")


def test_clicks_on_a_slate_count_apart_and_unseen_slots_are_not_learned(start, clock):
    live = start(beta("ABCDE"))
    clicked, scrolled, hidden, whole = live.decide(n=4, top_k=5)
    assert live.add_reward(clicked, 1, slot=0) and start(beta("ABCDE")).add_reward(
        clicked, 1, slot=2
    )
    assert [live.mark_seen(clicked, slots) for slots in (1, 2, 1, 2)] == [True, True, False, False]
    assert live.mark_seen(scrolled.id, slots=99) and live.mark_seen(hidden, 0)
    live.reward(whole, pd.Series({token: token == whole.token for token in "ABCDE"}))
    live.mark_seen(whole, 2)
    for bad in ({}, {"slot": 5}, {"slot": -1}, {"slot": 0.5}):
        assert refusal(live.add_reward, clicked, 1, **bad) == "invalid"
    assert refusal(live.mark_seen, clicked, -1) == "invalid"
    clock.now += WINDOW
    assert refusal(live.mark_seen, clicked, 5) == "late"
    plain = beta("ABCDE")
    for decision, y in [(clicked, [1, 0, 1]), (scrolled, [0] * 5), (whole, [1, 0])]:
        plain.update(y, arm=list(decision.tokens[: len(y)]))
    assert [live.log(slot=slot).reward.tolist() for slot in (0, 2, 3)] == [[1, 0, 1], [1, 0], [0]]
    live.mark_seen(live.decide()[0], 0)  # a batch with nothing to learn
    clock.now += WINDOW
    assert counts(live) == counts(plain) and live.status().failed == 0


@pytest.mark.parametrize("amounts", [(0.1, 0.7, -0.8), (0.1, 0.2, -0.3)])
def test_a_full_refund_leaves_exactly_nothing(start, clock, amounts):
    live = start()
    (decision,) = live.decide()
    assert all(live.add_reward(decision, y, event=at) for at, y in enumerate(amounts))
    clock.now += WINDOW
    assert live.log().reward.tolist() == [0]


def test_no_later_call_takes_away_an_acknowledged_outcome(start, clock):
    live = start(ba.Agent([ba.Arm(t, learner=ba.GammaPoisson()) for t in "ABC"], ba.UCB1()))
    first, second, third = live.decide(n=3, top_k=3)
    assert live.mark_seen(first, 1) and live.reward(first, [0, 2, 0])
    assert live.add_reward(second, 10, event="large", slot=0)
    live.add_reward(second, 1, cap=3, slot=0)
    assert live.add_reward(third, 1, event="click", slot=1)
    assert not live.reward(third, [0, 1, 0])
    clock.now += WINDOW
    assert [live.log(slot=s).reward.tolist() for s in range(3)] == [[0, 10, 0], [2, 0, 1], [0, 0]]
