"""Learners that count outcomes and take no notice of the values in X."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bayesarms.core import Columns, checks
from bayesarms.core.types import LARGEST, Floats, Ints, Seed
from bayesarms.learners._base import StackedLearner
from bayesarms.learners._stack import Key, handle_of
from bayesarms.posteriors import Beta, Dirichlet, Gamma, Posterior, fit_beta, fit_gamma


class _Counting(StackedLearner):
    """A learner whose posterior parameters are its prior's plus counts."""

    reads_features = False
    independent_rows = True
    _nonnegative = ("outcomes", "events_exposure")

    def _parameters(self) -> list[float]:
        with handle_of(self).locked():
            stack, row = self._stack()
            posterior: Any = stack.posterior
            return list((posterior.prior[row] + posterior.counts[row].clip(0)).tolist())


class _AlphaBeta(_Counting):
    def __init__(self, alpha: float = 1.0, beta: float = 1.0, *, random_state: Seed = None) -> None:
        self.alpha = alpha
        self.beta = beta
        self.random_state = random_state

    @property
    def alpha_(self) -> float:
        """The posterior's alpha."""
        return self._parameters()[0]

    @property
    def beta_(self) -> float:
        """The posterior's beta."""
        return self._parameters()[1]

    def _checked_key(self, name: str) -> Key:
        checks.positive("alpha", self.alpha)
        checks.positive("beta", self.beta)
        return (name,)


def _priors(learners: Sequence[_AlphaBeta]) -> Floats:
    return np.array([(learner.alpha, learner.beta) for learner in learners], dtype=float)


def _named(alpha: float, beta: float) -> dict[str, Any]:
    return {"alpha": alpha, "beta": beta}


class BetaBernoulli(_AlphaBeta):
    """A rate of clicks or conversions, with a Beta prior. Outcomes lie in [0, 1].

    Args:
        alpha: How many successes the prior is worth.
        beta: How many failures.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: At first use, if `alpha` or `beta` is not positive.

    >>> learner = BetaBernoulli().fit([[1]] * 3, [1, 0, 0])
    >>> learner.alpha_, learner.beta_
    (2.0, 3.0)
    """

    outcome_range = (0.0, 1.0)

    def stack_key(self) -> Key:
        return self._checked_key("BetaBernoulli")

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        return Beta(_priors(learners))

    def evidence_shapes(self, columns: Columns | None) -> dict[str, tuple[int, ...]]:
        return {"outcomes": (2,)}

    def fitted_prior(self, posterior: Any, rows: Ints) -> dict[str, Any] | None:
        return _named(*fit_beta(posterior.counts[rows].clip(0))) if len(rows) > 1 else None


class GammaPoisson(_AlphaBeta):
    """A rate of events, with a Gamma prior. Outcomes are counts, 0 or more.

    Args:
        alpha: The prior's shape: how many events it is worth.
        beta: Its rate: in how many observations.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: At first use, if `alpha` or `beta` is not positive.

    >>> GammaPoisson().fit([[1]] * 2, [3, 5]).predict([[1]])
    array([3.])
    """

    outcome_range = (0.0, LARGEST)

    def stack_key(self) -> Key:
        return self._checked_key("GammaPoisson")

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        return Gamma(_priors(learners))

    def evidence_shapes(self, columns: Columns | None) -> dict[str, tuple[int, ...]]:
        return {"events_exposure": (2,)}

    def fitted_prior(self, posterior: Any, rows: Ints) -> dict[str, Any] | None:
        return _named(*fit_gamma(posterior.counts[rows])) if len(rows) > 1 else None


class DirichletCategorical(_Counting):
    """The shares of several classes. Outcomes are the classes' labels.

    Draws and predictions have a last axis of classes, in the order of `alphas`. An arm with this
    learner needs a reward function that says what they are worth.

    Args:
        alphas: Each class, and how many sightings of it the prior is worth.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: At first use, if there are fewer than two classes or a count is not positive.

    >>> DirichletCategorical({"none": 1, "click": 1, "buy": 1}).fit([[1]], ["buy"]).alphas_
    {'none': 1.0, 'click': 1.0, 'buy': 2.0}
    """

    def __init__(self, alphas: Mapping[Any, float], *, random_state: Seed = None) -> None:
        self.alphas = alphas
        self.random_state = random_state

    @property
    def alphas_(self) -> dict[Any, float]:
        """The posterior count of each class."""
        return dict(zip(self.alphas, self._parameters(), strict=True))

    @property
    def outcome_classes(self) -> Sequence[Hashable]:  # type: ignore[override]
        """The keys of `alphas`."""
        return tuple(self.alphas)

    def stack_key(self) -> Key:
        if not isinstance(self.alphas, Mapping) or len(self.alphas) < 2:
            raise ValueError(f"alphas must be a dict of two or more classes, got {self.alphas!r}")
        for label, alpha in self.alphas.items():
            checks.positive(f"alphas[{label!r}]", alpha)
            if isinstance(label, tuple):
                raise ValueError(f"alphas has the class {label!r}, which would read as a row of y")
        return "DirichletCategorical", *self.alphas

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        return Dirichlet(np.array([[*learner.alphas.values()] for learner in learners], float))

    def evidence_shapes(self, columns: Columns | None) -> dict[str, tuple[int, ...]]:
        return {"outcomes": (len(self.alphas),)}
