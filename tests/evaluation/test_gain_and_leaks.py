"""Gains over a baseline, cascades, and logs that an agent must not be judged on."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from bayesarms import (
    Agent,
    Arm,
    BayesianGLM,
    BetaBernoulli,
    ContextualAgent,
    EpsilonGreedy,
    ThompsonSampling,
    load,
)
from bayesarms.evaluation import evaluate, replay
from bayesarms.serving import DurableAgent


def agent_of(tokens="AB", policy=None, **options):
    arms = [Arm(token, learner=BetaBernoulli()) for token in tokens]
    return Agent(arms, policy or ThompsonSampling(), 0, **options)


def contextual():
    arms = [Arm(token, learner=BayesianGLM(fit_intercept=True)) for token in "AB"]
    return ContextualAgent(arms, ThompsonSampling(), random_seed=0)


def shop(seed, rows=3000):
    """A suits a positive x, and B a negative one: 0.2 against 0.1."""
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=rows), rng.choice(["A", "B"], rows, p=[0.7, 0.3])
    reward = rng.random(rows) < np.where((arm == "A") == (x > 0), 0.2, 0.1)
    return x, {"arm": arm, "reward": reward, "probability": np.where(arm == "A", 0.7, 0.3)}


def part(log, rows):
    return {name: column[rows] for name, column in log.items()}


def test_the_gain_is_covered_and_narrower_than_two_separate_intervals():
    gains = []
    for seed in range(60):
        x, log = shop(seed)
        result = evaluate(np.column_stack([x > 0, x <= 0]), **log, arms="AB", baseline="A")
        gains.append((result.gain.value, result.gain.lower, result.gain.upper))
    value, lower, upper = np.transpose(gains)
    assert np.mean((lower < 0.05) & (upper > 0.05)) >= 0.92
    assert np.mean(upper - lower) < 1.4 * 2 * 1.96 * value.std()
    alone = evaluate({"A": 1}, **log).dr
    assert result.gain.value == pytest.approx(result.dr.value - alone.value)
    assert "gain over baseline" in str(result)


def test_a_baseline_may_be_any_target_and_its_doubts_count():
    _, log = shop(0)
    assert evaluate({"B": 1}, **log).gain is None
    assert evaluate({"B": 1}, **log, baseline={"B": 1}).gain.value == 0
    assert evaluate(agent_of(), **log, baseline=agent_of()).gain.value == 0
    assert "Baseline: " in evaluate({"B": 1}, **log, baseline={"A": 0.5, "C": 0.5}).reasons[0]
    with pytest.raises(ValueError, match="baseline is 'C'"):
        evaluate({"B": 1}, **log, baseline="C")


@pytest.mark.parametrize(
    ("batches", "rows"),
    [
        (lambda arm: [slice(None)], slice(None)),
        (lambda arm: [slice(None)], slice(1500, None)),
        (lambda arm: [slice(None)], np.random.default_rng(0).permutation(3000)),
        (lambda arm: [slice(700, 1100)], slice(None)),
        (lambda arm: [arm == "A", arm == "B"], slice(None)),
    ],
)
def test_an_agent_is_not_evaluated_on_what_it_learned(batches, rows, tmp_path):
    (_, log), worker, agent = shop(0), agent_of(), agent_of()
    for batch in batches(log["arm"]):
        worker.update(log["reward"][batch], arm=log["arm"][batch])
    agent.merge(worker)
    agent.save(tmp_path / "agent")
    with pytest.raises(ValueError, match="replay"):
        evaluate(load(tmp_path / "agent"), **part(log, rows))
    assert evaluate(agent.fresh(), **log).reliable
    assert evaluate(agent, **shop(1)[1]).reliable


def test_a_log_served_with_offsets_needs_them(tmp_path):
    now, X = [1.7e9], np.ones((300, 1))
    options = {"reward_window": timedelta(minutes=1), "clock": lambda: now[0]}
    with DurableAgent(contextual(), f"sqlite:///{tmp_path}/log.db", **options) as live:
        live.decide(X, offset=[0.5, 0])
        now[0] += 100
        log = live.log()
    with pytest.raises(ValueError, match="log_candidates"):
        evaluate(contextual(), **log)
    assert evaluate(contextual(), **log, offset=[0.5, 0]).effective_sample_size > 270
    (agent := contextual()).pull(X, offset=[0.5, 0])
    columns = {**log, "arm": list(log.arm)}
    with pytest.raises(ValueError, match="offset=0"):
        evaluate(agent, **columns)
    assert evaluate(agent, **columns, offset=0).effective_sample_size > 100


def test_a_cascade_is_scored_by_the_target_s_own_items_above():
    rng, rates = np.random.default_rng(0), np.array([0.05, 0.1, 0.4, 0.6])
    shown = rng.random((12_000, 4)).argsort(axis=1)[:, :2]
    clicks = rng.random(shown.shape) < rates[shown]
    clicks[:, 1] &= ~clicks[:, 0]
    log = {"arm": shown.ravel(), "reward": clicks.ravel(), "slot": np.tile([0, 1], len(shown))}
    agent = agent_of(range(4), positions="cascade")
    result = replay(agent, **log, probability=0.25, batch=200, runs=1)
    assert result.reliable
    assert result.dr.value == pytest.approx(1 - 0.4 * 0.6, abs=0.04)  # by the log's items, 0.89
    assert not clicks[result.learned[result.learned % 2 == 1] // 2, 0].any()
    agent = agent_of(range(4), EpsilonGreedy(0), positions="cascade")
    agent.update_counts(range(4), 1000 * rates, 1000, slot=0)
    second = evaluate(agent, **log, probability=0.25).slots[1].dr
    assert second.lower < 0.4 * 0.4 < second.upper < 0.19


def test_replay_passes_on_the_periods(monkeypatch):
    (_, log), agent, seen = shop(0), agent_of(), []
    day = np.arange(3000) // 1000
    engine = type(agent._engine)
    monkeypatch.setattr(engine, "learn", lambda self, feedback: seen.extend(feedback.periods))
    result = replay(agent, **log, period=pd.Series(day), runs=1)
    assert seen == day[result.learned].tolist()
    with pytest.raises(ValueError, match="period has 2 rows"):
        replay(agent, **log, period=[1, 2])
