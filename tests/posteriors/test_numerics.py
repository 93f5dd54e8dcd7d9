"""Regressions on data that loses digits."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesarms import (
    Arm,
    BetaBernoulli,
    ContextualAgent,
    NormalInverseGammaRegressor,
    NormalRegressor,
    ThompsonSampling,
)
from tests.support import LEARNERS, REGRESSORS, beliefs, make_agent


def exact_ridge(X, y, probes):
    """The mean and deviation at each probe, in rational arithmetic, for whole-number data."""
    table = np.column_stack([X, y]).astype(np.int64).astype(object)
    probes, d = probes.astype(np.int64).astype(object), X.shape[1]
    system = np.hstack([table[:, :d].T @ table, probes.T]) * Fraction(1)
    system[range(d), range(d)] += 1
    for i in range(d):
        system[i] = system[i] / system[i, i]
        for j in set(range(d)) - {i}:
            system[j] = system[j] - system[j, i] * system[i]
    variance = (probes.T * system[:, d + 1 :]).sum(axis=0)
    return (probes @ system[:, d]).astype(float), np.sqrt(variance.astype(float))


def rank_one_errors(steps, arms):
    """The worst errors of the mean and of the deviation, as shares of the true deviation."""
    rng = np.random.default_rng(0)
    small, large = rng.integers(-3, 4, (2, steps)), rng.integers(-(10**8), 10**8, steps)
    columns = [np.ones(steps), small[0], large, large, large + small[1], 10**6 + small[0]]
    X = np.column_stack(columns).astype(float)
    y = np.round(X @ [5, 2, 1e-6, 1e-6, -1e-6, 1e-5] + 3 * rng.normal(size=steps))
    agent = ContextualAgent(
        [Arm(t, learner=NormalRegressor(1.0)) for t in arms], ThompsonSampling(), adapt=False
    )
    for i in range(steps):
        agent.update(X[i : i + 1], y[i], arm="A")
    probes = np.vstack([X[:10], np.eye(6)])
    (mean, deviation), got = exact_ridge(X, y, probes), beliefs(agent, probes)
    errors = np.abs([got.means[0] - mean, got.deviations[0] - deviation]) / deviation
    return errors.max(axis=1)


@pytest.mark.parametrize("arms", ["A", "AB"])
def test_rank_one_updates_stay_accurate_on_collinear_and_badly_scaled_features(arms):
    assert rank_one_errors(10_000, arms).max() < 0.01


@pytest.mark.parametrize("step", [1, 200])
def test_a_large_offset_leaves_the_noise_posterior_alone(step):
    y, ones = np.random.default_rng(0).normal(size=200), np.ones((200, 1))
    far = NormalInverseGammaRegressor(mu=1e9)
    for i in range(0, 200, step):
        far.partial_fit(ones[:step], 1e9 + y[i : i + step])
    near = NormalInverseGammaRegressor().fit(ones, y)
    assert_allclose([far.a_, far.b_], [near.a_, near.b_], rtol=1e-5)
    assert_allclose(far.coef_ - 1e9, near.coef_, atol=1e-5)


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize("step", [1, 200])
def test_two_identical_columns_of_size_1e9(name, step):
    X, y = np.full((200, 2), 1e9), np.arange(200) % 4 == 1
    learner = REGRESSORS[name](random_state=0)
    for i in range(0, 200, step):
        learner.partial_fit(X[i : i + step], y[i : i + step])
    assert learner.predict(X[:1]) == pytest.approx(0.25, abs=0.1)
    assert np.median(learner.sample(X[:1], 200)) == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize("make", [BetaBernoulli, partial(NormalInverseGammaRegressor, lam=1.0)])
def test_100_000_decays_return_to_the_prior(make):
    agent, prior = make_agent("plain", "A", learner=make), make(random_state=0)
    agent.update([1, 0, 1], sample_weight=1e6, arm="A")
    for _ in range(100_000):
        agent.decay(decay_rate=0.99)
    learner = agent.arm("A").learner.set_params(random_state=0)
    assert_allclose(learner.sample([[1]], 50), prior.sample([[1]], 50))


@pytest.mark.parametrize("name", ["normal", "diagonal", "logit", "logit-diagonal"])
def test_steady_decay_never_takes_an_unseen_feature_past_its_prior(name):
    agent = make_agent("contextual", "A", learner=lambda: LEARNERS[name](fit_intercept=False))
    prior = beliefs(agent, [[0, 1]]).deviations
    for step in range(200):
        agent.update([[1.0, 0.0]], step % 2, arm="A")
        agent.decay(decay_rate=0.9)
    assert_allclose(beliefs(agent, [[0, 1]]).deviations, prior)


@pytest.mark.parametrize("name", REGRESSORS)
def test_the_largest_inputs_leave_a_finite_state(name):
    top = 1.0 if "logit" in name else 1e50
    for X, y, weight in [
        ([[1e50, 1.0]], [top], 1e50),
        ([[1e50, -1e50], [1e-50, 1.0]], [top, 0], [1e50, 1e-50]),
        ([[1.0, 2.0], [2.0, 1.0]], [top, 0], 1),
        ([[1e-50, 1e-50]], [top], 1),
    ]:
        learner = REGRESSORS[name](random_state=0).fit(X, y, weight).partial_fit([[1, 1]], [1])
        assert np.isfinite(learner.sample(X, 5)).all()
        assert np.isfinite(learner.predict(X)).all()
