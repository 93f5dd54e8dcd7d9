"""Regression posteriors with a full covariance, in square-root form.

Evidence is the triangle R of a QR decomposition of sqrt(weight) * [X, y]. R'R is the usual
matrix of sums of products, but forming it would square the condition number and lose collinear
or badly scaled features. The same triangle with the prior's rows folded in, `factor`, holds the
whole posterior: [[P, c], [0, r]] has precision P'P, mean P^-1 c and residual sum of squares r^2.

A narrow model also keeps the whitener W = P^-T, so that x has variance |Wx|^2. A single row changes
W and the mean by Potter's rank-one formula, and is buffered. The buffer is later folded into the
triangles in one batch and W is solved afresh, so rounding does not build up.
"""

import math

import numpy as np
from scipy.linalg.blas import ddot, dger
from scipy.linalg.lapack import dtrtri

from bayesarms.core import Undo, group_rows
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Matrix, Selection
from bayesarms.posteriors._designs import LinearMap
from bayesarms.posteriors._gaussian import Gaussian, GaussianPrior
from bayesarms.posteriors._glm import LeastSquares, match_moments
from bayesarms.posteriors._links import Link
from bayesarms.posteriors._triangles import (
    SMALL,
    divide,
    fold,
    fold_many,
    least_squares,
    row_blocks,
    variances,
    weighted_rows,
    zero_triangles,
)

MOST_BUFFERED = 2048
"""How many single rows are buffered before they are folded into the triangles."""

MOST_VARIANCE_RATIO = 1e6
"""A rank-one update that divides a variance by more than this loses too many digits."""

NARROW = 128
"""Up to this many weights, inverting P after an update costs less than solving at each pull."""


class FullCovariance(Gaussian):
    sizes_features = True

    def __init__(self, prior: GaussianPrior, intercept: bool, link: Link | None) -> None:
        super().__init__(prior, intercept, link)
        arms, d = prior.mean.shape
        self.d, self.passes, self.weights_in_use = d, 1 if link is None else 14, d
        self.triangle, self.factor = zero_triangles(arms, d + 1), zero_triangles(arms, d + 1)
        self.weight = np.zeros(arms)
        self.evidence = {"triangle": self.triangle, "weight": self.weight}
        self.a, self.b = np.zeros((2, arms, 1))
        self.narrow = d <= NARROW
        # For each arm, the rows of W (if it is kept) and then the mean, so one product gives both.
        self.whitener_mean = np.zeros((arms, 1 + d * self.narrow, d))
        self.mean = self.whitener_mean[:, -1]
        # A shared model draws its weights from the factor, so its factor is updated at once.
        self.defers_factor = self.narrow and arms > 1
        self.up_to_date = False  # whether the factors agree with the prior and the evidence
        self.buffer: list[tuple[int, Floats, float, float]] = []  # (arm, x, y, weight)

    def update_with_offsets(
        self, arms: Ints, X: Matrix, y: Floats, weight: Floats, offsets: Floats
    ) -> None:
        self._refresh_factors()
        one_row_each = self.d < len(arms) <= len(self.weight) and np.bincount(arms).max() == 1
        if self.link is None and one_row_each:
            rows = weighted_rows(self._with_intercept(X)[:], y - offsets, weight)[:, None]
            fold_many(self.triangle, arms, rows)
            fold_many(self.factor, arms, rows * np.sqrt(self.prior.beta[arms, None, None]))
            self.weight[arms] += weight
            self._solve_many(arms)
        else:
            super().update_with_offsets(arms, X, y, weight, offsets)

    def update_one(self, undo: Undo, arm: int, X: Matrix, y: float, weight: float) -> None:
        """Update the posterior now, and buffer the row for the triangle, which no choice reads."""
        if not isinstance(X, np.ndarray):
            return super().update_one(undo, arm, X, y, weight)
        self._refresh()
        if len(self.buffer) == MOST_BUFFERED:
            self.flush()
        x, outcome, precision = self._with_intercept(X)[0].copy(), y, weight
        if self.narrow or self.link is not None:
            white, location = self._whiten(arm, x)
            variance = ddot(white, white)
            if self.link is not None:
                outcome, precision = match_moments(self.link, location, variance, y, weight)
        scale = precision * self.prior.beta.item(arm)
        if self.defers_factor and not scale * variance < MOST_VARIANCE_RATIO:
            return super().update_one(undo, arm, X, y, weight)
        undo.call(self._truncate_buffer, len(self.buffer))
        undo.add(self.weight, arm, precision)
        self.buffer.append((arm, x, outcome, precision))
        if self.defers_factor:
            self._rank_one(arm, white, 1 + scale * variance, outcome - location, scale)
        else:
            fold(self.factor[arm], np.append(x, outcome)[None] * math.sqrt(scale))
            self._solve(arm)
        return None

    def flush(self) -> None:
        if not (buffer := self.buffer):
            return
        arms, X, y, weight = (np.array(part) for part in zip(*buffer, strict=True))
        with Undo() as undo:
            undo.call(vars(self).update, {"buffer": buffer, "up_to_date": False})
            self.buffer = []
            for arm, at in group_rows(arms):
                undo.keep(self.triangle, arm)
                rows = weighted_rows(X[at], y[at], weight[at])
                if self.defers_factor and self.up_to_date:
                    self._fold_in(arm, rows)
                    self._solve(arm)
                else:
                    fold(self.triangle[arm], rows)

    def decay(self, factor: float) -> None:
        self.flush()
        self.triangle *= math.sqrt(factor)
        self.weight *= factor
        self.up_to_date = False

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        """Evidence with fewer weights than this posterior is about the first weights."""
        self.adopt_units(evidence)
        theirs = evidence["triangle"]
        kept = np.array([*range(theirs.shape[1] - 1), self.d])
        rows = np.zeros((len(arms), self.d + 1, self.d + 1))
        rows[:, kept[:, None], kept] = theirs
        empty = self.weight[arms] == 0
        self.triangle[arms[empty]] = rows[empty]
        fold_many(self.triangle, arms[~empty], rows[~empty])
        self.weight[arms] += evidence["weight"]
        self.up_to_date = False

    def checkpoint(self, undo: Undo, arms: Selection, X: Matrix = None) -> None:
        self.flush()
        undo.call(self._truncate_buffer, 0)
        super().checkpoint(undo, arms)

    def noise(self, arms: Selection = ALL) -> tuple[Floats, Floats] | None:
        if self.prior.noise is None:
            return None
        self._refresh()
        a, b = self.a[arms], self.b[arms]
        if self.units:  # zeros alone say nothing of how large an arm's other outcomes will be
            b = np.where(b <= 1.001 * self.units.noise, a * self.units.noise, b)
        return a, b

    def weights(self, arm: int, columns: Ints | slice) -> Floats:
        self._refresh()
        return self.mean[arm, columns]

    def covariance(self, arm: int) -> Matrix:
        root = self._root(arm)
        return root @ root.T

    def weight_errors(
        self, arm: int, columns: Ints, rng: np.random.Generator, count: int
    ) -> Floats:
        self._refresh_factors()
        # The signs of a triangle's rows depend on its history; the draws for a seed must not.
        signs = np.sign(np.diagonal(self.factor[arm])[:-1, None])
        normal = rng.standard_normal((self.d, count)) * signs
        return divide(self.factor[arm], normal)[columns]

    def whitened(self, arm: int, columns: Ints, rows: Floats) -> Floats:
        self._refresh_factors()
        spread = np.zeros((self.d, len(rows)), order="F")
        spread[columns] = rows.T
        return divide(self.factor[arm], spread, transposed=True)

    def design_variance(self, arm: int, design: LinearMap) -> Floats:
        root = self._root(arm)[design.columns]
        parts = (design.apply(root[None, :, i : i + 32]) for i in range(0, self.d, 32))
        return np.asarray(sum(np.einsum("ars,ars->ar", part, part) for part in parts))

    def _truncate_buffer(self, length: int) -> None:
        """Undo: keep only the first `length` buffered rows, and have the factors rebuilt."""
        del self.buffer[length:]
        self.up_to_date = False

    def _residuals(self) -> tuple[float, float]:
        """They include the weights' distance from the prior, so few rows do not fit exactly."""
        if self.link is not None:
            return 0.0, 0.0
        self._refresh_factors()
        errors = self.factor[:, -1, -1] ** 2 / self.prior.beta
        return float(errors.sum()), float(self.weight.sum())

    def _whiten(self, arm: int, x: Floats) -> tuple[Floats, float]:
        """Wx and the mean at x. A narrow model's Wx has an extra last entry, which is 0."""
        if not self.narrow:
            return divide(self.factor[arm], x, transposed=True), float(self.mean[arm].dot(x))
        white = self.whitener_mean[arm].dot(x)
        location, white[-1] = white.item(-1), 0
        return white, location

    def _rank_one(self, arm: int, white: Floats, ratio: float, error: float, scale: float) -> None:
        """Learn a row of precision `scale`, which divides the variance at x by `ratio`."""
        matrix, shrink = self.whitener_mean[arm], -scale / (ratio + math.sqrt(ratio))
        gain = white.dot(matrix)
        white[-1] = -error * (1 + 1 / math.sqrt(ratio))  # so that `shrink` times it moves the mean
        dger(shrink, gain, white, 1, 1, matrix.T, 1, 1, 1)  # in place
        if (noise := self.prior.noise) is not None:
            self.a[arm, 0] = noise.item(arm, 0) + self.weight.item(arm) / 2
            self.b[arm, 0] = self.b.item(arm) + scale * error * error / ratio / 2

    def _root(self, arm: int) -> Floats:
        """P^-1, whose product with its transpose is the covariance."""
        self._refresh_factors()
        return np.asarray(dtrtri(self.factor[arm, :-1, :-1])[0])

    def _predict(self, X: Matrix, arms: Selection) -> tuple[Floats, Floats]:
        self._refresh()
        if X.shape[0] <= 64:
            return self._predict_block(X, arms)
        mean = self.mean[arms]
        step = max(64, 2 * CELLS // mean.size)
        blocks = [self._predict_block(X[i : i + step], arms)[1] for i in range(0, X.shape[0], step)]
        return mean @ X.T, np.hstack(blocks)

    def _predict_block(self, X: Matrix, arms: Selection) -> tuple[Floats, Floats]:
        if not self.narrow:
            listed = range(len(self.factor))[arms] if isinstance(arms, slice) else arms.tolist()
            variance = np.array([variances(self.factor[arm], X) for arm in listed])
            return X.dot(self.mean[arms].T).T, variance
        if isinstance(arms, slice):
            mapped = X.dot(self.whitener_mean[arms].reshape(-1, self.d).T)
        else:  # indexing by arms copies their matrices, so work in blocks that fit the cache
            step = CELLS // self.d**2
            copies = (
                self.whitener_mean.take(arms[i : i + step], 0) for i in range(0, len(arms), step)
            )
            mapped = np.hstack([X.dot(block.reshape(-1, self.d).T) for block in copies])
        mapped = mapped.reshape(X.shape[0], -1, self.d + 1)
        white = mapped[:, :, :-1]
        return mapped[:, :, -1].T.copy(), np.vecdot(white, white).T

    def _least_squares(self, arm: int, X: Matrix) -> LeastSquares:
        factor, mean = self.factor[arm], self.mean[arm]
        return LeastSquares(
            X,
            mean,
            first_variance=lambda: float(variances(factor, X[:1])[0]),
            distance=lambda w: float(np.sum((factor[:-1, :-1] @ (w - mean)) ** 2)),
            solve=lambda y, weight, start: least_squares(factor, X, y, weight),
        )

    def _add_rows(self, arm: int, X: Matrix, y: Floats, weight: Floats) -> None:
        for rows in row_blocks(X, y, weight):
            self._fold_in(arm, rows)
        self.weight[arm] += weight.sum()
        self._solve(arm)

    def _fold_in(self, arm: int, rows: Floats) -> None:
        beta = self.prior.beta[arm]
        if len(rows) > 5 * self.d + 50:  # reduce many rows to a triangle once, for both folds
            (triangle,) = zero_triangles(1, self.d + 1)
            fold(triangle, rows)
            rows = triangle
        fold(self.triangle[arm], rows)
        fold(self.factor[arm], rows if beta == 1 else rows * math.sqrt(beta))

    def _refresh_factors(self) -> None:
        """Bring the factors up to date with every row, buffered ones included."""
        self._refresh()
        if self.defers_factor:
            self.flush()

    def _refresh(self) -> None:
        """Rebuild every factor from the prior and the evidence, if either has changed."""
        if self.up_to_date:
            return
        self.flush()
        root, diagonal = np.sqrt(self.prior.precision), np.arange(self.d)
        self.factor[:] = 0
        self.factor[:, diagonal, diagonal] = root
        self.factor[:, :-1, -1] = root * self.prior.mean
        seen = np.flatnonzero(self.weight)
        scale = np.sqrt(self.prior.beta[seen, None, None])
        fold_many(self.factor, seen, scale * self.triangle[seen])
        self._solve_many(np.arange(len(root)))
        self.up_to_date = True

    def _solve(self, arm: int) -> None:
        factor = self.factor[arm]
        self.mean[arm] = divide(factor, factor[:-1, -1])
        if self.narrow:
            self.whitener_mean[arm, :-1] = dtrtri(factor[:-1, :-1])[0].T
        self._solve_noise(arm)

    def _solve_many(self, arms: Ints) -> None:
        if self.d >= min(len(arms), SMALL):
            for arm in arms.tolist():
                self._solve(arm)
            return
        factors = self.factor[arms, :-1]
        self.mean[arms] = np.linalg.solve(factors[:, :, :-1], factors[:, :, -1:])[:, :, 0]
        self.whitener_mean[arms, :-1] = np.linalg.inv(factors[:, :, :-1]).transpose(0, 2, 1)
        self._solve_noise(arms)

    def _solve_noise(self, arms: int | Ints) -> None:
        if (noise := self.prior.noise) is not None:
            self.a[arms, 0] = noise[arms, 0] + self.weight[arms] / 2
            self.b[arms, 0] = noise[arms, 1] + self.factor[arms, -1, -1] ** 2 / 2
