"""The posterior of `AutoLearner`: a hierarchy whose encoding and prior follow the data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Selection
from bayesarms.features import ArmRows, Sharing
from bayesarms.inputs import read_cells
from bayesarms.inputs.cells import Cells
from bayesarms.learners.auto._evidence import GrowingEvidence, slices
from bayesarms.learners.auto._ids import ID_SHAPES, IdEffects, rows_with_ids
from bayesarms.learners.auto._joint import JointNormal
from bayesarms.learners.auto._schedule import FEWEST_OUTCOMES
from bayesarms.learners.auto._sizes import check_room, most_features
from bayesarms.learners.auto.hierarchy import narrow_root

LONG_LOG = CELLS // 2
"""A log of more rows than this is read in blocks of this size, or less if they are wide."""

FEW_ROWS = 2_000
"""To undo so few, the ids' sums that they change are kept. For more, all the sums are copied."""

_IMMUTABLE = {float, int, bool, str, type(None)}


class Adaptive(GrowingEvidence):
    """Reads rows, and predicts from the regression and the effects of ids."""

    independent, takes_offsets = False, True

    _latest_read: tuple[Any, ...] = (None,) * 3  # see `_read_table`
    _latest_means: tuple[Any, ...] = (None,) * 3  # a pull's one row, the solution, and the means

    def at(self, X: Any, arms: Selection) -> JointNormal:
        rows = self._read(X)
        if self.evidence and rows.sharing.shared:
            self._make_room_for(int(rows.numbers.max()) + 1)
        arms = rows.numbers if rows.sharing.shared else arms
        count = len(np.arange(self.learners)[arms]) if isinstance(arms, slice) else len(arms)
        if not self.evidence:
            return _standard_normals(count, len(rows.cells))
        solved, parts = self.solve(), []
        for block, features in self._blocks(rows, count):
            mean, apart, root = solved.joint(features, arms, rows.sharing.identity)
            effects, variance = self._id_effects(rows, block)
            parts.append((mean + effects, np.sqrt(apart + variance), root))
        mean, apart, root = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        if arms is ALL and len(mean) == 1:
            self._latest_means = rows, solved, mean
        marginals = self._marginals(mean.T, apart.T, root, solved.noise[arms])
        if solved.own > 1 and count > 1:
            total = float(np.add.reduce(weight := 1 + self.totals()[0][arms, 0]))
            marginals.centre(weight / total, 2 * solved.mean_noise / total)
        return marginals

    def expected(self, arm: int, X: Any) -> float:
        rows, solved, mean = self._latest_means
        if rows is self._read(X) and solved is self._solved:
            return float(self.state.origin + mean.item(arm))
        return self.means(np.array([arm]), X).item()

    def means(self, arms: Ints, X: Any) -> Floats:
        """The mean of row i of X for the arm arms[i]."""
        rows = self._read(X)
        if not self.evidence:
            return np.zeros(len(arms))
        blocks = ((arms[at], rows[at]) for at in slices(len(arms), rows.size))
        return np.concatenate(
            [self._regression(*part) + self._id_effects(part[1])[0] for part in blocks]
        )

    def at_pairs(self, X: Any, arm: int, rows: int) -> JointNormal:
        table = self._read(X).cells
        if not self.evidence:
            return _standard_normals(len(table) // rows, rows)
        solved, features = self.solve(), self._encode(table)[0]
        kept, shape = features.take(solved.kept, 1), (rows, len(table) // rows, -1)
        mean, _, loadings = solved.predict(kept[None], slice(arm, arm + 1))
        own = kept[:, : solved.own].reshape(shape), solved.solved[arm, :, : solved.own]
        roots = narrow_root(loadings.reshape(shape), solved.covariance), narrow_root(*own)
        apart = np.sqrt(features**2 @ solved.omitted.sum(axis=1))
        mean, apart = (each.reshape(rows, -1).T for each in (mean, apart))
        return self._marginals(mean, apart, np.dstack(roots), solved.noise[[arm]])

    def update(self, arms: Ints, X: Any, y: Floats, weight: Floats) -> None:
        given, self._latest_means = self._read(X), Adaptive._latest_means

        def rows_at(at: slice) -> Cells:
            outcomes = y[at] - self._id_effects(part := given if at is ALL else given[at])[0]
            columns = arms[at], part.numbers, weight[at], outcomes, np.zeros(len(outcomes))
            rows = Cells(np.array(columns).T).beside(part.cells)
            return rows.beside(part.items.after(1)) if part.sharing.items else rows

        if not self.evidence:
            self._start(rows_at(slice(1)), given.sharing)
        if self.state.binary and np.count_nonzero(y * (y - 1)):
            self.state = self.state.but(binary=False)
        if len(y) > (step := LONG_LOG // (1 + given.size // 256)):
            self._learn_log(rows_at, len(y), step)
        else:
            self._learn(rows_at(ALL))
        self._review(float(weight.sum()))
        if given.sharing.shared and (self.state.basis or not given.sharing.identity):
            self._learn_ids(arms, given, y, weight)

    def checkpoint(self, undo: Undo, arms: Selection, X: Any = None) -> None:
        self._checkpoint_attributes(undo)
        for name, array in self.evidence.items():
            if name == "cross" and isinstance(X, ArmRows):
                undo.keep(array[0, :, 0], X.numbers[X.numbers < array.shape[1]])
            elif name == "cross" and X is not None:  # the other rows change only in a copy
                undo.keep(array[:, :, 0], arms)
            elif name == "id_sums" and isinstance(X, ArmRows) and len(X.cells) <= FEW_ROWS:
                self._overwritten = []
                undo.call(_restore, array[0], self._overwritten)
            else:
                undo.keep(array, arms)

    def _read(self, X: Any) -> ArmRows:
        if not isinstance(X, ArmRows):
            X = self._read_table(X)
        if not self.evidence:
            if X.cells.width > 1 and not X.sharing.items:
                arms = max(self.learners, X.numbers.max() + 1)
                check_room(arms, most_features(X.cells.width), X.sharing)
        elif X.sharing != self.state.sharing:
            raise ValueError(
                "This AutoLearner has learned in another kind of model. One that a "
                "SharedModelAgent has taught answers only through that agent"
            )
        elif X.cells.width != (width := len(self.state.encoding.is_item) - X.sharing.items):
            raise ValueError(f"X has {X.cells.width} features, but {width} are expected")
        return cast(ArmRows, X)

    def _read_table(self, X: Any) -> ArmRows:
        """The latest result is kept, if it is from the very same objects and they cannot change."""
        objects = type(X) is np.ndarray and X.dtype == object and X.size <= CELLS
        if objects and (addresses := (X.shape, X.tobytes())) == self._latest_read[0]:
            return cast(ArmRows, self._latest_read[1])
        table = read_cells(X, self.names)
        rows = ArmRows(table, np.zeros(len(table), int), table.after(table.width), Sharing())
        if objects and {*map(type, values := X.ravel().tolist())} <= _IMMUTABLE:
            self._latest_read = addresses, rows, values  # held, so that no others get the addresses
        return rows

    def _blocks(self, rows: ArmRows, arms: int) -> Iterator[tuple[Cells, Floats]]:
        """Blocks of the contexts, and their features, of shape (arms or 1, rows, features)."""
        if len(rows.cells) == 1 and not rows.sharing.items:
            yield rows.cells, self._encode(rows.cells)[0][None]
            return
        items, size = rows.items.after(1), rows.size
        step = max(
            1, 4 * CELLS // (arms * (len(self.state.encoding.groups) + size * (items.width > 0)))
        )
        if not items.width:
            for at in slices(len(rows.cells), size):
                features = self._encode(table := rows.cells[at])[0][None]
                for start in range(0, len(table), step):
                    yield table[start : start + step], features[:, start : start + step]
            return
        for start in range(0, len(rows.cells), step):
            block = rows.cells[start : start + step]
            item, context = np.divmod(np.arange(arms * len(block)), len(block))
            features = self.state.encoding(block[context].beside(items[item]))[0]
            yield block, features.reshape(arms, len(block), -1)

    def _regression(self, arms: Ints, rows: ArmRows) -> Floats:
        """`means`, without the effects of ids."""
        self._make_room_for(int(rows.numbers.max()) + 1)
        solved, features = self.solve(), self._encode(rows.cells.beside(rows.items.after(1)))[0]
        return self.state.origin + solved.means(features.take(solved.kept, 1), arms + rows.numbers)

    def _id_effects(self, rows: ArmRows, contexts: Cells | None = None) -> tuple[Any, Any]:
        """On each row with its item, or on each of these `contexts` with every item."""
        if "id_sums" not in self.evidence:
            return 0.0, 0.0
        if contexts is None:
            return self._ids().predict(rows, every=False)
        return self._ids().predict(replace(rows, cells=contexts), every=True)

    def _ids(self) -> IdEffects:
        noise = self.state.noise * self._relevance().unit
        return IdEffects(self.evidence["id_sums"][0], self.evidence["id_gains"][0], noise)

    def _learn_ids(self, arms: Ints, rows: ArmRows, y: Floats, weight: Floats) -> None:
        for name in ID_SHAPES.keys() - self.evidence.keys():
            self.evidence[name] = np.zeros((1, *ID_SHAPES[name]))
        useful = rows_with_ids(rows)
        for at in (useful[block] for block in slices(len(useful), rows.size)):
            errors = y[at] - self._regression(arms[at], rows[at])
            changed = self._overwritten if len(y) <= FEW_ROWS else []
            self._ids().learn(rows[at], errors, weight[at], changed)

    def _marginals(self, mean: Floats, apart: Floats, root: Floats, noise: Floats) -> JointNormal:
        marginals = JointNormal(mean + self.state.origin, apart, root)
        marginals.knows_unit = bool(
            self.state.unit and np.add.reduce(self.totals()[0][:, 0]) >= FEWEST_OUTCOMES
        )
        marginals.click_noise = noise[:, None] if self.state.binary else None
        return marginals


def _restore(array: Floats, overwritten: list[tuple[Ints, Floats]]) -> None:
    for index, values in reversed(overwritten):
        array[index] = values


def _standard_normals(arms: int, rows: int) -> JointNormal:
    """Before any outcome, every arm is a standard normal."""
    ones = np.ones((arms, rows))
    marginals = JointNormal(0 * ones, ones, np.zeros((rows, arms, 0)))
    marginals.knows_unit = False
    return marginals
