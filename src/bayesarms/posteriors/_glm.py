"""Replace logistic or Poisson outcomes by normal ones that move the posterior in the same way."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core.types import Floats, Matrix
from bayesarms.posteriors._lazy import blocks
from bayesarms.posteriors._links import Link

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(40)
_STEP = 1 / 8
_GRID = np.arange(-72, 73) * _STEP  # in deviations of the prior
_POWERS = _GRID ** np.arange(3)[:, None] * np.exp(-(_GRID**2) / 2)
_LEAST_CURVATURE = 1e-12  # so that a row's pseudo-observation stays finite


class LeastSquares(NamedTuple):
    """The weighted least-squares problem of rows X under a normal posterior of the weights."""

    X: Matrix
    mean: Floats
    first_variance: Callable[[], float]  # of the first row's linear predictor
    distance: Callable[[Floats], float]  # squared Mahalanobis distance of weights from the mean
    solve: Callable[[Floats, Floats, Floats], Floats]
    """The posterior mean, given normal outcomes, their weights and a starting point."""


def pseudo_observations(
    link: Link, problem: LeastSquares, y: Floats, weight: Floats, offsets: Floats
) -> tuple[Floats, Floats]:
    """Normal outcomes and their weights, one for each row. The outcomes include the offsets.

    Rows with one context and one offset bear on a single linear predictor, whose exact posterior
    mean and variance are matched. Other rows are fitted jointly, by Laplace's approximation.
    """
    X = problem.X
    if len(y) > 1 and (np.ptp(offsets) > 0 or _rows_differ(X)):
        eta = _joint_mode(link, problem, y, weight, offsets)
        if correction := _continuity_correction(link, problem, y, weight, eta, offsets):
            y = y + correction
            eta = _joint_mode(link, problem, y, weight, offsets)
        return _working_response(link, eta, y, weight)
    total = float(weight.sum())
    location = float((X[:1] @ problem.mean)[0] + offsets[0])
    outcome, precision = match_moments(
        link, location, problem.first_variance(), float(weight @ y) / total, total
    )
    return np.full(len(y), outcome), weight * (precision / total)


def _continuity_correction(
    link: Link, problem: LeastSquares, y: Floats, weight: Floats, eta: Floats, offsets: Floats
) -> float:
    """What to add to each outcome of a batch with no event, or nothing else, under a vague prior.

    Its mode `eta` lies where the likelihood is flat, so a normal fitted there would allow rates
    that the batch rules out. Up to half an event in all moves the mode to where it is curved.
    """
    if np.ptp(y) > 0 or link.variance(y[:1]).item() > 0:
        return 0.0
    fitted = float(weight @ (link.mean(eta) - y))
    if abs(fitted) >= 0.5 or abs(weight @ (link.mean(problem.X @ problem.mean + offsets) - y)) < 5:
        return 0.0
    return (0.5 - abs(fitted)) * (-1 if y[0] else 1) / float(weight.sum())


def _rows_differ(X: Matrix) -> bool:
    overlapping = (X[block.start : block.stop + 1] for block in blocks(X))
    return any(abs(rows[1:] - rows[:-1]).sum() > 0 for rows in overlapping)


def _working_response(link: Link, eta: Any, y: Any, weight: Any) -> tuple[Any, Any]:
    """The normal observation with the log-likelihood's slope and curvature at eta."""
    curvature = np.maximum(link.curvature(eta), _LEAST_CURVATURE)
    return eta + (y - link.mean(eta)) / curvature, weight * curvature


def _joint_mode(
    link: Link, problem: LeastSquares, y: Floats, weight: Floats, offsets: Floats
) -> Floats:
    """The rows' linear predictors at the most probable weights: Newton's method, step halving."""

    def loss(weights: Floats, eta: Floats) -> float:
        return float(weight @ (link.cumulant(eta) - y * eta)) + problem.distance(weights) / 2

    weights, eta = np.zeros_like(problem.mean), offsets
    if problem.mean.any():
        starts = (problem.mean, problem.X @ problem.mean + offsets), (weights, eta)
        weights, eta = min(starts, key=lambda start: loss(*start))
    current = loss(weights, eta)
    for _ in range(200):
        outcomes, precisions = _working_response(link, eta, y, weight)
        outcomes -= offsets
        step = problem.solve(outcomes, precisions, weights) - weights
        change = problem.X @ step
        move = float(np.abs(change).max())
        if move < 1e-4:  # convergence is quadratic, and learning the rows is one more step
            return np.asarray(eta + change)
        while not (trial := loss(weights + step, eta + change)) < current:
            step, change, move = step / 2, change / 2, move / 2
            if not 1e-7 < move < math.inf:
                return eta
        weights, eta, current = weights + step, eta + change, trial
    return eta


def match_moments(
    link: Link, location: float, variance: float, y: float, weight: float
) -> tuple[float, float]:
    """The observation and weight that give N(location, variance) its exact posterior moments.

    Most outcomes move the prior little, and then a fixed grid over it integrates the posterior.
    """
    deviation = math.sqrt(variance)
    if deviation * _STEP * (1 + weight) < 2 * link.smoothness:
        likelihood = link.likelihood(deviation * _GRID + location, y, weight)
        mass, first, second = _POWERS.dot(likelihood).tolist()
        if mass > 1e-200 and abs(shift := first / mass) < 2.5:  # the posterior lies within the grid
            spread = second / mass - shift**2
            # It must be neither too narrow for the grid nor within rounding of the prior.
            if 4 * _STEP**2 < spread < 1 - 1e-8:
                outcome = location + deviation * shift / (1 - spread)
                return outcome, (1 - spread) / (spread * variance)
    return _match_at_mode(link, location, variance, y, weight)


def _match_at_mode(
    link: Link, location: float, variance: float, y: float, weight: float
) -> tuple[float, float]:
    """`match_moments` for any outcome, with nodes that are placed around the posterior's mode."""
    if variance < 1e-100:
        return _working_response(link, location, y, weight)

    def log_density(eta: Any) -> Any:
        return weight * (y * eta - link.cumulant(eta)) - (eta - location) ** 2 / (2 * variance)

    mode = _mode(link, location, variance, y, weight)
    width = 1 / math.sqrt(1 / variance + weight * link.curvature(mode))
    if width < 0.01:  # normal to within rounding, which a difference of precisions would magnify
        return _working_response(link, mode, y, weight)

    # The density is log-concave but may be lopsided, so each side gets nodes out to its own end.
    peak = log_density(mode)
    reach = np.outer([-width, width], 2.0 ** np.arange(-24, 24, 0.5))
    ends = reach[[0, 1], np.argmax(log_density(mode + reach) < peak - 30, axis=1)]
    offsets = np.outer(ends, (_NODES + 1) / 2).ravel()
    logs = log_density(mode + offsets)
    mass = np.outer(np.abs(ends), _NODE_WEIGHTS).ravel() * np.exp(logs - logs.max())
    mass /= mass.sum()
    shift = float(mass @ offsets)
    spread = float(mass @ (offsets - shift) ** 2)

    precision = max(1 / spread - 1 / variance, _LEAST_CURVATURE * min(weight, 1 / variance))
    mean = mode + shift
    return mean + (mean - location) / (variance * precision), precision


def _mode(link: Link, location: float, variance: float, y: float, weight: float) -> float:
    """Where the log posterior's slope is zero: Newton's method, bisecting when it is slow."""
    reach = variance * weight * float(y - link.mean(location))
    low, high = sorted((location, location + reach))
    eta, last = location, math.inf
    for _ in range(200):
        slope = weight * float(y - link.mean(eta)) - (eta - location) / variance
        low, high = (eta, high) if slope > 0 else (low, eta)
        step = slope / (weight * float(link.curvature(eta)) + 1 / variance)
        if abs(step) < 1e-7:
            return eta + step
        if abs(step) > last / 2 or not low <= eta + step <= high:
            step = math.sinh((math.asinh(low) + math.asinh(high)) / 2) - eta
        eta, last = eta + step, abs(step)
    return eta
