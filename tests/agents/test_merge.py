"""A log learned in parts and merged is the log learned whole."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bayesarms as ba
from bayesarms import Arm
from tests.support import make_agent

RNG = np.random.default_rng(0)
X, PLAYED = RNG.normal(size=(1200, 2)), RNG.integers(3, size=1200)
Y = (RNG.random(1200) < 1 / (1 + np.exp(1 - X[:, 0] * PLAYED))).astype(int)
EXACT = [
    ba.BetaBernoulli(2.0, 3.0),
    ba.GammaPoisson(2.0, 3.0),
    ba.DirichletCategorical({0: 2.0, 1: 3.0}),
    ba.NormalRegressor(2.0, 3.0, mu=0.5, fit_intercept=True),
    ba.NormalInverseGammaRegressor(mu=0.5, lam=2.0, a=3.0),
]


def separate(learner, tokens=range(3)):
    price = (lambda p, X: p[..., 1]) if isinstance(learner, ba.DirichletCategorical) else None
    price = price or (None if learner.reads_features else lambda p, X: p)
    return ba.ContextualAgent([Arm(t, price, clone(learner)) for t in tokens], ba.UCB1(), 0)


def shared(learner):
    arms = [Arm(token) for token in range(3)]
    return ba.SharedModelAgent(arms, ba.UCB1(), ba.ArmFeatures(), clone(learner), 0)


def whole_and_merged(build, learner, cuts):
    """The summaries of both. The merged agent already has evidence when its parts start."""
    whole, merged = build(learner), build(learner)
    whole.update(X, Y, arm=PLAYED)
    first, *others = np.split(np.arange(len(Y)), cuts)
    merged.update(X[first], Y[first], arm=PLAYED[first])
    for rows in reversed(others):
        part = merged.fresh()
        part.update(X[rows], Y[rows], arm=PLAYED[rows])
        merged.merge(part)
    return whole.summary([[0.5, 1.0]]), merged.summary([[0.5, 1.0]])


@pytest.mark.parametrize(
    ("build", "learner"),
    [*((separate, each) for each in EXACT), *((shared, each) for each in EXACT[3:])],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_conjugate_learners_merge_exactly(build, learner):
    whole, merged = whole_and_merged(build, learner, [5, 6, 6, 700])
    for column in ("observations", "mean", "lower", "upper"):
        assert_allclose(getattr(merged, column), getattr(whole, column), rtol=1e-7)


@pytest.mark.parametrize(
    "learner",
    [ba.BayesianGLM(fit_intercept=True), ba.NormalRegressor(covariance="diagonal")],
    ids=repr,
)
def test_approximate_learners_merge_to_within_their_own_uncertainty(learner):
    whole, merged = whole_and_merged(separate, learner, [400, 800])
    width = whole.upper - whole.lower
    assert (abs(merged.mean - whole.mean) < width / 4).all()
    assert_allclose(merged.upper - merged.lower, width, rtol=0.15)


def test_parts_travel_by_pickle_or_by_file_and_stay_untouched(tmp_path):
    agent = separate(ba.NormalRegressor())
    part = pickle.loads(pickle.dumps(agent.fresh()))
    part.update(X, Y, arm=PLAYED)
    part.save(tmp_path / "part")
    agent.merge(pickle.loads(pickle.dumps(part)))
    agent.merge(ba.load(tmp_path / "part"))
    assert_allclose(agent.summary(X[:1]).observations, 2 * np.bincount(PLAYED))
    assert_allclose(part.summary(X[:1]).observations, np.bincount(PLAYED))


def test_parts_have_streams_of_their_own():
    agent = separate(ba.BetaBernoulli())
    assert len({tuple(each.pull(X[:50])) for each in (agent, agent.fresh(), agent.fresh())}) == 3


@pytest.mark.parametrize(
    ("other", "columns", "message"),
    [
        (separate(ba.NormalRegressor(), range(4)), 2, "no arm 3"),
        (separate(ba.BayesianGLM()), 2, "does not fit"),
        (separate(ba.NormalRegressor()), 1, "does not fit"),
        (shared(ba.NormalRegressor()), 2, "must be a ContextualAgent"),
    ],
)
def test_evidence_that_does_not_fit_changes_nothing(other, columns, message):
    agent = separate(ba.NormalRegressor())
    agent.update(X[:1], 1, arm=0)
    other.update(X[: len(other.arms), :columns], Y[: len(other.arms)], arm=range(len(other.arms)))
    with pytest.raises((TypeError, ValueError), match=message):
        agent.merge(other)
    assert agent.summary(X[:1]).observations.tolist() == [1, 0, 0]


def test_an_agent_cannot_be_merged_with_itself():
    agent = separate(ba.BetaBernoulli())
    with pytest.raises(ValueError, match="twice"):
        agent.merge(agent)


@pytest.mark.parametrize("wrap", [lambda state: state, np.random.default_rng])
def test_a_legacy_random_state_seeds_an_agent_and_its_workers(wrap, tmp_path):
    if wrap is np.random.default_rng and np.lib.NumpyVersion(np.__version__) < "2.2.0":
        pytest.skip("this NumPy makes no Generator of a RandomState")
    first, second = (make_agent("plain", seed=wrap(np.random.RandomState(0))) for _ in range(2))
    assert first.fresh().pull(30) == second.fresh().pull(30) != first.fresh().pull(30)
    first.save(tmp_path / "agent")
    assert ba.load(tmp_path / "agent").pull(30) == second.pull(30)


def test_an_agent_that_has_seen_no_context_takes_a_trained_learner_s_evidence():
    agent, learner = make_agent("contextual", "A"), ba.NormalRegressor().fit(X, Y)
    agent.merge(ba.ContextualAgent([Arm("A", learner=learner)], ba.UCB1()))
    assert_allclose(agent.arm("A").learner.coef_, learner.coef_)
