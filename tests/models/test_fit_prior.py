"""Empirical Bayes."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesarms import (
    Agent,
    Arm,
    BetaBernoulli,
    GammaPoisson,
    NormalInverseGammaRegressor,
    NormalRegressor,
    ThompsonSampling,
)
from tests.support import LEARNERS, OwnLearner, beliefs, make_agent, tallies, teach

FAMILIES = [BetaBernoulli, GammaPoisson, NormalRegressor, NormalInverseGammaRegressor]
families = pytest.mark.parametrize("make", FAMILIES)


def fitted(make, y, X=None):
    """An agent whose arm i has seen row i of y, and has then refitted its prior."""
    agent = make_agent("plain" if X is None else "contextual", range(len(y)), learner=make)
    contexts = () if X is None else (X.reshape(y.size, -1),)
    agent.update(*contexts, y.ravel(), arm=np.repeat(range(len(y)), y.shape[1]))
    agent.fit_prior()
    return agent


def newcomer(agent, learner):
    agent.add_arm(Arm("new", learner=learner))
    return learner


def test_it_recovers_a_beta_prior():
    rng, agent = np.random.default_rng(0), make_agent("plain", range(1000))
    trials = rng.integers(20, 400, 1000)
    agent.update_counts(range(1000), rng.binomial(trials, rng.beta(3, 40, 1000)), trials)
    agent.fit_prior()
    learner = agent.arm(0).learner
    assert (learner.alpha, learner.beta) == pytest.approx((3, 40), rel=0.15)


def test_it_recovers_a_gamma_prior():
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.gamma(4, 1 / 2, (1000, 1)), (1000, 10))
    learner = fitted(GammaPoisson, y).arm(0).learner
    assert (learner.alpha, learner.beta) == pytest.approx((4, 2), rel=0.15)


def test_it_recovers_a_normal_prior():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(7, 1.5, (1000, 1)), 2, (1000, 6))
    known = fitted(partial(NormalRegressor, beta=1 / 4), y).arm(0).learner
    assert (known.mu, known.alpha, known.beta) == pytest.approx((7, 1.5**-2, 1 / 4), rel=0.12)
    free = fitted(NormalInverseGammaRegressor, y).arm(0).learner
    assert (free.mu, free.lam, free.b / free.a) == pytest.approx((7, 4 / 1.5**2, 4), rel=0.12)


@pytest.mark.parametrize("unit", [1, 1e9, 1e-9])
def test_it_recovers_a_prior_for_each_weight_whatever_the_feature_s_unit(unit):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(1, 1, (400, 20, 2)), rng.normal([3, -1], [0.5, 2], (400, 1, 2))
    y = np.vecdot(X, weights) + rng.normal(size=(400, 20))
    learner = fitted(NormalInverseGammaRegressor, y, X * [1, unit]).arm(0).learner
    assert_allclose(np.multiply(learner.mu, [1, unit]), [3, -1], atol=0.3)
    assert_allclose(np.divide(learner.lam, [1, unit**2]), [4, 0.25], rtol=0.25)


def test_repeated_and_empty_features_leave_a_sound_prior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 10, 1))
    y = x[:, :, 0] * rng.normal(2, 1, (30, 1)) + rng.normal(size=(30, 10))
    for make in FAMILIES[2:]:
        learner = newcomer(fitted(make, y, x * [1, 1, 0]), make())
        assert_allclose(learner.predict(np.eye(3)), [1, 1, 0], atol=0.5)


@families
def test_the_evidence_is_kept_and_refitting_does_not_drift(make):
    y = np.random.default_rng(0).random((6, 40)) < np.linspace(0.1, 0.7, 6)[:, None]
    agent = fitted(make, y)
    means = beliefs(agent).means
    agent.fit_prior()
    assert_allclose(beliefs(agent).means, means, rtol=1e-4)
    assert_allclose(tallies(agent), np.column_stack([[40] * 6, y.sum(axis=1)]))
    for arm, outcomes in zip(agent.arms, y, strict=True):
        lone = make(**arm.learner.get_params()).fit(np.ones((40, 1)), outcomes)
        assert_allclose(arm.learner.predict([[1]]), lone.predict([[1]]))


@families
def test_later_arms_start_from_the_latest_fit(make):
    agent = teach(make_agent("plain", learner=make), [0.1, 0.2, 0.3])
    agent.fit_prior()
    retired = agent.arm("C")
    agent.remove_arm("C")
    for _ in range(2):
        teach(agent, [0.8, 0.9]).fit_prior()
    agent.add_arm(retired)
    prior = agent.arm("A").learner.get_params()
    assert prior != make().get_params()
    assert newcomer(agent, make()).get_params() == prior


def test_a_prior_given_on_purpose_is_kept():
    agent = teach(make_agent("plain", learner=partial(BetaBernoulli, 2, 2)), [0.1, 0.2, 0.3])
    agent.fit_prior()
    agent.add_arm(Arm("like the rest", learner=BetaBernoulli(2, 2)))
    assert agent.arm("like the rest").learner.predict([[1]]) == pytest.approx(0.2, abs=0.03)
    assert newcomer(agent, BetaBernoulli(9, 1)).alpha == 9


def test_a_later_arm_of_another_shape_keeps_its_own_prior():
    rng = np.random.default_rng(0)
    agent = fitted(NormalRegressor, rng.normal(size=(4, 9)), rng.normal(size=(4, 9, 2)))
    assert newcomer(agent, NormalRegressor(fit_intercept=True)).mu is None
    assert len(agent.pull([[1, 2]])) == 1


@families
@pytest.mark.parametrize(("rate", "times"), [(0.3, 10**6), (0.0, 100), (0.3, 10), (0.0, 1)])
def test_identical_arms_leave_room_to_learn(make, rate, times):
    make = partial(make, 1.0) if make is NormalRegressor else make  # zeros alone show no noise
    agent = teach(make_agent("plain", learner=make), [rate] * 3, times)
    agent.fit_prior()
    learner = newcomer(agent, make())
    assert beliefs(agent).deviations[-1] > 1e-3
    agent.update_counts("new", 900, 1000)
    assert learner.predict([[1]]) > 0.7


@families
@pytest.mark.parametrize(
    "weights", [[0, 0, 0], [50, 0, 0], [1e-6] * 3, [1e-200] * 3, [50, 1e-99, 0]]
)
def test_too_little_data_leaves_the_prior_alone(make, weights):
    agent = make_agent("plain", learner=make)
    agent.update([1, 0, 0], weights, arm=["A", "B", "C"])
    agent.fit_prior()
    assert agent.arm("C").learner.get_params() == make().get_params()


@pytest.mark.parametrize("times", [1, 2, 30])
@pytest.mark.parametrize(("offset", "unit"), [(1000, 50), (0, 1e-6), (1e9, 1), (-3, 1e12)])
def test_rewards_in_any_unit_give_the_same_posterior(offset, unit, times):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=(8, 1)), 1, (8, times))
    plain, moved = (
        beliefs(fitted(NormalInverseGammaRegressor, values)) for values in (y, offset + unit * y)
    )
    assert_allclose((moved.means - offset) / unit, plain.means, atol=1e-3)
    assert_allclose(moved.deviations / unit, plain.deviations, rtol=1e-3)


@families
@pytest.mark.parametrize("y", [[0, 0, 0], [1e-40, 0, 0], [1e50, 1e49, 0]])
def test_extreme_evidence_leaves_a_prior_that_works(make, y):
    agent = make_agent("plain", learner=make)
    agent.update(np.minimum(y, 1) if make is BetaBernoulli else y, [3, 1e12, 1], arm=list("ABC"))
    agent.fit_prior()
    assert np.isfinite(beliefs(agent).means).all()


def test_each_family_of_a_mixed_agent_gets_its_own_prior():
    arms = [Arm(i, learner=FAMILIES[i // 2]()) for i in range(4)]
    agent = Agent(arms, ThompsonSampling())
    agent.update([0.1, 0.2, 30, 40], 500, arm=range(4))
    agent.fit_prior()
    agent.decay(decay_rate=0)
    assert_allclose(beliefs(agent).means[:, 0], [0.15, 0.15, 35, 35], rtol=0.05)


@pytest.mark.parametrize("make", [LEARNERS["logit"], LEARNERS["diagonal"], OwnLearner])
def test_other_learners_are_refused_and_nothing_changes(make):
    agent = teach(make_agent("plain"), [0.1, 0.2, 0.3])
    newcomer(agent, make())
    with pytest.raises(TypeError, match="fit_prior needs"):
        agent.fit_prior()
    assert agent.arm("A").learner.alpha == 1
