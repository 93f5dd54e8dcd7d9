"""Read `available`: the arms that a request may choose from."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import CandidateSet
from bayesarms.core.types import Bools, Ints
from bayesarms.inputs import labels
from bayesarms.inputs._arrays import (
    as_array,
    as_column,
    as_floats,
    in_range,
    is_column,
    read_tokens,
)
from bayesarms.inputs._frames import as_frame


def read_available(offered: CandidateSet, available: Any, rows: int) -> NDArray[Any]:
    """The arms' sorted indices if all rows have the same, or else a mask of shape (rows, arms)."""
    available = labels.as_rows(available)
    table = len(getattr(available, "shape", ())) > 1 or as_frame(available) is not None
    if isinstance(available, str | bytes) or not (table or isinstance(available, Iterable)):
        raise TypeError(
            f"available must be a collection of tokens or a boolean mask, got {available!r}"
        )
    if table or _holds_rows(offered, available):
        mask = _read_mask(offered, available, rows)
        if not (served := mask.any(axis=1)).all():
            where = f" in row {served.argmin()}" if rows > 1 else ""
            raise ValueError(f"available leaves no arm to choose{where}")
        return np.flatnonzero(mask[0]) if rows and (mask == mask[0]).all() else mask
    if not len(indices := _read_collection(offered, available)):
        raise ValueError("available leaves no arm to choose")
    return indices


def _holds_rows(offered: CandidateSet, values: Any) -> bool:
    if not isinstance(values, list | tuple) or not values or type(values[0]) in (int, str):
        return False
    first = values[0]
    return first not in offered and (is_column(first) or bool(labels.read_record(first)))


def _read_mask(offered: CandidateSet, values: Any, rows: int) -> Bools:
    arms, frame = len(offered), as_frame(values)
    if isinstance(values, list | tuple):
        values = [_in_arm_order(offered, row) for row in values]
    table = as_array(values)
    might_be_tokens = arms == 2 and 0 in offered and 1 in offered
    flags = table.dtype == bool or (not might_be_tokens and np.isin(as_floats(table), (0, 1)).all())
    if not flags or table.shape != (rows, arms):
        raise ValueError(
            "available must be one collection of tokens for all rows, or a boolean mask of "
            f"shape (rows, arms) = {(rows, arms)}, got {table.dtype} {table.shape}"
        )
    if frame is not None and _name_arms(offered, names := list(frame.columns)):
        table = table[:, np.argsort(offered.find(names, "available's header"))]
    return table.astype(bool, copy=False)


def _in_arm_order(offered: CandidateSet, row: Any) -> Any:
    record = None if type(row) is list else labels.read_record(row)
    if record is None or not (isinstance(row, Mapping) or _name_arms(offered, record[0])):
        return row
    return [record[1][i] for i in labels.order_of("available", record[0], offered.tokens, "arms")]


def _read_collection(offered: CandidateSet, values: Any) -> Ints:
    """Tokens, a flag for each arm in order, or flags or stock by token."""
    arms, boolean_tokens = len(offered), isinstance(offered.tokens[0], bool)
    is_mask = type(values) is np.ndarray and values.dtype == bool and len(values) == arms
    if is_mask and not boolean_tokens:  # spares a Python loop over the arms
        return np.flatnonzero(values)
    record = None if type(values) is list else labels.read_record(values)
    items = read_tokens("available", values) if record is None else record[1]
    flags = bool(items) and all(isinstance(item, bool | np.bool_) for item in items)
    if record is not None and _is_by_token(offered, values, *record, flags):
        stock = in_range("available", as_column("available", items), 0)
        items = [token for token, amount in zip(record[0], stock, strict=True) if amount]
    elif flags and not boolean_tokens:
        if len(items) != arms:
            raise ValueError(f"available has {len(items)} flags for {arms} arms")
        return np.flatnonzero(items)
    indices = offered.find(items, "available")
    indices.sort()
    if np.count_nonzero(indices[1:] == indices[:-1]):
        if len(items) == arms and set(items) <= {0, 1}:
            raise ValueError("available might be tokens or flags: give flags as True and False")
        return np.unique(indices)
    return indices


def _is_by_token(
    offered: CandidateSet, values: Any, keys: list[Any], items: list[Any], flags: bool
) -> bool:
    """Whether a record holds flags or stock by token, rather than a column of tokens or flags."""
    if isinstance(values, Mapping):
        return True
    if flags:
        return _name_arms(offered, keys)
    index_name = getattr(getattr(values, "index", None), "name", None)
    default = labels.is_default(keys) and index_name is None
    if 2 * sum(key in offered for key in keys) <= len(keys) or keys == items:
        return False
    if (default and len(keys) != len(offered)) or not (as_floats(as_array(items)) >= 0).all():
        return False
    if not all(item in offered for item in items):
        return not default or _name_arms(offered, keys)
    # Both readings are possible. A column of tokens comes from a table, and repeats none.
    if (default or labels.is_table_column(values)) and len(set(items)) == len(items):
        return False
    raise ValueError(
        "available might be a column of tokens, or stock counts indexed by token. Pass "
        ".to_list() for tokens, or .to_dict() for stock"
    )


def _name_arms(offered: CandidateSet, keys: list[Any]) -> bool:
    """Whether the keys of some flags name arms, rather than just count from 0."""
    if not labels.is_default(keys):
        return True
    known = all(key in offered for key in keys)
    if known and keys != offered.tokens and len(keys) == len(offered.tokens):
        raise ValueError(
            "available's labels 0, 1, ... might be tokens or positions. Pass a dict from "
            "token to flag, or .to_numpy() for flags in the order of the arms"
        )
    return known
