"""The one route to a choice: draw samples, call `policy.select`, and keep to the floor."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.agents._floors import BySlot, Floors
from bayesarms.core import (
    CHOOSING,
    Policy,
    Request,
    count_draws,
    declared,
    declared_method,
    group_rows,
)
from bayesarms.core.types import ALL, CELLS, Floats, Floor, Ints, Selection
from bayesarms.models import CandidateView, Source

View = CandidateView[Any]


class Chooser:
    """Runs a policy over a request, a few rows at a time so that memory stays bounded.

    Slates have shape (rows, slots). They hold indices of candidates, best first, and then -1
    where a row has run out of candidates. `floor` is the least probability of a candidate, or of
    each by token.
    """

    def __init__(
        self,
        policy: Policy,
        source: Source,
        floor: Floor,
        rng: np.random.Generator,
        request: Request,
        even_share: float,
    ) -> None:
        self.policy, self.source, self.floor, self.rng = policy, source, floor, rng
        self.request, self.rows, self.top_k = request, request.contexts.rows, request.top_k
        self.candidates, self.even_share = request.candidates, even_share
        self.anchored = (
            getattr(policy, "concentrates", False) and (self.top_k or 1) == 1 and source.drifts
        )

    def choose(self) -> Ints:
        """A slate for each row."""
        contexts, candidates, available, _ = self.request
        one_set = isinstance(available, slice) or available.ndim == 1
        if self.rows == 1 and one_set and candidates.spans is None:
            view: View = CandidateView(self.source, contexts, candidates, available, self.rng)
            return self._serve(view, self._select(view, view.draw(count_draws(self.policy, view))))
        slates = np.full((self.rows, self.slate_length()), -1)
        for rows, group in self._groups(False):
            parts = [self._serve(v, self._select(v, v.draw(n))) for v, n in self._chunks(group)]
            if rows is ALL and len(parts) == 1:
                return parts[0]
            slates[rows, : parts[0].shape[1]] = np.concatenate(parts)
        return slates

    def decide(self) -> tuple[Ints, Floats]:
        """The slates, and the probability that each of their arms had of being in its slot."""
        slates = np.full((self.rows, self.slate_length()), -1)
        probabilities = np.zeros(slates.shape)
        for rows, view, positions, by_slot in self._pieces(self._runs_to_serve(), True):
            slates[rows, : positions.shape[1]] = view.indices(positions) + view.candidates.start
            for slot, served in enumerate(positions.T):
                table = by_slot(slot)
                probabilities[rows, slot] = table[served, np.arange(len(served)) % table.shape[1]]
        if np.count_nonzero(probabilities) < np.count_nonzero(slates >= 0):
            name = type(self.policy).__name__
            raise ValueError(f"{name}.select chose an arm that its probabilities rule out")
        return slates, probabilities

    def probabilities(self, runs: int | None = None) -> Floats:
        """Each arm's probability of being in each slot, of shape (rows, slots, longest list)."""
        return self._tabulate(runs or self.affordable_runs(self.rows), False)[1]

    def decide_with_table(self) -> tuple[Ints, Floats]:
        """The slates that `decide` would give, with the whole table of their `probabilities`."""
        return self._tabulate(self._runs_to_serve(), True)

    def first_view(self) -> View:
        return next(self._groups(False))[1].at_rows(np.zeros(1, int))

    def _tabulate(self, runs: int, serve: bool) -> tuple[Ints, Floats]:
        table = np.zeros((self.rows, self.slate_length(), self.candidates.longest))
        slates, every_row = np.full(table.shape[:2], -1), np.arange(self.rows)
        for rows, view, positions, by_slot in self._pieces(runs, serve):
            slates[rows, : positions.shape[1]] = view.indices(positions) + view.candidates.start
            arms = view.indices(np.broadcast_to(np.arange(len(view)), (view.rows, len(view))))
            for slot in range(positions.shape[1]):
                table[every_row[rows, None], slot, arms] = by_slot(slot).T
        return slates, table

    def probabilities_of(self, arms: Ints) -> Floats:
        """The probability that each row would get the arm given for it, with all arms available."""
        result = np.empty(self.rows)
        for rows, view, _, by_slot in self._pieces(1000):
            table = by_slot(0)
            columns = np.arange(view.rows) % table.shape[1]  # alike rows share one column
            result[rows] = table[arms[rows] - view.candidates.start, columns]
        return result

    def is_exact(self) -> bool:
        """Whether the probabilities of the first row are the policy's own, not estimates."""
        return self._knows_probabilities(self.first_view())

    def _select(self, view: View, samples: Floats) -> Ints:
        """The policy's slates, as positions in the view."""
        slots, view.samples = self.top_k and min(self.top_k, len(view)), samples
        chosen = self.policy.select(samples, view, self.rng, slots)
        try:
            if not slots:
                return view.positions(list(chosen)).reshape(view.rows, 1)
            chosen = list(chosen)
            positions = view.positions([*chain.from_iterable(chosen)]).reshape(view.rows, slots)
            if {*map(len, chosen)} == {slots} and np.diff(np.sort(positions)).all():
                return positions
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        wanted = f"a list of {slots} different arms" if slots else "one Arm"
        raise ValueError(
            f"{type(self.policy).__name__}.select must return {wanted} for each of its "
            f"{view.rows} rows, from those it was given, but returned {chosen!r:.200}"
        )

    def _serve(self, view: View, positions: Ints) -> Ints:
        """The slates as indices of candidates, with as many random ones as the floor needs."""
        if self.floor or self.even_share or self.anchored:
            luck = self.rng.random(len(positions))
            if self.floor or self.anchored or luck.item(luck.argmin()) < self.even_share:
                floors = Floors(view, self.policy, self.floor, self.even_share, self.anchored)
                floors.replace(positions, luck, self.rng)
        indices, start = view.indices(positions), view.candidates.start
        return indices + start if start else indices

    def slate_length(self) -> int:
        return min(self.top_k or 1, self.candidates.longest)

    def _groups(self, for_probabilities: bool) -> Iterator[tuple[Selection, View]]:
        """Rows that one call of `select` may serve, and their view.

        That is rows with the same candidates or, for an anonymous policy, equally many.
        """
        contexts, mask = self.request.contexts, self.request.available
        if isinstance(mask, slice) or mask.ndim == 1:
            for rows, candidates in self.candidates.lists() if self.rows else ():
                part = contexts if isinstance(rows, slice) else contexts.take(rows)
                yield rows, CandidateView(self.source, part, candidates, mask, self.rng)
            return
        whole: View = CandidateView(self.source, contexts, self.candidates, ALL, self.rng)
        anonymous = declared(self.policy, "anonymous", *CHOOSING) is True
        for count, rows in _equally_many(mask):
            available = np.nonzero(mask[rows])[1].reshape(len(rows), count)
            view = whole.at_rows(rows, available.T)
            share_runs = for_probabilities and contexts.constant
            if anonymous and not (share_runs and not self._knows_probabilities(view)):
                yield rows, view
                continue
            packed = np.ascontiguousarray(np.packbits(mask[rows], axis=1))
            patterns = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
            for _, alike in group_rows(patterns):
                yield rows[alike], whole.at_rows(rows[alike], available[alike[0]])

    def _chunks(self, view: View) -> Iterator[tuple[View, int]]:
        """The view in pieces, in order, each with the number of draws that its rows need."""
        # How many draws a policy can skip depends on the arms, so it is asked a piece at a time.
        first = 1 if hasattr(self.policy, "draws_needed") else self.policy.samples_needed or 1
        for piece in view.chunks(first):
            size = count_draws(self.policy, piece)
            for part in piece.chunks(size or 1):
                yield part, size

    def _pieces(
        self, runs: int, serve: bool = False
    ) -> Iterator[tuple[Selection, View, Ints, BySlot]]:
        """Pieces of the request: their rows, view and slates, and the probabilities by slot.

        Those include the floor, and with `serve` so do the slates.
        """
        for rows, group in self._groups(True):
            start = 0
            for view, positions, by_slot in self._with_probabilities(group, runs):
                part, start = slice(start, start + view.rows), start + view.rows
                if self.floor or self.even_share or self.anchored:
                    floors = Floors(view, self.policy, self.floor, self.even_share, self.anchored)
                    by_slot = partial(floors.mixed, by_slot)
                    if serve:
                        floors.replace(positions, self.rng.random(len(positions)), self.rng)
                yield part if isinstance(rows, slice) else rows[part], view, positions, by_slot

    def _with_probabilities(self, group: View, runs: int) -> Iterator[tuple[View, Ints, BySlot]]:
        """Unless the policy knows its probabilities, it is run many times and one run is served.

        Given those runs, a slate's share of them is exactly the probability that it had. Rows
        that are alike (no context, the same candidates) share their runs, and get one each.
        """
        if group.rows > 1 and group.is_uniform and not self._knows_probabilities(group):
            slates = self._runs(group.at_rows(np.zeros(1, int)), max(runs, group.rows))
            by_slot, start = lru_cache(64)(partial(_frequencies, slates, len(group))), 0
            for view in group.chunks(1):
                yield view, slates[0, start : start + view.rows].copy(), by_slot
                start += view.rows
            return
        for view, size in self._chunks(group):
            if exact := self._exact(view, size):
                yield view, *exact
                continue
            for part in view.chunks(runs * (size or 1)):
                slates = self._runs(part, runs)
                yield part, slates[:, 0].copy(), partial(_frequencies, slates, len(part))

    def _exact(self, view: View, size: int) -> tuple[Ints, BySlot] | None:
        """Slates and the policy's own probabilities for them, both from the same samples."""
        if not (method := declared_method(self.policy, "probabilities", *CHOOSING)):
            return None
        view.samples = samples = view.draw(size)
        last = min(self.top_k or 1, len(view)) - 1
        if (table := method(samples, view, last)) is None:
            return None

        def by_slot(slot: int) -> Floats:
            values = np.asarray(table if slot == last else method(samples, view, slot), dtype=float)
            if values.shape != (len(view), view.rows) or not (
                values.min() >= 0 and np.abs(values.sum(axis=0) - 1).max() < 1e-6
            ):
                raise ValueError(
                    f"{type(self.policy).__name__}.probabilities must have shape (arms, rows) = "
                    f"{(len(view), view.rows)}, and each row's must add up to 1"
                )
            return values

        return self._select(view, samples), by_slot

    def _knows_probabilities(self, view: View) -> bool:
        first = view.at_rows(np.zeros(1, int))
        return self._exact(first, count_draws(self.policy, first)) is not None

    def _runs(self, view: View, count: int) -> Ints:
        """Independent slates for each row, of shape (rows, count, slots)."""
        size, parts = count_draws(self.policy, view), []
        step = view.rows_at_once(view.rows * (size or 1))
        step = count if count <= 4 * step else step  # a few more cost less than another round
        for start in range(0, count, step):
            repeated = view.repeated(times := min(step, count - start))
            parts.append(self._select(repeated, repeated.draw(size)).reshape(view.rows, times, -1))
        return np.concatenate(parts, axis=1)

    def _runs_to_serve(self) -> int:
        """How often `decide` runs the policy for each row. A probability is exact for any number.

        But a candidate that no run chose had no chance, so that a log says nothing of it. A floor
        gives it one, and then among many candidates far fewer runs will do. A policy that averages
        many draws needs the fewest, since its runs mostly agree.
        """
        size, arms = self.policy.samples_needed or 1, self._most_available()
        floored = self.even_share or (
            not isinstance(self.floor, Mapping) and self.floor * arms >= 0.01
        )
        draws, least = (2**15, max(16 // size, 4)) if floored and arms > 10 else (2**20, 64)
        return min(max(min(draws // (arms * size), 2**16 // size), least), 1000)

    def _most_available(self) -> int:
        if isinstance(available := self.request.available, slice):
            return self.candidates.longest
        return len(available) if available.ndim == 1 else int(available.sum(1).max(initial=1))

    def affordable_runs(self, rows: int) -> int:
        """As many runs of the policy for each row as about a second buys, within limits."""
        contexts, available = self.request.contexts, self.request.available
        size, same = self.policy.samples_needed or 1, getattr(available, "ndim", 1) == 1
        arms = self._most_available() if same else len(self.candidates)
        distinct = 1 if contexts.constant and same else max(rows, 1)
        affordable = 2**24 // (distinct * self.source.cost(contexts, arms) * size)
        return min(max(affordable, 64, 1000 // size), 40_000)


def _equally_many(mask: Any) -> Iterator[tuple[int, Ints]]:
    """Each number of candidates that some rows have, with those rows in batches of bounded size."""
    for count, rows in group_rows(mask.sum(axis=1)):
        step = 64 * CELLS // mask.shape[1] or 1
        for start in range(0, len(rows), step):
            yield count, rows[start : start + step]


def _frequencies(runs: Ints, candidates: int, slot: int) -> Floats:
    """How often each candidate is in this slot of each row's runs."""
    rows, count, _ = runs.shape
    cells = runs[:, :, slot] * rows + np.arange(rows)[:, None]
    tally = np.bincount(cells.ravel(), minlength=candidates * rows)
    return np.asarray(tally.reshape(-1, rows) / count)
