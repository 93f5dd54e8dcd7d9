"""A bare `pull()` takes a short way, which must choose as the long one does."""

import numpy as np
import pytest
from scipy import stats

from bayesarms import Agent, Arm, BetaBernoulli, EpsilonGreedy, ThompsonSampling
from tests.support import UNLIKELY, add_arm, assert_shares, frequencies, make_agent, tallies, teach


def singly(agent, times):
    return [agent.pull()[0] for _ in range(times)]


class GeneralThompson(ThompsonSampling):
    """An agent takes no shortcut for a subclass."""


@pytest.mark.parametrize("available", [None, [0, 2, 3]])
def test_one_seed_gives_the_same_run_either_way(available, monkeypatch):
    short = make_agent("plain", range(5))
    long = make_agent("plain", range(5), GeneralThompson())
    selecting, select = [], ThompsonSampling.select

    def record(policy, *arguments):
        selecting.append(type(policy))
        return select(policy, *arguments)

    monkeypatch.setattr(ThompsonSampling, "select", record)
    for y in np.random.default_rng(0).integers(0, 2, 200).tolist():
        assert short.pull(available=available) == long.pull(available=available)
        assert short.arm_to_update.action_token == long.arm_to_update.action_token
        short.update(y)
        long.update([y], [1])
    assert selecting.count(GeneralThompson) == 200
    assert selecting.count(ThompsonSampling) <= 1  # the shortcut starts after the first pull
    assert (tallies(short) == tallies(long)).all()


@pytest.mark.parametrize("arms", [4, 40])
@pytest.mark.parametrize("prior", [1.0, 0.3, 1e-3, 1e-9])
def test_single_pulls_are_distributed_as_a_batch_is(arms, prior):
    agent = make_agent("plain", range(arms), learner=lambda: BetaBernoulli(prior, prior))
    agent.update([1, 0, 0.5], [2, 1, 3], arm=[0, 1, arms - 1])
    table = np.array(
        [frequencies(c, range(arms)) for c in (singly(agent, 2500), agent.pull(20_000))]
    )
    assert stats.chi2_contingency(table[:, table.sum(axis=0) > 0]).pvalue > UNLIKELY


@pytest.mark.parametrize("arms", [3, 20])
def test_draws_that_all_round_to_zero_tie_at_random(arms):
    agent = make_agent("plain", range(arms), learner=lambda: BetaBernoulli(1e-9, 1))
    assert_shares(singly(agent, 1000), range(arms), np.ones(arms))


def test_it_sees_every_change_to_the_agent():
    agent = teach(make_agent("plain"), [0.1, 0.5, 0.3], times=10**4)
    assert singly(agent, 3) == ["B"] * 3
    agent.arm("A").learner.partial_fit([[1]], 1, 10**5)
    assert singly(agent, 3) == ["A"] * 3
    agent.arm("C").learner.set_params(alpha=1e7)
    assert singly(agent, 3) == ["C"] * 3
    agent.remove_arm("C")
    assert singly(agent, 3) == ["A"] * 3
    agent.min_probability = 0.25
    assert_shares(singly(agent, 400), "AB", [3, 1])
    agent.min_probability, agent.policy = 0, EpsilonGreedy(1)
    assert_shares(singly(agent, 400), "AB", [1, 1])
    agent.policy = ThompsonSampling()
    agent.decay(decay_rate=0)
    add_arm(agent, "D")
    assert_shares(singly(agent, 400), "ABD", [1, 1, 1])


def test_it_applies_reward_functions():
    arms = [Arm("A", learner=BetaBernoulli()), Arm("B", lambda rate: 9 * rate, BetaBernoulli())]
    assert singly(teach(Agent(arms, ThompsonSampling(), 0), [0.9, 0.3]), 5) == ["B"] * 5
