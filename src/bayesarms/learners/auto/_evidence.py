"""The evidence of an `AutoLearner`, with the encoding and the prior that follow from it.

Its arrays of evidence have an axis of learners and then an axis of each learner's arms. An agent
has either many learners with one arm each, or one shared learner with many arms.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.core import Columns, Undo, display
from bayesarms.core.types import ALL, CELLS, Floats, Ints
from bayesarms.features import Encoding, Growth, Novelties, Sharing, Sightings
from bayesarms.inputs.cells import Cells
from bayesarms.learners.auto import hierarchy
from bayesarms.learners.auto._ids import ID_SHAPES
from bayesarms.learners.auto._relevance import Relevance, added_weight, refit, select_features
from bayesarms.learners.auto._schedule import CHECK_SPACING, REFIT_FACTOR, Totals
from bayesarms.learners.auto._sizes import MOST_BYTES, bytes_needed, check_room, evidence_shapes
from bayesarms.learners.auto._state import (
    ARM,
    FIRST_CELL,
    FIRST_VARIANCE,
    LEARNER,
    MEAN,
    SQUARES,
    WEIGHT,
    SharedState,
    combine,
    sample_contexts,
)
from bayesarms.posteriors import Posterior

ENOUGH_CONTEXTS, MOST_HELD = 1_000, 10_000
"""The encoding is fixed at this many distinct contexts, or distinct pairs of context and arm."""

MOST_SAMPLED = 4_000
"""How many distinct contexts an encoding is fitted to."""


MOST_WAITING = 1_000
"""How many encoded rows may wait to be added to `cross` together."""


class GrowingEvidence(Posterior):
    """Keeps the sums, and decides when to encode rows anew, add features and refit the prior."""

    state: SharedState
    """Set by the first update or merge. The shapes of `evidence` follow from it."""

    _latest: tuple[Encoding, Cells, tuple[Floats, Novelties]] | None = None  # see `_encode`

    _waiting: tuple[tuple[Ints, Floats], ...]
    """Arms and weighted rows that only the first row of `cross` has had. See `flush`."""

    def __init__(self, learners: int, columns: Columns | None) -> None:
        self.learners, self.names = learners, columns.names if columns else None
        self.evidence, self._waiting, self._waiting_rows = {}, (), 0
        self._solved: hierarchy.Hierarchy | None = None
        self._overwritten: list[tuple[Ints, Floats]] = []
        self._merged = False  # whether evidence has come since it was last reviewed

    @property
    def shared(self) -> dict[str, Floats] | None:
        return self.state.arrays if self.evidence else None

    def decay(self, factor: float) -> None:
        if not self.evidence:
            return
        self.flush()
        for name in self.evidence.keys() - {"number", "fit"}:
            self.evidence[name] *= factor
        self.evidence["fit"][:, :, 1] *= factor
        state, self._solved = self.state, None
        held = Cells.stack(state.held)
        held.codes[:, [WEIGHT, SQUARES]] *= factor
        kept = held[held.codes[:, WEIGHT] > 0]
        self.state = state.but(held=(kept,), added_weight=factor * state.added_weight)

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        """Held rows are encoded anew. Sums add if their encodings differ only in their growth."""
        theirs = SharedState.from_arrays(evidence)
        if self.evidence:
            self.flush()
            self._reconcile(theirs)
        else:
            self._restart(theirs.emptied())
        arm_count = evidence["fit"].shape[1]
        self._make_room_for(arm_count)
        if (theirs.unit, theirs.noise) == (self.state.unit, self.state.noise):  # the same refit
            fit = self.evidence["fit"]
            fit[arms, :arm_count] = np.maximum(fit[arms, :arm_count], evidence["fit"])
        self._solved, self._merged = None, True
        for name in evidence.keys() & ID_SHAPES:
            self.evidence[name] = self.evidence.get(name, 0) + evidence[name]
        if theirs.basis:
            change = self.state.encoding.in_terms_of(theirs.encoding)
            sums = _flat(evidence["cross"]), _flat(evidence["rest"])
            cross, rest = hierarchy.change_features(*sums, change)
            hierarchy.shift_outcomes(cross, rest, theirs.origin - self.state.origin)
            for name, array in (("cross", cross), ("rest", rest)):
                array = array.reshape(len(arms), -1, *array.shape[1:])
                self.evidence[name][arms, : array.shape[1]] += array
        else:
            numbers = evidence["number"]
            rows, order = (
                theirs.rows[np.isin(theirs.rows.codes[:, LEARNER], numbers)],
                numbers.argsort(),
            )
            rows.codes[:, LEARNER] = arms[
                order[numbers[order].searchsorted(rows.codes[:, LEARNER])]
            ]
            self._learn(rows)

    def solve(self) -> hierarchy.Hierarchy:
        if self._merged:
            with Undo() as undo:
                self._checkpoint_attributes(undo)
                self._review()
        if self._solved is None:
            cross, rest = self.sums()
            prior = self._relevance().prior(self.state.encoding, cross.shape[1])
            self._solved = hierarchy.Hierarchy(cross, rest, prior, self.state.kept)
        return self._solved

    def fix(self) -> None:
        """Fix the encoding, and drop the held rows.

        A `constant` encoding cannot grow, so it is first fitted anew with one context repeated.
        """
        if (state := self.state).encoding.constant:
            if not len(state.rows):
                return
            held, contexts, weight = combine(state.rows)
            twice = np.append(np.arange(len(contexts)), 0)
            self._restart(_fitted_to(state, held, contexts[twice], weight[twice]))
            self._add(held, restarted=True)
            self._merged = True
        self.state = self.state.fixed()

    def flush(self) -> None:
        """Add the waiting rows to a copy of `cross`, so that no checkpoint needs to copy it."""
        if self._waiting:
            cross = self.evidence["cross"].copy()
            arms, rows = map(np.concatenate, zip(*self._waiting, strict=True))
            hierarchy.add_products(_flat(cross), arms, rows)
            evidence = self.evidence | {"cross": cross}
            vars(self).update(evidence=evidence, _waiting=(), _waiting_rows=0)

    def sums(self) -> tuple[Floats, Floats]:
        """Views of the evidence with one axis of arms."""
        self.flush()
        return _flat(self.evidence["cross"]), _flat(self.evidence["rest"])

    def totals(self) -> tuple[Floats, Floats]:
        """The first row of each arm's `cross`, which needs no flush, and `rest`."""
        cross, rest = self.evidence["cross"], self.evidence["rest"]
        at = np.s_[0, :] if self.learners == 1 else np.s_[:, 0]
        return cross[at][:, 0], rest[at]

    def _start(self, first: Cells, sharing: Sharing) -> None:
        """Begin with the encoding of one row."""
        encoding = _fit_encoding(first.after(FIRST_CELL), first.codes[:, WEIGHT], sharing)
        variances, origin = (
            np.full((2, len(encoding.families)), FIRST_VARIANCE),
            first.codes.item(MEAN),
        )
        self._restart(
            SharedState(encoding, sharing, (first,), Sightings(), variances, origin).emptied()
        )

    def _encode(self, table: Cells) -> tuple[Floats, Novelties]:
        """The latest result is kept, since the rows of a pull usually come back in an update."""
        encoding, (then, before, result) = self.state.encoding, self._latest or (None, table, None)
        same = then is encoding and before.details.keys() == table.details.keys()
        if not (result and same and before.codes.tobytes() == table.codes.tobytes()):
            self._latest = encoding, table, (result := encoding(table))
        return result

    def _learn(self, rows: Cells) -> None:
        if self.state.sharing.shared:
            self._make_room_for(int(rows.codes[:, ARM].max(initial=0)) + 1)
        if not self.state.basis:
            self.state = self.state.holding(rows)
        self._add(rows)

    def _learn_log(self, rows_at: Callable[[slice], Cells], length: int, step: int) -> None:
        """Learn a log in blocks. If the contexts are many, a sample of them fixes the encoding."""

        def read() -> Iterator[Cells]:
            return (rows_at(slice(start, start + step)) for start in range(0, length, step))

        if not (state := self.state).basis:
            sample, whole = sample_contexts(read(), MOST_SAMPLED)
            if whole:
                self._learn(sample)
                return
            self._restart(_fitted_to(state, *combine(Cells.stack([*state.held, sample]))).fixed())
            self._add(state.rows)
        with display.progress("Learning", length) as advance:
            for rows in read():
                self._learn(rows)
                advance(len(rows))

    def _add(self, rows: Cells, restarted: bool = False) -> None:
        """Add rows to the sums and, if they are few enough for that to be quicker, the solution.

        No checkpoint holds sums that were just `restarted`, so their rows need not wait.
        """
        solved = self._solved
        if solved and len(rows) > 2 + solved.solved.size // 3_000 + len(solved.mean) // 8:
            self._solved = None
        for at in slices(len(rows), rows.size - FIRST_CELL):
            block, state = rows[at], self.state
            numbers, table = block.codes, block.after(FIRST_CELL)
            arms = (numbers[:, LEARNER] + numbers[:, ARM]).astype(np.intp)
            weight, y = numbers[:, WEIGHT], numbers[:, MEAN] - state.origin
            if state.basis:
                novel = self._encode(table)[1]
                self._grow(*state.sightings.see(table, novel, weight, state.encoding.growth))
            constant = len(self.state.encoding.groups) == 1
            features = np.ones((len(y), 1)) if constant else self._encode(table)[0]
            joined = np.concatenate([features, y[:, None]], axis=1)
            joined *= np.sqrt(weight[:, None])
            hierarchy.add_totals(*self.totals(), arms, joined, numbers[:, SQUARES])
            if restarted and self.evidence["cross"].shape[2] > 1:
                hierarchy.add_products(self.sums()[0], arms, joined)
            elif self.evidence["cross"].shape[2] > 1:
                self._waiting += ((arms, joined),)
                self._waiting_rows += len(arms)
            if self._waiting_rows >= MOST_WAITING:
                self.flush()
            if self._solved:
                kept = features.take(self._solved.kept, 1)
                for row in zip(arms.tolist(), kept, y.tolist(), weight.tolist(), strict=True):
                    self._solved.learn(*row)

    def _grow(self, sightings: Sightings, growth: Growth) -> None:
        """Carry the sums over to this growth of the encoding, unless there is no room for it."""
        self.state = state = self.state.but(sightings=sightings)
        if growth is state.encoding.growth:
            return
        encoding, (cross, rest) = replace(state.encoding, growth=growth), self.sums()
        if bytes_needed(len(cross), len(encoding.groups), state.sharing) <= MOST_BYTES:
            sums = hierarchy.change_features(cross, rest, encoding.in_terms_of(state.encoding))
            self.evidence = self.evidence | {
                name: np.ascontiguousarray(array).reshape(self.learners, -1, *array.shape[1:])
                for name, array in zip(("cross", "rest"), sums, strict=True)
            }
            self.state, self._solved = state.encoded_by(encoding), None

    def _review(self, latest: float = CHECK_SPACING) -> None:
        """Encode the held rows anew, and refit the prior, if the `latest` weight makes it time."""
        state, self._merged = self.state, False
        totals = Totals(*self.totals(), _flat(self.evidence["fit"]))
        if totals.weight < 1e-100:
            return
        due = totals.need_refit(state, latest)
        if (held := sum(map(len, state.held))) and (due or held >= state.next_review):
            due = self._encode_held(state) or due
        if due:
            # After long decay, one new row would make it seem that outcomes hardly vary.
            lost = max(state.unit - totals.variance, 0) / (1 + totals.weight)
            level = totals.mean + (state.origin - self.state.origin)
            self._refit(level, totals.variance and totals.variance + lost)

    def _encode_held(self, state: SharedState) -> bool:
        """Combine the held rows. If there are new contexts among them, fit an encoding to all."""
        held, contexts, weight = combine(state.rows)
        review = int(REFIT_FACTOR * len(held)) + 1
        review = min(review, ENOUGH_CONTEXTS) if len(held) < ENOUGH_CONTEXTS else review
        self.state = state.but(held=(held,), next_review=review, encoded=len(contexts))
        if changed := len(contexts) != state.encoded:
            self._restart(_fitted_to(self.state, held, contexts, weight))
            # If none were combined, the order that they came in lets `_encode` reuse the result.
            self._add(held if len(held) < len(state.rows) else state.rows, restarted=True)
        if len(contexts) >= ENOUGH_CONTEXTS or len(held) >= MOST_HELD:
            changed |= self.state.encoding.constant
            self.fix()
        return changed

    def _refit(self, level: float, unit: float) -> None:
        self.state = self.state.but(level=level, unit=unit)
        (cross, rest), shape = self.sums(), self.evidence["fit"].shape
        start = self._relevance()._replace(arm_weight=cross[:, 0, 0])
        fit = refit(cross, rest, self.state.encoding, start) if unit else start
        self.evidence["fit"] = np.column_stack([fit.arm_noise, fit.arm_weight]).reshape(shape)
        encoding = self.state.encoding
        kept = (
            select_features(cross, rest, encoding, fit.prior(encoding, cross.shape[1]))
            if unit
            else ALL
        )
        self.state = self.state.but(
            variances=fit.variances,
            omitted=np.delete(np.arange(1.0 * len(encoding.groups)), kept),
            added_weight=added_weight(cross[:, 0], self.state.encoding),
            noise=fit.noise,
            spread=fit.spread,
            determined=fit.determined,
        )
        self._solved = None

    def _relevance(self) -> Relevance:
        """The fitted prior. While all outcomes are equal, their variance is a guess."""
        state = self.state
        unit = state.unit or (state.origin + state.level) ** 2 or 1.0
        fitted = state.variances, state.noise, state.spread, state.determined
        return Relevance(state.level, unit, *fitted, *_flat(self.evidence["fit"]).T)

    def _reconcile(self, theirs: SharedState) -> None:
        """Prepare to merge another stack. If only its encoding is fixed, adopt that one."""
        mine = self.state
        if mine.sharing != theirs.sharing or mine.held[0].width != theirs.held[0].width:
            raise ValueError("The two AutoLearners have learned in different kinds of model")
        self.state = mine.but(binary=mine.binary and theirs.binary)
        if not theirs.basis:
            return
        if mine.basis == theirs.basis:
            growths = mine.encoding.growth, theirs.encoding.growth
            self._grow(*mine.sightings.merge(theirs.sightings, *growths))
        elif mine.basis and self.sums()[0][:, 0, 0].any():
            raise ValueError(
                "The two AutoLearners fixed their encodings on different rows, so their evidence "
                "cannot be added. Teach one agent until its learners' encoding_fixed_ is true, "
                "and then make the workers with its fresh()"
            )
        else:
            self._restart(theirs.but(binary=self.state.binary))
            self._add(mine.rows)

    def _restart(self, state: SharedState, arm_count: int = 1) -> None:
        """Adopt this state, and start from empty sums."""
        arm_count = max(arm_count, self.evidence["fit"].shape[1] if self.evidence else 1)
        check_room(self.learners * arm_count, len(state.encoding.groups), state.sharing)
        shapes = evidence_shapes(state, arm_count)
        empty = {name: np.zeros((self.learners, *shape)) for name, shape in shapes.items()}
        self.evidence = self.evidence | empty
        self.evidence["number"] += np.arange(self.learners)  # held rows refer to it
        self.state, self._solved, self._waiting, self._waiting_rows = state, None, (), 0

    def _make_room_for(self, arm_count: int) -> None:
        if arm_count > self.evidence["fit"].shape[1]:
            self.flush()
            old = self.evidence
            self._restart(self.state, arm_count)
            for name in ("cross", "rest", "fit"):
                self.evidence[name][:, : old[name].shape[1]] = old[name]

    def _checkpoint_attributes(self, undo: Undo) -> None:
        """Let `undo` restore the attributes, which updates replace and do not change in place."""
        state = vars(self) | {"evidence": dict(self.evidence), "_solved": None}
        undo.call(vars(self).update, state)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not carry the latest rows."""
        self.flush()
        kept = {name: each for name, each in vars(self).items() if not name.startswith("_latest")}
        return kept | {"_overwritten": []}


def slices(rows: int, size: int) -> Iterator[slice]:
    """Blocks of rows that are few enough to encode at once, if each takes `size` numbers."""
    step = 8 * CELLS // (300 + size)
    return (slice(start, start + step) for start in range(0, rows, step))


def _fit_encoding(contexts: Cells, weight: Floats, sharing: Sharing) -> Encoding:
    """Fit to a random sample of the contexts, since a log may be sorted."""
    rows = np.sort(np.random.default_rng(0).permutation(len(contexts))[:MOST_SAMPLED])
    return Encoding.fit(contexts[rows], weight[rows], sharing.items, sharing.interactions)


def _fitted_to(state: SharedState, rows: Cells, contexts: Cells, weight: Floats) -> SharedState:
    """With these contexts' encoding. The origin is the rows' mean, so it is nobody's outcome."""
    shift = float(np.average(rows.codes[:, MEAN] - state.origin, weights=rows.codes[:, WEIGHT]))
    state = state.encoded_by(_fit_encoding(contexts, weight, state.sharing))
    return state.but(origin=state.origin + shift, level=state.level - shift)


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, *array.shape[2:])
