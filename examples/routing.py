"""Route prompts among language models, within a mean cost for each request.

It runs on generated prompts. Give it the path of a CSV file to use a real table instead, with the
columns `task` and `characters`, and `quality_<model>` and `cost_<model>` for each model.
"""

import sys

import numpy as np
import pandas as pd

from bayesarms import Budget, ContextualAgent


def generated(rows=2000):
    rng = np.random.default_rng(0)
    difficulty = {"chat": 0.1, "code": 0.5, "proof": 0.9}
    prompts = pd.DataFrame({"task": rng.choice(list(difficulty), rows)})
    prompts["characters"] = rng.integers(50, 1500, rows)
    for model, skill, price in [("small", 0.3, 1e-7), ("medium", 0.7, 6e-7), ("large", 1, 2e-6)]:
        shortfall = (prompts.task.map(difficulty) - skill).clip(0)
        prompts[f"quality_{model}"] = rng.normal(0.9 - shortfall, 0.1).clip(0, 1)
        prompts[f"cost_{model}"] = price * prompts.characters * rng.lognormal(0, 0.2, rows)
    return prompts


prompts = pd.read_csv(sys.argv[1]).sample(frac=1, random_state=0) if sys.argv[1:] else generated()
models = [name.removeprefix("cost_") for name in prompts if name.startswith("cost_")]
agent = ContextualAgent(models, random_seed=0, budget=Budget(average=0.0004))

served = []
for start in range(0, len(prompts), 20):
    batch = prompts.iloc[start : start + 20]
    X = batch[["task", "characters"]]
    chosen = agent.pull(X)
    rows = list(zip(batch.to_dict("records"), chosen, strict=True))
    quality = [row[f"quality_{model}"] for row, model in rows]
    agent.update(X, quality, cost=[row[f"cost_{model}"] for row, model in rows])
    served.append(X.assign(model=chosen, quality=quality))

log = pd.concat(served)
print(pd.crosstab(log.task, log.model, normalize="index").round(1))
print(f"Mean quality {log.quality.mean():.2f}.", agent.budget_)
assert agent.budget_.spent < 1.02 * 0.0004 * len(log)
