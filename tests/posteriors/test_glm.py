"""The GLM's normal approximation, against numerical integration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit, softmax

from bayesarms import BayesianGLM
from tests.support import assert_follows, beliefs, make_agent

MEANS = {"logit": expit, "log": np.exp}
PREDICTORS = {"logit": logit, "log": np.log}
links = pytest.mark.parametrize("link", MEANS)


def log_likelihood(link, eta, y):
    return y * eta - (np.logaddexp(0, eta) if link == "logit" else np.exp(eta))


def integrate(link, X, y, weight, alpha, grid):
    """The exact posterior's mean and covariance, from a grid with a row for each point."""
    mass = softmax(log_likelihood(link, grid @ X.T, y) @ weight - alpha * (grid**2).sum(1) / 2)
    return mass @ grid, np.atleast_2d(np.cov(grid.T, aweights=mass, ddof=0))


def weight_draws(learner, size=20_000):
    unit = np.eye(learner.n_features_in_) / 100
    return 100 * PREDICTORS[learner.link](learner.set_params(random_state=0).sample(unit, size))


def simulate(link, rows, weights, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(0.5, size=(rows, len(weights) - 1))])
    mean = MEANS[link](X @ weights)
    return X, (rng.binomial(1, mean) if link == "logit" else rng.poisson(mean))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(
    ("link", "y", "weight", "alpha"),
    [
        ("logit", 1, 1, 1),
        ("logit", 0, 1, 0.01),
        ("logit", 0, 5000, 0.1),
        ("logit", 0.025, 1000, 1),
        ("logit", 0.3, 1e6, 1),
        ("log", 0, 1, 0.05),
        ("log", 0.9, 1, 1),
        ("log", 700, 3, 1),
    ],
)
def test_one_context_gets_the_exact_mean_and_variance(link, y, weight, alpha, covariance):
    X, grid = np.array([[1.5]]), np.linspace(-70, 70, 280_001)[:, None]
    mean, variance = integrate(link, X, y, np.array([weight]), alpha, grid)
    learner = BayesianGLM(alpha, link=link, covariance=covariance).fit(X, [y], weight)
    deviation = np.sqrt(variance.item())
    assert learner.coef_ == pytest.approx(mean, abs=0.01 * deviation)
    assert_follows(weight_draws(learner), stats.norm(mean, deviation))


@links
@pytest.mark.parametrize("step", [1, 150])
def test_many_contexts_come_close_to_the_exact_posterior(link, step):
    X, y = simulate(link, 150, [-1.0, 0.8])
    axes = np.meshgrid(np.linspace(-2.5, 0.5, 90), np.linspace(-0.5, 2, 90))
    mean, covariance = integrate(link, X, y, np.ones(150), 1.0, np.reshape(axes, (2, -1)).T)
    learner = BayesianGLM(link=link)
    for i in range(0, 150, step):
        learner.partial_fit(X[i : i + step], y[i : i + step])
    assert (np.abs(learner.coef_ - mean) < 0.3 * np.sqrt(np.diag(covariance))).all()
    assert_allclose(np.cov(weight_draws(learner).T), covariance, rtol=0.2)


@links
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_batch_of_rare_clicks_finds_the_mode_in_any_order(link, covariance):
    X, y = simulate(link, 5000, [-5.5, 0.5, -0.5])
    mode = optimize.root(lambda w: X.T @ (y - MEANS[link](X @ w)) - 0.1 * w, [-5, 0, 0]).x
    for order in (np.arange(5000), np.argsort(y), np.argsort(-y)):
        learner = BayesianGLM(0.1, link=link, covariance=covariance).fit(X[order], y[order])
        assert_allclose(learner.coef_, mode, atol=1e-5)


def test_rare_clicks_one_at_a_time_find_their_rate():
    learner = BayesianGLM(0.1)
    for step in range(1000):
        learner.partial_fit([[1.0]], step % 50 == 25)
    assert learner.predict([[1]]) == pytest.approx(0.02, rel=0.3)


def test_separable_rows_leave_finite_weights():
    X = np.array([[-200.0], [-1], [1], [300]])
    learner = BayesianGLM(1e-6).fit(X, [0, 0, 1, 1])
    mode = optimize.brentq(lambda w: X[:, 0] @ ([0, 0, 1, 1] - expit(X[:, 0] * w)) - w / 1e6, 0, 99)
    assert learner.coef_ == pytest.approx(mode, rel=1e-4)


@pytest.mark.parametrize("count", [1e3, 1e9, 1e15])
def test_large_counts(count):
    for X, y in [([[1, 0]], [count]), ([[1, 0], [1, 1]], [count, 2 * count])]:
        assert_allclose(BayesianGLM(0.01, link="log").fit(X, y).predict(X), y, rtol=0.01)


@pytest.mark.parametrize(
    ("link", "alpha"), [("logit", 25), ("logit", 0.3), ("logit", 0.2), ("logit", 1e-3), ("log", 2)]
)
def test_the_mean_and_deviation_integrate_over_the_weights(link, alpha):
    z = np.linspace(-12, 12, 100_001)
    rates, mass = MEANS[link](z / np.sqrt(alpha)), softmax(-(z**2) / 2)
    got = beliefs(make_agent("plain", "A", learner=lambda: BayesianGLM(alpha, link=link)))
    assert got.means.item() == pytest.approx(mass @ rates, rel=1e-5)
    assert got.deviations.item() ** 2 == pytest.approx(np.cov(rates, aweights=mass, ddof=0), 1e-4)


@pytest.mark.parametrize("options", [{}, {"covariance": "diagonal"}, {"link": "log"}])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_batch_with_no_click_rules_out_high_rates_under_a_vague_prior(options, intercept):
    ages = np.random.default_rng(0).uniform(18, 80, (1000, 1))
    learner = BayesianGLM(fit_intercept=intercept, **options)
    assert learner.fit(ages, np.zeros(1000)).predict(ages).mean() < 0.005
    if learner.link == "logit":
        assert learner.fit(ages, np.ones(1000)).predict(ages).mean() > 0.995
