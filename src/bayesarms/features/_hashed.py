"""A featurizer for raw columns with any number of categories."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesarms.core import CandidateSet, Columns, Contexts, checks
from bayesarms.core.types import Floats, Ints, Matrix, Table
from bayesarms.features._arm_features import ArmFeatures
from bayesarms.features._hashing import hash_pairs, join_sides, with_tokens
from bayesarms.features._layout import Layout
from bayesarms.inputs import cells, labels, read_cells, read_table, read_tokens, take_rows
from bayesarms.posteriors import BLOCK, Indexed

MOST_BITS = 26


class HashedFeatures(ArmFeatures):
    """Hashes the raw columns of a user and of an item, the item's token, and their crosses.

    Columns may hold text, categories, booleans, numbers in any unit, dates and gaps. They count by
    name, in any order, and the hashes are the same in every process. The features are scaled for a
    learner's default prior, so use `BayesianGLM(covariance="diagonal")` as it is. An `AutoLearner`
    makes its own features, and gets the columns just as it would from `ArmFeatures`.

    Args:
        bits: There are `2 ** bits` weights of 16 bytes, however many values come. At most 26.
        interactions: Cross each of the user's columns with each of the item's and with its token.
            Without that, every user ranks the items alike.
        table: The arms' columns, as for `ArmFeatures`. Candidates bring their own.

    Raises:
        ValueError: If `bits` is out of range.

    >>> features = HashedFeatures(bits=16)
    >>> features([{"city": "Leeds"}], ["hat", "cap"], {"colour": ["red", None]}).shape
    (2, 65536)
    """

    def __init__(
        self,
        bits: int = 20,
        interactions: bool = True,
        *,
        table: Table | Mapping[Any, object] | None = None,
    ) -> None:
        super().__init__(table, interactions=interactions)
        self.bits = checks.integer("bits", bits)
        if self.bits > MOST_BITS:
            raise ValueError(f"bits must be at most {MOST_BITS}, which takes 1 GiB, got {bits}")

    def __call__(
        self, X: Table, tokens: Iterable[Any], candidates: Mapping[Any, Any] | None = None
    ) -> Matrix:
        """The features of pairs, as an agent's learner reads them.

        Args:
            X: The users, of shape (rows, columns). One row serves every token.
            tokens: The item of each row.
            candidates: The items' columns by name, each with a value for each token. By default,
                the tokens' rows of `table`.

        Returns:
            A sparse array of shape (rows, 2 ** bits).

        Raises:
            ValueError: If the lengths differ, or a value cannot be hashed.
        """
        items = CandidateSet(read_tokens("tokens", tokens))
        layout = self.own_layout or self._layout([], False)
        if not isinstance(layout, HashedLayout):
            raise TypeError("An AutoLearner makes its own features, so there are none to give here")
        if candidates is not None and (columns := dict(candidates)):
            lengths = {f"column {name!r}": len(column) for name, column in columns.items()}
            checks.same_length(len(items.tokens), "tokens", **lengths)
            values = np.column_stack([np.fromiter(column, object) for column in columns.values()])
            items = layout.in_order(CandidateSet(items.tokens, values, tuple(columns)))
        contexts = self._read(X, layout)
        if contexts.rows == 1:
            contexts = contexts.take(np.zeros(len(items.tokens), dtype=int))
        checks.same_length(len(items.tokens), "tokens", X=contexts.rows)
        layout = layout.bound_to(items)
        table = layout.table_of(items, layout.numbers_of(items.tokens))
        return layout.hash(contexts, with_tokens(items.tokens, table)).tocsr()

    def __repr__(self) -> str:
        table = "" if self.table is None else f", table=<{type(self.table).__name__}>"
        return f"HashedFeatures(bits={self.bits}, interactions={self.interactions}{table})"

    def _read(self, X: Any, layout: Layout) -> Contexts:
        """The contexts, whose matrix holds their cells."""
        contexts = read_table(X, layout.columns)
        if layout.raw or not contexts.rows:
            return contexts
        known, names = layout.columns, contexts.columns.names if contexts.columns else None
        table = read_cells(contexts.raw, names)
        if known and known.width != table.shape[1]:
            raise ValueError(f"X has {table.shape[1]} columns, but {known.width} are expected")
        if known and not known.names and names and not labels.is_default(names):
            raise ValueError(
                "X has named columns, but the rows before had no names, and HashedFeatures "
                "hashes a value with its column's name. Name the columns every time, or never"
            )
        raw = X if names and isinstance(X, list | tuple) else contexts.raw  # records keep names
        return Contexts(
            raw, table, contexts.rows, contexts.columns or Columns(table.shape[1]), take_rows
        )

    def _layout(self, tokens: Sequence[Any], full_covariance: bool, raw: bool = False) -> Layout:
        plain = super()._layout(tokens, full_covariance, True)
        return plain if raw else HashedLayout(plain, self.bits)


class HashedLayout(Layout):
    """A fixed number of weights. An item, arm or not, is its token and a row of cells."""

    def __init__(self, plain: Layout, bits: int) -> None:
        super().__init__(plain.catalogue, plain.table_width, plain.names, plain.interactions, False)
        self.bits = bits

    def width(self, features: int, arms: int | None = None) -> int:
        return 1 << self.bits

    def table_of(self, items: CandidateSet, numbers: Ints) -> Floats:
        if items.features is None and not self.catalogue:
            return np.empty((len(items.tokens), 0))
        return super().table_of(items, numbers)

    def add(self, token: Any, features: Any = None) -> None:
        """All the arms have features, or none has and any columns come with the candidates."""
        if features is None and not self.catalogue:
            self.numbers.setdefault(token, len(self.numbers))
        elif self.numbers and not self.catalogue:
            raise ValueError("The other arms have no features: pass HashedFeatures(table=...)")
        else:
            super().add(token, features)

    @property
    def table(self) -> Floats:
        return super().table if self.catalogue else np.empty((len(self.numbers), 0))

    def hash(self, contexts: Contexts, items: Floats, every: bool = False) -> Indexed:
        """Row i of the contexts with item i or with `every` item, as `with_tokens` gives them."""
        if items.shape[1] != 1 + self.table_width:
            raise ValueError(
                f"The items before had the columns {self.names or self.table_width}, and these "
                "have none. Pass candidates as a frame, or as a dict from each token to its columns"
            )
        X, names = contexts.matrix, contexts.columns.names if contexts.columns else None
        pairs = join_sides(X[:, None] if every else X, items)
        sides = names or tuple(range(X.shape[1])), tuple(self.names or range(self.table_width))
        return hash_pairs(pairs, *sides, self.bits, self.interactions)

    def blocks(
        self, contexts: Contexts, items: Floats, arms: Ints, *columns: Floats | None
    ) -> list[Ints]:
        """A log's rows in random blocks of bounded size, whatever order they came in.

        Row i is about items[arms[i]], and `columns` hold all else that tells rows apart.
        """
        size = 1 + BLOCK // ((1 + contexts.matrix.shape[1]) * (1 + items.shape[1]))
        parts, keys = np.array_split(np.arange(len(arms)), -(-len(arms) // size)), []
        for rows in parts:
            indices, data, _ = self.hash(contexts.take(rows), items[arms[rows]])
            entries = (indices.astype(np.uint64) * cells.MIX ^ data.view(np.uint64)) * cells.MIX
            keys.append(entries.sum(axis=1, where=data != 0))
        order = np.lexsort([np.concatenate(keys), *(each for each in columns if each is not None)])
        np.random.default_rng(0).shuffle(order)
        return np.array_split(order, len(parts))
