"""Links between a linear predictor and the mean outcome."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from bayesarms.core.types import Floats

MANY_DRAWS = 4096


class Link(ABC):
    """A canonical link: the log-likelihood of y at predictor eta is y * eta - cumulant(eta).

    The first three methods take floats or arrays.
    """

    smoothness: float
    """The longest step in eta over which the likelihood is smooth enough for quadrature."""

    @abstractmethod
    def cumulant(self, eta: Any) -> Any: ...

    @abstractmethod
    def mean(self, eta: Any) -> Any:
        """The cumulant's first derivative."""

    @abstractmethod
    def curvature(self, eta: Any) -> Any:
        """The cumulant's second derivative."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The curvature, which is also an outcome's variance, as a function of the mean."""

    @abstractmethod
    def moments(self, location: Any, scale: Any) -> tuple[Any, Any]:
        """The mean and deviation of mean(eta), for a normal eta."""

    def likelihood(self, eta: Floats, y: float, weight: float) -> Floats:
        """The likelihood of an outcome seen `weight` times, scaled to be at most 1."""
        logs = weight * (y * eta - self.cumulant(eta))
        return np.asarray(np.exp(logs - logs.max()))

    def mean_of_draws(self, eta: Floats) -> Floats:
        """`mean`, which may overwrite eta and be right to only six digits."""
        return np.asarray(self.mean(eta))


class Logit(Link):
    smoothness = 1.1

    _normal = np.linspace(-8, 8, 41)
    _normal_weights = np.exp(-(_normal**2) / 2) / np.exp(-(_normal**2) / 2).sum()
    _logistic = np.linspace(-24, 24, 61)
    _logistic_weights = expit(_logistic) * expit(-_logistic)
    _logistic_weights /= _logistic_weights.sum()

    def cumulant(self, eta: Any) -> Any:
        return np.logaddexp(0.0, eta)

    def mean(self, eta: Any) -> Any:
        return expit(eta)

    def curvature(self, eta: Any) -> Any:
        rarer = expit(-abs(eta))
        return rarer * (1 - rarer)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def likelihood(self, eta: Floats, y: float, weight: float) -> Floats:
        if weight == 1 and y in (0, 1):
            return np.asarray(expit(eta if y else -eta))
        return super().likelihood(eta, y, weight)

    def mean_of_draws(self, eta: Floats) -> Floats:
        """Computes the odds in single precision, in which NumPy's exp is three times as fast.

        The rates are doubles, so that those near 1 stay as distinct as `mean` leaves them.
        """
        if eta.size < MANY_DRAWS or not -80 < eta.min() <= eta.max() < 1e30:
            return np.asarray(expit(eta, out=eta))
        odds = np.negative(eta, dtype=np.float32)
        np.add(np.exp(odds, out=odds), 1, out=eta, dtype=float)
        return np.asarray(np.divide(1, eta, out=eta))

    def moments(self, location: Any, scale: Any) -> tuple[Any, Any]:
        rates = expit(location[..., None] + scale[..., None] * self._normal)
        mean = rates @ self._normal_weights
        variance = (rates - mean[..., None]) ** 2 @ self._normal_weights
        # Under a wide normal the sigmoid is a step that the grid would miss. There, integrate
        # the other way round: sigmoid(eta) ** k is the chance that k logistic draws are below eta.
        if (wide := scale > 2).any():
            above = ndtr((location[wide, None] - self._logistic) / scale[wide, None])
            mean[wide] = above @ self._logistic_weights
            second = above @ (2 * expit(self._logistic) * self._logistic_weights)
            variance[wide] = np.maximum(second - mean[wide] ** 2, 0)
        return mean, np.sqrt(variance)


class Log(Link):
    smoothness = 0.4

    def cumulant(self, eta: Any) -> Any:
        return np.exp(np.minimum(eta, 230.0))  # about 1e100: past any outcome, short of overflow

    mean = curvature = cumulant

    def moments(self, location: Any, scale: Any) -> tuple[Any, Any]:
        mean = self.mean(location + scale**2 / 2)
        return mean, mean * np.sqrt(np.expm1(np.minimum(scale**2, 230.0)))

    def variance(self, mean: Floats) -> Floats:
        return mean


LINKS: dict[str, Link] = {"logit": Logit(), "log": Log()}
