"""What a policy is."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bayesarms.core import checks
from bayesarms.core._optional import declared_method
from bayesarms.core.types import Floats

CHOOSING = ("select", "scores")
"""The methods that a policy's optional members describe."""


@runtime_checkable
class Policy(Protocol):
    """All that an agent needs of a policy. It takes no base class.

    `select` must keep no state: an agent may call it several times for one pull, and `decide`
    runs it on many draws to find the probability of each choice.

    Each optional member below adds a feature or saves time. A subclass that overrides `select` or
    `scores` inherits only `importance_weights`, since the others may no longer be true. To keep
    one, declare it again: `probabilities = EXP3A.probabilities`.

    | Optional member | What it is, and what it gives |
    |---|---|
    | `probabilities(samples, arms, slot)` | Each arm's exact probability of filling that slot, of shape (arms, rows), or None if unknown. Saves the many runs |
    | `importance_weights(probabilities)` | How many times each outcome counts, given the probability of its choice |
    | `draws_needed(arms)` | How many draws it will read of these arms, if fewer than `samples_needed` |
    | `exploration(arms)` | The share of rows that it serves uniformly at random, which counts toward `min_probability` |
    | `anonymous` | True if it reads only the arrays, never an arm's token or learner. Rows with different arms can then share a call |
    | `needs_counts` | True if it cannot do without each arm's `counts` and `averages`. It is then refused for candidates that are not arms, whose counts stay 0 |
    | `concentrates` | True if it may give a whole batch to one arm. With periods, the leader then keeps a third, for the others to be compared with |

    >>> class First:
    ...     samples_needed = 0
    ...     def select(self, samples, arms, rng, top_k=None):
    ...         return [arms[0] if top_k is None else arms[:top_k]] * samples.shape[1]
    >>> isinstance(First(), Policy)
    True
    """  # noqa: E501

    @property
    def samples_needed(self) -> int:
        """How many posterior draws `select` wants for each arm and row. It may be 0."""

    def select(
        self, samples: Floats, arms: Any, rng: np.random.Generator, top_k: Any = None, /
    ) -> Sequence[Any]:
        """Choose for each row.

        Args:
            samples: Posterior draws after reward functions, of shape (arms, rows, draws).
            arms: An `ArmView` of the available arms.
            rng: The agent's random stream. Use no other.
            top_k: None, or the length of each slate, which is at most the number of arms.

        Returns:
            One `Arm` per row of `samples`, or with `top_k` one ranked list of them per row.
        """


def count_draws(policy: Policy, arms: Sequence[Any]) -> int:
    """How many draws a policy will read of these arms."""
    if not hasattr(policy, "draws_needed"):
        return policy.samples_needed
    fewer = declared_method(policy, "draws_needed", *CHOOSING)
    return checks.integer("draws_needed", fewer(arms), least=0) if fewer else policy.samples_needed


def check_policy(policy: Any) -> None:
    if isinstance(policy, type) or not callable(getattr(policy, "select", None)):
        raise TypeError(f"policy must be an object with a select method, got {policy!r}")
    checks.integer("policy.samples_needed", getattr(policy, "samples_needed", None), least=0)
    if callable(getattr(policy, "update", None)):
        raise TypeError(
            f"{type(policy).__name__} has an update method, which an agent would never call. To "
            "weight outcomes by the probability of their choice, give it importance_weights("
            "probabilities). For anything else, rename the method and call it beside agent.update"
        )
