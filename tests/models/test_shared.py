"""One model for all arms."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bayesarms import (
    Arm,
    ArmFeatures,
    BayesianUCB,
    BetaBernoulli,
    NormalInverseGammaRegressor,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
)
from tests.support import REGRESSORS, assert_same_beliefs, beliefs, draws, peak_bytes, ridge

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3)) * (RNG.random((40, 3)) < 0.7)
Y, TOKENS = RNG.integers(0, 2, 40), RNG.choice(list("ABC"), 40)
TABLE = dict(zip("ABCD", RNG.normal(size=(4, 2)), strict=True))


def shared(featurizer, learner=None, tokens="ABC", log=True):
    arms, learner = [Arm(token) for token in tokens], learner or NormalRegressor(1.0)
    agent = SharedModelAgent(arms, ThompsonSampling(), featurizer, learner, 0)
    if log:
        agent.update(X, Y, arm=TOKENS)
    return agent


def spelled_out(table=None, interactions=True, identity=True):
    """ArmFeatures as a user would write it, with room for four arms."""

    def row(x, token):
        z = np.r_[1, x]
        crossed, flags = z if interactions else [1], np.array(list("ABCD")) == token
        if table is None:
            return np.r_[z, np.kron(flags, crossed)]
        return np.r_[z, np.kron(crossed, table[token]), flags * identity]

    return lambda X, tokens: np.array([row(*pair) for pair in zip(X, tokens, strict=True)])


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interactions": False},
        {"table": TABLE},
        {"table": TABLE, "interactions": False},
        {"table": TABLE, "identity": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_factored_design_equals_the_explicit_pairs(name, form, options):
    factored = shared(ArmFeatures(**options), REGRESSORS[name](), log=False)
    factored.update(form(X), Y, arm=TOKENS)
    explicit = shared(spelled_out(**options), REGRESSORS[name]())
    for agent, convert in [(factored, form), (explicit, np.array)]:
        agent.remove_arm("B")
        agent.add_arm(Arm("D"))
        agent.update(convert(X[:2]), [1, 0], arm=["D", "A"])
    for rows in (X[:5], X[:1] * [0, 1, 0]):
        assert_same_beliefs(beliefs(factored, form(rows)), beliefs(explicit, rows), rtol=1e-5)


@pytest.mark.parametrize("featurizer", [ArmFeatures(TABLE), spelled_out(TABLE)])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_row_s_arms_share_one_draw_and_rows_are_independent(featurizer, covariance):
    agent = shared(featurizer, NormalRegressor(1.0, covariance=covariance))
    weights = ridge(spelled_out(TABLE)(X, TOKENS), Y)[1]
    if covariance == "diagonal":
        weights = np.diag(1 / np.diag(np.linalg.inv(weights)))
    pairs = spelled_out(TABLE)(X[[1, 1, 1]], "ABC")
    within = pairs @ weights @ pairs.T
    values = draws(agent, X[[1, 1]], 20_000).transpose(1, 0, 2).reshape(6, -1)
    assert_allclose(np.cov(values), np.kron(np.eye(2), within), atol=0.04 * within.max())


def test_arms_with_the_same_features_share_even_the_draw_of_the_noise():
    twins = ArmFeatures({"A": [1], "B": [1], "C": [2]}, identity=False)
    values = draws(shared(twins, NormalInverseGammaRegressor(lam=1.0)), X, 3)
    assert_allclose(values[0], values[1])
    assert (values[0] != values[2]).all()


def test_a_long_log_is_learned_whole():
    rng = np.random.default_rng(0)
    contexts, y = rng.normal(size=(30_000, 20)), rng.normal(size=30_000)
    places, weight = rng.integers(0, 3, 30_000), rng.uniform(0, 2, 30_000)
    agent = shared(ArmFeatures(), tokens=range(3), log=False)
    agent.update(contexts, y, weight, arm=places)
    z = np.column_stack([np.ones(30_000), contexts])
    pairs = np.hstack([z, *(z * (places == place)[:, None] for place in range(3))])
    assert_allclose(agent.learner.coef_, ridge(pairs, y, weight)[0], atol=1e-8)


@pytest.mark.parametrize("table", [None, {"A": [1], "B": [-1]}])
def test_with_the_defaults_different_users_get_different_items(table):
    agent = shared(ArmFeatures(table), tokens="AB", log=False)
    agent.update([[1], [1], [-1], [-1]], [1, 0, 0, 1], 200, arm=list("ABAB"))
    assert agent.pull([[1], [-1]] * 10) == ["A", "B"] * 10


@pytest.mark.parametrize(
    "features", [[3, 0], {"age": 0, "size": 3}, pd.Series({"age": 0, "size": 3})]
)
def test_a_new_arm_is_scored_from_its_features_at_once(features):
    table = pd.DataFrame({"size": [1, -1], "age": [0, 0]}, index=["A", "B"])
    agent = shared(ArmFeatures(table, identity=False), tokens="AB", log=False)
    agent.update([[1], [1]], [1, -1], 1000, arm=["A", "B"])
    agent.add_arm(Arm("new"), features=features)
    assert_allclose(beliefs(agent, [[1]]).means[:, 0], [1, -1, 3], atol=0.01)


def test_a_new_arm_with_bad_features_is_not_added():
    agent = shared(ArmFeatures(TABLE))
    for features, cause in [(None, "no row"), ([1], "1 numbers"), ([1, np.nan], "nan")]:
        with pytest.raises(ValueError, match=cause):
            agent.add_arm(Arm("new"), features=features)
    assert_same_beliefs(beliefs(agent, X), beliefs(shared(ArmFeatures(TABLE)), X))
    assert len(agent.learner.coef_) == 15


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(TABLE).T[::-1],
        pl.DataFrame([(token, *TABLE[token]) for token in "DBCA"], orient="row"),
        np.array([TABLE[token] for token in "ABC"]),
        sparse.csr_array([TABLE[token] for token in "ABC"]),
        {token: pd.Series(row) for token, row in TABLE.items()},
        {
            "A": {"p": TABLE["A"][0], "q": TABLE["A"][1]},
            "B": pd.Series(TABLE["B"][::-1], index=["q", "p"]),
            "C": {"q": TABLE["C"][1], "p": TABLE["C"][0]},
        },
    ],
    ids=lambda table: type(table).__name__,
)
def test_every_form_of_table_is_the_same(table):
    expected = beliefs(shared(ArmFeatures(TABLE)), X)
    assert_same_beliefs(beliefs(shared(ArmFeatures(table)), X), expected)


@pytest.mark.parametrize(
    ("table", "tokens", "cause"),
    [
        (np.eye(3), [2, 0, 1], "not clear"),
        (np.eye(3), "AB", "not clear"),
        (pd.DataFrame({"id": [2, 0, 1], "x": [1.0, 2, 3]}), [0, 1, 2], "set_index"),
        (pd.DataFrame({"x": [1, 2]}, index=["A", "A"]), "A", "two rows"),
        ({"A": [1], "B": [np.nan]}, "AB", "nan"),
        ({"A": [1], "B": [1, 2]}, "AB", "table"),
        ({"A": {"p": 1}, "B": {"q": 1}}, "AB", "'B'"),
        ({"A": [1]}, "AB", "no row for arm 'B'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, tokens, cause):
    with pytest.raises(ValueError, match=cause):
        shared(ArmFeatures(table), tokens=tokens, log=False)


@pytest.mark.parametrize("table", [None, TABLE, np.array([TABLE[token] for token in "ABC"])])
def test_the_featurizer_gives_the_rows_that_its_agent_s_learner_reads(table):
    features = ArmFeatures(table)
    first = shared(features)
    second = shared(features, tokens="ABC" if isinstance(table, np.ndarray) else "CAB")
    for agent, featurizer in [(first, features), (second, second.arm_featurizer)]:
        means = dict(zip(agent.arms, beliefs(agent, X[:1]).means[:, 0], strict=True))
        predicted = agent.learner.predict(featurizer(X[:1], ["C", "B", "A"]))
        assert_allclose(predicted, [means[agent.arm(token)] for token in "CBA"])
    with pytest.raises(ValueError, match="'Z'"):
        features(X[:1], ["Z"])


@pytest.mark.parametrize("table", [None, TABLE])
def test_a_learner_fitted_on_the_featurizer_s_rows_keeps_its_meaning(table):
    features = ArmFeatures(table)
    learner = NormalRegressor(1.0).fit(features(X, TOKENS), Y)
    expected = beliefs(shared(ArmFeatures(table), tokens="ABCD"), X).means
    for tokens, order in [("ABC", [0, 1, 2]), ("DCB", [3, 2, 1])]:
        agent = shared(features, learner, tokens, log=False)
        assert_allclose(beliefs(agent, X).means, expected[order])


def test_an_own_learner_is_shared_too():
    class Ridge:
        """Ridge regression that knows nothing of the library's insides."""

        mean = covariance = None

        def partial_fit(self, X, y, sample_weight=None):
            self.mean, self.covariance = ridge(X, y, sample_weight)

        def sample(self, X, size=1):
            return np.tile(X @ self.mean, (size, 1))

    expected = beliefs(shared(ArmFeatures(TABLE)), X[:4]).means
    for featurizer in (ArmFeatures(TABLE), spelled_out(TABLE)):
        assert_allclose(draws(shared(featurizer, Ridge()), X[:4])[:, :, 0], expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_an_own_featurizer_gets_the_frame_with_a_token_for_each_row(library):
    def matches(X, tokens):
        return (X["wants"].to_numpy() == np.array(tokens))[:, None]

    agent = shared(matches, log=False)
    agent.update(library.DataFrame({"wants": ["A", "B"]}), [1, 0], 1000, arm=["A", "C"])
    assert agent.pull(library.DataFrame({"wants": list(TOKENS) * 3})) == list(TOKENS) * 3


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(TypeError, match="features"):
        shared(ArmFeatures(), BetaBernoulli())
    with pytest.raises(ValueError, match="one row for each"):
        shared(lambda X, tokens: X[:1])
    with pytest.raises(ValueError, match="'D' has a learner"):
        shared(ArmFeatures()).add_arm(Arm("D", learner=NormalRegressor(1.0)))


@pytest.mark.parametrize("table", [None, TABLE])
def test_two_agents_over_one_learner_agree_on_its_weights(table):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    first = shared(ArmFeatures(table), log=False)
    second = shared(ArmFeatures(table), first.learner, "DCBA", log=False)
    first.update(frame, Y, arm=TOKENS)
    third = shared(ArmFeatures(table), copy.deepcopy(first.learner), "DCBA", log=False)
    expected, turned = beliefs(shared(ArmFeatures(table), tokens="ABCD"), X), frame[["c", "a", "b"]]
    for agent in (second, third):
        assert_allclose(beliefs(agent, turned).means[::-1], expected.means)
    assert_allclose(
        first.learner.predict(first.arm_featurizer(turned, ["B"] * 40)), expected.means[1]
    )


def test_a_learner_fitted_on_other_features_is_refused():
    on_its_own = NormalRegressor(1.0).fit(ArmFeatures(TABLE)(X, TOKENS), Y)
    doubled = {token: 2 * row for token, row in TABLE.items()}
    for learner in (on_its_own, shared(ArmFeatures(doubled)).learner):
        with pytest.raises(ValueError, match="other features"):
            shared(ArmFeatures(TABLE), learner, log=False)


def test_an_own_featurizer_s_frames_are_matched_by_name():
    agent = shared(lambda X, tokens: pd.get_dummies(pd.Series(tokens)), tokens="AB", log=False)
    agent.update(X[:2], [0, 2], arm=["A", "B"])
    with pytest.raises(ValueError, match=r"arm_featurizer.*lacks the columns \['A'\]"):
        agent.update(X[:1], 1, arm="B")
    learner = NormalRegressor(1.0).fit(pd.DataFrame({"B": [1], "A": [0]}), 2)
    agent = shared(agent.arm_featurizer, learner, "AB", log=False)
    assert_allclose(beliefs(agent, X[:1]).means[:, 0], [0, 1])


def test_a_fitted_learner_is_not_stretched_to_other_contexts():
    features = ArmFeatures()
    agent = shared(features, NormalRegressor(1.0).fit(features(X, TOKENS), Y), log=False)
    with pytest.raises(ValueError, match="features"):
        agent.pull(np.ones((1, 4)))


def test_an_arm_that_would_break_the_model_is_refused():
    agent = shared(ArmFeatures(), NormalRegressor(mu=np.zeros(16)))
    with pytest.raises(ValueError, match="mu"):
        agent.add_arm(Arm("D"))
    assert set(agent.pull(X)) <= set("ABC")


def test_a_fresh_agent_s_arms_do_not_reach_the_original_s_featurizer():
    agent = shared(ArmFeatures())
    agent.fresh().add_arm(Arm("D"))
    assert agent.arm_featurizer(X[:1], ["A"]).shape == (1, len(agent.learner.coef_))


@pytest.mark.parametrize("policy", [ThompsonSampling(), BayesianUCB()])
def test_ten_thousand_items_take_bounded_memory(policy):
    rng = np.random.default_rng(0)
    items, users = rng.normal(size=(10_000, 32)), rng.normal(size=(20, 4))
    agent = shared(ArmFeatures(items), tokens=range(10_000), log=False)
    agent.policy = policy
    # The features of every pair would take 270 MB.
    assert peak_bytes(lambda: agent.pull(users, top_k=10)) < 50e6
    assert peak_bytes(lambda: agent.update(users, np.ones((20, 10)))) < 10e6
