"""Whatever names its entries is matched by name or refused, and times are never numbers."""

from collections import namedtuple
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import FunctionTransformer

import bayesarms as ba
from bayesarms import Arm
from bayesarms.evaluation import evaluate
from bayesarms.simulation import BernoulliBandit, ClassificationBandit, simulate
from tests.support import beliefs, make_agent, tallies, teach


def as_namedtuple(values):
    return namedtuple("Row", values)(**values)


def as_structured(values):
    return np.array([tuple(values.values())], [(k, type(v)) for k, v in values.items()])


RECORDS = {
    "dict": dict,
    "series": pd.Series,
    "namedtuple": as_namedtuple,
    "structured": lambda values: as_structured(values)[0],
    "pandas": lambda values: pd.DataFrame([values]),
    "polars": lambda values: pl.DataFrame([values]),
    "column": lambda values: pd.Series(values).to_frame(),
    "arrow": lambda values: pa.Table.from_pylist([values]),
}
TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.Table.from_pylist,
    "batch": pa.RecordBatch.from_pylist,
    "struct": pl.Series,
    "dicts": list,
    "series": lambda rows: [pd.Series(row) for row in rows],
    "namedtuples": lambda rows: [as_namedtuple(row) for row in rows],
    "structured": lambda rows: np.concatenate([as_structured(row) for row in rows]),
}
records = pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
one_row = pytest.mark.parametrize("record", [RECORDS[name] for name in RECORDS if name != "column"])
tables = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


def ranked_c_b_a():
    return teach(make_agent("plain"), [0.1, 0.5, 0.9], times=10**4)


def gains(agent, call):
    before = tallies(agent)[:, 1]
    call()
    return (tallies(agent)[:, 1] - before).round(6).tolist()


@records
@pytest.mark.parametrize("way", ["update", "nested", "reward", "weights"])
def test_a_slate_s_outcomes_go_to_the_arms_that_they_name(record, way):
    agent, y = ranked_c_b_a(), record({"A": 1, "B": 0, "C": 0})
    (decision,) = agent.decide(top_k=3)
    assert agent.pull(top_k=3) == [list(decision.tokens)] == [["C", "B", "A"]]
    calls = {
        "update": lambda: agent.update(y),
        "nested": lambda: agent.update([y]),
        "reward": lambda: agent.reward(decision, y),
        "weights": lambda: agent.update([1, 1, 1], y),
    }
    assert gains(agent, calls[way]) == [1, 0, 0]


@tables
def test_several_slates_are_matched_row_by_row(table):
    agent = ranked_c_b_a()
    agent.pull(2, top_k=3)
    y = table([{"A": 1, "B": 0, "C": 0}, {"A": 1, "B": 1, "C": 0}])
    assert gains(agent, lambda: agent.update(y)) == [2, 1, 0]


def test_a_batch_s_outcomes_go_to_the_arms_that_they_name():
    agent, masks = make_agent("plain"), np.eye(3, dtype=bool)
    assert agent.pull(2, available=masks[[2, 0]]) == ["C", "A"]
    assert gains(agent, lambda: agent.update(pd.Series({"A": 1, "C": 0}))) == [1, 0, 0]
    assert gains(agent, lambda: agent.update(pd.Series({"ann": 1, "bo": 0}))) == [0, 0, 1]
    agent.pull(2, available=["A"])
    with pytest.raises(ValueError, match="more than once"):
        agent.update(pd.Series({"A": 1, "C": 0}))


@pytest.mark.parametrize(
    "y", [{"A": 1, "C": 0}, pd.Series({"A": 1, "C": 0}), {"C": 1, "B": 0, "A": 0}]
)
def test_outcomes_for_arms_that_were_not_shown_are_refused(y):
    agent = ranked_c_b_a()
    agent.pull(top_k=2)
    with pytest.raises(ValueError, match="the arms"):
        agent.update(y)


def test_integer_labels_that_might_be_row_numbers_are_refused():
    agent = teach(make_agent("plain", [1, 2, 3]), [0.1, 0.5, 0.9], times=10**4)
    y = pd.Series({1: 1, 2: 0, 3: 0})
    agent.pull(top_k=3)
    by_day = pd.concat({"Monday": y})
    for unclear in (y, y.rename_axis("item"), y.to_frame(), y.to_frame().T, by_day):
        with pytest.raises(ValueError, match="tokens or row numbers"):
            agent.update(unclear)
    assert gains(agent, lambda: agent.update(y.to_dict())) == [1, 0, 0]
    assert gains(agent, lambda: agent.update(y.reset_index(drop=True))) == [0, 0, 1]


@pytest.mark.parametrize(
    ("arm", "successes"),
    [
        ([2, 0, 1], pd.Series({1: 90, 0: 1, 2: 1})),
        ([2, 0, 1], pd.Series([90, 1, 1]).rename_axis("arm")),
        (pd.Series([2, 0, 1], index=[7, 8, 9]), pd.Series({1: 90, 0: 1, 2: 1})),
        (pd.Series(["C", "A", "B"]), pd.Series({"A": 90, "B": 1, "C": 1})),
        (["B", "C"], pd.Series({"A": 90, "B": 1})),
        ("C", pd.Series({"A": 90})),
        ([0, 1], pd.Series({1: 90, 2: 1})),
        (list("ABC"), as_namedtuple({"C": 90, "B": 1, "A": 1})),
        (list("AB"), pd.Series({("Monday", "B"): 90, ("Monday", "A"): 1})),
    ],
)
def test_counts_whose_labels_contradict_arm_are_refused(arm, successes):
    with pytest.raises(ValueError, match="different orders"):
        make_agent("plain", [0, 1, 2, *"ABC"]).update_counts(arm, successes, 100)


def test_row_numbers_stay_positional():
    agent = make_agent("plain", range(3), adapt=False)
    log = pd.DataFrame({"arm": [0, 1, 2], "wins": [1, 1, 90]})
    named = log.rename_axis("row").assign(arm=[2, 2, 2], wins=[30, 30, 30])
    assert gains(agent, lambda: agent.update_counts(named.arm.tolist(), named.wins, 50)) == [
        0,
        0,
        90,
    ]
    for arm, wins in [([2, 0, 1], pd.Series([90, 1, 1])), (log.arm[::-1], log.wins[::-1])]:
        assert gains(agent, lambda a=arm, w=wins: agent.update_counts(a, w, 100)) == [1, 1, 90]


def test_indexes_that_overlap_must_agree():
    X = pd.DataFrame({"u": [1.0, 2.0]}, index=["ann", "bo"])
    with pytest.raises(ValueError, match="different orders"):
        make_agent("contextual").update(X, pd.Series({"bo": 1, "cy": 0}), arm="A")


def served(available, tokens=range(5)):
    return set(make_agent("plain", tokens).pull(300, available=available))


@pytest.mark.parametrize(
    "stock", [{0: 0, 1: 0, 2: 0, 3: 4, 4: 1}, {3: 4, 4: 1}, {4: 1, 3: 1, 0: 0}]
)
def test_stock_that_could_be_a_column_of_tokens_is_refused(stock):
    with pytest.raises(ValueError, match=r"column of tokens.*stock"):
        served(pd.Series(stock))
    assert served(stock) == {3, 4}


@pytest.mark.parametrize("stock", [{0: 0, 1: 0, 2: 4}, {0: 0, 1: 0, 2: 0, 3: 4, 4: 1, 5: 2}])
def test_stock_with_a_named_index_is_never_taken_for_tokens(stock):
    with pytest.raises(ValueError, match=r"column of tokens.*stock"):
        served(pd.Series(stock, name="stock").rename_axis("item"))


def test_stock_that_could_be_nothing_else_is_read_by_token():
    assert served(pd.Series({0: 0, 1: 0, 2: 0, 3: 40, 4: 1})) == {3, 4}
    for record in (pd.Series, as_namedtuple):
        assert served(record({"C": 2, "B": 0, "A": 7}), "ABC") == {"A", "C"}
        assert served(record({"C": True, "B": False, "A": False}), "ABC") == {"C"}


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array, pd.Index, np.array, tuple])
def test_a_column_of_tokens_is_one(column):
    assert served(column([3, 4, 3])) == {3, 4}
    assert served(column([4, 2, 0, 1, 3])) == set(range(5))


def test_a_column_cut_from_a_table_is_one_of_tokens():
    items = pd.DataFrame({"item": [4, 2, 0, 1, 3], "stock": [0, 5, 0, 2, 0]})
    assert served(items.item[items.stock > 0]) == {1, 2}


@tables
def test_a_mask_s_columns_are_matched_with_the_arms(table):
    mask = table([{"C": True, "A": False, "B": False}, {"C": False, "A": False, "B": True}])
    assert make_agent("plain").pull(2, available=mask) == ["C", "B"]


@tables
@pytest.mark.parametrize("kind", ["contextual", "shared"])
def test_contexts_are_matched_by_name(table, kind):
    agent, plain, rows = make_agent(kind), make_agent(kind), [[1.0, 2.0], [3.0, -1.0]]
    agent.update(table([{"u": u, "v": v} for u, v in rows]), [1, 0], arm=["A", "B"])
    turned = table([{"v": v, "u": u} for u, v in rows])
    agent.update(turned, [2, 1], arm=["A", "C"])
    plain.update(rows * 2, [1, 0, 2, 1], arm=list("ABAC"))
    assert_allclose(beliefs(agent, turned).means, beliefs(plain, rows).means)
    for each, X in ((agent, turned), (plain, rows)):
        each.reward(each.decide(X, available=["B"])[1], 5)
    assert_allclose(beliefs(agent, rows).means, beliefs(plain, rows).means)
    with pytest.raises(ValueError, match=r"lacks the columns \['u'\]"):
        agent.pull(table([{"v": 1.0, "w": 2.0}]))


@records
@tables
def test_an_arm_s_features_are_matched_by_name(record, table):
    rows = [{"size": 1.0, "age": 5.0}, {"size": 2.0, "age": 6.0}]
    if table in (TABLES["polars"], TABLES["arrow"], TABLES["batch"], TABLES["struct"]):
        rows = [{"token": token, **row} for token, row in enumerate(rows)]
    features = ba.ArmFeatures(table(rows), interactions=False, identity=False)
    agent = ba.SharedModelAgent([Arm(0), Arm(1)], ba.UCB1(), features, ba.NormalRegressor())
    agent.add_arm(Arm(2), record({"age": 7.0, "size": 3.0}))
    assert features([[0]], [2]).tolist() == [[1, 0, 3, 7]]
    with pytest.raises(ValueError, match="size"):
        agent.add_arm(Arm(3), record({"age": 7.0, "weight": 3.0}))


@pytest.mark.parametrize("kind", ["contextual", "shared"])
def test_a_transformer_s_output_is_matched_by_name(kind, tmp_path):
    def build(function):
        transformer = FunctionTransformer(function)
        if kind == "contextual":
            return make_agent(kind, transformer=transformer)
        features = ba.ArmFeatures(transformer=transformer)
        return ba.SharedModelAgent([Arm("A")], ba.UCB1(), features, ba.NormalRegressor())

    agent = build(pd.get_dummies)
    agent.update(pd.DataFrame({"d": ["phone"]}), 1, arm="A")
    agent.save(tmp_path / "agent")
    for each in (agent, agent.fresh(), ba.load(tmp_path / "agent", build(pd.get_dummies))):
        with pytest.raises(ValueError, match=r"d_phone.*d_tv"):
            each.update(pd.DataFrame({"d": ["tv"]}), 1, arm="A")

    agent = build(lambda X: pd.DataFrame(X))
    agent.update([{"u": 1, "v": 0}], 1, 1000, arm="A")
    assert beliefs(agent, [{"v": 0, "u": 1}]).means[0, 0] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("record", [dict, pd.Series, as_namedtuple])
def test_a_prior_is_matched_with_the_columns(record, tmp_path):
    X = pd.DataFrame({"u": [1.0, 0.0], "v": [0.0, 1.0]})
    learner = ba.NormalRegressor(
        mu=record({"v": 2.0, "constant": 10.0, "u": 1.0}), fit_intercept=True
    )
    agent = ba.ContextualAgent([Arm("A", learner=learner)], ba.UCB1())
    agent.save(tmp_path / "agent")
    for each in (agent, ba.load(tmp_path / "agent")):
        assert_allclose(beliefs(each, X).means, [[11, 12]])
    with pytest.raises(ValueError, match="mu lacks"):
        ba.NormalRegressor(mu=record({"v": 2.0, "w": 1.0})).fit(X, [0, 0])


def test_records_that_hold_their_tokens_are_not_paired_by_position():
    features = ba.ArmFeatures([{"item": 20, "size": 2.0}, {"item": 10, "size": 1.0}])
    with pytest.raises(ValueError, match="'item' holds the tokens"):
        ba.SharedModelAgent([Arm(10), Arm(20)], ba.UCB1(), features, ba.NormalRegressor())


def test_a_learner_that_gets_bare_numbers_keeps_the_order_that_it_was_fitted_in():
    class Slow(ba.NormalRegressor):
        def decay(self, *, decay_rate):
            return super().decay(decay_rate=decay_rate**0.5)

    X = pd.DataFrame({"u": [1.0], "v": [0.0]})
    agent = ba.ContextualAgent([Arm("A", learner=Slow().fit(X, [10]))], ba.BayesianUCB())
    with pytest.raises(ValueError, match=r"\['u', 'v'\], in that order"):
        agent.pull(X[["v", "u"]])
    agent.add_arm(Arm("B", learner=Slow(mu={"v": 2.0, "u": 1.0})))
    assert_allclose(beliefs(agent, X).means, [[5], [1]])
    with pytest.raises(ValueError, match="made for 3"):
        agent.add_arm(Arm("C", learner=Slow(mu=[0, 0, 0])))

    class Squares(ba.NormalRegressor):
        def sample(self, X, size=1):
            return super().sample(np.hstack([X, X**2]), size)

    agent.add_arm(Arm("C", learner=Squares(mu=[0, 0, 0, 0])))
    assert agent.pull(X, available=["C"]) == ["C"]


@one_row
def test_a_bandit_s_arms_are_matched_with_the_agent_s(record):
    result = simulate(
        {"a": make_agent("plain")}, BernoulliBandit(record({"C": 1.0, "A": 0.0, "B": 0.5})), 1, 1
    )
    assert result.truth["a"].tolist() == [[0, 0.5, 1]]


def test_a_bandit_s_classes_are_matched_with_the_agent_s_arms():
    bandit = ClassificationBandit(np.ones((4, 1)), list("AAAB"))
    assert simulate({"a": make_agent("contextual", "BA")}, bandit, 4).truth["a"].tolist() == [
        [0.25, 0.75]
    ]


@one_row
def test_a_target_s_probabilities_are_matched_with_the_log(record):
    log = {"arm": ["A", "B"], "reward": [0, 1], "probability": 0.5}
    assert evaluate(record({"B": 0.8, "A": 0.2}), **log).snipw.value == pytest.approx(0.8)


TIMES = [date(2025, 1, 1), datetime(2025, 1, 1), timedelta(seconds=3), time(3)]


@pytest.mark.parametrize("value", TIMES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_of_times_is_no_number(table, value):
    X = table({"u": [1.0], "when": [value]})
    with pytest.raises(ValueError, match="column 'when'"):
        make_agent("contextual").pull(X)
    agent = make_agent("plain", learner=ba.NormalRegressor)
    agent.pull(top_k=2)
    with pytest.raises(ValueError, match="must be a number"):
        agent.update(X)


@pytest.mark.parametrize("value", [np.timedelta64(1, "ns"), np.datetime64(1, "ns")], ids=str)
def test_a_numpy_time_is_no_number(value):
    agent, column = make_agent("contextual"), np.array([value])
    for call in [
        lambda: agent.update([[1]], value, arm="A"),
        lambda: agent.update([[1]], np.ma.array(column), arm="A"),
        lambda: agent.update([[1]], 1, value, arm="A"),
        lambda: agent.update([[1]], np.array([value], dtype=object), arm="A"),
        lambda: agent.update_counts([[1]], "A", 0, value),
        lambda: agent.pull([[1.5, value]]),
        lambda: agent.pull([column, [1.5]]),
        lambda: agent.pull([[1]], top_k=value),
        lambda: agent.decay(decay_rate=0.5, steps=value),
        lambda: ba.BetaBernoulli(value).fit([[1]], [1]),
        lambda: ba.Agent([Arm("A", lambda _: value, ba.BetaBernoulli())], agent.policy).pull(),
    ]:
        with pytest.raises(ValueError):
            call()
    assert not tallies(agent).any()


@pytest.mark.parametrize("backend", ["pandas", "polars"])
@pytest.mark.parametrize(
    "tokens",
    [[5, 9.99], [("a", 1), ("b", 2)], ["A", 1], [None, ("a",)], [None, "A"], [True, 2], [2**70, 1]],
    ids=str,
)
def test_any_tokens_make_a_frame(backend, tokens):
    column = make_agent("plain", tokens).summary().to_frame(backend)["token"].to_list()
    assert [None if token != token else token for token in column] == tokens
