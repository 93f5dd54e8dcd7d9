"""Read one list of candidates: their tokens, and any table that describes them."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Ints
from bayesarms.inputs import labels
from bayesarms.inputs._arrays import as_array, is_column, is_missing, read_tokens
from bayesarms.inputs._contexts import table_values
from bayesarms.inputs._frames import as_frame, take_rows

_NAME_OF_TOKENS = re.compile(r"((.*[_ ])?(id|sku|token)|item)", re.IGNORECASE)
_NAME_OF_ITEMS = re.compile(r"(item|product|article|candidate)?[_ ]?id|item|sku|token", re.I)
"""Unlike `brand_id`, such a column can only be the items' own numbers."""


class Items(NamedTuple):
    """Tokens, and a row of `values` for each unless only the tokens were given."""

    tokens: list[Any]
    values: Any = None
    """An array of floats or of objects, of shape (items, columns)."""
    names: tuple[Hashable, ...] | None = None
    featurized: bool = False
    """Whether `values` is instead what a featurizer made of each item with its context."""

    def take(self, positions: Ints) -> "Items":
        values = None if self.values is None else take_rows(self.values, positions)
        return Items([self.tokens[i] for i in positions.tolist()], values, *self[2:])

    def with_columns(self, names: Sequence[Hashable] | None, width: int) -> "Items":
        """With its columns in the order of those seen before, which may have had no names."""
        if self.names == (names := tuple(names) if names else None) and names:
            return self
        if self.names and names:
            order = labels.order_of("candidates", self.names, names, "columns")
            return Items(self.tokens, self.values[:, order], names)
        if self.values.shape[1] != width:
            raise ValueError(
                f"candidates has {self.values.shape[1]} columns, but {width} are expected"
            )
        if self.names and not labels.is_default(self.names):
            raise ValueError(
                "candidates has named columns, but the items before had no names to match them "
                "with. Name the columns every time, or never"
            )
        return Items(self.tokens, self.values, names)

    def records(self) -> list[Any]:
        """Each item's row as plain data, which `read_items` takes back in a dict by token."""
        if self.values is None:
            return [None] * len(self.tokens)
        rows: list[Any] = self.values.tolist()
        return [dict(zip(self.names, row, strict=True)) for row in rows] if self.names else rows


class ItemTable(Mapping[Any, Any]):
    """Items as a dict from token to features, which is small and is not read a second time."""

    def __init__(self, source: Items) -> None:
        self.source = source

    def __getitem__(self, token: Any) -> Any:
        return self.source.take(np.array([self._positions[token]])).records()[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.source.tokens)

    def __len__(self) -> int:
        return len(self.source.tokens)

    def __repr__(self) -> str:
        return f"<{len(self):,} candidates>"

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {token: position for position, token in enumerate(self.source.tokens)}


def read_items(table: Any, arms: Collection[Any]) -> Items:
    """A table as `ArmFeatures` takes one, or a collection of tokens. It shares no memory."""
    if isinstance(table, ItemTable):
        return table.source
    if isinstance(table, Mapping):
        items = _from_mapping(table)
    elif len(getattr(table, "shape", ())) == 2 or as_frame(table) is not None:
        items = _from_table(table, arms)
    elif isinstance(table, Iterable) and not isinstance(table, str | bytes):
        items = Items(read_tokens("candidates", table))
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


def read_shown_items(table: Any, arm: Any, arms: Collection[Any]) -> Items | None:
    """A log's own columns about its items, if that is what this frame is: it follows `arm`.

    Tokens may then repeat, with the features that they had each time.
    """
    if not (hasattr(type(table), "columns") and is_column(arm) and len(arm) == len(table)):
        return None
    items = _from_table(table, arms)
    return items if items.tokens and items.tokens == read_tokens("arm", arm) else None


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


def split_tokens(name: str, table: Any, arms: Collection[Any]) -> tuple[list[Any] | None, Any]:
    """A frame's tokens and the rest of it. Any other table has no tokens of its own."""
    if hasattr(table, "iloc"):
        tokens = read_tokens(name, table.index)
        if len(tokens) > 2 and tokens[0] == 0 and labels.is_default(tokens):
            for column in table.columns:
                if holds_tokens(column, table[column].to_list, tokens, arms):
                    raise ValueError(
                        f"{name}'s column {column!r} holds the tokens, but rows are matched by "
                        f"the index: pass {name}.set_index({column!r})"
                    )
        return tokens, table
    if (frame := as_frame(table)) is not None:
        return frame[:, 0].to_list(), frame[:, 1:].to_native()
    return None, table


def holds_tokens(name: Any, read: Any, tokens: list[Any], arms: Collection[Any]) -> bool:
    """Whether a column, which `read()` gives, would name the rows otherwise than `tokens` do.

    With no arms to recognise, only its name can tell.
    """
    if len(arms) > len(tokens) or not (arms or _NAME_OF_TOKENS.fullmatch(str(name))):
        return False
    column = read()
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


def _from_mapping(table: Mapping[Any, Any]) -> Items:
    tokens, rows = list(table), list(table.values())
    if all(row is None for row in rows):
        return Items(tokens)
    first = labels.read_record(rows[0])
    names = tuple(first[0]) if first else None
    if not names and is_column(rows[0]) and _NAME_OF_ITEMS.fullmatch(str(tokens[0])):
        raise ValueError(
            f"candidates looks like a dict of columns, since it has the key {tokens[0]!r}. Pass a "
            "frame, or a dict from each token to its features"
        )
    if names and {*map(type, rows)} == {dict} and _same_keys(rows):
        rows = list(map(itemgetter(*names), rows))
    elif names or not {*map(type, rows)} <= {list, tuple, np.ndarray}:
        rows = [labels.by_column(f"Candidate {t!r}", row, names) for t, row in table.items()]
    values = as_array(rows)
    if names and values.size != len(rows) * len(names):
        columns = zip(names, zip(*rows, strict=True) if names[1:] else [rows], strict=True)
        name = next((name for name, cells in columns if any(map(is_column, cells))), None)
        raise ValueError(f"Column {name!r} of candidates holds lists. Give each part a column")
    if values.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in values):
        sizes = [np.size(row) for row in rows]
        odd = next(i for i, size in enumerate(sizes) if size != sizes[0] or i == len(sizes) - 1)
        raise ValueError(
            f"Candidate {tokens[odd]!r} has {sizes[odd]} features, but {tokens[0]!r} has {sizes[0]}"
        )
    values = values.reshape(len(tokens), -1)
    return Items(tokens, _owned(values), names) if values.size else Items(tokens)


def _same_keys(rows: list[dict[Any, Any]]) -> bool:
    return {*map(len, rows)} == {len(set().union(*rows))}


def _from_table(table: Any, arms: Collection[Any]) -> Items:
    tokens, rest = split_tokens("candidates", table, arms)
    if tokens is None:
        tokens, names = tokens_by_position("candidates", table.shape[0], arms), None
    elif hasattr(rest, "iloc"):
        names = tuple(rest.columns.tolist())
        if table.index.name is None:
            advice = "Pass candidates.set_index({!r}), or else give the index a name"
            _check_no_rival(tokens, table, names, advice)
    else:
        _check_not_scores(tokens, arms, "The first column of such a table must hold the tokens")
        names = tuple(getattr(rest, "column_names", None) or rest.columns)
        frame = as_frame(table)
        if frame is not None and not _NAME_OF_TOKENS.fullmatch(frame.columns[0]):
            _check_no_rival(tokens, frame, names, "Put {!r} first, or else call the first `id`")
    if names == () or not tokens:
        return Items(tokens)
    values, categorical = table_values(rest)
    values = _owned(values)
    for column in categorical:  # whose numbers are labels
        values[:, column] = [_label(value) for value in values[:, column]]
    return Items(tokens, values, names)


def _owned(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(object if values.dtype == object else float)


def _label(value: Any) -> Any:
    if isinstance(value, str) or value != value:
        return value
    return str(int(value)) if isinstance(value, float | int) and value % 1 == 0 else str(value)


def _check_no_rival(tokens: list[Any], frame: Any, names: Iterable[Any], advice: str) -> None:
    """Whole numbers that label the rows, as after a filter, could be taken for the items' own."""
    if tokens and type(tokens[0]) is int:
        for name in filter(_NAME_OF_ITEMS.fullmatch, (n for n in names if isinstance(n, str))):
            if type((column := read_tokens(name, frame[name]))[0]) is not int:
                problem = f"candidates' tokens are whole numbers, not its column {name!r}"
                warnings.warn(f"{problem}. {advice.format(name)}", stacklevel=1)
            elif column != tokens:
                raise ValueError(
                    f"candidates' tokens would be {tokens[:3]}, but its column {name!r} starts "
                    f"{column[:3]}. {advice.format(name)}"
                )


def _check_not_scores(tokens: list[Any], arms: Collection[Any], advice: str) -> None:
    if tokens and isinstance(tokens[0], float) and tokens[0] not in arms:
        raise ValueError(f"candidates' tokens would be numbers such as {tokens[0]!r}. {advice}")
