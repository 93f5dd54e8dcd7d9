"""The `Learner` protocol, whole, for any family that can be stacked."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import ClassifierTags

from bayesarms.core import CandidateSet, Columns, Contexts, Feedback, NoContexts, Undo, checks
from bayesarms.core.types import Floats, Numbers, Outcomes, Seed, Table
from bayesarms.inputs import as_column, count_rows, labels, read_contexts, read_weights
from bayesarms.learners._estimator import BaseEstimator, available_if
from bayesarms.learners._gathering import (
    check_arrays,
    check_evidence,
    copy_to_stack,
    stack_of,
    with_siblings,
)
from bayesarms.learners._stack import Evidence, Stack, Stackable, check_outcomes, handle_of
from bayesarms.posteriors import Marginals


class StackedLearner(Stackable, BaseEstimator):
    """A scikit-learn estimator whose evidence is a row of a stack.

    Its parameters are the prior: setting one later changes the prior and keeps the evidence.
    """

    random_state: Seed
    _rng: np.random.Generator | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.overrides_partial_fit = cls.partial_fit is not StackedLearner.partial_fit

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the features that it has seen, if they came in a frame."""
        if (columns := self._columns()) is None or columns.names is None:
            raise AttributeError(f"This {type(self).__name__} has not seen a frame")
        return np.fromiter(columns.names, dtype=object)

    @property
    def classes_(self) -> NDArray[Any]:
        """The columns of `predict_proba`, in sorted order. Only clicks and classes have them."""
        if (classes := self.outcome_classes) is None:
            if not self._learns_clicks():
                raise AttributeError(f"The outcomes of {self!r} are neither clicks nor classes")
            return np.array([0, 1])
        if len({*map(type, classes)}) == 1:
            with suppress(TypeError):
                return np.array(sorted(cast(Any, classes)))
        return np.fromiter(classes, object)

    def fit(self, X: Table, y: Outcomes, sample_weight: Numbers | None = None) -> Self:
        """Forget all evidence, then learn these rows as `partial_fit` does.

        Args:
            X: The features, of shape (rows, features).
            y: The outcomes, of shape (rows,).
            sample_weight: How many times each row was seen: one number, or one per row.

        Returns:
            This learner.

        Raises:
            ValueError: If the input is refused. The old evidence then stays.
        """
        handle = handle_of(self)
        with handle.locked(), Undo() as undo:
            contexts, outcomes, weights = self._read_rows(X, y, sample_weight, None)
            stack = None
            if contexts.rows:
                stack = Stack([self], contexts.columns if self.reads_features else None)
                stack.learn(undo, _feedback(0, contexts, outcomes, weights))
            handle.move(stack)
        return self

    def partial_fit(self, X: Table, y: Outcomes, sample_weight: Numbers | None = None) -> Self:
        """Add some rows to the evidence.

        Args:
            X: The features, of shape (rows, features). A frame's columns are matched by name.
            y: The outcomes, of shape (rows,).
            sample_weight: How many times each row was seen: one number, or one per row.

        Returns:
            This learner.

        Raises:
            ValueError: If an outcome is out of range, X does not fit the features seen before,
                or the lengths differ. Nothing is then learned.
        """
        if learn := handle_of(self).on_partial_fit:
            outcomes = check_outcomes(self, as_column("y", y))
            weights = read_weights(sample_weight, len(outcomes))
            learn(X, outcomes, weights, lambda: self._read(X, self._columns()))
            return self
        with handle_of(self).locked(), Undo() as undo:
            contexts, outcomes, weights = self._read_rows(X, y, sample_weight, self._columns())
            if contexts.rows:
                stack, row = stack_of(self, contexts.columns)
                stack.learn(undo, _feedback(row, contexts, outcomes, weights))
        return self

    def predict(self, X: Table) -> Floats:
        """The posterior mean of the outcome.

        Args:
            X: The features, of shape (rows, features).

        Returns:
            An array of shape (rows,).

        Raises:
            ValueError: If X does not fit the features seen before.
        """
        return self._describe(X, lambda marginals: marginals.mean())

    @available_if(lambda self: self.classes_ is not None)
    def predict_proba(self, X: Table) -> Floats:
        """The probability of each outcome, for a learner of clicks or of classes.

        Args:
            X: The features, as for `predict`.

        Returns:
            An array of shape (rows, classes), in the order of `classes_`.
        """
        means = self.predict(X)
        if (classes := self.outcome_classes) is None:
            return np.column_stack([1 - means, means]).clip(0, 1)
        return means.reshape(-1, len(classes))[:, [*map(classes.index, self.classes_.tolist())]]

    def moments(self, X: Table) -> tuple[Floats, Floats]:
        """The posterior mean and standard deviation of the mean outcome.

        Args:
            X: The features, as for `predict`.

        Returns:
            Two arrays of shape (rows,).
        """
        with handle_of(self).locked():
            mean = self._describe(X, lambda marginals: marginals.mean())
            return mean, self._describe(X, lambda marginals: marginals.deviation())

    def quantiles(self, X: Table, level: float) -> Floats:
        """The posterior quantiles of the mean outcome.

        Args:
            X: The features, as for `predict`.
            level: A probability, strictly between 0 and 1.

        Returns:
            An array of shape (rows,).
        """
        level = checks.level("level", level)
        return self._describe(X, lambda marginals: marginals.quantile(level))

    def sample(self, X: Table, size: int = 1) -> Floats:
        """Draw from the posterior of the mean outcome. `random_state` seeds the draws.

        Args:
            X: The features, as for `predict`. A regressor's rows share each draw of its weights.
            size: How many draws.

        Returns:
            An array of shape (size, rows).
        """
        size = checks.integer("size", size)
        with handle_of(self).locked():
            contexts = self._read(X, self._columns())
            if not contexts.rows:
                return np.empty((size, 0))
            if self._rng is None or self.random_state is None:
                self._rng = np.random.default_rng(self.random_state)
            stack, row = self._stack(contexts.columns)
            if self.reads_features:
                features = contexts.raw if self.accepts_frames else contexts.matrix
                marginals = stack.posterior.at_pairs(features, row, rows=1)
                return np.asarray(marginals.sample(self._rng, 1, size)[:, 0].T)
            marginals = stack.at(contexts, slice(row, row + 1))
            return marginals.sample(self._rng, contexts.rows, size).swapaxes(1, 2)[0, ...]

    def decay(self, *, decay_rate: float, steps: float = 1) -> Self:
        """Multiply the evidence by `decay_rate ** steps`. The prior stays.

        Args:
            decay_rate: The share of the evidence that one step keeps, from 0 to 1.
            steps: How many steps have passed.

        Returns:
            This learner.
        """
        factor, handle = checks.decay_factor(decay_rate, steps), handle_of(self)
        with handle.locked():
            if evidence := handle.learned():
                stack = copy_to_stack([self], evidence.columns)
                stack.decay(Undo(), factor)
                handle.move(stack)
        return self

    def merge(self, other: Self) -> Self:
        """Add another learner's evidence. Its prior is not added.

        Args:
            other: A learner of the same kind, which stays as it is.

        Returns:
            This learner.

        Raises:
            ValueError: If its evidence is of another kind of model, or about other features.
        """
        theirs = self._read_state(other.get_state())
        with handle_of(self).locked(), Undo() as undo:
            if theirs is not None:
                mine = handle_of(self).learned()
                columns = mine.columns if mine else theirs.columns
                check_evidence(theirs, self, columns)
                stack, row = stack_of(self, columns)
                stack.checkpoint(undo, slice(row, row + 1))
                stack.merge(np.array([row]), theirs)
        return self

    def get_state(self) -> dict[str, Any]:
        """All that it has learned, without the prior.

        Returns:
            Plain data for `set_state`, which later learning does not change.
        """
        handle = handle_of(self)
        with handle.locked():
            if (evidence := handle.learned()) is None:
                return {}
            columns = evidence.columns and tuple(evidence.columns)
            arrays = evidence.take([handle.row]).arrays
            state: dict[str, Any] = {"key": evidence.key, "columns": columns, "arrays": arrays}
            if evidence.shared is not None:
                state["shared"] = deepcopy(evidence.shared)
            return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Replace all that it has learned. The prior stays.

        Args:
            state: What `get_state` gave, on a learner of the same kind.

        Raises:
            ValueError: If it came from another kind of model.
        """
        evidence = self._read_state(state)
        with handle_of(self).locked():
            handle_of(self).move(evidence)

    def _learns_clicks(self) -> bool:
        return self.outcome_range == (0, 1)

    def _read_state(self, state: dict[str, Any]) -> Evidence | None:
        if not state:
            return None
        columns = state["columns"] and Columns(*state["columns"])
        shared = deepcopy(state.get("shared"))
        evidence = Evidence(state["key"], columns, state["arrays"], shared).take([0])
        check_evidence(evidence, self, None)
        check_arrays(evidence, self, rows=1)
        return evidence

    def _read(self, X: Any, expected: Columns | None) -> Contexts:
        if self.reads_features:
            return read_contexts(X, expected, numeric=not self.accepts_frames)
        return NoContexts(count_rows(X))

    def _read_rows(
        self, X: Any, y: Any, sample_weight: Any, expected: Columns | None
    ) -> tuple[Contexts, Floats, Floats]:
        self.stack_key()
        contexts = self._read(X, expected)
        if y is None:
            raise ValueError("A learner requires y to be passed, but the target y is None")
        labels.check_aligned(y=y, X=X, sample_weight=sample_weight)
        outcomes = check_outcomes(self, as_column("y", y))
        checks.same_length(len(outcomes), "y", X=contexts.rows)
        return contexts, outcomes, read_weights(sample_weight, len(outcomes))

    def _describe(self, X: Any, statistic: Callable[[Marginals], Floats]) -> Floats:
        with handle_of(self).locked():
            contexts = self._read(X, self._columns())
            if not contexts.rows:
                return np.empty(0)
            stack, row = self._stack(contexts.columns)
            values = statistic(stack.at(contexts, slice(row, row + 1)).reported())[0]
            return np.broadcast_to(values, (contexts.rows, *values.shape[1:])).copy()

    def _columns(self) -> Columns | None:
        evidence = handle_of(self).evidence
        return evidence.columns if evidence else None

    def _stack(self, columns: Columns | None = None) -> tuple[Stack, int]:
        """A stack to read this learner from, and its row. A new learner stays free of `columns`."""
        handle = handle_of(self)
        if (evidence := handle.evidence) is None:
            return Stack([self], columns), 0
        if evidence.stale and evidence.shared is not None and len(evidence.count) > 1:
            # In a stack of its own, it would lose what the other arms have taught it.
            return with_siblings(self, evidence), handle.row
        return stack_of(self, self._columns())

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if name == "random_state":
            vars(self).pop("_rng", None)
        elif self._handle and self._handle.evidence and not name.startswith("_"):
            self._handle.evidence.stale = True  # the prior has changed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.no_validation = not self.reads_features
        if self.outcome_range == (0, 1):
            tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags


def _feedback(row: int, contexts: Contexts, outcomes: Floats, weights: Floats) -> Feedback:
    """The rows that a learner was given, as feedback for its row of a stack."""
    rows = np.full(len(weights), row)
    return Feedback(CandidateSet([]), rows, contexts, outcomes, weights, np.arange(len(rows)))


def stream_of(learner: StackedLearner) -> np.random.Generator | None:
    """The stream that a seeded learner's `sample` has begun, if it has."""
    return None if learner.random_state is None else learner._rng


def resume_stream(learner: StackedLearner, stream: np.random.Generator) -> None:
    learner._rng = stream
