"""Users get what built-in parts have: the optional members, through subclasses and wrappers too."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge

import bayesarms as ba
from bayesarms import Agent, Arm, BetaBernoulli
from bayesarms.simulation import BernoulliBandit, simulate
from tests.support import (
    KINDS,
    POLICIES,
    OwnLearner,
    assert_same_beliefs,
    assert_shares,
    beliefs,
    make_agent,
    pull,
    tallies,
    teach,
    update,
)

policies = pytest.mark.parametrize("make", POLICIES.values(), ids=POLICIES)


class Forwards:
    """A wrapper that changes nothing."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        if name == "inner":  # while it is being copied
            raise AttributeError(name)
        return getattr(self.inner, name)


def as_empty_subclass(part):
    part.__class__ = type("Mine", (type(part),), {})
    return part


def story(agent):
    """Choices and probabilities along a short run."""
    teach(agent, [0.3, 0.5, 0.6], times=6)
    mask, told = [[True, True, False], [True, True, True]], []
    for top_k in (None, 2):
        told.append(pull(agent, 2, top_k=top_k, available=mask))
        update(agent, np.ones((2, top_k or 1)))
        told.append(agent.decide(top_k=top_k))
    return told, [arm.learner.alpha_ for arm in agent.arms]


@policies
@pytest.mark.parametrize("disguise", [Forwards, as_empty_subclass])
def test_a_policy_in_disguise_behaves_as_the_original(make, disguise):
    first, second = (
        make_agent("plain", policy=policy, min_probability=0.1)
        for policy in (make(), disguise(make()))
    )
    assert story(first) == story(second)


@policies
@pytest.mark.parametrize("kind", KINDS)
def test_every_choice_goes_through_select(make, kind, monkeypatch):
    policy, calls = make(), []
    select = type(policy).select
    monkeypatch.setattr(type(policy), "select", lambda *a: calls.append(0) or select(*a))
    agent, X = make_agent(kind, policy=policy), 1 if kind == "plain" else [[1]]
    for call in [
        lambda: pull(agent, 2),
        lambda: agent.decide(X, top_k=2),
        lambda: simulate({"a": agent}, BernoulliBandit([0, 1, 0]), 1, 2),
    ]:
        calls.clear()
        call()
        assert calls


class Contrary(ba.EpsilonGreedy):
    def select(self, samples, arms, rng, top_k=None):
        return super().select(-samples, arms, rng, top_k)


class ContraryScores(ba.EpsilonGreedy):
    def scores(self, samples, arms, rng):
        return -samples.mean(axis=2)


class ContraryWrapper(Forwards):
    def select(self, samples, arms, rng, top_k=None):
        return self.inner.select(-samples, arms, rng, top_k)


def patched():
    policy = ba.EpsilonGreedy(0, 5)
    policy.scores = lambda samples, arms, rng: -samples.mean(axis=2)
    return policy


@pytest.mark.parametrize(
    "policy",
    [Contrary(0, 5), ContraryScores(0, 5), ContraryWrapper(ba.EpsilonGreedy(0, 5)), patched()],
)
def test_a_policy_that_chooses_otherwise_inherits_no_probabilities(policy):
    agent = teach(make_agent("plain", policy=policy), [0.9, 0.1, 0.5])
    assert agent.action_probabilities().tolist() == [[0, 1, 0]]
    assert agent.decide() == [ba.Decision(("B",), (1.0,))]


def test_a_subclass_can_declare_its_probabilities_again():
    class Logged(ba.EXP3A):
        probabilities = ba.EXP3A.probabilities

        def select(self, samples, arms, rng, top_k=None):
            return super().select(samples, arms, rng, top_k)

    first, second = (teach(make_agent("plain"), [0.2, 0.5, 0.9]) for _ in range(2))
    first.policy, second.policy = ba.EXP3A(eta=2), Logged(eta=2)
    assert_allclose(first.action_probabilities(), second.action_probabilities())


class Split(ba.ScoringPolicy):
    """A fixed split, with every optional member that it can have."""

    samples_needed = 50

    def __init__(self, shares):
        self.shares, self.drawn = np.array(shares)[:, None], set()

    def scores(self, samples, arms, rng):
        self.drawn.add(samples.shape[2])
        return np.log(self.shares) + rng.gumbel(size=samples.shape[:2])

    def probabilities(self, samples, arms, slot):
        return None if slot else np.tile(self.shares, samples.shape[1])

    def importance_weights(self, probabilities):
        return 1 / probabilities

    def draws_needed(self, arms):
        return 0


def test_a_user_s_policy_gets_every_optional_member():
    agent = make_agent("plain", policy=Split([0.2, 0.3, 0.5]))
    assert agent.action_probabilities().tolist() == [[0.2, 0.3, 0.5]]
    assert_shares([decision.token for decision in agent.decide(2000)], "ABC", [2, 3, 5])
    assert agent.action_probabilities(top_k=2)[0, 1, 0] == pytest.approx(0.2857, abs=0.03)
    agent.update(1, arm="A")
    assert agent.arm("A").learner.alpha_ == pytest.approx(6)
    assert agent.policy.drawn == {0}


@pytest.mark.parametrize(
    ("member", "value", "cause"),
    [
        ("scores", lambda samples, arms, rng: np.zeros(3), "scores must return shape"),
        ("scores", lambda samples, arms, rng: np.array([[np.nan, 1], [0, 1], [2, 0]]), "NaN"),
        ("probabilities", lambda samples, arms, slot: np.ones(samples.shape[:2]), "add up to 1"),
        ("probabilities", lambda s, arms, slot: np.tile([[1], [0], [0]], s.shape[1]), "rule out"),
        ("importance_weights", lambda probabilities: -probabilities, "importance_weights"),
    ],
)
def test_a_member_that_answers_wrongly_is_named(member, value, cause):
    agent = make_agent("contextual", policy=Split([1e-9, 0.5, 0.5 - 1e-9]))
    setattr(agent.policy, member, value)
    agent.policy.probabilities = agent.policy.probabilities
    with pytest.raises(ValueError, match=cause):
        agent.pull([[1], [1]])
        agent.update([[1], [1]], [1, 1])


@pytest.mark.parametrize(
    "member", ["probabilities", "importance_weights", "draws_needed", "exploration"]
)
def test_an_optional_member_with_the_wrong_signature_is_an_error(member):
    policy = type("Wrong", (ba.ThompsonSampling,), {member: lambda self: [1, 0, 0]})()
    agent = make_agent("plain", policy=policy, min_probability=0.1)
    with pytest.raises(TypeError, match="argument"):
        agent.pull()
        agent.reward(agent.decide()[0], 1)


def test_a_policy_that_reads_tokens_gets_each_row_s_own_arms():
    class LastInTheAlphabet(ba.ScoringPolicy):
        def scores(self, samples, arms, rng):
            return [[ord(arm.action_token)] * samples.shape[1] for arm in arms]

    mask = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]], dtype=bool)
    assert make_agent("plain", "BCA", LastInTheAlphabet()).pull(3, available=mask) == list("CBC")


def test_a_policy_with_an_update_method_is_refused():
    class Hooked(ba.ThompsonSampling):
        def update(self, arm, X, y, all_arms, rng, sample_weight=None):
            raise AssertionError

    with pytest.raises(TypeError, match=r"Hooked has an update method.*importance_weights"):
        Agent([Arm("A", learner=BetaBernoulli())], Hooked())


class Halved(BetaBernoulli):
    def sample(self, X, size=1):
        return super().sample(X, size) / 2


class Clipped(BetaBernoulli):
    def partial_fit(self, X, y, sample_weight=None):
        return super().partial_fit(X, np.minimum(y, 1), sample_weight)


class HalvedWrapper(Forwards):
    def sample(self, X, size=1):
        return self.inner.sample(X, size) / 2


@pytest.mark.parametrize("make", [Halved, lambda: HalvedWrapper(BetaBernoulli())])
def test_a_learner_that_draws_otherwise_inherits_no_moments_or_merging(make):
    agent = teach(make_agent("plain", learner=make), [0.2, 0.4, 0.8])
    assert_allclose(beliefs(agent).means[:, 0], [0.1, 0.2, 0.4], atol=0.01)
    assert_allclose(agent.summary().upper, [0.11, 0.215, 0.41], atol=0.01)
    with pytest.raises(TypeError, match=r"cannot be merged.*Declare merge"):
        agent.merge(make_agent("plain", learner=make))


def test_a_subclass_can_declare_its_moments_and_merging_again(tmp_path):
    class Declared(Clipped):
        moments, merge = BetaBernoulli.moments, BetaBernoulli.merge

    agent = make_agent("plain", learner=Declared)
    worker = agent.fresh()
    worker.update([49.9, 0], arm=["A", "B"])
    agent.merge(worker)
    agent.save(tmp_path / "agent")
    for each in (agent, ba.load(tmp_path / "agent", agent.fresh())):
        assert_allclose(beliefs(each).means[:, 0], [2 / 3, 1 / 3, 1 / 2])


class Counted(OwnLearner):
    calls = Counter()  # noqa: RUF012
    independent_rows = True

    def sample(self, X, size=1):
        self.calls["sample"] += 1
        return super().sample(X, size)

    def moments(self, X):
        return np.full(len(X), self.total / (1 + self.count)), np.full(
            len(X), (1 + self.count) ** -0.5
        )


def test_a_user_s_learner_can_be_called_once_for_each_arm():
    Counted.calls.clear()
    make_agent("contextual", "ABCDE", ba.ThompsonUCB(), Counted).pull(np.ones((20, 1)))
    assert Counted.calls == {"sample": 5}


def test_rows_get_draws_of_their_own_from_a_learner_that_shares_them():
    class OneDraw(OwnLearner):
        def sample(self, X, size=1):
            return np.tile(super().sample(X[:1], size), len(X))

    assert_shares(pull(make_agent("contextual", learner=OneDraw), 300), "ABC", [1, 1, 1])


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_learner_can_take_the_frame_as_it_is(kind):
    class ByCity:
        accepts_frames = True

        def __init__(self):
            self.seen = {}

        def partial_fit(self, X, y, sample_weight):
            self.seen |= dict(zip(X.iloc[:, 0], y, strict=True))

        def sample(self, X, size=1):
            return [[self.seen.get(city, 0) for city in X.iloc[:, 0]]] * size

    def pairs(X, tokens):
        return pd.DataFrame({"pair": X.city.to_numpy(object) + np.array(tokens, object)})

    agent = make_agent("contextual", "AB", learner=ByCity)
    if kind == "shared":
        agent = ba.SharedModelAgent([Arm("A"), Arm("B")], agent.policy, pairs, ByCity())
    X = pd.DataFrame({"city": ["Oslo", "Rome"], "age": [1, None]})
    agent.update(X, [1, 1], arm=["B", "A"])
    assert agent.pull(X[["age", "city"]]) == ["B", "A"]


class HoldsAnEstimator:
    def __init__(self, noise=0.1):
        self.noise, self.model = noise, Ridge().fit([[0]], [0])

    def partial_fit(self, X, y, sample_weight):
        self.model.fit(X, y, sample_weight)

    def sample(self, X, size=1):
        return np.tile(self.model.predict(X), (size, 1))

    def get_state(self):
        return {"coef": self.model.coef_, "intercept": self.model.intercept_}

    def set_state(self, state):
        self.model.coef_, self.model.intercept_ = state["coef"], state["intercept"]


def test_a_learner_is_saved_through_its_state_methods(tmp_path):
    agent, like = (make_agent("contextual", learner=HoldsAnEstimator) for _ in range(2))
    agent.add_arm(Arm("D", learner=HoldsAnEstimator(noise=5.0)))
    agent.update([[0], [1], [0], [2]], [1, 3, 2, 0], arm=list("AADD"))
    agent.save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent", like)
    assert_same_beliefs(beliefs(loaded, [[4]]), beliefs(agent, [[4]]))
    assert loaded.arm("D").learner.noise == 5
    assert not beliefs(like, [[4]]).means.any()


def test_what_the_state_methods_leave_out_is_saved_if_it_is_plain(tmp_path):
    class Switched(OwnLearner):
        def get_state(self):
            return "on"

        def set_state(self, state):
            self.switch = state

    teach(make_agent("plain", learner=Switched), [0, 1, 0], times=4).save(tmp_path / "agent")
    assert (
        ba.load(tmp_path / "agent", make_agent("plain", learner=Switched)).arm("B").learner.total
        == 4
    )


def test_state_that_is_not_plain_data_is_refused(tmp_path):
    class Lazy(HoldsAnEstimator):
        def get_state(self):
            return self.model

    with pytest.raises(TypeError, match=r"Lazy\.get_state.*Ridge"):
        make_agent("contextual", learner=Lazy).save(tmp_path / "agent")


def test_a_wrapper_is_saved_with_the_built_in_part_that_it_holds(tmp_path):
    def build(epsilon):
        policy = ContraryWrapper(ba.EpsilonGreedy(epsilon))
        return make_agent("plain", policy=policy, learner=lambda: HalvedWrapper(BetaBernoulli()))

    teach(build(0.3), [0, 1, 0], times=4).save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent", build(0.1))
    assert (loaded.policy.inner.epsilon, loaded.arm("B").learner.inner.alpha_) == (0.3, 5)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_subclass_of_an_agent_is_as_its_parent(kind, tmp_path):
    parent = teach(make_agent(kind), [0, 1, 0], times=4)
    agent = as_empty_subclass(parent.fresh())
    agent.merge(parent)
    agent.save(tmp_path / "agent")
    for like, expected in ((None, parent), (agent, agent)):
        loaded = ba.load(tmp_path / "agent", like)
        assert type(loaded) is type(expected) is type(loaded.fresh())
        assert_same_beliefs(beliefs(loaded), beliefs(parent))
    bandit = BernoulliBandit([0.1, 0.5, 0.9])
    regret = simulate({"a": parent, "b": agent}, bandit, 5, 3, random_seed=0).regret
    assert_allclose(regret["a"], regret["b"])


def test_a_subclass_of_an_agent_keeps_its_own_attributes(tmp_path):
    class Counting(Agent):
        pulls = 0

        def pull(self, *arguments, **options):
            self.pulls += 1
            return super().pull(*arguments, **options)

    agent, like = (Counting(make_agent("plain").arms, ba.UCB1()) for _ in range(2))
    agent.pull()
    agent.update(1)
    agent.save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent", like)
    assert (type(loaded), loaded.pulls, tallies(loaded).sum(), like.pulls) == (Counting, 1, 2, 0)
    with pytest.raises(ValueError, match="its class, Counting"):
        ba.load(tmp_path / "agent")


def test_an_empty_subclass_of_the_featurizer_is_as_its_parent():
    features = as_empty_subclass(ba.ArmFeatures({"A": [1]}))
    agent = ba.SharedModelAgent([Arm("A")], ba.UCB1(), features, ba.NormalRegressor())
    agent.add_arm(Arm("B"), features=[2])
    assert agent.pull([[1]], available=["B"]) == ["B"]


@policies
@pytest.mark.parametrize("prior", [0.01, 1e-6])
def test_identical_arms_whose_draws_tie_share_evenly(make, prior):
    agent = make_agent("plain", policy=make(), learner=lambda: BetaBernoulli(prior, prior))
    counts = np.unique(agent.pull(150), return_counts=True)[1]
    assert len(counts) == 3
    assert stats.chisquare(counts).pvalue > 1e-5
