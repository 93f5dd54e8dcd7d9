"""Recommending from raw embeddings with the defaults, beside Vowpal Wabbit."""

import random
import time
import tracemalloc
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit

import bayesarms as ba
from benchmarks._common import figure, mean_error, table

ITEMS, OFFERED, REQUESTS, SEEDS = 500, 20, 6_000, 3

CROSSES = "--squarecb --gamma_scale 1000 -q ui"

PAGE = f"""
## Embeddings

Users and {ITEMS} items each have 8 hidden normal factors, and the logit of a click is -3 plus
0.35 times their dot product. The agent sees only embeddings: the factors times one normal matrix of
384 columns, plus noise of 1.5, scaled to length 1. Each of {REQUESTS:,} requests offers {OFFERED}
random items, on {SEEDS} seeds. Vowpal Wabbit crosses all the numbers, which is slow, so it has one.

{{regret}}

`decide` among 200 candidates, after a log of 2,000 rows, beside Vowpal Wabbit's `predict` with the
making of its text: the median processor time of nine calls. Memory is the peak during one call.

{{cost}}
"""

Step = Callable[[int, bool], int]
"""Serves a request, and learns its outcome if told to. It gives the position of the item chosen."""


class World:
    def __init__(self, seed: int, length: int = 384, offered: int = OFFERED) -> None:
        rng = np.random.default_rng(seed)
        factors = rng.normal(size=(ITEMS + REQUESTS, 8))
        seen = factors @ rng.normal(size=(8, length)) + 1.5 * rng.normal(
            size=(len(factors), length)
        )
        self.items, self.users = np.split(seen / np.linalg.norm(seen, axis=1)[:, None], [ITEMS])
        self.offered = rng.random((REQUESTS, ITEMS)).argsort(axis=1)[:, :offered]
        products = np.take_along_axis(factors[ITEMS:] @ factors[:ITEMS].T, self.offered, axis=1)
        self.rates = expit(-3 + 0.35 * products)
        self.clicks = rng.random((REQUESTS, 1)) < self.rates


def ours(world: World, logged: int = 0) -> Step:
    agent: Any = ba.SharedModelAgent(random_seed=0)
    if logged:
        users = [{"history": user} for user in world.users[:logged]]
        items = {item: {"text": text} for item, text in enumerate(world.items)}
        agent.update(
            users, world.clicks[:logged, 0], arm=world.offered[:logged, 0], candidates=items
        )

    def step(request: int, learn: bool) -> int:
        items = {item: {"text": world.items[item]} for item in world.offered[request].tolist()}
        user = [{"history": world.users[request]}]
        if not learn:
            return [*items].index(agent.decide(user, candidates=items)[0].token)
        position = [*items].index(*agent.pull(user, candidates=items))
        agent.update(user, world.clicks[request, position])
        return position

    return step


def vowpal(options: str, world: World) -> Step:
    import vowpalwabbit

    model, choices = vowpalwabbit.Workspace(f"--cb_explore_adf --quiet {options}"), random.Random(0)
    layout = " ".join(f"{i}:%.4f" for i in range(world.items.shape[1]))

    def step(request: int, learn: bool) -> int:
        user = f"shared |u {layout % tuple(world.users[request])}"
        lines = [
            user,
            *(f"|i {layout % tuple(x)}" for x in world.items[world.offered[request]].tolist()),
        ]
        chances = model.predict(lines)
        (position,) = choices.choices(range(len(chances)), chances)
        if learn:
            label = f"0:{-int(world.clicks[request, position])}:{chances[position]} "
            lines[1 + position] = label + lines[1 + position]
            model.learn(lines)
        return position

    return step


def clicks_lost(player: str | None, seed: int) -> float:
    world = World(seed)
    chosen = world.rates.mean(axis=1)
    if player != "random":
        step = ours(world) if player is None else vowpal(player, world)
        chosen = np.array([world.rates[i, step(i, True)] for i in range(REQUESTS)])
    return float((world.rates.max(axis=1) - chosen).sum())


def cost(length: int) -> list[str]:
    world, times = World(0, length, 200), np.empty((2, 9))
    steps = ours(world, 2_000), vowpal("--epsilon 0.05", world)
    for request, player in product(range(9), range(2)):
        start = time.process_time()
        steps[player](request, False)
        times[player, request] = time.process_time() - start
    mine, theirs = np.median(times, axis=1)
    tracemalloc.start()
    steps[0](0, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"{length:,}", *map(figure, (1e3 * mine, 1e3 * theirs, mine / theirs, peak / 2**20))]


def run(data: Any) -> str:
    players = {"`SharedModelAgent()`": None, "Random choice": "random"}
    rows = [
        [name, mean_error(Parallel(-1)(delayed(clicks_lost)(player, s) for s in range(SEEDS)))]
        for name, player in players.items()
    ]
    rows.append([f"Vowpal Wabbit, `{CROSSES}`", figure(clicks_lost(CROSSES, 0))])
    header = [
        "Numbers a side",
        "Ours, ms",
        "Vowpal Wabbit without crosses, ms",
        "Ratio",
        "Memory, MiB",
    ]
    costs = table(header, map(cost, (384, 3_840)))
    return PAGE.format(regret=table(["", "Clicks lost"], rows), cost=costs)
