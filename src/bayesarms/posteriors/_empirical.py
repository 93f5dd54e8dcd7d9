"""Empirical Bayes: the prior under which several arms' evidence is most likely, within limits.

Arms that look identical make the likeliest prior a spike. So a fitted prior is never worth more
than `STRONGEST` events, nor more than the data can support: K arms of n observations measure
the spread between arms only down to about that of a prior worth n sqrt(K) observations.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, expit, gammaln, logit

from bayesarms.core.types import LARGEST, Floats, Ints
from bayesarms.posteriors._full import FullCovariance

STRONGEST = 100.0
WEAKEST = 0.5
"""Below this shape, nearly all of a Beta's or a Gamma's draws are about zero."""


def fit_beta(counts: Floats) -> tuple[float, float]:
    """(alpha, beta), from a row of successes and failures for each arm."""
    wins, losses = counts.T

    def shapes(centre: float, strength: float) -> tuple[float, float]:
        return strength * expit(centre), strength * expit(-centre)

    def fit(centre: float, strength: float) -> float:  # with half an event of each sort added
        a, b = shapes(centre, strength)
        likelihood = np.sum(betaln(a + wins, b + losses) - betaln(a, b))
        return float(likelihood - (np.logaddexp(0, centre) + np.logaddexp(0, -centre)) / 2)

    start = logit((wins.sum() + 0.5) / (counts.sum() + 1))
    centre, strength = _maximise(fit, start, counts.sum(axis=1))
    rarer = expit(-abs(centre))
    a, b = shapes(centre, np.clip(strength, WEAKEST / rarer, STRONGEST / rarer))
    return float(_in_range(a)), float(_in_range(b))


def fit_gamma(counts: Floats) -> tuple[float, float]:
    """(shape, rate), from a row of events and exposure for each arm."""
    events, exposure = counts.T

    def fit(centre: float, rate: float) -> float:  # with half an event added
        shape = rate * np.exp(centre)
        terms = gammaln(shape + events) - gammaln(shape) - shape * np.log1p(exposure / rate)
        return float(np.sum(terms - events * np.log(rate + exposure)) + centre / 2)

    centre, rate = _maximise(fit, np.log((events.sum() + 0.5) / exposure.sum()), exposure)
    shape = np.clip(rate * np.exp(centre), WEAKEST, STRONGEST)
    return float(shape), float(_in_range(shape / np.exp(centre)))


def fit_normal(posterior: FullCovariance, arms: Ints) -> tuple[Floats, Floats, float]:
    """The weights' prior mean and precision, and the noise variance, by MacKay's iteration.

    Where the noise is known, the weights share one precision and the variance is 1.
    """
    posterior.flush()
    prior, seen = posterior.prior, posterior.weight[arms].sum()
    known = prior.noise is None
    rows = posterior.triangle[arms] * np.sqrt(prior.beta[arms, None, None])
    X, mean = rows[:, :, :-1], prior.mean[arms[0]]
    gram, ones = X.transpose(0, 2, 1) @ X, np.ones(posterior.d)
    each = np.diagonal(gram, axis1=1, axis2=2).sum(axis=0) / seen  # one observation's precision
    if known:
        each = each.mean() * ones
    used = each > 0
    most = each * min(STRONGEST, _most_supported(posterior.weight[arms]))
    precision = np.where(used, np.minimum(each, most), prior.precision[arms[0]])
    variance = 1.0 if prior.noise is None else prior.noise[arms[0], 1] / prior.noise[arms[0], 0]
    for _ in range(100):
        covariance = np.linalg.inv(gram + np.diag(precision))
        gain = covariance @ X.transpose(0, 2, 1)
        # Each arm's own weights explain part of its residual; the shared mean takes the rest.
        pull = (precision[:, None] * gain @ (rows[:, :, -1] - X @ mean)[:, :, None]).sum(axis=0)
        mean = mean + _solve((precision[:, None] * gain @ X).sum(axis=0), pull[:, 0])
        residual = (rows[:, :, -1] - X @ mean)[:, :, None]
        offsets = gain @ residual
        spread = (offsets[:, :, 0] ** 2).sum(axis=0)
        squares = np.sum((residual - X @ offsets) ** 2) + spread @ precision
        if not known and squares > 1e-24 * np.sum(rows[:, :, -1] ** 2):
            variance = max(squares / max(seen - 1, 1), 1e-50)
        determined = (1 - precision * np.diagonal(covariance, axis1=1, axis2=2)).sum(axis=0)
        determined *= 1 - 1 / len(arms)  # the shared mean uses up one arm's worth
        if known:
            determined, spread = determined.sum() * ones, spread.sum() * ones
        likeliest = variance * determined / np.maximum(spread, 1e-200)
        last = precision
        precision = np.where(used, np.clip(likeliest, 1e-6 * each, most), last)
        if np.allclose(last, precision, rtol=1e-6, atol=0):
            break
    return mean.clip(-LARGEST, LARGEST), _in_range(precision), float(_in_range(variance))


def _in_range(values: float | Floats) -> Floats:
    return np.asarray(np.clip(values, 1 / LARGEST, LARGEST))


def _solve(matrix: Floats, right: Floats) -> Floats:
    """Solve with the diagonal scaled to 1. The solution is 0 in directions with no data."""
    diagonal = np.diagonal(matrix)
    unit = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    return np.asarray(unit * np.linalg.lstsq(unit[:, None] * matrix * unit, unit * right, 1e-10)[0])


def _most_supported(observations: Floats) -> float:
    return float(observations.mean() * np.sqrt(len(observations)) / 4)


def _maximise(
    fit: Callable[[float, float], float], start: float, observations: Floats
) -> tuple[float, float]:
    """The best centre and strength."""
    most = np.log(_most_supported(observations))
    best = minimize(
        lambda point: -fit(point[0], np.exp(point[1])),
        [start, most - 1],
        method="Nelder-Mead",
        bounds=[(start - 20, start + 20), (most - 30, most)],
        options={
            "initial_simplex": [[start, most - 1], [start + 0.5, most - 1], [start, most - 3]]
        },
    )
    return float(best.x[0]), float(np.exp(best.x[1]))
