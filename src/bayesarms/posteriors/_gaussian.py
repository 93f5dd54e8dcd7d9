"""What the full and the diagonal posteriors of regression weights share."""

from abc import abstractmethod
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgeqrf, dpotrf

from bayesarms.core import Undo, group_rows
from bayesarms.core.types import ALL, Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Marginals, Posterior
from bayesarms.posteriors._designs import Explicit, Indexed, LinearMap, WithIntercept, touched
from bayesarms.posteriors._glm import LeastSquares, pseudo_observations
from bayesarms.posteriors._lazy import LazyRows
from bayesarms.posteriors._links import Link
from bayesarms.posteriors._predictor import Predictor
from bayesarms.posteriors._units import FIRST_ROWS, Units

MOST_RANK = 256
"""Up to this rank, many draws for one row use a low-rank factor of the predictions' covariance."""

MOST_ARMS = 2_000
"""Up to this many arms, one row's variances come from that low-rank factor too."""


class GaussianPrior(NamedTuple):
    """Weights ~ N(mean, sigma^2 / precision) and outcomes ~ N(x.weights, sigma^2 / beta)."""

    mean: Floats  # (arms, weights)
    precision: Floats  # (arms, weights)
    beta: Floats  # (arms,)
    noise: Floats | None  # (arms, 2): sigma^2 ~ InverseGamma(a, b). None: sigma is 1.


class Gaussian(Posterior):
    """Normal posteriors of the weights of a regression. An intercept is the first weight.

    With a link, outcomes are first turned into weighted normal pseudo-observations, so that
    evidence has the same form for every regression.
    """

    takes_offsets = True

    sizes_features = False
    """Whether features in any unit get a prior to suit. Wide sparse ones are taken as they are."""

    up_to_date = False

    given_prior = True
    """Whether the user gave any of the prior. If not, it may have `units`."""

    def __init__(self, prior: GaussianPrior, intercept: bool, link: Link | None) -> None:
        self.prior, self.intercept, self.link = prior, intercept, link

    @property
    def shared(self) -> dict[str, Floats] | None:
        if not (self.units and self.units.seen):
            return None
        return {"sizes": self.units.sizes, "units": np.array(self.units[1:])}

    def new_units(self) -> Units:
        return Units(np.zeros((2, self.prior.mean.shape[1] if self.sizes_features else 0)))

    def rescale(self, undo: Undo, X: Matrix, y: Floats, weight: Floats) -> bool:
        """Take the sizes of rows about to be learned. Says whether it refitted the prior."""
        undo.append((self._use, self.units))
        early = self.units.seen < FIRST_ROWS and self.sizes_features
        X = X.tocsr() if early and isinstance(X, Indexed) else X
        X = self._with_intercept(X[:1000]) if early else None
        self.units = self.units.plus(X, y, weight)
        if due := self.units.is_due:
            self.refit()
        return bool(due)

    def refit(self) -> None:
        self._use(self.units.fitted(*self._residuals()))

    def adopt_units(self, evidence: dict[str, Floats]) -> None:
        """Take the units that come with some evidence, if they rest on more data."""
        if self.given_prior:
            return
        if "units" not in evidence:  # it was learned alone, and keeps the prior that it had
            self.units = self.units if self.units and self.units.seen else None
        elif self.units is None or evidence["units"][0] > self.units.seen:
            self._use(self._units_of(evidence))

    def pool_units(self, undo: Undo, mine: Units, evidence: dict[str, Floats]) -> None:
        """Fit the prior to the outcomes behind `mine` and those of evidence just merged."""
        undo.append((self._use, mine))
        theirs = self._units_of(evidence)
        sizes = mine.sizes + theirs.sizes * (mine.seen < FIRST_ROWS)
        self.units = mine.pooled(sizes, theirs.seen, theirs.mean, theirs.squares)
        self.refit()
        self.refit()  # the residuals depend on the prior, so the first fit is only a start

    def _units_of(self, evidence: dict[str, Floats]) -> Units:
        sizes = self.new_units().sizes
        sizes[:, : evidence["sizes"].shape[1]] = evidence["sizes"]
        return Units(sizes, *evidence["units"].tolist())

    def _use(self, units: Units) -> None:
        self.units, (mean, _, beta, noise) = units, self.prior
        precision = units.precision(self.link is not None)
        if noise is not None:  # the weights' precision is in units of the noise's
            precision = precision * units.noise
            noise = np.broadcast_to([1, units.noise], noise.shape)
        elif self.link is None:
            beta = np.full_like(beta, 1 / units.noise)
        self.prior = GaussianPrior(mean, np.broadcast_to(precision, mean.shape), beta, noise)
        self.up_to_date = False

    def _residuals(self) -> tuple[float, float]:
        """The residual sum of squares and the weight of the outcomes, if it keeps them."""
        return 0.0, 0.0

    def at(self, X: Matrix, arms: Selection) -> Predictor:
        location, variance = self._predict(self._with_intercept(X), arms)
        return Predictor(location, np.sqrt(variance), self.noise(arms), self.link)

    def at_pairs(self, X: Matrix, arm: int, rows: int) -> Marginals:
        return self.jointly(Explicit(*touched(X), rows), arm)

    def jointly(self, design: LinearMap, arm: int) -> Marginals:
        """Several predictions for each row, which all come from one draw of this arm's weights."""
        return Joint(self, WithIntercept(design) if self.intercept else design, arm)

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        self.update_with_offsets(arms, X, y, weight, np.zeros(len(y)))

    def update_with_offsets(
        self, arms: Ints, X: Matrix, y: Floats, weight: Floats, offsets: Floats
    ) -> None:
        whole = self._with_intercept(X), y, weight, offsets
        for arm, rows in group_rows(arms):
            X, y, weight, offsets = whole if len(rows) == len(arms) else (a[rows] for a in whole)
            if self.link is not None:
                problem = self._least_squares(arm, X)
                y, weight = pseudo_observations(self.link, problem, y, weight, offsets)
            self._add_rows(arm, X, y - offsets, weight)

    def noise(self, arms: Selection = ALL) -> tuple[Floats, Floats] | None:
        """The posterior (a, b) of sigma^2 as columns, where it is unknown."""
        return None

    def expected(self, arm: int, X: Matrix) -> float:
        if type(X) is np.ndarray and not self.intercept:
            return float(X[0].dot(self.weights(arm, ALL)))
        columns, (x,) = touched(X)
        if self.intercept:
            columns, x = np.append(0, columns + 1), np.append(1.0, x)
        return float(x.dot(self.weights(arm, columns)))

    def outcome_variance(self, mean: Floats) -> Floats | None:
        if self.link is not None:
            return np.asarray(self.link.variance(mean))
        return (
            None
            if self.prior.noise is not None or self.units
            else 0 * mean + 1 / self.prior.beta.min()
        )

    def _with_intercept(self, X: Matrix) -> Matrix:
        if not self.intercept:
            return X
        if isinstance(X, LazyRows):
            return X.then(self._with_intercept, added=1)
        ones = np.ones((X.shape[0], 1))
        return (
            sparse.hstack([ones, X], format="csr") if sparse.issparse(X) else np.hstack([ones, X])
        )

    @abstractmethod
    def weights(self, arm: int, columns: Ints | slice) -> Floats:
        """The posterior mean of these weights."""

    @abstractmethod
    def covariance(self, arm: int) -> Matrix:
        """The posterior covariance of the weights, in units of sigma^2."""

    @abstractmethod
    def weight_errors(
        self, arm: int, columns: Ints, rng: np.random.Generator, count: int
    ) -> Floats:
        """Centred draws of these weights, of shape (columns, count)."""

    @abstractmethod
    def whitened(self, arm: int, columns: Ints, rows: Floats) -> Floats:
        """W with a column for each row over these weights, where W'W is the rows' covariance."""

    @abstractmethod
    def design_variance(self, arm: int, design: LinearMap) -> Floats:
        """The variance of a design's predictions."""

    @abstractmethod
    def _predict(self, X: Matrix, arms: Selection) -> tuple[Floats, Floats]:
        """The mean and variance of x.weights, each of shape (arms, rows)."""

    @abstractmethod
    def _least_squares(self, arm: int, X: Matrix) -> LeastSquares:
        """The least-squares problem of these rows under the arm's current posterior."""

    @abstractmethod
    def _add_rows(self, arm: int, X: Matrix, y: Floats, weight: Floats) -> None:
        """Add normal observations to the arm's evidence."""


class Joint(Marginals):
    """Predictions that share one draw of the weights within a row."""

    def __init__(self, posterior: Gaussian, design: LinearMap, arm: int) -> None:
        self.posterior, self.design, self.arm = posterior, design, arm
        self.location = design.apply(posterior.weights(arm, design.columns)[None, :, None])[:, :, 0]
        self.noise = posterior.noise(slice(arm, arm + 1))
        self._predictor: Predictor | None = None
        self._known_factors: tuple[Floats, Floats] | None = None
        self._root: Floats | None = None

    def shifted(self, offsets: Floats) -> "Joint":
        twin = copy(self)
        twin.location, twin._predictor = self.location + offsets, None
        return twin

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        posterior = self.posterior
        if size > 1 and (factors := self._factors(min(size, MOST_RANK))):
            if self._root is None:
                self._root = factors[0] @ _cholesky_of_gram(factors[1])
            normals = rng.standard_normal((self._root.shape[1], size))
            errors: Floats = (self._root @ normals)[:, None]
        else:
            weights = posterior.weight_errors(self.arm, self.design.columns, rng, rows * size)
            errors = self.design.apply(weights.reshape(len(weights), rows, size).transpose(1, 0, 2))
        if self.noise is not None:
            a, b = (value.item() for value in self.noise)
            precision = rng.standard_gamma(a, (rows, size)) + 1e-100  # a small shape can draw 0
            errors *= np.sqrt(b / precision)
        errors += self.location[:, :, None]
        return errors if posterior.link is None else posterior.link.mean_of_draws(errors)

    def mean(self) -> Floats:
        return self.location if self.posterior.link is None else self._marginal().mean()

    def deviation(self) -> Floats:
        return self._marginal().deviation()

    def quantile(self, level: float | Floats) -> Floats:
        return self._marginal().quantile(level)

    def _marginal(self) -> Predictor:
        if self._predictor is None:
            posterior = self.posterior
            if len(self.location) <= MOST_ARMS and (factors := self._factors(MOST_RANK // 4)):
                # Not from `_root`, whose rounding would give equal arms different variances.
                variance = np.square(factors[1] @ factors[0].T).sum(axis=0)[:, None]
            else:
                variance = posterior.design_variance(self.arm, self.design)
            scale = np.sqrt(variance)
            self._predictor = Predictor(self.location, scale, self.noise, posterior.link)
        return self._predictor

    def _factors(self, most: int) -> tuple[Floats, Floats] | None:
        """L and W such that one row's predictions have covariance LW'WL', if its rank <= `most`."""
        if self._known_factors is None and (factors := self.design.factors(most)):
            white = self.posterior.whitened(self.arm, self.design.columns, factors[1])
            self._known_factors = factors[0], white
        factors = self._known_factors
        return factors if factors and factors[0].shape[1] <= most else None


def _cholesky_of_gram(white: Floats) -> Floats:
    """The Cholesky factor of W'W. If W'W is ill-conditioned, it comes from W's QR instead."""
    root, failed = dpotrf(gram := white.T @ white, lower=True)
    if not failed and (root.diagonal() ** 2 > 1e-6 * gram.diagonal()).all():
        return np.asarray(root)
    triangle = np.triu(dgeqrf(white)[0][: white.shape[1]])
    # The signs of its rows depend on the posterior's history; the draws for a seed must not.
    return np.asarray(triangle.T * np.copysign(1, triangle.diagonal()))
