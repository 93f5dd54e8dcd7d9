"""Known numbers that are added to a regression's prediction before its link."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse, stats

from bayesarms import AutoLearner, BayesianGLM, NormalInverseGammaRegressor, NormalRegressor
from bayesarms.core import Feedback, Undo
from bayesarms.inputs import read_contexts
from bayesarms.learners import gather, stackable
from bayesarms.posteriors import LINKS

RNG = np.random.default_rng(0)
X, OFFSETS, WEIGHTS = RNG.normal(size=(40, 3)), RNG.normal(size=40), RNG.integers(0, 3, 40) * 1.0
CLICKS = RNG.integers(0, 2, 40) * 1.0
COVARIANCES = pytest.mark.parametrize("covariance", ["full", "diagonal"])
LINEAR = [
    NormalRegressor,
    lambda: NormalRegressor(covariance="diagonal", fit_intercept=True),
    NormalInverseGammaRegressor,
    AutoLearner,
]


def teach(learner, X, y, weights, offsets):
    contexts = read_contexts(X, None)
    stack = gather([stackable(learner)], contexts.columns)
    rows = np.arange(len(y))
    stack.learn(Undo(), Feedback(None, 0 * rows, contexts, y, weights, rows, offsets=offsets))
    return stack


@pytest.mark.parametrize("make", LINEAR)
def test_a_linear_model_learns_the_outcome_less_the_offset(make):
    learner, plain = make(), make()
    for rows, given in [(slice(1), False), (slice(1, 2), True), (slice(2, None), True)]:
        offsets = OFFSETS[rows] if given else None
        stack = teach(learner, X[rows], CLICKS[rows], WEIGHTS[rows] + 1, offsets)
        plain.partial_fit(X[rows], CLICKS[rows] - given * OFFSETS[rows], WEIGHTS[rows] + 1)
    np.testing.assert_allclose(learner.moments(X), plain.moments(X))
    assert stack.total[0] == CLICKS @ (WEIGHTS + 1)


@COVARIANCES
@pytest.mark.parametrize("link", ["logit", "log"])
@pytest.mark.parametrize("rows", [X, sparse.csr_array(X), X[:1].repeat(40, 0)])
def test_a_batch_finds_the_most_probable_weights(link, covariance, rows):
    learner = BayesianGLM(2.0, link=link, covariance=covariance)
    teach(learner, rows, CLICKS, WEIGHTS, OFFSETS)
    mean, curvature = LINKS[link].mean, LINKS[link].curvature
    mode = optimize.root(
        lambda w: rows.T @ (WEIGHTS * (CLICKS - mean(rows @ w + OFFSETS))) - 2 * w, np.zeros(3)
    ).x
    np.testing.assert_allclose(learner.coef_, mode, atol=1e-6)
    if covariance == "full":
        precision = (rows.T * (WEIGHTS * curvature(rows @ mode + OFFSETS))) @ rows + 2 * np.eye(3)
        np.testing.assert_allclose(learner.coef_covariance_, np.linalg.inv(precision), atol=1e-6)


@COVARIANCES
@pytest.mark.parametrize("link", ["logit", "log"])
@pytest.mark.parametrize("copies", [1, 3])
def test_one_context_gets_its_exact_moments(link, covariance, copies):
    learner, ones = BayesianGLM(link=link, covariance=covariance), np.ones(copies)
    teach(learner, ones[:, None], ones, ones, -2 * ones)

    def term(w, power):
        return w**power * np.exp(copies * (w - 2 - LINKS[link].cumulant(w - 2)) - w**2 / 2)

    mass, first, second = (integrate.quad(term, -12, 12, (k,))[0] for k in range(3))
    assert learner.coef_[0] == pytest.approx(first / mass, abs=1e-5)
    variance = second / mass - (first / mass) ** 2
    assert learner.coef_covariance_[0, 0] == pytest.approx(variance, abs=1e-5)


@pytest.mark.parametrize("make", [*LINEAR, lambda: BayesianGLM(link="log")])
@pytest.mark.parametrize("jointly", [True, False])
def test_shifted_marginals_have_the_offset_inside_the_link(make, jointly):
    learner = make()
    posterior = teach(learner, X, CLICKS, WEIGHTS, None).posterior
    plain = posterior.at_pairs(X[:6], 0, 2) if jointly else posterior.at(X[:2], slice(None))
    mean = plain.mean().copy()
    for offsets in (OFFSETS[: mean.size].reshape(mean.shape), OFFSETS[: len(mean), None]):
        shifted, logged = plain.shifted(offsets), isinstance(learner, BayesianGLM)
        scale, step = (np.exp(offsets), 0 * offsets) if logged else (1 + 0 * offsets, offsets)
        np.testing.assert_allclose(shifted.mean(), mean * scale + step)
        np.testing.assert_allclose(shifted.deviation(), plain.deviation() * scale)
        np.testing.assert_allclose(shifted.quantile(0.9), plain.quantile(0.9) * scale + step)
        moved, still = (one.sample(np.random.default_rng(0), 2, 5) for one in (shifted, plain))
        np.testing.assert_allclose(moved, still * scale[:, :, None] + step[:, :, None])
        assert shifted.knows_unit == plain.knows_unit
    np.testing.assert_array_equal(plain.mean(), mean)


def test_a_shifted_rate_is_reported_between_zero_and_one():
    plain = teach(AutoLearner(), X, CLICKS, WEIGHTS, None).posterior.at_pairs(X[:2], 0, 1)
    assert plain.shifted(np.array([[5.0], [-5.0]])).reported().mean().tolist() == [[1.0], [0.0]]


def test_a_learner_of_the_users_own_is_refused():
    class Own:
        def partial_fit(self, X, y, sample_weight=None):
            raise AssertionError

        def sample(self, X, size=1):
            return stats.norm.rvs(size=(size, len(X)))

    with pytest.raises(TypeError, match="offset needs BayesianGLM"):
        teach(Own(), X, CLICKS, WEIGHTS, OFFSETS)
    marginals = gather([stackable(Own())], None).posterior.at_pairs(X, 0, 1)
    with pytest.raises(TypeError, match="offset needs BayesianGLM"):
        marginals.shifted(OFFSETS[:, None])
