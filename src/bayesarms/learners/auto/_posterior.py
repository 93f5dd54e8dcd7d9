"""The posterior of `AutoLearner`: a hierarchy whose encoding and prior follow the data.

Its arrays of evidence have an axis of learners and then an axis of each learner's arms. An agent
has either many learners with one arm each, or one shared learner with many arms.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.core import Columns, Undo, display
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Selection
from bayesarms.features import ArmRows, Design, Encoding
from bayesarms.inputs import cells, check_kinds, read_cells
from bayesarms.learners.auto import hierarchy
from bayesarms.learners.auto._relevance import Relevance, refit
from bayesarms.learners.auto._state import (
    ARM,
    FIRST_CELL,
    LEARNER,
    MEAN,
    SQUARES,
    WEIGHT,
    SharedState,
    combine,
    sample_contexts,
)
from bayesarms.learners.auto.hierarchy import JointNormal
from bayesarms.posteriors import Posterior

REFIT_FACTOR = 1.6
"""The prior is refitted, and held rows are encoded anew, whenever the data has grown this much."""

ENOUGH_CONTEXTS, MOST_HELD = 1_000, 10_000
"""The encoding is fixed at this many distinct contexts, or distinct pairs of context and arm."""

MOST_SAMPLED = 4_000
"""How many distinct contexts an encoding is fitted to."""

LONG_LOG = CELLS // 2
"""A log of more rows than this is read in blocks of this size."""

FEWEST_OUTCOMES = 10
"""With fewer outcomes than this, their variance is too uncertain for `can_stop` to rely on."""

MOST_BYTES = 4 * 2**30
MOST_EXTRA_FEATURES = 353
"""How many features there can be beyond one for each column, leaving dates and items aside."""


def check_room(arms: int, features: int, design: Design) -> None:
    size = 40 * arms * design.own(features) * features  # a refit has five such arrays
    if size > MOST_BYTES:
        raise ValueError(
            f"AutoLearner needs up to {size / 2**30:,.1f} GiB for {arms:,} arms with these "
            "columns, and the limit is 4 GiB. Use fewer, or describe the arms to a "
            "SharedModelAgent with ArmFeatures(table)"
        )


def evidence_shapes(state: SharedState, arm_count: int) -> dict[str, tuple[int, ...]]:
    """One learner's arrays. `fit` has each arm's noise and weight at the last refit."""
    features = len(state.encoding.groups)
    own = state.design.own(features)
    rest = features + 1 - own
    return {
        "number": (),
        "cross": (arm_count, own, features + 1),
        "rest": (arm_count if own == features else 1, rest, rest),
        "fit": (arm_count, 2),
    }


class Adaptive(Posterior):
    independent, takes_offsets = False, True
    state: SharedState
    """Set by the first update or merge. The shapes of `evidence` follow from it."""

    def __init__(self, learners: int, columns: Columns | None) -> None:
        self.learners, self.names = learners, columns.names if columns else None
        self.evidence = {}
        self._solved: hierarchy.Hierarchy | None = None
        self._merged = False  # whether evidence has come since it was last reviewed

    @property
    def shared(self) -> dict[str, Floats] | None:
        return self.state.arrays if self.evidence else None

    def at(self, X: Any, arms: Selection) -> JointNormal:
        rows = self._read(X)[0]
        if self.evidence and rows.design.shared:
            self._make_room_for(int(rows.numbers.max()) + 1)
        arms = rows.numbers if rows.design.shared else arms
        count = len(np.arange(self.learners)[arms]) if isinstance(arms, slice) else len(arms)
        if not self.evidence:
            return _standard_normals(count, len(rows.cells))
        solved, encode, parts = self.solve(), self.state.encoding, []
        step = max(1, 16 * CELLS // (count * len(solved.mean)))
        for start in range(0, len(rows.cells), step):
            block = rows.cells[start : start + step]
            if rows.design.items:
                pairs = np.hstack([np.tile(block, (count, 1)), rows.items.repeat(len(block), 0)])
                features = encode(pairs).reshape(count, len(block), -1)
            else:
                features = encode(block)[None]
            mean, variance, loadings = solved.predict(features, arms)
            root = hierarchy.narrow_root(loadings.swapaxes(0, 1), solved.covariance)
            parts.append((mean.T, np.sqrt(variance.T), root))
        mean, apart, root = map(np.concatenate, zip(*parts, strict=True))
        # With no identity, the one constant that stands in for the arms' own is common to all.
        if not rows.design.identity:
            root, apart = np.dstack([root, apart]), 0 * apart
        return self._marginals(mean.T, apart.T, root, solved.noise[arms])

    def at_pairs(self, X: Any, arm: int, rows: int) -> JointNormal:
        table = self._read(X)[0].cells
        if not self.evidence:
            return _standard_normals(len(table) // rows, rows)
        mean, covariance = self.solve().arm_weights(arm)
        features = self.state.encoding(table).reshape(rows, -1, len(mean))
        location = (features @ mean).T
        root = hierarchy.narrow_root(features, covariance)
        return self._marginals(location, 0 * location, root, self.solve().noise[[arm]])

    def update(self, arms: Ints, X: Any, y: Floats, weight: Floats) -> None:
        given, kinds = self._read(X)

        def rows_at(at: slice) -> Floats:
            part, outcomes = given[at], y[at]
            columns = arms[at], part.numbers, weight[at], outcomes, 0 * outcomes
            return np.column_stack([*columns, part.cells, part.items])

        if not self.evidence:
            rows = rows_at(slice(1))
            encoding = _fit_encoding(rows[:, FIRST_CELL:], weight[:1], given.design)
            variances = np.full((2, len(encoding.families)), 0.2)
            self._restart(
                SharedState(encoding, given.design, kinds, rows[:0], variances, y.item(0))
            )
        binary = self.state.binary and bool(((y == 0) | (y == 1)).all())
        self.state = replace(self.state, kinds=kinds, binary=binary)
        if len(y) > LONG_LOG:
            self._learn_log(rows_at, len(y))
        else:
            self._learn(rows_at(ALL))
        self._review()

    def decay(self, factor: float) -> None:
        if not self.evidence:
            return
        self.evidence["cross"] *= factor
        self.evidence["rest"] *= factor
        self.evidence["fit"][:, :, 1] *= factor
        held = self.state.held.copy()
        held[:, [WEIGHT, SQUARES]] *= factor
        self.state, self._solved = replace(self.state, held=held[held[:, WEIGHT] > 0]), None

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        """Held rows are encoded anew. Sums can be added only if they have the same encoding."""
        theirs = SharedState.from_arrays(evidence)
        if self.evidence:
            self._reconcile(theirs)
        else:
            self._restart(replace(theirs, held=theirs.held[:0]))
        arm_count = evidence["fit"].shape[1]
        self._make_room_for(arm_count)
        if (theirs.unit, theirs.noise) == (self.state.unit, self.state.noise):  # the same refit
            fit = self.evidence["fit"]
            fit[arms, :arm_count] = np.maximum(fit[arms, :arm_count], evidence["fit"])
        self._solved, self._merged = None, True
        if theirs.fixed:
            cross, rest = evidence["cross"].copy(), evidence["rest"].copy()
            hierarchy.shift_outcomes(_flat(cross), _flat(rest), theirs.origin - self.state.origin)
            self.evidence["cross"][arms, :arm_count] += cross
            self.evidence["rest"][arms, : rest.shape[1]] += rest
        else:
            rows = theirs.held[np.isin(theirs.held[:, LEARNER], evidence["number"])]
            order = np.argsort(evidence["number"])
            rows[:, LEARNER] = arms[order[evidence["number"][order].searchsorted(rows[:, LEARNER])]]
            self._learn(rows)

    def checkpoint(self, undo: Undo, arms: Selection, X: Any = None) -> None:
        self._checkpoint_attributes(undo)
        for name, array in self.evidence.items():
            if name == "cross" and isinstance(X, ArmRows):
                undo.keep(array[0], np.unique(X.numbers[X.numbers < array.shape[1]]))
            else:
                undo.keep(array, arms)

    def solve(self) -> hierarchy.Hierarchy:
        if self._merged:
            with Undo() as undo:
                self._checkpoint_attributes(undo)
                self._review()
        if self._solved is None:
            cross, rest = self.sums()
            prior = self._relevance().prior(self.state.encoding, cross.shape[1])
            self._solved = hierarchy.Hierarchy(cross, rest, prior)
        return self._solved

    def sums(self) -> tuple[Floats, Floats]:
        """Views of the evidence with one axis of arms."""
        return _flat(self.evidence["cross"]), _flat(self.evidence["rest"])

    def _read(self, X: Any) -> tuple[ArmRows, Floats]:
        """Convert X to `ArmRows`, and find the kind of each column."""
        if not isinstance(X, ArmRows):
            table = read_cells(X, self.names)
            X = ArmRows(table, np.zeros(len(table), int), table[:, :0], Design(), self.names or ())
        columns, items = X.cells.shape[1], X.design.items
        if not self.evidence:
            known: Floats = np.full(columns + items, cells.GAP)
            if columns > 1 and not items:
                arms = max(self.learners, X.numbers.max() + 1)
                check_room(arms, columns + MOST_EXTRA_FEATURES, X.design)
        elif X.design == self.state.design:
            known = self.state.kinds
        else:
            raise ValueError(
                "This AutoLearner has learned in another kind of model. One that a "
                "SharedModelAgent has taught answers only through that agent"
            )
        kinds = check_kinds(X.cells, known[: len(known) - items], X.names)
        if items:
            of_items = check_kinds(X.items, known[-items:], X.names[columns:], "table")
            kinds = np.concatenate([kinds, of_items])
        return X, kinds

    def _marginals(self, mean: Floats, apart: Floats, root: Floats, noise: Floats) -> JointNormal:
        marginals = JointNormal(mean + self.state.origin, apart, root)
        marginals.knows_unit = bool(
            self.state.unit and self.sums()[0][:, 0, 0].sum() >= FEWEST_OUTCOMES
        )
        marginals.click_noise = noise[:, None] if self.state.binary else None
        return marginals

    def _learn(self, rows: Floats) -> None:
        self._make_room_for(int(rows[:, ARM].max(initial=0)) + 1)
        if not self.state.fixed:
            self.state = replace(self.state, held=np.vstack([self.state.held, rows]))
        self._add(rows)

    def _learn_log(self, rows_at: Callable[[slice], Floats], length: int) -> None:
        """Learn a log in blocks. If the contexts are many, a sample of them fixes the encoding."""

        def read() -> Iterator[Floats]:
            return (rows_at(slice(start, start + LONG_LOG)) for start in range(0, length, LONG_LOG))

        if not (state := self.state).fixed:
            sample, whole = sample_contexts(read(), MOST_SAMPLED)
            if whole:
                self._learn(sample)
                return
            _, contexts, weight = combine(np.vstack([state.held, sample]))
            encoding = _fit_encoding(contexts, weight, state.design)
            fixed = replace(state, held=sample[:0].copy(), fixed=True, encoded=len(contexts))
            self._restart(replace(fixed, encoding=encoding))
            self._add(state.held)
        with display.progress("Learning", length) as advance:
            for rows in read():
                self._learn(rows)
                advance(len(rows))

    def _add(self, rows: Floats) -> None:
        """Add rows to the sums and, if they are few enough for that to be quicker, the solution."""
        cross, rest = self.sums()
        if len(rows) > 2 + cross.size // 3_000:
            self._solved = None
        for start in range(0, len(rows), step := 8 * CELLS // cross.shape[2]):
            block = rows[start : start + step]
            arms, weight = (block[:, LEARNER] + block[:, ARM]).astype(np.intp), block[:, WEIGHT]
            features = self.state.encoding(block[:, FIRST_CELL:])
            y = block[:, MEAN] - self.state.origin
            scaled = np.column_stack([features, y]) * np.sqrt(weight)[:, None]
            hierarchy.add_rows(cross, rest, arms, scaled)
            np.add.at(rest[:, -1, -1], arms % len(rest), block[:, SQUARES])
            if self._solved:
                for row in zip(arms, features, y, weight, strict=True):
                    self._solved.learn(*row)

    def _review(self) -> None:
        """Encode the held rows anew, and refit the prior, if it is time to."""
        state, (cross, rest), self._merged = self.state, self.sums(), False
        total = cross[:, 0, 0].sum()
        if total < 1e-100:
            return
        level, square = cross[:, 0, -1].sum() / total, rest[:, -1, -1].sum() / total
        unit = square - level**2 if square - level**2 > 1e-12 * square else 0.0
        due = total >= REFIT_FACTOR * self.evidence["fit"][:, :, 1].sum() or unit > 2 * state.unit
        due = due or self._has_noisy_arm()
        if len(state.held) and (due or len(state.held) >= state.next_review):
            due = self._encode(state) or due
        if due:
            # After long decay, one new row would make it seem that outcomes hardly vary.
            self._refit(level, unit and unit + max(state.unit - unit, 0) / (1 + total))

    def _has_noisy_arm(self) -> bool:
        """Whether an arm's data has grown, and varies far more than the last refit allowed for."""
        (cross, rest), (noise, before) = self.sums(), _flat(self.evidence["fit"]).T
        if len(rest) < len(cross):  # the arms have one noise
            return False
        weight, total = cross[:, 0, 0], cross[:, 0, -1]
        allowed = 2 * self.state.unit * np.maximum(noise, 1) * weight**2
        noisy = weight * rest[:, -1, -1] - total**2 > allowed
        return bool(
            self.state.unit and (noisy & (weight >= REFIT_FACTOR * before + FEWEST_OUTCOMES)).any()
        )

    def _encode(self, state: SharedState) -> bool:
        """Combine the held rows. If there are new contexts among them, fit an encoding to all."""
        held, contexts, weight = combine(state.held)
        fixed = len(contexts) >= ENOUGH_CONTEXTS or len(held) >= MOST_HELD
        review = int(REFIT_FACTOR * len(held)) + 1
        self.state = state = replace(
            state,
            held=held[:0].copy() if fixed else held,
            fixed=fixed,
            next_review=min(review, ENOUGH_CONTEXTS) if len(held) < ENOUGH_CONTEXTS else review,
        )
        if len(contexts) == state.encoded:
            return False
        encoding = _fit_encoding(contexts, weight, state.design)
        self._restart(replace(state, encoding=encoding, encoded=len(contexts)))
        self._add(held)
        return True

    def _refit(self, level: float, unit: float) -> None:
        self.state = replace(self.state, level=level, unit=unit)
        (cross, rest), shape = self.sums(), self.evidence["fit"].shape
        start = self._relevance()._replace(arm_weight=cross[:, 0, 0])
        fit = refit(cross, rest, self.state.encoding, start) if unit else start
        self.evidence["fit"] = np.column_stack([fit.arm_noise, fit.arm_weight]).reshape(shape)
        self.state = replace(
            self.state,
            variances=fit.variances,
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
        if mine.design != theirs.design:
            raise ValueError("The two AutoLearners have learned in different kinds of model")
        kinds = check_kinds(cells.example_of(theirs.kinds), mine.kinds, self.names, "the other")
        binary = mine.binary and theirs.binary
        if not theirs.fixed or mine.arrays.get("basis") == theirs.arrays["basis"]:
            self.state = replace(mine, kinds=kinds, binary=binary)
        elif mine.fixed and self.sums()[0][:, 0, 0].any():
            raise ValueError(
                "The two AutoLearners fixed their encodings on different rows, so their evidence "
                "cannot be added. Teach one agent until its learners' encoding_fixed_ is true, "
                "and then make the workers with its fresh()"
            )
        else:
            self._restart(replace(theirs, kinds=kinds, binary=binary))
            self._add(mine.held)

    def _restart(self, state: SharedState, arm_count: int = 1) -> None:
        """Adopt this state, and start from empty sums."""
        arm_count = max(arm_count, self.evidence["fit"].shape[1] if self.evidence else 1)
        check_room(self.learners * arm_count, len(state.encoding.groups), state.design)
        shapes = evidence_shapes(state, arm_count)
        self.evidence = {name: np.zeros((self.learners, *shape)) for name, shape in shapes.items()}
        self.evidence["number"] += np.arange(self.learners)  # held rows refer to it
        self.state, self._solved = state, None

    def _make_room_for(self, arm_count: int) -> None:
        if arm_count > (old := self.evidence)["fit"].shape[1]:
            self._restart(self.state, arm_count)
            for name in ("cross", "rest", "fit"):
                self.evidence[name][:, : old[name].shape[1]] = old[name]

    def _checkpoint_attributes(self, undo: Undo) -> None:
        """Let `undo` restore the attributes, which updates replace and do not change in place."""
        state = vars(self) | {"evidence": dict(self.evidence), "_solved": None}
        undo.call(vars(self).update, state)


def _standard_normals(arms: int, rows: int) -> JointNormal:
    """Before any outcome, every arm is a standard normal."""
    ones = np.ones((arms, rows))
    marginals = JointNormal(0 * ones, ones, np.zeros((rows, arms, 0)))
    marginals.knows_unit = False
    return marginals


def _fit_encoding(contexts: Floats, weight: Floats, design: Design) -> Encoding:
    """Fit to a random sample of the contexts, since a log may be sorted."""
    rows = np.sort(np.random.default_rng(0).permutation(len(contexts))[:MOST_SAMPLED])
    return Encoding.fit(contexts[rows], weight[rows], design.items, design.interactions)


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, *array.shape[2:])
