"""Estimate what a fixed policy would earn, from the log of another."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.agents import BaseAgent
from bayesarms.core import checks, display
from bayesarms.core.types import Available, Candidates, Numbers, Offsets, Table, Tokens
from bayesarms.evaluation._estimators import gain
from bayesarms.evaluation._logged import Logged, read_log
from bayesarms.evaluation._models import Regressor
from bayesarms.evaluation._result import Evaluation
from bayesarms.evaluation._targets import TableTarget, Target, read_target
from bayesarms.evaluation._weighing import Weighing


def evaluate(
    target: BaseAgent[Any] | Numbers | Table,
    *,
    arm: Tokens[Hashable],
    reward: Numbers,
    probability: Numbers,
    X: Table | None = None,
    arms: Iterable[Hashable] | None = None,
    available: Available[Hashable] | None = None,
    candidates: Candidates | None = None,
    offset: Offsets | None = None,
    slot: Numbers | None = None,
    top_k: int | None = None,
    reward_model: Regressor | None = None,
    baseline: Any = None,
    level: float = 0.95,
) -> Evaluation:
    """Estimate what a policy would earn per decision, from the log of another.

    Args:
        target: An agent, which is left untouched. Or
            action probabilities, of shape (rows, arms) or one row for all; a frame's columns or a
            mapping's keys name the arms. With `slot`, also of shape (rows or 1, slots, arms).
        arm: The arm served in each row. One that the target lacks gets no weight.
        reward: What each row earned. Reward functions are not applied to it.
        probability: The probability with which each row's arm was drawn, or one number for all.
        X: The rows' contexts, for a contextual agent and for the reward model.
        arms: The tokens of a bare matrix's columns. Without them, `arm` holds column numbers.
        available: The arms that an agent may choose, as for `pull`.
        candidates: The items that it may choose instead, as for `pull`: one table, or a list with
            one for each row. A bare matrix's columns then follow each row's candidates.
        offset: What an agent adds to every candidate's prediction, as for `pull`.
        slot: For slates, where each row's arm stood, from 0; or one number for all. The total's
            interval is narrower if each slate's rows are together and in order.
        top_k: The length of the target's slates. By default they end at the log's last slot.
        reward_model: A scikit-learn regressor of reward on X, cloned for each arm and
            cross-fitted. By default a ridge regression, or without X each arm's mean.
        baseline: An arm to serve to everyone, or another target. The result then has `gain`.
        level: The confidence level of the intervals.

    Returns:
        Three estimates with their intervals, and whether the log can support them. For slates
        they are totals over the log's slots, and `slots` has each slot's own.

    Raises:
        ValueError: If the log is empty, its columns do not line up, a probability is not in
            (0, 1], or none of its arms is the target's. Also if the agent has learned from this
            log, or needs offsets that are not given.

    >>> log = {"arm": ["A", "B"] * 500, "reward": [0, 1, 0, 0] * 250, "probability": 0.5}
    >>> result = evaluate({"A": 0.2, "B": 0.8}, **log)
    >>> round(result.snipw.value, 3), result.reliable
    (0.4, True)
    """
    level = checks.level("level", level)
    log = read_log(arm, reward, probability, slot, top_k, X, available, candidates, offset)
    policy = read_target(target, log, arms)
    if slot is None and isinstance(target, BaseAgent) and target.positions:
        display.warn(
            "The target has positions, but with no slot= every row counts as the first slot's. "
            "Pass where each arm stood, from 0, or slot=0 if that is meant"
        )
    policy.check_order(log, target, reward=reward, arm=arm, probability=probability, slot=slot)
    weighings = [Weighing(log, policy, reward_model)]
    if baseline is not None:
        other = _read_baseline(baseline, log, arms)
        weighings.append(Weighing(log, other, reward_model, policy))
    with display.progress("Evaluating", len(log.y) * len(weighings)) as advance:
        for weighing in weighings:
            weighing.weigh(np.arange(len(log.y)), advance)
    result, *others = (weighing.evaluation(level) for weighing in weighings)
    if not others:
        return result
    ours, theirs = (list(weighing.parts.values()) for weighing in weighings)
    reasons = (*result.reasons, *(f"Baseline: {reason}" for reason in others[0].reasons))
    return replace(result, reasons=reasons, gain=gain(ours, theirs, weighings[0].slates))


def _read_baseline(baseline: Any, log: Logged, arms: Any) -> Target:
    if isinstance(baseline, BaseAgent):
        return read_target(baseline, log, None)
    if isinstance(baseline, Hashable):
        if baseline not in log.arms:
            raise ValueError(f"baseline is {baseline!r}, which is not among the log's arms")
        baseline = {baseline: 1.0}
    named = hasattr(baseline, "keys") or hasattr(baseline, "columns")
    policy = TableTarget(baseline, log, None if named else arms)
    policy.check_order(log, baseline)
    return policy
