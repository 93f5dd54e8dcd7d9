"""The order of the weights of a model that all arms share."""

from collections.abc import Iterable
from copy import copy
from itertools import repeat
from typing import Any, Self

import numpy as np
from scipy import sparse

from bayesarms.core import CandidateSet, Columns, Contexts, UnknownArmError
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Matrix
from bayesarms.features._catalogue import read_row, read_row_cells
from bayesarms.features._raw import ArmRows, Design
from bayesarms.inputs import (
    as_matrix,
    check_kinds,
    in_column_order,
    in_range,
    read_cells,
    read_list,
)
from bayesarms.posteriors import Factored, touched


class Layout:
    """Where each feature lies among one model's weights.

    With z = [1, x], the features are z; z (or just 1, with no interactions) times each of the
    arm's own features; and an identity block for each arm, which holds z if arms have no features
    and otherwise 1. An arm keeps its number for good, so weights are only ever added, at the end.
    """

    columns: Columns | None = None
    """Those of the contexts, once there have been some."""

    features: Columns | None = None
    """The same after any transformer."""

    for_function = False
    """Whether a user's function makes the features. Only arms' numbers and columns then count."""

    raw = False
    """Whether the learner encodes for itself, so that an arm's features are cells of any kind."""

    bits = 0
    """How many bits features are hashed to, if they are. An arm's are then cells too."""

    def __init__(
        self,
        catalogue: dict[Any, Floats],
        table_width: int,
        names: list[Any] | None,
        interactions: bool,
        identity: bool,
    ) -> None:
        self.catalogue, self.table_width, self.names = catalogue, table_width, names
        self.interactions, self.identity = interactions, identity
        self.numbers: dict[Any, int] = {}
        self._table: Floats | None = None

    @property
    def is_open(self) -> bool:
        """Whether it waits for the first candidates to say what describes an item."""
        return not (self.table_width or self.identity or self.for_function)

    def bind(self, items: CandidateSet) -> None:
        """Hold later items to the columns of these, unless some came before."""
        if items.features is not None and not self.table_width:
            self.set_columns(items.features.shape[1], items.names)

    def set_columns(self, width: int, names: Iterable[Any] | None) -> None:
        """Say what describes an item, before any weight depends on it."""
        self.table_width, self.names, self._table = width, list(names or ()) or None, None

    def bound_to(self, items: CandidateSet) -> Self:
        """As it would be after `bind`, which waits until the call has succeeded."""
        if not self.is_open:
            return self
        trial = copy(self)
        trial.bind(items)
        return trial

    def in_order(self, items: CandidateSet) -> CandidateSet:
        """The items, with their columns in the order of those that came before."""
        if items.features is None or not self.table_width:
            return items
        return in_column_order(items, self.names, self.table_width)

    def table_of(self, items: CandidateSet, numbers: Ints) -> Floats:
        """The features of candidates: those that they came with, or else the catalogue's."""
        tokens, strangers = items.tokens, np.flatnonzero(numbers < 0)
        if len(strangers) and self.identity and (self.raw or not self.table_width):
            raise UnknownArmError(
                f"Candidate {tokens[strangers[0]]!r} is not an arm, and this model has weights "
                "for each arm. Add it as one, or tell items apart by their features alone: make "
                "the agent with no arms, or with ArmFeatures(table, identity=False)"
            )
        if items.features is None:
            return self._looked_up(tokens, numbers)
        if not self.table_width:
            raise ValueError(
                "candidates has columns, which ArmFeatures with arms and no table would ignore. "
                "Pass only tokens, give it a table, or make the agent with no arms"
            )
        if self.raw or self.bits:
            return read_cells(items.features, self.names, "candidates")
        return np.asarray(as_matrix(items.features, "candidates", Columns(0, items.names)))

    def add(self, token: Any, features: Any = None) -> None:
        if self.is_open:
            if features is None:
                raise ValueError(f"Nothing describes arm {token!r}: use add_arm(arm, features=...)")
            trial = self.bound_to(read_list({token: features}, ()))
            trial.catalogue[token] = trial._read_row(features)
            vars(self).update(vars(trial))
        elif features is not None:
            self.catalogue[token], self._table = self._read_row(features), None
        elif self.table_width and token not in self.catalogue and not self.for_function:
            raise ValueError(
                f"table has no row for arm {token!r}. Add one, or use add_arm(arm, features=...)"
            )
        if token not in self.numbers:
            self.numbers[token], self._table = len(self.numbers), None

    def join(self, other: "Layout") -> bool:
        """Take in another layout's catalogue, unless its weights would mean something else."""
        both = self.catalogue.keys() & other.catalogue.keys()
        options = ("table_width", "names", "interactions", "identity", "bits")
        if any(getattr(self, name) != getattr(other, name) for name in options) or not all(
            np.array_equal(self.catalogue[token], other.catalogue[token]) for token in both
        ):
            return False
        self.catalogue.update(other.catalogue)
        return True

    def numbers_of(self, tokens: Iterable[Any]) -> Ints:
        """Each token's number, or -1 if it has never been an arm."""
        return np.fromiter(map(self.numbers.get, tokens, repeat(-1)), np.intp)

    @property
    def table(self) -> Floats:
        """The features of each arm, by its number."""
        if self._table is None:
            rows = [self.catalogue[token] for token in self.numbers] if self.table_width else []
            self._table = np.reshape(rows, (len(self.numbers), self.table_width))
        return self._table

    def width(self, features: int, arms: int | None = None) -> int:
        """How many weights there are, or would be with this many arms."""
        crossed, own = self._blocks(features)
        arms = len(self.numbers) if arms is None else arms
        return 1 + features + crossed * self.table_width + own * arms

    def design(self, X: Matrix, numbers: Ints, table: Floats) -> Factored:
        """Every row of X with each of the arms with these numbers, whose features are `table`."""
        used, cut = touched(X)
        z = np.column_stack([np.ones(X.shape[0]), cut.toarray() if sparse.issparse(cut) else cut])
        index = np.concatenate([[0], used + 1])
        crossed, own = self._blocks(X.shape[1])
        owners = np.flatnonzero(numbers >= 0) if own and numbers.min() < 0 else ALL
        columns = [
            index,
            self._crossed_columns(X.shape[1], index[:crossed]).ravel(),
            self._own_columns(X.shape[1], numbers[owners, None], index[:own]).ravel(),
        ]
        return Factored(np.concatenate(columns), z, z[:, :crossed], table, z[:, :own], owners)

    def pairs(self, X: Matrix, numbers: Ints, table: Floats) -> Matrix:
        """Row i of X with the arm numbered numbers[i], whose features are table[i]; sparse."""
        rows, features = X.shape
        if rows > CELLS // 4:  # building a block takes several times the memory that it keeps
            parts = np.array_split(np.arange(rows), 2 + 4 * rows // CELLS)
            return sparse.vstack([self.pairs(X[at], numbers[at], table[at]) for at in parts], "csr")
        z = sparse.hstack([np.ones((rows, 1)), sparse.coo_array(X)], format="coo")
        row, column = z.row.astype(np.intp), z.col.astype(np.intp)
        crossed, own = (column < size for size in self._blocks(features))
        own &= numbers[row] >= 0
        blocks = [
            (z.data, row, column),
            (
                (z.data[crossed, None] * table[row[crossed]]).ravel(),
                np.repeat(row[crossed], self.table_width),
                self._crossed_columns(features, column[crossed]).ravel(),
            ),
            (z.data[own], row[own], self._own_columns(features, numbers[row[own]], column[own])),
        ]
        data, *cells = (np.concatenate(part) for part in zip(*blocks, strict=True))
        width = self.width(features)
        at = tuple(each.astype(np.int32 if width < 2**31 else np.intp) for each in cells)
        return sparse.csr_array((data, at), shape=(rows, width))

    def dense_pairs(self, X: Floats, numbers: Ints, table: Floats) -> Floats:
        """`pairs` as an array. Each feature is written as one run of memory, which is quicker."""
        rows, features = X.shape
        crossed, own = self._blocks(features)
        result = np.zeros((self.width(features), rows))
        z, products = result[: 1 + features], result[1 + features :][: crossed * self.table_width]
        z[0], z[1:] = 1, X.T
        table = np.ascontiguousarray(table.T)
        np.multiply(z[:crossed, None], table, out=products.reshape(crossed, len(table), rows))
        if own:
            owners = np.flatnonzero(numbers >= 0)
            identities = self._own_columns(features, numbers[owners], np.arange(own)[:, None])
            result[identities, owners] = z[:own, owners]
        return result.T

    def arm_rows(self, contexts: Contexts, numbers: Ints, table: Floats) -> ArmRows:
        """Contexts and arms as they are, for a learner that makes its own features."""
        names = contexts.columns.names if contexts.columns else None
        cells = read_cells(contexts.raw, names)
        return ArmRows(
            cells,
            numbers * self.identity,
            table,
            Design(True, self.table_width, self.interactions, self.identity),
            (*(names or range(cells.shape[1])), *(self.names or ())),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "catalogue": dict(self.catalogue), "numbers": dict(self.numbers)}

    def _looked_up(self, tokens: list[Any], numbers: Ints) -> Floats:
        if numbers.min() >= 0:
            return self.table.take(numbers, axis=0)
        if missing := [token for token in tokens if token not in self.catalogue]:
            raise UnknownArmError(
                f"The candidates {missing!r:.80} have no features: they are in no table. Pass "
                "candidates as a frame, or as a dict from each token to its features"
            )
        return np.array([self.catalogue[token] for token in tokens])

    def _blocks(self, features: int) -> tuple[int, int]:
        """How many entries of z are crossed with an arm's features, and are in its own block."""
        crossed = 1 + features if self.interactions else 1
        return crossed, (1 if self.table_width else crossed) * self.identity

    def _crossed_columns(self, features: int, index: Ints) -> Ints:
        return 1 + features + index[:, None] * self.table_width + np.arange(self.table_width)

    def _own_columns(self, features: int, numbers: Ints, index: Ints) -> Ints:
        crossed, own = self._blocks(features)
        return 1 + features + crossed * self.table_width + numbers * own + index

    def _read_row(self, features: Any) -> Floats:
        if self.raw or self.bits:
            row = read_row_cells("features", features, self.names)
        else:
            row = in_range("features", read_row("features", features, self.names))
        if len(row) != self.table_width:
            raise ValueError(
                f"features has {len(row)} numbers, but table has {self.table_width} columns"
            )
        if self.raw and self.catalogue:
            kinds = check_kinds(np.array([*self.catalogue.values()]), None, self.names, "table")
            check_kinds(row[None], kinds, self.names, "features")
        return row.copy()
