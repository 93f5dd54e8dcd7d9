"""What is learned from the log is what the agent would have learned from the rows themselves."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bayesarms as ba
from bayesarms.evaluation import evaluate
from tests.serving.helpers import WINDOW, assert_same, linear

X = np.random.default_rng(0).normal(size=(6, 2))
TOWNS = ["Ayr", "Bath", None, "Ayr", "Bath", "it's"]
PEOPLE = pd.DataFrame(
    {
        "town": pd.Categorical(TOWNS),
        "street": TOWNS[::-1],
        "age": range(6),
        "visits": pd.array([1, None, 2, 3, 4, 5], dtype="Int64"),
        "seen": pd.date_range("2024-03-30", periods=6, tz="Europe/Paris"),
    },
    index=list("uvwxyz"),
)
POLARS = pl.DataFrame({"town": TOWNS, "age": range(6)})
RECORDS = [{"town": str(town), "age": age} for age, town in enumerate(TOWNS)]
TEXTS = ["red hat", "blue hat", "red cap"] * 2


def encoded(frame, columns):
    encoder = make_column_transformer((OneHotEncoder(), columns), (StandardScaler(), ["age"]))
    return encoder.fit(frame)


def shared(featurizer):
    arms = [ba.Arm(token) for token in "ABC"]
    return ba.SharedModelAgent(arms, ba.ThompsonSampling(), featurizer, ba.NormalRegressor(1.0))


def by_index(X, tokens):
    hours = X["seen"].dt.hour
    return np.column_stack([X.index.map(ord), hours, X["visits"].isna(), list(map(ord, tokens))])


CASES = {
    "array": (linear, X),
    "lists": (linear, X.tolist()),
    "sparse": (linear, sparse.csr_matrix(X * (X > 0))),
    "pandas": (lambda: linear(transformer=encoded(PEOPLE, ["town", "street"])), PEOPLE),
    "polars": (lambda: linear(transformer=encoded(POLARS, ["town"])), POLARS),
    "dicts": (lambda: linear(transformer=DictVectorizer().fit(RECORDS)), RECORDS),
    "texts": (lambda: linear(transformer=CountVectorizer().fit(TEXTS)), pd.Series(TEXTS)),
    "table": (lambda: shared(ba.ArmFeatures({"A": [1], "B": [2], "C": [4]})), X),
    "function": (lambda: shared(by_index), PEOPLE),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_context(start, clock, case):
    build, rows = CASES[case]
    one, other, plain = start(build()), start(build()), build()
    decisions = one.decide(rows[:2], top_k=2) + other.decide(rows[2:3], top_k=2, key="k")
    decisions += other.decide(rows[3:], top_k=2)
    for row, decision in enumerate(decisions):
        one.reward(decision, [row, 1])
        for token, y in zip(decision.tokens, [row, 1], strict=True):
            plain.update(rows[row : row + 1], y, arm=token)
    (repeat,) = one.decide(rows[:1], key="k")
    assert (plain.summary(repeat.context).mean == plain.summary(rows[2:3]).mean).all()
    clock.now += WINDOW
    assert_same(start(build()), plain, rows[:1])
    log, rebuilt = one.log(), build()
    for slot in (log, one.log(slot=1)):
        rebuilt.update(slot.X, slot.reward, arm=slot.arm)
    assert_same(rebuilt, plain, rows[:1])


def test_the_first_decision_fixes_the_columns_for_every_worker(start, clock):
    one, other = start(linear()), start(linear())
    other.sync()
    with pytest.raises(ValueError, match="top_k"):
        one.decide([[1, 2, 3]], top_k=0)
    one.decide(pd.DataFrame({"a": [1], "b": [2]}))
    with pytest.raises(ValueError, match="3 features"):
        other.decide([[1, 2, 3]])
    with pytest.raises(ValueError, match="row 0 of column 'b'"):
        other.decide(pd.DataFrame({"a": [1], "b": [np.nan]}))
    other.decide(pl.DataFrame({"b": [4.5], "a": [3]}))
    other.decide([[5, 6]])
    assert other.decide(np.empty((0, 2))) == []
    clock.now += WINDOW
    log = one.log()
    assert sorted(log.X.to_numpy().tolist()) == [[1, 2], [3, 4.5], [5, 6]]
    assert list(log.X.columns) == ["a", "b"]


def test_a_contextual_log_feeds_evaluate(start, clock):
    live = start(linear(), default_reward=2.0)
    live.decide(np.tile(X, (5, 1)).tolist())
    clock.now += WINDOW
    assert evaluate(live.snapshot(), **live.log()).snipw.value == pytest.approx(2)


def test_requests_that_cannot_be_logged_are_refused(start):
    contextual, plain = start(linear(), name="contextual"), start()
    with pytest.raises(TypeError, match="pass X"):
        contextual.decide()
    with pytest.raises(TypeError, match="X cannot be logged"):
        contextual.decide([[object()]])
    with pytest.raises(ValueError, match="n must be"):
        plain.decide([[1.0]])
    for key in ("", "a\x00", "x" * 256, 1.5, "\ud800"):
        with pytest.raises(ValueError, match="key"):
            plain.decide(key=key)
