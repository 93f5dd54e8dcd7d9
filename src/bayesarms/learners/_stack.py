"""Keep many learners' evidence in one set of arrays, with each learner a live view of its row.

A learner's `EvidenceHandle` points at a row of some `Evidence`. An agent gathers its learners into
a `Stack`, which marks the evidence that they leave as stale; so does any change of a prior. Whoever
finds its stack stale gathers again. Evidence thus has one home, however many agents share it.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import Columns, Contexts, Feedback, Guard, Undo, display
from bayesarms.core.types import ALL, CELLS, LARGEST, Floats, Ints, Matrix, Selection
from bayesarms.features import Featurizer
from bayesarms.inputs import in_range
from bayesarms.posteriors import BLOCK, NO_OFFSETS, Indexed, LazyRows, Marginals, Posterior

Key = tuple[Hashable, ...]


class Stackable:
    """What a learner says of itself so that many like it can be drawn from in one NumPy call."""

    reads_features = True
    """Whether the values in X matter to it."""

    accepts_frames = False
    """Whether it takes X as the user gave it, rather than as numbers."""

    outcome_range: tuple[float, float] = (-LARGEST, LARGEST)
    """The least and the greatest outcome."""

    outcome_classes: Sequence[Hashable] | None = None
    """The outcomes, if they are labels rather than numbers."""

    has_own_prior = True
    """If not, it shares with the others like it a prior that follows the data."""

    overrides_partial_fit = False
    """Whether it is a user's subclass, whose outcomes must go through its own `partial_fit`."""

    _nonnegative: ClassVar[tuple[str, ...]] = ()
    """The arrays of evidence in which a negative number means a damaged file."""

    _handle: "EvidenceHandle | None" = None

    def stack_key(self) -> Key:
        """Check the parameters. Learners with equal keys, a name first, can share a stack."""
        raise NotImplementedError

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        """The priors of these learners, whose key is this one's, with no evidence."""
        raise NotImplementedError

    @staticmethod
    def merged(posterior: Posterior, rows: Ints, evidence: dict[str, Floats]) -> Posterior:
        """Add evidence to these rows. Returns the posterior, or a new one that replaces it."""
        posterior.merge(rows, evidence)
        return posterior

    def evidence_shapes(self, columns: Columns | None) -> dict[str, tuple[int, ...]]:
        """One learner's arrays of evidence. Their names and shapes are part of the file format."""
        return {}

    def shapes_of(self, evidence: "Evidence") -> dict[str, tuple[int, ...]]:
        """`evidence_shapes`, for a learner whose shapes depend on the state that arms share."""
        return self.evidence_shapes(evidence.columns)

    def prior_value(self, name: str) -> Any:
        """A parameter of the prior, or what stands for it if it was not given."""
        return getattr(self, name)

    def prior_width(self) -> int | None:
        """How many features the prior is written for, if it says."""
        return None

    def check_columns(self, columns: Columns, learners: int) -> None:
        """Refuse features that the prior does not fit, or too many for this many learners."""

    def fitted_prior(self, posterior: Any, rows: Ints) -> dict[str, Any] | None:
        """The parameters that best explain these rows of a stack; None if there are too few."""
        raise TypeError(
            "fit_prior needs BetaBernoulli, GammaPoisson, NormalInverseGammaRegressor or "
            f"NormalRegressor with a full covariance, not {self!r}"
        )

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _handle=copy(self._handle))
        return twin


class Evidence:
    """Sufficient statistics, one row per learner, with the key and columns that they are about.

    Besides the posterior's own arrays, `count` and `total` sum the weights and outcomes seen.
    Read the arrays through `take`, since a stack may have rows that it has yet to fold into them.
    """

    stale = True
    """Whether the learners must be gathered again before this is drawn from."""

    def __init__(
        self,
        key: Key,
        columns: Columns | None,
        arrays: dict[str, Floats],
        shared: dict[str, Floats] | None = None,
    ) -> None:
        self.key, self.columns, self.count = key, columns, arrays["count"]
        self._arrays, self._shared = arrays, shared

    @property
    def arrays(self) -> dict[str, Floats]:
        return self._arrays

    @property
    def shared(self) -> dict[str, Floats] | None:
        """The posterior's `shared`, which is None unless the rows learn from one another."""
        return self._shared

    @property
    def basis(self) -> float | None:
        """If it is not None, this evidence adds only to evidence that has the same or none."""
        return float(shared["basis"]) if (shared := self.shared) and "basis" in shared else None

    def take(self, rows: Sequence[int] | Ints) -> "Evidence":
        index = np.asarray(rows)
        arrays = {name: array[index] for name, array in self.arrays.items()}
        return Evidence(self.key, self.columns, arrays, self.shared)


class Stack(Evidence):
    """Evidence that is ready for use: that of one posterior over learners with the same key."""

    def __init__(self, learners: Sequence[Stackable], columns: Columns | None) -> None:
        first = learners[0]
        key, classes = first.stack_key(), first.outcome_classes
        self.reads_features, self.accepts_frames = first.reads_features, first.accepts_frames
        self.posterior, self._merged = first.make_posterior(learners, columns), first.merged
        self.total: Floats = np.zeros((len(learners), len(classes)) if classes else len(learners))
        super().__init__(key, columns, {"count": np.zeros(len(learners)), "total": self.total})
        self.stale = False
        self.subclasses = list(learners) if first.overrides_partial_fit else []
        if self.subclasses:
            self.posterior.passes = 0  # a user's code takes its rows whole, not lazily
        # Copying a small stack whole is quicker than finding the rows that an update touches.
        self._small = 0 < sum(array.size for array in self.posterior.evidence.values()) <= CELLS

    @property
    def arrays(self) -> dict[str, Floats]:
        return self._arrays | self.posterior.evidence

    @property
    def shared(self) -> dict[str, Floats] | None:
        return self.posterior.shared

    def take(self, rows: Sequence[int] | Ints) -> Evidence:
        self.posterior.flush()
        return super().take(rows)

    def at(self, contexts: Contexts, rows: Selection) -> Marginals:
        features = contexts.features
        as_given = self.accepts_frames and not features.constant
        return self.posterior.at(features.raw if as_given else features.matrix, rows)

    def learn(self, undo: Undo, feedback: Feedback) -> None:
        """Learn checked outcomes, whose `arms` are rows of this stack."""
        posterior: Any = self.posterior
        refitted = False
        if posterior.units and np.count_nonzero(feedback.weights):
            X, y = self._input(feedback.contexts), feedback.outcomes
            refitted = posterior.rescale(undo, X, y, feedback.weights)
        self._learn(undo, feedback)
        if refitted and not posterior.link:  # now that the rows' residuals are known
            posterior.refit()

    def learn_one(
        self,
        undo: Undo,
        row: int,
        X: Matrix,
        y: float,
        times: float = 1.0,
        weight: float = 1.0,
        offset: float = 0.0,
    ) -> None:
        """Learn a checked outcome that was seen so many times, and has this weight in all."""
        undo.add(self.count, row, times)
        if y:
            undo.add(self.total, row, times * y)
        self.posterior.update_one(undo, row, X, y - offset, weight)

    def _learn(self, undo: Undo, feedback: Feedback) -> None:
        rows, contexts, y = feedback.arms, feedback.contexts, feedback.outcomes
        weights, importance, offsets = feedback.weights, feedback.importance, feedback.offsets
        posterior, X = self.posterior, self._input(contexts) if self.reads_features else None
        emphasis = weights if importance is None else weights * importance
        if offsets is not None and not posterior.takes_offsets:
            raise TypeError(NO_OFFSETS)
        if y.shape == (1,) and (offsets is None or not posterior.link) and emphasis.item():
            offset = 0.0 if offsets is None else offsets.item()
            self.learn_one(undo, rows.item(), X, y.item(), weights.item(), emphasis.item(), offset)
            return
        counted = np.count_nonzero(emphasis)
        seen = ALL if counted == len(rows) else np.flatnonzero(emphasis)
        if isinstance(X, Indexed):
            contexts = Contexts(X := X.tocsr(), X, len(rows), contexts.columns)
        long = bool(X is not None and posterior.passes and _is_long(X))
        if long:
            X = LazyRows.of(X) if seen is ALL else LazyRows.of(X)[seen]
        elif X is not None and not isinstance(seen, slice):
            X = self._input(contexts.take(seen))
        self.checkpoint(undo, ALL if self._small else np.unique(rows), X)
        np.add.at(self.count, rows, weights)
        np.add.at(self.total, rows, (weights * y.T).T)
        if counted:
            with _watched(X, posterior.passes) if long else nullcontext(X) as X:
                given = rows[seen], X, y[seen], emphasis[seen]
                if offsets is None:
                    posterior.update(*given)
                else:
                    posterior.update_with_offsets(*given, offsets[seen])

    def decay(self, undo: Undo, factor: float) -> None:
        self.checkpoint(undo, ALL)
        self.count *= factor
        self.total *= factor
        self.posterior.decay(factor)

    def merge(self, rows: Ints, evidence: Evidence) -> None:
        arrays = evidence.arrays | (evidence.shared or {})
        self.posterior = self._merged(self.posterior, rows, arrays)
        self.count[rows] += evidence.count
        self.total[rows] += evidence.arrays["total"]

    def merge_part(self, undo: Undo, rows: Ints, evidence: Evidence) -> None:
        """`merge` for new outcomes, which a prior that follows the data must fit too."""
        self.checkpoint(undo, rows)
        posterior: Any = self.posterior
        units = posterior.units
        self.merge(rows, evidence)
        if units and units.seen and evidence.shared:
            posterior.pool_units(undo, units, evidence.shared)

    def checkpoint(self, undo: Undo, rows: Selection, X: Any = None) -> None:
        undo.call(setattr, self, "posterior", self.posterior)
        undo.keep(self.count, rows)
        undo.keep(self.total, rows)
        self.posterior.checkpoint(undo, rows, X)

    def _input(self, contexts: Contexts) -> Any:
        """What the posterior learns from, with a row for each row."""
        features = contexts.features
        return features.raw if self.accepts_frames or features.constant else features.matrix


def _is_long(X: Matrix) -> bool:
    """Whether a copy of X would be larger than a block of it."""
    return isinstance(X, LazyRows) or X.shape[0] * X.shape[1] > BLOCK


@contextmanager
def _watched(X: Matrix, passes: int) -> Iterator[LazyRows]:
    """The same rows, whose reading moves a progress bar."""
    with display.progress("Learning", passes * X.shape[0]) as advance:

        def count(block: Matrix) -> Matrix:
            advance(block.shape[0])
            return block

        yield X.then(count)


class EvidenceHandle:
    """Where a learner's evidence is kept, and what it shares with the agents that use it."""

    evidence: Evidence | None = None
    row = 0
    guard: Guard | None = None
    contextual: bool | None = None
    """Whether any agent that uses the learner has contexts. It is None if no agent uses it."""
    on_partial_fit: Callable[..., None] | None = None
    """While an agent calls a subclass's `partial_fit`: where the parent's method sends its rows."""
    featurizer: Featurizer | None = None
    """For the learner of a shared model, the featurizer that gives its weights their meaning."""

    @property
    def count(self) -> float:
        """How many outcomes the learner has seen, after weights and decay."""
        return float(self.evidence.count[self.row]) if self.evidence else 0.0

    def learned(self) -> Evidence | None:
        """The evidence, if the learner's own row holds any."""
        evidence = self.evidence
        return evidence if evidence and evidence.count[self.row] > 0 else None

    def known(self) -> Evidence | None:
        """The evidence, if the learner's own row holds any or it learns from the other rows."""
        evidence = self.evidence
        return evidence if evidence and evidence.shared is not None else self.learned()

    def learned_columns(self) -> Columns | None:
        return evidence.columns if (evidence := self.learned()) else None

    def move(self, evidence: Evidence | None, row: int = 0) -> None:
        if self.evidence is not None:
            self.evidence.stale = True
        self.evidence, self.row = evidence, row

    def locked(self) -> AbstractContextManager[Any]:
        return self.guard.lock if self.guard else nullcontext()

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes its own row, not the whole stack."""
        with self.locked():
            own = self.evidence and self.evidence.take([self.row])
            return {**vars(self), "evidence": own, "row": 0}


def handle_of(learner: Stackable) -> EvidenceHandle:
    handle = learner._handle
    if handle is None:
        handle = learner._handle = EvidenceHandle()
    return handle


def check_outcomes(learner: Stackable, y: NDArray[Any], rows: Ints | None = None) -> Floats:
    """Outcomes as the learner's posterior takes them: numbers, or one-hot rows for classes."""
    if (classes := learner.outcome_classes) is None:
        low, high = learner.outcome_range
        if (
            learner.overrides_partial_fit
            and not handle_of(learner).on_partial_fit
            and rows is not None
        ):
            low, high = -LARGEST, LARGEST  # it may change them before its parent checks them
        if y.shape == (1,) and y.dtype == float and low <= y.item() <= high:
            return y
        return in_range(f"y for {learner.stack_key()[0]}", y, low, high, rows)
    column = {label: i for i, label in enumerate(classes)}
    one_hot = np.zeros((len(y), len(column)))
    for i, label in enumerate(y.tolist()):
        if not isinstance(label, Hashable) or label not in column:
            raise ValueError(
                f"y for {learner.stack_key()[0]} must be one of {list(column)}, "
                f"but row {i if rows is None else rows[i]} is {label!r}"
            )
        one_hot[i, column[label]] = 1
    return one_hot
