"""Find how old a decision must be for a verdict, if some arms' rewards come later than others'."""

import json

import numpy as np
from scipy.special import chdtrc

from bayesarms.core import group_rows
from bayesarms.serving._bandit import Bandit
from bayesarms.serving.db import DECISIONS, to_json


def comparable_until(bandit: Bandit, now: float) -> float | None:
    """The latest time of the decisions that have nearly all their rewards, if arms differ in speed.

    If they do not, young decisions lack the same share in every arm, so lifts are unbiased.
    """
    late = "accepts_late = 1 AND default_reward IS NOT NULL AND excluded IS NULL"
    latest = f"{DECISIONS} AND rewarded_at IS NOT NULL ORDER BY rewarded_at DESC LIMIT 5000"
    rows = bandit.decisions.read(
        f"SELECT tokens, rewarded_at - decided_at, closes_at - decided_at FROM (SELECT * {latest}) "
        f"AS these WHERE {late} AND reward <> '[' || default_reward || ']' ORDER BY id"
    )
    delays = np.array([max(delay, window) for _, delay, window in rows]).round()
    arms = np.unique([to_json(json.loads(row.tokens)[0]) for row in rows], return_inverse=True)[1]
    groups = [own for _, own in group_rows(arms) if len(own) >= 5]
    if len(groups) < 2:
        return None
    # Older decisions have had time for longer delays, so each is compared with its neighbours.
    runs, logs = np.arange(len(rows)) // 20, np.log1p(delays)
    errors = logs - (np.bincount(runs, logs) / np.bincount(runs))[runs]
    between_arms = sum(len(own) * errors[own].mean() ** 2 for own in groups)
    if chdtrc(len(groups) - 1, between_arms / max(errors.var(), 1e-12)) > 0.01:
        return None
    # The longest delays have not been seen yet, so go beyond the 90th percentile.
    quantiles = np.array([np.quantile(delays[own], [0.5, 0.9]) for own in groups])
    return now + 1 - float((2 * quantiles[:, 1] - quantiles[:, 0]).max())
