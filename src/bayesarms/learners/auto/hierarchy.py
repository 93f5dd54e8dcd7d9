"""A Gaussian regression in which an arm's weights are weights that all arms share plus its own.

An arm has weights of its own on the first `own` features. With z = [features, outcome], the
evidence is the sum of zz', in two parts: `cross` has its first `own` rows for each arm, and `rest`
has the corner that remains, for each arm or summed over them all.

Given the shared weights the arms are independent, so each arm's own weights are eliminated first
and the shared ones are solved from what is left. The cost is linear in the number of arms.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger, dtrmm
from scipy.linalg.lapack import dpotrf, dpotri

from bayesarms.core import group_rows
from bayesarms.core.types import Floats, Ints, Matrix, Selection

JITTER = 1 + 1e-10
"""Diagonals are multiplied by this, so that rounding cannot make a matrix indefinite."""


class Variances(NamedTuple):
    """The prior of a hierarchy."""

    level: float
    """The prior mean of the first shared weight. That of every other weight is 0."""
    shared: Floats
    """Of shape (features,)."""
    own: Floats
    """Of shape (arms, own)."""
    noise: Floats
    """Of shape (arms,). Arms whose `rest` is summed have the same."""

    def cut(self, kept: Ints) -> "Variances":
        """The prior of just these features."""
        return self._replace(shared=self.shared[kept], own=self.own[:, kept[: self.own.shape[1]]])


class Hierarchy:
    """The posterior, solved from evidence and then kept up to date a row at a time.

    Attributes:
        kept: The features that it solves for. Its methods take just these.
        omitted: The variances of the others' shared and own weights, of shape (all features, 2).
        solved: For each arm, [S, T, m], of shape (own, features + 1). If the shared weights were
            0, its own would have covariance S and mean m. T regresses the other features on its
            own.
        mean: The posterior mean of the shared weights.
        covariance: Their covariance.
    """

    def __init__(self, cross: Floats, rest: Floats, prior: Variances, kept: Ints) -> None:
        omitted = np.zeros((2, len(prior.shared)))
        omitted[0], omitted[1, : cross.shape[1]] = prior.shared, prior.own[0]
        omitted[:, kept] = 0
        self.kept, self.omitted = kept, omitted.T
        (cross, rest), prior = cut(cross, rest, kept), prior.cut(kept)
        own, size = cross.shape[1:]
        self.own, self.noise, self.precision = own, prior.noise, 1 / prior.own
        self.mean_noise = float(prior.noise.mean())
        noise, precision = prior.noise[:, None, None], self.precision
        self.solved = solved = cross / noise
        others = solved[:, :, own:].copy()
        _diagonal(solved[:, :, :own])[:] += precision
        _invert(solved[:, :, :own])
        solved[:, :, own:] = solved[:, :, :own] @ others

        left = np.zeros((size, size))  # the evidence about the shared weights; its upper triangle
        left[:own, :own] = -np.einsum("ai,aij,aj->ij", precision, solved[:, :, :own], precision)
        left[:own, own:] = np.einsum("ai,aij->ij", precision, solved[:, :, own:])
        left[own:, own:] = (rest / noise[: len(rest)]).sum(axis=0)
        _diagonal(left)[:] *= JITTER
        left[own:, own:] -= np.tensordot(others, solved[:, :, own:], ([0, 1], [0, 1]))
        left[own:, :own] = left[:own, own:].T
        _diagonal(left)[:own] += precision.sum(axis=0)
        _diagonal(left)[:-1] += 1 / prior.shared
        left[0, -1] += prior.level / prior.shared[0]
        self.covariance = left[:-1, :-1].copy()
        _invert(self.covariance[None])
        self.mean: Floats = self.covariance @ left[:-1, -1]

    def learn(self, arm: int, features: Floats, y: float, weight: float) -> None:
        """Take in one row, at a cost that does not depend on the number of arms."""
        own = self.own
        fitted = features[:own] @ self.solved[arm]
        gain = fitted[:own]
        variance = self.noise[arm] / weight + gain @ features[:own]
        unexplained = np.concatenate([-gain, features[own:] - fitted[own:-1], [y - fitted[-1]]])
        _add_outer(self.solved[arm], gain / variance, unexplained)
        # What the arm's own weights leave is one more row of a regression on the shared weights.
        row = np.concatenate([self.precision[arm] * gain, unexplained[own:-1]])
        gain = self.covariance @ row
        variance += row @ gain
        self.mean += gain * ((unexplained[-1] - row @ self.mean) / variance)
        _add_outer(self.covariance, gain / -variance, gain)

    def predict(self, features: Floats, arms: Selection) -> tuple[Floats, Floats, Floats]:
        """These arms at features of shape (arms or 1, rows, features).

        Returns the means and the variances given the shared weights, of shape (arms, rows), and
        how each mean moves with each shared weight, of shape (arms, rows, features).
        """
        own = self.own
        fitted = features[:, :, :own] @ self.solved[arms]
        variance = np.maximum(np.vecdot(fitted[:, :, :own], features[:, :, :own]), 0)
        loadings = fitted[:, :, :own] * self.precision[arms, None]
        if own < features.shape[2]:
            loadings = np.dstack([loadings, features[:, :, own:] - fitted[:, :, own:-1]])
        return fitted[:, :, -1] + loadings @ self.mean, variance, loadings

    def joint(
        self, features: Floats, arms: Selection, distinct: bool
    ) -> tuple[Floats, Floats, Floats]:
        """`predict` from all the features, as the parts of a `JointNormal` with the rows first.

        Returns the means, the variances apart, and the root. Unless the arms are `distinct`, they
        have one and the same own weights.
        """
        mean, variance, loadings = self.predict(features.take(self.kept, 2), arms)
        root = narrow_root(loadings.swapaxes(0, 1), self.covariance)
        shared, own = (features**2 @ self.omitted).T
        # Errors are common to the arms if they come from the same weights on the same features.
        apart, common = (own + variance.T, 0.0) if distinct else (own + 0 * mean.T, variance.T)
        apart, common = (apart + shared, common) if len(features) > 1 else (apart, common + shared)
        whole = np.empty((*root.shape[:2], root.shape[2] + 1))
        whole[:, :, :-1], whole[:, :, -1] = root, np.sqrt(common)
        return mean.T, apart, whole

    def means(self, features: Floats, arms: Ints) -> Floats:
        """The mean of row i of the features, of shape (rows, features), for the arm arms[i]."""
        if len(arms) == 1:
            return self.predict(features[None], slice(arms[0], arms[0] + 1))[0].ravel()
        own, (distinct, index) = self.own, np.unique(arms, return_inverse=True)
        shared = np.tile(np.append(self.mean, 1), (len(distinct), 1))
        shared[:, :own] *= self.precision[distinct]
        shared[:, own:-1] *= -1
        first = (self.solved[distinct] @ shared[:, :, None])[index, :, 0]
        return np.asarray(np.vecdot(first, features[:, :own]) + features[:, own:] @ self.mean[own:])

    def own_weights(self) -> tuple[Floats, Floats]:
        """The means and the variances of the arms' own weights, of shape (arms, own)."""
        own = self.own
        slopes = self.solved[:, :, :-1].copy()  # how much they fall as each shared weight rises
        slopes[:, :, :own] *= -self.precision[:, None]
        _diagonal(slopes[:, :, :own])[:] += 1
        spread = _times_root(slopes, self.covariance)
        variance = _diagonal(self.solved[:, :, :own]) + np.vecdot(spread, spread)
        return self.solved[:, :, -1] - slopes @ self.mean, variance


def narrow_root(loadings: Floats, covariance: Floats) -> Floats:
    """For each row, a root of loadings @ covariance @ loadings', with few columns if arms are few.

    `loadings` has shape (rows, arms, features).
    """
    rows, arms, width = loadings.shape
    by_arm = loadings.swapaxes(0, 1)  # the order in memory
    if 2 * arms >= width:
        return _times_root(by_arm, covariance).swapaxes(0, 1)
    if rows * arms > 4 * width:  # a triangular product saves more than finding the root costs
        spread = loadings = _times_root(by_arm, covariance).swapaxes(0, 1)
    else:
        spread = (by_arm.reshape(-1, width) @ covariance).reshape(by_arm.shape).swapaxes(0, 1)
    return _root(spread @ loadings.swapaxes(1, 2))


def add_totals(first: Floats, rest: Floats, arms: Ints, rows: Floats, squares: Floats) -> None:
    """Add zz' to `rest` and the `first` row of `cross`, for rows z of sqrt(weight) * [features, y].

    `squares` has the sum of squares of each row's outcomes about y.
    """
    corner = rows[:, -rest.shape[1] :]
    if len(rows) == 1:
        first[arms.item()] += rows.item(0) * rows[0]
        _add_outer(rest[arms.item() % len(rest)], corner[0], corner[0])
        rest[arms.item() % len(rest), -1, -1] += squares.item()
        return
    by_arm = sparse.csc_array((rows[:, 0], arms, np.arange(len(arms) + 1)), (len(first), len(arms)))
    first += by_arm @ rows
    if len(rest) == 1:
        rest[0] += corner.T @ corner
    else:  # arms have weights of their own on every feature, so only the outcome is left
        squares = squares + rows[:, -1] ** 2
    rest[:, -1, -1] += np.bincount(arms % len(rest), squares, len(rest))


def add_products(cross: Floats, arms: Ints, rows: Floats) -> None:
    """Add the part of zz' that `add_totals` leaves, which is most of the work."""
    for arm, its in group_rows(arms):
        block = rows[its]
        cross[arm, 1:] += (block.T @ block)[1:-1]


def cut(cross: Floats, rest: Floats, kept: Ints) -> tuple[Floats, Floats]:
    """The evidence about just these features, of which the first is the constant."""
    own, index = cross.shape[1], np.append(kept, cross.shape[2] - 1)
    others = index[index >= own] - own
    cells = kept[:own, None] * cross.shape[2] + index
    return cross.reshape(len(cross), -1).take(cells, 1), rest.take(others, 1).take(others, 2)


def change_features(cross: Floats, rest: Floats, matrix: Matrix) -> tuple[Floats, Floats]:
    """The evidence about the features `old @ matrix`, of which the first is still 1."""
    extended = sparse.block_diag([matrix, [[1.0]]], "csr").T
    if cross.shape[1] > 1:
        return np.array([matrix.T @ (extended @ each.T).T for each in cross]), rest.copy()
    corner = extended[1:, 1:]
    return (extended @ cross[:, 0].T).T[:, None], (corner @ (corner @ rest[0]).T)[None]


def shift_outcomes(cross: Floats, rest: Floats, shift: float) -> None:
    """Make evidence what it would be if `shift` were added to every outcome, in place."""
    first = cross[:, 0, cross.shape[1] :]  # the first feature is 1, so these are plain sums
    sums, weight = (sum_like(rest, part) for part in (first, cross[:, 0, 0]))
    rest[:, -1, :] += shift * sums
    rest[:, :, -1] += shift * sums
    rest[:, -1, -1] += shift**2 * weight
    cross[:, :, -1] += shift * cross[:, :, 0]


def sum_like(rest: Floats, values: Floats) -> Floats:
    """Values by arm, summed over the arms if `rest` is."""
    return np.asarray(values.reshape(len(rest), -1, *values.shape[1:]).sum(axis=1), dtype=float)


def _diagonal(matrices: Floats) -> Floats:
    """A view that can be written to."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def _add_outer(matrix: Floats, column: Floats, row: Floats) -> None:
    """matrix += outer(column, row), for a contiguous matrix and with no temporary."""
    dger(1.0, row, column, a=matrix.T, overwrite_a=True)


def _invert(matrices: Floats) -> None:
    """Invert a stack of positive definite matrices in place."""
    _diagonal(matrices)[:] *= JITTER
    if matrices.shape[1] == 1:
        np.reciprocal(matrices, out=matrices)
        return
    for matrix in matrices:
        lower = dpotri(dpotrf(matrix.T, lower=True)[0], lower=True, overwrite_c=True)[0]
        np.add(lower, lower.T, out=matrix)
        _diagonal(matrix)[:] /= 2


def _times_root(loadings: Floats, covariance: Floats) -> Floats:
    flat = loadings.reshape(-1, len(covariance))
    return np.asarray(dtrmm(1.0, _root(covariance.copy()).T, flat.T).T.reshape(loadings.shape))


def _root(covariances: Floats) -> Floats:
    """Lower triangular roots, even where rounding has left none. The input is changed."""
    size = covariances.shape[-1]
    covariances.reshape(-1, size * size)[:, :: size + 1] *= JITTER
    if covariances.size == size * size:  # NumPy's checks take longer than one small matrix does
        root, failed = dpotrf(covariances.reshape(size, size), lower=True)
        if not failed:
            return np.asarray(root.reshape(covariances.shape))
    try:
        return np.asarray(np.linalg.cholesky(covariances))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariances)
        root = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        return np.asarray(np.linalg.qr(root.mT, mode="r")).mT
