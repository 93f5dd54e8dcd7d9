"""Quantiles at extreme parameters, against densities that are added up on a fine grid."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit, logit, ndtr, ndtri

import bayesarms as ba
from bayesarms.posteriors._beta import BetaMarginals
from bayesarms.posteriors._dirichlet import DirichletMarginals
from bayesarms.posteriors._gamma import GammaMarginals
from bayesarms.posteriors._predictor import Predictor
from bayesarms.posteriors._zero_inflated import GammaRatio

SCORES = np.array([-6, -4.6, -2, 0, 0.5, 2, 4.6, 6])
LEVELS = ndtr(SCORES)
SHAPES = [0.5, 3, 999, 1000, 1001, 9e4, 1.1e5, 1e7, 2e8, 1e11]


def assert_quantiles(points, log_density, centre, spread):
    """Each point has the right share of the mass below it, to 0.005 of a normal score."""
    grid = centre + spread * np.linspace(-60, 60, 24_001)
    logs = log_density((grid[1:] + grid[:-1]) / 2)
    below = np.append(0, np.exp(logs - logs.max()).cumsum())
    scores = ndtri((below / below[-1]).clip(1e-300, 1 - 1e-16))
    assert_allclose(np.interp(points, grid, scores), SCORES, atol=0.005)


def assert_log_odds(points, a, b):
    def log_density(x):
        return a * log_expit(x) + b * log_expit(-x)

    assert_quantiles(points, log_density, np.log(a / b), np.sqrt(1 / a + 1 / b))


def test_beta_and_dirichlet_quantiles():
    for a, b in product(SHAPES, SHAPES):
        if a <= b and b >= 3:  # a float cannot hold a rate that is very close to 1
            beta = BetaMarginals(np.array([a], float), np.array([b], float))
            assert_log_odds(logit(beta.quantile(LEVELS)), a, b)
            shares = DirichletMarginals(np.array([a, b], float)).quantile(LEVELS[:, None])
            assert_log_odds(logit(shares[:, 0]), a, b)
            assert_allclose(shares[:-4:-1, 1], 1 - shares[:3, 0], atol=1e-9)


def test_zero_inflated_quantiles():
    for p, q in product(SHAPES, SHAPES[1:]):
        ratio = GammaRatio(*np.array([[p / (q - 1)], [p], [q]], float))
        assert_log_odds(np.log(ratio.quantile(LEVELS)), p, q)


@pytest.mark.parametrize("shape", SHAPES)
def test_gamma_quantiles(shape):
    points = np.log(GammaMarginals(np.array([shape]), np.array([shape])).quantile(LEVELS))
    assert_quantiles(points, lambda x: shape * (x - np.expm1(x)), 0, shape**-0.5)


@pytest.mark.parametrize("a", [0.1, *SHAPES])
def test_student_quantiles(a):
    def log_density(x):  # of arcsinh(t), whose tails are short enough for the grid
        return np.log(np.cosh(x)) - (a + 0.5) * np.log1p(np.sinh(x) ** 2 / (2 * a))

    student = Predictor(np.zeros(1), np.ones(1), (np.array([a]), np.array([a])), None)
    assert_quantiles(np.arcsinh(student.quantile(LEVELS)), log_density, 0, 0.3 + 0.3 / a)


@pytest.mark.parametrize("learner", [ba.BetaBernoulli, ba.GammaPoisson, ba.ZeroInflated])
@pytest.mark.parametrize("views", [2e8, 1e12])
def test_999_clicks_in_very_many_views_have_a_true_interval(learner, views):
    agent = ba.Agent([ba.Arm(t, learner=learner()) for t in "AB"], ba.ThompsonSampling())
    agent.update_counts(["A", "B"], [999, 998], views)
    summary = agent.summary()
    assert_allclose(summary.lower * views, 939, rtol=0.005)  # about 1000 - 1.96 * sqrt(1000)
    assert_allclose(summary.upper * views, 1062, rtol=0.005)
    assert_allclose(summary.p_best, [0.509, 0.491], atol=0.01)
