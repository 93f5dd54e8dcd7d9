"""Read `candidates` and `offset`: what each row of a request may choose from."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.core import CandidateSet, Columns, Feedback, checks
from bayesarms.core.types import Floats
from bayesarms.inputs import labels
from bayesarms.inputs._arrays import as_array, as_column, in_range, is_column
from bayesarms.inputs._candidates import in_column_order, read_list
from bayesarms.inputs._frames import as_frame


def read_candidates(
    candidates: Any, rows: int, arms: Collection[Any], described: bool
) -> CandidateSet:
    """One list for all rows, or one for each. `described` is whether they must have features."""
    if isinstance(candidates, Iterator):
        candidates = list(candidates)
    if hasattr(candidates, "head") and len(candidates.shape) == 1 and len(candidates):  # a series
        candidates = candidates.to_list() if _is_list(next(iter(candidates))) else candidates
    if not described and _holds_lists_of_tokens(candidates, rows, arms):
        candidates = candidates.tolist()
    listed = isinstance(candidates, list | tuple) and len(candidates)
    has_gaps = listed and (candidates[0] is None or candidates[-1] is None)
    if has_gaps and any(map(_is_list, candidates)):
        raise ValueError(
            "Some rows have no candidates. If they come from a log, take only the decisions made "
            "with candidates since log_candidates was set"
        )
    nested = listed and _is_list(candidates[0])
    if nested and _is_row_of_features(candidates[0], arms, described):
        candidates, nested = as_array(candidates), False
    if not nested and getattr(candidates, "ndim", 0) != 3:
        return read_list(candidates, arms)
    if len(candidates) != rows:
        raise ValueError(
            f"candidates holds {len(candidates)} lists or tables, but X has {rows} rows. For one "
            "table that serves all rows, pass a frame, or a dict from each token to its features"
        )
    tables = list(candidates)
    lists: list[CandidateSet] = []
    numbers: dict[int, int] = {}  # a table that many rows share is read once
    for row, table in enumerate(tables):
        if numbers.setdefault(id(table), len(lists)) == len(lists):
            try:
                lists.append(_like(read_list(table, arms), lists[0] if lists else None))
            except ValueError as error:
                raise ValueError(f"In row {row}: {error}") from None
    if len(lists) < 2:
        return lists[0] if lists else CandidateSet([])
    ends = np.cumsum([0, *map(len, lists)])
    features = None if lists[0].features is None else np.vstack([each.features for each in lists])
    result = CandidateSet([*chain.from_iterable(lists)], features, lists[0].names)
    result.spans = ends[np.array([[numbers[id(table)]] for table in tables]) + np.arange(2)]
    return result


def read_offsets(offset: Any, offered: CandidateSet, rows: int, candidates: Any = None) -> Floats:
    """A number for each candidate, of shape (rows or 1, longest list). `candidates` is as given."""
    spans, longest, frame = offered.spans, offered.longest, as_frame(offset)
    if frame is not None and frame.shape[1] == 1 < longest:
        offset, frame = frame.get_column(frame.columns[0]).to_native(), None
    table = frame is not None or getattr(offset, "ndim", 0) == 2
    if not (table or (isinstance(offset, list | tuple) and offset and _is_list(offset[0]))):
        if spans is None:
            return _in_order(offset, offered.tokens, candidates)[None]
        if not isinstance(offset, Mapping) and not hasattr(offset, "iloc"):
            raise ValueError(
                "Each row has its own candidates, so offset must be a list with the numbers of "
                "each row, or a dict by token"
            )
        distinct = list(offered.index)
        values = dict(zip(distinct, _in_order(dict(offset.items()), distinct), strict=True))
        offset = [[values[token] for token in offered.tokens[slice(*span)]] for span in spans]
    elif frame is not None and not labels.is_default(frame.columns):
        offset = frame.rows(named=True)
    elif table:
        offset = as_array(offset)
        if offset.shape == (longest, 1) and longest != rows:  # a model's predictions
            offset = offset.T
        if spans is None and offset.shape in ((rows, longest), (1, longest)):
            return in_range("offset", offset.flatten()).reshape(offset.shape)
    checks.same_length(rows, "X", offset=len(offset))
    result = np.zeros((rows, longest))
    for row, own in enumerate(offset):
        tokens = offered.tokens if spans is None else offered.tokens[slice(*spans[row])]
        result[row, : len(tokens)] = _in_order(own, tokens)
    return result


def read_shown_offsets(offset: Any, feedback: Feedback, X: Any, candidates: Any) -> Floats | None:
    """The offset of each outcome's arm, from a number for each row or for each candidate."""
    offered, rows = feedback.candidates, int(feedback.rows.max(initial=-1)) + 1
    if _is_by_row(offset, feedback, X):
        labels.check_aligned(X=X, offset=offset)
        values = in_range("offset", as_column("offset", offset))
        return values[feedback.rows % len(values)]
    offered = offered.replace(offsets=read_offsets(offset, offered, rows, candidates))
    return offered.offsets_of(feedback.rows, feedback.arms)


def _is_by_row(offset: Any, feedback: Feedback, X: Any) -> bool:
    """Whether these are the offsets of the arms shown, as a log has them in a column."""
    if labels.same_index(offset, X):
        return bool(offset.ndim == 1)
    keys, _ = labels.read_record(offset) or ([], [])
    by_token = not labels.is_default(keys) and all(key in feedback.candidates for key in keys)
    if by_token or isinstance(offset, Mapping):
        return False
    values, rows = as_array(offset), int(feedback.rows.max(initial=-1)) + 1
    if values.ndim == 0:
        return True
    slates = feedback.slots is not None and feedback.slots.any()
    if values.shape != (rows,) or slates or not rows or is_column(values[0]):
        return False
    either = feedback.candidates.spans is None and len(feedback.candidates) == rows
    if either and (values[feedback.arms] != values[feedback.rows]).any():
        raise ValueError(
            f"offset's {rows} numbers might be one for each row or one for each candidate. Pass "
            "a dict by token, or an array of shape (rows, candidates)"
        )
    return True


def _in_order(offset: Any, tokens: list[Any], candidates: Any = None) -> Floats:
    """Numbers for one list: in its order, or labelled by token."""
    record = None if labels.same_index(offset, candidates) else labels.read_record(offset)
    if record is not None:
        keys, entries = record
        if isinstance(offset, Mapping) or len(keys) != len(tokens) or not labels.is_default(keys):
            order = labels.order_of("offset", keys, tokens, "candidates", extra=True)
            offset = [entries[i] for i in order]
        elif keys != tokens and set(keys) == set(tokens):
            raise ValueError(
                "offset's labels 0, 1, ... might be tokens or positions. Pass a dict by token, or "
                ".to_numpy() for numbers in the order of the candidates"
            )
    values = as_column("offset", offset)
    if len(values) != len(tokens):
        raise ValueError(f"offset has {len(values)} numbers for {len(tokens)} candidates")
    return in_range("offset", values).copy()


def _is_list(value: Any) -> bool:
    """Whether this holds many things, rather than being one token or number."""
    return isinstance(value, Mapping | set) or is_column(value)


def _holds_lists_of_tokens(table: Any, rows: int, arms: Collection[Any]) -> bool:
    """Whether an array has the shape that a search for each row's nearest items gives."""
    if not isinstance(table, np.ndarray) or table.ndim != 2 or len(table) != rows or not table.size:
        return False
    first = table.item(0)
    return type(first) in (int, str) and (first in arms or not arms)


def _is_row_of_features(first: Any, arms: Collection[Any], described: bool) -> bool:
    """Whether the first entry of a list is one item's features, rather than one row's list."""
    if isinstance(first, CandidateSet):
        return False
    if isinstance(first, Mapping):
        values = first.values()
        nested = all(value is None or isinstance(value, Mapping | tuple) for value in values)
        nested |= all(map(is_column, values)) or any(hasattr(value, "_fields") for value in values)
        if not nested:
            raise ValueError(
                "candidates looks like a list of records, which does not say which field is the "
                "token. Pass a dict from each token to its features, or a frame"
            )
        return False
    if not isinstance(first, list | np.ndarray) or not len(first) or _is_list(first[0]):
        return False
    return described or (isinstance(first[0], float) and first[0] not in arms)


def _like(items: CandidateSet, first: CandidateSet | None) -> CandidateSet:
    """The items with the first list's order of columns, if they have features."""
    if first is None or (items.features is None and first.features is None):
        return items
    if items.features is None or first.features is None:
        raise ValueError("candidates must have features in every row, or in none")
    return in_column_order(items, Columns(first.features.shape[1], first.names))
