"""`compare` against slow obvious versions, simulated truth and data as users hold it."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import brentq

from bayesarms.experiments import compare
from bayesarms.experiments._lifts import _SCALES, _WEIGHTS, _squared_limit

DRIFT = {"arm": list("ABAB"), "reward": [150, 150, 760, 40], "trials": [5000, 5000, 19000, 1000]}


def visits(seed=0, rows=3000, lift=0.5):
    rng = np.random.default_rng(seed)
    day = rng.integers(12, size=rows)
    arm = np.where(rng.random(rows) < 0.2 + day / 20, "B", "A")
    bought = rng.random(rows) < (0.1 + day / 60) * np.where(arm == "B", 1 + lift, 1)
    amount = bought * rng.lognormal(3, 0.5, rows)
    return pd.DataFrame({"arm": arm, "day": day, "bought": bought, "amount": amount})


def figures(result):
    return np.array([result.lift, result.lower, result.upper])


def test_arms_are_compared_only_within_a_period():
    assert compare(**DRIFT, control="B").lift[1] > 0.15
    result = compare(**DRIFT, period=["Mon", "Mon", "Tue", "Tue"], control="B")
    assert result.tokens == ["B", "A"]
    assert result.lift == pytest.approx([0, 0])
    assert result.winner is None


def test_strata_separate_rows_within_a_period():
    result = compare(**DRIFT, period=[1] * 4, stratum=["uk", "uk", "us", "us"], control="B")
    assert result.lift == pytest.approx([0, 0])


def test_the_interval_is_what_a_slow_search_finds():
    log = visits()
    arm = control = of_arm = of_control = pooled = 0
    for _, day in log.groupby("day"):
        a, c = day.amount[day.arm == "B"], day.amount[day.arm == "A"]
        weight = len(a) * len(c) / len(day)
        arm, control = arm + weight * a.mean(), control + weight * c.mean()
        of_arm += weight**2 * a.var() / len(a)
        of_control += weight**2 * c.var() / len(c)
        pooled += weight * day.amount.var()
    gain = _SCALES**2 * ((arm + control) / 2) ** 2 / pooled

    def excess(ratio, risk):
        score = (arm - ratio * control) ** 2 / max(of_arm + ratio**2 * of_control, ratio * pooled)
        return _WEIGHTS @ (np.exp(score * gain / (1 + gain) / 2) / np.sqrt(1 + gain)) - 1 / risk

    ratio = arm / control
    ends = brentq(excess, 0.5, ratio, (0.08,)), brentq(excess, ratio, 4, (0.02,))
    result = compare(arm=log.arm, reward=log.amount, period=log.day, control="A")
    assert figures(result)[:, 1] == pytest.approx(np.array([ratio, *ends]) - 1, rel=1e-5)


def test_a_random_walk_crosses_the_limit_a_little_less_often_than_the_risk():
    steps = np.unique(np.geomspace(1, 1e7, 1500).round())
    noise = np.random.default_rng(0).standard_normal((3000, len(steps)))
    walks = (noise * np.sqrt(np.diff(steps, prepend=0))).cumsum(axis=1)
    assert 0.06 < (walks**2 / steps > _squared_limit(steps, 0.1)).any(axis=1).mean() < 0.1


@pytest.mark.parametrize("skew", [0, 1.5])
def test_intervals_hold_at_every_look_under_drift_and_a_moving_split(skew):
    rng, lifts, missed = np.random.default_rng(1), np.array([0, 0, 0.4]), 0
    day = np.repeat(np.arange(20), 300)
    for _ in range(100):
        arm = np.where(rng.random(len(day)) < 0.9 - day / 25, 0, rng.integers(1, 3, len(day)))
        bought = rng.random(len(day)) < (0.05 + day / 100) * (1 + lifts[arm])
        reward = bought * rng.lognormal(0, skew, len(day))
        history = compare(arm=arm, reward=reward, period=day, control=0).history
        missed += ((lifts < history.lower.T) | (lifts > history.upper.T)).any()
    assert missed <= 5


def test_the_history_is_what_each_earlier_call_gave():
    log = visits()
    whole = compare(arm=log.arm, reward=log.amount, period=log.day, control="A")
    early = log[log.day <= 6]
    then = compare(arm=early.arm, reward=early.amount, period=early.day, control="A")
    assert np.array(whole.history)[:, :, 6] == pytest.approx(figures(then))


def test_more_arms_and_a_higher_level_widen_the_interval():
    def width(arms, level=0.95):
        result = compare(arm=range(arms), reward=[300] * arms, trials=9000, control=0, level=level)
        return result.upper[1] - result.lower[1]

    assert width(2) < width(10) < width(10, 0.99)


def test_counts_give_what_rows_give_and_empty_rows_are_ignored():
    log = visits()
    rows = compare(arm=log.arm, reward=log.bought, period=log.day, control="A")
    table = log.groupby(["day", "arm"]).bought.agg(["sum", "size"]).reset_index()
    table.loc[len(table)] = [np.nan, "unused", np.nan, 0]
    counts = compare(
        arm=table.arm, reward=table["sum"], trials=table["size"], period=table.day, control="A"
    )
    assert counts.tokens == rows.tokens
    assert figures(counts) == pytest.approx(figures(rows))


@pytest.mark.parametrize(
    "label",
    [
        lambda day: f"day {day}",
        lambda day: datetime.date(2026, 1, 1 + day),
        lambda day: pd.Timestamp(2026, 1, 1 + day),
        lambda day: pd.Timestamp(2026, 1, 1 + day, tz="Asia/Tokyo"),
        lambda day: day / 2,
    ],
)
@pytest.mark.parametrize("holder", [list, pd.Series, pl.Series])
def test_periods_of_any_kind_in_any_row_order(label, holder):
    log = visits(rows=600)
    expected = compare(arm=log.arm, reward=log.amount, period=log.day, control="A")
    log = log.sample(frac=1, random_state=0)
    arm, reward = holder(log.arm.tolist()), holder(log.amount.tolist())
    period = holder([label(day) for day in log.day])
    result = compare(arm=arm, reward=reward, period=period, control="A")
    np.testing.assert_allclose(result.history, expected.history)


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_unit_makes_no_difference(unit):
    log = visits()
    results = [compare(arm=log.arm, reward=log.amount * u, control="A") for u in (1, unit)]
    assert figures(results[0]) == pytest.approx(figures(results[1]))


def test_the_winner_is_the_highest_lift_that_is_shown_and_harmless():
    counts = {"arm": list("ABCD"), "reward": [1000, 1300, 1500, 5], "control": "A"}
    counts["trials"] = [20_000, 20_000, 20_000, 50]
    assert compare(**counts).winner == "C"
    result = compare(**counts, guardrails={"refunds": [100, 105, 300, 0]})
    assert result.winner == "B"
    assert result.to_frame().status.tolist() == ["control", "winner", "harmful", "undecided"]
    assert "'C' cannot win, because it raises refunds" in result.reasons[0]
    assert f"{result.guardrails['refunds'].upper[1]:+.1%} is not ruled out" in str(result)


def test_a_cost_that_the_control_never_has_still_stops_an_arm():
    result = compare(
        arm=["A", "B"], reward=[900, 1300], trials=20_000, control="A", guardrails={"x": [0, 60]}
    )
    assert result.winner is None
    assert result.verdict.startswith("Keep the control")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"reward": [0, 90]}, "the control has no conversions"),
        ({"reward": [0, 0]}, "the control has no conversions"),
        ({"period": [1, 2]}, "'B', which shared no period with the control"),
    ],
)
def test_a_lift_that_cannot_be_estimated_is_no_number(changes, reason):
    given = {"arm": ["A", "B"], "reward": [30, 90], "trials": 1000, "control": "A"}
    result = compare(**given | changes)
    assert np.isnan(figures(result)[:, 1]).all()
    assert result.winner is None
    assert reason in result.reasons[0]


def test_a_few_outcomes_that_agree_are_not_certainty():
    for reward in ([1] * 6, [5.0] * 6, [5.0] * 3 + [6.0] * 3):
        result = compare(arm=list("AAABBB"), reward=reward, control="A")
        assert result.lower[1] < -0.05 < 0.05 < result.upper[1]


def test_a_starved_control_is_named():
    counts = {"arm": list("ABAB"), "period": [1, 1, 2, 2], "control": "A"}
    starved = compare(**counts, reward=[15, 20, 1, 400], trials=[500, 500, 40, 10_000])
    assert "starved" in starved.reasons[-1]
    no_sale = compare(**counts, reward=[0, 20, 0, 400], trials=[50, 500, 4, 10_000])
    assert "starved" in no_sale.reasons[-1]
    assert "starved" not in str(compare(**counts, reward=[15, 20, 15, 20], trials=500))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"control": "a"}, r"control 'a' has no observations. The arms are \['A', 'B'\]"),
        ({"arm": ["A", "A"]}, "only arm"),
        ({"arm": [], "reward": []}, "no observations"),
        ({"trials": 0}, "no observations"),
        ({"arm": ["A", None]}, "arm is missing in row 1"),
        ({"period": pd.to_datetime(["2026-01-01", None])}, "period is missing in row 1"),
        ({"period": np.array([np.nan, 1])}, "period is missing in row 0"),
        ({"period": pd.array([1, None])}, "period is missing in row 1"),
        ({"reward": [1, np.nan]}, "reward .* row 1"),
        ({"reward": [1, 49.9]}, "counts successes, but row 1"),
        ({"trials": [10, -1]}, "trials .* row 1"),
        ({"period": [1, 2, 3]}, "period has 3 rows"),
        ({"guardrails": {"refunds": [1]}}, r"guardrails\['refunds'\] has 1 rows"),
        ({"level": 95}, "level"),
        ({"arm": pd.Series(["A", "B"]), "reward": pd.Series([1, 2], [1, 0])}, "different orders"),
        ({"arm": ["A", *range(2999)], "reward": [0] * 3000, "stratum": range(3000)}, "limit"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"arm": ["A", "B"], "reward": [1, 2], "trials": 10, "control": "A"} | changes)


def test_an_iterator_of_periods_is_never_taken_for_one_label():
    with pytest.raises(TypeError, match="pass a list"):
        compare(arm=list("ABAB"), reward=[1, 0, 1, 0], period=map(str, "1122"), control="A")


@pytest.mark.parametrize("name", ["period", "stratum"])
def test_the_name_of_a_column_is_not_taken_for_one_period(name):
    with pytest.raises(TypeError, match="not its name"):
        compare(**DRIFT, control="A", **{name: "day"})
