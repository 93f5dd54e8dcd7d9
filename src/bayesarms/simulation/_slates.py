"""A problem whose choices are slates."""

from typing import Literal

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats, Ints, Numbers
from bayesarms.inputs import as_array, in_range, labels
from bayesarms.simulation._bandits import BernoulliBandit


class SlateBandit(BernoulliBandit):
    """Items that are shown in slates, and clicked at their rates if they are seen.

    Regret is the expected reward lost against the best slate.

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

    def _regret(self, rates: Floats, worth: Floats, slates: Ints) -> float:
        """The expected reward that these slates lose. `worth` is each item's, once it is seen."""
        if not self._cascade:
            best = np.sort(worth)[-len(self._chances) :] @ np.sort(self._chances)
            return float((best - worth[slates] @ self._chances).clip(0).sum())
        reached = np.cumprod(np.insert(1 - rates[slates[:, :-1]], 0, 1, axis=1), axis=1)
        # In the best slate, items stand in the order of what a click on them is worth. So take them
        # from the least, each time finding the best slate of every length among those so far.
        bests = np.zeros(len(self._chances) + 1)
        for item in np.argsort(worth / np.maximum(rates, 1e-300)):
            bests[1:] = np.maximum(bests[1:], worth[item] + (1 - rates[item]) * bests[:-1])
        return float((bests[-1] - (reached * worth[slates]).sum(axis=1)).clip(0).sum())
