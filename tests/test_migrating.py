"""Habits that a bayesianbandits program brings with it either work, or say why they do not."""

import numpy as np
import pytest

import bayesarms as ba

X = np.random.default_rng(0).normal(size=(30, 3))
Y = X @ [1.0, -2.0, 0.5]


def make():
    return ba.Agent([ba.Arm(t, learner=ba.BetaBernoulli()) for t in "AB"], ba.ThompsonSampling())


def test_the_arms_cannot_be_changed_in_place():
    with pytest.raises(AttributeError, match="append"):
        make().arms.append(ba.Arm("C"))


def test_arm_to_update_cannot_be_assigned():
    agent = make()
    with pytest.raises(AttributeError, match="arm_to_update"):
        agent.arm_to_update = agent.arm("B")


@pytest.mark.parametrize(
    ("learner", "precision"),
    [
        (ba.NormalRegressor(2.0, 3.0), 2 * np.eye(3) + 3 * X.T @ X),
        (ba.NormalInverseGammaRegressor(lam=2.0), 2 * np.eye(3) + X.T @ X),
    ],
)
def test_cov_inv_is_the_prior_precision_plus_the_evidence(learner, precision):
    assert not hasattr(learner, "cov_inv_")
    np.testing.assert_allclose(learner.fit(X, Y).cov_inv_, precision)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("kind", [ba.NormalRegressor, ba.BayesianGLM])
def test_cov_inv_inverts_the_covariance(kind, covariance):
    learner = kind(covariance=covariance, fit_intercept=True).fit(X, Y > 0)
    product = learner.cov_inv_ @ (learner.coef_covariance_ @ np.eye(3))
    np.testing.assert_allclose(product, np.eye(3), atol=1e-12)


@pytest.mark.parametrize(
    "featurizer",
    [
        lambda X, tokens: np.column_stack([np.ones(len(X)), X, tokens]),
        ba.ArmFeatures({t: [t] for t in range(20)}, interactions=False, identity=False),
    ],
)
def test_a_token_read_as_a_number_carries_a_trend_to_untried_arms(featurizer):
    arms = [ba.Arm(token) for token in range(20)]
    agent = ba.SharedModelAgent(arms, ba.EpsilonGreedy(0), featurizer, ba.NormalRegressor())
    agent.update(np.zeros((4, 1)), [0, 1, 2, 3], sample_weight=100, arm=[0, 1, 2, 3])
    assert agent.pull([[0.0]]) == [19]
