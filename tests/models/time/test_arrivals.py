"""Clicks that are reported ahead of their misses are not taken for a change."""

import numpy as np
import pytest

import bayesarms as ba
from tests.models.time.test_changes import serve


def report_clicks_first(agent, rates, rng, batches, period=lambda batch: None):
    for batch in range(batches):
        shown = np.array(agent.pull(600))
        clicks = rng.random(600) < np.array(rates)[shown]
        for row in np.argsort(~clicks, kind="stable"):
            agent.update(int(clicks[row]), arm=int(shown[row]), period=period(batch))


@pytest.mark.parametrize("period", [lambda batch: None, lambda batch: batch])
def test_the_order_of_outcomes_within_a_period_is_no_change(period):
    agent = ba.Agent(range(2), random_seed=0)
    report_clicks_first(agent, [0.3, 0.3], np.random.default_rng(0), 4, period)
    assert agent.changes_ == agent.summary().changes == ()


def test_a_change_is_found_in_outcomes_that_come_clicks_first():
    agent, rng = ba.Agent(range(2), random_seed=0, min_probability=0.3), np.random.default_rng(0)
    serve(agent, [0.6, 0.3], rng, 5, 600)
    report_clicks_first(agent, [0.1, 0.3], rng, 3)
    (change,) = agent.changes_
    assert (change.kind, change.began) == ("arms", 3000)


def serve_a_day(agent, rng, rates, amount=1.0, decides=False):
    """Clicks are reported at once, and the misses at night. The arms take turns."""
    X = [np.ones((30, 1))] * isinstance(agent, ba.ContextualAgent)
    row, misses = [x[:1] for x in X], []
    for turn in range(10):
        chosen = (agent.decide if decides else agent.pull)(*X or [30], available=[turn % 2])
        for each in chosen:
            if rng.random() > rates[turn % 2]:
                misses.append(each)
            elif decides:
                agent.reward(each, amount)
            else:
                agent.update(*row, amount, arm=each)
    if decides:
        for each in misses:
            agent.reward(each, 0)
    else:
        agent.update(*(x.repeat(len(misses), 0) for x in row), [0] * len(misses), arm=misses)
    return row


@pytest.mark.parametrize("kind", [ba.Agent, ba.ContextualAgent])
@pytest.mark.parametrize(("amount", "decides"), [(1.0, False), (25.0, False), (1.0, True)])
def test_a_nightly_job_of_misses_gives_the_textbook_result(kind, amount, decides):
    means = []
    for adapt in (True, False):
        arms = [ba.Arm(i, learner=ba.NormalInverseGammaRegressor()) for i in range(2)]
        agent, rng = kind(arms, random_seed=0, adapt=adapt), np.random.default_rng(0)
        for _ in range(5):
            row = serve_a_day(agent, rng, [0.15, 0.25], amount, decides)
        means.append(agent.summary(*row).mean)
        assert not agent.changes_
    assert means[0] == pytest.approx(means[1])


def test_a_change_between_days_is_still_found_after_a_save(tmp_path):
    agent, rng = ba.Agent(range(2), random_seed=0), np.random.default_rng(0)
    for day in range(16):
        serve_a_day(agent, rng, [0.4 if day < 12 else 0.05, 0.2])
        agent.save(tmp_path / "agent")
        agent = ba.load(tmp_path / "agent")
    assert agent.summary().best == 1 and "arms" in {change.kind for change in agent.changes_}


def test_ratings_that_few_visitors_give_are_not_waited_for():
    agent, rng = ba.Agent(range(2), random_seed=0), np.random.default_rng(0)
    for batch in range(40):
        raters = np.array(agent.pull(500)[:50])
        stars = 1 + rng.binomial(4, np.array([0.9 if batch < 35 else 0.4, 0.7])[raters])
        agent.update(stars, arm=raters)
    assert agent.summary().best == 1


@pytest.mark.parametrize("kind", [ba.Agent, ba.ContextualAgent])
@pytest.mark.parametrize("unreported", [0, 5])
def test_a_batch_s_misses_may_come_ahead_of_its_clicks(kind, unreported):
    rng, agent = np.random.default_rng(0), kind(range(2), random_seed=0, min_probability=0.3)
    X = [rng.integers(2, size=(800, 1))] * (kind is ba.ContextualAgent)
    for day in range(13):
        shown = np.array(agent.pull(*X or [800]))
        y = rng.random(800) < np.array([0.2, 0.4 if day < 10 else 0.05])[shown]
        for arm, outcome in [(0, 0), (1, 0), (0, 1), (1, 1)]:
            rows = np.flatnonzero((shown == arm) & (y == outcome))
            rows = rows[rows >= unreported]
            agent.update(*(x[rows] for x in X), y[rows], arm=arm)
        assert day >= 10 or not agent.changes_
    assert agent.summary(*[[[1]]] * len(X)).mean == pytest.approx([0.2, 0.05], abs=0.08)
