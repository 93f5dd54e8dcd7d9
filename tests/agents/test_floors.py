"""A floor for each arm."""

import numpy as np
import pandas as pd
import pytest

from bayesarms import (
    Agent,
    Arm,
    ArmFeatures,
    BetaBernoulli,
    EpsilonGreedy,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
    load,
)
from bayesarms.simulation import BernoulliBandit, simulate
from tests.support import KINDS, make_agent, pull, teach


def sure(floors, policy=ThompsonSampling):
    """An agent that is sure of the order C, B, A."""
    arms = [Arm(t, learner=BetaBernoulli(1e5 * i, 1e5)) for i, t in enumerate("ABC", 1)]
    return Agent(arms, policy(), 0, min_probability=floors)


@pytest.mark.parametrize("floors", [{"A": 0.2, "C": 0.1}, pd.Series({"C": 0.1, "A": 0.2})])
def test_floors_are_mixed_with_the_policy(floors):
    assert sure(floors).action_probabilities()[0] == pytest.approx([0.2, 0, 0.8])


@pytest.mark.parametrize("kind", KINDS)
def test_every_agent_serves_the_floor(kind):
    agent = teach(make_agent(kind, range(3), min_probability={0: 0.3}), [0, 0, 1], times=200)
    assert pull(agent, 3000).count(0) / 3000 == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("policy", [ThompsonSampling, EpsilonGreedy])
def test_slates_under_masks_are_served_with_the_probabilities_logged(policy):
    agent = sure({"A": 0.4, "B": 0.1}, policy)
    masks = np.tile(np.array([[1, 1, 1], [0, 1, 1], [1, 0, 1], [0, 0, 1]], bool), (3000, 1))
    decisions = agent.decide(len(masks), top_k=2, available=masks)
    expected = agent.action_probabilities(4, top_k=2, available=masks[:4])
    for row in range(3):
        for slot in range(2):
            served = np.array(["ABC".index(d.tokens[slot]) for d in decisions[row::4]])
            logged = [d.probabilities[slot] for d in decisions[row::4]]
            share = np.bincount(served, minlength=3) / 3000
            assert share == pytest.approx(expected[row, slot], abs=0.03)
            assert logged == pytest.approx(expected[row, slot, served], abs=0.03)


def test_a_floor_waits_for_its_arm_and_is_saved(tmp_path):
    agent = sure({"A": 0.2, "B": 0.1})
    arm = agent.arm("A")
    agent.remove_arm("A")
    assert agent.action_probabilities()[0] == pytest.approx([0.1, 0.9])
    agent.save(tmp_path / "agent")
    assert load(tmp_path / "agent").min_probability == {"B": 0.1}
    agent.add_arm(arm)
    assert agent.fresh().min_probability == {"A": 0.2, "B": 0.1}


def test_simulations_keep_to_floors():
    arms = [Arm(i, learner=BetaBernoulli()) for i in range(2)]
    agent = Agent(arms, ThompsonSampling(), min_probability={0: 0.4})
    result = simulate({"Agent": agent}, BernoulliBandit([0.0, 1.0]), 300, 20, random_seed=0)
    assert np.mean(result.regret["Agent"][:, -1]) == pytest.approx(120, abs=10)


@pytest.mark.parametrize(
    ("floors", "message"),
    [({"a": 0.1}, "no arm 'a'"), ({"A": 0.6, "B": 0.6}, "more than 1"), ({"A": -1}, "number")],
)
def test_bad_floors_change_nothing(floors, message):
    agent = sure(0.1)
    with pytest.raises(ValueError, match=message):
        agent.min_probability = floors
    assert agent.min_probability == 0.1


def test_the_floor_of_a_removed_arm_is_saved(tmp_path):
    agent = sure({"A": 0.4})
    removed = agent.arm("A")
    agent.remove_arm("A")
    agent.save(tmp_path / "agent")
    loaded = load(tmp_path / "agent")
    loaded.add_arm(removed)
    assert loaded.action_probabilities()[0] == pytest.approx([0, 0.6, 0.4])


def shop(floor):
    """An agent with no arms, which is sure that an item with a higher feature is better."""
    agent = SharedModelAgent(
        [], ThompsonSampling(), ArmFeatures(), NormalRegressor(), 0, min_probability=floor
    )
    items = {"low": [-1], "high": [1]}
    agent.update([[0], [0]], [-1, 1], 1e6, arm=list(items), candidates=items)
    return agent


def test_a_candidate_can_have_a_floor():
    table = shop({"A": 0.4}).action_probabilities([[0]], candidates={"A": [0], "B": [1]})
    assert table[0] == pytest.approx([0.4, 0.6])


@pytest.mark.parametrize(("items", "floor", "least"), [(10, 0.05, 0.05), (50, 0.02, 0.004)])
def test_floors_among_many_candidates_take_at_most_a_fifth(items, floor, least):
    candidates = {f"item {i}": [i] for i in range(items)}
    (table,) = shop(floor).action_probabilities([[0]], candidates=candidates)
    assert table[:-1] == pytest.approx(least)
