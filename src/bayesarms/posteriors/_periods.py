"""Posteriors that compare arms only within a period."""

from abc import abstractmethod
from typing import ClassVar, Literal, Self

import numpy as np

from bayesarms.core import Undo, digest
from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.posteriors import exposure
from bayesarms.posteriors._base import Marginals, Posterior

MOST_KEPT, RECENT, FOLDED = 200, 128, 32
"""Past this many periods, all but the most recent are folded into a few groups."""

MOST_CELLS = 2_000_000
"""The most arms times periods, before folding."""

NO_PERIOD = digest(b"no period")
"""The one group of all the outcomes that came without a period."""


class Exposed(Posterior):
    """A posterior whose evidence is counts that a factor shared by all the arms can scale."""

    parts: ClassVar[tuple[Literal["rate", "count", "amount"], ...]]
    """The mean outcome is the product of these. The first has a trial for every outcome."""

    def __init__(self, prior: Floats) -> None:
        self.prior, self.counts = prior, np.zeros_like(prior)

    @abstractmethod
    def exposure(self) -> Floats:
        """The evidence as events and trials, of shape (arms, parts, 2)."""

    @abstractmethod
    def with_exposure(self, counts: Floats) -> Self:
        """The same priors, with these counts for evidence."""


class ByPeriod(Posterior):
    """A posterior's evidence, with its counts kept by period too.

    Means refer to the average period, weighted by traffic. `table` has shape (arms, periods,
    parts, 2). It and `periods` are replaced, never changed.
    """

    most_arms = MOST_CELLS // (2 * MOST_KEPT)

    def __init__(self, plain: Exposed) -> None:
        self.plain, self.independent = plain, plain.independent
        self.periods, self.table = np.array([NO_PERIOD]), plain.exposure()[:, None]
        self.provisional = self.table[:, :0]
        self._current: tuple[Floats, Floats, Posterior, Floats] | None = None

    @property
    def evidence(self) -> dict[str, Floats]:  # type: ignore[override]
        return self.plain.evidence | {"by_period": self.table}

    @property
    def shared(self) -> dict[str, Floats]:
        return {"periods": self.periods}

    def at(self, X: Matrix, arms: Selection) -> Marginals:
        return self.current().at(X, arms)

    def current(self) -> Posterior:
        return self._fitted()[2]

    def tallies(self, count: Floats, total: Floats) -> tuple[Floats, Floats]:
        events, trials = self._fitted()[3].T
        count = count + self.provisional[:, :, 0, 1].sum(axis=1)
        return count, count * (events / np.maximum(trials, 1e-300)).prod(axis=0)

    def unlinked(self) -> bool:
        """Whether the arms that have outcomes fall into sets that never share a period."""
        met = self.table[:, :, 0, 1] > 0
        met = met[met.any(axis=1)]
        linked = np.arange(len(met)) == 0
        while (grown := met[:, met[linked].any(axis=0)].any(axis=1)).sum() > linked.sum():
            linked = grown
        return not linked.all()

    def update(
        self, arms: Ints, X: Matrix, y: Floats, weight: Floats, period: Floats | None = None
    ) -> None:
        labels, places = np.unique(
            np.full(len(y), NO_PERIOD) if period is None else period, return_inverse=True
        )
        self._add(np.arange(len(self.table)), labels, self._tabulate(arms, places, y, weight))
        self.plain.update(arms, X, y, weight)
        if len(self.periods) > MOST_KEPT:
            self._fold()

    def expect(self, arms: Ints, cohorts: Ints, y: Floats, weight: Floats) -> None:
        """Replace the provisional outcomes, which are no part of the evidence.

        Cohorts are numbered from 0, oldest first. Each is a group, as a period is.
        """
        self.provisional = self._tabulate(arms, cohorts, y, weight)

    def decay(self, factor: float) -> None:
        self.plain.decay(factor)
        self.table, self.provisional = self.table * factor, self.provisional * factor

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        if "by_period" in evidence:
            self._add(arms, evidence["periods"], evidence["by_period"])
        else:
            blank = self._blank(len(arms))
            blank.merge(np.arange(len(arms)), evidence)
            self._add(arms, np.array([NO_PERIOD]), blank.exposure()[:, None])
        self.plain.merge(arms, evidence)
        if len(self.periods) > 2 * MOST_KEPT:  # not sooner, as a stack is gathered piece by piece
            self._fold()

    def checkpoint(self, undo: Undo, arms: Selection, X: Matrix = None) -> None:
        self.plain.checkpoint(undo, arms, X)
        undo.call(vars(self).update, dict(vars(self)))

    def _blank(self, rows: int) -> Exposed:
        return type(self.plain)(np.ones((max(rows, 1), 2)))

    def _tabulate(self, arms: Ints, groups: Ints, y: Floats, weight: Floats) -> Floats:
        shape = len(self.table), int(groups.max(initial=0)) + 1
        _check_size(*shape)
        cells = self._blank(shape[0] * shape[1])
        cells.update(arms * shape[1] + groups, None, y, weight)
        return cells.exposure().reshape(*shape, -1, 2)

    def _add(self, arms: Ints, labels: Floats, counts: Floats) -> None:
        known = dict.fromkeys([*self.periods.tolist(), *labels.tolist()])
        place = {label: index for index, label in enumerate(known)}
        _check_size(len(self.table), len(place))
        table = np.zeros((len(self.table), len(place), *self.table.shape[2:]))
        table[:, : len(self.periods)] = self.table
        table[arms[:, None], [place[label] for label in labels.tolist()]] += counts
        self.periods, self.table = np.array(list(place)), table

    def _fits(self, table: Floats) -> list[tuple[exposure.Fit, Floats]]:
        """Each part's fit, and the units of its counts. Amounts are counted in average sales."""
        fits = []
        for part, counts in zip(self.plain.parts, np.moveaxis(table, 2, 0), strict=True):
            if part == "rate":  # clicks in slots that are rarely seen can outnumber the trials
                counts = np.maximum.accumulate(counts, axis=-1)
            events, trials = counts.sum(axis=(0, 1))
            units = np.array([events / trials if part == "amount" and events and trials else 1, 1])
            fits.append((exposure.fit(counts / units, bounded=part == "rate"), units))
        return fits

    def _fitted(self) -> tuple[Floats, Floats, Posterior, Floats]:
        """The table and provisional counts that were fitted, the posterior, and its counts."""
        known = self._current
        if known is None or known[0] is not self.table or known[1] is not self.provisional:
            table = np.concatenate([self.table, self.provisional], axis=1)
            parts = []
            for fit, units in self._fits(table):
                # Until a tenth of the traffic is final, the oldest cohorts help to set the level.
                so_far = fit.counts[..., 1].sum(axis=0).cumsum()
                enough = max(so_far[len(self.periods) - 1], so_far[-1] / 10)
                reference = np.diff(np.minimum(so_far, enough), prepend=0)
                parts.append(exposure.adjusted(fit, reference) * units)
            counts = np.stack(parts, axis=1)
            known = self.table, self.provisional, self.plain.with_exposure(counts), counts
            self._current = known
        return known

    def _fold(self) -> None:
        fits, old = self._fits(self.table), np.arange(len(self.periods) - RECENT)
        clusters = exposure.alike(fits[0][0], old, FOLDED)
        folded = [[exposure.pooled(fit, own) * units for fit, units in fits] for own in clusters]
        # Groups that another agent has folded must not be taken for these.
        labels = digest(self.table.tobytes()) + np.arange(len(clusters))
        self.periods = np.concatenate([labels, self.periods[-RECENT:]])
        self.table = np.concatenate(
            [np.transpose(folded, (2, 0, 1, 3)), self.table[:, -RECENT:]], axis=1
        )


def _check_size(arms: int, groups: int) -> None:
    if arms * groups > MOST_CELLS:
        raise ValueError(
            f"{arms:,} arms times {groups:,} periods is over the limit of {MOST_CELLS:,}. Use "
            "longer periods, or pass fewer in one call"
        )
