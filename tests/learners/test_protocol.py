"""What follows from the protocol for every built-in learner, which is found by its export."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms.core import Columns
from bayesarms.serving import DurableAgent
from bayesarms.simulation import BernoulliBandit, simulate
from tests.support import (
    LEARNERS,
    REGRESSORS,
    assert_same_beliefs,
    beliefs,
    is_built_in,
    make_agent,
    ridge,
    teach,
)
from tests.test_extending import Forwards, as_empty_subclass

FOUND = {
    name: kind
    for name, kind in vars(ba.learners).items()
    if is_built_in(kind, "partial_fit") and kind is not ba.DirichletCategorical
} | {"DirichletCategorical": LEARNERS["dirichlet"]}

found = pytest.mark.parametrize("make", FOUND.values(), ids=FOUND)
variants = pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 3)), RNG.integers(0, 2, 30)


def known(agent):
    agent.rng = 0
    return beliefs(agent)


def trained(make):
    return teach(make_agent("plain", learner=make), [0.1, 0.5, 0.9], times=50)


@pytest.mark.parametrize("name", FOUND)
def test_it_is_exported_to_users(name):
    assert getattr(ba, name) is getattr(ba.learners, name)
    assert isinstance(FOUND[name](), ba.Learner)


@found
@pytest.mark.parametrize("disguise", [lambda learner: learner, as_empty_subclass])
def test_it_is_saved_whole(make, disguise, tmp_path):
    agent = trained(lambda: disguise(make()))
    agent.save(tmp_path / "agent")
    like = agent.fresh() if agent.arms[0].reward_function else None
    assert_same_beliefs(known(ba.load(tmp_path / "agent", like)), known(trained(make)))


@found
def test_a_worker_s_evidence_merges(make):
    agent = make_agent("plain", learner=make)
    agent.merge(teach(agent.fresh(), [0.1, 0.5, 0.9], times=50))
    assert_same_beliefs(known(agent), known(trained(make)))


@found
def test_it_is_served_and_simulated(make, tmp_path):
    agent = make_agent("plain", learner=make)
    with DurableAgent(agent, f"sqlite:///{tmp_path}/db", reward_window=None) as live:
        live.reward(live.decide(available=["B"])[0], 1)
        assert live.summary().observations.tolist() == [0, 1, 0]
    result = simulate({"a": agent}, BernoulliBandit([0, 1, 0]), 40, 2, random_seed=0)
    assert result.pulls["a"].sum(axis=0).argmax() == 1


@variants
@pytest.mark.parametrize("disguise", [Forwards, as_empty_subclass])
def test_a_stack_equals_calling_the_protocol_arm_by_arm(make, disguise, tmp_path):
    def run(agent):
        worker = agent.fresh()
        worker.update(X, Y, np.linspace(1, 2, 30), arm=list("ABC") * 10)
        agent.update(X[:2], Y[:2], arm=["A", "B"])
        agent.merge(worker)
        agent.decay(decay_rate=0.5)
        agent.save(tmp_path / "agent")
        summary = ba.load(tmp_path / "agent", agent.fresh()).summary(X[:1])
        return summary.observations, summary.mean, summary.lower, summary.p_best

    if disguise is Forwards and not make().make_posterior([make()], Columns(1)).independent:
        pytest.skip("Behind a wrapper, each arm learns alone")
    for kind in ("contextual", "shared") if make in REGRESSORS.values() else ("contextual",):
        stacked, plain = (make_agent(kind, learner=m) for m in (make, lambda: disguise(make())))
        sampled = kind == "shared" or make is LEARNERS["dirichlet"]
        assert_allclose(run(plain), run(stacked), rtol=1e-6, atol=0.02 if sampled else 1e-9)


@variants
def test_moments_and_quantiles_describe_the_draws(make):
    learner = make(random_state=0).fit(X, Y)
    draws, (mean, deviation) = learner.sample(X[:3] / 2, 20_000), learner.moments(X[:3] / 2)
    assert_allclose((draws.mean(axis=0) - mean) / deviation, 0, atol=0.035)
    assert_allclose(draws.std(axis=0), deviation, rtol=0.05)
    assert_allclose((draws < learner.quantiles(X[:3] / 2, 0.8)).mean(axis=0), 0.8, atol=0.015)


@variants
def test_its_state_is_a_copy_of_its_evidence(make):
    learner, twin = make().fit(X, Y), make().fit(X, 1 - Y)
    state, before = learner.get_state(), learner.predict(X)
    learner.partial_fit(X, Y)
    twin.set_state(state)
    assert_allclose(twin.predict(X), before)
    twin.set_state(make().get_state())
    assert_allclose(twin.predict(X), make().predict(X))
    other = ba.GammaPoisson() if make is ba.BetaBernoulli else ba.BetaBernoulli()
    for call in (lambda: other.set_state(state), lambda: other.merge(learner)):
        with pytest.raises(ValueError, match="does not fit"):
            call()


def test_a_regressor_s_covariance_is_the_textbook_one():
    with_ones = np.column_stack([np.ones(30), X])
    learner = ba.NormalRegressor(2.0, 3.0, fit_intercept=True).fit(X, Y)
    assert_allclose(learner.coef_covariance_, ridge(with_ones, Y, None, 2, 3)[1][1:, 1:])
    learner = ba.NormalInverseGammaRegressor(lam=2.0).fit(X, Y)
    assert_allclose(
        learner.coef_covariance_, ridge(X, Y, None, 2)[1] * learner.b_ / (learner.a_ - 1)
    )
    assert np.isinf(ba.NormalInverseGammaRegressor().fit(X[:1], Y[:1]).coef_covariance_).all()
    learner = ba.NormalRegressor(covariance="diagonal").fit(X, Y)
    assert_allclose(learner.coef_covariance_.toarray(), np.diag(1 / (1 + (X**2).sum(axis=0))))
    assert not hasattr(ba.BayesianGLM(), "coef_covariance_")


def test_each_arm_s_covariance_is_its_own():
    agent = make_agent("contextual")
    for row, token in enumerate(list("ABC") * 100):  # more rows than wait to be folded in
        agent.update(X[row % 30 : row % 30 + 1], Y[row % 30], 2 if row % 2 else None, arm=token)
    agent.decay(decay_rate=0.5)
    mean, covariance = ridge(X[1::3], Y[1::3], np.tile([10, 5], 5))
    assert_allclose(agent.arm("B").learner.coef_covariance_, covariance)
    assert_allclose(agent.arm("B").learner.coef_, mean)
