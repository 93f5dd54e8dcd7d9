"""The many ways to write a time."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling, load
from bayesarms.inputs import periods

DAY = [date(2026, 1, 30), "2026-01-30", pd.Period("2026-01-30"), np.datetime64("2026-01-30")]
DAY += ["30.01.2026"]
NINE = pd.Timestamp("2026-01-30 09:00")


def places(labels):
    return periods.distinct("period", labels, np.arange(len(labels)))[1].tolist()


def test_one_day_is_one_period_however_it_is_written():
    midnight = pd.Timestamp("2026-01-30")
    assert {periods.number(day) for day in [*DAY, midnight]} == {midnight.timestamp()}
    for day in DAY:
        assert places([NINE, day, "2026-01-29"]) == [1, 1, 0]
    assert places([NINE, "2026-01-30T10:00+01:00", "2026-01-30 08:00"]) == [1, 1, 0]


@pytest.mark.parametrize("day", DAY)
def test_an_agent_refuses_days_beside_times_of_day(day, tmp_path):
    for first, second in [(day, NINE), ([NINE], [day])]:
        agent = Agent([Arm("A", learner=BetaBernoulli())], ThompsonSampling())
        agent.update([1], arm="A", period=first)
        agent.save(tmp_path / "agent")
        agent = load(tmp_path / "agent")
        with pytest.raises(ValueError, match="several periods"):
            agent.update([1], arm="A", period=second)
        assert agent.summary().observations.tolist() == [1]


@pytest.mark.parametrize("holder", [list, pd.Series, pl.Series])
@pytest.mark.parametrize(
    "layout", ["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%m-%Y %H:%M"]
)
def test_dates_with_the_year_last_go_in_time_order(holder, layout):
    days = pd.to_datetime(["2026-02-01", "2026-01-30", "2026-01-31", "2025-12-31"])
    assert places(holder(days.strftime(layout).tolist())) == [3, 1, 2, 0]


def test_dates_whose_order_is_ambiguous_are_refused():
    assert places(["02/03/2026", "01/03/2026"]) == [1, 0]
    with pytest.raises(ValueError, match="day or the month"):
        places(["01/02/2026", "02/01/2026"])


def test_names_are_told_apart_from_times_and_numbers():
    labels = ["Monday", (2026, 1), "01/02/2026", -5, date(1900, 1, 1), "01.02.2026"]
    numbers = np.array([periods.number(label) for label in labels])
    assert periods.is_hashed(numbers).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    "layout", ["%d-%b-%Y", "%b %d, %Y", "%A, %d %B %Y", "%d%b%y", "%b %d, %Y %I:%M %p EST"]
)
def test_dates_that_name_their_month_go_in_time_order(layout):
    days = pd.to_datetime(["2026-02-01", "2026-01-02", "2026-01-31", "2025-12-31"])
    labels = days.strftime(layout).tolist()
    assert places(labels) == [3, 1, 2, 0]
    assert periods.read(labels, np.arange(4)).tolist() == [day.timestamp() for day in days]


def test_a_month_is_a_time_only_with_its_year():
    assert places(["Feb 2026", "December 2025", "Jan 2026"]) == [2, 0, 1]
    labels = ["May", "Jan 2", "Feb 29", "market 2026", "Feb 30, 2026", f"May {10**30}"]
    assert periods.is_hashed(np.array([periods.number(label) for label in labels])).all()


@pytest.mark.parametrize("period", [pd.Series([NINE, NINE]).dt.normalize, [NINE.date, NINE.date]])
def test_a_method_that_was_not_called_is_no_period(period):
    agent = Agent(["A", "B"])
    with pytest.raises(TypeError, match="Call it"):
        agent.update([1, 0], arm=["A", "B"], period=period)
    assert not agent.summary().observations.any()


def test_a_year_leads_the_other_numbers_of_a_name():
    assert places(["Q1 2026", "Q4 2025", "Q2 2026"]) == [1, 0, 2]
    assert places([("Jan", 2026), ("Feb", 2026)]) == [0, 1]


def test_rewards_and_parts_refuse_days_beside_times_of_day():
    agent = Agent(["A", "B"])
    early = agent.fresh()
    early.update(1, arm="A", period=NINE)
    part = agent.fresh()
    part.reward(part.decide()[0], 1, period=DAY[0])
    agent.merge(part)
    for call in (
        lambda: agent.reward(agent.decide()[0], 1, period=NINE),
        lambda: agent.fresh().update(1, arm="A", period=NINE),
        lambda: agent.merge(early),
    ):
        with pytest.raises(ValueError, match="several periods"):
            call()
    assert agent.summary().observations.sum() == 1
