"""The speed of the default contextual agents, beside Vowpal Wabbit."""

import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import vowpalwabbit
from scipy.special import expit

import bayesarms as ba
from benchmarks._common import figure, mean_error, table
from benchmarks._shops import Shape, Shop

RUNS, ARMS = 2, 10

PAGE = f"""
## Speed of the default contextual agents

The contexts are dicts of 14 numbers and 6 categories, one of which has 2,000 values, and there are
{ARMS} arms. The shared model ranks the 200 items of [the first shop](#hashed-crosses). Each agent
starts from nothing and takes turns with Vowpal Wabbit, whose time includes making its text. Times
are the processor's, averaged over a whole run with its refits, and there are {RUNS} runs.

{{}}
"""

Turn = Callable[[int], tuple[list[float], float]]
"""Serves the rows from this one on. Gives the times of our calls, and the peer's time."""


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def text(record: dict[str, Any]) -> str:
    return " ".join([f"{k}={v}" if type(v) is str else f"{k}:{v:.4f}" for k, v in record.items()])


def contextual(seed: int, rows: int, turn: int, batch: int) -> Turn:
    rng = np.random.default_rng(seed)
    numbers, codes = (
        rng.normal(size=(rows, 14)),
        rng.integers([3, 5, 8, 12, 30, 2000], size=(rows, 6)),
    )
    cells = ([*x, *map("v{}".format, c)] for x, c in zip(numbers.tolist(), codes, strict=True))
    X = [{f"x{i}": cell for i, cell in enumerate(row)} for row in cells]
    clicks = rng.random((rows, 1)) < expit(numbers @ rng.normal(0, 0.3, (14, ARMS)) - 1)
    agent = ba.ContextualAgent(range(ARMS), random_seed=seed)
    model = vowpalwabbit.Workspace(f"--cb_explore {ARMS} --quiet")

    def ours(start: int) -> list[float]:
        arms, first = timed(lambda: agent.pull(X[start : start + batch]))
        y = clicks[np.arange(start, start + batch), arms]
        return [first, timed(lambda: agent.update(X[start : start + batch], y))[1]]

    def theirs(start: int) -> None:
        for row in range(start, start + turn):
            chances = model.predict(line := f"| {text(X[row])}")
            (arm,) = random.choices(range(ARMS), chances)
            model.learn(f"{arm + 1}:{-int(clicks[row, arm])}:{chances[arm]} {line}")

    return lambda start: (
        [each for row in range(start, start + turn, batch) for each in ours(row)],
        timed(lambda: theirs(start))[1],
    )


def shared(seed: int, rows: int, turn: int, batch: int) -> Turn:
    shop, agent = Shop(Shape(), seed, rows), ba.SharedModelAgent(random_seed=seed)
    model = vowpalwabbit.Workspace("--cb_explore_adf -q ui --squarecb --quiet")
    items = dict(enumerate(shop.items))

    def ours(row: int) -> float:
        user, offered = shop.request(row)
        seconds = timed(lambda: agent.decide([user], candidates=items, top_k=5))[1]
        agent.update([user] * 5, shop.outcomes[row, :5], arm=[*offered][:5], candidates=offered)
        return seconds

    def theirs(start: int) -> None:
        for user in shop.users[start : start + turn]:
            model.predict(
                [f"shared |u {text(user)}", *(f"|i id={i} {text(x)}" for i, x in items.items())]
            )

    return lambda start: ([*map(ours, range(start, start + turn))], timed(lambda: theirs(start))[1])


CASES = {
    "`ContextualAgent`, a pull and an update; 5,000 rows": (contextual, 5_000, 100, 1),
    "The same in batches of 1,000; 30,000 rows": (contextual, 30_000, 1_000, 1_000),
    "`SharedModelAgent`, `decide` of the top 5; 500 requests": (shared, 500, 20, 1),
}


def measure(name: str) -> list[str]:
    (make, rows, turn, batch), runs = CASES[name], []
    for seed in range(RUNS):
        ours, theirs = zip(*map(make(seed, rows, turn, batch), range(0, rows, turn)), strict=True)
        runs.append([np.sum(ours) / rows, np.sum(theirs) / rows, np.max(ours)])
    mine, peer, slowest = np.transpose(runs)
    micros = figure(1e6 * mine.mean()), figure(1e6 * peer.mean())
    return [name, *micros, mean_error(peer / mine), figure(1e3 * slowest.max())]


def run(data: Any) -> str:
    header = ["", "Ours, µs a row", "Vowpal Wabbit, µs", "Times as fast", "Our slowest call, ms"]
    return PAGE.format(table(header, map(measure, CASES)))
