"""Contexts as users hold them, for both agents that take them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from bayesarms import (
    Arm,
    ArmFeatures,
    BetaBernoulli,
    ContextualAgent,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
)
from tests.support import (
    OwnPolicy,
    add_arm,
    assert_follows,
    assert_same_beliefs,
    assert_shares,
    beliefs,
    draws,
    make_agent,
    ridge,
)

RNG = np.random.default_rng(0)
X, Y, TOKENS = RNG.normal(size=(30, 3)), RNG.normal(size=30), RNG.choice(list("ABC"), 30)
COLUMNS = dict(zip("abc", X.T, strict=True))

kinds = pytest.mark.parametrize("kind", ["contextual", "shared"])
libraries = pytest.mark.parametrize("library", [pd, pl])


def warm(kind, contexts=X, agent=None):
    agent = agent or make_agent(kind)
    agent.update(contexts, Y, arm=TOKENS)
    return agent


def transforming(kind, transformer):
    if kind == "contextual":
        return make_agent(kind, transformer=transformer)
    features = ArmFeatures(transformer=transformer)
    arms = [Arm(token) for token in "ABC"]
    return SharedModelAgent(arms, ThompsonSampling(), features, NormalRegressor(1.0), 0)


def test_each_arm_is_the_regression_of_its_own_rows():
    agent = warm("contextual")
    values = draws(agent, np.repeat(X[:1], 3000, axis=0))[:, :, 0]
    for token, its_draws in zip("ABC", values, strict=True):
        mean, covariance = ridge(X[token == TOKENS], Y[token == TOKENS])
        assert_follows(its_draws, stats.norm(X[0] @ mean, np.sqrt(X[0] @ covariance @ X[0])))
    assert_allclose(np.corrcoef(values), np.eye(3), atol=0.08)


@pytest.mark.parametrize("features", [3, 140])
def test_a_long_batch_gets_the_posterior_of_each_row(features):
    rng, agent = np.random.default_rng(0), make_agent("contextual", "AB")
    contexts, y = rng.normal(size=(1500, features)), rng.normal(size=1500)
    agent.update(contexts, y, arm="B")
    (mean, covariance), got = ridge(contexts, y), beliefs(agent, contexts)
    assert_allclose(got.means[1], contexts @ mean, atol=1e-10)
    assert_allclose(got.deviations[1] ** 2, np.vecdot(contexts @ covariance, contexts))


@kinds
def test_identical_contexts_spread_over_fresh_arms(kind):
    assert_shares(make_agent(kind).pull(np.repeat(X[:1], 1000, axis=0)), "ABC", [1, 1, 1])


@kinds
@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, sparse.csc_matrix, sparse.coo_array, pd.DataFrame, pl.DataFrame]
)
def test_every_form_of_X_is_the_same(kind, form):
    agent, plain = warm(kind, form(X)), warm(kind)
    assert_same_beliefs(beliefs(agent, form(X)), beliefs(plain, X))
    assert agent.pull(form(X)) == plain.pull(X)


@kinds
def test_slate_rewards_meet_their_own_row_of_context(kind):
    agent, named = make_agent(kind), make_agent(kind)
    slates = agent.pull(X[:3], top_k=2, available=[[1, 1, 1], [0, 1, 0], [1, 0, 1]])
    agent.update(X[:3], [Y[:2], Y[2:3], Y[3:5]])
    named.update(X[[0, 0, 1, 2, 2]], Y[:5], arm=[token for slate in slates for token in slate])
    assert_same_beliefs(beliefs(agent, X), beliefs(named, X))


@kinds
@libraries
def test_frames_are_matched_by_name(kind, library):
    frame, agent = library.DataFrame(COLUMNS), make_agent(kind)
    agent.pull(frame)
    warm(kind, frame[["c", "a", "b"]], agent)
    for contexts in (frame[["b", "c", "a"]], pd.DataFrame(COLUMNS), X):
        assert_same_beliefs(beliefs(agent, contexts), beliefs(warm(kind), X))


@kinds
def test_names_first_seen_in_a_scalar_update_hold_too(kind):
    frame, agent, plain = pd.DataFrame(COLUMNS), make_agent(kind), make_agent(kind)
    for i, order in enumerate(["abc", "cab", "bca"]):
        agent.update(frame[list(order)][i : i + 1], Y[i], arm="A")
    plain.update(X[:3], Y[:3], arm="A")
    assert_same_beliefs(beliefs(agent, frame), beliefs(plain, X))


def test_a_fitted_learner_brings_its_column_names():
    frame = pd.DataFrame(COLUMNS)
    learner = NormalRegressor(1.0).fit(frame, Y)
    arms = [Arm("new", learner=NormalRegressor(1.0)), Arm("old", learner=learner)]
    agent = ContextualAgent(arms, ThompsonSampling())
    assert_allclose(beliefs(agent, frame[["c", "b", "a"]]).means[1], X @ ridge(X, Y)[0])
    for contexts, cause in [(frame[["c", "b", "a"]], "columns"), (X[:, :2], "features")]:
        with pytest.raises(ValueError, match=cause):
            agent.add_arm(Arm("odd", learner=NormalRegressor(1.0).fit(contexts, Y)))
    assert len(agent.arms) == 2


@kinds
@libraries
def test_bad_contexts_are_named_and_change_nothing(kind, library):
    frame = library.DataFrame(COLUMNS)
    agent = warm(kind, frame)
    for bad, cause in [
        (frame[["a", "c"]], "'b'"),
        (library.DataFrame({**COLUMNS, "d": Y}), "'d'"),
        (library.DataFrame({**COLUMNS, "b": ["x"] * 30}), "'b'"),
        (library.DataFrame({**COLUMNS, "c": [*Y[:29], None]}), "row 29 of column 'c'"),
        (X[:, :2], "2 features"),
        (Y, "shape"),
    ]:
        for call in (agent.pull, lambda contexts: warm(kind, contexts, agent)):
            with pytest.raises(ValueError, match=cause):
                call(bad)
    for rows in (1, 29):
        with pytest.raises(ValueError, match=f"X has {rows} rows"):
            warm(kind, X[:rows], agent)
    assert_same_beliefs(beliefs(agent, X), beliefs(warm(kind), X))


@kinds
def test_a_refused_first_call_fixes_no_columns(kind):
    agent = make_agent(kind)
    with pytest.raises(ValueError, match="nan"):
        agent.update(pd.DataFrame({"z": [1]}), np.nan, arm="A")
    agent.policy = OwnPolicy()
    agent.policy.select = lambda *arguments: []
    with pytest.raises(ValueError, match="select"):
        agent.pull(pd.DataFrame({"x": [1], "y": [1], "z": [1], "w": [1]}))
    warm(kind, pd.DataFrame(COLUMNS), agent)
    assert_same_beliefs(beliefs(agent, X), beliefs(warm(kind), X))


@kinds
@pytest.mark.parametrize("policy", [ThompsonSampling, OwnPolicy])
def test_the_transformer_runs_once_a_call(kind, policy):
    class Squares:
        calls = 0

        def transform(self, X):
            self.calls += 1
            return np.hstack([X, X**2])

    transformer = Squares()
    agent = warm(kind, X, transforming(kind, transformer))
    assert transformer.calls == 1
    squared = np.hstack([X, X**2])
    assert_same_beliefs(beliefs(agent, X), beliefs(warm(kind, squared), squared))
    agent.policy = policy()
    agent.pull(np.tile(X, (1000, 1)), available=np.tile([[1, 1, 1], [0, 1, 1]], (15_000, 1)))
    agent.update(X[:1], 1.0, arm="A")
    assert transformer.calls == 4


@kinds
def test_an_arm_can_be_added_behind_a_transformer(kind):
    agent, plain = warm(kind, X, transforming(kind, FunctionTransformer())), warm(kind)
    add_arm(agent, "D")
    add_arm(plain, "D")
    assert_same_beliefs(beliefs(agent, X), beliefs(plain, X))


@kinds
@libraries
def test_a_transformer_reads_a_frame_of_text_by_name(kind, library):
    frame = library.DataFrame({"city": ["Oslo", "Lima"] * 15, "age": Y})
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder=StandardScaler())
    agent = warm(kind, frame[["age", "city"]], transforming(kind, encoder.fit(frame)))
    numbers = encoder.transform(frame)
    assert_same_beliefs(beliefs(agent, frame), beliefs(warm(kind, numbers), numbers))
    with pytest.raises(ValueError, match="'age'"):
        agent.pull(frame[["city"]])


@libraries
def test_a_reward_function_sees_its_rows_of_the_frame_as_given(library):
    def worth(name):
        return lambda rate, X: rate * (X["wants"] == name).to_numpy()

    wants = np.random.default_rng(0).choice(["tea", "jam"], 40_000).tolist()
    arms = [Arm(name, worth(name), BetaBernoulli()) for name in ("tea", "jam")]
    agent = ContextualAgent(arms, ThompsonSampling(), 0)
    assert agent.pull(library.DataFrame({"wants": wants})) == wants


def test_a_reward_function_of_the_wrong_shape_names_its_arm():
    arms = [Arm("A", lambda mean, X: mean * X[:, :1], NormalRegressor(1.0))]
    with pytest.raises(ValueError, match=r"'A'.*\(size, rows\)"):
        ContextualAgent(arms, ThompsonSampling()).pull(X)
