"""The loop that plays agents against a bandit."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from bayesarms.agents import BaseAgent, engine_of
from bayesarms.agents.budget import BudgetSpent
from bayesarms.core import checks, display
from bayesarms.core.types import ALL, Candidates, Floats, Ints, Numbers, Offsets, Seed, Selection
from bayesarms.inputs import labels, read_list
from bayesarms.simulation._bandits import Bandit
from bayesarms.simulation._players import Single, Stacked, can_stack
from bayesarms.simulation._result import SimulationResult
from bayesarms.simulation._slates import SlateBandit

BLOCK = 500
"""How many runs share a stack. It is fixed, so that results do not depend on `n_jobs`."""

MOST_CELLS = 500_000_000


class _Task(NamedTuple):
    name: str
    agent: BaseAgent[Any]
    offer: dict[str, Any] | None  # the arguments of each pull, or None if the runs are stacked
    runs: Ints
    decay: float
    tokens: list[Any]
    order: Selection  # the bandit's arm for each token


def simulate(
    agents: Mapping[str, BaseAgent[Any]],
    bandit: Bandit,
    steps: int,
    runs: int | None = None,
    *,
    random_seed: Seed = None,
    delay: int = 0,
    decay_rate: float | Mapping[str, float] = 1.0,
    candidates: Candidates | None = None,
    offset: Offsets | None = None,
    costs: Numbers | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> SimulationResult:
    """Play copies of each agent against a bandit.

    Arm i of an agent plays arm i of the bandit, unless the bandit names its arms by the agent's
    tokens.

    Args:
        agents: Templates by name. They stay untouched, and each run starts from their evidence.
        bandit: The problem.
        steps: How many choices a run makes.
        runs: How many independent runs. By default, one for each row of the bandit's parameters.
        random_seed: Seeds the bandit and the agents, whose own seeds are not used.
        delay: How many further choices are made before an outcome is learned.
        decay_rate: Decay the evidence by this after each step: one rate, or a rate by name.
        candidates: One list of items, as for `pull`, to play instead of the agents' arms. An agent
            with no arms gets by default an item for each of the bandit's.
        offset: What to add to each one's prediction, as for `pull`.
        costs: What each arm costs, in their order or by token, for a budget that learns costs.
        n_jobs: How many joblib workers. The result does not depend on it.
        progress: Show a bar once the work has taken half a second, in a terminal or a notebook.

    Returns:
        Each agent's regret, pulls and final estimates, with a row per run.

    Raises:
        ValueError: If an agent's arms are not the bandit's, or agents x runs x steps is over 500
            million.

    >>> from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
    >>> from bayesarms.simulation import BernoulliBandit
    >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], ThompsonSampling())
    >>> result = simulate({"Thompson": agent}, BernoulliBandit([0.1, 0.9]), steps=100, runs=20)
    >>> result.regret["Thompson"].shape
    (20, 100)
    """
    steps, delay = checks.integer("steps", steps), checks.integer("delay", delay, least=0)
    offer = {"candidates": candidates, "offset": offset, "cost": costs}
    tasks = _plan(agents, bandit, steps, runs, decay_rate, offer)
    seed = int(checks.generator("random_seed", random_seed).integers(2**63))
    total = steps * sum(len(task.runs) for task in tasks)
    blocks: dict[str, list[tuple[Floats, ...]]] = {name: [] for name in agents}
    play, jobs = partial(_play, bandit, steps, delay, seed), effective_n_jobs(n_jobs)
    with display.progress("Simulating", total, progress) as advance, Parallel(n_jobs) as parallel:
        report = advance if jobs == 1 else None  # other processes cannot move the bar
        for start in range(0, len(tasks), 16 * jobs):  # not every back end can stream results
            batch = tasks[start : start + 16 * jobs]
            results = parallel(delayed(play)(task, report) for task in batch)
            for task, block in zip(batch, results, strict=True):
                blocks[task.name].append(block)
                advance(0 if report else steps * len(task.runs))
    fields = [{name: np.vstack([b[i] for b in blocks[name]]) for name in blocks} for i in range(5)]
    regret, pulls, estimates, truth, spend = fields
    spend = {name: curve for name, curve in spend.items() if agents[name].budget}
    return SimulationResult(regret, pulls, estimates, truth, spend, _tokens=tasks[0].tokens)


def _plan(
    agents: Any, bandit: Bandit, steps: int, runs: Any, decay_rate: Any, offer: dict[str, Any]
) -> list[_Task]:
    """Checks the arguments, and divides each agent's runs into blocks."""
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError(f"agents must be a dict from names to agents, got {agents!r}")
    if not all(callable(getattr(bandit, method, None)) for method in ("rounds", "outcomes")):
        raise TypeError(f"bandit must have rounds and outcomes methods, got {bandit!r}")
    rows = getattr(bandit, "_runs", None)
    runs = checks.integer("runs", (rows or 1) if runs is None else runs)
    if rows not in (None, runs):
        raise ValueError(f"runs is {runs}, but the bandit has one row for each of {rows} runs")
    if len(agents) * runs * steps > MOST_CELLS:
        raise ValueError(f"agents x runs x steps must be at most {MOST_CELLS:,}: 4 GB of regret")
    rates = decay_rate if isinstance(decay_rate, Mapping) else dict.fromkeys(agents, decay_rate)
    if unknown := [name for name in rates if name not in agents]:
        raise ValueError(f"decay_rate names {unknown}, which are not among the agents")
    shape = np.shape(next(iter(bandit.rounds(np.arange(1), np.random.default_rng(0))))[1])
    tasks = []
    for name, agent in agents.items():
        if not isinstance(agent, BaseAgent):
            raise TypeError(f"agents[{name!r}] must be an agent, got {agent!r}")
        tokens, own = _offered(agent, getattr(bandit, "_tokens", None) or range(shape[-1]), offer)
        if shape != (1, len(tokens)):
            raise ValueError(
                f"Agent {name!r} has {len(tokens)} arms, but the bandit's expected outcomes for "
                f"one run have shape (runs, arms) = {shape}"
            )
        decay, order = checks.fraction("decay_rate", rates.get(name, 1.0)), _order(bandit, tokens)
        if agent.budget and getattr(bandit, "_trials", 1) > 1:
            raise ValueError("A budget pays for each decision, so the bandit must have trials=1")
        size, pull = (BLOCK, None) if not own and can_stack(agent, bandit) else (1, own)
        blocks = np.split(np.arange(runs), range(size, runs, size))
        tasks += [_Task(name, agent, pull, block, decay, tokens, order) for block in blocks]
    return tasks


def _offered(
    agent: BaseAgent[Any], names: Sequence[Any], offer: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The tokens that an agent chooses among, and the arguments of `pull` that offer them."""
    model, offer = engine_of(agent).model, {k: v for k, v in offer.items() if v is not None}
    if not (model.arms or "candidates" in offer):
        apart = model.needs_features and not model.item_columns  # nothing else tells them apart
        offer["candidates"] = dict(zip(names, np.eye(len(names)), strict=True)) if apart else names
    if "candidates" not in offer:
        return list(model.arms), offer
    items = offer["candidates"] = read_list(offer["candidates"], model.arms)
    return items.tokens, offer


def _order(bandit: Bandit, tokens: list[Any]) -> Selection:
    """By position, unless the bandit's labels are the agent's tokens."""
    names = getattr(bandit, "_tokens", None) or ()
    moved = [name for name, token in zip(names, tokens, strict=False) if name != token]
    if set(names) != set(tokens) and not any(n in tokens and type(n) is not int for n in moved):
        return ALL
    return np.array(labels.order_of("The bandit", names, tokens, "arms"))


def _play(
    bandit: Bandit, steps: int, delay: int, seed: int, task: _Task, report: Any
) -> tuple[Floats, ...]:
    """One block's regret, pulls, estimates, truth and spend, each with a row per run."""
    world, luck, own = np.random.default_rng([seed, int(task.runs[0])]).spawn(3)
    agent, offer, run = task.agent, task.offer, np.arange(len(task.runs))
    player = Stacked(agent, len(run), own) if offer is None else Single(agent, bandit, offer, own)
    trials = getattr(bandit, "_trials", 1)
    regret, pulls = np.empty((steps, len(run))), np.zeros((len(run), len(task.tokens)))
    spend = np.zeros((len(run), steps if agent.budget else 0))
    waiting: deque[tuple[Any, Floats] | None] = deque()
    step = -1
    indices: Any
    for step, (X, expected) in enumerate(islice(bandit.rounds(task.runs, world), steps)):
        means = np.asarray(expected, dtype=float)[:, task.order]
        try:
            indices, receipt = player.choose(X)
        except BudgetSpent:  # it earns nothing, and loses what the best choice would have earned
            indices = receipt = None
        worth = player.worth(X, means)
        if indices is None:
            regret[step] = worth.max(axis=1) * getattr(bandit, "_requests", 1)
        elif isinstance(bandit, SlateBandit):
            regret[step] = bandit._regret(means[0], worth[0], indices)
            np.add.at(pulls[0], indices, 1)
        else:
            regret[step] = worth.max(axis=1) - worth[run, indices]
            pulls[run, indices] += 1
        paid = None if indices is None else bandit.outcomes(means[run, indices], luck)
        waiting.append(None if paid is None else (receipt, np.asarray(paid)))
        if len(waiting) > delay and (due := waiting.popleft()):
            player.learn(*due, trials)
        if task.decay < 1:
            player.decay(task.decay)
        if spend.size and isinstance(player, Single):
            spend[:, step] = player.agent.budget_.spent
        if report:
            report(len(run))
    if step + 1 < steps or not np.isfinite(regret).all():
        raise ValueError(f"The bandit must give finite expected outcomes for all {steps} steps")
    return trials * np.cumsum(regret, axis=0, out=regret).T, pulls, *player.assess(worth), spend
