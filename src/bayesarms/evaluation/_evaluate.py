"""Check a log, and weigh its rows against a target policy."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse
from tqdm import tqdm

from bayesarms.agents import BaseAgent
from bayesarms.core import checks, count_rows, labels
from bayesarms.core.types import LARGEST, Available, Floats, Ints, Numbers, Table, Tokens
from bayesarms.evaluation._estimators import Weighted, reward_range
from bayesarms.evaluation._models import Models, Regressor
from bayesarms.evaluation._result import Evaluation
from bayesarms.evaluation._targets import ROUNDING, read_target

FOLDS = 3


def evaluate(
    target: BaseAgent[Any] | Numbers | Table,
    *,
    arm: Tokens[Hashable],
    reward: Numbers,
    probability: Numbers,
    X: Table | None = None,
    arms: Iterable[Hashable] | None = None,
    available: Available[Hashable] | None = None,
    reward_model: Regressor | None = None,
    level: float = 0.95,
) -> Evaluation:
    """Estimate what a policy would earn per decision, from the log of another.

    Args:
        target: An agent, which is left untouched and must not have learned from this log. Or
            action probabilities, of shape (rows, arms) or one row for all; a frame's columns or a
            mapping's keys name the arms.
        arm: The arm served in each row. One that the target lacks gets no weight.
        reward: What each row earned. Reward functions are not applied to it.
        probability: The probability with which each row's arm was drawn, or one number for all.
        X: The rows' contexts, for a contextual agent and for the reward model.
        arms: The tokens of a bare matrix's columns. Without them, `arm` holds column numbers.
        available: The arms that an agent may choose, as for `pull`.
        reward_model: A scikit-learn regressor of reward on X, cloned for each arm and
            cross-fitted. By default a ridge regression, or without X each arm's mean.
        level: The confidence level of the intervals.

    Returns:
        Three estimates with their intervals, and whether the log can support them.

    Raises:
        ValueError: If the log is empty, its columns do not line up, a probability is not in
            (0, 1], or none of its arms is the target's.

    >>> log = {"arm": ["A", "B"] * 500, "reward": [0, 1, 0, 0] * 250, "probability": 0.5}
    >>> result = evaluate({"A": 0.2, "B": 0.8}, **log)
    >>> round(result.snipw.value, 3), result.reliable
    (0.4, True)
    """
    level = checks.level("level", level)
    logged, y, propensity = _read_log(arm, reward, probability)
    if X is not None:
        checks.same_length(len(y), "reward", X=count_rows(X))
        X = sparse.csr_array(X) if sparse.issparse(X) else X
    policy = read_target(target, X, arms, available, len(y))
    indices = policy.indices(logged)
    tables: dict[str, Any] = {"target": target, "available": available}
    by_row = {name: table for name, table in tables.items() if getattr(table, "ndim", 1) == 2}
    columns = {"reward": reward, "arm": arm, "probability": probability, "X": X, **by_row}
    labels.check_aligned(set(policy.tokens), **columns)
    models = Models(indices, y, len(policy.tokens))
    fit, limits = models.choose(reward_model, X, policy.features), reward_range(y)

    weight, robust, shares = np.empty(len(y)), np.empty(len(y)), np.zeros(len(policy.tokens))
    folds = np.array_split(np.random.default_rng(0).permutation(len(y)), FOLDS)
    with tqdm(total=len(y), unit=" rows", delay=3, leave=False, disable=None) as progress:
        for i, fold in enumerate(folds):
            predict = fit(np.concatenate(folds[:i] + folds[i + 1 :]))
            for rows in policy.chunks(np.sort(fold)):
                probabilities, predicted, at = (
                    policy.probabilities(rows),
                    predict(rows),
                    indices[rows],
                )
                predicted = predicted.clip(*limits)
                weight[rows] = (at >= 0) * _pick(probabilities, at) / propensity[rows]
                errors = y[rows] - _pick(predicted, at)
                robust[rows] = np.vecdot(probabilities, predicted) + weight[rows] * errors
                shares += probabilities.mean(axis=0) * len(rows) / len(y)
                progress.update(len(rows))

    absent = np.setdiff1d(np.flatnonzero(shares), indices).tolist()
    unseen = {policy.tokens[index]: float(shares[index]) for index in absent}
    means = models.means(np.arange(len(y)))
    noise = float(shares @ (means - shares @ means) ** 2) / policy.runs
    return Weighted(weight, y, unseen, noise, level).evaluation(robust)


def _read_log(arm: Any, reward: Any, probability: Any) -> tuple[list[Any], Floats, Floats]:
    y = checks.within("reward", checks.column("reward", reward))
    if not len(y):
        raise ValueError("The log is empty: reward has no rows")
    logged = checks.tokens("arm", arm) if checks.is_column(arm) else [arm] * len(y)
    given = checks.array(probability)
    given = checks.column("probability", given) if given.ndim else np.broadcast_to(given, len(y))
    checks.same_length(len(y), "reward", arm=len(logged), probability=len(given))
    propensity = checks.floats(given)
    if not (valid := (propensity >= 1 / LARGEST) & (propensity <= 1 + ROUNDING)).all():
        row = int(valid.argmin())
        raise ValueError(f"probability must be in (0, 1], but row {row} is {given.item(row)!r}")
    return logged, y, np.minimum(propensity, 1)


def _pick(table: Floats, indices: Ints) -> Floats:
    """Each row's entry at its index, from a table of shape (1 or rows, arms)."""
    return np.take_along_axis(table, indices[:, None], axis=1)[:, 0]
