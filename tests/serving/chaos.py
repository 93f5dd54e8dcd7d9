"""Kill workers and crash the database while they serve, then check all that was acknowledged.

The tests run a short version. `python -m tests.serving.chaos` runs the full one on both databases.
"""

import json
import logging
import multiprocessing
import os
import random
import select
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import pytest

from bayesarms import Agent, Arm, GammaPoisson, ThompsonSampling
from bayesarms.serving import DurableAgent, RewardError
from tests.serving.helpers import assert_same, sql
from tests.serving.servers import own_server

WINDOW = 40
"""Time is the number of visits, so rewards race with the closing of their windows."""


class Result(NamedTuple):
    decisions: int
    units: int
    events: int
    late: int
    changes: int


def agent(arms):
    # Kills leave stretches of silence, which an agent that adapts would take for drift.
    own = [Arm(t, learner=GammaPoisson()) for t in range(arms)]
    return Agent(own, ThompsonSampling(), adapt=False)


def serve(url, arms, ticks, tell):
    """Each event has its own power of two, so an outcome shows just which were counted."""

    def say(*words):
        os.write(tell, json.dumps(words).encode() + b"\n")

    def persist(call):
        while True:
            with suppress(ConnectionError):
                return call()
            time.sleep(0.02)

    def visit():
        ticks.value += 1
        unit, bit = int(ticks.value) // 3 + rng.randrange(20), rng.randrange(8)
        (decision,) = persist(lambda: live.decide(unit=unit))
        say("decided", decision.id, unit, decision.token)
        say("sent", decision.id, bit)
        try:
            new = persist(lambda: live.add_reward(decision, 2**bit, event=bit))
            say("added", decision.id, bit, new)
        except RewardError as error:
            say(error.reason, decision.id, bit)

    rng = random.Random()
    options = {"reward_window": timedelta(seconds=WINDOW), "clock": lambda: ticks.value}
    if rng.random() < 0.5:
        options |= {"background": True, "sync_interval": timedelta(seconds=0.01)}
    else:
        options |= {"sync_interval": timedelta(seconds=5)}
    live = persist(lambda: DurableAgent(agent(arms), url, name="chaos", **options))
    while True:
        visit()


def run(url, kills, restarts, control=None, arms=3):
    """A restart crashes the server that `control` runs; with none, it kills all workers at once.

    With a few arms each sync writes a snapshot. With a thousand, workers replay the changes.
    """
    context, rng = multiprocessing.get_context("fork"), random.Random(0)
    ticks, (listen, tell) = context.RawValue("d", 1.7e9), os.pipe()

    def spawn():
        child = context.Process(target=serve, args=(url, arms, ticks, tell), daemon=True)
        child.start()
        return child

    def kill(*victims):
        for child in victims:
            child.kill()
        for child in victims:
            child.join()
            assert child.exitcode == -signal.SIGKILL

    children, lines = [spawn() for _ in range(4)], []
    restart_at = {kills * (restart + 1) // (restarts + 1) for restart in range(restarts)}
    with open(listen, "rb", buffering=0) as pipe:
        try:
            for turn in range(kills):
                for _ in range(rng.randrange(20, 120)):
                    assert select.select([pipe], [], [], 60)[0], "the workers have stopped"
                    lines.append(pipe.readline())
                kill(children.pop(rng.randrange(4)))
                children.append(spawn())
                if turn in restart_at and control:
                    control("restart", "-m", "immediate")
                elif turn in restart_at:
                    kill(*children)
                    children = [spawn() for _ in range(4)]
        finally:
            kill(*children)
            os.close(tell)
        said = [json.loads(line) for line in lines + pipe.readlines()]
    with DurableAgent(agent(arms), url, name="chaos", clock=lambda: ticks.value + 1000) as live:
        return check(live, said, url, arms)


def check(live, said, url, arms):
    log, rebuilt = live.log(), agent(arms)
    rebuilt.update(log.reward, arm=log.arm)
    assert_same(live, rebuilt)  # so each logged decision was learned once
    outcomes = dict(zip(log.id, log.reward.astype(int).tolist(), strict=True))
    tokens, units = dict(zip(log.id, log.arm, strict=True)), {}
    sent, late, new = Counter(), Counter(), Counter()
    for what, id_, *rest in said:
        if what == "decided":
            assert (units.setdefault(rest[0], id_), tokens[id_]) == (id_, rest[1])
        elif what == "added":
            new[id_, rest[0]] += rest[1]
        else:
            {"sent": sent, "late": late}[what][id_, rest[0]] += 1
    counted = {(id_, bit) for id_, y in outcomes.items() for bit in range(16) if y & 2**bit}
    assert counted >= new.keys() and max(new.values()) == 1
    # Two workers may send one event, and the clock may be read later by the one that is refused.
    assert counted <= (sent - late).keys()
    ((stored_units,),) = sql(url, "SELECT count(*) FROM bayesarms_units WHERE bandit = 'chaos'")
    assert stored_units == len(outcomes) == len(log.id)  # and each unit counts once
    assert sum(live.summary().observations) == pytest.approx(len(outcomes))
    ((changes,),) = sql(url, "SELECT version FROM bayesarms_bandits WHERE name = 'chaos'")
    return Result(len(outcomes), len(units), len(new), late.total(), changes)


def main():
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        print("SQLite", run(f"sqlite:///{folder}/a.db", kills=200, restarts=5), flush=True)
    with own_server() as (url, control):
        print("PostgreSQL", run(url, kills=200, restarts=5, control=control))


if __name__ == "__main__":
    main()
