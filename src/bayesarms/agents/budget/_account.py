"""What has been spent under a budget, and what the next decisions may spend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesarms.agents.budget._budget import Budget, by_token
from bayesarms.agents.budget._costs import (
    Units,
    cost_model,
    known_costs,
    learn_costs,
    learned_costs,
)
from bayesarms.agents.budget._price import Price
from bayesarms.core import (
    CHOOSING,
    Arm,
    CandidateSet,
    Contexts,
    Feedback,
    Policy,
    Request,
    Undo,
    declared,
    display,
)
from bayesarms.core.types import Bools, Floats, Floor
from bayesarms.inputs import as_floats
from bayesarms.learners.auto import AutoLearner
from bayesarms.models import Model

LEAST_HORIZON = 100
"""Under an `average`, a debt or a saving is spread over at least this many decisions."""

MOST_DEBT = 0.005
"""While an `average` is overspent by this share, only choices within it are served."""

LEAST_PIECE = 50
"""A batch of at most so many rows is chosen at one price."""

LUMP = 20
"""Under an `average`, a choice that costs this many averages must first be saved up for."""


@dataclass(frozen=True)
class BudgetStatus:
    """How a budget stands. It prints as a sentence.

    Attributes:
        spent: The cost incurred.
        remaining: What is left of a `total`, or has been saved under an `average`, less what open
            decisions are expected to cost. It is negative after overspending.
        price: What a unit of cost is now worth in reward. It is 0 while the budget does not bind.
        decisions: How many decisions have been made.

    >>> print(BudgetStatus(spent=120.0, remaining=280.0, price=31.5, decisions=4500))
    Budget: 120 spent on 4,500 decisions, and 280 left. A unit of cost is priced at 31.5.
    """

    spent: float
    remaining: float
    price: float
    decisions: int

    def __str__(self) -> str:
        numbers = self.spent, abs(self.remaining), self.price
        spent, left, price = map(display.number_as_text, numbers)
        return (
            f"Budget: {spent} spent on {self.decisions:,} decisions, and {left} "
            f"{'over' if self.remaining < 0 else 'left'}. A unit of cost is priced at {price}."
        )


class Account:
    """Its attributes, apart from the cost model, are replaced and never changed."""

    spent = decisions = 0.0

    open_cost = open_slots = 0.0
    """What the choices whose outcomes have not come are expected to cost, and how many they are."""

    decisions_left: float | None = None
    """For a budget with `until`: how many more there should be, which a `DurableAgent` sets."""

    served: list[Request] | None = None
    """While a `DurableAgent` decides: each piece of its request, less what was not affordable."""

    price, priced_at = Price(), -np.inf
    """The price, and the number of decisions when it was found."""

    bias = 0.0
    """How much more a decision has lately cost than it was priced to."""

    def __init__(self, budget: Budget, model: Model) -> None:
        self.budget = budget
        self.recent: Floats = np.zeros((3, 0, 1))
        self.costs = cost_model(model) if budget.learns_costs else None
        self.units: Units = {}

    @property
    def remaining(self) -> float:
        allowed = self.budget.total or (self.budget.average or 0.0) * self.decisions
        return allowed - self.spent - self.open_cost

    @property
    def settles(self) -> bool:
        """Whether some costs are known only once the outcomes come."""
        return self.costs is not None or self.budget.cost_per_outcome is not None

    @property
    def status(self) -> BudgetStatus:
        return BudgetStatus(self.spent, self.remaining, self.price.value, round(self.decisions))

    @property
    def planned(self) -> float:
        """The mean cost of a decision that the budget allows as a whole."""
        budget = self.budget
        if budget.average is not None:
            return budget.average
        return (budget.total or 0) / budget.decisions if budget.decisions else np.inf

    def target(self, rows: int) -> float:
        """What each of the next decisions may cost."""
        if (average := self.budget.average) is not None:
            return average + self.remaining / max(LEAST_HORIZON, rows, self.decisions / 8)
        return np.inf if (left := self._left()) is None else self.remaining / max(left, rows, 1)

    def expected(self, model: Model, contexts: Contexts, offered: CandidateSet) -> Floats:
        """Each candidate's cost, of shape (rows or 1, candidates)."""
        if self.costs is None:
            return known_costs(self.budget, model, contexts, offered)
        return learned_costs(self.costs, self.units, model, contexts, offered)

    def affordable(
        self, costs: Floats, tokens: list[Any], slots: int, floored: bool
    ) -> Bools | None:
        """Which candidates with these expected costs may be served, or None if all may."""
        if (average := self.budget.average) is not None:
            most = max(LUMP * average, self.remaining)
            if not floored and -self.remaining > average * max(MOST_DEBT * self.decisions, LUMP):
                most = average  # some policies hardly heed a price
            if costs.item(costs.argmax()) <= most:
                return None
            # The cheapest that fill a slate are always allowed.
            return np.asarray(costs <= np.maximum(most, np.sort(costs)[:, :slots][:, -1:]))
        known, left = by_token(self.budget.cost, tokens), self.remaining
        if left > slots * known.max() * (1 + 1e-9):
            return None
        free = (costs if self.costs else by_token(self.budget.cost_per_outcome, tokens)) == 0
        return np.atleast_2d((slots * known <= max(left, 0) * (1 + 1e-9)) & (free | (left > 0)))

    def rows_at_once(self, request: Request) -> float:
        """How many of a request's rows to choose before the account is looked at again.

        They must surely fit within a `total`, whichever known costs they incur. And a policy that
        concentrates may answer a price quite unlike the draws that it was fitted to, so the rows
        are few enough for later ones to make up for that.
        """
        budget, few = self.budget, max(LEAST_PIECE, self.decisions // 25)
        if budget.total is None:
            return few
        # Costs that are only expected must not use up a total in the middle of a batch.
        near_end = (self._left() or 0) < 2 * request.contexts.rows
        if budget.cost_per_outcome is not None or (self.settles and near_end):
            few = np.inf
        known = by_token(budget.cost, request.candidates.tokens) * (request.top_k or 1)
        dearest = known[known <= self.remaining * (1 + 1e-9)].max(initial=0)
        return min(max(self.remaining // dearest, 1), few) if dearest else few

    def correct_bias(self, rows: int, expected: float) -> None:
        """Compare what some choices are expected to cost with what they were priced to."""
        if (target := max(self.target(rows), 0)) < np.inf:
            error = (expected / rows - target) * min(rows / LEAST_HORIZON, 0.5)
            most = (self.budget.average or target) / 2
            # With no price, spending less is no error: the best arms are cheap.
            least = -most if self.price.value else min(self.bias, 0)
            self.bias = min(max(self.bias + error, least), most)

    def charge(self, rows: int, slots: int, known: float, expected: float) -> None:
        """Count some decisions, with what they cost at once and are expected to cost in all."""
        self.decisions, self.spent = self.decisions + rows, self.spent + known
        if self.budget.cost is None or self.budget.cost_per_outcome is not None:
            self.open_cost += expected - known
            self.open_slots += slots
        if self.costs:
            self.costs.timeline.tick(rows)

    def settle(self, undo: Undo, model: Model, feedback: Feedback) -> None:
        """Learn and count the costs of some outcomes. Another system's log spent its own budget."""
        undo.call(setattr, self, "__dict__", vars(self).copy())
        if self.costs and feedback.costs is not None:
            self.units = learn_costs(undo, self.costs, self.units, model, feedback)
        if feedback.foreign or not self.settles:
            return
        if self.costs is None:
            rates = by_token(self.budget.cost_per_outcome, feedback.candidates.tokens)
            incurred = rates[feedback.arms] * as_floats(feedback.outcomes)
        else:
            usual = self.open_cost / max(self.open_slots, 1)  # for a cost that was never reported
            given = np.nan if feedback.costs is None else feedback.costs
            incurred = np.where(np.isnan(given), np.full(len(feedback.arms), usual), given)
        self.spent += float(incurred @ feedback.weights)
        outcomes = float(feedback.weights.sum())
        self.decisions += max(outcomes - self.open_slots, 0)  # chosen by some other route
        still_open = max(self.open_slots - outcomes, 0)
        self.open_cost *= still_open / max(self.open_slots, 1)
        self.open_slots = still_open

    def merge(self, undo: Undo, other: "Account") -> None:
        units = other.units | self.units
        # Costs that were learned in other units cannot be added, and only steer the price.
        if self.costs and other.costs and other.units.items() <= units.items():
            self.units = units
            for token in other.costs.arms.keys() - self.costs.arms.keys():
                self.costs.add(Arm(token, None, AutoLearner()))
            self.costs.merge(undo, other.costs)
        for name in ("spent", "decisions", "open_cost", "open_slots"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.priced_at = -np.inf

    def fresh(self, model: Model) -> "Account":
        account = Account(self.budget, model)
        account.costs, account.units = self.costs and self.costs.fresh(), self.units
        return account

    def check(self, model: Model, policy: Policy, floor: Floor) -> None:
        """Refuse a policy, learners or floors that the budget cannot go with."""
        budget, tokens = self.budget, list(model.arms)
        if declared(policy, "needs_counts", *CHOOSING) or not (
            policy.samples_needed or hasattr(policy, "scores")
        ):
            raise ValueError(
                f"{policy!r} does not read the posterior, so it cannot obey a budget. Use one "
                "that does, such as ThompsonUCB()"
            )
        if budget.cost_per_outcome is not None and any(e.outcome_classes for e in model.learners()):
            raise ValueError("cost_per_outcome needs outcomes that are numbers, not classes")
        if not tokens:
            return
        costs = by_token(budget.cost, tokens)
        floors = by_token(dict(floor) if isinstance(floor, Mapping) else floor, tokens)
        if (least := floors @ costs + (1 - floors.sum()) * costs.min()) > self.planned * (1 + 1e-9):
            if floors.any():
                raise cannot_pay(least, self.planned)
            if budget.average is not None:
                raise ValueError(
                    f"The cheapest arm costs {least:g}, above the average of {budget.average:g}"
                )

    def _left(self) -> float | None:
        """For how many more decisions a `total` should last, if it has an end."""
        planned = self.budget.decisions
        return self.decisions_left if planned is None else planned - self.decisions


def cannot_pay(least: float, planned: float) -> ValueError:
    return ValueError(
        f"With min_probability and any random choices of the policy, a decision costs at least "
        f"{least:.3g}, but the budget allows {planned:.3g}. Lower them, or raise the budget"
    )
