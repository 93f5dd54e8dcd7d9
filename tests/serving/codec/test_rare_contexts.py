"""Contexts of rarer types come back from the log with their values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesarms as ba
from tests.serving.conftest import sqlite_only
from tests.serving.helpers import WINDOW, assert_same, linear, sql


class Ones:
    def transform(self, X):
        return np.ones((len(X), 1))


def logged(start, clock, X):
    live = start(linear(transformer=Ones()))
    live.decide(X)
    clock.now += WINDOW
    return live.log().X


def test_sparse_integers_keep_their_gaps(start, clock):
    X = pd.DataFrame({"a": [np.nan, 3]}).astype(pd.SparseDtype(int, np.nan))
    back = logged(start, clock, X)
    assert back.a.isna().tolist() == [True, False] and back.a[1] == 3


def test_a_timestamp_with_a_dateutil_zone_is_learned(start, clock):
    X = [[pd.Timestamp("2020-01-01 12:00", tz="dateutil/Europe/Paris")]]
    ((back,),) = logged(start, clock, X)
    assert back == X[0][0] and back.hour == 12


@pytest.mark.parametrize("dtype", ["T", [("a", "f4"), ("b", "U2")]])
def test_arrays_of_text_and_of_records(start, clock, dtype):
    X = np.array([("1", "x"), ("2", "y")], dtype)
    back = logged(start, clock, X)
    assert back.dtype == X.dtype and back.tolist() == X.tolist()


@sqlite_only
def test_so_does_a_column_of_them(start, clock):
    X = pd.DataFrame({"at": [pd.Timestamp("2020-07-01 12:00", tz="dateutil/Europe/Paris")]})
    assert logged(start, clock, X)["at"].dt.hour.tolist() == [12]


@sqlite_only
def test_categories_keep_their_codes_though_the_unused_ones_are_not_logged(start, clock):
    sizes = ["s", "m", "l", "xl"]
    X = pd.DataFrame({"size": pd.Categorical(["l", None, "m"], sizes), "n": [30, 30, 20]})
    back = logged(start, clock, X.astype({"n": pd.CategoricalDtype([10, 20, 30])}))
    assert back["size"].cat.codes.tolist() == [2, -1, 1] and back["n"].cat.codes.tolist() == [
        2,
        2,
        1,
    ]
    assert pd.get_dummies(back).shape == (3, 7) and back["n"].astype(int).tolist() == [30, 30, 20]
    live = start(linear(transformer=Ones()), name="polars")
    live.decide(pl.DataFrame({"size": pl.Series(["l", None], dtype=pl.Enum(sizes))}))
    clock.now += WINDOW
    assert live.log().X["size"].to_physical().to_list() == [2, None]


@sqlite_only
def test_labels_that_are_numbers_are_learned_as_labels(start, clock, url):
    def auto():
        return ba.ContextualAgent([ba.Arm("A", learner=ba.AutoLearner())], ba.ThompsonSampling())

    live, plain = start(auto()), auto()
    rows = [pd.DataFrame({"shop": pd.Categorical([shop])}) for shop in [1, 2, 3] * 4]
    outcomes = [0, 9, 1] * 4
    for X, y in zip(rows, outcomes, strict=True):
        live.reward(*live.decide(X), y)
    plain.update(pd.concat(rows).astype("category"), outcomes, arm=["A"] * 12)
    clock.now += WINDOW
    assert_same(live, plain, rows[1])
    assert len(sql(url, "SELECT digest FROM bayesarms_definitions")) == 1


@sqlite_only
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "table",
    [
        lambda vector: pd.DataFrame({"v": [vector]}),
        lambda vector: pd.DataFrame({"v": [list(vector)]}),
        lambda vector: pl.DataFrame({"v": vector[None]}),
        lambda vector: [{"v": vector}],
    ],
)
def test_an_embedding_takes_little_more_than_base_64_of_its_bytes(start, clock, url, table, dtype):
    vector = np.random.default_rng(0).normal(size=4096).astype(dtype)
    back = logged(start, clock, table(vector))
    assert list(back[0]["v"] if isinstance(back, list) else back["v"][0]) == list(vector)
    ((size,),) = sql(url, "SELECT length(context) FROM bayesarms_decisions")
    assert size < 1.4 * vector.nbytes
