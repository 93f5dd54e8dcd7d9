"""What every built-in policy promises, called directly and through an agent."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesarms import Agent, Arm, BetaBernoulli, ContextualAgent, NormalRegressor, ThompsonSampling
from tests.support import (
    KINDS,
    LEARNERS,
    POLICIES,
    UNLIKELY,
    Delegate,
    OwnLearner,
    assert_shares,
    frequencies,
    make_agent,
    make_arm,
    peak_bytes,
    pull,
    tallies,
    teach,
    update,
)

pytestmark = pytest.mark.parametrize("make", POLICIES.values(), ids=POLICIES)
kinds = pytest.mark.parametrize("kind", KINDS)


def quick(make):
    """The policy with fewer Monte Carlo draws."""
    policy = make()
    if getattr(policy, "samples", None):
        policy.samples = 32
    return policy


def decisive(make):
    policy = quick(make)
    if hasattr(policy, "eta"):
        policy.eta, policy.ix_gamma = 100.0, 1.0
    if hasattr(policy, "leader_probability"):
        policy.leader_probability = 1.0
    return policy


def plain_list(policy, rates, rows):
    """Samples and arms as a caller with no agent would have them."""
    learners = [BetaBernoulli(random_state=0).fit([[1]], [rate], 1000) for rate in rates]
    size = max(policy.samples_needed, 1)
    samples = np.array([learner.sample(np.ones((rows, 1)), size).T for learner in learners])
    arms = [Arm(token, learner=learner) for token, learner in enumerate(learners)]
    return samples[:, :, : policy.samples_needed], arms


def test_called_directly_it_ranks_the_arms_that_it_is_given(make):
    policy, rng = decisive(make), np.random.default_rng(0)
    samples, arms = plain_list(policy, [0.1, 0.9, 0.5], rows=100)
    if not policy.samples_needed:
        with pytest.raises(ValueError, match="at least one draw"):
            policy.select(samples, arms, rng)
        samples = np.tile([[[0.1]], [[0.9]], [[0.5]]], (1, 100, 1))
    given = samples.copy()
    chosen, slates = (policy.select(samples, arms, rng, top_k=k) for k in (None, 5))
    assert len(chosen) == len(slates) == 100
    assert chosen.count(arms[1]) > 80
    assert slates.count([arms[1], arms[2], arms[0]]) > 80
    assert np.array_equal(samples, given)


def test_called_directly_it_follows_the_samples_of_arms_with_no_learners(make):
    rng, arms = np.random.default_rng(0), [Arm("A"), Arm("B")]
    samples = rng.normal(0, 0.01, (2, 100, 8))
    samples[0, :50] += 1
    samples[1, 50:] += 1
    chosen = decisive(make).select(samples, arms, rng)
    assert chosen[:50].count(arms[0]) > 40
    assert chosen[50:].count(arms[1]) > 40


def test_called_directly_it_breaks_ties_at_random(make):
    arms = [Arm(token) for token in "ABC"]
    chosen = make().select(np.ones((3, 900, 4)), arms, np.random.default_rng(0))
    assert_shares(chosen, arms, [1, 1, 1])


def test_called_directly_it_refuses_bad_input(make):
    rng, arms, samples = np.random.default_rng(0), [Arm("A"), Arm("B")], np.ones((2, 1, 4))
    with pytest.raises(ValueError, match="top_k"):
        make().select(samples, arms, rng, top_k=0)
    with pytest.raises(ValueError, match="shape"):
        make().select(samples[:1], arms, rng)
    samples[1, 0, 0] = np.nan
    with pytest.raises(ValueError, match="'B'"):
        make().select(samples, arms, rng)


def test_fresh_arms_share_single_pulls_evenly(make):
    agent = make_agent("plain", policy=quick(make))
    assert_shares([agent.pull()[0] for _ in range(600)], "ABC", [1, 1, 1])


@kinds
def test_fresh_arms_share_a_batch_evenly_in_every_slot(make, kind):
    agent = make_agent(kind, policy=quick(make))
    assert_shares(pull(agent, 3000), "ABC", [1, 1, 1])
    slates = ["".join(slate) for slate in pull(agent, 1200, top_k=2)]
    assert_shares(slates, ["AB", "AC", "BA", "BC", "CA", "CB"], np.ones(6))


@pytest.mark.parametrize("learner", [*LEARNERS.values(), OwnLearner], ids=[*LEARNERS, "own"])
def test_it_finds_the_best_arm_with_every_agent_and_learner(make, learner):
    shareable = hasattr(learner(), "fit_intercept")
    for kind in KINDS if shareable else KINDS[:2]:
        agent = make_agent(kind, policy=decisive(make), learner=learner)
        assert len(pull(agent, 2)) == 2
        assert pull(teach(agent, [0.2, 0.8, 0.4]), 50).count("B") > 38


def test_it_finds_the_best_arm_among_mixed_learners(make):
    learners = [*(learner() for learner in LEARNERS.values()), OwnLearner()]
    agent = Agent([make_arm(*pair) for pair in enumerate(learners)], decisive(make), 0)
    teach(agent, np.where(np.arange(len(learners)) == 2, 0.9, 0.3))
    assert agent.pull(50).count(2) > 36


@kinds
def test_it_learns_from_its_own_pulls(make, kind):
    agent, rng = make_agent(kind, policy=decisive(make)), np.random.default_rng(0)
    teach(agent, [0.5] * 3, times=10)
    for _ in range(15):
        update(agent, [rng.random() < (0.9 if t == "C" else 0.1) for t in pull(agent, 20)])
    counts = tallies(agent)[:, 0]
    assert counts.sum() == pytest.approx(330)
    assert counts.argmax() == 2


@settings(max_examples=12)
@given(
    st.sampled_from(KINDS),
    st.lists(st.lists(st.booleans(), min_size=4, max_size=4).filter(any), min_size=1, max_size=5),
    st.integers(1, 5),
    st.sampled_from([0, 0.2]),
    st.booleans(),
)
def test_slates_are_distinct_available_and_as_long_as_can_be(make, kind, mask, k, floor, wrapped):
    policy = Delegate(quick(make)) if wrapped else quick(make)
    agent = teach(make_agent(kind, range(4), policy, min_probability=floor), [0.5] * 4, 2)
    slates = pull(agent, len(mask), top_k=k, available=mask)
    for slate, flags in zip(slates, mask, strict=True):
        assert len(set(slate)) == len(slate) == min(k, sum(flags))
        assert all(flags[token] for token in slate)


@kinds
def test_slates_are_ranked_among_the_arms_in_stock(make, kind):
    agent = teach(make_agent(kind, "ABCD", decisive(make)), [0.1, 0.7, 0.4, 0.95])
    slates = pull(agent, 200, top_k=3, available={"A", "B", "C"})
    assert not any("D" in slate for slate in slates)
    assert slates.count(["B", "C", "A"]) > 160


@kinds
def test_min_probability_is_a_floor(make, kind):
    agent = teach(make_agent(kind, "ABCD", decisive(make), min_probability=0.1), [0, 1, 0, 0])
    assert_shares(pull(agent, 2000, available=["A", "B", "C"]), "ABCD", [0.1, 0.8, 0.1, 0])


def test_it_goes_by_the_value_of_outcomes(make):
    arms = [Arm(p, lambda rate, p=p: p * rate, BetaBernoulli()) for p in (1, 5)]
    assert teach(Agent(arms, decisive(make), 0), [0.9, 0.5]).pull(100).count(5) > 80


def test_a_reward_function_that_gives_nan_names_its_arm(make):
    arms = [Arm("good", None, BetaBernoulli()), Arm("bad", lambda r: r * np.nan, BetaBernoulli())]
    agent = teach(Agent(arms, ThompsonSampling()), [0.5, 0.5])
    agent.policy = make()
    with pytest.raises(ValueError, match="'bad'"):
        agent.pull()


def test_each_row_gets_its_own_reward_function_context(make):
    arms = [
        Arm(i, lambda mean, X, i=i: mean * X[:, i], NormalRegressor(alpha=1e6, mu=1.0))
        for i in (0, 1)
    ]
    best = np.random.default_rng(0).integers(0, 2, 1500)  # enough rows to be taken in pieces
    agent = ContextualAgent(arms, decisive(make), 0)
    agent.update(np.eye(2), [1, 1], arm=[0, 1])
    assert np.mean(agent.pull(np.eye(2)[best]) == best) > 0.9


@kinds
@pytest.mark.parametrize("top_k", [None, 2])
def test_an_agent_chooses_as_the_public_select_does(make, kind, top_k):
    agent = teach(make_agent(kind, "ABCD"), [0.4, 0.6, 0.6, 0.8], times=5)
    mask = np.tile([[True, True, True, True], [True, True, True, False]], (750, 1))
    outcomes = []
    for agent.policy in (quick(make), Delegate(quick(make))):
        choices = pull(agent, len(mask), top_k=top_k, available=mask)
        outcomes.append([(row % 2, *choice) for row, choice in enumerate(choices)])
    cells = sorted({*outcomes[0], *outcomes[1]})
    table = [frequencies(outcome, cells) for outcome in outcomes]
    assert stats.chi2_contingency(table).pvalue > UNLIKELY


def test_many_rows_take_bounded_memory(make):
    agent = make_agent("plain", policy=make(), learner=NormalRegressor)
    assert peak_bytes(lambda: agent.pull(1000)) < 8e6  # 1,000 draws for each would take 24 MB


def test_copies_choose_alike(make):
    policy = quick(make)
    twins = [policy, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))]
    first, *others = (make_agent("plain", policy=twin).pull(30) for twin in twins)
    assert others == [first, first]
    assert repr(policy).startswith(f"{type(policy).__name__}(")
