"""The numerical parts of the posteriors, against slow and obvious versions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import bayesarms as ba
from bayesarms import Arm
from tests.support import make_agent

GRID = np.linspace(-12, 12, 200_001)


@pytest.mark.parametrize("mean", [-4.0, 1.0])
@pytest.mark.parametrize("deviation", [0.5, 1.9, 2.1, 10.0])
def test_a_logistic_prior_s_moments_are_its_integrals(mean, deviation):
    rates, weights = expit(mean + deviation * GRID), stats.norm.pdf(GRID)
    first = np.average(rates, weights=weights)
    second = np.sqrt(np.average((rates - first) ** 2, weights=weights))
    found = ba.BayesianGLM(deviation**-2, mu=mean).moments([[1]])
    assert_allclose(np.ravel(found), [first, second], rtol=1e-4)


def test_rows_at_one_context_give_a_logit_its_exact_moments():
    weights = stats.norm.pdf(GRID) * expit(2 * GRID) * expit(-2 * GRID) ** 4
    mean = np.average(2 * GRID, weights=weights)
    learner = ba.BayesianGLM(0.25).fit([[1]] * 5, [1, 0, 0, 0, 0])
    assert_allclose(learner.coef_, mean, rtol=1e-6)
    assert_allclose(learner.coef_covariance_, np.average((2 * GRID - mean) ** 2, weights=weights))


@pytest.mark.parametrize("centre", [0.0, 1e9, -1e9])
def test_a_summary_gives_the_median_of_a_posterior_that_has_no_mean(centre):
    learner = ba.NormalInverseGammaRegressor(mu=centre, a=0.49, b=1.0)
    agent = ba.Agent([Arm("A", lambda mean: np.maximum(mean, centre - 1), learner)], ba.UCB1())
    assert agent.summary().mean[0] == pytest.approx(centre, abs=1e-3)


def test_a_fitted_prior_s_variance_is_the_unbiased_spread_of_well_measured_arms():
    means, agent = np.array([-3.0, 1.0, 8.0]), make_agent("plain", learner=ba.NormalRegressor)
    agent.update(means, 10**6, arm=list("ABC"))
    agent.fit_prior()
    assert 1 / agent.arm("A").learner.alpha == pytest.approx(means.var(ddof=1), rel=1e-3)
