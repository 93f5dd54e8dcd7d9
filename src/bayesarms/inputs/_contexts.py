"""Contexts: arrays, sparse matrices, frames and records, checked and put in one column order."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.blas import ddot

from bayesarms.core import Columns, Contexts, checks
from bayesarms.core.types import LARGEST, Matrix, Transformer
from bayesarms.inputs import labels
from bayesarms.inputs._arrays import as_array, as_floats, is_rounded
from bayesarms.inputs._frames import as_frame, count_rows, is_pandas, take_rows


def read_contexts(
    X: Any, expected: Columns | None, numeric: bool = True, name: str = "X"
) -> Contexts:
    """Check X against the columns seen before and, if `numeric`, turn it into numbers."""
    columns = None
    if type(X) is not np.ndarray or X.dtype.names:
        X, columns = match_columns(X, expected, name, numeric)
    if not numeric:
        if isinstance(X, list) and X and isinstance(X[0], list):
            X = as_array(X)
        return _as_given(X, columns or expected)
    matrix = as_matrix(X, name, columns)
    rows, width = matrix.shape
    if expected is not None and rows and width != expected.width:
        raise ValueError(f"{name} has {width} features, but {expected.width} are expected")
    raw = X if columns and not isinstance(X, list) else matrix
    return Contexts(raw, matrix, rows, columns or expected or Columns(width), take_rows)


def read_transformed(
    X: Any,
    expected: Columns | None,
    transformer: Transformer,
    expected_output: Columns | None,
    numeric: bool = True,
) -> Contexts:
    """X as it is, with the transformer's output as its features."""
    if expected is None and hasattr(transformer, "feature_names_in_"):
        expected = Columns.named(transformer.feature_names_in_)
    X, columns = match_columns(X, expected)
    contexts, name = _as_given(X, columns or expected), "The transformer's output"
    if contexts.rows:
        X = contexts.raw
        own = X.copy() if isinstance(X, np.ndarray) else X  # a transformer may work in place
        output = transformer.transform(own)
        contexts.transformed = read_contexts(output, expected_output, numeric, name)
        checks.same_length(contexts.rows, "X", **{name: contexts.transformed.rows})
    return contexts


def match_columns(
    X: Any, expected: Columns | None, name: str = "X", as_lists: bool = False
) -> tuple[Any, Columns | None]:
    """X with its columns in the order expected, and those columns if X names them.

    With `as_lists`, a list of records becomes a list of lists. Otherwise it stays as it is.
    """
    wanted = expected.names if expected else None
    if is_pandas(X) and tuple(X.columns.tolist()) == wanted:
        return X, expected
    if (frame := as_frame(X)) is not None:
        names = tuple(frame.columns)
        if wanted is None or wanted == names:
            return X, Columns.named(names)
        order = labels.order_of(name, names, wanted, "columns")
        return frame.select(nw.nth(order)).to_native(), expected
    listed = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1)
    first = next((row for row in X if type(row) is not list), None) if listed else None
    if (record := labels.read_record(first)) is None:
        return X, None
    # pandas calls the field of a namedtuple _2 if its column's name is no identifier.
    unnamed = labels.is_default(record[0]) or any(n == f"_{i}" for i, n in enumerate(record[0]))
    named = wanted or not unnamed or (as_lists and isinstance(first, Mapping))
    columns = Columns.named(wanted or record[0]) if named else None
    if as_lists:
        wanted = columns.names if columns else None
        return [labels.by_column(f"Row {i} of {name}", r, wanted) for i, r in enumerate(X)], columns
    if columns is None or isinstance(first, Mapping):
        return X, None
    _check_order(name, X, columns.names or ())
    return X, columns


def read_by_arm(table: Any, name: str) -> tuple[list[Any] | None, Any]:
    """Numbers with a column for each arm: the arms' names if it has any, and the numbers.

    A frame or a sparse matrix is not converted, since it may be large.
    """
    if (frame := as_frame(table)) is not None:
        return list(frame.columns), table
    if sparse.issparse(table):
        return None, sparse.csr_array(table)
    if record := labels.read_record(table):
        return record[0], as_array(record[1]).T
    rows, columns = match_columns(table, None, name, as_lists=True)
    return list(columns.names or ()) if columns else None, as_array(rows)


def as_matrix(X: Any, name: str, columns: Columns | None = None) -> Matrix:
    """A two-dimensional float array or CSR array of finite numbers. Errors name the `columns`."""
    if type(X) is np.ndarray and X.dtype == float and X.ndim == 2 and 0 < X.size < 1000:
        if ddot(flat := X.ravel(), flat) <= LARGEST:  # one call clears the usual case
            return X
    elif sparse.issparse(X):
        return _sparse_matrix(X, name)
    given = as_array(X)
    if given.shape == (0,):
        return np.empty((0, 0))
    if given.ndim != 2 or (len(given) and not given.size):
        raise ValueError(
            f"{name} must have shape (rows, features), got shape {given.shape}. Reshape your "
            "data: [x] is one row, and x.reshape(-1, 1) is one feature"
        )
    matrix = as_floats(given)
    if matrix.size and not -LARGEST <= matrix.min() <= matrix.max() <= LARGEST:
        row, at = np.argwhere(~(np.abs(matrix) <= LARGEST))[0].tolist()
        column = columns.names[at] if columns and columns.names else at
        raise _bad_cell(name, row, column, given.item(row, at))
    return matrix


def table_values(X: Any) -> tuple[NDArray[Any], set[int]]:
    """An array of numbers or of objects, and the columns whose numbers are categories."""
    if sparse.issparse(X):
        return X.toarray(), set()
    if hasattr(X, "iloc") and X.ndim == 2:  # narwhals takes ten times as long over pandas' dtypes
        dtypes = X.dtypes.tolist()
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        categorical = {i for i, dtype in enumerate(dtypes) if hasattr(dtype, "categories")}
        if plain and not is_rounded(values := X.to_numpy(dtype=float)):
            return values, categorical
        return (X.astype(object) if plain else X).to_numpy(dtype=object), categorical
    if (frame := as_frame(X)) is not None:
        dtypes = frame.schema.dtypes()
        plain = all(dtype.is_float() or dtype.is_integer() for dtype in dtypes)
        if plain and not is_rounded(values := frame.to_numpy()):
            return values, set()
        values = np.empty(frame.shape, dtype=object)
        for i, column in enumerate(frame.iter_columns()):
            values[:, i] = np.fromiter(column.to_list(), object)
        return values, {i for i, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)}
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        return X.astype(f"{X.dtype.kind}8[us]").astype(object), set()
    return as_array(X), set()


def _as_given(X: Any, columns: Columns | None) -> Contexts:
    return Contexts(
        sparse.csr_array(X) if sparse.issparse(X) else X, None, count_rows(X), columns, take_rows
    )


def _check_order(name: str, rows: Any, wanted: tuple[Hashable, ...]) -> None:
    """The user's code gets these records as they are, and may read them by position."""
    for names, _ in filter(None, map(labels.read_record, rows)):
        if tuple(names) != wanted and set(names) == set(wanted):
            raise ValueError(
                f"A row of {name} has the order {names}, not {list(wanted)}. Pass a frame, such "
                "as frame.iloc[[i]], to have its columns matched by name"
            )


def _sparse_matrix(X: Any, name: str) -> Matrix:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be real, of shape (rows, features), got {X!r}")
    matrix = sparse.csr_array(X, dtype=float, copy=True)
    matrix.sum_duplicates()
    valid = np.abs(matrix.data) <= LARGEST
    if not valid.all():
        bad = int(valid.argmin())
        row = int(np.searchsorted(matrix.indptr, bad, side="right")) - 1
        raise _bad_cell(name, row, int(matrix.indices[bad]), float(matrix.data[bad]))
    return matrix


def _bad_cell(name: str, row: int, column: Hashable, value: object) -> ValueError:
    return ValueError(
        f"{name} must hold numbers no larger than 1e+50, with no NaN or inf, but row {row} of "
        f"column {column!r} is {value!r}. Fill gaps, and encode categories as numbers"
    )


def check_transformer(transformer: Any) -> None:
    if transformer is not None and not hasattr(transformer, "transform"):
        raise TypeError(f"transformer must have a transform method, got {transformer!r}")
