"""Regret after a column starts to matter, beside an agent that had it from its first row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesarms as ba
from benchmarks._common import mean_error, table

BEFORE, AFTER, BATCH, RUNS = 2_000, 2_000, 20, 10

PAGE = f"""
## Columns that come late

Three arms have click rates of 20%, or 40% for the one that suits a visitor. Visitors have an age, a
device and one of 2,000 postcodes, which make no difference, and a fourth column. For the first
{BEFORE:,} visitors that column says nothing of which arm suits them. For the next {AFTER:,} it
decides: each third of its values has its own arm. The figure is clicks lost over those
{AFTER:,}, with `AutoLearner` and `ThompsonUCB`, in batches of {BATCH}. The fresh agent starts
at the change and meets the same visitors. There are {RUNS} runs.

{{}}
"""

Column = Callable[[np.random.Generator, Any], Any]
"""Makes a column from a number between 0 and 1 for each row, whose third gives the best arm."""

CASES: dict[str, tuple[Column, Column]] = {
    "Empty, then latitudes of 50 to 54": (lambda rng, u: u * np.nan, lambda rng, u: 50 + 4 * u),
    "Always 0, then skewed amounts": (lambda rng, u: 0 * u, lambda rng, u: np.exp(8 * u)),
    "0 to 5 days, then 0 to 200": (
        lambda rng, u: rng.integers(6, size=len(u)),
        lambda rng, u: u * 201 // 1,
    ),
    "One country, then six new ones": (
        lambda rng, u: "UK",
        lambda rng, u: [f"country {int(6 * each)}" for each in u],
    ),
    "Empty, then two of 30 tags": (
        lambda rng, u: None,
        lambda rng, u: [[f"topic {int(6 * each)}", f"tag {rng.integers(24)}"] for each in u],
    ),
    "Empty, then an embedding of 384": (
        lambda rng, u: None,
        lambda rng, u: [
            *rng.normal(size=(6, 384))[(6 * u).astype(int)] + rng.normal(size=(len(u), 384))
        ],
    ),
}


def clicks_lost(case: str, seed: int, fresh: bool) -> float:
    arms = [ba.Arm(i, learner=ba.AutoLearner()) for i in range(3)]
    agent, lost = ba.ContextualAgent(arms, ba.ThompsonUCB(), seed), 0.0
    for late in [True] if fresh else [False, True]:
        rng, rows, lost = np.random.default_rng([seed, late, 1]), AFTER if late else BEFORE, 0.0
        u, luck = rng.random((2, rows))
        X = pd.DataFrame(
            {
                "age": rng.integers(18, 80, rows),
                "device": rng.choice(["phone", "laptop", "tablet"], rows),
                "postcode": [f"P{each}" for each in rng.integers(2_000, size=rows)],
                "fourth": CASES[case][late](rng, u),
            }
        )
        for at in np.arange(rows).reshape(-1, BATCH):
            suits = agent.pull(batch := X.iloc[at]) == (3 * u[at]).astype(int)
            agent.update(batch, luck[at] < 0.2 + 0.2 * suits)
            lost += 0.2 * (~suits).sum()
    return lost


def run(data: Any) -> str:
    rows = []
    for case in CASES:
        calls = (
            delayed(clicks_lost)(case, s, fresh) for fresh in (False, True) for s in range(RUNS)
        )
        late, fresh = np.reshape(Parallel(-1)(calls), (2, RUNS))
        ratio = late.mean() / fresh.mean()
        error = (late - ratio * fresh).std(ddof=1) / RUNS**0.5 / fresh.mean()
        rows.append([case, mean_error(late), mean_error(fresh), f"{ratio:.2f} ± {error:.2f}"])
    return PAGE.format(table(["The column", "Late", "Fresh agent", "Ratio"], rows))
