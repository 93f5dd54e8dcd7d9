"""What a learner is."""

from typing import Any, Protocol, runtime_checkable

from bayesarms.core.types import Numbers


@runtime_checkable
class Learner(Protocol):
    """All that an arm needs of a learner. It takes no base class.

    Each optional member below adds a feature. A subclass that overrides `sample` does not
    inherit those that describe it, such as `moments` and `merge`, since they may no longer be
    true. To keep one, declare it again: `moments = BetaBernoulli.moments`.

    | Optional member | What it is, and what it gives |
    |---|---|
    | `decay(decay_rate=...)` | Scales the evidence; 0 leaves the prior. For `decay` and `fresh` |
    | `merge(other)` | Adds the evidence of another learner of its class. For `merge` |
    | `get_state()`, `set_state(state)` | All that it has learned, as plain data. For saving |
    | `moments(X)` | The posterior means and deviations, each (rows,), in place of estimates |
    | `quantiles(X, level)` | The posterior quantiles, of shape (rows,), likewise |
    | `independent_rows` | True if `sample` draws each row apart, so one call can serve a batch |
    | `accepts_frames` | True to get X as the user gave it, rather than as numbers |
    | `outcome_range` | The least and greatest outcome. Others are refused before it sees them |
    | `outcome_classes` | Its outcomes, if they are labels. Draws then have a last axis of classes |
    | `random_state` | Is set to the agent's generator during `sample`, so one seed covers both |

    >>> import numpy as np
    >>> class Mean:
    ...     count = total = 0.0
    ...     def partial_fit(self, X, y, sample_weight):
    ...         self.count += sample_weight.sum()
    ...         self.total += sample_weight @ y
    ...     def sample(self, X, size=1):
    ...         rng, precision = np.random.default_rng(), 1 + self.count
    ...         return rng.normal(self.total / precision, precision**-0.5, (size, len(X)))
    >>> isinstance(Mean(), Learner)
    True
    """

    def partial_fit(self, X: Any, y: Any, /, sample_weight: Any) -> object:
        """Learn some rows. To refuse them, raise before changing anything.

        Args:
            X: Checked features, of shape (rows, features). Under an `Agent`, a column of ones.
            y: The outcomes, of shape (rows,).
            sample_weight: How many times each was seen, of shape (rows,). All are positive.

        Returns:
            Anything; it is not used.
        """

    def sample(self, X: Any, /, size: int) -> Numbers:
        """Draw from the posterior of the mean outcome, not of single outcomes.

        Args:
            X: Checked features, of shape (rows, features).
            size: How many draws.

        Returns:
            Finite numbers, of shape (size, rows).
        """
