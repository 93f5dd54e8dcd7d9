"""Budgets are kept to, and spent where they earn most."""

from copy import deepcopy
from datetime import datetime

import numpy as np
import pytest

import bayesarms as ba
from bayesarms import Budget, BudgetSpent
from bayesarms.simulation import BernoulliBandit, simulate
from tests.support import KINDS, POLICIES, assert_shares, make_agent, pull, teach, update

TENTH = Budget(average=0.1, cost={"B": 1})


def sure(kind="plain", budget=TENTH, **options):
    """B is surely the best, and A the next."""
    return teach(make_agent(kind, budget=budget, **options), [0.5, 0.7, 0.1], 10**7)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sure_posterior_mixes_the_two_sides_with_true_probabilities(kind):
    agent, request = sure(kind), lambda n: n if kind == "plain" else np.ones((n, 1))
    assert agent.action_probabilities(request(1))[0] == pytest.approx([0.9, 0.1, 0], abs=0.01)
    decisions = agent.decide(request(1000))
    assert_shares([each.token for each in decisions], "AB", [0.9, 0.1])
    chances_of_b = [d.probability if d.token == "B" else 1 - d.probability for d in decisions]
    assert chances_of_b[:50] == pytest.approx([0.1] * 50, abs=0.01)  # later rows make up for luck
    assert np.mean(chances_of_b) == pytest.approx(0.1, abs=0.03)
    assert agent.budget_.price == pytest.approx(0.2, rel=0.05)
    assert agent.budget_.spent == sum(each.token == "B" for each in decisions)


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_keeps_to_an_average_or_is_refused(name):
    rng, policy = np.random.default_rng(0), POLICIES[name]()
    if getattr(policy, "needs_counts", False):
        with pytest.raises(ValueError, match="cannot obey a budget"):
            sure(policy=policy)
        return
    agent = make_agent("plain", policy=policy, budget=Budget(average=0.3, cost={"B": 1}))
    for _ in range(60):
        agent.update(rng.random(50) < np.where(np.array(agent.pull(50)) == "B", 0.8, 0.3))
    assert agent.budget_.spent == pytest.approx(900, rel=0.04)


@pytest.mark.parametrize("amount", [{"average": 3}, {"total": 18_000, "decisions": 6000}])
def test_large_batches_of_the_default_policy_keep_pace_and_mix_the_right_arms(amount):
    """The best mix is of arms 1 and 3, and earns 0.31."""
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.3, 0.2, 0.4])
    budget = Budget(cost={0: 1, 1: 2, 2: 4, 3: 10}, **amount)
    agent = ba.Agent(range(4), random_seed=0, budget=budget)
    for batch in range(1, 6):
        arms = agent.pull(1000)
        agent.update(rng.random(1000) < rates[arms])
        assert agent.budget_.spent < 1.03 * 3000 * batch
    assert agent.budget_.spent > 0.95 * 15_000 and rates[arms].mean() > 0.29


def test_untried_arms_do_not_keep_the_last_of_the_stock_from_lasting():
    arms = [ba.Arm(price, lambda rate, price=price: price * rate) for price in (10, 15, 60, 80)]
    agent = ba.Agent(arms, random_seed=0)
    agent.update_counts([60, 80], [300, 100], [10_000, 10_000])
    agent.set_params(budget=Budget(total=12, decisions=1000, cost_per_outcome=1))
    assert agent.pull(200).count(80) > 140


@pytest.mark.parametrize("kind", KINDS)
def test_an_arm_that_has_always_been_free_is_served_once_a_total_is_used_up(kind):
    agent = make_agent(kind, budget=Budget(total=5))
    update(agent, [0, 1, 1], arm=list("ABC"), cost=[0, 3, 3])
    assert set(pull(agent, 20)) == {"A"}


def test_a_debt_does_not_cut_slates_short():
    agent = make_agent("plain", budget=Budget(average=1))
    update(agent, [1] * 30, arm=list("ABC") * 10, cost=[0, 3, 9] * 10)
    assert {frozenset(slate) for slate in agent.pull(20, top_k=2)} == {frozenset("AB")}


def test_doubt_about_outcomes_does_not_make_a_cheap_floor_an_error():
    """Draws of B's outcome are often below 0, so no price keeps it from being chosen."""
    arms = [ba.Arm(token, learner=ba.NormalRegressor(0.01, mu=1.0)) for token in "AB"]
    for average in np.arange(0.3, 0.5, 0.02):
        budget = Budget(average=average, cost={"B": 0.01}, cost_per_outcome={"B": 1})
        agent = ba.Agent(deepcopy(arms), random_seed=0, min_probability=0.1, budget=budget)
        assert len(agent.pull(300)) == 300


def test_a_budget_that_does_not_bind_has_no_price():
    agent = sure(budget=Budget(average=2, cost={"B": 1}))
    assert set(agent.pull(100)) == {"B"}
    assert (agent.budget_.price, agent.budget_.remaining) == (0, 100)
    assert "100 spent on 100 decisions" in repr(agent.summary())


@pytest.mark.parametrize("kind", KINDS)
def test_a_total_is_never_overspent_and_then_only_free_arms_are_served(kind):
    agent = sure(kind, Budget(total=25, cost={"B": 2}), min_probability=0.05)
    assert pull(agent, 100).count("B") == 12
    assert (agent.budget_.spent, agent.budget_.remaining) == (24, 1)
    with pytest.raises(BudgetSpent):
        pull(agent, available=["B"])
    agent.budget = Budget(total=26, cost={"B": 2})
    with pytest.raises(BudgetSpent):
        pull(agent, 2, available=["B"])
    assert pull(agent, available=["B"]) == ["B"]


def test_stock_lasts_and_goes_at_the_price_that_earns_most():
    rng, rates, stock = np.random.default_rng(0), {10: 0.5, 20: 0.2, 30: 0.1, 60: 0.01}, 500
    arms = [ba.Arm(price, lambda rate, price=price: price * rate) for price in rates]
    budget = Budget(total=stock, decisions=5000, cost_per_outcome=1)
    agent, revenue = ba.Agent(arms, ba.ThompsonSampling(), 0, budget=budget), 0
    for _ in range(48):
        prices = agent.pull(100)
        assert agent.budget_.remaining < stock - agent.budget_.spent
        agent.update(sold := rng.random(100) < [rates[price] for price in prices])
        revenue += sold @ prices
    assert agent.budget_.spent == pytest.approx(480, abs=12)
    assert revenue / agent.budget_.spent > 27


@pytest.mark.parametrize("kind", [ba.ContextualAgent, ba.SharedModelAgent])
def test_learned_costs_go_where_they_earn_most(kind, tmp_path):
    """The large model is a little better on easy prompts, and far better on hard ones."""
    rng = np.random.default_rng(0)
    agent = kind(["small", "large"], random_seed=0, budget=Budget(average=0.005))
    for _ in range(40):
        hard = rng.random(50) < 0.5
        X = [{"task": "proof" if each else "chat"} for each in hard]
        large = np.array(agent.pull(X)) == "large"
        quality = np.where(large, 0.9, np.where(hard, 0.3, 0.8)) + rng.normal(0, 0.1, 50)
        agent.update(X, quality, cost=np.where(large, 0.01, 0.001) * rng.uniform(0.5, 1.5, 50))
    assert agent.budget_.spent == pytest.approx(10, rel=0.02)
    agent.save(tmp_path / "agent")
    tasks = [{"task": "proof"}, {"task": "chat"}]
    table = ba.load(tmp_path / "agent").action_probabilities(tasks)
    assert table == pytest.approx(agent.action_probabilities(tasks))
    assert table[0, 1] > 0.6 > 0.3 > table[1, 1]


def test_slates_of_each_row_s_own_candidates_keep_to_a_budget():
    budget = Budget(average=0.5, cost={"gold": 1})
    agent = ba.SharedModelAgent(
        [], ba.ThompsonSampling(), None, ba.NormalRegressor(), 0, budget=budget
    )
    items = {"gold": [3], "silver": [2], "tin": [1], "lead": [0]}
    agent.update([[0]] * 4, [3, 2, 1, 0], 1e6, arm=list(items), candidates=items)
    lists = [items, {name: items[name] for name in ("lead", "gold", "tin")}] * 25
    for _ in range(20):
        decisions = agent.decide([[0]] * 50, top_k=2, candidates=lists)
    assert agent.budget_.spent == pytest.approx(500, rel=0.03)
    assert sum("gold" in each.tokens for each in decisions[1::2]) > sum(
        "gold" in each.tokens for each in decisions[::2]
    )


def test_workers_spend_adds_up():
    agent = make_agent("plain", budget=Budget(average=1))
    worker = agent.fresh()
    for each in (agent, worker):
        each.reward(each.decide()[0], 1, cost=0.75)
    agent.merge(worker)
    assert (agent.budget_.spent, agent.budget_.decisions, agent.budget_.remaining) == (1.5, 2, 0.5)


@pytest.mark.parametrize("cost", [None, -1, np.nan, [1, 2, 3]])
def test_a_missing_or_negative_cost_is_refused_and_nothing_is_learned(cost):
    agent = make_agent("plain", budget=Budget(average=1))
    agent.pull(2)
    with pytest.raises(ValueError, match="cost"):
        update(agent, [1, 1], cost=cost)
    assert agent.summary().observations.sum() == agent.budget_.spent == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": Budget(average=0.5, cost=1)}, "cheapest arm"),
        ({"budget": TENTH, "min_probability": 0.2}, "min_probability"),
        ({"budget": Budget(average=1, cost={"Z": 1})}, "no arm 'Z'"),
    ],
)
def test_a_budget_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        make_agent("plain", **options)


def test_the_even_share_yields_and_a_passed_horizon_spends_what_is_left():
    agent = teach(ba.Agent(["A", "B"], budget=Budget(average=0, cost={"B": 1})), [0.1, 0.9])
    assert "B" not in agent.pull(1000)
    agent.budget = Budget(total=5, decisions=10, cost={"B": 1})
    assert [agent.pull()[0] for _ in range(20)].count("B") == 5


def test_only_a_durable_agent_has_a_clock():
    with pytest.raises(ValueError, match="DurableAgent"):
        make_agent("plain", budget=Budget(total=1, until=datetime(2030, 1, 1), cost=1)).pull()


def test_a_simulation_plays_a_budget_and_plots_its_spend():
    agents = {
        "known": ba.Agent(["A", "B"], budget=Budget(total=50, cost=1)),
        "learned": ba.Agent(["A", "B"], budget=Budget(average=0.5)),
    }
    result = simulate(
        agents, BernoulliBandit([0.2, 0.8]), 400, costs={"B": 1, "A": 0}, random_seed=0
    )
    assert result.spend["known"][0, [9, -1]].tolist() == [10, 50]
    assert result.regret["known"][0, -1] >= 350 * 0.8
    assert result.spend["learned"][0, -1] == pytest.approx(200, rel=0.06)
    assert result.plot().axes[3].get_title() == "Spend"


@pytest.mark.parametrize("kind", [ba.ContextualAgent, ba.SharedModelAgent])
def test_a_dear_arm_s_costs_do_not_make_a_cheap_one_look_dear(kind):
    rng, prices = np.random.default_rng(0), np.array([0, 1, 5, 2000])
    agent = kind(range(4), random_seed=0, budget=Budget(average=0.1))
    for arm, price in enumerate(prices):
        X = rng.lognormal(size=(5, 1))
        agent.update(X, np.ones(5), arm=arm, cost=price * X[:, 0])
    assert np.mean(np.array(agent.pull(rng.lognormal(size=(200, 1)))) == 0) > 0.95
