"""Frames of pandas, polars and Arrow, and the other tables that users hold."""

import importlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Ints


def as_frame(X: Any) -> "nw.DataFrame[Any] | None":
    """X behind the interface that all frames share, or None if it is no frame."""
    if not hasattr(type(X), "columns"):
        is_struct = hasattr(type(X), "struct") and isinstance(
            getattr(X.dtype, "fields", None), list
        )
        return as_frame(X.struct.unnest()) if is_struct else None  # a polars Series of records
    if hasattr(type(X), "column_names"):  # an Arrow table or record batch
        return nw.from_arrow(X, backend="pyarrow")
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def is_pandas(X: Any) -> bool:
    """Whether X is a pandas frame with distinct columns. For one row, `as_frame` is slow to say."""
    return hasattr(type(X), "iloc") and X.ndim == 2 and X.columns.is_unique


def frame_values(frame: "nw.DataFrame[Any]") -> NDArray[Any]:
    """The cells of a frame. Left to itself, polars would turn dates beside numbers into numbers."""
    if any(dtype.is_temporal() for dtype in frame.schema.values()):
        return np.array(frame.rows(), dtype=object).reshape(frame.shape)
    return frame.to_numpy()


def count_rows(X: Any) -> int:
    shape: Any = getattr(X, "shape", ())
    if not len(shape) and not isinstance(X, list | tuple):
        raise ValueError(
            f"X must be a frame, array or list of rows, got {type(X).__name__}. One row is [row]"
        )
    return int(shape[0]) if len(shape) else len(X)


def take_rows(X: Any, rows: Ints) -> Any:
    """These rows, in the kind of table that X is."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows.tolist()]
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X.take(rows) if hasattr(type(X), "column_names") else X[rows]


def token_frame(
    tokens: Sequence[Any], columns: Mapping[str, Any], backend: Literal["pandas", "polars"]
) -> Any:
    """A frame with a row for each token. Tokens that no one polars type holds stay objects."""
    if backend != "polars":
        return nw.from_dict({"token": tokens, **columns}, backend=backend).to_native()
    polars = importlib.import_module("polars")
    first = polars.Series(tokens, dtype=polars.Object)
    if not any(isinstance(token, tuple | frozenset) for token in tokens):
        with suppress(TypeError, ValueError, OverflowError, polars.exceptions.PolarsError):
            typed = polars.Series(tokens, strict=False)
            first = typed if typed.to_list() == list(tokens) else first
    return polars.DataFrame({"token": first, **columns})
