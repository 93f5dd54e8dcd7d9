"""The quicker ways to make many draws, against the plain ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import bayesarms as ba
from bayesarms.posteriors import LINKS
from tests.support import beliefs, draws

TABLE = np.random.default_rng(0).normal(size=(6, 2))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"table": TABLE},
        {"table": TABLE, "identity": False},
        {"table": TABLE, "interactions": False},
        {},
    ],
)
def test_a_low_rank_changes_no_covariance(covariance, fit_intercept, options, monkeypatch):
    rng, featurizer = np.random.default_rng(1), ba.ArmFeatures(**options)
    learner = ba.NormalRegressor(covariance=covariance, fit_intercept=fit_intercept)
    agent = ba.SharedModelAgent(
        map(ba.Arm, range(6)), ba.ThompsonSampling(), featurizer, learner, 0
    )
    agent.update(rng.normal(size=(30, 3)), rng.normal(size=30), arm=rng.integers(6, size=30))
    X = rng.normal(size=(1, 3))
    alone, few = beliefs(agent, X), draws(agent, X, 20_000)[:, 0]
    monkeypatch.setattr("bayesarms.posteriors._gaussian.MOST_RANK", 0)
    assert_allclose(alone.deviations, beliefs(agent, X).deviations)
    plain = draws(agent, X, 20_000)[:, 0]
    unit = np.outer(alone.deviations, alone.deviations)
    assert_allclose(np.cov(few) / unit, np.cov(plain) / unit, atol=0.06)
    assert_allclose((few.mean(axis=1) - alone.means[:, 0]) / alone.deviations[:, 0], 0, atol=0.04)


@pytest.mark.parametrize("low", [-30, -700])
def test_many_draws_of_a_rate_keep_their_digits_and_their_order(low):
    eta = np.linspace(low, 30, 5_000)
    rates = LINKS["logit"].mean_of_draws(eta.copy())
    assert_allclose(rates, expit(eta), rtol=2e-6)
    assert_array_equal(np.diff(rates) > 0, True)
