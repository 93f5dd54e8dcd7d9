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
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pytest

from bayesarms import Agent, Arm, GammaPoisson, ThompsonSampling
from bayesarms.agents import engine_of
from bayesarms.models.time._evidence import TOTAL
from bayesarms.serving import DurableAgent, RewardError
from tests.serving.helpers import sql
from tests.serving.servers import own_server

VISIT = 45.0
"""Each visit moves the clock so many seconds, so rewards race with the closing of their windows."""

EXCLUDED, FORGOTTEN = 0, 1
"""The units that may be excluded, or forgotten, leave this remainder when divided by 7."""


class Result(NamedTuple):
    kills: int
    decisions: int
    events: int
    late: int
    exclusions: int
    erasures: int


def agent(arms, adapt):
    """With `adapt` corrections are subtracted, and without it the agent is relearned."""
    arms = [Arm(token, learner=GammaPoisson()) for token in range(arms)]
    return Agent(arms, ThompsonSampling(), adapt=adapt)


def serve(url, template, deadline, ticks, tell):
    """Each event has its own power of two, so an outcome shows just which were counted."""

    def say(*words):
        os.write(tell, json.dumps(words).encode() + b"\n")

    def persist(call):
        while True:
            with suppress(ConnectionError):
                return call()
            time.sleep(0.02)

    def visit():
        ticks.value += VISIT
        unit, bit = int(ticks.value / VISIT) // 3 + rng.randrange(30), rng.randrange(8)
        (decision,) = persist(lambda: live.decide(unit=unit))
        say("decided", decision.id, unit, decision.token)
        say("sent", decision.id, bit)
        try:
            new = persist(lambda: live.add_reward(decision, 2**bit, event=bit))
            say("added", decision.id, bit, new)
        except RewardError as error:
            say(error.reason, decision.id, bit)
        if unit % 7 == EXCLUDED and rng.random() < 0.2:
            persist(lambda: live.exclude(units=[unit]))
            say("excluded", decision.id)
        if unit % 7 == FORGOTTEN and rng.random() < 0.2:
            persist(lambda: live.forget(unit))
            say("forgot", decision.id)

    rng, options = random.Random(), {"clock": lambda: ticks.value}
    if deadline:
        options |= {"reward_window": timedelta(minutes=30)}
    if rng.random() < 0.5:
        options |= {"background": True, "sync_interval": timedelta(seconds=0.01)}
    else:
        options |= {"sync_interval": timedelta(seconds=5 * VISIT)}
    live = persist(lambda: DurableAgent(template, url, name="chaos", **options))
    while True:
        visit()


def run(url, kills, restarts, control=None, arms=3, adapt=True, deadline=False):
    """A restart crashes the server that `control` runs; with none, it kills all workers at once.

    With a few arms each sync writes a snapshot. With a thousand, workers replay the changes.
    """
    context, rng = multiprocessing.get_context("fork"), random.Random(0)
    ticks, (listen, tell) = context.RawValue("d", 1.7e9), os.pipe()

    def spawn():
        child = context.Process(
            target=serve, args=(url, agent(arms, adapt), deadline, ticks, tell), daemon=True
        )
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
                for _ in range(rng.randrange(5, 60)):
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
    end = ticks.value + 1e5
    with DurableAgent(agent(arms, adapt), url, name="chaos", clock=lambda: end) as live:
        live.exclude(units=[])  # which finishes any relearning
        check_evidence(live, arms)
        return Result(kills, *check_log(live, said, url))


def check_evidence(live, arms):
    """The agent has learned just what the sums say, which are counted apart from it."""
    totals, copy = live.totals(), live.snapshot()
    trials, rewards = (np.bincount(totals["arm"], totals[k], arms) for k in ("trials", "reward"))
    assert copy.summary().observations == pytest.approx(trials)
    if copy.adapt:  # its learners' evidence is reweighted, so look at the plain sums behind it
        watch = engine_of(copy).model.timeline.watch
        learned = np.bincount(list(watch.rows), watch.blocks.sums[..., TOTAL].sum(axis=1), arms)
    else:
        learned = [arm.learner.alpha_ - 1 for arm in copy.arms]
    assert learned == pytest.approx(rewards, abs=1e-6)


def check_log(live, said, url):
    log, ids = live.log(), defaultdict(set)
    outcomes = dict(zip(log.id, log.reward.astype(int).tolist(), strict=True))
    tokens, units = dict(zip(log.id, log.arm, strict=True)), {}
    sent, refused, new = Counter(), Counter(), Counter()
    for what, id_, *rest in said:
        ids[what].add(id_)
        if what == "decided":
            ids[rest[0] % 7].add(id_)
            assert tokens.get(id_, rest[1]) == rest[1]
            assert units.setdefault(rest[0], id_) == id_ or rest[0] % 7 == FORGOTTEN
        elif what == "added":
            new[id_, rest[0]] += rest[1]
        elif rest:
            (sent if what == "sent" else refused)[id_, rest[0]] += 1
    assert not (ids["excluded"] | ids["forgot"]) & outcomes.keys()
    assert ids["decided"] - outcomes.keys() <= ids[EXCLUDED] | ids[FORGOTTEN]
    assert ids["unknown"] <= ids[FORGOTTEN]
    counted = {(id_, bit) for id_, y in outcomes.items() for bit in range(16) if y & 2**bit}
    assert counted >= {event for event in new if event[0] in outcomes} and max(new.values()) == 1
    # Two workers may send one event, and the clock may be read later by the one that is refused.
    assert counted <= (sent - refused).keys()
    # What the sums hold besides the log is the forgotten decisions' rewards.
    gone = ids[FORGOTTEN] - outcomes.keys()
    least, most = (
        sum(2**bit for id_, bit in events if id_ in gone) for events in (new, sent - refused)
    )
    assert least <= live.totals()["reward"].sum() - log.reward.sum() <= most
    for table in ("decisions", "events", "units"):
        assert not ids["forgot"] & {id_ for (id_,) in sql(url, f"SELECT id FROM bayesarms_{table}")}
    ((late,),) = sql(url, "SELECT count(*) FROM bayesarms_decisions WHERE rewarded_at > closes_at")
    return len(ids["decided"]), len(new), late, len(ids["excluded"]), len(ids["forgot"])


def main(kills=250):
    logging.disable(logging.WARNING)
    for adapt in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            print("SQLite", run(f"sqlite:///{folder}/a.db", kills, 5, adapt=adapt), flush=True)
        with own_server() as (url, control):
            print("PostgreSQL", run(url, kills, 5, control, adapt=adapt), flush=True)


if __name__ == "__main__":
    main()
