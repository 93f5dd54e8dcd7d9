"""Reduce outcomes to sums by arm and stratum, and those to sums for each arm beside the control."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bayesarms.core.types import Floats, Ints
from bayesarms.experiments._visitors import Outcomes


class Cells(NamedTuple):
    """One metric's sums. Shapes end in (arms, strata); k is 1, or 2 for a ratio's two parts."""

    visitors: Floats
    expected: Floats  # the same, unless rows are weighted: then what `visitors` is on average
    mean: Floats  # (k, ...)
    squares: Floats  # (k, k, ...): products of deviations from the cell's own mean
    extreme: Floats  # the largest deviation of one visitor


class Pairs(NamedTuple):
    """Weighted sums that add up over strata. Shapes end in (arms - 1, strata).

    A first axis of 2 has the arm and then the control.
    """

    weight: Floats
    visitors: Floats  # (2, ...), in the strata that the two share
    leverage: Floats  # (2, ...): the sum of the visitors' squared weights
    total: Floats  # (2, k, ...): the weighted sum of the means
    variance: Floats  # (2, k, k, ...): that sum's, from each arm's own outcomes
    pooled: Floats  # (k, k, ...): the variance of their difference, if the arms are alike


class Grid(NamedTuple):
    """The cell of each row, in a table of shape (arms, strata)."""

    cells: Ints
    shape: tuple[int, int]

    def sum(self, values: Floats) -> Floats:
        return add_up(self.cells, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def max(self, values: Floats) -> Floats:
        result = np.zeros(self.shape[0] * self.shape[1])
        np.maximum.at(result, self.cells, values)
        return result.reshape(self.shape)


def add_up(groups: Ints, values: Floats, count: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, values, count), float)


def divide(top: Floats, bottom: Floats) -> Floats:
    """The quotient, for a `top` that is 0 wherever `bottom` is."""
    return top / np.where(bottom == 0, 1, bottom)


def adjust(outcomes: Outcomes, covariates: Floats | None, strata: Ints) -> Outcomes:
    """Subtracts what a regression within strata predicts from the covariates (CUPED).

    The regression ignores the arms. A gap counts as its stratum's mean, and is a covariate too.
    """
    if covariates is None:
        return outcomes

    def centred(column: Floats) -> Floats:
        known = ~np.isnan(column)
        column = np.where(known, column - column[known.argmax()], 0)
        means = divide(add_up(strata, column), add_up(strata, 1.0 * known))
        return np.asarray(known * (column - means[strata]))

    gaps = [1.0 * gap for gap in np.isnan(covariates.T) if gap.any()]
    X = np.array([centred(column) for column in (*covariates.T, *gaps)])
    X /= np.sqrt(np.vecdot(X, X))[:, None].clip(1e-150)
    if 10 * len(X) > len(strata):  # so few rows would be overfitted
        return outcomes
    slopes = np.linalg.lstsq(X @ X.T, X @ outcomes.values.T, rcond=1e-10)[0]
    return outcomes._replace(values=outcomes.values - slopes.T @ X, binary=False)


def cell_sums(outcomes: Outcomes, grid: Grid, weights: tuple[Floats, Floats] | None) -> Cells:
    """`weights` has each row's weight, and each cell's expected share of its stratum's rows."""
    values, trials, inner = outcomes[:3]
    weight = np.broadcast_to(1.0, len(trials)) if weights is None else weights[0]
    visitors = grid.sum(weight * trials)
    expected = visitors if weights is None else weights[1] * grid.sum(trials).sum(axis=0)
    mean = np.array([divide(grid.sum(weight * trials * own), visitors) for own in values])
    deviations = values - mean.reshape(len(mean), -1)[:, grid.cells]
    errors = weight * deviations
    squares = np.array([[grid.sum(trials * a * b) for a in errors] for b in errors])
    if inner is not None:
        between, squares = squares[0, 0], squares + grid.sum(weight**2 * inner)
        squares *= _scatter_of_rows(between, squares[0, 0], grid, trials)
    if outcomes.binary:
        extreme: Floats = np.ones(grid.shape)
    elif inner is not None:  # a large outcome shows as squares beyond those of the arm's usual cell
        variances = divide(squares[0, 0], visitors)
        usual = [[np.median(own[own > 0]) if own.any() else 0] for own in variances]
        extreme = np.sqrt((squares[0, 0] - visitors * usual).clip(0))
    else:
        ratio = divide(values[0].sum(), values[-1].sum()) if len(values) > 1 else 0
        extreme = grid.max(np.abs(deviations[0] - ratio * deviations[-1]))
    return Cells(visitors, expected, mean, squares, extreme)


def _scatter_of_rows(between: Floats, squares: Floats, grid: Grid, trials: Floats) -> float:
    """How many times more the rows of one cell differ than their trials allow, or else 1.

    This is for sums with no periods. With periods, the scatter of their lifts is a better guide.
    """
    freedom = (grid.sum(1.0 * (trials > 0)) - 1).clip(0).sum()
    statistic = divide(between * (grid.sum(trials) - 1), squares).sum()
    if grid.shape[1] > 2 or freedom < 4 or chdtrc(freedom, statistic) > 0.01:
        return 1.0
    return float(statistic / (freedom - 2))


def beside_control(values: Floats) -> Floats:
    """From shape (..., arms, strata) to (2, ..., arms - 1, strata): each arm, and the control."""
    return np.array(np.broadcast_arrays(values[..., 1:, :], values[..., :1, :]))


def pair_sums(cells: Cells) -> Pairs:
    """What each stratum adds to the comparison of each arm with the control.

    A stratum with n visitors to an arm and m to the control has the weight n m / (n + m), the
    precision of their difference. Both means get that weight, so drift moves them alike.
    """
    n, expected, mean, squares = map(beside_control, cells[:4])
    weight = divide(n[0] * n[1], expected.sum(axis=0))
    gap, both = mean[0] - mean[1], n.sum(axis=0)
    between = divide(n[0] * n[1], both) * gap * gap[:, None]
    pooled = (squares.sum(axis=0) + between) / np.maximum(both - 1, 1)
    # A cell's mean uses up one degree of freedom. A small cell borrows it from the pooled variance.
    size, share = n[:, None, None], divide(weight, n)
    squares = squares + np.where(size >= 5, squares / np.maximum(size - 1, 1), pooled)
    leverage, variance = n * share**2, squares * share[:, None, None] ** 2
    pooled *= leverage.sum(axis=0)
    return Pairs(weight, n * (weight > 0), leverage, weight * mean, variance, pooled)
