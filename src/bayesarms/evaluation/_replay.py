"""Run an agent that learns through the log of another policy."""

from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesarms.agents import BaseAgent
from bayesarms.core import checks, display
from bayesarms.core.types import (
    Available,
    Candidates,
    Floats,
    Ints,
    Numbers,
    Offsets,
    Periods,
    Table,
    Tokens,
)
from bayesarms.evaluation._logged import read_log
from bayesarms.evaluation._result import Replay
from bayesarms.evaluation._targets import AgentTarget
from bayesarms.evaluation._weighing import Weighing
from bayesarms.inputs import as_array, is_column, periods

LEAST_DECISIONS = 100


def replay(
    agent: BaseAgent[Any],
    *,
    arm: Tokens[Hashable],
    reward: Numbers,
    probability: Numbers,
    X: Table | None = None,
    available: Available[Hashable] | None = None,
    candidates: Candidates | None = None,
    offset: Offsets | None = None,
    slot: Numbers | None = None,
    top_k: int | None = None,
    period: Periods | None = None,
    batch: int = 100,
    runs: int = 5,
    level: float = 0.95,
) -> Replay:
    """Estimate what an agent would earn per decision while it learns, from another policy's log.

    A copy of the agent goes through the log in order. It is scored on each batch as by `evaluate`,
    and then learns those rows that it might have chosen itself, so it pays for its exploration.

    Args:
        agent: The agent to start from, which is left untouched. Seed it to repeat a result.
        arm: The arm served in each row, oldest first.
        reward: Each row's outcome. It is learned as by `update`, and scored as it is.
        probability: The probability with which each row's arm was drawn, or one number for all.
            The least of them is the share of the rows that the copy gets to learn.
        X: The rows' contexts, for a contextual agent.
        available: The arms that it may choose, as for `pull`.
        candidates: The items that it may choose instead, as for `evaluate`.
        offset: What it adds to every candidate's prediction, likewise.
        slot: For slates, where each row's arm stood, likewise.
        top_k: The length of its slates, likewise.
        period: When each row was served, as for `update`.
        batch: How many rows of the log pass between its updates.
        runs: How many copies to run. All but one shuffle each period's rows, and only show
            how much runs differ by luck. With 1 it is quicker, and the intervals leave that out.
        level: The confidence level of the intervals.

    Returns:
        The estimates of `evaluate`, for the mean over the agent's next `decisions`.

    Raises:
        TypeError: If `agent` is not one.
        ValueError: As `evaluate` does; if the log is sorted by slot; if the agent refuses an
            outcome or has a budget that learns costs; or if it has `positions="cascade"` and a
            slate's rows are not together.

    >>> from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
    >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], ThompsonSampling(), 0)
    >>> result = replay(agent, arm=["A", "B"] * 2000, reward=[0, 1, 0, 0] * 1000, probability=0.5)
    >>> round(result.snipw.value, 1), round(result.decisions, -3)
    (0.5, 2000)
    """
    if not isinstance(agent, BaseAgent):
        raise TypeError(f"agent must be an agent, got {agent!r:.80}. For a fixed policy, evaluate")
    if agent.budget and agent.budget.learns_costs:
        raise ValueError(
            "This agent's budget learns costs, which replay is not given. Give the Budget each "
            "arm's mean as cost=, or evaluate an agent that has learned them"
        )
    level, batch = checks.level("level", level), checks.integer("batch", batch)
    runs, setting = checks.integer("runs", runs), (X, available, candidates, offset)
    log = read_log(arm, reward, probability, slot, top_k, *setting)
    rows, agent = len(log.y), deepcopy(agent)
    policy = AgentTarget(agent, log, batches=-(-rows // batch))
    policy.check_order(
        log, reward=reward, arm=arm, probability=probability, slot=slot, period=period
    )
    if is_column(period):
        checks.same_length(rows, "reward", period=len(as_array(period)))
    times = None if period is None else periods.read(period, np.arange(rows))
    if rows > (log.top_k or 1) and log.slots[0] < log.slots[-1] and np.diff(log.slots).min() >= 0:
        raise ValueError("The log is sorted by slot. Sort it by request, oldest first")
    # Spawn a new stream, since the agent's own seed may also have made the log.
    policy.rng, weighing, values = agent.rng.spawn(1)[0], Weighing(log, policy, None), []
    if policy.cascade and log.slots.any() and weighing.slates.ids is None:
        raise ValueError("A cascade needs each slate's rows together. Sort by request, then slot")
    stretch = np.zeros(rows) if times is None else np.cumsum(np.diff(times, prepend=0) != 0)
    stretch = stretch * (stretch[-1] < rows / batch)  # timestamps leave nothing to shuffle within
    with display.progress("Replaying", runs * rows) as advance:
        for left in reversed(range(runs)):
            order = policy.rng.permutation(rows) if left else np.arange(rows)
            order = order[np.argsort(stretch[order], kind="stable")]
            policy.use(deepcopy(agent))
            batches = np.split(order, range(batch, rows, batch))
            learned = _run(policy, weighing, batches, times, advance)
            values.append([weighing.robust[own].mean() for own in weighing.slates.rows.values()])
    luck = np.zeros(len(values[0]))
    if runs > 1:  # a variance from so few runs is widened as by Student's t
        tail = (1 + level) / 2
        luck = np.var(values, axis=0, ddof=1) * (stdtrit(runs - 1, tail) / ndtri(tail)) ** 2
    fields = vars(weighing.evaluation(level, luck))
    if (decisions := round(len(learned) / weighing.slates.length)) < LEAST_DECISIONS:
        fields["reasons"] += (
            f"The agent had only {decisions} decisions to learn from, and {LEAST_DECISIONS} are "
            f"needed: it gets the share of the rows that is their least probability, "
            f"{log.propensity.min():.2g}.",
        )
    return Replay(**fields, decisions=decisions, learned=learned[weighing.seen[learned]])


def _run(
    policy: AgentTarget,
    weighing: Weighing,
    batches: list[Ints],
    times: Floats | None,
    advance: Callable[[int], None],
) -> Ints:
    """Weigh each batch, and then learn some of its rows. Returns those kept, seen or not.

    A row is kept in proportion to its weight, so those kept are distributed as the agent's own
    traffic would be, and come at the same rate whatever it chooses.
    """
    log, learned = weighing.log, []
    weighing.chosen[:], share = 0, log.propensity.min()
    for rows in batches:
        weighing.weigh(rows, advance)
        learned.append(kept := rows[policy.rng.random(len(rows)) < share * weighing.weight[rows]])
        kept = kept[weighing.seen[kept]]
        own = weighing.weight[kept] * log.propensity[kept]
        policy.learn(log, kept, weighing.indices[kept], own, times)
    return np.concatenate(learned)
