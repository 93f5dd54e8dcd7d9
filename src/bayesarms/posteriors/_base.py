"""What every family of posteriors offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.posteriors._designs import Indexed

NO_OFFSETS = (
    "offset needs BayesianGLM, NormalRegressor, NormalInverseGammaRegressor or AutoLearner, "
    "or a subclass that overrides only partial_fit"
)


class Marginals(ABC):
    """The distribution of each arm's mean outcome at each row of context.

    Statistics have shape (arms, rows), or (arms, 1) where the context makes no difference.
    """

    exact_moments = True
    """Whether `mean` and `deviation` have closed forms for every arm."""

    exact_quantiles = True
    """Whether `quantile` has."""

    knows_unit = True
    """Whether the outcomes so far give a scale. If not, the arms' order means more than values."""

    widened = False
    """Whether these were widened for a user to read, so that a summary must rest on them too."""

    def reported(self) -> "Marginals":
        """For a user to read. A policy gets no clipped values, as they would tie."""
        return self

    def shifted(self, offsets: Floats) -> "Marginals":
        """With known numbers, of shape (arms, rows or 1), added before any link."""
        raise TypeError(NO_OFFSETS)

    @abstractmethod
    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        """Draws of shape (arms, rows, size), independent along the last two axes."""

    def mean(self) -> Floats:
        raise NotImplementedError

    def deviation(self) -> Floats:
        raise NotImplementedError

    def quantile(self, level: float | Floats) -> Floats:
        """At one level, or at levels of shape (levels, 1, 1), which adds a leading axis."""
        raise NotImplementedError


class Clipped(Marginals):
    def __init__(self, marginals: Marginals, limits: tuple[float, float]) -> None:
        self.marginals, self.limits, self.knows_unit = marginals, limits, marginals.knows_unit

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        return self.marginals.sample(rng, rows, size).clip(*self.limits)

    def mean(self) -> Floats:
        return self.marginals.mean().clip(*self.limits)

    def deviation(self) -> Floats:
        return self.marginals.deviation()

    def quantile(self, level: float | Floats) -> Floats:
        return self.marginals.quantile(level).clip(*self.limits)


class Posterior(ABC):
    """The posteriors of several arms, each a prior plus evidence, along a leading arm axis."""

    evidence: dict[str, Floats]
    """All that has been learned. It is what is saved, merged, decayed and rolled back."""

    takes_offsets = False
    """Whether `update_with_offsets` applies, and `shifted` to its marginals."""

    passes = 0
    """About how many times `update` reads X, if it can take it as `LazyRows`."""

    units: Any = None
    """The `Units` of a regression whose prior follows the data. It must then have `rescale`."""

    link: Any = None
    """The `Link` of a regression that has one."""

    weights_in_use = 8
    """Roughly how many numbers it has had to learn for each arm."""

    independent = True
    """Whether an arm's posterior owes nothing to the evidence of the others."""

    @property
    def shared(self) -> dict[str, Floats] | None:
        """If arms learn from one another: any state that belongs to none of them, such as a prior.

        It goes wherever some of the evidence does, and reaches `merge` with it. Its arrays must
        be replaced, never changed. Evidence with a `"basis"` here adds only to that with the same.
        """
        return None

    @abstractmethod
    def at(self, X: Matrix, arms: Selection) -> Marginals:
        """These arms' posteriors of the mean outcome, at the rows of X."""

    def as_beta(self) -> Any:
        """The `Beta` that gives all of its marginals at present, if there is one."""
        return None

    def expected(self, arm: int, X: Matrix) -> float | None:
        """The posterior mean at one row, before any link, if there is a quick way to find it."""
        return None

    def means(self, arms: Ints, X: Matrix) -> Floats | None:
        """The mean outcome of row i for the arm arms[i], if there is a quick way and no link."""
        return None

    def outcome_variance(self, mean: Floats) -> Floats | None:
        """The variance that the model gives an outcome with this mean, or None if it is learned."""
        return None

    def weaken_prior(self, dispersion: float) -> None:  # noqa: B027
        """Allow for this many outcomes counting as one, if the prior is made of outcomes."""

    def outcome_sums(self) -> Floats | None:
        """For each arm: the weight of its outcomes, that of those not 0, and their sum of squares.

        It is None unless the posterior treats 0 apart from other outcomes.
        """
        return None

    def at_pairs(self, X: Matrix, arm: int, rows: int) -> Marginals:
        """One regression that serves many arms: X has all the arms of a row, then of the next.

        The arms of a row share one draw of the model.
        """
        raise NotImplementedError

    @abstractmethod
    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        """Learn that arms[i] gave y[i] at X[i], weight[i] > 0 times."""

    def update_with_offsets(
        self, arms: Ints, X: Matrix, y: Floats, weight: Floats, offsets: Floats
    ) -> None:
        """`update`, for a regression to whose prediction offsets[i] was added before any link."""
        self.update(arms, X, y - offsets, weight)

    def update_one(self, undo: Undo, arm: int, X: Matrix, y: float, weight: float) -> None:
        """`checkpoint` and `update` for a single row, which a family may do without arrays."""
        X = X.tocsr() if isinstance(X, Indexed) else X
        self.checkpoint(undo, slice(arm, arm + 1), X)
        self.update(np.array([arm]), X, np.array([y]), np.array([weight]))

    def decay(self, factor: float) -> None:
        for array in self.evidence.values():
            array *= factor

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        """Add evidence, one row for each of these distinct arms."""
        for name, array in self.evidence.items():
            array[arms] += evidence[name]

    def flush(self) -> None:  # noqa: B027
        """Bring `evidence` up to date, if `update_one` has put off some of its work."""

    def checkpoint(self, undo: Undo, arms: Selection, X: Matrix = None) -> None:
        """Keep whatever a change to these arms may touch: an update at X, or else any change."""
        for array in self.evidence.values():
            undo.keep(array, arms)


def estimated_mean(marginals: Marginals, rows: int) -> Floats:
    """The mean, from a few draws where it has no closed form."""
    if marginals.exact_moments:
        return marginals.mean()
    return np.asarray(marginals.sample(np.random.default_rng(0), rows, 64).mean(axis=2))
