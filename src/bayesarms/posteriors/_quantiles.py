"""Quantiles of the Beta and gamma distributions that stay right at very large counts.

SciPy's inverse functions are quick, but some large shapes defeat them without any warning.
"""

import numpy as np
from scipy.special import betainc, betaincinv, gammaincinv, ndtri

from bayesarms.core.types import Floats

LARGE_SHAPE = 1e5
"""SciPy's quantiles are right for shapes up to this size."""


def beta_quantile(a: Floats, b: Floats, level: float | Floats) -> Floats:
    """SciPy's quantile, or bisection wherever the distribution function shows it to be wrong."""
    result = np.asarray(betaincinv(a, b, level))
    if (a + b).max() > LARGE_SHAPE:
        a, b, levels = np.broadcast_arrays(a, b, level)
        tolerance = 1e-6 * np.minimum(levels, 1 - levels) + 1e-15
        if (wrong := ~(np.abs(betainc(a, b, result) - levels) <= tolerance)).any():
            result[wrong] = _bisect_beta(a[wrong], b[wrong], levels[wrong])
    return result


def gamma_quantile(shape: Floats, level: float | Floats) -> Floats:
    """For a rate of 1. At a large shape the cube root is normal (Wilson and Hilferty)."""
    result = np.asarray(gammaincinv(shape, level))
    if shape.max() <= LARGE_SHAPE:
        return result
    variance = 1 / (9 * np.maximum(shape, LARGE_SHAPE))
    cube_root = np.maximum(1 - variance + ndtri(level) * np.sqrt(variance), 0)
    return np.where(shape > LARGE_SHAPE, shape * cube_root**3, result)


def _bisect_beta(a: Floats, b: Floats, levels: Floats) -> Floats:
    """Positive floats sort as their bits do, so 62 steps over the bits find any one below 1."""
    bits = np.zeros(len(a), np.int64)
    for place in reversed(range(62)):
        trial = bits | (1 << place)
        bits = np.where(betainc(a, b, np.minimum(trial.view(float), 1)) < levels, trial, bits)
    return np.asarray((bits + 1).view(float))
