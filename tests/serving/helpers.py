import multiprocessing
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from numpy.testing import assert_allclose

from bayesarms import Agent, Arm, BetaBernoulli, ContextualAgent, NormalRegressor, ThompsonSampling
from bayesarms.serving import RewardError

WINDOW = 60

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class Clock:
    now = 1.7e9

    def __call__(self):
        return self.now


def beta(tokens="ABC", policy=None, prior=1.0, **options):
    arms = [Arm(token, learner=BetaBernoulli(prior)) for token in tokens]
    return Agent(arms, policy or ThompsonSampling(), **options)


def linear(**options):
    arms = [Arm(token, learner=NormalRegressor(1.0)) for token in "ABC"]
    return ContextualAgent(arms, ThompsonSampling(), **options)


def connect(url):
    """A connection of the test's own, on which each statement commits."""
    address, options = sa.make_url(url), {}
    if address.drivername != "sqlite":
        address, options = address.set(drivername="postgresql+psycopg"), {"prepare_threshold": None}
    return sa.create_engine(
        address, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", connect_args=options
    ).connect()


def sql(url, statement):
    with connect(url) as connection:
        result = connection.execute(sa.text(statement))
        return result.all() if result.returns_rows else None


def state(url):
    """All that is stored of the agents."""
    return [sql(url, f"SELECT * FROM bayesarms_{t}") for t in ("bandits", "snapshots", "changes")]


@contextmanager
def locked(url):
    """Nobody else can write decisions."""
    with connect(url) as connection:
        sqlite = connection.dialect.name == "sqlite"
        lock = "BEGIN IMMEDIATE" if sqlite else "BEGIN; LOCK TABLE bayesarms_decisions"
        connection.exec_driver_sql(lock)
        yield
        connection.exec_driver_sql("ROLLBACK")


@contextmanager
def impatient(live, seconds=0.5):
    """A short timeout, for an outage alone. On a busy machine, healthy calls may take as long."""

    def set_timeout(timeout):
        for each in (database, *database._idle):
            each.timeout = timeout

    usual = (database := live._database).timeout
    set_timeout(seconds)
    yield
    set_timeout(usual)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def refusal(call, *arguments, **options):
    with pytest.raises(RewardError) as caught:
        call(*arguments, **options)
    return pickle.loads(pickle.dumps(caught.value)).reason


def at_once(work, threads=4):
    barrier = threading.Barrier(threads)

    def run(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))


def in_processes(work, processes=4):
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(processes), context.Queue()

    def run(index):
        barrier.wait()
        try:
            results.put(work(index))
        except Exception as error:
            results.put(error)

    children = [context.Process(target=run, args=(i,), daemon=True) for i in range(processes)]
    for child in children:
        child.start()
    found = [results.get(timeout=120) for _ in children]
    for child in children:
        child.join()
    assert not [result for result in found if isinstance(result, Exception)]
    return found


def counts(live):
    """The successes and failures that each arm has learned."""
    return {a.action_token: (a.learner.alpha_ - 1, a.learner.beta_ - 1) for a in live.arms}


def assert_same(one, other, *row):
    first, second = one.summary(*row), other.summary(*row)
    assert first.tokens == second.tokens
    assert_allclose(first.observations, second.observations)
    assert_allclose([first.mean, first.upper], [second.mean, second.upper], rtol=1e-7, atol=1e-12)
