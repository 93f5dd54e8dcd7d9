"""Read one list of candidates: their tokens, and any table that describes them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesarms.core import CandidateSet, Columns
from bayesarms.inputs import cells, labels
from bayesarms.inputs._arrays import (
    as_array,
    as_table,
    is_column,
    is_missing,
    is_rounded,
    read_tokens,
)
from bayesarms.inputs._contexts import match_columns, table_values
from bayesarms.inputs._frames import as_frame

_NAME_OF_TOKENS = re.compile(r"(item|product|article|candidate)?[_ ]?id|item|sku|token", re.I)


def in_column_order(candidates: CandidateSet, columns: Columns) -> CandidateSet:
    """The candidates with their columns in the order of those that came before."""
    width, names = columns
    if candidates.names and names:
        if candidates.names == names:
            return candidates
        order = labels.order_of("candidates", candidates.names, names, "columns")
        return candidates.replace(features=candidates.features[:, order], names=names)
    if (given := candidates.features.shape[1]) != width:
        raise ValueError(f"candidates has {given} columns, but {width} are expected")
    if candidates.names and not labels.is_default(candidates.names):
        raise ValueError(
            "candidates has named columns, but the items before had no names to match them "
            "with. Name the columns every time, or never"
        )
    return candidates.replace(names=names)


def read_list(table: Any, arms: Collection[Any]) -> CandidateSet:
    """A table as `ArmFeatures` takes one, or a collection of tokens. It shares no memory."""
    if isinstance(table, CandidateSet):
        return table
    if isinstance(table, Mapping):
        items = _from_mapping(table)
    elif len(getattr(table, "shape", ())) == 2 or as_frame(table) is not None:
        items = _from_table(table, arms)
    elif isinstance(table, Iterable) and not isinstance(table, str | bytes):
        items = CandidateSet(read_tokens("candidates", table))
        if hasattr(table, "iloc"):
            _check_not_scores(items.tokens, arms, "Pass .index for its labels, or .to_frame()")
    else:
        raise TypeError(f"candidates must be a table or a list of tokens, got {table!r:.80}")
    check_distinct("candidates", items.tokens)
    if not {*map(type, items.tokens)} <= {str, int}:
        for row, token in enumerate(items.tokens):
            if token not in arms and is_missing(token):
                raise ValueError(f"Row {row} of candidates has no token: it is {token!r}")
    if not items.tokens:
        raise ValueError("candidates is empty, so there is nothing to choose")
    return items


def read_catalogue(table: Any, arms: Collection[Any]) -> CandidateSet:
    """The `table` of a featurizer. It may also be a list with a row for each arm."""
    if isinstance(table, Mapping):
        items = _from_mapping(
            {token: cells.as_objects(row) for token, row in table.items()}, "table"
        )
    elif as_frame(table) is not None:
        items = _from_table(table, arms, "table")
    else:
        rows, columns = match_columns(table, None, "table", as_lists=True)
        items = _from_table(rows if sparse.issparse(rows) else as_table(rows), arms, "table")
        items.names = columns.names if columns else None
        for name, values in zip(items.names or (), items.features.T, strict=False):
            if holds_tokens(values.tolist, items.tokens, arms):
                raise ValueError(f"table's column {name!r} holds the tokens: pass a dict by token")
    check_distinct("table", items.tokens)
    if items.features is None:
        raise ValueError("table must have shape (rows, features), with at least one of each")
    return items


def read_features(token: Any, features: Any, columns: Columns | None) -> CandidateSet:
    """The `features` of `add_arm`, in the order of the table's columns if there is a table."""
    if type(features) is list and len(features) == 1 and labels.read_record(features[0]):
        (features,) = features
    features = cells.as_objects(features)
    if columns is None:
        return _from_mapping({token: features}, "features")
    features = labels.by_column("features", features, columns.names, extra=True)
    row = as_table([features]) if type(features) is list else as_array(features)
    row = row if row.size == columns.width else as_array(features)
    if row.size != columns.width:
        raise ValueError(f"features has {row.size} numbers, but table has {columns.width} columns")
    return CandidateSet([token], _owned(row).reshape(1, -1), columns.names)


def read_shown(table: Any, arm: Any, arms: Collection[Any]) -> CandidateSet | None:
    """Reads a frame whose tokens equal `arm` row by row, as a log's own columns about its items.

    Each row then has a list of one, so a token may repeat with other features. Returns None for
    any other table.
    """
    if not (hasattr(type(table), "columns") and is_column(arm) and len(arm) == len(table)):
        return None
    items = _from_table(table, arms)
    if not items.tokens or items.tokens != read_tokens("arm", arm):
        return None
    return items.replace(spans=items.indices[:, None] + [0, 1])


def check_distinct(name: str, tokens: list[Any]) -> None:
    try:
        distinct = len(set(tokens))
    except TypeError:
        raise TypeError(
            f"The tokens of {name} must be hashable, got {tokens!r:.80}. To describe items, pass "
            "a dict from each token to its features, or a frame"
        ) from None
    if distinct < len(tokens):
        repeated = [token for token, count in Counter(tokens).items() if count > 1]
        raise ValueError(f"{name} has two rows for one token: duplicates are {repeated!r:.200}")


def holds_tokens(read: Any, tokens: list[Any], arms: Collection[Any]) -> bool:
    """Whether a column, which `read()` gives, lists every arm and differs from `tokens`."""
    if not 0 < len(arms) <= len(tokens):
        return False
    if any(map(is_column, column := read())):
        return False
    return bool(column != tokens and len(set(column)) == len(tokens) and set(column) >= set(arms))


def tokens_by_position(name: str, rows: int, arms: Collection[Any]) -> list[Any]:
    """An array's row i is about token i, or else about arm i. If it could be either, refuse."""
    numbered = all(isinstance(token, Integral) and 0 <= int(token) < rows for token in arms)
    if numbered and (len(arms) != rows or list(arms) == list(range(rows))):
        return list(range(rows))
    if not numbered and len(arms) == rows:
        return list(arms)
    raise ValueError(
        f"It is not clear which of {name}'s {rows} rows belongs to which of the {len(arms)} "
        "arms. Pass a dict from each token to its features, or a frame"
    )


def _from_mapping(table: Mapping[Any, Any], name: str = "candidates") -> CandidateSet:
    tokens, rows = list(table), list(table.values())
    if all(row is None for row in rows):
        return CandidateSet(tokens)
    first = labels.read_record(rows[0])
    names = tuple(first[0]) if first else None
    if not names and is_column(rows[0]) and _NAME_OF_TOKENS.fullmatch(str(tokens[0])):
        raise ValueError(
            f"{name} looks like a dict of columns, since it has the key {tokens[0]!r}. Pass a "
            "frame, or a dict from each token to its features"
        )
    if names and {*map(type, rows)} == {dict} and _same_keys(rows):
        rows = list(map(itemgetter(*names), rows)) if names[1:] else [[r[names[0]]] for r in rows]
    elif names or not {*map(type, rows)} <= {list, tuple, np.ndarray}:
        rows = [labels.by_column(f"Row {t!r} of {name}", row, names) for t, row in table.items()]
    values = as_table(rows) if names or type(rows[0]) in (list, tuple) else as_array(rows)
    if values.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in values):
        sizes = [np.size(row) for row in rows]
        odd = next(i for i, size in enumerate(sizes) if size != sizes[0] or i == len(sizes) - 1)
        raise ValueError(
            f"In {name}, {tokens[odd]!r} has {sizes[odd]} features, "
            f"but {tokens[0]!r} has {sizes[0]}"
        )
    values = values.reshape(len(tokens), -1)
    return CandidateSet(tokens, _owned(values), names) if values.size else CandidateSet(tokens)


def _same_keys(rows: list[dict[Any, Any]]) -> bool:
    return {*map(len, rows)} == {len(set().union(*rows))}


def _from_table(table: Any, arms: Collection[Any], name: str = "candidates") -> CandidateSet:
    """The tokens are a pandas frame's index, another frame's first column, or else the arms."""
    rest, names = table, None
    if hasattr(table, "iloc"):
        tokens, names = read_tokens(name, table.index), tuple(table.columns.tolist())
        if table.index.name is None and tokens and type(tokens[0]) is int:
            _check_not_row_numbers(name, table, tokens, arms)
    elif (frame := as_frame(table)) is not None:
        tokens, rest, names = frame[:, 0].to_list(), frame[:, 1:].to_native(), (*frame.columns[1:],)
        _check_not_scores(tokens, arms, "The first column of such a table must hold the tokens")
    elif len(table.shape) == 2:
        tokens = tokens_by_position(name, table.shape[0], arms)
    else:
        raise ValueError(f"{name} must have shape (rows, features), got shape {table.shape}")
    if names == () or not tokens:
        return CandidateSet(tokens)
    values, categorical = table_values(rest)
    values = _owned(values)
    for column in categorical:  # whose numbers are labels
        values[:, column] = [_label(value) for value in values[:, column]]
    return CandidateSet(tokens, values, names)


def _owned(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(object if values.dtype == object or is_rounded(values) else float)


def _label(value: Any) -> Any:
    if isinstance(value, str) or is_missing(value):
        return value
    return str(int(value)) if isinstance(value, float | int) and value % 1 == 0 else str(value)


def _check_not_scores(tokens: list[Any], arms: Collection[Any], advice: str) -> None:
    if tokens and isinstance(tokens[0], float) and tokens[0] not in arms:
        raise ValueError(f"candidates' tokens would be numbers such as {tokens[0]!r}. {advice}")


def _check_not_row_numbers(name: str, frame: Any, tokens: list[Any], arms: Collection[Any]) -> None:
    """An index of whole numbers with no name may be the row numbers that a filter left.

    Only a featurizer's table may have one, since that is checked against the arms.
    """
    if name != "table" or not arms:
        raise ValueError(
            f"The index of {name} is whole numbers with no name, which may be row numbers and not "
            f"tokens. Pass {name}.set_index(column) with the column of tokens or, if the index "
            f'does hold them, {name}.rename_axis("id")'
        )
    for column in frame.columns if len(tokens) > 2 else ():
        if holds_tokens(frame[column].to_list, tokens, arms):
            raise ValueError(
                f"table's column {column!r} holds the tokens, but rows are matched by the index: "
                f"pass table.set_index({column!r})"
            )
