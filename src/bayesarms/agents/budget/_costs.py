"""What each candidate is expected to cost."""

from typing import Any

import numpy as np

from bayesarms.agents.budget._budget import Budget, by_token
from bayesarms.core import Arm, CandidateSet, Columns, Contexts, Feedback, Undo, group_rows
from bayesarms.core.types import Floats
from bayesarms.features import ArmFeatures
from bayesarms.learners import handle_of
from bayesarms.learners.auto import AutoLearner
from bayesarms.models import Model, SeparateModel, SharedModel, mean_outcomes

Units = dict[Any, float]
"""By token, the mean of an arm's first costs, which is the unit that its costs are learned in.

Arms' costs may differ a thousandfold, and a long request multiplies each of them. The unit of an
arm that has always been free is 0, so it is expected to cost exactly nothing.
"""

LEAST_SHARE = 0.01
"""No request is expected to cost less than this many of its arm's unit."""


def cost_model(model: Model) -> Model:
    """A model of reported costs, which tells arms and items apart as this one does."""
    if model.needs_arms:
        return SeparateModel([], None, None if model.contextual else Columns(1))
    return SharedModel([], ArmFeatures(), AutoLearner())


def known_costs(budget: Budget, model: Model, contexts: Contexts, offered: CandidateSet) -> Floats:
    """Of shape (rows or 1, candidates), for a budget that says what things cost."""
    costs = by_token(budget.cost, offered.tokens)[None]
    if budget.cost_per_outcome is None:
        return costs
    outcomes = mean_outcomes(model, contexts, offered).clip(0)
    return np.asarray(costs + outcomes * by_token(budget.cost_per_outcome, offered.tokens))


def learned_costs(
    costs: Model, units: Units, model: Model, contexts: Contexts, offered: CandidateSet
) -> Floats:
    """Likewise, from the model of reported costs. They are 0 until one has been reported."""
    if not any(handle_of(learner).evidence for learner in costs.learners()[:1]):
        return np.zeros((1, len(offered)))
    means = mean_outcomes(costs, *_translated(costs, model, contexts, offered))
    if not units:
        return means.clip(0)
    return np.asarray(np.maximum(means, LEAST_SHARE) * _units_of(units, offered))


def learn_costs(undo: Undo, costs: Model, units: Units, model: Model, feedback: Feedback) -> Units:
    """Learn the costs that came with some feedback. NaN stands for one that never came."""
    assert feedback.costs is not None
    if np.count_nonzero(missing := np.isnan(feedback.costs)):
        feedback = feedback.take(np.flatnonzero(~missing))
    if (y := feedback.costs) is None or not len(arms := feedback.arms):
        return units
    contexts, offered = _translated(costs, model, feedback.contexts, feedback.candidates)
    tokens = offered.tokens
    if not all(map(units.get, tokens)):
        units = units | {
            tokens[arm]: float(y[rows].mean())
            for arm, rows in group_rows(arms)
            if tokens[arm] in model.arms and not units.get(tokens[arm])
        }
    y = y / np.maximum(_units_of(units, offered)[arms], 1e-300)
    own = Feedback(offered, arms, contexts, y, feedback.weights, feedback.rows, complete=True)
    own.periods = feedback.periods
    costs.learn(undo, own)
    costs.bind(contexts, offered)
    return units


def _units_of(units: Units, offered: CandidateSet) -> Floats:
    """An arm that has had no cost reported is taken to be like the average one."""
    usual = sum(units.values()) / len(units) if any(units.values()) else 1.0
    return np.array([units.get(token, usual) for token in offered.tokens])


def _translated(
    costs: Model, model: Model, contexts: Contexts, offered: CandidateSet
) -> tuple[Contexts, CandidateSet]:
    """Contexts and candidates as the cost model reads them. It gets any arms that it lacks."""
    if not contexts.constant:
        contexts = costs.read(contexts.features.raw)
    if not costs.needs_arms:
        features = None if model.arms else offered.features
        return contexts, costs.prepare(CandidateSet(offered.tokens, features, offered.names))
    if costs.candidates.tokens != offered.tokens:
        for token in offered.tokens:
            if token not in costs.arms:
                costs.add(Arm(token, None, AutoLearner()))
    own = costs.candidates
    same = own.tokens == offered.tokens
    return contexts, own if same else costs.prepare(CandidateSet(offered.tokens))
