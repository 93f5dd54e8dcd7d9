"""Reward models for the doubly robust estimate. Each is fitted to some rows and predicts others."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from bayesarms.core import group_rows
from bayesarms.core.types import Floats, Ints, Matrix
from bayesarms.inputs import as_column, in_range, take_rows

Predict = Callable[[Ints], Floats]
"""Every arm's predicted reward at some rows of the log, of shape (1 or rows, arms)."""

LEAST_ROWS = 20
"""An arm with fewer rows to learn from is predicted by its mean."""

MOST_ROWS = 100_000
"""No fit takes more rows than this."""


class Regressor(Protocol):
    """A scikit-learn regressor."""

    def fit(self, X: Any, y: Any, /) -> Any: ...
    def predict(self, X: Any, /) -> Any: ...


class Models:
    """A model for each arm. `indices` has -1 for a logged arm that needs none."""

    def __init__(self, indices: Ints, y: Floats, arms: int) -> None:
        self.indices, self.y, self.arms = indices, y, arms

    def choose(
        self, regressor: Any, X: Any, as_numbers: Callable[[Any], Matrix]
    ) -> Callable[[Ints], Predict]:
        """How to fit: the user's regressor on X as given, or else a ridge on X as numbers."""
        if regressor is not None:
            if isinstance(regressor, type) or not hasattr(regressor, "predict"):
                raise TypeError(f"reward_model must be a scikit-learn regressor, got {regressor!r}")
            if hasattr(regressor, "__sklearn_tags__") and is_classifier(regressor):
                raise TypeError("reward_model must be a regressor: a classifier predicts no means")
            return partial(self._clones, regressor, np.ones((len(self.y), 1)) if X is None else X)
        if (features := as_numbers(X)) is None:
            return self._means
        if sparse.issparse(features):
            features = features[:, np.unique(features.indices)]
        return partial(self._ridges, features) if features.shape[1] else self._means

    def means(self, rows: Ints) -> Floats:
        """Each arm's mean, with one more row at the mean of all for the sake of unseen arms."""
        cells, y = self.indices[rows] + 1, self.y[rows]
        counts, totals = (np.bincount(cells, w, self.arms + 1)[1:] for w in (None, y))
        return np.asarray((totals + y.sum() / max(len(y), 1)) / (counts + 1))

    def _means(self, training: Ints) -> Predict:
        means = self.means(training)[None]
        return lambda rows: means

    def _ridges(self, X: Matrix, training: Ints) -> Predict:
        """All arms are predicted by one product, which matters when there are thousands."""
        intercepts, slopes = self.means(training), np.zeros((X.shape[1], self.arms))
        for arm, rows in self._rows_by_arm(training):
            scaler = StandardScaler(with_mean=False)
            # This penalty expects the features together to explain about a sixth of the variance.
            ridge = Ridge(alpha=5.0 * X.shape[1]).fit(scaler.fit_transform(X[rows]), self.y[rows])
            intercepts[arm], slopes[:, arm] = ridge.intercept_, ridge.coef_ / scaler.scale_
        return lambda rows: np.asarray(X[rows] @ slopes + intercepts)

    def _clones(self, regressor: Any, X: Any, training: Ints) -> Predict:
        means = self.means(training)
        fitted = {
            arm: clone(regressor).fit(take_rows(X, rows), self.y[rows])
            for arm, rows in self._rows_by_arm(training)
        }

        def predict(rows: Ints) -> Floats:
            part, result = take_rows(X, rows), np.tile(means, (len(rows), 1))
            for arm, model in fitted.items():
                name = "reward_model's prediction"
                values = as_column(name, model.predict(part))
                result[:, arm] = in_range(name, values, rows=rows)
            return result

        return predict

    def _rows_by_arm(self, training: Ints) -> Iterator[tuple[int, Ints]]:
        """Each arm that has enough rows, and those rows. `training` is in random order."""
        for arm, at in group_rows(self.indices[training]):
            if arm >= 0 and len(at) >= LEAST_ROWS:
                yield arm, training[at[:MOST_ROWS]]
