"""Each kind of metric and log, against closed forms, SciPy and simulated truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bayesarms import Agent, Arm, ThompsonSampling, ZeroInflated
from bayesarms.experiments import compare, plan


def shop(seed=0, rows=6000, lift=0.3):
    rng = np.random.default_rng(seed)
    arm, keen = rng.integers(2, size=rows), rng.random(rows)
    orders = rng.poisson(keen)
    revenue = orders * rng.lognormal(0, 0.3, rows) * (1 + lift * arm)
    columns = {"arm": arm, "keen": keen, "orders": orders, "revenue": revenue}
    return pd.DataFrame(columns | {"day": np.arange(rows) * 6 // rows})


def judge(log, **more):
    return compare(**{"arm": log.arm, "reward": log.revenue, "control": 0} | more)


def figures(c):
    parts = [c.lift, c.lower, c.upper, c.difference, c.difference_lower, c.difference_upper]
    return np.array(parts)[:, 1]


def moving(seed, rows=20_000):
    """Equal arms whose rate rises while the split moves toward arm 1."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, rows)
    arm = (rng.random(rows) < 0.1 + 0.8 * time).astype(int)
    return pd.DataFrame({"arm": arm, "revenue": rng.random(rows) < 0.02 + 0.2 * time})


def loyal(seed, lift, rows=20_000):
    rng = np.random.default_rng(seed)
    is_loyal, usual = rng.random(rows) < 0.5, rng.random(rows) < 0.9
    arm = (is_loyal != usual).astype(int)
    revenue = rng.random(rows) < np.where(is_loyal, 0.2, 0.04) * (1 + lift * arm)
    return pd.DataFrame({"arm": arm, "revenue": revenue, "p": np.where(usual, 0.9, 0.1)})


@pytest.mark.parametrize("sizes", [(8, 40), (3000, 300)])
def test_one_look_gives_welch_s_interval(sizes):
    rng = np.random.default_rng(0)
    a, b = rng.normal(-1, 1, sizes[0]), rng.lognormal(0, 1, sizes[1])
    result = compare(arm=np.repeat([0, 1], sizes), reward=np.append(a, b), control=0, peek=False)
    welch = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert figures(result)[4:] == pytest.approx(welch)
    assert (result.winner == 1) == (min(sizes) >= 50)
    assert ("Too few visitors" in str(result)) == (min(sizes) < 50)


def test_a_ratio_has_the_delta_method_s_variance():
    log, ratios, variance = shop(), [], 0
    for _, own in log.groupby("arm"):
        (y, d), cov = own[["revenue", "orders"]].mean(), own[["revenue", "orders"]].cov().values
        variance += (cov[0, 0] / d**2 - 2 * y * cov[0, 1] / d**3 + y**2 * cov[1, 1] / d**4) / len(
            own
        )
        ratios.append(y / d)
    result = judge(log, per=log.orders, peek=False)
    assert result.mean == pytest.approx(ratios)
    margin = np.array([0, -1.96, 1.96]) * variance**0.5
    assert figures(result)[3:] == pytest.approx(ratios[1] - ratios[0] + margin, rel=1e-4)


def test_a_covariate_is_cuped_and_may_have_gaps_and_copies():
    log = shop()
    theta = log.revenue.cov(log.keen) / log.keen.var()
    expected = figures(judge(log, reward=log.revenue - theta * (log.keen - log.keen.mean())))
    table = pl.DataFrame({"a": 1e9 + log.keen.values, "b": log.keen.values, "c": np.ones(len(log))})
    for covariate in (log.keen, table):
        assert figures(judge(log, covariate=covariate)) == pytest.approx(expected, rel=1e-3)
    gappy = figures(judge(log, covariate=log.keen.where(log.index % 3 > 0).astype("Float64")))
    assert np.ptp(expected[4:]) < np.ptp(gappy[4:]) < np.ptp(figures(judge(log))[4:])


def test_a_unit_s_rows_are_summed_then_capped_and_stay_with_its_first_arm():
    log = shop().assign(
        user=lambda log: "u" + log.index.astype(str), revenue=lambda x: x.revenue / 2
    )
    again = log.assign(day=9, arm=np.where(log.index < 7, 1 - log.arm, log.arm))
    both = pd.concat([again, log], ignore_index=True)
    expected = judge(log, reward=(2 * log.revenue).clip(upper=3), period=log.day)
    for unit in (both.user, pl.Series(both.user.tolist()), both.user.tolist(), both.index % 6000):
        result = judge(both, unit=unit, period=both.day, cap=3)
        assert figures(result) == pytest.approx(figures(expected))
    assert result.observations.sum() == len(log)
    assert "several arms: 7." in str(result)


def test_sums_from_a_warehouse_give_what_rows_give():
    log = shop()
    sums = log.assign(n=1, squares=log.revenue**2).groupby(["day", "arm"], as_index=False).sum()
    squares = {"reward": sums.squares, "cost": sums.squares}
    given = {"trials": sums.n, "period": sums.day, "probability": 0.5}
    result = judge(sums, **given, squares=squares, guardrails={"cost": sums.revenue})
    rows = judge(log, period=log.day, probability=0.5)
    assert figures(result) == pytest.approx(figures(rows))
    assert result.guardrails["cost"].lower == pytest.approx(rows.lower)
    assert result.served.lower == pytest.approx(rows.served.lower)
    with pytest.raises(ValueError, match="squares="):
        judge(sums, **given)


def test_signs_and_goals_mirror_each_other():
    log = shop()
    up, down = judge(log), judge(log, reward=-log.revenue, goal="lower")
    assert up.winner == down.winner == 1
    assert figures(down) == pytest.approx(-figures(up)[[0, 2, 1, 3, 5, 4]])
    assert judge(log, goal="lower").verdict.startswith("Keep the control")
    for shift in (5, log.revenue[log.arm == 0].mean(), log.revenue.mean()):
        loss = judge(log, reward=log.revenue - shift)
        assert loss.winner == 1
        assert "a difference of +" in loss.verdict
        assert loss.difference == pytest.approx(up.difference)
    assert judge(log, guardrails={"cost": log.revenue - 5}).winner is None


def test_a_control_that_breaks_even_can_be_beaten_but_not_one_with_no_outcomes():
    sums = {"arm": ["A", "B"], "reward": [0, 900], "trials": 1000, "control": "A"}
    assert compare(**sums, squares=[2000, 2000]).winner == "B"
    assert compare(**sums, squares=[0, 2000]).winner is None


def test_a_ratio_guardrail_does_not_blame_an_arm_for_selling_more():
    counts = {"arm": ["A", "B"], "reward": [2000, 3000], "trials": 50_000, "control": "A"}
    assert compare(**counts, guardrails={"refunds": [400, 600]}).winner is None
    assert compare(**counts, guardrails={"refunds": ([400, 600], [2000, 3000])}).winner == "B"
    assert compare(**counts, guardrails={"refunds": ([400, 900], [2000, 3000])}).winner is None


def test_rows_show_a_split_that_moves():
    log = moving(0)
    assert judge(log).lower[1] < 0 < judge(log).upper[1]
    assert judge(log, period=log.index // 10_000).winner is None
    log["at"] = pd.Timestamp("2026-01-01", tz="UTC") + pd.to_timedelta(log.index * 7, "s")
    shuffled = log.sample(frac=1, random_state=0)
    timed = judge(shuffled, period=shuffled["at"])
    assert figures(timed) == pytest.approx(figures(judge(log)))
    assert timed.periods[-1] == log["at"].max()


@pytest.mark.parametrize("keys", [["arm"], ["revenue"], ["day", "revenue"], ["day", "arm"]])
@pytest.mark.parametrize("clicks", [False, True])
def test_sorted_rows_are_one_period(keys, clicks):
    log = shop(lift=1)
    log["revenue"] = log.revenue > 1.5 if clicks else log.revenue
    ordered = log.sort_values(keys, kind="stable")
    assert figures(judge(ordered)) == pytest.approx(figures(judge(log)))


@pytest.mark.parametrize("layout", ["dated", "in turn", "by arm"])
def test_totals_that_scatter_name_few_false_winners(layout):
    (day, arm), wins = np.indices((30, 2)).reshape(2, -1), 0
    arm, period = np.sort(arm) if layout == "by arm" else arm, day if layout == "dated" else None
    for rng in map(np.random.default_rng, range(60)):
        reward = rng.binomial(20_000, 0.03 * rng.lognormal(0, 0.25, 60))
        wins += compare(arm=arm, reward=reward, trials=20_000, period=period, control=0).winner == 1
    assert wins <= 3
    assert compare(
        arm=arm, reward=reward * (1 + arm), trials=20_000, period=period, control=0
    ).winner


@pytest.mark.parametrize("strata", [1, 400])
def test_probabilities_undo_a_personalised_policy(strata):
    logs = [loyal(seed, 0.3) for seed in range(40)]
    assert judge(logs[0]).upper[1] < 0
    found = [judge(log, probability=log.p, stratum=log.index % strata) for log in logs]
    assert np.mean([c.lift[1] for c in found]) == pytest.approx(0.3, abs=0.04)
    assert np.mean([c.lower[1] < 0.3 < c.upper[1] for c in found]) >= 0.95
    truth = 0.3 * (0.1 * 0.2 + 0.9 * 0.04) / 0.24
    assert np.mean([c.served.value for c in found]) == pytest.approx(truth, abs=0.02)
    assert np.mean([c.served.lower < truth < c.served.upper for c in found]) >= 0.95


def test_counts_that_contradict_the_probabilities_give_no_winner():
    log = shop(rows=20_000)
    assert judge(log, probability={0: 50, 1: 50}).winner == 1
    lossy = log[(log.arm == 0) | (log.index % 12 > 0)]
    for probability in (0.5, {0: 0.5, 1: 0.5}):
        result = judge(lossy, probability=probability, segment=lossy.day)
        assert [c.winner for c in (result, *result.segments.values())] == [None] * 7
        assert "Sample ratio mismatch" in result.reasons[0]
    late = log.assign(arm=np.where((log.index > 9000) & (log.index % 3 == 0), 2, log.arm))
    assert judge(late, probability=np.where(late.index > 9000, 1 / 3, 0.5)).winner is not None


def test_segments_share_the_risk():
    log = shop()
    country = np.where(log.index % 2, "DE", "FR")
    country[np.flatnonzero(log.arm)[:5]] = "LU"  # none of them saw the control
    result = judge(log, segment=country, period=log.day, probability=0.5)
    own = log[country == "DE"]
    alone = judge(own, period=own.day, level=1 - 0.05 / 3)
    assert figures(result.segments["DE"]) == pytest.approx(figures(alone))
    assert figures(result) == pytest.approx(figures(judge(log, period=log.day)))
    assert "shared no period" in str(result.segments["LU"])
    assert "<td>LU</td>" in result.to_html()


@pytest.mark.parametrize("peek", [True, False])
def test_one_arm_s_large_order_is_allowed_for_in_all(peek):
    arm = np.repeat([0, 1, 2], 20_000)
    reward = 30.0 * (np.arange(len(arm)) % 1000 < np.where(arm == 1, 45, 30))
    result = compare(arm=arm, reward=reward, control=0, peek=peek)
    assert result.winner == 1
    assert "outcome of 9,000 in every 20,000 visitors to '0' would undo" in " ".join(
        str(result).split()
    )
    reward[-1] = 3000
    assert compare(arm=arm, reward=reward, control=0, peek=peek).winner is None


def test_a_large_order_in_one_arm_delays_stopping():
    arm = np.repeat([0, 1, 2], 20_000)
    reward = 30.0 * (np.arange(len(arm)) % 1000 < np.where(arm == 1, 45, 30))
    for order, stops in [(30, True), (3000, False)]:
        reward[-1] = order
        agent = Agent([Arm(i, learner=ZeroInflated()) for i in range(3)], ThompsonSampling())
        agent.update(reward, arm=arm)
        assert agent.summary().can_stop(0.02) == stops


def test_plans_for_one_look_and_for_amounts():
    # The textbook's 2 (1.96 + 0.84)² p (1 - p) / d² an arm, for 10% against 12%.
    assert plan(base_rate=0.1, lift=0.2, per_period=1, peek=False).visitors == pytest.approx(
        2 * 3839, abs=3
    )
    clicks = plan(base_rate=0.03, lift=0.2, per_period=2000).periods
    amounts = plan(mean=3, std=100 * (0.03 * 0.97) ** 0.5, lift=0.2, per_period=2000).periods
    assert amounts == pytest.approx(clicks, rel=0.1)
    for given in ({}, {"mean": 1}, {"base_rate": 0.1, "std": 1}):
        with pytest.raises(ValueError, match="both mean and std"):
            plan(lift=0.1, per_period=100, **given)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"goal": "up"}, "goal must be"),
        ({"peek": "no"}, "peek must be"),
        ({"cap": np.nan}, "cap must be"),
        ({"unit": ["u", None]}, "unit is missing in row 1"),
        ({"segment": pl.Series(["DE", None])}, "segment is missing in row 1"),
        ({"per": [1, -1]}, "per .* row 1"),
        ({"covariate": [1, "DE"]}, "covariate .* row 1"),
        ({"covariate": [[1, np.inf], [1, 2]]}, "covariate .* row 0"),
        ({"covariate": [1, 2, 3]}, "covariate has 3 rows"),
        ({"probability": [0.5, 0]}, "probability .* row 1"),
        ({"probability": {"A": 0.5}}, r"probability\['B'\]"),
        ({"squares": [1, 4]}, "needs trials"),
        ({"squares": [1, 0.1], "trials": 10}, "squares .* row 1"),
        ({"squares": {"x": [1, 4]}, "trials": 10}, "squares has 'x'"),
        ({"cap": 5, "trials": 10}, "cap needs a row"),
        ({"covariate": [1, 2], "trials": 10}, "covariate needs a row"),
        ({"guardrails": {"x": ([1, 2], [1, np.nan])}}, r"guardrails\['x'\]\[1\] .* row 1"),
        ({"reward": pd.Series([1, 2]), "per": pd.Series([1, 2], [1, 0])}, "different orders"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"arm": ["A", "B"], "reward": [1, 2], "control": "A"} | changes)


def test_one_arm_s_heavy_row_does_not_blur_a_starved_control():
    """B had one visitor for whom it was most unlikely. The control's rows are all alike."""
    arm = np.array(["A"] * 200 + ["B"] * 19_800)
    probability = np.where(arm == "A", 0.01, 0.99)
    probability[-1], every = 0.005, np.where(arm == "A", 20, 4)
    result = compare(
        arm=arm, reward=np.arange(20_000) % every == 0, probability=probability, control="A"
    )
    assert result.winner == "B" and 0.05 < result.difference_lower[1] < 0.2


@pytest.mark.parametrize("days", [1, 3, 4])
def test_a_series_of_totals_names_no_winner_before_it_can_show_scatter(days):
    day, arm = np.indices((days, 2)).reshape(2, -1)
    totals = {"arm": arm, "reward": 150 + 150 * arm, "trials": 5000, "control": 0}
    series = compare(**totals, period=day)
    assert series.winner == (1 if days == 4 else None)
    assert ("Too few periods" in str(series)) == (days < 4) and "little room" not in str(series)
    assert compare(**totals).winner == compare(**totals, period=day, peek=False).winner == 1


@pytest.mark.parametrize("sure", [0.9, 0.995])
def test_a_policy_that_leaves_a_few_rows_with_all_the_weight_is_named(sure):
    rng = np.random.default_rng(0)
    arm, usual, y = rng.random((3, 6000)) < [[0.5], [sure], [0.1]]
    result = compare(arm=arm, reward=y, probability=np.where(usual, sure, 1 - sure), control=False)
    assert ("min_probability=0.25" in result.reasons[-1]) == (sure > 0.9)


def test_timestamps_whose_order_is_unknown_are_refused():
    log = moving(0, 2000).sample(frac=1, random_state=0)
    times = pd.to_datetime(log.index * 600, unit="s")
    for spelling in ("%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%Y-%m-%d %H:%M:%S UTC"):
        result = judge(log, period=times.strftime(spelling))
        assert figures(result) == pytest.approx(figures(judge(log, period=times)))
    with pytest.raises(ValueError, match="M' is not read as a time"):
        judge(log, period=times.strftime("%m/%d/%Y %I:%M %p"))
