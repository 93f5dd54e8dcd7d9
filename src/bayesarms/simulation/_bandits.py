"""Problems to play: each says what every arm is expected to pay, and draws what it does pay."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from bayesarms.core import checks
from bayesarms.core.types import LARGEST, Floats, Ints, Numbers, Outcomes, Table
from bayesarms.inputs import (
    as_array,
    as_column,
    count_rows,
    in_range,
    labels,
    read_by_arm,
    take_rows,
)


class Bandit(Protocol):
    """All that `simulate` needs of a problem. Several runs are played side by side.

    >>> from itertools import cycle
    >>> class Seesaw:
    ...     def rounds(self, runs, rng):
    ...         return cycle((None, np.tile(means, (len(runs), 1))) for means in np.eye(2))
    ...     def outcomes(self, means, rng):
    ...         return means
    >>> next(Seesaw().rounds(np.arange(1), np.random.default_rng()))
    (None, array([[1., 0.]]))
    """

    def rounds(self, runs: Ints, rng: np.random.Generator, /) -> Iterator[tuple[Any, Floats]]:
        """Pose the problem, step after step.

        Args:
            runs: The numbers of the runs that are played side by side.
            rng: The random stream of the problem.

        Returns:
            For each step, X with a row per run (or None), and the expected outcomes, of shape
            (runs, arms).
        """

    def outcomes(self, means: Floats, rng: np.random.Generator, /) -> Floats:
        """Draw what the chosen arms pay.

        Args:
            means: The expected outcome of the arm that each run chose, of shape (runs,).
            rng: The random stream of the outcomes.

        Returns:
            One outcome per run.
        """


class _Fixed(Bandit):
    """Arms whose means are given: one row for all runs, or one row per run."""

    def __init__(self, name: str, means: Any, low: float, high: float) -> None:
        names, table = read_by_arm(means, name)
        named = names and (isinstance(means, Mapping) or not labels.is_default(names))
        self._tokens, given = names if named else None, as_array(table)
        if given.ndim not in (1, 2) or not given.size:
            raise ValueError(f"{name} must have shape (arms,) or (runs, arms), got {given.shape}")
        rows = np.indices(given.shape)[0].ravel()
        self._means = in_range(name, given.ravel(), low, high, rows).reshape(given.shape).copy()
        self._runs = len(given) if given.ndim == 2 else None

    def rounds(self, runs: Ints, rng: np.random.Generator) -> Iterator[tuple[None, Floats]]:
        return repeat((None, self._start(runs)))

    def _start(self, runs: Ints) -> Floats:
        means = self._means[runs] if self._runs else np.tile(self._means, (len(runs), 1))
        return np.asfortranarray(means)  # the order in which each run's best is quickly found


class BernoulliBandit(_Fixed):
    """Arms that pay 1 or 0.

    Args:
        rates: Each arm's probability of paying, of shape (arms,) or (runs, arms), or by token.
        trials: How many times each choice is shown. The agent learns them together, and regret
            counts them all.

    Raises:
        ValueError: If a rate is not from 0 to 1.

    >>> BernoulliBandit([0.0, 1.0]).outcomes(np.array([1.0, 0.0]), np.random.default_rng())
    array([1., 0.])
    """

    def __init__(self, rates: Numbers, *, trials: int = 1) -> None:
        super().__init__("rates", rates, 0, 1)
        self._trials = checks.integer("trials", trials)

    def outcomes(self, means: Floats, rng: np.random.Generator) -> Floats:
        if self._trials == 1:
            return (rng.random(len(means)) < means).astype(float)
        return np.asarray(rng.binomial(self._trials, means) / self._trials)


class DriftingBandit(BernoulliBandit):
    """Arms that pay 1 or 0, at rates that each take a random walk, reflected at 0 and 1.

    Args:
        rates: The first rates, of shape (arms,) or (runs, arms).
        drift: The standard deviation of one step of the walk.

    Raises:
        ValueError: If a rate or the drift is not from 0 to 1.

    >>> next(DriftingBandit([0.2, 0.7]).rounds(np.arange(1), np.random.default_rng()))
    (None, array([[0.2, 0.7]]))
    """

    def __init__(self, rates: Numbers, drift: float = 0.01) -> None:
        super().__init__(rates)
        self._drift = checks.fraction("drift", drift)

    def rounds(self, runs: Ints, rng: np.random.Generator) -> Iterator[tuple[None, Floats]]:
        rates = self._start(runs)
        while True:
            yield None, rates
            rates = 1 - np.abs(1 - (rates + rng.normal(0, self._drift, rates.shape)) % 2)


class GaussianBandit(_Fixed):
    """Arms that pay their mean plus normal noise.

    Args:
        means: Each arm's mean, of shape (arms,) or (runs, arms).
        noise: The standard deviation of the noise.

    Raises:
        ValueError: If a mean is not a number, or the noise is negative.

    >>> GaussianBandit([3, 5], noise=0).outcomes(np.array([5.0]), np.random.default_rng())
    array([5.])
    """

    def __init__(self, means: Numbers, noise: float = 1.0) -> None:
        super().__init__("means", means, -LARGEST, LARGEST)
        self._noise = checks.number("noise", noise, 0)

    def outcomes(self, means: Floats, rng: np.random.Generator) -> Floats:
        return means + self._noise * rng.standard_normal(len(means))


class ClassificationBandit(Bandit):
    """A labelled table as a contextual bandit: one arm per class, which pays 1 if it is the row's.

    Each run plays the rows in an order of its own, and shuffles them again when they run out.

    Args:
        X: The contexts: an array, a sparse matrix or a frame.
        y: Each row's class.

    Attributes:
        classes: The classes in sorted order, which is the order of the arms unless an agent's
            tokens are the classes.

    Raises:
        ValueError: If X and y differ in length, or a row has no class.

    >>> ClassificationBandit([[0.1], [0.9], [0.8]], ["low", "high", "high"]).classes
    ['high', 'low']
    """

    def __init__(self, X: Table, y: Outcomes) -> None:
        labels.check_aligned(y=y, X=X)
        given = as_column("y", y)
        checks.same_length(len(given), "y", X=count_rows(X))
        missing = [label is None or label != label for label in given.tolist()]
        if any(missing) or not missing:
            row = missing.index(True) if missing else 0
            raise ValueError(f"y must give a class for every row, but row {row} has none")
        classes, self._labels = np.unique(given, return_inverse=True)
        self.classes: list[Any] = classes.tolist()
        self._tokens = self.classes
        self._X = sparse.csr_array(X) if sparse.issparse(X) else X

    def rounds(self, runs: Ints, rng: np.random.Generator) -> Iterator[tuple[Any, Floats]]:
        arms = np.arange(len(self.classes))
        while True:
            orders = [rng.permutation(len(self._labels)).astype(np.int32) for _ in runs]
            for rows in np.transpose(orders):
                yield take_rows(self._X, rows), (self._labels[rows, None] == arms).astype(float)

    def outcomes(self, means: Floats, rng: np.random.Generator) -> Floats:
        return means
