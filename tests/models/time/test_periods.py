"""With periods, arms are compared only within one."""

import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesarms import (
    EXP3A,
    UCB1,
    Agent,
    Arm,
    BetaBernoulli,
    EpsilonGreedy,
    GammaPoisson,
    ThompsonSampling,
    ThompsonUCB,
    UpperConfidenceBound,
    ZeroInflated,
    load,
)
from bayesarms.simulation import BernoulliBandit, simulate

families = pytest.mark.parametrize("learner", [BetaBernoulli, GammaPoisson, ZeroInflated])

# Both arms convert at 3% on Monday and at 4% on Tuesday, when A has most of the traffic.
ARM, WINS, TRIALS = list("ABAB"), [150, 150, 760, 40], [5000, 5000, 19_000, 1000]
DAYS = ["Mon", "Mon", "Tue", "Tue"]


def new(learner=BetaBernoulli, tokens="AB", policy=ThompsonSampling):
    return Agent([Arm(token, learner=learner()) for token in tokens], policy(), 0)


def drifted(learner=BetaBernoulli, period=DAYS, **options):
    agent = new(learner, **options)
    agent.update_counts(ARM, WINS, TRIALS, period=period)
    return agent


def beliefs(agent):
    summary = agent.summary()
    return np.array([summary.observations, summary.mean, summary.lower, summary.upper])


@families
def test_drift_that_the_arms_share_picks_no_winner(learner):
    assert drifted(learner, None).summary().p_best[0] > 0.9
    agent = drifted(learner)
    summary = agent.summary()
    assert summary.p_best == pytest.approx([0.5, 0.5], abs=0.04)
    assert summary.mean == pytest.approx([1100 / 30_000] * 2, rel=0.01)
    assert summary.observations.tolist() == [24_000, 6000]
    assert agent.arm("B").learner.predict([[1]]) == pytest.approx(summary.mean[1])
    assert np.mean([agent.pull() == ["A"] for _ in range(500)]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("policy", [UCB1, lambda: EpsilonGreedy(0)])
def test_policies_that_read_averages_see_past_drift(policy):
    agent = new(policy=policy)
    agent.update_counts(ARM, [1e5, 99e4, 81e5, 11e4 * 8.5], [1e6, 9e6, 9e6, 1e6], period=DAYS)
    assert agent.pull() == ["B"]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_sale_that_raises_every_order_picks_no_winner(unit):
    agent, amounts = new(ZeroInflated), unit * np.array([40, 40, 80, 80, 0, 0, 0, 0])
    sales = np.array([300, 300, 950, 50])
    agent.update(amounts, [*sales, *30 * sales], arm=ARM * 2, period=DAYS * 2)
    assert agent.summary().p_best == pytest.approx([0.5, 0.5], abs=0.05)
    assert agent.arm("B").learner.amount_ == pytest.approx(65 * unit, rel=0.01)


@families
def test_one_period_is_the_same_as_none(learner):
    assert beliefs(drifted(learner, "Mon")) == pytest.approx(beliefs(drifted(learner, None)))


def test_equal_arms_under_a_trend_seldom_get_a_sure_winner():
    rng, sure = np.random.default_rng(0), 0
    for _ in range(60):
        agent = new(tokens=range(3))
        for day, rate in enumerate(np.linspace(0.02, 0.05, 10)):
            shown = 15 * np.bincount(agent.pull(500), minlength=3)
            agent.update_counts(range(3), rng.binomial(shown, rate), shown, period=day)
        sure += agent.summary().p_best.max() > 0.95
    assert sure <= 7


@pytest.mark.parametrize("policy", [ThompsonUCB, UCB1, UpperConfidenceBound])
def test_a_policy_that_gives_one_arm_a_whole_period_still_learns(policy):
    rng, rates, lost = np.random.default_rng(0), np.array([0.1, 0.1, 0.2]), 0
    agent = new(tokens=range(3), policy=policy)
    for day in range(30):
        shown = 30 * np.bincount(agent.pull(100), minlength=3)
        agent.update_counts(range(3), rng.binomial(shown, rates), shown, period=day)
        lost += shown[:2].sum()
    assert lost < 0.15 * 90_000


def test_the_leader_by_reward_keeps_a_third_with_exact_probabilities():
    arms = [
        Arm("cheap", lambda y: y, BetaBernoulli()),
        Arm("dear", lambda y: 9 * y, BetaBernoulli()),
    ]
    agent = Agent(arms, UCB1(), 0, min_probability=0.1)
    agent.update_counts(["cheap", "dear"], [500, 100], 1000, period=1)
    agent.add_arm(Arm("new", learner=BetaBernoulli()))
    expected = [0.1, 0.1 + 0.7 / 3, 0.1 + 1.4 / 3]
    assert agent.action_probabilities()[0] == pytest.approx(expected)
    served = [decision.probabilities[0] for decision in agent.decide(2000)]
    assert np.mean(np.reciprocal(served)) == pytest.approx(3, abs=0.2)


@families
def test_rows_late_outcomes_and_rewards_add_up_to_the_counts(learner):
    agent = new(learner)
    for row in (2, 0, 3, 1):
        agent.update(0, TRIALS[row] - WINS[row], arm=ARM[row], period=DAYS[row])
    agent.update([1] * 4, np.array(WINS) - [1, 1, 0, 0], arm=ARM, period=pd.Series(DAYS))
    agent.reward(agent.decide(available=["A"])[0], 1, period="Mon")
    agent.pull(available=["B"])
    agent.update(1, period="Mon")
    assert beliefs(agent) == pytest.approx(beliefs(drifted(learner)))


def test_a_slate_takes_the_period_of_its_row():
    agent, expected = new(), new()
    slates = agent.pull(2, top_k=2)
    agent.update([[1, 0], [1, 1]], period=[1, 2])
    expected.update([1, 0, 1, 1], arm=[*slates[0], *slates[1]], period=[1, 1, 2, 2])
    assert beliefs(agent) == pytest.approx(beliefs(expected))


@pytest.mark.parametrize(
    "monday",
    [
        "2026-03-02",
        datetime.datetime(2026, 3, 2),
        np.datetime64("2026-03-02"),
        pd.Timestamp("2026-03-02", tz="UTC"),
        pl.Series([datetime.date(2026, 3, 2)]),
        pd.Series(pd.to_datetime(["2026-03-02"])),
    ],
)
def test_a_date_is_one_period_however_it_is_written(monday):
    agent = new()
    agent.update_counts("A", 150, 5000, period=datetime.date(2026, 3, 2))
    agent.update_counts("B", 150, 5000, period=monday)
    agent.update_counts(["A", "B"], WINS[2:], TRIALS[2:], period=("week", 10))
    assert beliefs(agent) == pytest.approx(beliefs(drifted()))


@families
def test_outcomes_without_a_period_are_one_more_period(learner):
    before, after = new(learner), new(learner)
    before.update_counts(["A", "B"], WINS[:2], TRIALS[:2])
    for agent in (before, after):
        agent.update_counts(["A", "B"], WINS[2:], TRIALS[2:], period="Tue")
    after.update_counts(["A", "B"], [149, 150], [4999, 5000])
    after.update(1, arm="A")
    for agent in (before, after):
        assert beliefs(agent) == pytest.approx(beliefs(drifted(learner)))


def test_an_arm_added_on_a_good_day_gets_no_credit_for_it():
    agent = new()
    agent.update_counts(["A", "B"], [300, 300], 10_000, period=1)
    agent.add_arm(Arm("C", learner=BetaBernoulli()))
    agent.update_counts(["A", "B", "C"], [600] * 3, 10_000, period=2)
    assert agent.summary().mean == pytest.approx([0.048] * 3, rel=0.01)


@families
def test_decay_is_the_same_as_lighter_rows(learner):
    agent, lighter = drifted(learner), new(learner)
    agent.summary()
    agent.decay(decay_rate=0.25)
    lighter.update_counts(ARM, np.divide(WINS, 4), np.divide(TRIALS, 4), period=DAYS)
    assert beliefs(agent) == pytest.approx(beliefs(lighter), rel=2e-3)
    agent.decay(decay_rate=0)
    assert beliefs(agent) == pytest.approx(beliefs(new(learner)))


@families
@pytest.mark.parametrize("monday", ["Mon", None])
def test_workers_merge_by_period(learner, monday):
    agent = new(learner)
    for row, period in enumerate([monday, monday, "Tue", "Tue"]):
        worker = agent.fresh()
        worker.update_counts(ARM[row], WINS[row], TRIALS[row], period=period)
        agent.merge(worker)
    assert beliefs(agent) == pytest.approx(beliefs(drifted(learner)))


@families
def test_periods_go_wherever_the_agent_does(learner, tmp_path):
    agent, expected = drifted(learner), drifted(learner)
    agent.save(tmp_path / "agent")
    copies = [load(tmp_path / "agent"), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    arm = agent.arm("B")
    agent.remove_arm("B")
    agent.pull()
    agent.add_arm(arm)
    for each in (expected, *copies, agent):
        each.update_counts("B", 30, 1000, period="Mon")
        assert beliefs(each) == pytest.approx(beliefs(expected))


def test_a_prior_is_fitted_to_the_adjusted_counts():
    agent = drifted()
    agent.fit_prior()
    learner = agent.arm("A").learner
    assert learner.alpha / (learner.alpha + learner.beta) == pytest.approx(0.0367, abs=3e-4)


def test_importance_weights_and_simulation_work_with_periods():
    agent = drifted(policy=EXP3A)
    assert agent.summary().observations.tolist() == [24_000, 6000]
    result = simulate({"drifted": drifted()}, BernoulliBandit([0.03, 0.03]), 3, 2, random_seed=0)
    assert result.estimates["drifted"] == pytest.approx(np.full((2, 2), 0.0367), abs=1e-3)


@families
def test_years_of_days_take_bounded_room_and_keep_the_comparison(learner, tmp_path):
    days = np.arange(2000)
    rate, split = 0.02 + days / 5e4, 0.1 + 0.8 * days / 2000
    shown = 1000 * np.array([split, 1 - split])
    wins, agent, sizes = shown * rate * [[1], [1.02]], new(learner), []
    for some in np.split(days, 40):
        counts = wins[:, some].ravel(), shown[:, some].ravel()
        agent.update_counts(np.repeat(["A", "B"], 50), *counts, period=np.tile(some, 2))
        agent.save(tmp_path / "agent")
        sizes.append((tmp_path / "agent").stat().st_size)
    assert max(sizes) < 1.1 * max(sizes[:12])
    agent.update_counts(["A", "B"], [20, 20.4], 1000, period=3)  # years late
    summary = agent.summary()
    assert summary.mean[1] / summary.mean[0] == pytest.approx(1.02, abs=0.002)
    assert summary.observations.sum() == pytest.approx(2_002_000)


@pytest.mark.parametrize(
    ("period", "message"),
    [
        ([1], "period has 1 rows"),
        ([1, None], "missing in row 1"),
        (float("nan"), "missing"),
        (pd.Series([1, 2], index=[1, 0]), "different orders"),
    ],
)
def test_bad_periods_change_nothing(period, message):
    agent = drifted()
    with pytest.raises(ValueError, match=message):
        agent.update(pd.Series([1, 0]), arm="A", period=period)
    assert beliefs(agent) == pytest.approx(beliefs(drifted()))


@pytest.mark.parametrize("kind", [tuple, iter, lambda days: dict(enumerate(days)).values()])
def test_a_column_of_periods_is_never_taken_for_one_label(kind):
    with pytest.raises((TypeError, ValueError), match="pass a list"):
        new().update([1, 0, 1, 0], arm=list("ABAB"), period=kind([1, 1, 2, 2]))


@pytest.mark.parametrize("day", [pd.Timedelta(days=1), np.timedelta64(24, "h")])
def test_a_duration_is_one_period_however_it_is_written(day):
    agent = new()
    agent.update_counts("A", 30, 1000, period=datetime.timedelta(days=1))
    agent.update_counts(["B"], [90], 1000, period=pd.Series([day]))
    assert agent.summary().p_best[1] > 0.999


@pytest.mark.parametrize(
    "label",
    [
        lambda month: f"{month % 12 + 1}/28/{2025 + month // 12}",
        lambda month: f"{2025 + month // 12}-{month % 12 + 1:02}",
        lambda month: f"{month % 12 + 1}/{2025 + month // 12}",
        lambda month: (2025 + month // 12, month % 12),
        lambda month: f"month {month}",
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_numbered_periods_of_a_log_go_in_time_order(label, step):
    months = np.arange(20).repeat(2)[::step]
    arms = np.tile([0, 1], 20)
    clicks = np.where(arms, 140, np.where(months < 12, 200, 100))
    agent, expected = Agent(range(2)), Agent(range(2))
    agent.update_counts(arms, clicks, 2000, period=[label(month) for month in months.tolist()])
    expected.update_counts(arms, clicks, 2000, period=months)
    assert agent.summary().best == 1
    assert agent.summary().mean == pytest.approx(expected.summary().mean)
