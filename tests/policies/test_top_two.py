"""Top-two sampling against its closed form."""

import numpy as np
import pytest

from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling, TopTwoThompson


def arms(*wins):
    return [Arm(i, learner=BetaBernoulli(each, 100 - each)) for i, each in enumerate(wins)]


@pytest.mark.parametrize("leads", [0.5, 0.2])
def test_the_split_is_that_of_resampling_until_another_arm_wins(leads):
    best = Agent(arms(50, 47, 44, 40), ThompsonSampling()).summary().p_best
    odds = best / (1 - best)
    expected = best * (leads + (1 - leads) * (odds.sum() - odds))
    agent = Agent(arms(50, 47, 44, 40), TopTwoThompson(leads))
    assert agent.action_probabilities()[0] == pytest.approx(expected, abs=0.01)


def test_a_sure_leader_shares_with_the_arm_that_might_beat_it_not_the_second_mean():
    sure = [Arm(rate, learner=BetaBernoulli(1e6 * rate, 1e6 * (1 - rate))) for rate in (0.6, 0.5)]
    agent = Agent([*sure, Arm("vague", learner=BetaBernoulli(48, 52))], TopTwoThompson(), 0)
    assert agent.action_probabilities()[0] == pytest.approx([0.5, 0, 0.5], abs=0.02)


def test_a_slate_has_both_of_the_two_and_one_arm_needs_no_challenger():
    agent = Agent(arms(90, 60, 10), TopTwoThompson(), 0)
    assert (np.sort(agent.pull(50, top_k=2)) == [0, 1]).all()
    assert agent.pull(20, available=[2]) == [2] * 20
