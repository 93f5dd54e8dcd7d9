"""Periods, early learning and verdicts in a durable agent."""

import asyncio
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from bayesarms import (
    Agent,
    Arm,
    BetaBernoulli,
    ContextualAgent,
    EpsilonGreedy,
    GammaPoisson,
    SharedModelAgent,
    ThompsonSampling,
    ZeroInflated,
)
from bayesarms.evaluation import evaluate
from bayesarms.serving import AsyncDurableAgent, _requests
from bayesarms.serving.db import Archive
from bayesarms.serving.replica import _early
from tests.serving.conftest import sqlite_only
from tests.serving.helpers import WINDOW, assert_same, beta, counts, eventually, sql

HOUR = timedelta(hours=1)


def serve(live, arm, wins, trials, y=1):
    decisions = live.decide(n=trials, available=[arm])
    for decision in decisions[:wins]:
        live.reward(decision.id, y)
    return decisions[wins:]


def drift(live, clock, gap=3600):
    """Two equal arms, at 10% and then at 50%, when A has most of the traffic."""
    serve(live, "A", 4, 40), serve(live, "B", 16, 160)
    clock.now += gap
    serve(live, "A", 50, 100), serve(live, "B", 10, 20)


def observations(live):
    return live.summary().observations.tolist()


def test_periods_are_those_of_the_decisions_for_every_worker(start, clock):
    live, plain = start(beta("AB"), period=HOUR, reward_window=2 * HOUR), beta("AB")
    drift(live, clock)
    clock.now += 3 * 3600
    plain.update_counts(list("ABAB"), [4, 16, 50, 10], [40, 160, 100, 20], period=[1, 1, 2, 2])
    forgetful = start(beta("AB"))  # it learns first, and was given no period
    for each in (forgetful, live, live.snapshot(), start(beta("AB"), period=HOUR)):
        assert_same(each, plain)
    assert plain.summary().p_best == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_retired_arm_keeps_its_periods_and_its_floor(start, clock):
    live = start(beta("AB", min_probability={"A": 0.9}), period=HOUR)
    drift(live, clock)
    live.remove_arm("A")
    clock.now += 3600
    live.prune(timedelta(0))
    other = start(beta("AB", min_probability={"A": 0.9}))
    assert other.decide()[0].probabilities == (1,)
    other.add_arm(Arm("A", learner=BetaBernoulli()))
    assert other.summary().p_best == pytest.approx([0.5, 0.5], abs=0.05)
    assert sum(d.tokens == ("A",) for d in other.decide(n=200)) > 170


def test_open_decisions_are_compared_only_with_those_of_their_age(start, clock):
    live = start(beta("AB"), learn_early=True)
    serve(live, "A", 50, 100), serve(live, "B", 10, 20)
    clock.now += WINDOW / 2
    serve(live, "A", 4, 40), serve(live, "B", 16, 160)
    summary = live.summary()
    assert summary.p_best == pytest.approx([0.5, 0.5], abs=0.07)
    assert summary.mean == pytest.approx([0.5, 0.5], abs=0.03)  # as in the oldest cohort
    assert not live.snapshot().summary().observations.any()


def test_open_decisions_keep_to_periods(start, clock):
    live = start(beta("AB"), learn_early=True, period=HOUR, reward_window=100 * HOUR)
    clock.now = 3600 * 470_000 - 1
    drift(live, clock, gap=2)
    clock.now += 50 * 3600 + 600
    assert live.summary().p_best == pytest.approx([0.5, 0.5], abs=0.07)


@pytest.mark.parametrize("learner", [BetaBernoulli, GammaPoisson, ZeroInflated])
@pytest.mark.parametrize("half_life", [None, timedelta(seconds=WINDOW)])
def test_open_decisions_leave_no_trace_once_they_settle(start, clock, learner, half_life):
    agent = Agent([Arm(token, learner=learner()) for token in "AB"], ThompsonSampling())
    early, waiting = (start(agent, learn_early=on, half_life=half_life) for on in (True, False))
    for _ in range(6):
        for arm in "AB":
            serve(early, arm, 2, 10)
        clock.now += 0.4 * WINDOW
        assert observations(early) == pytest.approx(observations(waiting))
    clock.now += WINDOW
    assert_same(early, waiting)


def test_a_decision_that_closes_between_counts_is_not_counted_twice(start, clock):
    live = start(beta("AB"), learn_early=True, sync_interval=timedelta(0))
    serve(live, "A", 3, 10)
    clock.now += WINDOW - 0.01
    for _ in range(2):
        assert live.arms[0].learner.alpha_ == pytest.approx(4)
        clock.now += 0.02


@pytest.mark.parametrize("background", [False, True])
def test_early_conversions_move_the_traffic_with_no_call_to_sync(start, clock, background):
    options = {"background": background, "sync_interval": timedelta(0)}
    live = start(beta("ABC"), learn_early=True, **options)
    serve(live, "A", 0, 50), serve(live, "B", 30, 50), serve(live, "C", 40, 50)
    live.remove_arm("C")
    clock.now += 1
    eventually(lambda: live.arms[1].learner.alpha_ > 20)
    assert {decision.tokens for decision in live.decide(n=50)} == {("B",)}


def test_slates_count_early_by_the_slots_seen(start):
    live = start(learn_early=True)
    (decision,) = live.decide(top_k=3)
    live.add_reward(decision.id, 1, slot=1)
    live.mark_seen(decision.id, 1)
    live.sync()
    assert sum(map(sum, counts(live).values())) == pytest.approx(2, abs=0.6)
    assert counts(live)[decision.tokens[2]] == (0, 0) and not any(observations(live))


@pytest.mark.parametrize("paused", [0, 1])
def test_an_arm_can_be_paused_while_its_cascades_are_open(start, paused):
    live = start(beta("ABCD", positions="cascade"), learn_early=True)
    (decision,) = live.decide(top_k=4)
    live.add_reward(decision.id, 1, slot=2)
    live.sync()
    before = counts(live)
    live.remove_arm(decision.tokens[paused])
    live.sync()
    passed, clicked, unseen = (counts(live)[decision.tokens[at]] for at in (1 - paused, 2, 3))
    assert passed[1] > 0 and clicked[0] > 0 and unseen == before[decision.tokens[3]] == (0, 0)
    assert live.decide(top_k=3)


def test_open_decisions_count_once_if_their_arm_is_paused_while_they_settle(start, clock):
    live = start(beta("AB"), learn_early=True, half_life=timedelta(seconds=2 * WINDOW))
    serve(live, "B", 0, 10)
    clock.now += WINDOW
    serve(live, "B", 0, 10), live.sync()
    live.remove_arm("B")
    clock.now += WINDOW
    live.sync()
    live.add_arm("B")
    for each in (live, start(beta("AB"))):
        assert counts(each)["B"] == pytest.approx((0, 10 * (0.5 + 0.5**0.5)))


def test_a_paused_arm_keeps_nothing_of_the_others_open_decisions(start, clock):
    timing = {"period": timedelta(days=1), "half_life": timedelta(seconds=10 * WINDOW)}
    live = start(beta("AB"), learn_early=True, **timing)
    serve(live, "A", 1, 5), serve(live, "B", 3, 5)
    live.remove_arm("B")
    clock.now += WINDOW / 2
    serve(live, "A", 0, 200), live.sync()
    for _ in range(2):
        clock.now += WINDOW / 2
        live.sync()
    live.add_arm("B")
    assert counts(live)["B"] == pytest.approx(counts(start(beta("AB")))["B"])


def test_many_open_decisions_are_counted_less_often(start, clock, monkeypatch):
    monkeypatch.setattr(_early, "FEW", 20)
    live, read, cohorts = start(learn_early=True), [], Archive.open_cohorts
    monkeypatch.setattr(Archive, "open_cohorts", lambda *a: read.append(cohorts(*a)) or read[-1])
    work = []
    for more in (40, 360):
        live.decide(n=more), read.clear()
        for _ in range(100):
            clock.now += WINDOW / 1000
            live.sync()
        work.append(sum(row.size for rows in read for row in rows))
    assert 0 < work[1] < 1.5 * work[0]


def test_compare_reads_closed_windows_only(start, clock, url):
    live = start(beta("AB", min_probability=0.5), learn_early=True)
    for decision in live.decide(n=300):
        live.reward(decision.id, decision.tokens == ("B",) or decision.id[-1] in "0123")
    with pytest.raises(ValueError, match="no decision's window has closed"):
        live.compare(control="A")
    clock.now += WINDOW
    serve(live, "A", 20, 20)
    result = live.compare(control="A")
    assert (result.winner, result.observations.sum()) == ("B", 300)

    async def awaited():
        async with AsyncDurableAgent(beta("AB"), url, clock=clock, period=HOUR) as other:
            return await other.compare(control="A")

    assert asyncio.run(awaited()).lift == pytest.approx(result.lift)


def test_compare_holds_when_the_split_and_the_rates_move_within_a_period(start, clock, monkeypatch):
    # As if the policy made this split:
    monkeypatch.setattr(_requests, "_strata", lambda _, request: [0] * request.contexts.rows)
    live = start(beta("AB"), period=24 * HOUR)
    serve(live, "A", 9, 180), serve(live, "B", 1, 20)
    serve(live, "A", 10, 20), serve(live, "B", 90, 180)
    clock.now += WINDOW
    assert live.compare(control="A").lift == pytest.approx([0, 0])


@pytest.mark.parametrize("as_mask", [False, True])
def test_compare_gives_no_credit_for_visitors_that_only_one_arm_could_get(start, clock, as_mask):
    live = start(beta("AB", min_probability=0.5))
    for _ in range(5):
        if as_mask:
            eager = live.decide(n=100, available=np.arange(100)[:, None] >= [[-1, 50]])[:50]
        else:
            eager = live.decide(n=50, available=iter("A"))
        for decision in eager:
            live.reward(decision.id, 1)
        others = live.decide(n=100)
        for arm in "AB":
            for decision in [d for d in others if d.tokens == (arm,)][::4]:
                live.reward(decision.id, 1)
    clock.now += WINDOW
    result = live.compare(control="B")
    assert result.winner is None
    assert result.lift == pytest.approx([0, 0], abs=0.4)


@pytest.mark.parametrize("by_row", [False, True])
def test_candidates_are_compared_only_where_they_were_offered_together(start, clock, url, by_row):
    live = start(SharedModelAgent(policy=EpsilonGreedy(1.0)))
    items = pd.DataFrame({"price": [1.0, 2.0, 3.0]}, index=list("ABC"))
    for tokens in ("ABC", "AC", "CBA", "AC") * 2:  # only eager visitors are offered B
        table = items.loc[list(tokens)]
        lists = [table, table[::-1]] * 25 if by_row else table
        for decision in live.decide(np.ones((50, 1)), candidates=lists):
            live.reward(decision, "B" in tokens)
    clock.now += WINDOW
    result = live.compare(control="A")
    assert result.lift == pytest.approx([0, 0, 0]) and "mismatch" not in str(result)
    assert len(set(live.log().stratum)) == 2
    assert sql(url, "SELECT DISTINCT stratum FROM bayesarms_sums") == [(0,)]


def test_compare_refuses_what_the_log_cannot_judge(start):
    priced = Agent([Arm("A", lambda y: 2 * y, BetaBernoulli())], ThompsonSampling())
    with pytest.raises(ValueError, match="reward functions"):
        start(priced, name="priced").compare(control="A")


ROWS = [{"town": ["x", "y", None][at % 3], "age": at} for at in range(60)]
RECORDS = np.array([(at % 2, at) for at in range(60)], [("town", int), ("age", float)])


@sqlite_only
@pytest.mark.parametrize(("X", "towns"), [(ROWS, {"x", "y", "(missing)"}), (RECORDS, {0, 1})])
def test_segments_and_covariates_are_read_from_any_named_columns(start, clock, X, towns):
    live = start(ContextualAgent(["A", "B"], ThompsonSampling(), min_probability=0.5))
    live.decide(X)
    clock.now += WINDOW
    assert set(live.compare(control="A", segment="town", covariate="age").segments) == towns


def test_a_snapshot_is_evaluated_only_on_decisions_that_it_has_not_learned(start, clock):
    live = start(beta("AB", min_probability=0.5))
    live.decide(n=300)
    clock.now += WINDOW
    snapshot, since = live.snapshot(), datetime.fromtimestamp(clock.now, UTC)
    live.decide(n=300)
    clock.now += WINDOW
    with pytest.raises(ValueError, match="has learned from this log"):
        evaluate(snapshot, **live.log())
    assert evaluate(snapshot, **live.log(since=since)).snipw.value == 0
