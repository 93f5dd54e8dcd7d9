"""`AutoLearner` when a value, an arm or a segment is unlike the rest."""

import numpy as np
import pandas as pd
import pytest

import bayesarms as ba


@pytest.mark.parametrize(("old", "new"), [(["US", "UK"], "JP"), ([False], True)])
def test_a_value_that_comes_late_is_doubted_and_then_learned(old, new):
    rng = np.random.default_rng(0)
    arms = [ba.Arm(token, learner=ba.AutoLearner()) for token in "AB"]
    agent = ba.ContextualAgent(arms, ba.ThompsonSampling(), random_seed=0)

    def teach(values, rows, rates):
        X = pd.DataFrame({"value": rng.choice(values, rows), "age": rng.normal(40, 10, rows)})
        arm = rng.integers(2, size=rows)
        agent.update(X, rng.random(rows) < np.take(rates, arm), arm=np.take(["A", "B"], arm))
        return agent.summary(pd.DataFrame({"value": [new], "age": [40.0]}))

    teach(old, 1_500, [0.1, 0.05])
    assert teach(old, 20_000, [0.1, 0.05]).p_best[0] < 0.9
    assert teach([new], 1_000, [0.02, 0.2]).p_best[1] > 0.99


def test_a_late_arm_gets_its_own_noise_without_waiting_for_all_the_data_to_grow():
    arms = [ba.Arm(token, learner=ba.AutoLearner()) for token in range(9)]
    agent = ba.Agent(arms, ba.ThompsonSampling(), random_seed=0)
    agent.update_counts(list(range(9)), successes=[50] * 9, trials=5_000)
    agent.add_arm(ba.Arm(9, learner=ba.AutoLearner()))
    agent.update_counts([9], successes=20, trials=200)
    summary = agent.summary()
    assert summary.lower[-1] < 0.1 < summary.upper[-1]
    assert summary.upper[-1] - summary.lower[-1] > 0.06  # the binomial interval spans 0.083


def test_an_arm_that_stands_out_from_many_alike_is_not_drawn_to_them():
    arms = [ba.Arm(token, learner=ba.AutoLearner()) for token in range(10)]
    agent = ba.Agent(arms, ba.ThompsonSampling(), random_seed=0)
    agent.update_counts(list(range(10)), [50] * 9 + [20], [5_000] * 9 + [200])
    summary = agent.summary()
    assert summary.lower[-1] < 0.1 < summary.upper[-1]


def test_intervals_hold_in_a_segment_that_clicks_far_more_than_the_rest():
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        arms = [ba.Arm(token, learner=ba.AutoLearner()) for token in range(2)]
        agent, keen = ba.ContextualAgent(arms, ba.ThompsonSampling()), rng.random((4000, 1)) < 0.1
        clicks = rng.random(4000) < np.where(keen[:, 0], 0.25, 0.01)
        agent.update(keen, clicks, arm=rng.integers(2, size=4000))
        for arm in arms:
            lower, upper = (arm.learner.quantiles([[True]], level) for level in (0.025, 0.975))
            covered.append(lower < 0.25 < upper)
    assert np.mean(covered) > 0.87
