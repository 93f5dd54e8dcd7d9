"""Routing among language models under a bill, and selling limited stock."""

from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd

import bayesarms as ba
from benchmarks._common import figure, interleave, mean_error, table

AVERAGES, SHUFFLES, BATCH = (1e-4, 2e-4, 4e-4), 10, 20
PRICES = np.array([19, 24, 29, 34, 39, 49, 59, 79])
STOCK, DAYS, VISITORS, RUNS = 400, 30, 500, 30

METHOD = f"""## Budgets

**Routing.** The default `ContextualAgent` reads a prompt's task and length, and sends it to one of
four language models, in batches of {BATCH}. It sees only the chosen model's quality and cost.
The 3,559 prompts are from Annette Taberner-Miller's ParetoBandit repository (Apache-2.0). Means
are over {SHUFFLES} shuffles. In the last two rows, the model that changes is the one that had taken
most of the spend, leaving aside those that cost over ten times the budget.
"""


def route(prompts, average, seed, change=None):
    """The mean quality, and the spend as a share of the budget."""
    prompts = prompts.sample(frac=1, random_state=seed)
    models = [name[5:] for name in prompts if name.startswith("cost_")]
    quality, cost = (
        prompts[[f"{kind}_{m}" for m in models]].to_numpy(copy=True) for kind in ("quality", "cost")
    )
    agent = ba.ContextualAgent(range(4), random_seed=seed, budget=ba.Budget(average=average))
    X, earned, bill = prompts[["task", "characters"]], 0.0, np.zeros(4)
    batches = np.split(np.arange(len(X)), range(BATCH, len(X), BATCH))
    for number, rows in enumerate(batches):
        if change and number == len(batches) // 2:
            values, factor = (cost, 2) if change == "price" else (quality, 0.7)
            values[:, (bill * (cost.mean(axis=0) < 10 * average)).argmax()] *= factor
        arms = agent.pull(part := X.iloc[rows])
        agent.update(part, quality[rows, arms], cost=cost[rows, arms])
        earned += quality[rows, arms].sum()
        np.add.at(bill, arms, cost[rows, arms])
    return earned / len(X), bill.sum() / len(X) / average


def sell(seed, budget):
    """The revenue, and the day on which the stock ran out."""
    rng, revenue, left = np.random.default_rng(seed), 0, STOCK
    arms = [ba.Arm(i, lambda rate, price=price: price * rate) for i, price in enumerate(PRICES)]
    agent = ba.Agent(arms, random_seed=rng, budget=budget)
    for day in range(DAYS):
        price = PRICES[agent.pull(VISITORS)]
        rate = 0.2 * np.exp(-(price - 19) / 20) * (1 + 0.25 * np.sin(2 * np.pi * day / 7))
        sold = rng.random(VISITORS) < rate
        sold &= sold.cumsum() <= left
        agent.update(sold)
        revenue, left = revenue + price @ sold, left - sold.sum()
        if not left:
            break
    return revenue, day + 1


def step_of(budget, contextual):
    agent = (ba.ContextualAgent if contextual else ba.Agent)(
        range(10), random_seed=0, budget=budget
    )
    rng, learns = np.random.default_rng(0), budget is not None and budget.learns_costs

    def step():
        X = [[{"age": rng.normal(), "device": "abc"[rng.integers(3)]}]] * contextual
        (arm,) = agent.pull(*X)
        agent.update(
            *X, rng.random() < 0.1 + 0.02 * arm, **{"cost": arm + rng.random()} if learns else {}
        )

    for _ in range(1500):
        step()
    return step


def run(data: Path | None = None) -> str:
    prompts, rows = pd.read_csv(data / "routing.csv.gz"), []
    for average, change in [*((a, None) for a in AVERAGES), (2e-4, "price"), (2e-4, "quality")]:
        quality, spend = np.transpose([route(prompts, average, s, change) for s in range(SHUFFLES)])
        what = {
            "price": ", and a price doubles halfway",
            "quality": ", and a quality falls 30% halfway",
        }
        spread = f"{spend.mean():.1%} ({spend.min():.1%} to {spend.max():.1%})"
        rows.append([f"{average:g}{what.get(change, '')}", mean_error(quality), spread])
    stock = ba.Budget(total=STOCK, decisions=DAYS * VISITORS, cost_per_outcome=1)
    sales = [
        [name, *map(mean_error, np.transpose([sell(seed, budget) for seed in range(RUNS)]))]
        for name, budget in {"No budget": None, "`cost_per_outcome=1`": stock}.items()
    ]
    budgets = [None, ba.Budget(average=3, cost=dict(enumerate(range(10)))), ba.Budget(average=3)]
    speeds = []
    for contextual in (False, True):
        none, *others = np.median(
            interleave([step_of(b, contextual) for b in budgets], 7, clock=process_time), axis=1
        )
        speeds.append([f"`{'Contextual' * contextual}Agent`", *(figure(t / none) for t in others)])
    return "\n\n".join(
        [
            METHOD.strip(),
            table(["Dollars a request", "Mean quality", "Spend, of the budget (range)"], rows),
            f"**Stock.** {STOCK} units, {DAYS} days of {VISITORS} visitors, and eight prices from "
            "19 to 79, which sell at 0.2 exp(-(price - 19) / 20) times a weekly cycle of ±25%. No "
            f"policy can expect more than 23,670. Means of {RUNS} runs:",
            table(["Default agent", "Revenue", "Days of stock"], sales),
            "**Time** for a choice and update among 10 arms, over that with no budget:",
            table(["Agent", "Known costs", "Learned costs"], speeds),
        ]
    )
