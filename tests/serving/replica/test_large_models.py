"""Agents too large to store at every sync: workers replay the changes since a snapshot."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesarms as ba
from bayesarms.serving.db import _snapshots
from bayesarms.serving.replica import _checks
from tests.serving.conftest import postgresql_only, sqlite_only
from tests.serving.helpers import WINDOW, assert_same, at_once, sql, state

WIDTH = 2**13


def wide(arms=4, width=WIDTH):
    """With evidence on every weight, which does not compress."""
    arms = [ba.Arm(t, learner=ba.NormalRegressor(1.0, covariance="diagonal")) for t in range(arms)]
    agent, rng = ba.ContextualAgent(arms, ba.ThompsonSampling()), np.random.default_rng(0)
    for arm in arms:
        agent.update(rng.random((1, width)), 1, arm=arm.action_token)
    return agent


def row(column, width=WIDTH):
    return sparse.csr_array(([1.0], [column], [0, 1]), shape=(1, width))


def serve(live, plain, column, **options):
    (decision,) = live.decide(row(column), **options)
    live.reward(decision, column)
    plain.reward(decision, column)


def test_workers_agree_with_a_plain_agent_across_changes_and_snapshots(start, url, monkeypatch):
    monkeypatch.setattr(_snapshots, "PIECE", 2**15)
    workers, plain = [start(wide(), reward_window=None) for _ in range(3)], wide()
    new, saved = ba.NormalRegressor(1.0, covariance="diagonal"), set()
    for turn in range(40):
        live = workers[turn % 2]  # the third is left far behind
        serve(live, plain, turn % 5, available=[turn % 4 if turn < 8 or turn > 20 else 1])
        if turn == 7:
            live.remove_arm(3)  # with a reward outstanding
        if turn == 20:
            live.add_arm(ba.Arm(3, learner=new)), live.add_arm(ba.Arm("new", learner=new))
            plain.add_arm(ba.Arm("new", learner=new))
        live.sync()
        saved |= set(sql(url, "SELECT saved FROM bayesarms_bandits"))
    assert 2 < len(saved) < 5
    assert len(sql(url, "SELECT DISTINCT snapshot FROM bayesarms_snapshots")) == 2  # checkpoint
    for live in (*workers, start(wide()), workers[0].snapshot()):
        assert_same(live, plain, row(3))


def test_workers_that_sync_at_once_learn_each_decision_once(start):
    workers = [start(wide(), reward_window=None) for _ in range(3)]

    def work(index):
        for _ in range(8):
            workers[index].reward(*workers[index].decide(row(index)), 1)
            workers[index].sync()

    at_once(work, threads=3)
    assert [sum(live.summary(row(0)).observations) for live in workers] == [4 + 24] * 3


@postgresql_only
def test_a_sync_and_a_new_arm_move_only_what_changed(start, relay):
    one, other = (start(wide(40), url=relay.url, reward_window=None) for _ in range(2))
    assert relay.bytes > 4e6
    relay.bytes = 0
    one.reward(*one.decide(row(1)), 1)
    one.sync(), one.add_arm(ba.Arm("new", learner=ba.NormalRegressor(1.0, covariance="diagonal")))
    assert sum(other.summary(row(1)).observations) == 41 and len(other.arms) == 41
    assert relay.bytes < 1e5


def test_pruning_leaves_no_copy_of_a_context_behind(start, clock, url):
    live, plain = start(wide()), wide()
    serve(live, plain, 4321)
    clock.now += WINDOW + 1
    live.sync()
    assert "4321" in str(sql(url, "SELECT body FROM bayesarms_changes"))
    assert live.prune(timedelta(0)) == 1 and not sql(url, "SELECT * FROM bayesarms_changes")
    assert_same(start(wide()), plain, row(4321))


@sqlite_only
def test_a_migration_keeps_the_changes_since_the_snapshot(start):
    old, plain = start(wide(), reward_window=None), wide()
    serve(old, plain, 2)
    old.sync()
    code = wide()
    for agent in (code, plain):
        agent.arm(0).learner.alpha = 5.0
    new = start(code, reward_window=None, migrate=True)
    serve(old, plain, 2)
    for live in (old, new):
        assert_same(live, plain, row(2))


@sqlite_only
def test_too_much_evidence_is_refused_before_anything_is_written(start, url, monkeypatch):
    monkeypatch.setattr(_checks, "MOST_BYTES", 4.5 * 16 * WIDTH)
    with pytest.raises(ValueError, match="stores at most"):
        start(wide(6))
    assert state(url) == [[], [], []]
    live, before = start(wide(4)), state(url)
    with pytest.raises(ValueError, match="stores at most"):
        live.add_arm(ba.Arm("new", learner=ba.NormalRegressor(1.0, covariance="diagonal")))
    assert state(url) == before
    arms = [ba.Arm(t, learner=ba.NormalRegressor(1.0, covariance="diagonal")) for t in range(6)]
    live = start(ba.ContextualAgent(arms, ba.ThompsonSampling()), name="untaught")
    with pytest.raises(ValueError, match="stores at most"):
        live.decide(row(0))
    assert live.decide(pd.DataFrame({"a": [1.0]}))[0].logged


@sqlite_only
def test_a_state_that_cannot_be_saved_is_still_read_back(start, caplog):
    class Hoarder:
        total = 0.0

        def partial_fit(self, X, y, sample_weight=None):
            self.total, self.kept = self.total + y.sum(), object()

        def sample(self, X, size=1):
            return np.zeros((size, len(X)))

    agent = ba.Agent([ba.Arm("A", learner=Hoarder())], ba.ThompsonSampling())
    live = start(agent, reward_window=None)
    live.reward(live.decide()[0], 3)
    live.sync()
    assert "No snapshot was written" in caplog.text
    assert start(agent).arms[0].learner.total == 3
