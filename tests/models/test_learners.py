"""Agents and the learners in their arms: built-in, a user's own, and mixed."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bayesarms import (
    Agent,
    Arm,
    BetaBernoulli,
    ContextualAgent,
    DirichletCategorical,
    EpsilonGreedy,
    GammaPoisson,
    NormalRegressor,
    ThompsonSampling,
)
from tests.support import (
    CONJUGATE,
    KINDS,
    LEARNERS,
    REGRESSORS,
    OwnLearner,
    assert_same_beliefs,
    assert_shares,
    beliefs,
    make_agent,
    make_arm,
    peak_bytes,
    pull,
    tallies,
    teach,
    update,
    update_counts,
)

RNG = np.random.default_rng(0)
X, Y, TOKENS = RNG.normal(size=(24, 2)), RNG.integers(0, 2, 24), RNG.choice(list("ABC"), 24)

pairs = pytest.mark.parametrize(
    ("kind", "name"),
    [(k, name) for k in KINDS for name in (REGRESSORS if k == "shared" else LEARNERS)],
)


def learned(agent, contexts=X[:3]):
    """Dirichlet statistics are estimated from draws, so they need the same stream."""
    agent.rng = 0
    return beliefs(agent, None if isinstance(agent, Agent) else contexts)


@pairs
def test_a_scalar_update_equals_a_batch_of_one(kind, name):
    short, long = (make_agent(kind, learner=LEARNERS[name]) for _ in range(2))
    for i, token in enumerate(TOKENS[:12].tolist()):
        row = () if kind == "plain" else (X[i : i + 1],)
        y = [int, float, bool, np.bool_, np.int64, lambda y: [y]][i % 6](Y[i])
        if i % 4:
            short.update(*row, y, arm=token)
        else:
            short.pull(*row, available=[token])
            short.update(*row, y)
        long.update(*row, Y[i : i + 1], np.ones(1), arm=[token])
        if i == 5:
            short.decay(decay_rate=0.7)
            long.decay(decay_rate=0.7)
    assert_same_beliefs(learned(short), learned(long))


@pytest.mark.parametrize("name", ["gamma", "normal", "diagonal", "log"])
def test_a_whole_number_too_large_for_numpy_is_a_number(name):
    short, long = (make_agent("plain", learner=LEARNERS[name]) for _ in range(2))
    short.update(10**20, arm="A")
    long.update([1e20], [1], arm=["A"])
    assert_same_beliefs(beliefs(short), beliefs(long))


@pairs
def test_counts_equal_the_rows_that_they_sum_up(kind, name):
    counted, listed = (make_agent(kind, learner=LEARNERS[name]) for _ in range(2))
    update_counts(counted, ["A", "B", "A"], [20, 0, 5], [700, 10, 300])
    rows = np.random.default_rng(0).permutation(1010)
    update(listed, rows < 25, arm=np.where(rows < 1000, "A", "B"))
    assert_same_beliefs(learned(counted, [[1]]), learned(listed, [[1]]), rtol=1e-5)


@pytest.mark.parametrize("name", sorted(set(LEARNERS) - {"auto"}))  # its arms teach one another
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("tokens", [TOKENS, np.arange(24)[::-1]], ids=["few", "one a row"])
def test_stacked_learners_equal_lone_ones(name, form, tokens):
    agent = make_agent("contextual", np.unique(tokens).tolist(), learner=LEARNERS[name])
    weight = np.linspace(0.5, 2, 24)
    agent.update(form(X), Y, weight, arm=tokens)
    agent.decay(decay_rate=0.5)
    agent.update(form(X), 1 - Y, arm=tokens)
    for arm in agent.arms[:3]:
        rows = tokens == arm.action_token
        lone = LEARNERS[name]().fit(X[rows], Y[rows], weight[rows]).decay(decay_rate=0.5)
        assert_allclose(arm.learner.predict(X), lone.partial_fit(X[rows], 1 - Y[rows]).predict(X))


@pytest.mark.parametrize("name", sorted(set(CONJUGATE) - {"dirichlet"}))
def test_a_learner_is_a_live_view_both_ways(name):
    agent, lone = make_agent("plain", learner=LEARNERS[name]), LEARNERS[name]()
    learner = agent.arm("B").learner
    for change in [
        lambda m: m.partial_fit([[1]] * 2, [1, 1]),
        lambda m: m.decay(decay_rate=0.5),
        lambda m: m.set_params(**{"lam" if name == "inverse-gamma" else "alpha": 5.0}),
        lambda m: m.fit([[1]], [0.25]),
    ]:
        agent.update(1, arm="B")
        assert_allclose(learner.predict([[1]]), lone.partial_fit([[1]], 1).predict([[1]]))
        change(learner)
        assert_allclose(beliefs(agent).means[1], change(lone).predict([[1]]))
    assert not tallies(agent)[[0, 2]].any()


def test_a_fitted_learner_brings_its_evidence_and_a_removed_one_keeps_it():
    learner, agent = BetaBernoulli().fit([[1]], [1], 9), make_agent("plain")
    agent.add_arm(Arm("D", learner=learner))
    agent.update(0, arm="D")
    agent.remove_arm("D")
    agent.decay(decay_rate=0)
    assert (learner.alpha_, learner.beta_) == (10, 2)


@pytest.mark.parametrize("make", [BetaBernoulli, OwnLearner])
def test_one_learner_in_two_arms(make):
    learner = make()
    with pytest.raises(ValueError, match=r"[Cc]lone.*SharedModelAgent"):
        Agent([Arm(token, learner=learner) for token in "AB"], ThompsonSampling())


@pytest.mark.parametrize("make", [BetaBernoulli, NormalRegressor, OwnLearner])
def test_two_agents_over_one_list_of_arms(make):
    first = make_agent("plain", learner=make)
    second = Agent(first.arms[::-1], ThompsonSampling(), 1)
    for agent, token in [(first, "A"), (second, "A"), (first, "B"), (second, "A")]:
        agent.pull()
        agent.update(1, arm=token)
    assert tallies(first)[:, 0].tolist() == tallies(second)[::-1, 0].tolist() == [3, 1, 0]
    first.rng = 0
    expected = first.pull(30)
    first.rng = 0
    second.pull(30)
    assert first.pull(30) == expected


def test_arms_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="reward_function"):
        Agent([Arm("A", learner=DirichletCategorical({0: 1, 1: 1}))], ThompsonSampling())
    with pytest.raises(ValueError, match="alpha"):
        make_agent("plain", learner=lambda: BetaBernoulli(alpha=-1))
    with pytest.raises(TypeError, match="learner="):
        Arm("A", BetaBernoulli())
    with pytest.raises(TypeError, match="hashable"):
        Arm(["A"])
    with pytest.raises(TypeError, match="learner"):
        Arm("A", learner=BetaBernoulli)


def test_classes_are_priced_by_the_reward_function():
    def arm(token):
        learner = DirichletCategorical({"none": 1, "click": 1, "buy": 1})
        return Arm(token, lambda shares: shares @ [0, 1, 20], learner)

    agent = Agent([arm("A"), arm("B")], ThompsonSampling(), 0)
    agent.update(["click", "none", "buy"], [500, 400, 100], arm=["A", "B", "B"])
    assert_allclose(beliefs(agent).averages[:, 0], [1, 4])
    assert agent.pull(top_k=2) == [["B", "A"]]
    agent.update(["buy", "none"])
    assert agent.arm("B").learner.alphas_ == {"none": 401, "click": 1, "buy": 102}


def test_a_million_pulls_take_bounded_memory():
    agent = make_agent("plain", range(10), learner=NormalRegressor)
    assert peak_bytes(lambda: agent.pull(1_000_000)) < 50e6  # the draws alone would take 80 MB


class Picky(OwnLearner):
    def partial_fit(self, X, y, sample_weight=None):
        if (y == 0.5).any():
            raise ValueError("no halves")
        super().partial_fit(X, y, sample_weight)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_an_own_learner_follows_the_agent_s_seed_and_decay(kind):
    agent, twin = (make_agent(kind, learner=OwnLearner) for _ in range(2))
    choices = pull(agent, 300)
    assert choices == pull(twin, 300)
    assert_shares(choices, "ABC", [1, 1, 1])
    teach(agent, [0.25, 0.5, 1], times=8).decay(decay_rate=0.5, steps=2)
    learner = agent.arm("B").learner
    assert (learner.count, learner.total, learner.random_state) == (2, 1, None)


@pytest.mark.parametrize("bad", range(4))
def test_a_refusal_by_any_one_of_mixed_learners_changes_none(bad):
    learners = [BetaBernoulli(), Picky(), GammaPoisson(), Picky()]
    agent = Agent([make_arm(*pair) for pair in enumerate(learners)], ThompsonSampling(), 0)
    y = np.ones(4)
    y[bad] = [2, 0.5, -1, 0.5][bad]
    with pytest.raises(ValueError, match=f"row {bad}|no halves"):
        agent.update(y, arm=range(4))
    assert not tallies(agent).any()
    assert learners[1].count == learners[3].count == 0
    assert learners[0].alpha_ == learners[2].alpha_ == 1


def test_own_learners_that_cannot_be_copied_still_take_a_batch():
    def make():
        learner = OwnLearner()
        learner.lock = threading.Lock()
        return learner

    agent = teach(make_agent("plain", policy=EpsilonGreedy(0), learner=make), [0, 1, 0])
    agent.decay(decay_rate=0.5)
    assert agent.arm("B").learner.total == 500


def test_own_learners_with_slots_are_put_back_too():
    class Slim:
        __slots__ = ("seen",)

        def __init__(self):
            self.seen = []

        def partial_fit(self, X, y, sample_weight=None):
            self.seen += y.tolist()

        def sample(self, X, size=1):
            return np.zeros((size, len(X)))

    agent = Agent([Arm("A", learner=Slim()), Arm("B", learner=Picky())], ThompsonSampling())
    agent.update([1, 1], arm=["A", "B"])
    with pytest.raises(ValueError, match="no halves"):
        agent.update([0, 0.5], arm=["A", "B"])
    assert agent.arm("A").learner.seen == [1]


def test_an_own_learner_with_no_decay_stops_all_decay():
    class Forever:
        partial_fit, sample = OwnLearner.partial_fit, OwnLearner.sample
        count = total = random_state = 0

    arms = [Arm("A", learner=BetaBernoulli()), Arm("B", learner=Forever())]
    agent = teach(Agent(arms, ThompsonSampling()), [1, 1], times=4)
    with pytest.raises(TypeError, match="Forever has no decay"):
        agent.decay(decay_rate=0.5)
    assert arms[0].learner.alpha_ == 5


@pytest.mark.parametrize(
    ("sample", "cause"),
    [(lambda X, size: np.zeros(size), "shape"), (lambda X, size: [[np.nan]], "NaN")],
)
def test_bad_draws_from_an_own_learner_are_refused(sample, cause):
    learner = OwnLearner()
    learner.sample = sample
    with pytest.raises(ValueError, match=f"OwnLearner.sample.*{cause}"):
        Agent([Arm("A", learner=learner)], ThompsonSampling()).pull()


def test_an_own_learner_gets_its_own_rows_of_context():
    class Recorder(OwnLearner):
        def partial_fit(self, X, y, sample_weight=None):
            self.rows = np.column_stack([X, y])

    arms = [
        Arm("A", learner=Recorder()),
        Arm("B", learner=NormalRegressor()),
        Arm("C", None, Recorder()),
    ]
    ContextualAgent(arms, ThompsonSampling()).update(X, Y, arm=TOKENS)
    for arm in arms[::2]:
        assert_allclose(arm.learner.rows, np.column_stack([X, Y])[arm.action_token == TOKENS])
