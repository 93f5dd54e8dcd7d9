"""Files and databases of every released format still open. Never write these again.

`python -m tests.frozen.test_frozen` freezes a format version that has no files yet.
"""

import shutil
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms import Arm
from bayesarms.serving import DurableAgent
from bayesarms.serving.db import _schema
from bayesarms.storage import _file

HERE = Path(__file__).parent
X = pd.DataFrame({"age": [1.0, 2.0, -1.0], "spend": [0.5, 0.0, 3.0]})
START = 1.7e9


def price(shares):
    return shares[..., 1]


def counting():
    arms = [
        Arm("A", learner=ba.BetaBernoulli(2.0, 3.0)),
        Arm(("B", date(2025, 1, 1)), learner=ba.GammaPoisson(2.0, 3.0)),
        Arm(3, price, ba.DirichletCategorical({"no": 1.0, "yes": 2.0})),
    ]
    agent = ba.Agent(arms, ba.UpperConfidenceBound.kaufmann(100, 1), 0, min_probability=0.01)
    agent.update([1, 0, 4, "yes"], arm=["A", "A", ("B", date(2025, 1, 1)), 3])
    return agent


def contextual():
    learners = [
        ba.NormalRegressor(2.0, 3.0, mu=[0.1, 0.2, 0.3], fit_intercept=True),
        ba.NormalRegressor(1.0, covariance="diagonal"),
        ba.NormalInverseGammaRegressor(mu=0.5, lam=2.0, a=3.0, b=4.0),
        ba.BayesianGLM(2.0, link="log"),
    ]
    arms = [Arm(i, learner=learner) for i, learner in enumerate(learners)]
    agent = ba.ContextualAgent(arms, ba.EpsilonGreedy(0.2, 50, initial_value=1.0))
    for token in range(4):
        agent.update(X, [1, 0, 2], arm=token)
    return agent


def shared():
    features = ba.ArmFeatures(pd.DataFrame({"size": [1.0, 2.0]}, index=["hat", "cap"]))
    policy, learner = ba.EXP3A(0.1, 2.0), ba.NormalRegressor(1.0)
    agent = ba.SharedModelAgent([Arm("hat"), Arm("cap")], policy, features, learner)
    agent.update(X, [1, 0, 2], arm=["hat", "cap", "cap"])
    agent.add_arm(Arm("beret"), [3.0])
    agent.remove_arm("hat")
    return agent


def assert_same(one, other):
    row = () if isinstance(other, ba.Agent) else (X[:1],)
    first, second = one.summary(*row), other.summary(*row)
    assert first.tokens == second.tokens
    for column in ("observations", "mean", "upper"):
        assert_allclose(getattr(first, column), getattr(second, column), rtol=1e-6)


@pytest.mark.parametrize("version", range(1, _file.VERSION + 1))
@pytest.mark.parametrize("build", [counting, contextual, shared])
def test_a_frozen_file_opens(build, version):
    like = counting().fresh() if build is counting else None
    loaded, built = ba.load(HERE / f"{build.__name__}-{version}.bayesarms", like), build()
    assert_same(loaded, built)
    assert (loaded.policy, loaded.min_probability) == (built.policy, built.min_probability)


def unit_free():
    arms = [Arm(token, learner=ba.NormalInverseGammaRegressor()) for token in "AB"]
    agent = ba.ContextualAgent(arms, random_seed=0)
    agent.update(X, [100, 0, 250], arm=["A", "B", "A"])
    return agent


@pytest.mark.parametrize("version", range(2, _file.VERSION + 1))
def test_a_frozen_regression_keeps_the_prior_that_it_took_from_the_data(version):
    assert_same(ba.load(HERE / f"unit_free-{version}.bayesarms"), unit_free())


def running():
    """A default agent with a budget of learned costs, a change found, and an arm removed."""
    agent = ba.Agent(["A", "B", "C"], random_seed=0, budget=ba.Budget(average=2))
    for day in range(20):
        clicks = np.arange(300) % 100 < np.repeat([30 if day < 10 else 5, 20, 10], 100)
        agent.update(
            clicks, arm=np.repeat(list("ABC"), 100), period=day, cost=np.repeat([1, 2, 3], 100)
        )
    agent.remove_arm("C")
    return agent


@pytest.mark.parametrize("version", range(2, _file.VERSION + 1))
def test_a_frozen_agent_keeps_its_changes_its_account_and_its_removed_arms(version):
    agent = ba.load(HERE / f"running-{version}.bayesarms")
    assert [change.kind for change in agent.changes_].count("arms") == 1
    assert (agent.budget_.spent, agent.budget_.decisions) == (12_000, 6000)
    agent.add_arm("C")
    agent.update([1, 0], arm=["A", "B"], period=20, cost=1)
    assert_allclose(agent.summary().mean, [0.05, 0.2, 0.1], atol=0.03)
    assert agent.pull(100).count("B") > 70


def template():
    return ba.ContextualAgent([Arm(t, learner=ba.NormalRegressor(1.0)) for t in "AB"], ba.UCB1())


def serve(path, now):
    window = timedelta(seconds=60)
    return DurableAgent(template(), f"sqlite:///{path}", reward_window=window, clock=now)


def assert_carries_on(live, clock):
    """`live` serves a frozen database, and `clock` stands 61 seconds after its start."""
    assert live.log().arm == ["A"]
    (waiting,) = live.decide(X[:1], key="waiting")
    assert live.reward(waiting.id, 3)
    clock.now += 60
    log, expected = live.log(), template()
    assert (log.arm, log.reward.tolist()) == (["A", "B", "C"], [1, 2, 3])
    assert_allclose(np.asarray(log.X), X)
    expected.add_arm(Arm("C", learner=ba.NormalRegressor(2.0)))
    expected.update(X, [1, 2, 3], arm=["A", "B", "C"])
    expected.remove_arm("B")
    assert_same(live, expected)


@pytest.mark.parametrize("path", sorted(HERE.glob("bandits-*.sqlite")), ids=lambda path: path.name)
def test_a_frozen_database_opens_and_carries_on(path, tmp_path):
    clock = SimpleNamespace(now=START + 61)
    with serve(shutil.copy(path, tmp_path), lambda: clock.now) as live:
        assert_carries_on(live, clock)


def freeze():
    for build in (counting, contextual, shared, unit_free, running):
        if not (path := HERE / f"{build.__name__}-{_file.VERSION}.bayesarms").exists():
            build().save(path)
    if (path := HERE / f"bandits-{_schema.VERSION}.sqlite").exists():
        return
    now = START
    with serve(path, lambda: now) as live:
        live.reward(*live.decide(X[:1], available=["A"]), 1)
        now += 60
        live.reward(*live.decide(X[1:2].to_numpy(), available=["B"]), 2)
        live.add_arm(Arm("C", learner=ba.NormalRegressor(2.0)))
        live.remove_arm("B")
        live.decide(X[2:], available=["C"], key="waiting")


if __name__ == "__main__":
    freeze()
