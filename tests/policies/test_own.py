"""A policy written by a user, and what it is told of the arms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesarms import (
    Agent,
    Arm,
    BetaBernoulli,
    GammaPoisson,
    NormalInverseGammaRegressor,
    NormalRegressor,
    ThompsonSampling,
)
from tests.support import (
    KINDS,
    LEARNERS,
    OwnPolicy,
    assert_follows,
    assert_shares,
    beliefs,
    draws,
    make_agent,
    pull,
    teach,
)


class Calls:
    """Returns whatever a function makes of the arms."""

    samples_needed = 0

    def __init__(self, function):
        self.function = function

    def select(self, samples, arms, rng, top_k=None):
        return self.function(arms)


@pytest.mark.parametrize("kind", KINDS)
def test_two_members_are_enough(kind):
    agent = make_agent(kind, policy=OwnPolicy())
    assert_shares(pull(agent, 900), "ABC", [1, 1, 1])
    teach(agent, [0.1, 0.9, 0.5])
    assert pull(agent, top_k=9) == [["B", "C", "A"]]
    mask = [[True, False, True], [True, False, False], [True, True, True]]
    assert pull(agent, 3, top_k=2, available=mask) == [["C", "A"], ["A"], ["B", "C"]]


def test_an_overridden_select_is_called():
    class Contrary(ThompsonSampling):
        def select(self, samples, arms, rng, top_k=None):
            return super().select(-samples, arms, rng, top_k)

    assert teach(make_agent("plain", policy=Contrary()), [0.5, 0.9, 0.1]).pull(3) == ["C"] * 3


def test_draws_and_statistics_follow_each_arm_s_posterior_after_its_reward_function():
    arms = [
        Arm(0, learner=BetaBernoulli(2, 3)),
        Arm(1, learner=GammaPoisson(2, 3)),
        Arm(2, lambda rate: 1 + 10 * rate, BetaBernoulli(4, 1)),
        Arm(3, learner=NormalInverseGammaRegressor(a=3, b=2)),
        Arm(4, learner=NormalRegressor(alpha=3)),
        Arm(5, learner=BetaBernoulli(7, 1)),
    ]
    agent = Agent(arms, ThompsonSampling(), 0)
    agent.update([1, 4, 0, 2, 2], arm=range(5))
    posteriors = [
        stats.beta(3, 3),
        stats.gamma(6, scale=1 / 4),
        stats.beta(4, 2, 1, 10),
        stats.t(7, 1, np.sqrt(3 / 3.5 / 2)),
        stats.norm(0.5, 0.5),
        stats.beta(7, 1),
    ]
    for values, posterior in zip(draws(agent, size=5000), posteriors, strict=True):
        assert_follows(values, posterior)
    seen, slack = beliefs(agent), np.array([0, 0, 0.25, 0, 0, 0]) + 1e-9
    assert (abs(seen.means[:, 0] - [p.mean() for p in posteriors]) < slack).all()
    assert (abs(seen.deviations[:, 0] - [p.std() for p in posteriors]) < slack).all()
    assert_allclose(seen.counts[:, 0], [1, 1, 1, 1, 1, 0])
    assert_allclose(seen.averages[:, 0], [1, 4, 1, 2, 2, np.nan])

    def check(view):
        assert view.round == 6
        assert [arm.action_token for arm in view] == [1, 2, 3, 4, 5]
        assert_allclose(view.quantiles(0.9), [[p.ppf(0.9)] * 2 for p in posteriors[1:]])
        return view[:2]

    agent.policy = Calls(check)
    assert agent.pull(2, available=range(1, 6)) == [1, 2]


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("name", ["normal-options", "inverse-gamma", "diagonal", "logit", "log"])
def test_closed_forms_agree_with_the_draws_at_each_context(kind, name):
    rng = np.random.default_rng(0)
    agent, X = make_agent(kind, learner=LEARNERS[name]), rng.normal(size=(60, 2))
    agent.update(X, rng.integers(0, 2, 60), arm=list("ABC") * 20)
    seen, values = beliefs(agent, X[:3]), draws(agent, X[:3], 20_000)
    assert_allclose((values.mean(axis=2) - seen.means) / seen.deviations, 0, atol=0.035)
    assert_allclose(values.std(axis=2), seen.deviations, rtol=0.05)

    def check(view):
        assert_allclose((values < view.quantiles(0.8)[:, :, None]).mean(axis=2), 0.8, atol=0.015)
        return list(view)

    agent.policy = Calls(check)
    agent.pull(X[:3])


@pytest.mark.parametrize(
    ("answer", "top_k"),
    [
        (lambda arms: [], None),
        (lambda arms: None, None),
        (lambda arms: ["A"], None),
        (lambda arms: [Arm("A")], None),
        (lambda arms: [arms[0], arms[1]], None),
        (lambda arms: [arms[0]], 2),
        (lambda arms: [[arms[0]]], 2),
        (lambda arms: [[arms[0], arms[0]]], 2),
    ],
)
def test_a_wrong_answer_is_refused(answer, top_k):
    with pytest.raises(ValueError, match=r"Calls\.select must return"):
        make_agent("plain", policy=Calls(answer)).pull(top_k=top_k)


def test_it_cannot_serve_an_unavailable_arm():
    agent = make_agent("plain", policy=Calls(lambda arms: [agent.arm("A")]))
    with pytest.raises(ValueError, match="those it was given"):
        agent.pull(available=["B", "C"])


@pytest.mark.parametrize("policy", [ThompsonSampling, "thompson", object()])
def test_what_is_not_a_policy_is_refused(policy):
    agent = make_agent("plain")
    with pytest.raises(TypeError, match="policy"):
        agent.policy = policy
    assert isinstance(agent.policy, ThompsonSampling)


def test_a_long_answer_that_a_subclass_changes_is_read_as_it_was_left():
    class FirstRowToA(ThompsonSampling):
        def select(self, samples, arms, rng, top_k=None):
            chosen = super().select(samples, arms, rng, top_k)
            chosen[0] = arms[0]
            return chosen

    agent = teach(make_agent("plain", policy=FirstRowToA()), [0, 1, 0])
    assert agent.pull(100) == ["A"] + ["B"] * 99
