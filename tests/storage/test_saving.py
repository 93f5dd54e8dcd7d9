"""A loaded agent is the agent that was saved, or the load says what it lacks."""

import enum
import pickle
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler

import bayesarms as ba
from bayesarms import Agent, Arm, ArmFeatures, BetaBernoulli, ContextualAgent, SharedModelAgent
from bayesarms import ThompsonSampling as Thompson
from tests.support import OwnLearner

X = np.random.default_rng(0).normal(size=(30, 2))
Y = (X[:, 0] > 0).astype(float)
PLAYED = list("ABC" * 10)
REGRESSORS = [
    ba.NormalRegressor(2.0, 3.0, mu=[0.1, 0.2, 0.3], fit_intercept=True, random_state=1),
    ba.NormalRegressor(2.0, 3.0, mu=0.5, covariance="diagonal"),
    ba.NormalInverseGammaRegressor(mu=0.5, lam=2.0, a=3.0, b=4.0, fit_intercept=True),
    ba.BayesianGLM(2.0, link="log", fit_intercept=True, covariance="diagonal", random_state=4),
    ba.BayesianGLM(0.5),
]
LEARNERS = [BetaBernoulli(2.0, 3.0, random_state=5), ba.GammaPoisson(2, 3), *REGRESSORS]
POLICIES = [
    *(getattr(ba, name)() for name in ba.policies.__all__ if not name.endswith("Policy")),
    ba.UpperConfidenceBound(0.9, None),
    ba.UpperConfidenceBound.kaufmann(1000, c=2),
    ba.EpsilonGreedy(0.3, 17, initial_value=2.0),
    ba.EXP3A(0.1, 2.0, 0.3, 17),
    ba.BayesianUCB(1.5),
    ba.InformationDirectedSampling(50),
]


class Colour(enum.Enum):
    RED, GREEN, BLUE = range(3)


@dataclass(frozen=True)
class Offer:
    price: int


class Window:
    """A user's learner, with state of many plain kinds."""

    def __init__(self):
        self.recent, self.sums, self.notes = deque(maxlen=3), np.zeros(2), {"calls": 0}

    def partial_fit(self, X, y, sample_weight=None):
        self.recent.extend(y)
        self.sums += [sample_weight @ y, sample_weight.sum()]
        self.notes["calls"] += 1
        self.fitted_ = True

    def sample(self, X, size=1):
        return np.full((size, len(X)), self.sums[0] / (1 + self.sums[1]))


class Nth:
    samples_needed = 0

    def __init__(self, n):
        self.n = n

    def select(self, samples, arms, rng, top_k=None):
        return [arms[self.n]] * samples.shape[1]


def beta(tokens="ABC", policy=None, **options):
    return Agent([Arm(t, learner=BetaBernoulli()) for t in tokens], policy or Thompson(), **options)


@pytest.fixture
def again(tmp_path):
    def save_and_load(agent, like=None):
        agent.save(tmp_path / "agent")
        return ba.load(tmp_path / "agent", like=like)

    return save_and_load


def assert_same(one, other, *row):
    first, second = one.summary(*row), other.summary(*row)
    assert first.tokens == second.tokens
    assert_array_equal(first.observations, second.observations)
    assert_allclose([first.mean, first.upper], [second.mean, second.upper], rtol=1e-9)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_every_learner_keeps_its_options_and_goes_on_learning(again, learner):
    arms = [Arm(t, learner=clone(learner)) for t in "ABCD"]
    agent = ContextualAgent([*arms, Arm("reads X", learner=ba.NormalRegressor())], Thompson(), 3)
    assert_same(again(agent), agent, X[:1])
    agent.update(X, Y, arm=PLAYED)
    agent.decay(decay_rate=0.9)
    loaded = again(agent)
    assert loaded.arm("A").learner.get_params() == learner.get_params()
    assert loaded.pull(X) == agent.pull(X)
    for each in (agent, loaded):
        each.update(X, 1 - Y, arm=list("BCD" * 10))
    assert_same(loaded, agent, X[:1])


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_every_policy_keeps_its_options_and_its_choices(again, policy):
    agent = beta(policy=policy, random_seed=0, min_probability=0.05)
    agent.update(Y, arm=PLAYED)
    agent.pull()
    loaded = again(agent)
    assert (loaded.policy, loaded.min_probability) == (policy, 0.05)
    assert [loaded.pull() for _ in range(40)] == [agent.pull() for _ in range(40)]


@pytest.mark.parametrize("learner", REGRESSORS[1:], ids=repr)
@pytest.mark.parametrize("table", [None, pd.DataFrame({"size": [1, 2, 3, 4]}, index=list("ABCE"))])
def test_a_shared_model_keeps_arms_that_came_and_went(again, learner, table):
    features = ArmFeatures(table, interactions=False, identity=True)
    agent = SharedModelAgent([Arm(t) for t in "ABC"], ba.UCB1(), features, clone(learner), 1)
    agent.update(X, Y, arm=PLAYED)
    agent.remove_arm("A")
    agent.add_arm(Arm("D"), None if table is None else {"size": 9})
    loaded = again(agent)
    assert (loaded.arm_featurizer.interactions, loaded.arm_featurizer.identity) == (False, True)
    for each in (agent, loaded):
        each.add_arm(Arm("A"))
        each.add_arm(Arm("E"))
        each.add_arm(Arm("F"), None if table is None else {"size": 5})
        each.update(X, Y, arm=list("DEF" * 10))
    assert_same(loaded, agent, X[:1])


def test_column_names_are_kept(again):
    frame = pd.DataFrame(X, columns=["age", "spend"])
    agent = ContextualAgent([Arm(t, learner=ba.NormalRegressor()) for t in "ABC"], Thompson())
    agent.update(frame, Y, arm=PLAYED)
    loaded = again(agent)
    assert_allclose(loaded.summary(frame[["spend", "age"]][:1]).mean, agent.summary(X[:1]).mean)
    with pytest.raises(ValueError, match="spend"):
        loaded.pull(frame[["age"]])


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_seeded_stream_carries_on(again, bits):
    agent = beta(random_seed=np.random.Generator(bits(1)))
    agent.fresh().pull()
    loaded = again(agent)
    assert loaded.pull(50) == agent.pull(50)
    assert loaded.fresh().pull(50) == agent.fresh().pull(50)


def test_an_unseeded_stream_starts_anew(again):
    agent = beta()
    assert len({tuple(each.pull(60)) for each in (agent, again(agent), again(agent))}) == 3


def test_a_seeded_learner_carries_on(again):
    agent = Agent([Arm("A", learner=BetaBernoulli(random_state=1))], Thompson())
    agent.arm("A").learner.sample([[1]])
    loaded = again(agent)
    assert loaded.arm("A").learner.sample([[1]]) == agent.arm("A").learner.sample([[1]])


def test_a_fitted_prior_still_starts_new_arms(again):
    agent = beta()
    agent.update_counts(list("ABC"), [10, 20, 30], [1000] * 3)
    agent.fit_prior()
    agent.add_arm(Arm("own", learner=BetaBernoulli(7.0, 7.0)))
    loaded = again(agent)
    for each in (agent, loaded):
        each.add_arm(Arm("new", learner=BetaBernoulli()))
    assert loaded.arm("new").learner.beta > 1
    assert_same(loaded, agent)


def test_tokens_keep_their_types(again):
    tokens = [
        *(None, True, 2, 2**80, 2.5, float("inf"), "2", "\x00é\ud800", b"\xff", (1, ("a", None))),
        *(np.int32(7), np.float32(0.1), np.str_("s"), np.datetime64("2024-01-01"), frozenset({1})),
        *(UUID(int=1), Decimal("9.90"), date(2024, 1, 2), datetime(2024, 1, 3, tzinfo=UTC)),
        timedelta(hours=1),
    ]
    loaded = [arm.action_token for arm in again(beta(tokens)).arms]
    assert [(type(t), repr(t)) for t in loaded] == [(type(t), repr(t)) for t in tokens]


def test_other_tokens_are_lent(again):
    agent = beta([Offer(1), Colour.RED, (Colour.RED, 1), len])
    agent.add_arm(Arm(Colour.BLUE, learner=BetaBernoulli()))
    agent.update(1, arm=Offer(1))
    assert_same(again(agent, beta([len, (Colour.RED, 1), Colour.RED, Offer(1)])), agent)
    with pytest.raises(ValueError, match=r"Offer\(price=1\).*like="):
        again(agent)
    with pytest.raises(TypeError, match="repr"):
        again(beta([object()]))


def test_classes_and_their_prices(again):
    def build():
        learner = ba.DirichletCategorical({Colour.RED: 1, "buy": 2.0, None: 3})
        return Agent([Arm("A", lambda p: p @ [0, 5, 1], learner)], Thompson())

    agent = build()
    agent.update([Colour.RED, "buy", "buy"], arm="A")
    assert again(agent, build()).arm("A").learner.alphas_ == {Colour.RED: 2, "buy": 4, None: 3}


def pairs(X, tokens):
    return np.column_stack([X, [ord(t) - 65 for t in tokens]])


def linear(function=None):
    return [Arm(t, function, ba.NormalRegressor()) for t in "ABC"]


def shared(featurizer, learner=None):
    arms = [Arm(t) for t in "ABC"]
    return SharedModelAgent(arms, Thompson(), featurizer, learner or ba.NormalRegressor())


SCALER = StandardScaler().fit(3 * X + 1)
CODE = {
    "reward function of arm 'A'": lambda: ContextualAgent(linear(lambda y: 3 * y), Thompson()),
    "its transformer": lambda: ContextualAgent(linear(), Thompson(), transformer=SCALER),
    "transformer": lambda: shared(ArmFeatures(transformer=SCALER)),
    "arm_featurizer": lambda: shared(pairs),
    "epsilon of its policy": lambda: ContextualAgent(linear(), ba.EpsilonGreedy(lambda t: 1 / t)),
    "policy, a Nth": lambda: ContextualAgent(linear(), Nth(1)),
    "learner, a Window": lambda: shared(ArmFeatures(), Window()),
}


@pytest.mark.parametrize("missing", CODE)
def test_code_is_lent_or_named(again, missing):
    agent, like = CODE[missing](), CODE[missing]()
    agent.update(X, Y, arm=PLAYED)
    assert_same(again(agent, like), agent, X[:1])
    assert not like.summary(X[:1]).observations.any()
    with pytest.raises(ValueError, match=f"{missing}.*like="):
        again(agent)


def test_options_come_from_the_file_and_not_from_like(again):
    like = beta(policy=Nth(0), min_probability=0.1)
    like.update(1, arm="A")
    loaded = again(beta(policy=Nth(2)), like)
    assert (loaded.pull(), loaded.min_probability, like.policy.n) == (["C"], 0, 0)
    assert not loaded.summary().observations.any()
    with pytest.raises(ValueError, match="ContextualAgent"):
        again(beta(), ContextualAgent(linear(), Thompson()))


def test_a_users_learner_keeps_its_state_and_takes_none_of_likes(again):
    agent, like = (Agent([Arm(t, learner=Window()) for t in "AB"], Thompson()) for _ in range(2))
    agent.add_arm(Arm("C", learner=Window()))
    agent.update([1, 2, 3, 4, 5], arm=list("AAAAC"))
    like.update(9, arm="B")
    loaded = again(agent, like)
    assert_same(loaded, agent)
    first = loaded.arm("A").learner
    assert (list(first.recent), first.recent.maxlen, first.notes) == ([2, 3, 4], 3, {"calls": 1})
    assert not hasattr(loaded.arm("B").learner, "fitted_")
    assert list(like.arm("B").learner.recent) == [9]


def test_a_subclass_of_a_learner_keeps_its_evidence(again):
    class Mine(BetaBernoulli):
        pass

    agent, like = (Agent([Arm("A", learner=Mine(2.0))], Thompson()) for _ in range(2))
    agent.update([1, 1, 0], arm="A")
    learner = again(agent, like).arm("A").learner
    assert (type(learner), learner.alpha_, learner.beta_) == (Mine, 4, 2)


def test_state_that_cannot_be_written_is_refused(again, tmp_path):
    learner = Window()
    learner.model = SGDRegressor()
    with pytest.raises(TypeError, match=r"Window.*'model'"):
        again(Agent([Arm("A", learner=learner)], Thompson()))
    assert not list(tmp_path.iterdir())


def test_many_arms_take_few_bytes_each(again, tmp_path):
    agent = beta(range(3000))
    agent.update(np.arange(3000) % 2, arm=range(3000))
    loaded = again(pickle.loads(pickle.dumps(agent)))  # each learner now has a record of its own
    assert (tmp_path / "agent").stat().st_size < 150 * 3000
    assert [arm.learner.alpha_ for arm in loaded.arms[-2:]] == [1, 2]


def test_a_log_with_probabilities_is_weighted_alike_after_a_save(tmp_path):
    agent = ba.Agent(["A", "B"])
    agent.update([0, 1, 0], arm=["A", "A", "B"], probability=[0.9, 0.1, 0.5])
    agent.save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent")
    for each in (agent, loaded):
        each.update([1, 1], arm=["A", "B"], probability=[0.9, 0.05])
    assert loaded.summary().mean.tolist() == agent.summary().mean.tolist()


def test_a_removed_arm_keeps_the_evidence_of_a_user_s_learner(tmp_path):
    def make(tokens):
        return Agent([Arm(token, learner=OwnLearner()) for token in tokens])

    agent = make("AB")
    agent.update([3, 5], arm="A")
    agent.remove_arm("A")
    agent.save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent", like=make("B"))
    loaded.add_arm("A")
    assert loaded.arm("A").learner.total == 8
    assert loaded.summary().observations.tolist() == [0, 2]
