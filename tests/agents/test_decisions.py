"""`decide`, `reward` and `action_probabilities`, on every agent and under every policy."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

from bayesarms import (
    EXP3A,
    Agent,
    Arm,
    EpsilonGreedy,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
)
from tests import support
from tests.support import KINDS, UNLIKELY, assert_shares, make_agent, tallies, teach


def cheap(make):
    """The policy on few draws, which also makes its choices more varied."""
    policy = make()
    if getattr(policy, "samples", None):
        policy.samples = 4
    return policy


POLICIES = support.POLICIES | {"own": support.OwnPolicy}
MASKS = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [0, 0, 1, 0]], dtype=bool)
every_kind = pytest.mark.parametrize("kind", KINDS)
every_policy = pytest.mark.parametrize("policy", POLICIES)


def taught(kind, policy, **options):
    agent = teach(make_agent(kind, range(4), **options), [0.3, 0.4, 0.5, 0.5], times=10)
    agent.policy = cheap(POLICIES[policy])
    return agent


def rows(agent, n):
    return n if isinstance(agent, Agent) else np.ones((n, 1))


def assert_mean(values, expected):
    bound = stats.norm.isf(UNLIKELY / 2) * np.std(values) / np.sqrt(len(values))
    assert abs(np.mean(values) - expected) <= bound + 1e-9


@every_kind
@every_policy
def test_choices_and_logged_chances_follow_action_probabilities(kind, policy):
    agent = taught(kind, policy)
    (chances,) = agent.action_probabilities(rows(agent, 1))
    decisions = agent.decide(rows(agent, 3000 if kind == "plain" else 100))
    assert chances.sum() == pytest.approx(1)
    assert_shares([d.token for d in decisions], range(4), chances + 1e-4)
    assert_shares(agent.pull(rows(agent, 5000)), range(4), chances + 1e-4)
    logged = np.array([d.probability for d in decisions])
    assert ((logged > 0) & (logged <= 1)).all()
    np.testing.assert_allclose(logged, chances[[d.token for d in decisions]], atol=0.09)


@every_kind
@every_policy
def test_slates_with_masks_and_a_floor_give_unbiased_weights(kind, policy):
    """In each slot, an arm's inverse chances add up to the rows in which it was available."""
    agent, n = taught(kind, policy, min_probability=0.1), 3000 if kind == "plain" else 150
    available = np.tile(MASKS, (n // 3, 1))
    decisions = agent.decide(rows(agent, n), top_k=2, available=available)
    chances = agent.action_probabilities(rows(agent, 3), top_k=2, available=MASKS)
    assert chances.shape == (3, 2, 4)
    np.testing.assert_allclose(chances.sum(axis=2), [[1, 1], [1, 1], [1, 0]])
    assert not (chances * ~MASKS[:, None]).any()
    assert (chances[:2] >= 0.1 * MASKS[:2, None] - 1e-12).all()

    weights = np.zeros((n, 2, 4))
    for row, d in enumerate(decisions):
        assert len(set(d.tokens)) == len(d.probabilities) == min(2, available[row].sum())
        weights[row, range(len(d.tokens)), d.tokens] = np.reciprocal(d.probabilities)
    assert weights.max() <= 10 + 1e-9
    np.testing.assert_allclose(weights[2::3], np.broadcast_to(chances[2], (n // 3, 2, 4)))
    for mask, slot in np.ndindex(2, 2):
        served = [d.tokens[slot] for d in decisions[mask::3]]
        assert_shares(served, range(4), chances[mask, slot])
        assert_mean(weights[mask::3, slot] @ [1, 2, 3, 4], MASKS[mask] @ [1, 2, 3, 4])


@every_kind
def test_weights_are_unbiased_while_the_agent_learns(kind):
    agent, rng = make_agent(kind, range(3), min_probability=0.05), np.random.default_rng(0)
    rates, terms = np.array([0.2, 0.5, 0.8]), []
    for _ in range(20):
        for d in agent.decide(rows(agent, 20)):
            agent.reward(d, click := rng.random() < rates[d.token])
            terms.append(click / d.probability / 3)
    assert_mean(terms, rates.mean())


def test_a_rare_arm_is_logged_at_its_share_of_the_runs_and_a_floor_bounds_it():
    arms = [Arm(i, learner=NormalRegressor(mu=mu)) for i, mu in enumerate([0.0, 4.4])]
    agent = Agent(arms, ThompsonSampling(), 0)
    chance = stats.norm.sf(4.4 / np.sqrt(2))  # about one in a thousand
    decisions = [d for _ in range(40) for d in agent.decide(1000)]
    assert_shares([d.token for d in decisions], range(2), [chance, 1 - chance])
    assert min(d.probability for d in decisions) == pytest.approx(1 / 1000)
    agent.min_probability = 0.01
    assert min(d.probability for d in agent.decide(5000)) >= 0.01


def test_closed_forms_are_exact():
    agent = teach(make_agent("plain"), [0.2, 0.8, 0.8], times=8)
    agent.policy = EpsilonGreedy(0.3)
    np.testing.assert_allclose(agent.action_probabilities(), [[0.1, 0.45, 0.45]])
    np.testing.assert_allclose(agent.action_probabilities(available=["A", "B"]), [[0.15, 0.85, 0]])
    np.testing.assert_allclose(agent.action_probabilities(top_k=3)[0, 2], [0.8, 0.1, 0.1])
    agent.policy = EXP3A(gamma=0.3, eta=2.0)
    weights = np.exp(2 * np.array([2.6, 7.4, 7.4]) / 10)
    expected = dict(zip("ABC", 0.7 * weights / weights.sum() + 0.1, strict=True))
    for d in agent.decide(20):
        assert d.probability == pytest.approx(expected[d.token])


@pytest.mark.parametrize("kind", KINDS[1:])
def test_each_row_has_the_chances_of_its_own_context(kind):
    agent = make_agent(kind, "AB")
    agent.update([[1.0], [-1.0]] * 2, [0.4, -0.4, -0.4, 0.4], sample_weight=3, arm=list("AABB"))
    X = np.tile([[1.0], [-1.0]], (50, 1))
    first = np.array([np.mean(np.array(agent.pull(X[[i] * 20_000])) == "A") for i in (0, 1)])
    assert first[0] > 0.8 > 0.2 > first[1]
    np.testing.assert_allclose(agent.action_probabilities(X)[:, 0], np.tile(first, 50), atol=0.02)
    for d, chance in zip(agent.decide(X), np.tile(first, 50), strict=True):
        assert d.probability == pytest.approx(chance if d.token == "A" else 1 - chance, abs=0.05)


@every_kind
def test_asking_for_probabilities_changes_nothing(kind):
    agent = taught(kind, "ThompsonSampling")
    state, X = agent.rng.bit_generator.state, rows(agent, 2)
    np.testing.assert_array_equal(agent.action_probabilities(X), agent.action_probabilities(X))
    assert agent.rng.bit_generator.state == state
    assert agent.decide(rows(agent, 0)) == []
    assert agent.action_probabilities(rows(agent, 0), top_k=2).shape == (0, 2, 4)


@every_kind
def test_late_rewards_in_any_order_equal_one_update(kind):
    agent, twin, rng = make_agent(kind), make_agent(kind), np.random.default_rng(0)
    X, y = rng.normal(size=(30, 1)), rng.integers(2, size=(30, 2))
    decisions = agent.decide(30 if kind == "plain" else X, top_k=2)
    for row in rng.permutation(30):
        support.pull(agent)
        agent.reward(pickle.loads(pickle.dumps(decisions[row])), y[row])
    contexts = () if kind == "plain" else (X.repeat(2, axis=0),)
    twin.update(*contexts, y.ravel(), arm=[token for d in decisions for token in d.tokens])
    support.assert_same_beliefs(support.beliefs(agent), support.beliefs(twin))


def test_a_late_reward_is_weighted_by_its_chance_at_the_decision():
    agent = make_agent("plain", "AB", EXP3A(eta=5.0, ix_gamma=0.0))
    (decision,) = agent.decide()
    agent.update([1] * 1000, arm="B" if decision.token == "A" else "A")
    agent.reward(decision, 1)
    assert agent.arm(decision.token).learner.alpha_ == pytest.approx(1 + 1 / 0.5)


@pytest.mark.parametrize(
    "form",
    [np.array, np.ndarray.tolist, sparse.csr_array, pd.DataFrame, pl.DataFrame],
    ids=["array", "list", "sparse", "pandas", "polars"],
)
def test_a_decision_keeps_its_own_row(form):
    agent, X = make_agent("contextual", "A"), np.array([[1.0, 0.0], [0.0, 2.0]])
    given = form(X.copy())
    decision = agent.decide(given)[1]
    if form is np.array:
        given[:] = 7
    elif form is pd.DataFrame:
        given.iloc[:] = 7
    agent.reward(decision, 1)
    np.testing.assert_allclose(agent.arm("A").learner.coef_, support.ridge(X[1:], [1])[0])


def test_a_decision_copies_a_context_that_is_an_object():
    def features(X, tokens):
        return [[user["age"]] for user in X]

    agent = SharedModelAgent([Arm("A")], ThompsonSampling(), features, NormalRegressor(1.0))
    (decision,) = agent.decide([user := {"age": 1.0}])
    user["age"] = 99.0
    agent.reward(decision, 1)
    np.testing.assert_allclose(agent.learner.coef_, [0.5])
    with pytest.raises(dataclasses.FrozenInstanceError):
        decision.tokens = ("B",)


@every_kind
def test_a_refused_reward_changes_nothing(kind):
    agent = make_agent(kind)
    (decision,) = decisions = agent.decide(rows(agent, 1), top_k=2)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        agent.reward(decision, 1)
    with pytest.raises(ValueError, match="nan"):
        agent.reward(decision, [1, np.nan])
    with pytest.raises(TypeError, match="one Decision"):
        agent.reward(decisions, [1, 0])
    if kind != "shared":  # which can still learn from an item that is gone
        agent.remove_arm(decision.tokens[1])
        with pytest.raises(KeyError, match=repr(decision.tokens[1])):
            agent.reward(decision, [1, 0])
    assert not tallies(agent).any()


@pytest.mark.parametrize("token", [None, ("a", 1), 0, False, ""])
def test_any_token_comes_back_as_it_was(token):
    agent = make_agent("plain", [token, "other"])
    (decision,) = agent.decide(available=[token])
    assert (decision.token, decision.probability, decision.context) == (token, 1, None)
    agent.reward(decision, True)
    np.testing.assert_array_equal(tallies(agent), [[1, 1], [0, 0]])
