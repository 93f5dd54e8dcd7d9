"""Read a table that has a row of features for each arm."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesarms.core import Columns
from bayesarms.core.types import Floats
from bayesarms.inputs import (
    as_array,
    check_distinct,
    check_kinds,
    holds_tokens,
    labels,
    read_cells,
    read_contexts,
    split_tokens,
    tokens_by_position,
)


def read_catalogue(
    table: Any, tokens: Sequence[Any], raw: bool
) -> tuple[list[Any], Floats, list[Any] | None]:
    """The tokens of a table's rows, its features, and their names. `tokens` are the arms.

    The features are numbers or, if `raw`, cells of any kind.
    """
    keys: list[Any] | None
    names = None
    if isinstance(table, Mapping):
        keys, first = list(table), labels.read_record(next(iter(table.values()), None))
        names = first and first[0]
        read_one = read_row_cells if raw else read_row
        table = [read_one(f"table's row {key!r}", row, names) for key, row in table.items()]
        if raw and len({len(row) for row in table}) == 1:
            check_kinds(np.array(table), None, names, "table")
            return keys, np.array(table), names
    else:
        keys, table = split_tokens("table", table, tokens)
    read = read_contexts(table, Columns.named(names) if names else None, not raw, "table")
    names = list(read.columns.names) if read.columns and read.columns.names else None
    if raw:
        matrix = read_cells(read.raw, names, "table")
        check_kinds(matrix, None, names, "table")
    else:
        matrix = read.matrix.toarray() if sparse.issparse(read.matrix) else read.matrix.copy()
    if keys is None:
        keys = tokens_by_position("table", len(matrix), tokens)
        for name, values in zip(names or (), matrix.T, strict=False):
            if holds_tokens(values.tolist, keys, tokens):
                raise ValueError(f"table's column {name!r} holds the tokens: pass a dict by token")
    check_distinct("table", keys)
    return keys, matrix, names


def read_row(name: str, row: Any, names: list[Any] | None) -> NDArray[Any]:
    """One arm's features, in the order of `names` if it has names too."""
    row = row[0] if type(row) is list and len(row) == 1 and labels.read_record(row[0]) else row
    return as_array(labels.by_column(name, row, names, extra=True)).reshape(-1)


def read_row_cells(name: str, row: Any, names: list[Any] | None) -> Floats:
    """`read_row` as cells. A row of a catalogue, which is cells already, stays as it is."""
    if isinstance(row, np.ndarray) and row.dtype == float and np.isfinite(row).all():
        return row.reshape(-1)
    return np.asarray(read_cells(read_row(name, row, names)[None], names, name)[0])
