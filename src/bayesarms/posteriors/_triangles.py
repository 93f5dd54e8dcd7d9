"""Least squares by the triangle of a QR decomposition, which takes rows a block at a time.

A `factor` [[P, c], [0, r]] stands for weights with precision P'P and mean P^-1 c.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpocon, dposv, dtpqrt, dtrtrs

from bayesarms.core.types import Floats, Ints, Matrix
from bayesarms.posteriors._lazy import blocks

TALL = 20
"""With more rows than this for each weight, `least_squares` tries the normal equations first."""

SMALL = 14
"""Many matrices below this size are quicker to work on together, and larger ones one by one."""


def zero_triangles(arms: int, size: int) -> Floats:
    """A triangle of zeros for each arm, in Fortran order so that LAPACK works on it in place."""
    return np.zeros((arms, size, size)).transpose(0, 2, 1)


def weighted_rows(X: Matrix, y: Floats, weight: Floats) -> Floats:
    """sqrt(weight) * [X, y], in the order that LAPACK reads."""
    rows = np.empty((len(y), X.shape[1] + 1), order="F")
    rows[:, :-1], rows[:, -1] = _dense(X), y
    rows *= np.sqrt(weight)[:, None]
    return rows


def row_blocks(X: Matrix, y: Floats, weight: Floats) -> Iterator[Floats]:
    return (weighted_rows(X[block], y[block], weight[block]) for block in blocks(X))


def fold(triangle: Floats, rows: Floats) -> None:
    """Replace a triangle by that of [triangle; rows], at a cost of rows * size^2."""
    dtpqrt(0, min(8, len(triangle)), triangle, rows, overwrite_a=True)


def fold_many(triangles: Floats, arms: Ints, rows: Floats) -> None:
    if triangles.shape[1] < min(len(arms), SMALL):
        triangles[arms] = np.linalg.qr(np.concatenate([triangles[arms], rows], axis=1), mode="r")
    else:
        for arm, its_rows in zip(arms, rows, strict=True):
            fold(triangles[arm], its_rows)


def divide(factor: Floats, right: Floats, transposed: bool = False) -> Floats:
    """P^-1 right, or P^-T right. LAPACK reads P from the top of the factor, without a copy."""
    return np.asarray(dtrtrs(factor[:, :-1], right, trans=int(transposed))[0])


def variances(factor: Floats, X: Matrix) -> Floats:
    """The variance of each row's prediction."""
    white = divide(factor, _dense(X).T, transposed=True)
    return np.asarray(np.einsum("dr,dr->r", white, white))


def least_squares(factor: Floats, X: Matrix, y: Floats, weight: Floats) -> Floats:
    """The mean of the weights after these rows, to 7 digits or more. The factor is not changed."""
    if X.shape[0] > TALL * X.shape[1]:
        products = sum(rows.T @ rows for rows in row_blocks(X, y, weight)) + factor.T @ factor
        unit = 1 / np.sqrt(products.diagonal()[:-1])
        scaled = products[:-1, :-1] * unit * unit[:, None]
        root, solution, failed = dposv(scaled, products[:-1, -1] * unit)
        if not failed and dpocon(root, np.abs(scaled).sum(axis=0).max())[0] > 1e-9:
            return np.asarray(solution * unit)
    trial = factor.copy(order="F")
    for rows in row_blocks(X, y, weight):
        fold(trial, rows)
    return divide(trial, trial[:-1, -1])


def _dense(X: Matrix) -> Floats:
    return np.asarray(X.toarray() if sparse.issparse(X) else X)
