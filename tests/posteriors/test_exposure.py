"""Fitted group factors, against closed forms and a general optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from bayesarms.posteriors import exposure

both = pytest.mark.parametrize("bounded", [True, False])


def adjusted(counts, bounded):
    return exposure.adjusted(exposure.fit(counts, bounded), counts[..., 1].sum(axis=0))


def simulated(rng, rates, factors, size=2000):
    trials = rng.multinomial(size, rng.dirichlet(np.ones(len(rates)), len(factors))).T
    return np.stack([rng.binomial(trials, np.outer(rates, factors)), trials], axis=-1) * 1.0


@both
def test_one_group_changes_nothing(bounded):
    counts = np.array([[30, 1000], [0, 50], [0, 0], [7, 7.0]])
    assert adjusted(counts[:, None], bounded) == pytest.approx(counts, abs=1e-9)


@both
@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_the_fit_is_the_posterior_mode(bounded, shape):
    rng = np.random.default_rng(0)
    counts = simulated(rng, rng.uniform(0.1, 0.5, shape[0]), rng.uniform(0.2, 1, shape[1]), 100)
    events, trials = counts[..., 0], counts[..., 1]
    overall = (events.sum() + 0.5) / ((trials - bounded * events).sum() + 0.5)

    def loss(effects):
        arms, groups = np.split(effects, [shape[0]])
        x = np.log(overall) + arms[:, None] + groups
        prior = exposure.ARM_PRECISION * arms @ arms + exposure.GROUP_PRECISION * groups @ groups
        return (
            trials * (np.logaddexp(0, x) if bounded else np.exp(x)) - events * x
        ).sum() + prior / 2

    best = minimize(loss, np.zeros(sum(shape))).x[shape[0] :]
    assert exposure.fit(counts, bounded).effects == pytest.approx(best, abs=1e-3)


def test_two_arms_differ_with_the_variance_of_the_stratified_estimate():
    counts = np.array([[[900, 3e4], [50, 1e3]], [[30, 1e3], [2000, 4e4]]])
    trials, pooled = counts[..., 1], counts[..., 0].sum(axis=0)
    information = (pooled * trials.prod(axis=0) / trials.sum(axis=0) ** 2).sum()
    events, size = adjusted(counts, False).T
    assert events[0] / size[0] == pytest.approx(events[1] / size[1], rel=0.01)
    assert (1 / events).sum() == pytest.approx(1 / information, rel=0.05)


@both
def test_arms_that_never_met_cannot_be_told_apart(bounded):
    counts = np.array([[[3000, 1e5], [0, 0]], [[0, 0], [4000, 1e5]]])
    assert adjusted(counts, bounded)[:, 0].min() < 1


def test_rates_near_one_stay_below_it_and_in_order():
    trials = np.array([[9e4, 1e3], [1e4, 1e5]])
    rates = expit(np.array([[0.5], [0]]) + np.array([2, 6]))
    events, size = adjusted(np.stack([trials * rates, trials], axis=-1), True).T
    assert events / size == pytest.approx(rates @ trials.sum(axis=0) / trials.sum(), abs=1e-3)


@both
@pytest.mark.parametrize("scale", [0, 1e-200, 1e-6, 1, 1e12, 1e50])
def test_extreme_counts_give_possible_ones(bounded, scale):
    rng = np.random.default_rng(0)
    for _ in range(20):
        trials = rng.choice([0, 1, 1000], (3, 4)) * scale
        events = trials * rng.choice([0, 0.01, 1 if bounded else 1e6], (3, 4))
        counts = np.stack([events, trials], axis=-1)
        result = exposure.adjusted(exposure.fit(counts, bounded), np.ones(4))
        assert np.isfinite(result).all()
        assert (result >= 0).all()
        assert not bounded or (result[:, 0] <= result[:, 1]).all()
