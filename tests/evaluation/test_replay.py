"""`replay` against the same agent run live, and both calls with a request's own candidates."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bayesarms import (
    EXP3A,
    Agent,
    ArmFeatures,
    BetaBernoulli,
    Budget,
    EpsilonGreedy,
    NormalRegressor,
    SharedModelAgent,
)
from bayesarms.evaluation import evaluate, replay
from tests.evaluation import test_slates as slated
from tests.evaluation.test_evaluation import LOGGING, RATES, clicks, covers, figures, linear, width
from tests.support import KINDS, UNLIKELY, make_agent, teach


def live(agent, batches, size, rng):
    """The mean rate of the arms that it serves to traffic of its own."""
    served = []
    for _ in range(batches):
        served += (arms := agent.pull(rng.binomial(size, LOGGING.min())))
        agent.update(rng.random(len(arms)) < RATES[arms], arm=arms)
    return RATES[served].mean()


def test_a_replay_earns_what_the_agent_does_live_though_the_log_favours_a_poor_arm():
    agents, rng = (
        [make_agent("plain", range(3), seed=s) for s in range(40)],
        np.random.default_rng(0),
    )
    results = [replay(a, **clicks(600, seed=s), batch=200, runs=3) for s, a in enumerate(agents)]
    truths = [live(make_agent("plain", range(3), seed=rng), 3, 200, rng) for _ in range(150)]
    assert 0.45 < np.mean(truths) < 0.55  # neither an even split nor the best arm
    for values in np.transpose([figures(result)[:, 0] for result in results]):
        assert values.mean() == pytest.approx(np.mean(truths), abs=0.015)
    assert np.mean([covers(result, np.mean(truths)) for result in results]) > 0.9


def test_the_interval_allows_for_the_luck_of_a_run():
    """A greedy agent stays with whichever arm pays first, so one run says little about the next."""
    agent = make_agent("plain", range(3), EpsilonGreedy(0.0), lambda: BetaBernoulli(0.01, 1))
    one, many = (replay(agent, **clicks(3000), batch=200, runs=runs) for runs in (1, 6))
    assert width(many.dr) > 2 * width(one.dr)


def test_the_rows_that_it_learns_are_distributed_as_its_own_traffic():
    agent, log = teach(make_agent("plain", range(3), EpsilonGreedy(0.3)), RATES), clicks(10_000)
    result = replay(agent, **log, batch=2000)
    assert result.decisions == len(result.learned) == pytest.approx(2000, rel=0.08)
    served = np.bincount(log["arm"][result.learned])
    assert stats.chisquare(served, np.array([0.1, 0.1, 0.8]) * served.sum()).pvalue > UNLIKELY
    np.testing.assert_allclose(figures(result), figures(evaluate(agent, **log)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_callers_agent_is_untouched_and_a_seed_repeats_the_result(kind):
    agent = teach(make_agent(kind, range(3), EXP3A()), RATES, times=3)
    log, before = clicks(400) | {"X": np.ones((400, 1))}, pickle.dumps(agent)
    result = replay(agent, **log)
    assert pickle.dumps(agent) == before
    assert result == replay(agent, **log) == pickle.loads(pickle.dumps(result))


def test_no_row_is_learned_before_it_is_scored():
    agent, log = make_agent("contextual", range(3), EpsilonGreedy(0.0)), linear(1500)
    assert covers(replay(agent, **log, batch=1500), 0).all()  # it never got to use what it learned
    assert covers(replay(agent, **log, batch=50, runs=1, level=0.999), 0.48).all()


def test_slates_are_learned_slot_by_slot():
    result = replay(make_agent("plain", range(4)), **slated.slates(4000), batch=1200, runs=2)
    assert result.decisions == pytest.approx(1000, rel=0.1)
    assert result.dr.lower > slated.RATES.mean() * slated.SEEN.sum()
    assert result.slots[0].dr.value > 0.7
    assert "next" in str(result)


def test_the_agent_is_told_each_rows_slot():
    """Arm 0 is logged mostly on top, where it is seen; arm 1 is better, and mostly below."""
    rng, slot = np.random.default_rng(0), np.tile([0, 1], 3000)
    arm = slot ^ (rng.random(3000) < 0.3).repeat(2)
    log = {"arm": arm, "probability": np.where(arm == slot, 0.7, 0.3), "slot": slot}
    log["reward"] = np.array([0.5, 0.9])[arm] * np.array([1, 0.1])[slot]
    agents = [
        make_agent("plain", range(2), EpsilonGreedy(0.1), positions=p)
        for p in ([1, 0.1], "cascade")
    ]
    assert replay(agents[0], **log, batch=500, runs=1).slots[0].snipw.value > 0.8
    assert "Slot 1: In a cascade" in str(evaluate(agents[1], **log))
    assert "Slot 1: In a cascade" in str(replay(agents[1], **log, batch=500, runs=1))


def test_a_tiny_probability_leaves_too_little_to_learn_and_that_is_said():
    log = clicks()
    log["probability"][0] = 0.01
    assert "decisions to learn from" in str(replay(make_agent("plain", range(3)), **log))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": {0: 1.0}}, "must be an agent"),
        ({"batch": 0}, "batch"),
        ({"runs": 0}, "runs"),
        ({"reward": [0, 0, 7]}, "row 2"),
        ({"agent": make_agent("plain", [0, 1]), "slot": [0, 0, 1]}, "sorted by slot"),
        ({"candidates": [0, 1]}, "no arm 1"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"agent": make_agent("plain", [0]), "arm": 0, "reward": [1, 0, 1], "probability": 1}
    with pytest.raises((ValueError, TypeError), match=message):
        replay(**good | change)


def ranker(policy, slope=0.0):
    """An agent with no arms, which may know that an item earns its quality times `slope`."""
    agent = SharedModelAgent([], policy, ArmFeatures(), NormalRegressor(), 0)
    if slope:
        items = {"a": {"quality": 1.0}, "b": {"quality": -1.0}}
        agent.update([[1], [1]], [slope, -slope], 1e6, arm=["a", "b"], candidates=items)
    return agent


def passing_items(rows=400):
    """Each row has 2 to 4 items that no other row has. One is shown, and earns its quality."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, 5, rows)
    quality, shown = [rng.random(size) for size in sizes], rng.integers(sizes)
    lists = [{f"{r}-{i}": {"quality": q} for i, q in enumerate(qs)} for r, qs in enumerate(quality)]
    log = {
        "arm": [f"{row}-{i}" for row, i in enumerate(shown)],
        "reward": [qs[i] for qs, i in zip(quality, shown, strict=True)],
        "probability": 1 / sizes,
    }
    return log | {"X": np.ones((rows, 1)), "candidates": lists}, quality, shown


def test_each_row_may_have_candidates_and_offsets_of_its_own():
    log, quality, shown = passing_items()
    agent = ranker(EpsilonGreedy(0.0), slope=1)
    for pick, offset in ((np.argmax, None), (np.argmin, [-2 * own for own in quality])):
        result = evaluate(agent, **log, offset=offset, level=0.999)
        weight = (shown == [pick(own) for own in quality]) / log["probability"]
        assert result.ipw.value == pytest.approx(np.mean(weight * log["reward"]))
        assert covers(result, np.mean([own[pick(own)] for own in quality])).all()
        assert width(result.dr) < 1.15 * width(result.snipw)
        assert result.reliable  # though most of its items were never shown
        table = agent.action_probabilities(log["X"], candidates=log["candidates"], offset=offset)
        np.testing.assert_allclose(figures(evaluate(table, **log, level=0.999)), figures(result))


def test_a_slot_that_the_target_leaves_empty_earns_nothing():
    one, two = {"a": {"quality": 1.0}}, {"a": {"quality": 1.0}, "b": {"quality": 0.0}}
    log = {"arm": ["a", "b"] * 200, "slot": [0, 1] * 200, "reward": [1, 0.5] * 200}
    log |= {"X": np.ones((400, 1)), "candidates": [one, one, two, two] * 100, "probability": 1}
    log["reward"] = log["reward"] * np.tile([1, 0.2, 1, 1], 100)
    result = evaluate(ranker(EpsilonGreedy(0.0), slope=1), **log).slots[1]
    assert result.dr.value == pytest.approx(result.ipw.value) == pytest.approx(0.25)


def test_a_logged_item_that_is_not_among_its_rows_candidates_has_no_weight():
    log, *_ = passing_items(50)
    result = evaluate(ranker(EpsilonGreedy(1.0)), **log | {"arm": log["arm"][::-1]})
    assert (result.effective_sample_size, result.reliable) == (0, False)


def test_one_table_of_candidates_serves_all_rows_and_binds_no_columns():
    items = pd.DataFrame({"quality": [0.1, 0.9, 0.5]}, pd.Index([2, 0, 1], name="id"))
    log, agent = clicks() | {"X": np.ones((2000, 1))}, ranker(EpsilonGreedy(0.0), slope=1)
    for offset, best in ((None, 0), ({0: 0, 1: 0, 2: 5}, 2), ([0, 0, 5], 1)):
        result = evaluate(agent, **log, candidates=items, offset=offset)
        np.testing.assert_allclose(figures(result), figures(evaluate(np.eye(3)[best], **log)))
    for call in (evaluate, replay):
        call(blank := ranker(EpsilonGreedy()), **log, candidates=items)
        assert blank.pull([[1, 2]], candidates={"new": {"price": 1, "size": 2}}) == ["new"]


@pytest.mark.parametrize("column", [pd.Series, pl.Series])
def test_a_column_may_hold_each_rows_tokens(column):
    log, lists = clicks(200) | {"X": np.ones((200, 1))}, [[0, 1, 2], [2, 0]] * 100
    agent = teach(make_agent("shared", range(3), EpsilonGreedy(0.5)), RATES)
    results = [figures(evaluate(agent, **log, candidates=own)) for own in (column(lists), lists)]
    np.testing.assert_allclose(*results)


def test_a_replay_learns_from_each_rows_candidates_and_offsets():
    log, quality, _ = passing_items(400)
    best = np.mean([own.max() for own in quality])
    result = replay(
        ranker(EpsilonGreedy(0.0)), **log, offset=[-own for own in quality], batch=30, runs=1
    )
    assert best - 0.1 < result.snipw.value < best


def test_a_replay_spends_the_agent_s_budget():
    """The budget pays for the better arm in 200 of about 2,000 decisions."""
    log = {"arm": ["A", "B"] * 2000, "reward": [0, 1] * 2000, "probability": 0.5, "runs": 1}
    agent = Agent(["A", "B"], random_seed=0, budget=Budget(total=200, cost={"B": 1}))
    assert replay(agent, **log).snipw.value == pytest.approx(0.1, abs=0.04)
    with pytest.raises(ValueError, match="learns costs"):
        replay(Agent(["A", "B"], budget=Budget(average=1)), **log)
