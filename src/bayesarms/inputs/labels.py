"""The one reader of labelled input: what names its entries is matched by name, or refused.

A record is one row that names its entries: a dict, a pandas Series, a namedtuple, a row of a
structured array, or a frame of one row. The labels 0, 1, 2, ... are pandas' default and name
nothing. Other integers may be tokens or row numbers, so where that matters only a dict is matched.
"""

from collections.abc import Container, Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from bayesarms.inputs._arrays import is_column, read_tokens
from bayesarms.inputs._frames import as_frame


def read_record(value: Any) -> tuple[list[Any], list[Any]] | None:
    """The labels and the entries of a record, or None if this is not one."""
    if isinstance(value, Mapping):
        return list(value), list(value.values())
    if isinstance(value, np.void | np.ndarray):
        names = value.dtype.names if value.size == 1 else None
        return None if names is None else (list(names), [value[n].flat[0] for n in names])
    if hasattr(value, "iloc") and value.ndim == 2 and value.shape[1] == 1 and len(value) > 1:
        value = value.iloc[:, 0]
    if (frame := as_frame(value)) is not None:
        return (list(frame.columns), list(frame.rows()[0])) if len(frame) == 1 else None
    if hasattr(value, "iloc"):
        return value.index.to_list(), value.to_list()
    return (list(value._fields), list(value)) if hasattr(value, "_fields") else None


def as_rows(values: Any) -> Any:
    """A structured array as a list of its records. Anything else stays as it is."""
    structured = isinstance(values, np.ndarray) and values.dtype.names and values.ndim == 1
    return list(values) if structured else values


def is_default(labels: Sequence[Any]) -> bool:
    return list(labels) == list(range(len(labels)))


def order_of(
    name: str, labels: Sequence[Any], wanted: Sequence[Any], what: str, extra: bool = False
) -> list[int]:
    """Where each wanted label stands among those given. Others are an error, unless `extra`."""
    position = {label: i for i, label in enumerate(labels)}
    if missing := [label for label in wanted if label not in position]:
        raise ValueError(f"{name} lacks the {what} {missing}. It has {list(labels)!r:.200}")
    if len(position) < len(labels):
        raise ValueError(f"{name} names one of its {what} twice: {list(labels)}")
    known = set(wanted)
    if not extra and (unknown := [label for label in labels if label not in known]):
        raise ValueError(f"{name} has the {what} {unknown}, which are not expected; drop them")
    return [position[label] for label in wanted]


def by_column(name: str, row: Any, names: Sequence[Any] | None, extra: bool = False) -> Any:
    """A row's entries in the order of these column names, if it has names too."""
    if (record := read_record(row)) is None:
        return row
    labels, entries = record
    if hasattr(row, "_fields") and names is not None and len(names) == len(labels):
        # A namedtuple from pandas calls a column _2 if its own name is no identifier.
        labels = [names[i] if label == f"_{i}" else label for i, label in enumerate(labels)]
    unnamed = names is None or ((is_default(names) or is_default(labels)) and {*labels} != {*names})
    if names is not None and (not unnamed or isinstance(row, Mapping)):
        return [entries[i] for i in order_of(name, labels, names, "columns", extra)]
    if isinstance(row, Mapping):
        raise ValueError(f"{name} has names, but there are no column names to match them with")
    return entries


def by_arm(name: str, values: Any, chosen: Sequence[Any], arms: Container[Any]) -> Any:
    """Values for the chosen tokens, put in their order if they are labelled by token."""
    if (record := read_record(values)) is None:
        return values
    labels, entries = record
    if not isinstance(values, Mapping):
        if (found := _contradicting(values, chosen, arms)) is None:
            return entries if labels == list(chosen) else values
        if found != labels or all(isinstance(label, Integral) for label in labels):
            raise ValueError(
                f"{name}'s labels might be tokens or row numbers. Pass a dict to match them with "
                "the arms, or .to_numpy() to go by position"
            )
    if labels == list(chosen):
        return entries
    if len(set(chosen)) < len(chosen):
        raise ValueError(
            f"{name} is labelled by arm, but an arm was chosen more than once. Pass a list in the "
            "order of the choices"
        )
    return [entries[i] for i in order_of(name, labels, chosen, "arms")]


def same_index(first: Any, second: Any) -> bool:
    """Whether both are pandas objects about the same rows."""
    return hasattr(first, "iloc") and hasattr(second, "iloc") and first.index.equals(second.index)


def is_table_column(values: Any) -> bool:
    """Whether a pandas object looks cut from a table, so that its index would be row numbers."""
    unnamed_index = hasattr(values, "iloc") and values.index.name is None
    return unnamed_index and (values.ndim == 2 or values.name is not None)


def check_aligned(arms: Container[Any] = (), /, **columns: Any) -> None:
    """Refuse labels that would pair these row-wise arguments otherwise than by position.

    Each index is compared with the other indexes, and with the tokens of the column called `arm`.
    `arms` are all the tokens that there are.
    """
    indexes = [(name, column.index) for name, column in columns.items() if hasattr(column, "iloc")]
    for i, (name, index) in enumerate(indexes):
        for other, labels in indexes[:i]:
            if len(labels) == len(index) and not labels.equals(index):
                _check_shared_labels(other, labels.to_list(), name, index.to_list())
    arm: Any = columns.get("arm")
    for name, column in columns.items() if "arm" in columns else ():
        if hasattr(column, "iloc"):
            numbered = column.index.dtype.kind in "iu" and same_index(column, columns.get("X"))
            if numbered or same_index(column, arm):
                continue
            column = column if column.ndim == 1 else column.iloc[:, :0]  # only its index counts
        elif name in ("arm", "X") or not hasattr(column, "_fields"):
            continue
        tokens = read_tokens("arm", arm) if is_column(arm) else [arm] * len(column)
        if len(tokens) == len(column) and _contradicting(column, tokens, arms):
            raise _misaligned(name, "arm")


def _contradicting(values: Any, chosen: Sequence[Any], arms: Container[Any]) -> list[Any] | None:
    """The labels of some values, if they might be tokens and are not the chosen ones in order."""
    index = None
    levels: list[list[Any]]
    if hasattr(values, "iloc"):
        index = values.columns if values.ndim == 2 and values.shape[1] > 1 else values.index
        levels = [index.get_level_values(i).to_list() for i in range(index.nlevels)]
        levels += [index.to_list()] if index.nlevels > 1 else []
    else:
        levels = [(read_record(values) or ([], []))[0]]
    if list(chosen) in levels:
        return None
    for labels in levels:
        if not all(isinstance(label, Integral) for label in labels):
            if any(label in arms for label in labels if not isinstance(label, Integral)):
                return labels
        elif is_default(labels) and getattr(index, "name", None) is None:
            continue
        elif all(isinstance(token, Hashable) for token in chosen) and set(labels) == set(chosen):
            return labels
        elif all(label in arms for label in labels):
            may_be_row_numbers = is_default(labels) or is_table_column(values) or len(levels) > 1
            if not may_be_row_numbers:
                return labels
    return None


def _check_shared_labels(first: str, ours: list[Any], second: str, theirs: list[Any]) -> None:
    """Indexes that have labels in common must have each of them in the same row."""
    shared = set(ours) & set(theirs)
    if set(ours) != set(theirs) and (is_default(ours) or is_default(theirs)):
        return
    if any(a != b and (a in shared or b in shared) for a, b in zip(ours, theirs, strict=True)):
        raise _misaligned(first, second)


def _misaligned(first: str, second: str) -> ValueError:
    return ValueError(
        f"{first} and {second} have labels in different orders, but rows are paired by position. "
        "Put them in one order with .loc[...], or pass .to_numpy()"
    )
