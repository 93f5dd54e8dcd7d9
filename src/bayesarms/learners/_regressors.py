"""Bayesian linear and generalised linear regression."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesarms.core import Columns, checks
from bayesarms.core.types import LARGEST, Floats, Ints, Matrix, Numbers, Seed
from bayesarms.inputs import as_array, as_column, as_floats, in_range, is_column, labels
from bayesarms.learners._base import StackedLearner
from bayesarms.learners._estimator import RegressorMixin
from bayesarms.learners._gathering import find_evidence
from bayesarms.learners._stack import Key, Stackable, handle_of
from bayesarms.posteriors import (
    LINKS,
    DiagonalCovariance,
    FullCovariance,
    Gaussian,
    GaussianPrior,
    Link,
    fit_normal,
)

Covariance = Literal["full", "diagonal"]

MOST_FULL_WEIGHTS = 5_000
MOST_BYTES = 4 * 2**30

TEXTBOOK = {"mu": 0.0, "alpha": 1.0, "beta": 1.0, "lam": 1.0, "a": 0.1, "b": 0.1}
"""The prior and noise arguments, with the values that stand for those that are not given."""


class Regressor(RegressorMixin, StackedLearner):
    """A learner whose mean outcome follows a linear function of X."""

    fit_intercept: bool
    covariance: Covariance = "full"
    mu: Numbers | None

    _nonnegative = ("weight", "squares")
    _precision: ClassVar[str] = "alpha"
    """The name of the parameter that is the weights' prior precision."""

    @property
    def coef_(self) -> Floats:
        """The posterior mean of the weights, of shape (features,)."""
        return self._weights()[int(self.fit_intercept) :]

    @property
    def intercept_(self) -> float:
        """The posterior mean of the intercept, or 0 without `fit_intercept`."""
        weights = self._weights()
        return float(weights[0]) if self.fit_intercept else 0.0

    @property
    def coef_covariance_(self) -> Matrix:
        """The posterior covariance of `coef_`, of shape (features, features).

        With `covariance="diagonal"` it is a sparse array. With unknown noise it is infinite until
        `a_` is above 1.
        """
        with handle_of(self).locked():
            posterior, row = self._fitted()
            first = int(self.fit_intercept)
            covariance = posterior.covariance(row)[first:, first:]
            if (noise := posterior.noise(slice(row, row + 1))) is None:
                return covariance
            a, b = (value.item() for value in noise)
            return covariance * b / (a - 1) if a > 1 else np.full_like(covariance, np.inf)

    @property
    def cov_inv_(self) -> Matrix:
        """The inverse of `coef_covariance_`. With unknown noise it is in units of 1 / sigma^2."""
        with handle_of(self).locked():
            posterior, row = self._fitted()
            first = int(self.fit_intercept)
            covariance = posterior.covariance(row)[first:, first:]
        if sparse.issparse(covariance):
            return sparse.diags_array(1 / covariance.diagonal(), format="csr")
        return np.linalg.inv(covariance)

    @property
    def n_features_in_(self) -> int:
        """How many features it has seen."""
        if (columns := self._columns()) is None:
            raise AttributeError(f"This {type(self).__name__} has not seen any features yet")
        return columns.width

    @property
    def has_own_prior(self) -> bool:  # type: ignore[override]
        return any(getattr(self, name, None) is not None for name in TEXTBOOK)

    def prior_value(self, name: str) -> Any:
        return TEXTBOOK.get(name) if (value := getattr(self, name)) is None else value

    def stack_key(self) -> Key:
        if self.covariance not in ("full", "diagonal"):
            raise ValueError(f"covariance must be 'full' or 'diagonal', got {self.covariance!r}")
        if self.fit_intercept not in (True, False):
            raise ValueError(f"fit_intercept must be True or False, got {self.fit_intercept!r}")
        for name, low in (("mu", -LARGEST), (self._precision, 1 / LARGEST)):
            if _is_scalar(value := self.prior_value(name)):
                checks.number(name, value, low)
            else:
                in_range(name, _entries(name, value), low)
        return self.covariance, "intercept" if self.fit_intercept else "no intercept"

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Gaussian:
        assert columns is not None
        self.check_columns(columns, len(learners))
        mean, precision = (_stacked(name, learners, columns) for name in ("mu", self._precision))
        prior = GaussianPrior(mean, precision, *self._noise_prior(learners))
        family = FullCovariance if self.covariance == "full" else DiagonalCovariance
        posterior = family(prior, bool(self.fit_intercept), self._link())
        posterior.given_prior = any(each.has_own_prior for each in learners)
        if not posterior.given_prior and handle_of(self).contextual is not None:
            posterior.units = posterior.new_units()
        return posterior

    def evidence_shapes(self, columns: Columns | None) -> dict[str, tuple[int, ...]]:
        if columns is None:
            raise ValueError("a regressor's evidence has no columns")
        weights = columns.width + int(self.fit_intercept)
        if self.covariance == "full":
            return {"triangle": (weights + 1, weights + 1), "weight": ()}
        return {"squares": (weights,), "products": (weights,)}

    def prior_width(self) -> int | None:
        for name in ("mu", self._precision):
            if not _is_scalar(value := self.prior_value(name)) and len(_entries(name, value)) > 1:
                return len(_entries(name, value)) - int(self.fit_intercept)
        return None

    def check_columns(self, columns: Columns, learners: int) -> None:
        for name in ("mu", self._precision):
            self._per_weight(name, columns)
        weights, full = columns.width + int(self.fit_intercept), self.covariance == "full"
        size = learners * 16 * weights * (weights if full else 1)
        if size > MOST_BYTES or (full and weights > MOST_FULL_WEIGHTS):
            advice = "NormalRegressor or BayesianGLM with covariance='diagonal'"
            raise ValueError(
                f"A {self.covariance} covariance of {weights:,} features for {learners:,} "
                f"model(s) needs {size / 2**30:,.1f} GiB. The limits are 4 GiB and, for a full "
                f"one, {MOST_FULL_WEIGHTS:,} features. Use {advice if full else 'fewer features'}"
            )

    def _noise_prior(self, learners: Sequence[Self]) -> tuple[Floats, Floats | None]:
        """The `beta` and `noise` of a `GaussianPrior`."""
        return np.ones(len(learners)), None

    def _link(self) -> Link | None:
        return None

    def _per_weight(self, name: str, columns: Columns) -> Floats:
        """A parameter as one number, or one per weight. Labels are matched with the columns."""
        value, weights = self.prior_value(name), columns.width + int(self.fit_intercept)
        if _is_scalar(value):
            return np.array([value], dtype=float)
        if len(entries := _entries(name, value)) not in (1, weights):
            raise ValueError(
                f"{name} has {len(entries)} entries, but the model has {weights} weights"
            )
        if (record := labels.read_record(value)) and columns.names:
            intercept = [key for key in record[0] if key not in columns.names][: self.fit_intercept]
            entries = as_array(labels.by_column(name, value, [*intercept, *columns.names]))
        return as_floats(entries)

    def _fitted(self) -> tuple[Gaussian, int]:
        """The posterior that holds this learner's weights, and its row there."""
        self.n_features_in_  # noqa: B018 (raises if there are no weights yet)
        stack, row = self._stack()
        assert isinstance(stack.posterior, Gaussian)
        return stack.posterior, row

    def _weights(self) -> Floats:
        with handle_of(self).locked():
            posterior, row = self._fitted()
            return np.array(posterior.weights(row, slice(None)))


class NormalRegressor(Regressor):
    """Linear regression with a known noise level.

    If none of its prior or noise arguments is given, an agent takes their scale from the data.
    Otherwise, and when it is used alone, `alpha` and `beta` default to 1, and `mu` to 0.

    Args:
        alpha: The prior precision of each weight.
        beta: The precision of the noise: one over its variance.
        mu: The prior mean of the weights: one number, one per weight, or a dict by column.
        fit_intercept: Add a first, constant feature, with the same prior as the others.
        covariance: `"diagonal"` drops the correlations between weights, to serve wide sparse X.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: At first use, if a parameter is out of range or does not fit the features.

    >>> NormalRegressor().fit([[1.0], [2.0]], [2.0, 5.0]).coef_
    array([2.])
    """

    def __init__(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        *,
        mu: Numbers | None = None,
        fit_intercept: bool = False,
        covariance: Covariance = "full",
        random_state: Seed = None,
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.mu = mu
        self.fit_intercept = fit_intercept
        self.covariance = covariance
        self.random_state = random_state

    def stack_key(self) -> Key:
        checks.positive("alpha", self.prior_value("alpha"))
        checks.positive("beta", self.prior_value("beta"))
        return "NormalRegressor", *super().stack_key()

    def fitted_prior(self, posterior: Any, rows: Ints) -> dict[str, Any] | None:
        if self.covariance != "full":
            return super().fitted_prior(posterior, rows)
        if len(rows) < 2:
            return None
        mean, precision, _ = fit_normal(posterior, rows)
        prior = {"mu": mean, "fit_intercept": posterior.intercept, "alpha": precision[0]}
        if np.ptp(posterior.prior.beta) == 0:
            prior["beta"] = posterior.prior.beta[0]
        return prior

    def _noise_prior(self, learners: Sequence[Self]) -> tuple[Floats, None]:
        return np.array([each.prior_value("beta") for each in learners], dtype=float), None


class NormalInverseGammaRegressor(Regressor):
    """Linear regression that also learns the noise variance, sigma^2.

    If none of its prior or noise arguments is given, an agent takes their scale from the data.
    Otherwise, and when it is used alone, `mu` defaults to 0, `lam` to 1, and `a` and `b` to 0.1.

    Args:
        mu: The prior mean of the weights: one number, one per weight, or a dict by column.
        lam: The weights' prior precision, in units of 1 / sigma^2, given as `mu` is.
        a: The shape of sigma^2's inverse-gamma prior: half the observations that it is worth.
        b: Its scale. b / a is a prior guess of sigma^2.
        fit_intercept: Add a first, constant feature, with the same prior as the others.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: At first use, if a parameter is out of range or does not fit the features.

    >>> NormalInverseGammaRegressor(a=1.0).fit([[1.0], [1.0]], [1.0, 2.0]).a_
    2.0
    """

    _precision = "lam"

    def __init__(
        self,
        *,
        mu: Numbers | None = None,
        lam: Numbers | None = None,
        a: float | None = None,
        b: float | None = None,
        fit_intercept: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.mu = mu
        self.lam = lam
        self.a = a
        self.b = b
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    @property
    def a_(self) -> float:
        """The shape of sigma^2's posterior."""
        return self._noise()[0]

    @property
    def b_(self) -> float:
        """The scale of sigma^2's posterior."""
        return self._noise()[1]

    def stack_key(self) -> Key:
        checks.positive("a", self.prior_value("a"))
        checks.positive("b", self.prior_value("b"))
        return "NormalInverseGammaRegressor", *super().stack_key()

    def fitted_prior(self, posterior: Any, rows: Ints) -> dict[str, Any] | None:
        if len(rows) < 2:
            return None
        mean, precision, variance = fit_normal(posterior, rows)
        weights = {"mu": mean, "fit_intercept": posterior.intercept, "lam": precision}
        return weights | {"a": 1.0, "b": variance}

    def _noise_prior(self, learners: Sequence[Self]) -> tuple[Floats, Floats]:
        noise = np.array(
            [[each.prior_value(name) for name in "ab"] for each in learners], dtype=float
        )
        return np.ones(len(learners)), noise

    def _noise(self) -> tuple[float, float]:
        with handle_of(self).locked():
            if not handle_of(self).learned():
                return float(self.prior_value("a")), float(self.prior_value("b"))
            posterior, row = self._fitted()
            a, b = np.ravel(posterior.noise(slice(row, row + 1)) or ()).tolist()
            return a, b


class BayesianGLM(Regressor):
    """Logistic or Poisson regression, with a normal approximation of the posterior.

    One row is a rank-one update. A batch is fitted jointly, so its order makes no difference.
    If neither `alpha` nor `mu` is given, an agent takes the prior's scale from the data.
    Otherwise, and when it is used alone, `alpha` defaults to 1 and `mu` to 0.

    Args:
        alpha: The prior precision of the weights, given as `mu` is.
        link: `"logit"` for outcomes in [0, 1], `"log"` for counts.
        mu: The prior mean of the weights: one number, one per weight, or a dict by column.
        fit_intercept: Add a first, constant feature, with the same prior as the others.
        covariance: `"diagonal"` drops the correlations between weights, to serve wide sparse X.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: At first use, if a parameter is out of range or does not fit the features.

    >>> glm = BayesianGLM(alpha=0.01).fit([[1], [1]], [1, 0], sample_weight=[25, 975])
    >>> glm.predict([[1]]).round(3)
    array([0.025])
    """

    def __init__(
        self,
        alpha: Numbers | None = None,
        *,
        link: Literal["logit", "log"] = "logit",
        mu: Numbers | None = None,
        fit_intercept: bool = False,
        covariance: Covariance = "full",
        random_state: Seed = None,
    ) -> None:
        self.alpha = alpha
        self.link = link
        self.mu = mu
        self.fit_intercept = fit_intercept
        self.covariance = covariance
        self.random_state = random_state

    @property
    def outcome_range(self) -> tuple[float, float]:  # type: ignore[override]
        """From 0 to 1 under the logit link, and any count under the log link."""
        return 0.0, (1.0 if self.link == "logit" else LARGEST)

    def stack_key(self) -> Key:
        if self.link not in ("logit", "log"):
            raise ValueError(f"link must be 'logit' or 'log', got {self.link!r}")
        return "BayesianGLM", *super().stack_key(), self.link

    def _link(self) -> Link:
        return LINKS[self.link]


def _is_scalar(value: Any) -> bool:
    return type(value) is float or not (is_column(value) or isinstance(value, tuple | Mapping))


def _entries(name: str, value: Any) -> NDArray[Any]:
    record = labels.read_record(value)
    return as_column(name, value if record is None else record[1])


def _stacked(name: str, learners: Sequence[Regressor], columns: Columns) -> Floats:
    """A parameter as an array of shape (learners, weights), which takes no room if it is scalar."""
    weights = columns.width + int(learners[0].fit_intercept)
    values = [learner.prior_value(name) for learner in learners]
    if all(map(_is_scalar, values)):
        return np.broadcast_to(np.array(values, dtype=float)[:, None], (len(learners), weights))
    values = [learner._per_weight(name, columns) for learner in learners]
    if len({len(value) for value in values}) > 1:
        values = [np.broadcast_to(value, weights) for value in values]
    return np.broadcast_to(values, (len(learners), weights))


def sure_of_equal_outcomes(learners: Sequence[Stackable]) -> list[int]:
    """The indices of the learners whose noise estimate is near 0, as all outcomes were equal."""
    some = {
        i: one for i, one in enumerate(learners) if isinstance(one, NormalInverseGammaRegressor)
    }
    indices = np.array([*some])
    shapes = np.array([one.prior_value("a") for one in some.values()])
    found = []
    for evidence, (positions, rows) in find_evidence([*some.values()]).items():
        arrays = evidence.take(rows).arrays
        squares = np.vecdot(arrays["triangle"][:, :, -1], arrays["triangle"][:, :, -1])
        average = arrays["total"] / np.maximum(arrays["count"], 1e-300)
        equal = np.isclose(squares, arrays["weight"] * average**2, rtol=1e-12, atol=0)
        # The data must outweigh the noise's prior two to one, and be at least three rows.
        sure = arrays["weight"] >= np.maximum(4 * shapes[positions], 3)
        if evidence.shared is not None:  # then an arm with only zeros has the noise of them all
            sure &= average != 0
        found += indices[positions][equal & sure].tolist()
    return sorted(found)
