"""`AutoLearner` reads a table as the user has it."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesarms import AutoLearner
from bayesarms.inputs import read_cells

RNG = np.random.default_rng(0)
START = pd.Timestamp("2025-01-06")


def customers(rows, rng=RNG):
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "income": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(10, 2, rows)),
            "device": rng.choice(["phone", "laptop", None], rows),
            "email": [f"user{i}@example.org" for i in rng.integers(10**9, size=rows)],
            "member": rng.random(rows) < 0.3,
            "seen": START + pd.to_timedelta(rng.integers(10**7, size=rows), "s"),
            "constant": 1.0,
        }
    )


X = customers(60)
Y = X.age.to_numpy() / 20 + RNG.normal(size=60)


@pytest.fixture(scope="module")
def fitted():
    return AutoLearner().fit(X, Y)


SAME_TABLE = {
    "polars": lambda: pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list")),
    "reordered": lambda: X[X.columns[::-1]],
    "records": lambda: X.to_dict("records"),
    "objects": lambda: X.to_numpy(),
    "lists": lambda: X.to_numpy().tolist(),
    "nullable": X.convert_dtypes,
    "categories": lambda: X.astype({"device": "category", "email": "category"}),
    "decimals": lambda: X.assign(age=[Decimal(int(age)) for age in X.age]),
    "local time": lambda: X.assign(seen=X.seen.dt.tz_localize("Asia/Tokyo")),
}


@pytest.mark.parametrize("form", SAME_TABLE.values(), ids=SAME_TABLE)
def test_every_form_of_a_table_is_the_same(fitted, form):
    assert_allclose(fitted.predict(form()), fitted.predict(X))
    assert_allclose(AutoLearner().fit(form(), Y).predict(form()), fitted.predict(X), 1e-6)


def test_one_row_reads_as_it_does_in_its_table(fitted):
    alone = [fitted.predict(pd.DataFrame([row]))[0] for row in X[:20].to_dict("records")]
    assert_allclose(alone, fitted.predict(X[:20]))


def test_the_scale_of_a_column_and_the_unit_of_the_outcome_change_nothing(fitted):
    scaled = X.assign(age=X.age * 1e-9 + 3e-7, income=X.income * 1e12, constant=-7.0)
    mean, deviation = AutoLearner().fit(scaled, 1e9 + 1e3 * Y).moments(scaled)
    assert_allclose([(mean - 1e9) / 1e3, deviation / 1e3], fitted.moments(X), 1e-5)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (X.drop(columns="device"), "lacks the columns.*'device'"),
        (X.assign(income=np.inf), "'income'.*inf"),
        (X.assign(email=[[[1]]] * 60), "'email'.*lists"),
        (X.assign(email=[np.ones(4097)] * 60), "'email'.*4,096"),
        (X.assign(email=[[f"tag {i}" for i in range(257)]] * 60), "'email'.*256"),
        (X.assign(email=object()), "'email'.*not a real number"),
        (X.to_numpy()[:, :3], "3 features, but 7"),
        (np.zeros((60, 5001)), "at most 5,000 columns"),
    ],
)
def test_a_bad_column_is_named_and_changes_nothing(fitted, bad, cause):
    before = fitted.predict(X)
    for call in (lambda: fitted.predict(bad), lambda: fitted.partial_fit(bad, Y)):
        with pytest.raises(ValueError, match=cause):
            call()
    assert_allclose(fitted.predict(X), before)


@pytest.mark.parametrize("stray", ["n/a", None, START, ["a", "b"], [0.5, 1.5]])
@pytest.mark.parametrize("spell", [float, str])
def test_a_stray_among_numbers_or_numerals_is_a_gap(stray, spell):
    learner = AutoLearner().fit([[stray]], [0.0])
    learner.partial_fit([[spell(age + 0.5)] for age in X.age], Y)
    expected = AutoLearner().fit([[None]], [0.0]).partial_fit(X[["age"]].to_numpy() + 0.5, Y)
    assert_allclose(learner.predict([[20], ["70"]]), expected.predict([[20], [70]]), 1e-6)


DAYS = START + pd.to_timedelta(range(60), "D")
AMOUNTS = X.age * 37.25 - 1000
VECTORS = RNG.integers(-99, 99, (60, 3)) / 4
SPELLINGS = {
    "thousands": (AMOUNTS, AMOUNTS.map("{:,.2f}".format)),
    "money": (AMOUNTS.abs(), AMOUNTS.abs().map("${:,.2f}".format)),
    "percent": (AMOUNTS, AMOUNTS.map("{:.2f} %".format)),
    "slashes": (DAYS, DAYS.strftime("%Y/%m/%d")),
    "a named zone": (DAYS, DAYS.strftime("%Y-%m-%d %H:%M:%S UTC")),
    "periods": (DAYS, DAYS.to_period("D")),
    "decimals": (VECTORS.tolist(), [[*map(Decimal, row)] for row in VECTORS]),
    "flags": ((1.0 * (VECTORS > -15)).tolist(), (1 * (VECTORS > -15)).tolist()),
    "gaps in embeddings": ([[0.5, np.nan]] * 2, [[0.5, pd.NA], [np.float32(0.5), None]]),
    "signed hashes": ([[str(-(2**62)), "5"]], [[-(2**62), 5]]),
    "padded ids": ([["7", "0"], ["7", "-1"]], [[7, 0, 0], [-1, -1, 7]]),
    "clock times": ([dt.time(9, 30), dt.time(23, 5, 7)], ["09:30", "23:05:07"]),
    "arrays with no dimensions": ([0.5, "a"], [np.array(0.5), np.array("a")]),
    "keys": ([[device] for device in X.device], [{device: 1}.keys() for device in X.device]),
}


@pytest.mark.parametrize(("plain", "spelled"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_column_reads_alike_however_it_is_written(plain, spelled):
    first, second = (read_cells(pd.DataFrame({"x": column})) for column in (plain, spelled))
    assert_array_equal(first.values, second.values)


def test_records_may_have_numbers_for_keys():
    rows = pd.DataFrame(VECTORS).to_dict("records")
    found = AutoLearner().fit(rows, Y).predict([dict(reversed(row.items())) for row in rows])
    assert_allclose(found, AutoLearner().fit(VECTORS, Y).predict(VECTORS))


def test_booleans_match_their_text():
    learner = AutoLearner().fit([[True], [False]] * 50, [1, 0] * 50)
    assert_allclose(learner.predict([["true"], ["False"]]), [1, 0], atol=0.01)


def test_each_time_keeps_its_own_zone():
    zones = ["America/New_York", "UTC", "Asia/Tokyo"]
    rows = [{"at": pd.Timestamp("2025-01-06 12:00Z").tz_convert(zone)} for zone in zones]
    learner = AutoLearner().fit(rows * 50, [0, 1, 2] * 50)
    assert_allclose(learner.predict(rows), [0, 1, 2], atol=0.01)


EFFECTS = {
    "a bump": (lambda n: RNG.random(n), lambda x: np.abs(x - 0.5) < 0.2),
    "a skewed number": (lambda n: RNG.lognormal(0, 5, n), lambda x: x > 1),
    "a gap": (lambda n: RNG.choice([np.nan, 1, 2], n), np.isnan),
    "numbered categories": (
        lambda n: pd.Categorical(RNG.integers(30, size=n)),
        lambda x: x.cat.codes % 2,
    ),
    "the weekend": (
        lambda n: START + pd.to_timedelta(RNG.integers(700, size=n), "D"),
        lambda x: x.dt.day_of_week > 4,
    ),
    "the evening": (
        lambda n: START + pd.to_timedelta(RNG.integers(10**4, size=n), "h"),
        lambda x: x.dt.hour > 16,
    ),
    "a tag": (
        lambda n: [RNG.choice(list("abcdefgh"), RNG.integers(6)).tolist() for _ in range(n)],
        lambda x: x.map(lambda tags: "a" in tags),
    ),
    "a store's code": (lambda n: RNG.integers(30, size=n).astype(str), lambda x: x.astype(int) % 2),
    "a large id": (lambda n: 2**60 + RNG.integers(6, size=n), lambda x: x % 2),
    "a decimal id": (
        lambda n: [Decimal(2**60 + i) for i in RNG.integers(6, size=n).tolist()],
        lambda x: x % 2,
    ),
    "an embedding": (
        lambda n: [*np.outer(RNG.choice([-1, 1], n), np.ones(384)) + RNG.normal(size=(n, 384))],
        lambda x: x.map(np.mean) > 0,
    ),
    "a duration": (
        lambda n: pd.to_timedelta(RNG.random(n), "h"),
        lambda x: x > dt.timedelta(minutes=30),
    ),
}


@pytest.mark.parametrize(("column", "effect"), EFFECTS.values(), ids=EFFECTS)
def test_it_finds(column, effect):
    frame = pd.DataFrame({"x": column(900), "noise": RNG.normal(size=900)})
    truth = np.asarray(effect(frame.x), dtype=float)
    learner = AutoLearner().fit(frame[:600], truth[:600] + RNG.normal(0, 0.3, 600))
    assert learner.score(frame[600:], truth[600:]) > 0.75
    assert learner.feature_importances_[0] > 10 * learner.feature_importances_[1]


def test_it_finds_what_two_columns_do_only_together():
    pairs = RNG.normal(size=(900, 2))
    truth = np.tanh(3 * pairs.prod(axis=1))
    learner = AutoLearner().fit(pairs[:600], truth[:600] + RNG.normal(0, 0.3, 600))
    assert learner.score(pairs[600:], truth[600:]) > 0.85
    assert learner.feature_groups_["nonlinear"] > 0.3


@pytest.mark.parametrize(("usual", "new"), [("old", "new"), (0.0, 5.0), (1.0, None), (None, "a")])
def test_a_value_first_seen_after_the_encoding_is_fixed_is_learned(usual, new):
    def rows(value, count):
        return [[x, value] for x in RNG.normal(size=count)]

    learner = AutoLearner().fit(rows(usual, 1000), RNG.normal(size=1000))
    assert learner.encoding_fixed_
    learner.partial_fit(rows(new, 700), RNG.normal(2, 1, 700))
    assert_allclose(learner.predict([[0, usual], [0, new]]), [0, 2], atol=0.25)


def test_repeats_of_a_few_contexts_do_not_fix_the_encoding_or_take_room():
    learner = AutoLearner().fit([["north"]] * 5000, RNG.normal(size=5000))
    learner.partial_fit([["south"]] * 100, RNG.normal(2, 1, 100))
    assert not learner.encoding_fixed_
    assert len(learner.get_state()["shared"]["held"]) == 2
    assert_allclose(learner.predict([["north"], ["south"]]), [0, 2], atol=0.3)


def test_it_keeps_no_text_and_then_no_rows(fitted):
    assert b"example.org" not in pickle.dumps(fitted)
    assert np.isin(Y, fitted.get_state()["shared"]["held"]).all()
    learner, sizes = AutoLearner(), []
    for rows in (1000, 1000, 4000):
        learner.partial_fit(customers(rows), RNG.random(rows))
        sizes.append(len(pickle.dumps(learner.get_state())))
    assert not learner.get_state()["shared"]["held"].size
    assert sizes[2] < 1.1 * sizes[1]  # the dates have not moved on, so little is added


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.inf, -np.inf])
def test_float32_is_read_quietly_and_its_infinities_are_refused(bad):
    learner = AutoLearner().fit(np.float32([[1], [2]]), [0, 1])
    with pytest.raises(ValueError, match=r"Column 0 of X holds -?inf"):
        learner.partial_fit(np.float32([[bad]]), [1])
