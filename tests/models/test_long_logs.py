"""Logs that are learned a block at a time."""

import functools
import io
import re
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import expit

import bayesarms as ba
from bayesarms.core import display
from tests.learners.test_offsets import teach

ITEMS = np.random.default_rng(1).normal(size=(10, 4))
KINDS = ["table", "function", "separate"]


def featurize(X, tokens):
    z, tokens = np.column_stack([np.ones(len(X)), X]), np.asarray(tokens)
    crossed = (z[:, :, None] * ITEMS[tokens, None]).reshape(len(X), -1)
    return np.hstack([z, crossed, np.eye(10)[tokens]])


def make(kind, learner=lambda: ba.BayesianGLM(1.0), function=featurize):
    if kind == "separate":
        arms = [ba.Arm(i, learner=learner()) for i in range(10)]
        return ba.ContextualAgent(arms, ba.ThompsonSampling(), 0)
    featurizer = ba.ArmFeatures(ITEMS) if kind == "table" else function
    arms = map(ba.Arm, range(10))
    return ba.SharedModelAgent(arms, ba.ThompsonSampling(), featurizer, learner(), 0)


def log(kind, rows=12_000):
    """What the agent is given, and the features that its learners see."""
    rng = np.random.default_rng(0)
    users, shown = rng.normal(size=(rows, 4)), rng.integers(10, size=rows)
    design = featurize(users, shown)
    clicks = rng.random(rows) < expit(design @ rng.normal(0, 0.2, 35) - 2)
    return design if kind == "separate" else users, clicks, shown, design


def first_learner(agent):
    return agent.learner if isinstance(agent, ba.SharedModelAgent) else agent.arm(0).learner


def laplace(X, y, weight, offsets=0):
    def slope(w):
        return X.T @ (weight * (y - expit(X @ w + offsets))) - w

    def precision(w):
        rate = expit(X @ w + offsets)
        return X.T * (weight * rate * (1 - rate)) @ X + np.eye(len(w))

    mode = optimize.root(slope, np.zeros(X.shape[1]), jac=lambda w: -precision(w), tol=1e-12).x
    return mode, np.linalg.inv(precision(mode))


@pytest.fixture(autouse=True)
def keep_no_features(monkeypatch):
    """A function's features are then lazy for a log that is short enough to test."""
    monkeypatch.setattr("bayesarms.features.FunctionFeaturizer.most_held", 0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_log_finds_the_mode_and_its_curvature_in_any_order(kind):
    X, clicks, shown, design = log(kind)
    weight = np.arange(len(X)) % 3
    own = weight * (shown == 0 if kind == "separate" else 1)
    mode, covariance = laplace(design, clicks, own)
    for order in (np.arange(len(X)), np.lexsort([shown, clicks])):
        agent = make(kind)
        agent.update(pd.DataFrame(X[order]), clicks[order], weight[order], arm=shown[order])
        assert_allclose(first_learner(agent).coef_, mode, atol=1e-7)
        assert_allclose(first_learner(agent).coef_covariance_, covariance, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("table", [np.asarray, sparse.csr_array])
def test_a_long_linear_log_equals_its_pieces(kind, table):
    X, clicks, shown, _ = log(kind)
    learner = functools.partial(ba.NormalInverseGammaRegressor, lam=1.0, fit_intercept=True)
    whole = make(kind, learner, lambda X, t: table(featurize(sparse.csr_array(X).toarray(), t)))
    whole.update(table(X), clicks, arm=shown)
    pieces = make(kind, learner)
    for rows in np.array_split(np.arange(len(X)), 15):
        pieces.update(X[rows], clicks[rows], arm=shown[rows])
    for name in ("coef_", "intercept_", "coef_covariance_", "b_"):
        got, wanted = (getattr(first_learner(agent), name) for agent in (whole, pieces))
        assert_allclose(got, wanted, atol=1e-9)


@pytest.mark.parametrize("narrow", [128, 0])
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_log_finds_the_mode_under_a_diagonal_covariance(kind, narrow, monkeypatch):
    monkeypatch.setattr("bayesarms.posteriors._diagonal.NARROW", narrow)
    X, clicks, shown, design = log(kind, 17_000)
    weight, order = np.arange(len(X)) % 3, np.lexsort([shown, clicks])
    mode, covariance = laplace(design, clicks, weight * (shown == 0 if kind == "separate" else 1))
    agent = make(kind, functools.partial(ba.BayesianGLM, covariance="diagonal"))
    agent.update(X[order], clicks[order], weight[order], arm=shown[order])
    learner = first_learner(agent)
    assert_allclose(learner.coef_, mode, atol=1e-7)
    assert_allclose(
        1 / learner.coef_covariance_.diagonal(), np.linalg.inv(covariance).diagonal(), 1e-5
    )


@pytest.mark.parametrize("counts", [1, 1e6])
def test_a_wide_search_finds_the_mean_that_a_full_covariance_does(counts):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.random((1_000, 150)) < 0.05, 1 + 0.01 * rng.normal(size=(1_000, 3))])
    y = rng.poisson(counts * np.exp(X @ rng.normal(0, 0.3, 153)))
    means = (
        ba.BayesianGLM(1.0, link="log", covariance=form).fit(sparse.csr_array(X), y).coef_
        for form in ("diagonal", "full")
    )
    assert_allclose(*means, atol=1e-6)


@pytest.mark.parametrize("size", [1, 1e3, 1e7])
def test_the_normal_equations_give_way_where_they_would_lose_digits(size, monkeypatch):
    X, clicks, _, _ = log("table", 2_000)
    X = np.column_stack([size * X[:, 0], size * X[:, 0] + X[:, 1], X[:, 2]])
    quick = ba.BayesianGLM(1.0).fit(X, clicks)
    monkeypatch.setattr("bayesarms.posteriors._triangles.TALL", len(X))
    assert_allclose(quick.moments(X), ba.BayesianGLM(1.0).fit(X, clicks).moments(X), rtol=1e-6)


def test_a_long_log_keeps_each_offset_with_its_row():
    _, clicks, _, design = log("table")
    offsets, weight = np.linspace(-1, 1, len(design)), np.arange(len(design)) % 3.0
    stack = teach(ba.BayesianGLM(1.0), design, 1.0 * clicks, weight, offsets)
    mode = laplace(design, clicks, weight, offsets)[0]
    assert_allclose(stack.posterior.weights(0, slice(None)), mode, atol=1e-7)


def test_rows_that_differ_only_between_blocks_are_not_one_context():
    half = sys.modules["bayesarms.posteriors"].BLOCK // 32
    X = np.eye(32)[np.arange(2 * half) // half]
    learner = ba.BayesianGLM(1.0).fit(X, X[:, 0])
    assert_allclose(learner.predict(X[[0, -1]]), [1, 0], atol=0.01)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("kind", KINDS)
def test_memory_does_not_follow_rows_times_weights(kind, covariance):
    X, clicks, shown, design = log(kind, 150_000)
    learner = functools.partial(ba.NormalRegressor, fit_intercept=True, covariance=covariance)
    agent = make(kind, learner)
    tracemalloc.start()
    agent.update(X, clicks, arm=shown)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * design.nbytes


@pytest.mark.parametrize("learner", [ba.BayesianGLM, ba.NormalRegressor])
def test_a_long_log_that_is_interrupted_in_its_last_block_is_taken_back_whole(learner):
    (X, clicks, shown, _), calls, fatal = log("function"), [], None

    def function(X, tokens):
        calls.append(len(X))
        if len(calls) == fatal:
            raise KeyboardInterrupt
        return featurize(X, tokens)

    agent = make("function", learner, function)
    agent.update(X[:50], clicks[:50], arm=shown[:50])
    before, twin = agent.learner.coef_, agent.fresh()
    twin.merge(agent)
    calls.clear()
    twin.update(X, clicks, arm=shown)
    fatal = 2 * len(calls)
    with pytest.raises(KeyboardInterrupt):
        agent.update(X, clicks, arm=shown)
    assert_allclose(agent.learner.coef_, before, atol=1e-12)
    assert agent.summary(X[:1]).observations.sum() == 50


def test_a_bad_feature_late_in_a_log_is_placed_and_changes_nothing():
    X, clicks, shown, _ = log("function")
    X[-1, 0], agent = np.nan, make("function", ba.NormalRegressor)
    with pytest.raises(ValueError, match=r"(?s)row 4510 .* starts at row 7489"):
        agent.update(X, clicks, arm=shown)
    assert not agent.learner.predict(np.ones((1, 35))).any()


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr("bayesarms.learners.auto._posterior.LONG_LOG", 500)
    monkeypatch.setattr("bayesarms.learners.auto._evidence.MOST_SAMPLED", 1_000)


def predictions(agent, X):
    return np.array([agent.summary(X[i : i + 1]).mean for i in range(3)])


@pytest.mark.parametrize("distinct", [True, False])
def test_auto_learner_reads_a_long_log_in_any_order(distinct, short_blocks):
    X, clicks, shown, _ = log("table", 3_000)
    X, agents = X if distinct else np.sign(X), []
    for order in (np.arange(len(X)), np.lexsort([X[:, 0], clicks])):
        agents.append(agent := make("table", ba.AutoLearner))
        agent.update(X[:20], clicks[:20], arm=shown[:20])
        agent.update(X[order], clicks[order], arm=shown[order])
        assert agent.learner.encoding_fixed_ == distinct
    assert_allclose(*(predictions(agent, X) for agent in agents), atol=1e-6)


@pytest.mark.parametrize("distinct", [True, False])
def test_auto_learner_loses_no_row_between_blocks(distinct, short_blocks, monkeypatch):
    X, clicks, shown, _ = log("table", 3_000)
    X, blocks = X if distinct else np.sign(X), make("table", ba.AutoLearner)
    blocks.update(X[:20], clicks[:20], arm=shown[:20])
    blocks.update(X[20:], clicks[20:], arm=shown[20:])
    monkeypatch.setattr("bayesarms.learners.auto._posterior.LONG_LOG", len(X))
    whole = blocks.fresh()  # which keeps a fixed encoding
    whole.update(X, clicks, arm=shown)
    sums = (agent.learner.get_state()["arrays"]["cross"][..., :-1] for agent in (blocks, whole))
    assert_allclose(*sums, atol=1e-8)


@pytest.mark.parametrize("learner", [ba.BayesianGLM, ba.AutoLearner])
@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_shows_only_on_a_terminal(terminal, learner, short_blocks, monkeypatch):
    screen, bar = io.StringIO(), display._Bar
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    at_once = {"delay": 0, "mininterval": 0}
    monkeypatch.setattr(display, "_Bar", lambda *args, **options: bar(*args, **options | at_once))
    X, clicks, shown, _ = log("table", 8_000 if learner is ba.BayesianGLM else 4_000)
    make("table", learner).update(X[:100], clicks[:100], arm=shown[:100])
    assert not screen.getvalue()
    make("table", learner).update(X, clicks, arm=shown)
    text = screen.getvalue()
    assert len(set(re.findall(r"Learning: +(\d+)%", text))) > 5 if terminal else not text
