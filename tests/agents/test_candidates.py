"""Work follows the candidates, and gives what an agent with only those arms would."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms import Arm
from tests.support import (
    KINDS,
    LEARNERS,
    POLICIES,
    OwnLearner,
    make_agent,
    make_arm,
    peak_bytes,
    pull,
    teach,
)

SOME = list(range(7, 5000, 250))


class Sees:
    """Keeps all that it is told."""

    samples_needed, anonymous = 3, True

    def select(self, samples, arms, rng, top_k=None):
        self.seen = [arms.means, arms.deviations, arms.counts, arms.averages, arms.quantiles(0.7)]
        self.samples = samples
        return [arms[0]] * samples.shape[1]


def test_a_featurizer_gets_only_the_candidates():
    asked = []

    def features(X, tokens):
        asked.append(tokens)
        return np.ones((len(tokens), 1))

    agent = ba.SharedModelAgent(map(Arm, range(5000)), ba.ThompsonUCB(), features, ba.BayesianGLM())
    agent.decide([[1]], top_k=2, available=SOME[::-1])
    assert asked == [SOME]


def test_only_the_candidates_learners_and_reward_functions_are_called():
    def refuse(*_, **__):
        raise AssertionError

    unavailable = OwnLearner()
    unavailable.sample = refuse
    arms = [
        Arm("A", None, OwnLearner()),
        Arm("B", refuse, ba.BetaBernoulli()),
        Arm("C", None, unavailable),
    ]
    assert ba.Agent(arms, ba.ThompsonUCB()).pull(available=["A"]) == ["A"]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("plain", "beta"),
        ("plain", "gamma"),
        ("contextual", "logit"),
        ("contextual", "diagonal"),
        ("shared", "diagonal"),
    ],
)
def test_no_array_has_an_entry_for_every_arm(kind, name):
    agent = make_agent(kind, range(20_000), learner=LEARNERS[name])
    for agent.policy in (ba.ThompsonSampling(), ba.ThompsonUCB(), ba.UCB1(), ba.EpsilonGreedy()):
        pull(agent, available=SOME, top_k=2)
        assert peak_bytes(lambda: pull(agent, available=SOME, top_k=2)) < 80_000  # half of one


def mixed():
    names = ["normal", "beta", "inverse-gamma", "diagonal", "logit", "gamma"] * 2
    arms = [make_arm(token, LEARNERS[name]()) for token, name in enumerate(names)]
    return ba.ContextualAgent(arms, ba.UCB1(), 0)


@pytest.mark.parametrize("build", [mixed, *(lambda k=k: make_agent(k, range(12)) for k in KINDS)])
def test_each_row_is_told_of_its_own_candidates(build):
    agent = teach(build(), np.linspace(0.05, 0.95, 12), times=10**4)
    agent.policy = policy = Sees()
    X = 3 if isinstance(agent, ba.Agent) else [[1.0], [0.5], [2.0]]
    agent.pull(X)
    whole, own = policy.seen, np.array([[0, 3, 4, 11], [1, 2, 3, 5], [6, 8, 9, 10]])
    for available, candidates in [
        (own[0], own[[0, 0, 0]]),
        ([np.isin(range(12), row) for row in own], own),
    ]:
        assert agent.pull(X, available=available) == candidates[:, 0].tolist()
        for part, everything in zip(policy.seen, whole, strict=True):
            assert_allclose(part, everything[candidates.T, range(3)])
        assert (abs(policy.samples.mean(axis=2) - policy.seen[0]) < 5 * policy.seen[1]).all()


@pytest.mark.parametrize("make", POLICIES.values(), ids=POLICIES)
def test_a_mask_gives_each_row_the_probabilities_that_it_has_alone(make):
    agent = teach(make_agent("plain", "ABCD", min_probability=0.05), [0.3, 0.4, 0.6, 0.7], 12)
    agent.policy = make()
    if getattr(agent.policy, "samples", None):
        agent.policy.samples = 8
    mask = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [1, 1, 1, 0], [1, 1, 0, 0]], dtype=bool)
    alone = [agent.action_probabilities(top_k=2, available=row)[0] for row in mask]
    assert_allclose(agent.action_probabilities(4, top_k=2, available=mask), alone, atol=0.025)


def test_building_from_trained_learners_looks_at_each_a_few_times():
    class Watched(ba.NormalRegressor):
        looks = 0

        def stack_key(self):
            Watched.looks += 1
            return super().stack_key()

    arms = [Arm(token, learner=Watched().fit([[1.0]], [1.0])) for token in range(200)]
    Watched.looks = 0
    ba.ContextualAgent(arms, ba.ThompsonSampling()).pull([[1.0]])
    assert Watched.looks < 10 * len(arms)
