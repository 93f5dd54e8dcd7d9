"""The quicker ways to learn one row, against the plain ones."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms.posteriors import LINKS, _full, _glm
from tests.support import assert_same_beliefs, beliefs, make_agent

KINDS = {
    "known noise": lambda: ba.NormalRegressor(0.5, 3.0, fit_intercept=True),
    "unknown noise": lambda: ba.NormalInverseGammaRegressor(mu=0.3, a=2.0),
    "logit": ba.BayesianGLM,
    "log": lambda: ba.BayesianGLM(link="log"),
}


@pytest.mark.parametrize("link", LINKS)
def test_the_fixed_grid_matches_the_moments_that_nodes_at_the_mode_do(link):
    cases = itertools.product(
        [-30, -6, 0, 2, 40], [1e-9, 1e-3, 0.3, 4, 50, 400], [0, 0.3, 1, 20], [0.05, 1, 30]
    )
    for location, variance, y, weight in cases:
        moments = []
        for match in (_glm.match_moments, _glm._match_at_mode):
            outcome, precision = match(LINKS[link], location, variance, y, weight)
            spread = 1 / (1 / variance + precision)
            moments.append([(outcome - location) * precision * spread**0.5, np.log(spread)])
        assert_allclose(*moments, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("most_buffered", [7, 1000])
def test_rank_one_updates_equal_those_of_the_factor(kind, most_buffered, monkeypatch):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(60, 1, 3)), rng.integers(2, size=60), rng.choice([1, 0.4], 60)
    monkeypatch.setattr(_full, "MOST_BUFFERED", most_buffered)
    agents = []
    for most_ratio in (1e6, 0):
        monkeypatch.setattr(_full, "MOST_VARIANCE_RATIO", most_ratio)
        agents.append(agent := make_agent("contextual", learner=KINDS[kind]))
        for i in range(60):
            agent.update(X[i], y[i], weight[i], arm="ABC"[i % 3])
    assert_same_beliefs(*(beliefs(agent, X[:5, 0]) for agent in agents))
    assert_allclose(*(agent.arm("A").learner.coef_covariance_ for agent in agents))
    assert_same_beliefs(*(beliefs(agent, X[:5, 0]) for agent in agents))
