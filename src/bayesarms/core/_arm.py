"""An arm: a token, what its outcomes are worth, and the learner of those outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from bayesarms.core._learner import Learner
from bayesarms.core._optional import has_parameter
from bayesarms.core.types import RewardFunction, Token

T = TypeVar("T")


@dataclass(frozen=True, eq=False, init=False)
class Arm(Generic[Token]):
    """One thing that an agent can choose.

    It is frozen. To change a price, remove the arm and add a new one with the same learner.

    Args:
        action_token: Any hashable. `pull` returns it.
        reward_function: Maps draws of the mean outcome, of shape (size, rows), to what they are
            worth, element by element. If it has a parameter named `X`, it also gets the contexts.
        learner: Learns this arm's outcomes, and stays a live view of them. By default the agent
            gives it an `AutoLearner`. The arms of a `SharedModelAgent` have none.

    Raises:
        TypeError: If the token is not hashable, the function not callable, or the learner lacks
            `sample` or `partial_fit`.

    >>> from bayesarms import BetaBernoulli
    >>> Arm("A", learner=BetaBernoulli(alpha=2.0))
    Arm('A', learner=BetaBernoulli(alpha=2.0))
    """

    action_token: Token
    reward_function: RewardFunction | None = None
    learner: Any = None  # it keeps the methods of its own class, such as `predict`

    reads_contexts = False
    """Whether the reward function has a parameter named `X`."""

    def __init__(
        self,
        action_token: Token,
        reward_function: RewardFunction | None = None,
        learner: Learner | None = None,
    ) -> None:
        object.__setattr__(self, "action_token", action_token)
        object.__setattr__(self, "reward_function", reward_function)
        object.__setattr__(self, "learner", learner)
        self.__post_init__()

    def __post_init__(self) -> None:
        try:
            hash(self.action_token)
        except TypeError:
            raise TypeError(f"action_token must be hashable, got {self.action_token!r}") from None
        if (function := self.reward_function) is not None:
            if not callable(function):
                raise TypeError(
                    f"reward_function must be callable, got {function!r}. "
                    "Pass a learner by name: Arm(token, learner=...)"
                )
            object.__setattr__(self, "reads_contexts", has_parameter(function, "X"))
        if self.learner is not None:
            check_learner(self.learner)

    def __repr__(self) -> str:
        parts = [repr(self.action_token)]
        if (function := self.reward_function) is not None:
            parts.append(f"reward_function={getattr(function, '__name__', function)}")
        if self.learner is not None:
            parts.append(f"learner={self.learner!r}")
        return f"Arm({', '.join(parts)})"


def bare_arm(token: Token) -> Arm[Token]:
    """`Arm(token)` for a token that has been checked, in a tenth of the time."""
    arm: Arm[Token] = object.__new__(Arm)
    arm.__dict__["action_token"] = token
    return arm


def check_learner(learner: object) -> None:
    for method in ("sample", "partial_fit"):
        if isinstance(learner, type) or not callable(getattr(learner, method, None)):
            raise TypeError(f"learner must be an object with a {method} method: {learner!r}")


def wrapped_learner(arm: Arm[Any], wrap: Callable[[Any], T]) -> T:
    """`wrap(arm.learner)`, made once. It stays with the arm in every agent, copy and pickle."""
    if "_wrapped" not in vars(arm):
        vars(arm)["_wrapped"] = wrap(arm.learner)
    wrapped: T = vars(arm)["_wrapped"]
    return wrapped
