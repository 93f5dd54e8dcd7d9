"""A problem whose choices are slates, and the player of one."""

from typing import Any, Literal

import numpy as np

from bayesarms.agents import BaseAgent
from bayesarms.core import checks
from bayesarms.core.types import Floats, Ints, Numbers
from bayesarms.inputs import as_array, in_range, labels
from bayesarms.simulation._bandits import BernoulliBandit
from bayesarms.simulation._players import Single


class SlateBandit(BernoulliBandit):
    """Items that are shown in slates, and clicked at their rates if they are seen.

    Regret is the expected clicks lost against the best slate. A click pays 1, so the arms must
    have no reward functions.

    Args:
        rates: Each item's probability of a click once it is seen, of shape (arms,) or
            (runs, arms), or by token.
        positions: Each slot's chance of being seen; or `"cascade"`, for users who read from the
            top and stop at their first click.
        top_k: How many slots there are. A cascade needs it.
        requests: How many slates are chosen in a step. The agent learns them together.

    Raises:
        ValueError: If a rate or a chance is not from 0 to 1, or there are more slots than items.

    >>> bandit = SlateBandit([0.0, 1.0, 1.0], "cascade", top_k=3)
    >>> bandit.outcomes(np.array([[0.0, 1.0, 1.0]]), np.random.default_rng())
    array([[0., 1., 0.]])
    """

    def __init__(
        self,
        rates: Numbers,
        positions: Numbers | Literal["cascade"],
        *,
        top_k: int | None = None,
        requests: int = 1,
    ) -> None:
        super().__init__(rates)
        self._cascade = isinstance(positions, str) and positions == "cascade"
        if (record := labels.read_record(positions)) and not labels.is_default(record[0]):
            raise ValueError(f"positions has the labels {record[0]!r:.80}: pass a list, top first")
        if self._cascade:
            self._chances: Floats = np.ones(checks.integer("top_k", top_k))
        elif as_array(positions).ndim == 1:
            self._chances = in_range("positions", as_array(positions), 0, 1).copy()
        else:
            raise ValueError(f"positions must be 'cascade' or a list of chances, got {positions!r}")
        slots, items = len(self._chances), len(self._means.T)
        if top_k not in (None, slots):
            raise ValueError(f"top_k is {top_k!r}, but positions has {slots} slots")
        if not 1 <= slots <= items:
            raise ValueError(f"A slate must have from 1 to {items} slots, got {slots}")
        self._requests = checks.integer("requests", requests)

    def outcomes(self, means: Floats, rng: np.random.Generator) -> Floats:
        """Draw the clicks on some slates.

        Args:
            means: The rates of their items, of shape (slates, slots).
            rng: The random stream of the outcomes.

        Returns:
            1 or 0 for each slot.
        """
        clicks = rng.random(means.shape) < means * self._chances
        return (clicks & (clicks.cumsum(axis=1) == 1) if self._cascade else clicks).astype(float)

    def _regret(self, rates: Floats, slates: Ints) -> float:
        """The expected clicks that these slates lose, among items with these rates."""
        best, shown = np.sort(rates)[-len(self._chances) :], rates[slates]
        if self._cascade:
            return float(((1 - shown).prod(axis=1) - (1 - best).prod()).clip(0).sum())
        return float((best @ np.sort(self._chances) - shown @ self._chances).clip(0).sum())


class Slates(Single):
    """One run of any agent, which chooses a batch of slates in each step."""

    def __init__(
        self, bandit: SlateBandit, agent: BaseAgent[Any], runs: int, rng: np.random.Generator
    ) -> None:
        super().__init__(agent, runs, rng)
        self.requests, self.top_k = bandit._requests, len(bandit._chances)

    def choose(self, X: Any) -> tuple[Ints, Any]:
        X = np.ones((self.requests, 1)) if self.engine.contextual else self.requests
        self.agent.pull(X, top_k=self.top_k)
        latest = self.engine.thread.latest
        assert latest is not None
        return latest.slates, (latest, X)
