"""Does `evaluate` cover the truth on logs whose probabilities come from a few posterior draws?"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from bayesarms import ArmFeatures, BayesianGLM, SharedModelAgent, ThompsonSampling, ThompsonUCB
from bayesarms.evaluation import Evaluation, evaluate
from benchmarks._common import table

USER, ITEM, OFFERED, SLOTS, TRAINING = 8, 16, 200, 5, 5_000
SEEN = np.array([1, 0.8, 0.6, 0.5, 0.4])
FLOOR, REQUESTS = 0.1 / OFFERED, 3_000
LOGS = {  # the policy, its floor, how many runs if not those of `decide`, and how many seeds
    "`ThompsonSampling`, floor, 163 runs": (ThompsonSampling, FLOOR, None, 12),
    "`ThompsonUCB`, floor, 5 runs": (ThompsonUCB, FLOOR, None, 12),
    "`ThompsonSampling`, 1,000 runs": (ThompsonSampling, 0.0, None, 3),
    "`ThompsonSampling`, 256 runs": (ThompsonSampling, 0.0, 256, 3),
    "`ThompsonSampling`, 64 runs": (ThompsonSampling, 0.0, 64, 3),
    "`ThompsonUCB`, 163 runs": (ThompsonUCB, 0.0, None, 3),
}

METHOD = f"""## Evaluating logs of many candidates

Each log has {REQUESTS:,} decisions for the top {SLOTS} of {OFFERED} candidates, by an agent like
[the one that is timed](#candidates-with-probabilities). Candidates are new in every request, and
slots are seen with chances from 1 to 0.4. The floor is `min_probability={FLOOR}`. The logs come
from `decide`, but for those of 256 and 64 runs, which are made in the same way from `pull`.

Each seed has its own truth and training; there are 12 with the floor and 3 without. The figures
count the 95% intervals of all three estimators, for each slot and for the total: 18 a seed, which
are not independent. The mean weight would be about 1 if every choice of the target had a chance.
The width is that of the doubly robust total, over the truth.
"""


class Shop:
    """Clicks are logistic in the items' features and in their products with the user's."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng([seed, 1])
        self.slopes, self.own = rng.normal(0, 0.1, (USER, ITEM)), rng.normal(0, 0.1, ITEM)

    def requests(self, rows: int, offered: int) -> tuple[Any, Any, Any]:
        """Users, their candidates' features, and those candidates' click rates."""
        users, items = (
            self.rng.normal(size=(rows, USER)),
            self.rng.normal(size=(rows, offered, ITEM)),
        )
        return users, items, expit(np.vecdot((users @ self.slopes + self.own)[:, None], items) - 3)

    def agent(self, policy: Any, floor: float = 0.0) -> Any:
        agent = SharedModelAgent(
            [], policy, ArmFeatures(), BayesianGLM(), self.rng, min_probability=floor
        )
        users, items, rates = self.requests(TRAINING, 1)
        clicks = self.rng.random(TRAINING) < rates[:, 0]
        agent.update(users, clicks, arm=range(TRAINING), candidates=items[:, 0])
        return agent


def greedy(agent: Any, users: Any, items: Any) -> Any:
    """Probabilities of shape (requests, slots, candidates), from the model's mean weights."""
    one, weights = np.ones((len(users), 1)), agent.learner.coef_[-(1 + USER) * ITEM :]
    scores = np.vecdot((np.hstack([one, users]) @ weights.reshape(-1, ITEM))[:, None], items)
    return np.eye(OFFERED)[np.argsort(-scores)[:, :SLOTS]]


def decisions(agent: Any, users: Any, items: Any, runs: int | None) -> tuple[Any, Any]:
    """Each request's slate, and the probability that each of its items had of its slot."""
    if runs is None:
        made = agent.decide(users, candidates=items, top_k=SLOTS)
        return np.array([d.tokens for d in made]), np.array([d.probabilities for d in made])
    slates = np.array(
        [
            agent.pull(np.tile(user, (runs, 1)), candidates=own, top_k=SLOTS)
            for user, own in zip(users, items, strict=True)
        ]
    )
    return slates[:, 0], (slates == slates[:, :1]).mean(axis=1)


def evaluations(
    policy: Any, floor: float, runs: int | None, seed: int
) -> Iterator[tuple[str, Evaluation, Any, float]]:
    """For each target: its name, the result, each slot's truth, and the mean weight."""
    shop = Shop(seed)
    agent, (users, items, rates) = shop.agent(policy, floor), shop.requests(REQUESTS, OFFERED)
    arm, chance = decisions(agent, users, items, runs)
    served = np.take_along_axis(rates, arm, axis=1) * SEEN
    log = {"arm": arm.ravel(), "probability": chance.ravel(), "X": users.repeat(SLOTS, axis=0)}
    log["reward"] = (shop.rng.random(arm.shape) < served).ravel()
    log["slot"] = np.tile(np.arange(SLOTS), REQUESTS)
    log["candidates"] = [own for own in items for _ in range(SLOTS)]
    tables = {
        "Even split": np.full((REQUESTS, SLOTS, OFFERED), 1 / OFFERED),
        "Its own model, greedy": greedy(agent, users, items),
        "Another model, greedy": greedy(shop.agent(policy), users, items),
    }
    for name, target in tables.items():
        truth = np.vecdot(target, rates[:, None]).mean(axis=0) * SEEN
        weight = np.take_along_axis(target, arm[:, :, None], axis=2)[:, :, 0] / chance
        yield name, evaluate(target.reshape(-1, OFFERED), **log), truth, weight.mean()
    result = evaluate(agent, **log)  # IPW is SNIPW times the mean weight
    yield "The agent itself", result, served.mean(axis=0), result.ipw.value / result.snipw.value


def rows_of(log: str) -> Iterator[list[str]]:
    policy, floor, runs, seeds = LOGS[log]
    checks, widths, weights = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in range(seeds):
        for name, result, truth, weight in evaluations(policy(), floor, runs, seed):
            widths[name].append((result.dr.upper - result.dr.lower) / truth.sum())
            weights[name].append(weight)
            parts = zip([*result.slots.values(), result], [*truth, truth.sum()], strict=True)
            for own, true in parts:
                hits = (e.lower <= true <= e.upper for e in (own.ipw, own.snipw, own.dr))
                checks[name] += [(hit, own.reliable, own.reliable and not hit) for hit in hits]
    for name, own in checks.items():
        shares = (f"{share:.1%}" for share in np.mean(own, axis=0))
        yield [log, name, f"{np.mean(weights[name]):.2f}", f"{np.mean(widths[name]):.0%}", *shares]


def run(data: Any) -> str:
    header = ["Log", "Target", "Mean weight", "Width", "Cover", "Reliable", "Reliable, but miss"]
    return f"{METHOD}\n{table(header, [row for log in LOGS for row in rows_of(log)])}"
