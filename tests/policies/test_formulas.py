"""The policies that read posterior draws, held to their formulas on the draws that they got."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from bayesarms import ThompsonSampling, ThompsonUCB, UpperConfidenceBound
from tests.support import make_agent

WINS, TRIALS = np.array([450, 30, 2, 0, 110]), np.array([1000, 80, 9, 3, 260])
POSTERIORS = stats.beta(1 + WINS[:, None], 1 + (TRIALS - WINS)[:, None])


class Recorder:
    """Keeps the samples that it hands on to a policy."""

    def __init__(self, policy):
        self.policy, self.samples_needed, self.samples = policy, policy.samples_needed, []

    def select(self, samples, arms, rng, top_k=None):
        self.samples.append(samples.copy())
        return self.policy.select(samples, arms, rng, top_k)


def slates_and_samples(policy, rows=400):
    agent = make_agent("plain", range(5), Recorder(policy))
    agent.update_counts(range(5), WINS, TRIALS)
    slates = agent.pull(rows, top_k=5)
    return np.array(slates), np.concatenate(agent.policy.samples, axis=1)


def ranking(scores):
    return np.argsort(-scores, axis=0).T


def thompson_ucb_scores(samples, widening):
    shortfall = samples.max(axis=0).mean(axis=1) - POSTERIORS.mean()
    behind = np.log((TRIALS.max() + 1) / (TRIALS + 1))[:, None]
    return -shortfall / (POSTERIORS.std() * (1 + widening * behind))


def test_thompson_sampling_ranks_by_its_one_draw():
    slates, samples = slates_and_samples(ThompsonSampling())
    assert_array_equal(slates, ranking(samples[:, :, 0]))


@pytest.mark.parametrize("size", [1, 4, 32])
def test_thompson_ucb_ranks_by_the_shortfall_in_widened_deviations(size):
    slates, samples = slates_and_samples(ThompsonUCB(size))
    assert samples.shape == (5, 400, size)
    assert_array_equal(slates, ranking(thompson_ucb_scores(samples, widening=0.3)))
    for other in (0, 0.25, 0.35):  # the problem can tell the constant from its neighbours
        assert (slates != ranking(thompson_ucb_scores(samples, other))).any()


@pytest.mark.parametrize("alpha", [0.3, 0.68, 0.99])
def test_monte_carlo_ucb_ranks_by_the_quantile_of_its_draws(alpha):
    slates, samples = slates_and_samples(UpperConfidenceBound(alpha, samples=7))
    assert_array_equal(slates, ranking(np.quantile(samples, alpha, axis=2)))
