"""An agent's part in a block of runs: many runs as one stack, or one run as a plain copy.

Both kinds of player have the same steps. `choose` returns each run's arm, and a receipt to hand to
`learn`. `worth` applies reward functions to the expected outcomes. At the end, `assess` returns the
estimated and the true worth of each arm.
"""

from collections import deque
from copy import deepcopy
from typing import Any

import numpy as np

from bayesarms.agents import Agent, BaseAgent, choose_to_learn, engine_of, learn
from bayesarms.core import (
    CHOOSING,
    CandidateSet,
    Columns,
    Contexts,
    Feedback,
    NoContexts,
    Request,
    Undo,
    declared,
)
from bayesarms.core.types import ALL, Floats, Ints, Selection
from bayesarms.inputs import as_array, labels, take_rows
from bayesarms.learners import Adapter, check_outcomes, copy_to_stack, find_evidence
from bayesarms.models import CandidateView, Parts, Source, Tallies, reported_marginals, reward_of
from bayesarms.posteriors import Marginals
from bayesarms.simulation._bandits import Bandit, BernoulliBandit, GaussianBandit
from bayesarms.simulation._slates import SlateBandit


def can_stack(agent: BaseAgent[Any], bandit: Bandit) -> bool:
    """Whether runs can share arrays: no context, an anonymous policy, and one stack of learners.

    Stacked runs look for no change, so there must be none to find, or the agent must not adapt.
    """
    kind, model = type(agent), engine_of(agent).model
    if agent.budget or isinstance(bandit, SlateBandit):
        return False
    if agent.positions not in (None, "learn", "cascade"):  # the first slot's chance may be below 1
        return False
    if any(getattr(kind, name) is not getattr(Agent, name) for name in ("pull", "update", "decay")):
        return False
    first = (learners := model.learners())[0]
    if isinstance(first, Adapter) or any(each.overrides_partial_fit for each in learners):
        return False
    posterior, evidence = first.make_posterior([first], Columns(1)), find_evidence(learners)
    allowed = posterior.outcome_variance(np.array(0.5))
    variances = {BernoulliBandit: 0.25, GaussianBandit: getattr(bandit, "_noise", 0) ** 2}
    noise = variances.get(type(bandit))  # None for a bandit that may change
    steady = noise is not None and not evidence and (allowed is None or noise <= allowed)
    return (
        (steady or not agent.adapt)
        and declared(agent.policy, "anonymous", *CHOOSING) is True
        and model.candidates.has_reward_function is None
        and all(each.shared is None for each in evidence)
        and len({(each.stack_key(), each.has_own_prior) for each in learners}) == 1
        and posterior.independent
        and (posterior.shared is None or posterior.units is not None)
    )


class Stacked:
    """Runs as the rows of one request, which goes through the routes that an agent's does."""

    def __init__(self, agent: BaseAgent[Any], runs: int, rng: np.random.Generator) -> None:
        self.policy, self.source = deepcopy(agent.policy), _Runs(agent, runs)
        self.run = self.source.every_run
        self.request = Request(Contexts(None, self.run, runs, None), self.source.candidates)
        self.chooser = engine_of(agent).chooser(self.request, rng)
        self.chooser.policy, self.chooser.source = self.policy, self.source

    def choose(self, X: Any) -> tuple[Ints, Any]:
        slates, probabilities = choose_to_learn(self.chooser)
        return slates[:, 0], (slates[:, 0], None if probabilities is None else probabilities[:, 0])

    def learn(self, receipt: Any, y: Floats, trials: int) -> None:
        (arms, probabilities), (contexts, candidates, *_) = receipt, self.request
        feedback = Feedback(candidates, arms, contexts, y, np.ones(len(y)), self.run, probabilities)
        if trials > 1:
            feedback = feedback.take(np.tile(self.run, 2))
            feedback.outcomes, feedback.weights = _as_counts(y, trials)
        learn(self.policy, self.source, feedback)

    def decay(self, factor: float) -> None:
        self.source.stack.decay(Undo(), factor)

    def worth(self, X: Any, means: Floats) -> Floats:
        return means

    def assess(self, truth: Floats) -> tuple[Floats, Floats]:
        return _estimates(self.source, *self.request[:2], self.chooser.rng), truth


class _Runs(Source):
    """Copies of an agent's arms in one stack, arm after arm. A row's context is a run number."""

    def __init__(self, agent: BaseAgent[Any], runs: int) -> None:
        model = engine_of(agent).model
        self._candidates, learners = model.candidates, model.learners()
        self.stack = copy_to_stack([each for each in learners for _ in range(runs)], Columns(1))
        self.every_run = np.arange(runs)
        self.learner, self.rows = learners[0], np.arange(len(learners) * runs).reshape(-1, runs)

    @property
    def candidates(self) -> CandidateSet:
        return self._candidates

    def outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts:
        marginals = self.stack.at(NoContexts(1), self._rows(contexts))
        return [(ALL, _ByRun(marginals, (len(self.rows), contexts.rows)))]

    def tallies(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Tallies:
        rows, shape = self._rows(contexts), (len(self.rows), contexts.rows)
        return [(ALL, self.stack.count[rows].reshape(shape), self.stack.total[rows].reshape(shape))]

    def observations(self, contexts: Contexts, candidates: CandidateSet) -> float:
        return float(self.stack.count[self.rows[:, 0]].sum())  # the same in every run

    def learn(self, undo: Undo, feedback: Feedback) -> None:
        y = check_outcomes(self.learner, feedback.outcomes)
        rows = feedback.arms * self.rows.shape[1] + feedback.rows
        self.stack.learn(undo, feedback.for_stack(rows, NoContexts(len(y)), y))

    def _rows(self, contexts: Contexts) -> Selection:
        """The stack's rows for these runs, arm after arm."""
        runs = contexts.matrix
        return ALL if runs is self.every_run else self.rows[:, runs].ravel()


class _ByRun(Marginals):
    def __init__(self, stacked: Marginals, shape: tuple[int, int]) -> None:
        self.stacked, self.shape = stacked, shape
        self.exact_moments, self.exact_quantiles = stacked.exact_moments, stacked.exact_quantiles

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        return self.stacked.sample(rng, 1, size).reshape(*self.shape, size)

    def mean(self) -> Floats:
        return self.stacked.mean().reshape(self.shape)

    def deviation(self) -> Floats:
        return self.stacked.deviation().reshape(self.shape)

    def quantile(self, level: float | Floats) -> Floats:
        return self.stacked.quantile(level).reshape(*np.shape(level)[:1], *self.shape)


class Single:
    """One run of any agent, through its own `pull` and `update`. `offer` goes to each `pull`."""

    def __init__(
        self, agent: BaseAgent[Any], bandit: Bandit, offer: dict[str, Any], rng: np.random.Generator
    ) -> None:
        self.agent: Any = deepcopy(agent)
        self.agent.rng, self.engine = rng, engine_of(self.agent)
        offer, self.candidates = dict(offer), self.engine.model.candidates
        costs, learns = offer.pop("cost", None), agent.budget and agent.budget.learns_costs
        if learns and costs is None:
            raise ValueError("This agent's budget learns costs, so simulate needs costs=")
        self.costs, self.offer, self.rows = costs if learns else None, offer, 1
        if isinstance(bandit, SlateBandit):
            self.offer, self.rows = offer | {"top_k": len(bandit._chances)}, bandit._requests
        self.recent: deque[tuple[Any, Floats]] = deque(maxlen=200 if self.engine.contextual else 1)

    def choose(self, X: Any) -> tuple[Ints, Any]:
        self.agent.pull(X := self._contexts(X, self.rows), **self.offer)
        latest = self.engine.credit.latest()
        assert latest is not None
        self.candidates = latest.candidates
        return latest.slates if latest.ranked else latest.slates[:, 0], (latest, X)

    def learn(self, receipt: Any, y: Floats, trials: int) -> None:
        pull, X = receipt
        self.engine.credit.remember(pull)  # a late reward goes to the pull that earned it
        pull.ambiguous = False
        outcomes, weights = (y, None) if trials == 1 else _as_counts(y, trials)
        cost = {}
        if self.costs is not None:
            own = as_array(labels.by_column("costs", self.costs, pull.candidates.tokens))
            cost["cost"] = own[pull.slates if pull.ranked else pull.slates[:, 0]]
        if self.engine.contextual:
            X = X if trials == 1 else take_rows(X, np.zeros(2, int))
            self.agent.update(X, outcomes, weights, **cost)
        else:
            self.agent.update(outcomes, weights, **cost)

    def decay(self, factor: float) -> None:
        self.agent.decay(decay_rate=factor)

    def worth(self, X: Any, means: Floats) -> Floats:
        X, values, model = self._contexts(X), means.copy(), self.engine.model
        if (flags := self.candidates.has_reward_function) is not None:
            contexts = self.engine.read(X)
            for index in np.flatnonzero(flags):
                arm, outcomes = self.candidates.arm_array[index], means[None, :, index].copy()
                if classes := model.learner_of(arm.action_token).outcome_classes:
                    if {*classes} != {0, 1}:
                        continue  # a mean does not give the shares of other classes
                    outcomes = np.stack([outcomes if one else 1 - outcomes for one in classes], -1)
                values[:, index] = reward_of(arm, outcomes, contexts)[0]
        self.recent.append((X, values))
        return values

    def assess(self, truth: Floats) -> tuple[Floats, Floats]:
        """With contexts, both are averages over the last 200."""
        engine = self.engine
        estimates = [
            _estimates(engine.model, engine.read(X), self.candidates, engine.rng)
            for X, _ in self.recent
        ]
        return np.mean(estimates, axis=0), np.mean([values for _, values in self.recent], axis=0)

    def _contexts(self, X: Any, rows: int = 1) -> Any:
        """What the agent's `pull` takes."""
        if not self.engine.contextual:
            return rows
        return np.ones((rows, 1)) if X is None else X


def _as_counts(rates: Floats, trials: int) -> tuple[Floats, Floats]:
    """Rates of success as outcomes with weights: all the successes, and then all the failures."""
    return np.repeat([1.0, 0.0], len(rates)), trials * np.concatenate([rates, 1 - rates])


def _estimates(
    source: Source, contexts: Contexts, candidates: CandidateSet, rng: np.random.Generator
) -> Floats:
    """The posterior means as a summary would report them, of shape (rows, arms)."""
    known = reported_marginals(source, contexts, candidates).mean()
    if np.isnan(known).any():
        view: CandidateView[Any] = CandidateView(source, contexts, candidates, ALL, rng)
        known = np.where(np.isnan(known), view.means, known)
    return known.T
