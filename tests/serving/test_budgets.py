"""One budget for all workers."""

import faulthandler
import multiprocessing
import random
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from bayesarms import Agent, Budget, BudgetSpent
from bayesarms.experiments import compare
from bayesarms.serving import DurableAgent
from tests.serving.conftest import sqlite_only
from tests.serving.helpers import WINDOW, beta, eventually, forks, linear, refusal, sql


def test_workers_share_a_total_which_can_be_raised(start, clock):
    one = start(beta("A", budget=Budget(total=5, cost=1)))
    other = start(beta("A"))
    first = one.decide(n=3, key="k")
    other.decide(n=2)
    for live in (one, other):
        with pytest.raises(BudgetSpent):
            live.decide()
    assert one.decide(key="k") == first and "used up" in one.status().problems[0]
    other.budget = Budget(total=6, cost=1)
    one.decide()
    clock.now += WINDOW
    assert one.summary().budget.spent == other.budget_.spent == one.snapshot().budget_.spent == 6
    assert "total=6" in one.history()[-1].text
    other.budget = None
    assert len(one.decide(n=9)) == 9 and one.budget_ is None


@sqlite_only
def test_a_new_budget_may_name_a_paused_arm_but_no_unknown_one(start):
    live = start(beta("AB"))
    live.remove_arm("B")
    live.budget = coupons = Budget(total=5, cost={"B": 1})
    with pytest.raises(KeyError, match="no arm 'b'"):
        live.budget = Budget(total=9, cost={"b": 1})
    assert live.budget == coupons


def test_sales_are_spent_when_they_come_and_silence_frees_what_was_reserved(url, clock):
    with DurableAgent(
        beta("A", budget=Budget(total=100, cost_per_outcome=2)), url, clock=clock
    ) as live:
        sold, late, *_ = live.decide(n=4)
        assert (live.budget_.spent, live.budget_.remaining) == (0, 96)  # half are expected to buy
        live.reward(sold, 1), live.reward(sold, 1)
        assert (live.budget_.spent, live.budget_.remaining) == (2, 95)
        clock.now += 3600
        live.sync()
        assert live.budget_.remaining == 98
        live.add_reward(late, 1), live.exclude(until=datetime.fromtimestamp(clock.now, UTC))
        assert (live.budget_.spent, live.budget_.remaining) == (4, 96)


def test_reported_costs_count_once_however_late_and_are_learned(start, clock):
    live = start(beta("AB", budget=Budget(average=10)))
    decisions = live.decide(n=20, available=["A"])
    assert all(live.reward(decision, 1, cost=3) for decision in decisions)
    assert not live.reward(decisions[0], 1, cost=3)
    assert refusal(live.reward, decisions[0], 1, cost=4) == "conflict"
    clock.now += WINDOW
    live.sync()
    pieces, slow, silent = live.decide(n=3, available=["A"])
    assert live.budget_.remaining == pytest.approx(230 - 60 - 9, abs=0.5)
    assert refusal(live.reward, slow, 1, cost=-1) == "invalid"
    for event in (1, 2, 2):
        live.add_reward(pieces, 0.5, event=event, cost=5)
    assert live.reward(slow, 1)
    clock.now += WINDOW
    live.sync()
    assert live.budget_.spent == pytest.approx(60 + 10 + 6, abs=0.5)
    assert live.reward(slow, 1, cost=7) and refusal(live.reward, silent, 1, cost=1) == "late"
    assert live.budget_.spent == pytest.approx(78) == live.log().metrics["cost"].sum()


@sqlite_only
def test_until_paces_by_the_clock_and_shipping_shows_as_off_pace(start, clock):
    end = datetime.fromtimestamp(clock.now, UTC) + timedelta(hours=20)
    agent = beta("AB", budget=Budget(total=400, until=end, cost={"B": 1}))
    agent.update_counts(["A", "B"], [100, 300], [1000, 1000])
    live = start(agent, reward_window=None)
    for _ in range(10):
        live.decide(n=200)
        clock.now += 3600
    assert live.budget_.spent == pytest.approx(200, abs=45) and live.status().problems == ()
    live.ship("B")
    assert [d.token for d in live.decide(n=300)].count("B") == pytest.approx(200, abs=45)
    assert live.budget_.spent == 400 and "off pace" in live.status().problems[0]


@sqlite_only
@pytest.mark.parametrize("cost", [None, {"B": 1}])
def test_an_average_does_not_hold_while_an_arm_is_shipped(start, cost):
    live = start(beta("AB", budget=Budget(average=0.1, cost=cost)))
    live.ship("B")
    assert {d.token for worker in (live, start(beta("AB"))) for d in worker.decide(n=60)} == {"B"}
    live.ship(None)
    assert live.budget_.decisions == 120 and "A" in {d.token for d in live.decide(n=60)}


@sqlite_only
def test_workers_still_start_while_the_only_cheap_arm_is_paused(start):
    start(beta("AB", budget=Budget(average=0.1, cost={"B": 1}))).remove_arm("A")
    assert start(beta("AB")).decide()[0].token == "B"


@sqlite_only
def test_an_even_share_that_yields_to_the_budget_is_no_problem(start, clock):
    live = start(Agent(["A", "B"], budget=Budget(average=0, cost={"B": 1})))
    for decision in live.decide(n=5100)[::1000]:
        live.reward(decision, 1)
    clock.now += WINDOW
    live.sync()
    assert live.status().problems == ()


def test_released_reservations_leave_no_rounding_error(start, url):
    live = start(beta("AB", budget=Budget(total=1, cost_per_outcome=0.01)))
    for _ in range(5):
        for decision in [*live.decide(n=3), *live.decide(n=7), *live.decide()]:
            live.reward(decision, 0)
        live.sync()
        assert sql(url, "SELECT reserved FROM bayesarms_budgets") == [(0,)]


@forks
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("costs", [{"cost": {"B": 1}}, {"cost_per_outcome": {"B": 1}}])
def test_four_workers_that_are_killed_overspend_by_no_more_than_the_bound(start, url, costs):
    """A known cost is never overspent. Here each worker has one open decision, which may sell."""

    def serve():
        faulthandler.dump_traceback_later(50, file=sys.__stderr__)  # where it is, if spending stops
        with DurableAgent(beta("AB"), url) as worker:
            while True:
                (decision,) = worker.decide()
                worker.reward(decision, decision.token == "B" and random.random() < 0.8)

    def spawn():
        (child := multiprocessing.get_context("fork").Process(target=serve, daemon=True)).start()
        return child

    live = start(beta("AB", budget=Budget(total=60, **costs)))
    children = [spawn() for _ in range(4)]
    try:
        for turn, used in enumerate(range(10, 61, 10)):
            eventually(lambda: live.budget_.remaining <= 60 - used)  # noqa: B023
            children[turn % 4].kill()
            children.append(spawn())
            children[turn % 4], children[-1] = children[-1], children[turn % 4]
    finally:
        print(live.budget_, [child.exitcode for child in children])
        for child in children:
            child.kill(), child.join()
    sold = "" if "cost" in costs else "AND reward = '[1.0]'"
    ((spent, count),) = sql(  # in one statement, since a killed worker's commit may be under way
        url,
        "SELECT (SELECT spent FROM bayesarms_budgets), count(*) FROM bayesarms_decisions "
        f"""WHERE tokens = '["B"]' {sold}""",
    )
    assert spent == count and (50 <= spent <= 60 + 4 if sold else spent == 60)


@pytest.mark.parametrize("batches", [1, 10])
def test_a_total_that_runs_out_within_an_hour_is_no_sample_ratio_mismatch(start, clock, batches):
    live = start(linear(budget=Budget(total=100, cost={"B": 1})))
    for X in np.split(np.ones((1000, 1)), batches):
        live.decide(X)
    clock.now += WINDOW
    log = live.log()
    affordable = max(at for at, arm in enumerate(log.arm) if arm == "B") + 1
    assert (log.stratum == log.stratum[0]).tolist() == (np.arange(1000) < affordable).tolist()
    assert "mismatch" not in str(compare(**live.totals(), control="A").reasons)


def test_the_request_that_fixes_the_columns_is_charged_once(start):
    live = start(linear(budget=Budget(total=5, cost={"B": 1})))
    live.decide(np.ones((200, 1)))
    assert live.budget_.spent == 5
