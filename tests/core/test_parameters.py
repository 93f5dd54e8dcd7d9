"""`clone`, `get_params` and `set_params` on agents, policies and featurizers."""

import numpy as np
import pytest
from sklearn import clone
from sklearn.preprocessing import StandardScaler

import bayesarms as ba
from bayesarms.storage import dump

X = np.array([[0.0], [1.0], [2.0], [3.0]])
POLICIES = [
    kind
    for kind in map(vars(ba).get, ba.__all__)
    if isinstance(kind, type) and ba.ScoringPolicy in kind.__mro__[1:]
]


def shared(**options):
    return ba.SharedModelAgent(
        ["A", "B"], learner=ba.NormalRegressor(1.0), random_seed=0, **options
    )


def taught(agent):
    contexts = () if isinstance(agent, ba.Agent) else (X,)
    agent.update(*contexts, [1, 0, 1, 1], arm=["A", "B", "A", "B"])
    return agent


@pytest.mark.parametrize(
    "part",
    [
        *(kind() for kind in POLICIES),
        ba.EpsilonGreedy(lambda t: 1 / t, initial_value=2),
        ba.HashedFeatures(12, table={"A": ["red"]}),
        ba.ArmFeatures(interactions=False, transformer=StandardScaler().fit(X)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_clone_has_the_same_parameters(part):
    twin = clone(part)
    assert twin is not part
    assert (
        twin.get_params() == part.get_params() == part.set_params(**part.get_params()).get_params()
    )


@pytest.mark.parametrize("kind", [ba.Agent, ba.ContextualAgent, ba.SharedModelAgent])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"adapt": False, "budget": ba.Budget(total=9, cost={"A": 1})},
        {"policy": ba.EpsilonGreedy(0.3)},
        {"min_probability": {"A": 0.4}},
    ],
)
def test_an_agent_from_clone_or_set_params_is_as_one_built_so(kind, options):
    built, used = kind(["A", "B"], **options), taught(kind(["A", "B"], **options))
    used.pull(2 if kind is ba.Agent else X)
    before = dump(used)
    assert dump(used.set_params(**used.get_params())) == before
    other = kind(["A", "B"], ba.UCB1(), min_probability=0.1)
    defaults = {"policy": None, "min_probability": None}
    rebuilt = kind(**built.get_params(deep=False))
    for agent in (clone(used), other.set_params(**defaults | options), rebuilt):
        for name in ("policy", "min_probability", "adapt", "budget"):
            assert getattr(agent, name) == getattr(built, name)
            assert agent.get_params()[name] == built.get_params()[name]
        assert agent.budget_ is None or agent.budget_.spent == 0
        summary = agent.summary(*() if kind is ba.Agent else [X[:1]])
        assert not np.any(summary.observations)


def test_settings_and_priors_change_and_keep_the_evidence():
    agent = taught(shared(policy=ba.EpsilonGreedy(), adapt=False))
    agent.set_params(policy__epsilon=0.5, learner__alpha=7.0, min_probability=0.3)
    learner, policy = ba.NormalRegressor(7.0), ba.EpsilonGreedy(0.5)
    expected = taught(ba.SharedModelAgent(["A", "B"], policy, learner=learner, min_probability=0.3))
    np.testing.assert_allclose(agent.learner.coef_, expected.learner.coef_)
    np.testing.assert_allclose(agent.action_probabilities(X), expected.action_probabilities(X))


def test_a_clone_can_change_anything():
    learner, features = ba.BayesianGLM(covariance="diagonal"), ba.HashedFeatures(8)
    agent = taught(ba.SharedModelAgent(["A", "B"], None, features, learner))
    twin = clone(agent).set_params(
        arm_featurizer__bits=6, learner__link="log", arms=["B", "A", "C"]
    )
    assert (taught(twin).learner.coef_.shape, twin.learner.link, len(twin.arms)) == (
        (64,),
        "log",
        3,
    )
    assert (agent.learner.coef_.shape, features.bits, learner.link) == ((256,), 8, "logit")
    with pytest.raises(ValueError, match="arm_featurizer__bits"):
        features.set_params(bits=6)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"polcy": None}, "no parameter 'polcy'"),
        ({"policy__epsilon": 2}, "epsilon"),
        ({"min_probability": 0.9}, "more than 1"),
        ({"budget": 5}, "Budget"),
        ({"learner__alpha": -1}, "alpha"),
        ({"learner__fit_intercept": True}, "does not fit"),
        ({"arm_featurizer__interactions": False}, "would lose"),
        ({"learner": ba.BayesianGLM()}, "would lose"),
        ({"arms": ["A"]}, "would lose"),
        ({"positions": "learn"}, "would lose"),
    ],
)
def test_a_refused_change_changes_nothing(bad, message):
    agent = taught(shared(policy=ba.EpsilonGreedy()))
    before = dump(agent)
    good = {"policy__samples": 7, "adapt": False, "random_seed": 5, "learner__beta": 3.0}
    with pytest.raises((TypeError, ValueError), match=message):
        agent.set_params(**good | bad if "learner" not in bad else bad)
    assert dump(agent) == before


def test_a_policy_checks_all_its_changes_first():
    policy = ba.EpsilonGreedy()
    with pytest.raises(ValueError, match="samples"):
        policy.set_params(epsilon=0.5, samples=-1)
    assert policy == ba.EpsilonGreedy()


def test_a_subclass_with_its_own_constructor():
    class Mine(ba.Agent):
        def __init__(self, count):
            super().__init__(range(count))

    agent = clone(Mine(2)).set_params(arms=[5])
    assert (type(agent), agent.pull()) == (Mine, [5])
