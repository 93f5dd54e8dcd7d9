"""The maths of `AutoLearner`, against one plain regression on every weight at once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesarms import ContextualAgent
from bayesarms.features import Encoding
from bayesarms.inputs.cells import Cells
from bayesarms.learners.auto import hierarchy
from bayesarms.learners.auto._joint import JointNormal
from bayesarms.learners.auto._relevance import Relevance, refit
from tests.support import ridge

ARMS, FEATURES, ROWS = 3, 5, 40
ALL = slice(None)


def spelled_out(features, arms, own):
    """The shared weights' columns, and then each arm's own."""
    return np.hstack([features, *(features[:, :own] * (arms == a)[:, None] for a in range(ARMS))])


def sums(features, arms, y, weight, own, count=ARMS):
    width = features.shape[1]
    cross = np.zeros((count, own, width + 1))
    rest = np.zeros((count if own == width else 1, width + 1 - own, width + 1 - own))
    rows = np.column_stack([features, y]) * weight[:, None] ** 0.5
    hierarchy.add_totals(cross[:, 0], rest, arms, rows, 0 * y)
    if own > 1:
        hierarchy.add_products(cross, arms, rows)
    return cross, rest


@pytest.fixture(params=[FEATURES, 1], ids=["own-weights", "own-constant"])
def problem(request):
    rng, own = np.random.default_rng(0), request.param
    features = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, FEATURES - 1))])
    data = features, rng.integers(ARMS, size=ROWS), rng.normal(size=ROWS), rng.random(ROWS) + 0.1
    noise = rng.random(ARMS) + 0.5 if own > 1 else np.full(ARMS, 0.7)
    variances = rng.random(FEATURES) + 0.1, rng.random((ARMS, own)) + 0.1
    return data, hierarchy.Variances(2.0, *variances, noise), own


def exact(data, prior, own):
    features, arms, y, weight = data
    precision = 1 / np.append(prior.shared, prior.own)
    mu = np.eye(len(precision))[0] * prior.level
    return ridge(spelled_out(features, arms, own), y, weight / prior.noise[arms], precision, mu=mu)


@pytest.mark.parametrize("solved", [ROWS, 15, 0])
def test_solving_and_learning_row_by_row_give_the_exact_posterior(problem, solved):
    data, prior, own = problem
    posterior = hierarchy.Hierarchy(
        *sums(*(part[:solved] for part in data), own), prior, np.arange(FEATURES)
    )
    for features, arm, y, weight in zip(*(part[solved:] for part in data), strict=True):
        posterior.learn(arm, features, y, weight)
    mean, covariance = exact(data, prior, own)

    probe = data[0][:1]
    design = spelled_out(probe.repeat(ARMS, axis=0), np.arange(ARMS), own)
    location, variance, loadings = posterior.predict(probe[None], ALL)
    (root,) = hierarchy.narrow_root(loadings.swapaxes(0, 1), posterior.covariance)
    assert_allclose(location[:, 0], design @ mean, 1e-6)
    assert_allclose(root @ root.T + np.diag(variance[:, 0]), design @ covariance @ design.T, 1e-6)

    means, variances = posterior.own_weights()
    assert_allclose(means.ravel(), mean[FEATURES:], 1e-6)
    assert_allclose(variances.ravel(), np.diag(covariance)[FEATURES:], 1e-6)


def test_shifting_the_evidence_equals_shifting_the_outcomes(problem):
    (features, arms, y, weight), _, own = problem
    shifted = sums(features, arms, y, weight, own)
    hierarchy.shift_outcomes(*shifted, 3.0)
    for ours, theirs in zip(shifted, sums(features, arms, y + 3, weight, own), strict=True):
        assert_allclose(ours, theirs)


@pytest.mark.parametrize(("rows", "arms"), [(1, 2), (30, 2), (2, 12)])
def test_a_narrow_root_squares_to_the_covariance(rows, arms):
    rng = np.random.default_rng(0)
    loadings, half = rng.normal(size=(rows, arms, 9)), rng.normal(size=(9, 20))
    root, wide = hierarchy.narrow_root(loadings, half @ half.T), loadings @ half
    assert_allclose(root @ root.mT, wide @ wide.mT, atol=1e-6)


@pytest.mark.parametrize("arms", [2, 6], ids=["few arms", "more arms than features"])
def test_draws_have_the_covariance_of_the_arms(arms):
    rng = np.random.default_rng(0)
    loadings, apart, half = rng.normal(size=(2, arms, 4)), rng.random((arms, 2)), rng.random((4, 4))
    root = hierarchy.narrow_root(loadings, half @ half.T)
    marginals = JointNormal(np.ones((arms, 2)), apart, root)
    draws = marginals.sample(rng, 2, 100_000)[:, 1]
    expected = loadings[1] @ half @ half.T @ loadings[1].T + np.diag(apart[:, 1] ** 2)
    assert_allclose(np.cov(draws), expected, atol=0.02 * expected.max())
    assert_allclose(marginals.deviation()[:, 1] ** 2, np.diag(expected))
    assert_allclose(np.mean(draws < marginals.quantile(0.9)[:, 1:], axis=1), 0.9, atol=0.005)


def test_a_refit_finds_the_spread_of_the_arms_and_each_ones_noise():
    rng, count = np.random.default_rng(0), 400
    arms, noise = np.repeat(np.arange(count), 50), np.append(9.0, np.ones(count - 1))
    y = rng.normal(0, 0.2, count)[arms] + rng.normal(0, noise[arms] ** 0.5)
    ones = np.ones((len(y), 1))
    encoding = Encoding.fit(Cells(ones[:1]), ones[0], 0, True)
    variances = np.full((2, len(encoding.families)), 0.2)
    fit = Relevance(y.mean(), y.var(), variances, 0.5, 0, 0, np.zeros(count), np.full(count, 50.0))
    for _ in range(12):
        fit = refit(*sums(ones, arms, y, ones[:, 0], 1, count), encoding, fit)
    prior = fit.prior(encoding, 1)
    assert prior.own.mean() == pytest.approx(0.04, rel=0.2)
    assert np.median(prior.noise) == pytest.approx(1, rel=0.07)
    assert 5 < prior.noise[0] < 12


def test_centring_keeps_the_differences_between_arms_and_what_is_reported():
    root = np.dstack([np.random.default_rng(0).normal(size=(2, 3, 3)), np.ones((2, 3))])
    marginals = JointNormal(np.zeros((3, 2)), np.zeros((3, 2)), root.copy())
    whole, weight = marginals.deviation(), np.array([1.0, 2, 5])
    marginals.centre(weight / 8, 0.25)
    assert_allclose(np.diff(marginals.root, axis=1), np.diff(root, axis=1), atol=1e-12)
    assert_allclose(np.linalg.norm(weight @ marginals.root / 8, axis=1), 0.5)
    assert_allclose(marginals.reported().deviation(), whole)


def test_a_rate_that_is_fitted_below_zero_still_has_an_interval():
    marginals = JointNormal(np.array([[-0.2]]), np.array([[0.05]]), np.zeros((1, 1, 1)))
    marginals.click_noise = np.array([[0.1]])
    assert marginals.reported().quantile(0.975) == pytest.approx(0.098, abs=1e-3)


def test_omitted_features_come_back_once_they_matter():
    rng = np.random.default_rng(0)
    X, arms = rng.normal(size=(12_000, 6)), rng.integers(3, size=12_000)
    y = rng.normal(size=12_000) + np.cos(2 * X[:, 0]) * (arms - 1) * (np.arange(12_000) > 2_000)
    agent, kept = ContextualAgent(range(3), adapt=False), []
    for rows in np.split(np.arange(12_000), [1_000, 2_000, 4_000, 7_000]):
        agent.update(X[rows], y[rows], arm=arms[rows])
        kept.append(len(agent.arms[0].learner._fitted()[1].kept))
    assert kept[1] < kept[-1] < 100  # of about 180
    assert agent.arms[2].learner.score(X, np.cos(2 * X[:, 0]) * 10 / 12) > 0.85
