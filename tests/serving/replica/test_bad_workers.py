"""A wrong clock, a bad arm or rows that fail must not hurt the other workers."""

import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer

import bayesarms as ba
from bayesarms.serving import _worker
from bayesarms.serving.db import Journal
from bayesarms.serving.replica import _learning
from tests.serving.conftest import postgresql_only, sqlite_only
from tests.serving.helpers import WINDOW, beta, counts, eventually, linear, sql, state

YEAR = 365 * 86_400
HOURLY = {"half_life": timedelta(hours=1)}


def observations(live, *row):
    return sum(live.summary(*row).observations)


@pytest.mark.parametrize("error", [YEAR, -YEAR])
@pytest.mark.parametrize("recovers", [True, False])
def test_a_wrong_clock_destroys_no_evidence(start, clock, error, recovers):
    good, skew = start(beta("A"), reward_window=None, **HOURLY), [0]
    bad = start(beta("A"), reward_window=None, clock=lambda: clock.now + skew[0], **HOURLY)
    for decision in good.decide(n=8):
        good.reward(decision, 1)
    good.sync()
    good.reward(good.decide()[0], 1)
    skew[0] = error
    bad.reward(bad.decide()[0], 0)
    bad.sync(), bad.prune(timedelta(0)), bad.add_arm(ba.Arm("B", learner=ba.BetaBernoulli()))
    skew[0] = 0
    live = bad if recovers else good
    live.reward(live.decide(available=["A"])[0], 1)
    for worker in (live, start(beta("A"), **HOURLY)):
        worker.sync()
        assert counts(worker)["A"][0] == pytest.approx(10)
    clock.now += 3600
    assert counts(live.snapshot())["A"][0] == pytest.approx(5)


@sqlite_only
def test_a_clock_that_has_jumped_for_good_is_believed_in_the_end(start, clock, url, monkeypatch):
    monkeypatch.setattr(_learning, "BELIEVED_AFTER", 3)
    live, waiting = start(beta("A"), reward_window=None, **HOURLY), []
    clock.now += YEAR
    for _ in range(5):
        live.reward(live.decide()[0], 1)
        live.sync()
        waiting.append(len(sql(url, "SELECT * FROM bayesarms_changes")))
    assert waiting == [1, 2, 0, 0, 0] and observations(start(beta("A"), **HOURLY)) == 5


@sqlite_only
def test_the_half_life_works_in_a_bandit_that_a_wrong_clock_created(start, clock):
    start(beta("A"), clock=lambda: clock.now + YEAR, **HOURLY)
    live = start(beta("A"), reward_window=None, **HOURLY)
    live.reward(live.decide()[0], 1)
    assert observations(live) == pytest.approx(1)
    clock.now += 3600
    assert observations(live) == observations(start(beta("A"), **HOURLY)) == pytest.approx(0.5)


@postgresql_only
def test_a_machines_own_clock_is_set_right_by_the_databases(start, monkeypatch):
    real = time.time
    good = start(clock=real)
    (decision,) = good.decide()
    with monkeypatch.context() as patch:
        patch.setattr(_worker.time, "time", lambda: real() + YEAR)
        bad = start(clock=time.time)
        bad.sync()
        assert bad.reward(decision, 1)


@sqlite_only
def test_a_retired_arm_ages_while_it_is_away(start, clock):
    live = start(beta("AB"), **HOURLY)
    for decision in live.decide(n=8, available=["A"]):
        live.reward(decision, 1)
    clock.now += 3600
    (late,) = live.decide(available=["A"])
    live.remove_arm("A")
    live.reward(late, 1)
    clock.now += 3600
    live.sync()
    clock.now += 3600
    live.add_arm(ba.Arm("A", learner=ba.BetaBernoulli()))
    assert counts(live)["A"] == counts(start(beta("AB"), **HOURLY))["A"] == pytest.approx((1.25, 0))


class Broken:
    def partial_fit(self, X, y, sample_weight=None):
        pass

    def sample(self, X, size=1):
        return np.full((size, len(X)), getattr(self, "value", 0.0))


def test_an_arm_that_could_not_serve_is_refused(start, clock, url):
    def build():
        agent = linear(transformer=FunctionTransformer(lambda X: np.tile(X, 2)))
        agent.add_arm(ba.Arm("own", learner=Broken()))
        return agent

    one, other, nan = start(build()), start(build()), Broken()
    one.decide([[1.0, 2.0]])
    before, nan.value = state(url), np.nan
    for learner, message in [
        (ba.NormalRegressor(mu=[1, 2]), "does not fit"),
        (ba.NormalRegressor(1.0).fit([[1, 2, 3]], [1]), "does not fit"),
        (ba.NormalRegressor(alpha=-1), "alpha"),
        (nan, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.add_arm(ba.Arm("D", learner=learner))
    assert state(url) == before and len(other.arms) == 4
    clock.now += WINDOW
    assert observations(other, [[1.0, 2.0]]) == 1


@sqlite_only
def test_an_arm_that_was_added_before_any_context_can_be_retired(start, clock):
    live = start(linear())
    live.add_arm(ba.Arm("D", learner=ba.NormalRegressor(mu=[1, 2, 3])))
    with pytest.raises(ValueError, match="mu has 3 entries"):
        live.decide([[1.0]])
    live.remove_arm("D")
    live.decide([[1.0]])
    clock.now += WINDOW
    assert observations(live, [[1.0]]) == observations(start(linear()), [[1.0]]) == 1


class Fussy:
    """Refuses negative rows, once it is `strict`, and counts the request thread's calls."""

    def __init__(self, strict=False):
        self.strict, self.calls = strict, 0

    def transform(self, X):
        self.calls += threading.current_thread() is threading.main_thread()
        if self.strict and np.min(X) < 0:
            raise RuntimeError("negative")
        return X


def test_many_rows_that_fail_do_not_hold_up_a_request(start, clock, monkeypatch):
    monkeypatch.setattr(_worker, "PATIENCE", 0)
    fussy = Fussy()
    live = start(linear(transformer=fussy))
    live.decide(np.array([[-1.0]] * 300 + [[1.0]] * 7))
    fussy.strict, fussy.calls, clock.now = True, 0, clock.now + WINDOW
    live.decide([[1.0]])
    assert fussy.calls < 5
    eventually(lambda: live.status().failed == 300)
    assert (observations(live, [[1.0]]), live.status().backlog) == (7, 0)
    clock.now += 600
    assert observations(start(linear(transformer=Fussy())), [[1.0]]) == 308
    assert (observations(live, [[1.0]]), live.status().failed) == (308, 0)


@sqlite_only
def test_a_worker_that_cannot_repeat_a_change_stores_no_snapshot(start, clock, monkeypatch, caplog):
    good, bad = (start(linear(transformer=Fussy(strict))) for strict in (False, True))
    with monkeypatch.context() as patch:
        patch.setattr(_learning.Learning, "save", lambda *_: None)
        good.decide([[-1.0], [1.0]])
        clock.now += WINDOW
        good.sync()
    bad.decide([[1.0]])
    clock.now += WINDOW
    assert observations(bad, [[1.0]]) == 2 and "cannot repeat" in caplog.text
    assert observations(good, [[1.0]]) == observations(bad, [[1.0]]) == 3


def test_a_wrong_clock_that_came_first_destroys_no_evidence(start):
    options = {"reward_window": None, **HOURLY}
    bad = start(beta("A"), clock=lambda: time.time() + YEAR, **options)
    good = start(beta("A"), clock=time.time, **options)
    for decision in good.decide(n=8):
        good.reward(decision, 1)
    bad.sync()
    assert observations(good) == pytest.approx(8, rel=0.01)


@sqlite_only
def test_a_clock_that_takes_the_databases_with_it_destroys_no_evidence(start, clock, monkeypatch):
    live = start(beta("A"), reward_window=None, **HOURLY)
    for decision in live.decide(n=8):
        live.reward(decision, 1)
    head = Journal.head
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", clock.now + YEAR)
        patch.setattr(
            Journal,
            "head",
            lambda j: SimpleNamespace(**(h := head(j))._asdict() | {"time": h.time + YEAR}),
        )
        live.sync()
    assert observations(live) == observations(start(beta("A"), **HOURLY)) == pytest.approx(8)
