"""The available candidates at some rows of context: what an agent draws from and a policy sees."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import Arm, CandidateSet, Contexts, checks
from bayesarms.core.types import CELLS, Bools, Floats, Ints, Selection, Token
from bayesarms.models import _rewards
from bayesarms.models._arm_view import ArmView, sample_quantile
from bayesarms.models._model import Source
from bayesarms.posteriors import Marginals

ESTIMATE = 1000
"""How many draws estimate a statistic that has no closed form."""


class CandidateView(ArmView[Token]):
    """`available` holds sorted indices of candidates: one set, or a column of them for each row.

    With a set for each row, the statistics are each row's own but the `Arm` objects are the first
    row's. Only a policy that is `anonymous` is given such a view.
    """

    samples: Floats | None = None
    """The draws that went to the policy with this view."""

    _marginals: Marginals | None = None
    _taken: tuple[Ints, NDArray[Any]] | None = None  # the latest positions taken, and their arms
    _repeats = 1
    _cells: Ints | None = None  # with a set for each row, their positions among `_arms`

    def __init__(
        self,
        source: Source,
        contexts: Contexts,
        candidates: CandidateSet,
        available: Selection,
        rng: np.random.Generator,
    ) -> None:
        self.source, self.contexts, self.candidates = source, contexts, candidates
        self.available, self.rng, self.rows = available, rng, contexts.rows
        self._arm_array = candidates.arm_array  # made now, so that the views cut from this share it
        self._arms = self._shown = available
        self._known: dict[Any, Floats] = {}
        self._size = len(self.candidates.tokens if isinstance(available, slice) else available)
        if not isinstance(available, slice) and available.ndim == 2:
            self._shown = available[:, 0]

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Arm[Token]]:
        return iter(self._arm_array[self._shown])

    def take(self, positions: Ints | int) -> Any:
        shown = self._shown
        arms = self._arm_array[positions if isinstance(shown, slice) else shown[positions]]
        if isinstance(arms, Arm):
            return arms
        self._taken = (np.array(positions), arms) if arms.size > 50 else None
        return arms.tolist()

    def positions(self, arms: list[Arm[Token]]) -> Ints:
        """The inverse of `take`. An arm that is not in this view is a KeyError."""
        if self._taken and arms == self._taken[1].ravel().tolist():  # quicker than looking them up
            return self._taken[0].ravel() % self._size
        index = self.candidates.index
        indices = np.array([index[arm.action_token] for arm in arms], np.intp)
        if self._arm_array[indices].tolist() != arms:
            raise KeyError(arms)
        if isinstance(shown := self._shown, slice):
            return indices
        positions = shown.searchsorted(indices)
        if np.count_nonzero(shown.take(positions, mode="clip") != indices):
            raise KeyError(arms)
        return positions

    def indices(self, positions: Ints) -> Ints:
        """From positions in this view, of shape (rows, slots), to indices of candidates."""
        if isinstance(available := self.available, slice):
            return positions
        if available.ndim == 1:
            return available[positions]
        return np.take_along_axis(available.T, positions, axis=1)

    @property
    def is_uniform(self) -> bool:
        """Whether all the rows are alike: no context, and the same candidates."""
        return self.contexts.constant and self._shown is self.available

    @property
    def marginals(self) -> Marginals:
        if self._marginals is None:
            self._marginals = _rewards.reward_marginals(*self._selection())
        return self._marginals

    @property
    def round(self) -> int:
        return int(self.source.observations(self.contexts, self.candidates) + 1e-6) + 1

    @property
    def counts(self) -> Floats:
        return self._spread(_rewards.counts(*self._selection()))

    @property
    def untried(self) -> Bools:
        counted: Any = self.candidates.numbers[self._union(), None] >= 0
        return super().untried & (self._spread(counted) > 0)

    @property
    def averages(self) -> Floats:
        return self._spread(_rewards.average_rewards(*self._selection()))

    @property
    def means(self) -> Floats:
        return self._complete(self.marginals.mean(), lambda: self._estimate("moments", _moments)[0])

    @property
    def deviations(self) -> Floats:
        known = self.marginals.deviation()
        return self._complete(known, lambda: self._estimate("moments", _moments)[1])

    @property
    def exact_moments(self) -> bool:
        return self.marginals.exact_moments

    @property
    def exact_quantiles(self) -> bool:
        return self.marginals.exact_quantiles

    def quantiles(self, level: float) -> Floats:
        level = checks.level("level", level)
        if ("exact", level) not in self._known:
            self._known["exact", level] = self.marginals.quantile(level)
        known = self._spread(self._known["exact", level])
        if self.exact_quantiles or not np.isnan(known).any():
            return known.copy()
        estimate = self._estimate(level, lambda draws: sample_quantile(draws, level))
        return np.where(np.isnan(known), estimate, known)

    def means_from(self, samples: Floats) -> Floats:
        if not samples.shape[2]:
            return self.means
        return self._complete(self.marginals.mean(), lambda: samples.mean(axis=2))

    def draw(self, size: int) -> Floats:
        if not size:
            return np.empty((self._size, self.rows, 0))
        draws = self.marginals.sample(self.rng, self.contexts.rows, size * self._repeats)
        if self._cells is not None:
            draws = draws[self._cells, np.arange(self.contexts.rows)]
        return draws if self._repeats == 1 else draws.reshape(self._size, self.rows, size)

    def at_rows(self, rows: Ints, available: Selection | None = None) -> "CandidateView[Token]":
        """The view of just these rows, with the same available candidates unless given others."""
        rows = rows // self._repeats
        if available is None:
            available = self.available
            if not isinstance(available, slice) and available.ndim == 2:
                available = available[:, rows] if len(rows) > 1 else available[:, rows[0]]
        contexts, candidates = self.contexts.take(rows), self.candidates.at_rows(rows)
        return CandidateView(self.source, contexts, candidates, available, self.rng)

    def repeated(self, times: int) -> "CandidateView[Token]":
        """Each row several times over, with draws of its own each time."""
        marginals, view = self.marginals, copy(self)
        view._marginals, view._known = marginals, {}
        view._repeats, view.rows = times, self.rows * times
        return view

    def rows_at_once(self, size: int) -> int:
        """How many rows to work on at a time, if each takes `size` draws."""
        arms = self._size if self._shown is self.available else len(self.candidates)
        if self.contexts.features.matrix is None:
            # Longer pieces, as a learner of raw rows keeps only the last one's features to reuse.
            size = -(-size // 8)
        return CELLS // (self.source.cost(self.contexts, arms) * size) or 1

    def chunks(self, size: int) -> "Iterable[CandidateView[Token]]":
        """This view's rows in order, in pieces of bounded size if each takes `size` draws."""
        if self.rows == 1 or (step := self.rows_at_once(size)) >= self.rows:
            return (self,)
        starts = range(0, self.rows, step)
        return (self.at_rows(np.arange(start, min(start + step, self.rows))) for start in starts)

    def _selection(self) -> tuple[Source, Contexts, CandidateSet, Selection]:
        return self.source, self.contexts, self.candidates, self._union()

    def _union(self) -> Selection:
        """The arms that any row has."""
        arms = self._arms
        if not isinstance(arms, slice) and arms.ndim == 2:
            used = np.zeros(len(self.candidates), dtype=bool)
            used[arms] = True
            self._arms, self._cells = np.flatnonzero(used), (np.cumsum(used) - 1)[arms]
        return self._arms

    def _spread(self, values: Floats) -> Floats:
        """From a row for each arm of the union and one column or more, to (arms, rows)."""
        if self._cells is not None:
            values = values[self._cells, np.arange(self.contexts.rows) % values.shape[1]]
        columns = values.shape[1]
        return values if columns == self.rows else np.repeat(values, self.rows // columns, axis=1)

    def _complete(self, known: Floats, estimate: Callable[[], Floats]) -> Floats:
        """A moment in closed form where there is one, and elsewhere estimated."""
        known = self._spread(known)
        if self.marginals.exact_moments:
            return known.copy()  # the policy may write to it
        return np.where(np.isnan(known), estimate(), known)

    def _estimate(self, name: Any, statistic: Callable[[Floats], Floats]) -> Floats:
        if name not in self._known:
            alike = self.is_uniform and self.rows > 1
            views = [self.at_rows(np.zeros(1, int))] if alike else self.chunks(ESTIMATE)
            parts = np.concatenate([statistic(view.draw(ESTIMATE)) for view in views], axis=-1)
            self._known[name] = parts.repeat(self.rows, axis=-1) if alike else parts
        return self._known[name]


def _moments(draws: Floats) -> Floats:
    return np.array([draws.mean(axis=2), draws.std(axis=2)])
