"""Let any learner take a row of a stack, by calling the `Learner` protocol arm by arm."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from bayesarms.core import (
    Arm,
    Columns,
    Undo,
    declared,
    declared_method,
    group_rows,
    wrapped_learner,
)
from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.inputs import as_array, as_floats, count_rows, take_rows
from bayesarms.learners._base import StackedLearner
from bayesarms.learners._gathering import gather
from bayesarms.learners._stack import EvidenceHandle, Key, Stackable, handle_of
from bayesarms.posteriors import Marginals, Posterior

State = tuple[dict[str, Any], list[Any]]
"""Some of a learner's attributes, and what its `get_state` gave if it has one."""

CORE = ("sample", "partial_fit")
_DATA = (int, float, str, type(None), np.generic, np.ndarray, EvidenceHandle, StackedLearner)
_PROTOCOL = frozenset([*CORE, "decay", "merge", "moments", "quantiles", "get_state", "set_state"])


def stackable(learner: Any) -> Stackable:
    """The learner itself if it can be drawn from as part of a stack, or else an adapter.

    That is a built-in learner, or a subclass that overrides at most `partial_fit`.
    """
    kind: Any = type(learner)
    if _keeps_its_methods(kind) and _PROTOCOL.isdisjoint(vars(learner)):
        return learner  # type: ignore[no-any-return]
    return Adapter(learner)


def stackable_of(arm: Arm[Any]) -> Stackable:
    """The same for an arm's learner. The arm keeps the adapter, which counts its outcomes."""
    return wrapped_learner(arm, stackable)


@lru_cache(1024)
def _keeps_its_methods(kind: type) -> bool:
    return issubclass(kind, StackedLearner) and all(
        getattr(kind, name) is getattr(StackedLearner, name) for name in _PROTOCOL - {"partial_fit"}
    )


class Adapter(Stackable):
    """The learner keeps its own evidence, and its row of the stack holds only the tallies."""

    def __init__(self, learner: Any) -> None:
        self.learner = learner
        self.accepts_frames = getattr(learner, "accepts_frames", False) is True
        self.independent_rows = declared(learner, "independent_rows", "sample") is True
        self.has_moments = bool(declared_method(learner, "moments", *CORE))
        self.has_quantiles = bool(declared_method(learner, "quantiles", *CORE))
        if limits := declared(learner, "outcome_range", "partial_fit"):
            self.outcome_range = tuple(limits)
        if classes := declared(learner, "outcome_classes", "sample"):
            self.outcome_classes = tuple(classes)
            self.has_moments = self.has_quantiles = False

    def stack_key(self) -> Key:
        members = (self.accepts_frames, self.has_moments, self.has_quantiles)
        return type(self.learner).__name__, *members, self.outcome_range, self.outcome_classes

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        for adapter in learners if columns and columns.names else ():
            adapter._check_names(columns)
        return AdapterPosterior(list(learners))

    def prior_width(self) -> int | None:
        if (own := self._unchanged_built_in()) is None:
            return None
        seen = handle_of(own).learned_columns()
        return seen.width if seen else own.prior_width()

    def check_columns(self, columns: Columns, learners: int) -> None:
        if (width := self.prior_width()) not in (None, columns.width):
            raise ValueError(f"X has {columns.width} features, but {self!r} is made for {width}")

    def draw(self, X: Matrix, size: int, rng: np.random.Generator) -> Floats:
        """Checked draws of shape (rows, size), with the agent's stream as its `random_state`."""
        learner = self.learner
        if hasattr(learner, "random_state"):
            own, learner.random_state = learner.random_state, rng
            try:
                draws = learner.sample(X, size=size)
            finally:
                learner.random_state = own
        else:
            draws = learner.sample(X, size=size)
        classes = [len(self.outcome_classes)] if self.outcome_classes else []
        result = self.checked("sample", draws, (size, count_rows(X), *classes))
        if not np.isfinite(result).all():
            raise ValueError(f"{type(learner).__name__}.sample returned NaN or inf")
        return result.swapaxes(0, 1)

    def checked(self, method: str, values: Any, shape: tuple[int, ...]) -> Floats:
        result, name = as_floats(as_array(values)), type(self.learner).__name__
        if result.shape != shape:
            raise ValueError(f"{name}.{method} must return shape {shape}, got {result.shape}")
        if np.isnan(result).any():
            raise ValueError(f"{name}.{method} returned NaN")
        return result

    def copy_state(self, memo: dict[int, Any], only_data: bool = False) -> State:
        """A copy of what the learner may change. `only_data` leaves out all other objects."""
        memo[id(self.learner)], methods = self.learner, state_methods(self.learner)
        attributes = _attributes(self.learner)
        names = [k for k, v in attributes.items() if not (only_data or methods) or _is_data(v)]
        copies = {name: _copied(attributes[name], memo) for name in names}
        return copies, [deepcopy(methods[0](), memo)] if methods else []

    def restore_state(self, state: State) -> None:
        copies, own = state
        for name, value in copies.items():
            object.__setattr__(self.learner, name, value)
        for value in own:
            self.learner.set_state(value)

    def checkpoint(self, undo: Undo, memo: dict[int, Any]) -> None:
        """Learners that share an object must share a `memo`, to share its copy too."""
        undo.call(self._drop_all_but, {*_attributes(self.learner)})
        undo.call(self.restore_state, self.copy_state(memo))

    def _unchanged_built_in(self) -> StackedLearner | None:
        """The learner, if it extends a built-in one and leaves the reading of X to that."""
        own = isinstance(self.learner, StackedLearner) and declared(self.learner, "fit", *CORE)
        return self.learner if own else None

    def _check_names(self, columns: Any) -> None:
        """The learner gets bare numbers, so it could not notice columns in another order."""
        names = tuple(getattr(self.learner, "feature_names_in_", columns.names))
        if names != columns.names and {*names} == {*columns.names} and not self.accepts_frames:
            raise ValueError(f"{self!r} was fitted on the columns {list(names)}, in that order")
        if isinstance(self.learner, StackedLearner) and self.learner.prior_width() == columns.width:
            gather([self.learner], columns)  # so that a labelled prior is matched with them

    def _drop_all_but(self, names: set[str]) -> None:
        for name in _attributes(self.learner).keys() - names:
            object.__delattr__(self.learner, name)

    def __repr__(self) -> str:
        return repr(self.learner)


def state_methods(part: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    """A part's `get_state` and `set_state`, unless they might leave out some of what it holds."""
    if getattr(type(part), "get_state", None) is StackedLearner.get_state:
        return None  # a subclass of a built-in learner may have attributes of its own
    get = declared_method(part, "get_state", "partial_fit")
    put = declared_method(part, "set_state")
    return (get, put) if get and put else None


class AdapterPosterior(Posterior):
    def __init__(self, adapters: list[Adapter]) -> None:
        self.adapters = adapters
        self.evidence = {}

    def at(self, X: Matrix, arms: Selection) -> Marginals:
        return AdapterMarginals(self._selected(arms), X, 1)

    def at_pairs(self, X: Matrix, arm: int, rows: int) -> Marginals:
        return AdapterMarginals([self.adapters[arm]], X, count_rows(X) // rows)

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        if classes := self.adapters[0].outcome_classes:
            y = np.fromiter(classes, dtype=object)[y.argmax(axis=1)]
        for arm, rows in group_rows(arms):
            learner = self.adapters[arm].learner
            learner.partial_fit(take_rows(X, rows), y[rows], sample_weight=weight[rows])

    def decay(self, factor: float) -> None:
        for adapter in self.adapters:
            if not hasattr(adapter.learner, "decay"):
                raise TypeError(f"{type(adapter.learner).__name__} has no decay method")
            adapter.learner.decay(decay_rate=factor)

    def checkpoint(self, undo: Undo, arms: Selection, X: Matrix = None) -> None:
        """A learner may be large, so one that is updated alone is trusted to refuse cleanly."""
        adapters = self._selected(arms)
        memo: dict[int, Any] = {}
        for adapter in adapters if X is None or len(adapters) > 1 else ():
            adapter.checkpoint(undo, memo)

    def _selected(self, arms: Selection) -> list[Adapter]:
        if isinstance(arms, slice):
            return self.adapters[arms]
        return [self.adapters[arm] for arm in arms.tolist()]


class AdapterMarginals(Marginals):
    """X has `block` rows for each row of context: one, or under a shared model one per arm."""

    def __init__(self, adapters: list[Adapter], X: Matrix, block: int) -> None:
        self.adapters, self.X, self.block, self.height = adapters, X, block, count_rows(X)
        self.exact_moments = adapters[0].has_moments
        self.exact_quantiles = adapters[0].has_quantiles

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        each = rows * size * self.block // self.height  # one row of X may stand for all the rows
        draws = self._by_arm([self._draw(adapter, each, rng) for adapter in self.adapters])
        return draws.reshape(len(draws), rows, size, *draws.shape[3:])

    def mean(self) -> Floats:
        return self._moments[:, :, 0].copy()

    def deviation(self) -> Floats:
        return self._moments[:, :, 1].copy()

    def quantile(self, level: float | Floats) -> Floats:
        if isinstance(level, np.ndarray):
            return np.array([self.quantile(one) for one in level.ravel().tolist()])
        values = [(a, a.learner.quantiles(self.X, level)) for a in self.adapters]
        return self._by_arm([a.checked("quantiles", v, (self.height,)) for a, v in values])

    @cached_property
    def _moments(self) -> Floats:
        values = [(adapter, adapter.learner.moments(self.X)) for adapter in self.adapters]
        return self._by_arm([a.checked("moments", v, (2, self.height)).T for a, v in values])

    @cached_property
    def _blocks(self) -> list[Matrix]:
        rows = np.arange(self.height).reshape(-1, self.block)
        return [take_rows(self.X, block) for block in rows]

    def _draw(self, adapter: Adapter, size: int, rng: np.random.Generator) -> Floats:
        """Rows of context need draws of their own, and a learner may share one within a call."""
        if adapter.independent_rows or self.height == self.block:
            return adapter.draw(self.X, size, rng)
        return np.concatenate([adapter.draw(block, size, rng) for block in self._blocks])

    def _by_arm(self, values: list[Floats]) -> Floats:
        """From an array for each learner with a row for each row of X, to (arms, rows, ...)."""
        blocks = [value.reshape(-1, self.block, *value.shape[1:]) for value in values]
        return np.concatenate([block.swapaxes(0, 1) for block in blocks])


def _attributes(learner: Any) -> dict[str, Any]:
    """Those in its `__dict__` and those in its `__slots__`."""
    state: Any = object.__getstate__(learner)
    plain, slots = state if isinstance(state, tuple) else (state, {})
    return {**(plain or {}), **slots}


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_data, value.values()))
    if isinstance(value, list | tuple | set | deque):
        return all(map(_is_data, value))
    return isinstance(value, _DATA)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return deepcopy(value, memo)
    except TypeError:  # a lock or a connection, which cannot be copied and is no evidence
        return value
