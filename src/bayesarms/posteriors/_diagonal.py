"""Regression posteriors that keep no correlation between weights, for wide sparse features.

An update finds the exact posterior mean of the weights that it touches, and keeps the diagonal
of the exact posterior precision. Evidence is what that adds to each weight's precision and to
its precision times mean, in units of the noise precision.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from bayesarms.core import Undo
from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.posteriors._designs import LinearMap, touched, used_columns
from bayesarms.posteriors._gaussian import Gaussian, GaussianPrior
from bayesarms.posteriors._glm import LeastSquares, match_moments
from bayesarms.posteriors._lazy import LazyRows, blocks
from bayesarms.posteriors._links import Link
from bayesarms.posteriors._triangles import least_squares

NARROW = 128
"""Up to this many weights, an update reads its rows a block at a time, and not all at once."""

NEWTON_TOLERANCE = 1e-4
"""The relative residual allowed in one Newton step of a GLM's fit. The next step corrects it."""


class DiagonalCovariance(Gaussian):
    def __init__(self, prior: GaussianPrior, intercept: bool, link: Link | None) -> None:
        super().__init__(prior, intercept, link)
        self.squares, self.products = np.zeros(prior.mean.shape), np.zeros(prior.mean.shape)
        self.evidence = {"squares": self.squares, "products": self.products}
        if prior.mean.shape[1] <= NARROW:
            self.passes = 2 if link is None else 15

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        """Evidence with fewer weights than this posterior is about the first weights."""
        self.adopt_units(evidence)
        for name, array in self.evidence.items():
            array[arms, : evidence[name].shape[1]] += evidence[name]

    @property
    def weights_in_use(self) -> int:  # type: ignore[override]
        return 1 + int(np.count_nonzero(self.squares)) // len(self.squares)

    def checkpoint(self, undo: Undo, arms: Selection, X: Matrix = None) -> None:
        index: Any = arms
        if sparse.issparse(X):
            columns = used_columns(X)
            index = _cells(arms, np.append(0, columns + 1) if self.intercept else columns)
        for array in self.evidence.values():
            undo.keep(array, index)

    def update_one(self, undo: Undo, arm: int, X: Matrix, y: float, weight: float) -> None:
        columns, (x,) = touched(X)
        if self.intercept:
            columns, x = np.append(0, columns + 1), np.append(1.0, x)
        mean, variance = self._moments(arm, columns)
        location, spread = float(x.dot(mean)), float(x.dot(variance * x))
        if self.link is not None:
            y, weight = match_moments(self.link, location, spread, y, weight)
        gain = (y - location) / (1 / (weight * self.prior.beta.item(arm)) + spread)
        undo.keep(self.squares[arm], columns)
        undo.keep(self.products[arm], columns)
        self._store(arm, columns, mean + gain * variance * x, weight * x * x)

    def weights(self, arm: int, columns: Ints | slice) -> Floats:
        return self._moments(arm, columns)[0]

    def covariance(self, arm: int) -> Matrix:
        return sparse.diags_array(self._moments(arm, slice(None))[1], format="csr")

    def weight_errors(
        self, arm: int, columns: Ints, rng: np.random.Generator, count: int
    ) -> Floats:
        deviation = np.sqrt(self._moments(arm, columns)[1])
        return deviation[:, None] * rng.standard_normal((len(columns), count))

    def whitened(self, arm: int, columns: Ints, rows: Floats) -> Floats:
        return np.asarray((rows * np.sqrt(self._moments(arm, columns)[1])).T)

    def design_variance(self, arm: int, design: LinearMap) -> Floats:
        variance = self._moments(arm, design.columns)[1]
        return design.squared().apply(variance[None, :, None])[:, :, 0]

    def _moments(self, arms: int | Selection, columns: Selection) -> tuple[Floats, Floats]:
        prior = self.prior
        beta = prior.beta.item(arms) if isinstance(arms, int) else prior.beta[arms, None]
        precision = _entries(prior.precision, arms, columns)
        variance = 1 / (precision + beta * _entries(self.squares, arms, columns))
        shift = precision * _entries(prior.mean, arms, columns)
        return (shift + beta * _entries(self.products, arms, columns)) * variance, variance

    def _predict(self, X: Matrix, arms: Selection) -> tuple[Floats, Floats]:
        columns, X = touched(X)
        mean, variance = self._moments(arms, columns)
        return (X @ mean.T).T, (X**2 @ variance.T).T

    def _least_squares(self, arm: int, X: Matrix) -> LeastSquares:
        columns, X = touched(X)
        mean, variance = self._moments(arm, columns)
        return LeastSquares(
            X,
            mean,
            first_variance=lambda: float((X[:1] ** 2 @ variance)[0]),
            distance=lambda w: float(np.sum((w - mean) ** 2 / variance)),
            solve=lambda y, weight, start: _ridge(
                X, y, weight, mean, variance, start, NEWTON_TOLERANCE
            ),
        )

    def _add_rows(self, arm: int, X: Matrix, y: Floats, weight: Floats) -> None:
        columns, X = touched(X)
        mean, variance = self._moments(arm, columns)
        mean = _ridge(X, y, self.prior.beta[arm] * weight, mean, variance, mean, 0)
        self._store(arm, columns, mean, _squares(X, weight))

    def _store(self, arm: int, columns: Ints, mean: Floats, squares: Floats) -> None:
        """Add to these weights' squares, and set their products to give them this mean."""
        prior = self.prior
        self.squares[arm][columns] = squares = self.squares[arm][columns] + squares
        precision = _entries(prior.precision, arm, columns) / prior.beta.item(arm)
        shrinkage = precision * (mean - _entries(prior.mean, arm, columns))
        self.products[arm][columns] = squares * mean + shrinkage


def _cells(arms: int | Selection, columns: Selection) -> Any:
    """The index of these columns for each of these arms."""
    return arms[:, None] if isinstance(arms, np.ndarray) else arms, columns


def _entries(array: Floats, arms: int | Selection, columns: Selection) -> Any:
    """`array[_cells(arms, columns)]`, or a scalar if an arm's weights all have one prior."""
    if not isinstance(arms, int):
        return array[_cells(arms, columns)]
    return array[arms][columns] if array.strides[1] else array.item(arms, 0)


def _squares(X: Matrix, weight: Floats) -> Floats:
    """Each column's weighted sum of squares."""
    if isinstance(X, LazyRows):
        return np.asarray(sum(_squares(X[block], weight[block]) for block in blocks(X)))
    if sparse.issparse(X):
        return np.asarray((X**2).T @ weight)
    return np.asarray(np.einsum("ij,ij,i->j", X, X, weight))


def _ridge(
    X: Matrix,
    y: Floats,
    weight: Floats,
    mean: Floats,
    variance: Floats,
    start: Floats,
    residual: float,
) -> Floats:
    """The posterior mean of N(mean, variance) weights after these weighted rows.

    An iterative solver starts from `start`, and stops at `residual` times the gradient there.
    """
    if not len(mean):
        return mean
    if len(y) == 1:
        gain = (y - X[:1] @ mean) / (1 / weight + X[:1] ** 2 @ variance)
        return np.asarray(mean + variance * (X[:1].T @ gain))
    roots, root_precision = np.sqrt(weight), 1 / np.sqrt(variance)
    if len(y) <= 32 and isinstance(X, np.ndarray):  # few rows: solve in the dual form
        rows = roots[:, None] * X
        if (gram := (rows * variance) @ rows.T).max() < 1e6:  # or the identity is rounded away
            gain = np.linalg.solve(gram + np.eye(len(y)), roots * (y - X @ mean))
            return np.asarray(mean + variance * (rows.T @ gain))
    if len(mean) <= NARROW:
        factor = np.diag(np.append(root_precision, 0))
        factor[:-1, -1] = root_precision * mean
        return least_squares(factor, X, y, weight)

    # The prior joins the system as rows, and unit columns keep the iterations few.
    unit, transposed = 1 / np.sqrt(1 / variance + _squares(X, weight)), X.T
    system = LinearOperator(
        (len(y) + len(mean), len(mean)),
        matvec=lambda w: np.concatenate([roots * (X @ (unit * w)), root_precision * unit * w]),
        rmatvec=lambda r: (
            unit * (transposed @ (roots * r[: len(y)]) + root_precision * r[len(y) :])
        ),
        dtype=float,
    )
    target = np.concatenate([roots * (y - X @ start), root_precision * (mean - start)])
    slope = np.linalg.norm(system.rmatvec(target)) / (np.linalg.norm(target) + 1e-300)
    tolerance = max(residual * float(slope), 1e-13)
    step = lsqr(system, target, atol=tolerance, btol=1e-13, conlim=0, iter_lim=2000)[0]
    return np.asarray(start + unit * step)
