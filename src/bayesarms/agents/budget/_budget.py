"""What a user says of a budget."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from itertools import repeat
from typing import Any

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.inputs import labels


class BudgetSpent(RuntimeError):
    """A `total` is used up, and no free arm is available. Nothing was chosen.

    >>> from bayesarms import Agent, Budget
    >>> agent = Agent(["coupon"], budget=Budget(total=1, cost=1))
    >>> agent.pull(), agent.budget_.remaining
    (['coupon'], 0.0)
    """


@dataclass(frozen=True, repr=False)
class Budget:
    """A limit on what an agent's choices may cost, which it spends where that earns most.

    With neither `cost` nor `cost_per_outcome`, costs are reported to `update` or `reward` as
    `cost=`, and are learned like outcomes, by context too.

    Args:
        average: A ceiling on the mean cost of a decision, over all decisions.
        total: Or else the most to spend in all. After that, only free arms are served.
        decisions: How many decisions a `total` should last for.
        until: Or else, in a `DurableAgent`, when it should run out.
        cost: What it costs to choose an arm: one number, or a dict by token in which an arm that
            is left out is free.
        cost_per_outcome: What each unit of an arm's outcome costs, such as a sale. Likewise.

    Raises:
        ValueError: If there is not just one of `average` and `total`, or a number is negative.

    >>> Budget(average=0.1, cost={"new": 1})
    Budget(average=0.1, cost={'new': 1.0})
    """

    _: KW_ONLY
    average: float | None = None
    total: float | None = None
    decisions: int | None = None
    until: datetime | None = None
    cost: Any = None
    cost_per_outcome: Any = None

    def __post_init__(self) -> None:
        if (self.average is None) == (self.total is None):
            raise ValueError("A Budget needs either average= or total=")
        if (self.decisions is not None) + (self.until is not None) > (self.total is not None):
            raise ValueError("Only a total has an end, which is either decisions= or until=")
        if not isinstance(self.until, datetime | None):
            raise TypeError(f"until must be a datetime, got {self.until!r}")
        readers: dict[str, Any] = {"average": _amount, "total": _amount}
        readers |= {"decisions": checks.integer, "cost": _costs, "cost_per_outcome": _costs}
        for name, read in readers.items():
            object.__setattr__(self, name, checks.optional(read)(name, getattr(self, name)))

    @property
    def learns_costs(self) -> bool:
        """Whether costs are reported, rather than known."""
        return self.cost is None and self.cost_per_outcome is None

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"Budget({', '.join(given)})"


def by_token(costs: Any, tokens: list[Any]) -> Floats:
    """A budget's `cost` or `cost_per_outcome` for each of these tokens."""
    if isinstance(costs, dict):
        return np.fromiter(map(costs.get, tokens, repeat(0.0)), float, len(tokens))
    return np.full(len(tokens), costs or 0.0)


def _amount(name: str, value: Any) -> float:
    return checks.number(name, value, 0)


def _costs(name: str, value: Any) -> float | dict[Any, float]:
    if (record := labels.read_record(value)) is None:
        return _amount(name, value)
    return {token: _amount(f"{name}[{token!r}]", cost) for token, cost in zip(*record, strict=True)}
