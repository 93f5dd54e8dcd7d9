"""Learning off the request path, and calls that are awaited."""

import asyncio
import gc
import threading
import time
from datetime import timedelta

import pytest
from sklearn.preprocessing import FunctionTransformer

import bayesarms as ba
from bayesarms.serving import AsyncDurableAgent, DurableAgent, RewardError
from tests.serving.conftest import postgresql_only, sqlite_only
from tests.serving.helpers import (
    WINDOW,
    beta,
    counts,
    eventually,
    forks,
    impatient,
    in_processes,
    linear,
    locked,
)

OFTEN = {"background": True, "sync_interval": timedelta(seconds=0.01)}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_requests_go_on_while_learning_is_stuck(start, clock):
    learning, release = threading.Event(), threading.Event()

    def transform(X):
        if len(X) > 1 and threading.current_thread() is not threading.main_thread():
            learning.set()
            assert release.wait(60)
        return X

    live = start(linear(transformer=FunctionTransformer(transform)), **OFTEN)
    live.decide([[1.0]] * 5)
    clock.now += WINDOW
    assert learning.wait(60)
    (decision,) = live.decide([[1.0]], unit="v")
    assert live.add_reward(decision, 1, event="a")
    clock.now += 7
    assert (live.status().backlog, live.status().lag) == (5, 7)
    with pytest.raises(ValueError, match="no arm 'Z'"):
        live.decide([[1.0]], available=["Z"])
    release.set()
    eventually(lambda: live.status().backlog == 0)
    assert sum(live.summary([[1.0]]).observations) == 5


def test_an_idle_worker_learns_and_follows_the_others(start, clock):
    live, other = start(beta("A"), **OFTEN), start(beta("A"))
    for learned in range(1, 4):
        other.reward(other.decide()[0], 1)
        clock.now += WINDOW
        eventually(lambda learned=learned: counts(live) == {"A": (learned, 0)})
    other.add_arm(ba.Arm("B", learner=ba.BetaBernoulli()))
    live.remove_arm("A")
    assert {live.decide()[0].token for _ in range(20)} == {"B"}


@forks
@sqlite_only
def test_the_child_of_a_fork_learns_too(start):
    def work(_):
        live.reward(live.decide()[0], 1)
        return eventually(lambda: counts(live) == {"A": (2, 0)})

    live = start(beta("A"), reward_window=None, **OFTEN)
    assert in_processes(work, processes=2) == [True, True]


@sqlite_only
@pytest.mark.parametrize("closed", [True, False])
def test_the_thread_ends_with_its_agent(url, closed):
    before, live = set(threading.enumerate()), DurableAgent(beta(), url, **OFTEN)
    (thread,) = set(threading.enumerate()) - before
    if closed:
        live.close()
    else:
        del live
    eventually(lambda: gc.collect() is None or not thread.is_alive())


def test_every_call_can_be_awaited(url, clock):
    async def main():
        window = timedelta(seconds=WINDOW)
        async with AsyncDurableAgent(beta("AB"), url, clock=clock, reward_window=window) as live:
            decisions = await asyncio.gather(*(live.decide(unit=i % 10) for i in range(30)))
            assert await live.add_reward(decisions[0][0].id, 1)
            with pytest.raises(RewardError):
                await live.reward(decisions[0][0], 0)
            clock.now += WINDOW
            assert (await live.status()).backlog == 10
            assert sum((await live.log()).reward) == 1 and len(await live.arms()) == 2
        with pytest.raises(ValueError, match="closed"):
            await live.decide()

    asyncio.run(main())
    public = [{n for n in dir(kind) if n[0] != "_"} for kind in (DurableAgent, AsyncDurableAgent)]
    assert public[0] == public[1]


def test_the_loop_runs_while_calls_wait_and_cancelling_them_breaks_nothing(start, url, clock):
    async def main():
        with locked(url):
            live = AsyncDurableAgent(beta(), url, clock=clock, reward_window=None)
            calls = [asyncio.create_task(live.decide(key=key)) for key in range(12)]
            await asyncio.sleep(0.1)
            assert not any(call.done() for call in calls)
            for call in calls:
                call.cancel()
        for key in range(12):
            await live.reward(*await live.decide(key=key), 1)
        await live.close()

    live = start()
    asyncio.run(main())
    assert sum(live.summary().observations) == len(live.log().id) == 12


@postgresql_only
def test_calls_that_queue_in_an_outage_share_one_timeout(relay):
    async def main():
        async with AsyncDurableAgent(beta(), relay.url) as live:
            relay.freeze()
            began, calls = time.monotonic(), (live.decide() for _ in range(1000))
            with impatient(live._live):
                errors = await asyncio.gather(*calls, return_exceptions=True)
            assert all(isinstance(error, ConnectionError) for error in errors)
            assert time.monotonic() - began < 30  # one after another, eight at a time, takes 62

    asyncio.run(main())


def test_an_opening_that_fails_is_reported_and_tried_again(tmp_path):
    async def main():
        live = AsyncDurableAgent(beta(), f"sqlite:///{tmp_path}/folder/a.db")
        with pytest.raises(ConnectionError):
            await live.decide()
        (tmp_path / "folder").mkdir()
        assert (await live.decide())[0].logged
        await live.close()

    asyncio.run(main())
