"""The base class of policies that rank arms by a score."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from bayesarms.core import Arm, HasParameters, checks, count_draws
from bayesarms.core.types import Floats, Numbers, Token
from bayesarms.models import ArmView, view_of
from bayesarms.policies._ranking import top


class ScoringPolicy(HasParameters, ABC):
    """A policy that scores the arms. The highest scores win, and ties break at random.

    Subclass it and write `scores`. It may have any optional member of `Policy`.

    Attributes:
        samples_needed: How many posterior draws `scores` gets for each arm and row.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> class Optimistic(ScoringPolicy):
    ...     def scores(self, samples, arms, rng):
    ...         return np.maximum(samples[:, :, 0], arms.means)
    >>> arms = [Arm("A", learner=BetaBernoulli(1, 99)), Arm("B", learner=BetaBernoulli(99, 1))]
    >>> Agent(arms, Optimistic()).pull(top_k=2)
    [['B', 'A']]
    """

    samples_needed: int = 1

    @abstractmethod
    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        """Score every arm in every row.

        Args:
            samples: Posterior draws after reward functions, of shape (arms, rows, draws).
            arms: The available arms, with their means, deviations and counts.
            rng: The agent's random stream. Use no other.

        Returns:
            An array of shape (arms, rows). Infinities are allowed, and NaN is not.
        """

    @overload
    def select(
        self,
        samples: Numbers,
        arms: Sequence[Arm[Token]],
        rng: np.random.Generator,
        top_k: None = None,
    ) -> list[Arm[Token]]: ...
    @overload
    def select(
        self, samples: Numbers, arms: Sequence[Arm[Token]], rng: np.random.Generator, top_k: int
    ) -> list[list[Arm[Token]]]: ...
    def select(
        self,
        samples: Numbers,
        arms: Sequence[Arm[Token]],
        rng: np.random.Generator,
        top_k: int | None = None,
    ) -> list[Any]:
        """Choose the arms with the highest scores.

        Args:
            samples: Draws of shape (arms, rows, draws). If they are not the agent's own, they
                stand for the posterior, and means and deviations are taken from them.
            arms: The arms, as an `ArmView`. A list will do if there is at least one draw.
            rng: The random stream.
            top_k: The length of each slate, if slates are wanted.

        Returns:
            One `Arm` per row of `samples`, or with `top_k` one ranked list of them per row.

        Raises:
            ValueError: If the samples or the scores have the wrong shape, or hold NaN.
        """
        draws, view = view_of(samples, arms)
        if not draws.shape[2] and (size := count_draws(self, view)):  # the caller drew none
            draws = view.draw(size)
        slots = 1 if top_k is None else min(checks.integer("top_k", top_k), len(draws))
        scores = np.asarray(self.scores(draws, view, rng), dtype=float)
        if scores.shape != draws.shape[:2]:
            raise ValueError(
                f"{type(self).__name__}.scores must return shape (arms, rows) = "
                f"{draws.shape[:2]}, got {scores.shape}"
            )
        slates = top(scores, slots, rng)
        chosen: list[Any] = view.take(slates[:, 0] if top_k is None else slates)
        return chosen
