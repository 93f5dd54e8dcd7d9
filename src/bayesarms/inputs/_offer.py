"""Read `candidates` and `offset`: what each row of a request may choose from."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.core import UnknownArmError, checks, group_rows, offsets_at
from bayesarms.core.types import ALL, Floats, Ints, Selection
from bayesarms.inputs import labels
from bayesarms.inputs._arrays import as_array, as_column, in_range, is_column
from bayesarms.inputs._frames import as_frame
from bayesarms.inputs._items import Items, ItemTable, read_items


class Offer:
    """Each row's list of candidates, and their offsets. It is plain data, and never changes.

    `which` says which of `lists` each row has, unless there is just one. `offsets` has shape
    (rows or 1, longest list), in the order of each row's own list.
    """

    listed = True
    """False if the one list is just the agent's arms, there to carry offsets."""

    def __init__(
        self, lists: list[Items], which: Ints | None = None, offsets: Floats | None = None
    ) -> None:
        self.lists, self.which, self.offsets = lists, which if len(lists) > 1 else None, offsets

    @cached_property
    def tokens(self) -> list[Any]:
        """Those of all the lists, once each. Choices and feedback hold indices in these."""
        if self.which is None:
            return self.lists[0].tokens
        return list(dict.fromkeys(chain.from_iterable(items.tokens for items in self.lists)))

    @cached_property
    def longest(self) -> int:
        return max(len(items.tokens) for items in self.lists)

    def take(self, rows: Ints) -> "Offer":
        """For these rows. Its `tokens` stay as they are."""
        which, offsets = None if self.which is None else self.which[rows], self.offsets
        offer = Offer(self.lists, which, offsets if offsets is None else offsets_at(offsets, rows))
        offer.tokens, offer.longest = self.tokens, self.longest
        return offer

    def parts(self) -> Iterator[tuple[Selection, Items, Floats | None]]:
        """Each list that some rows have: those rows, the list, and their offsets for it."""
        groups = [(0, ALL)] if self.which is None else group_rows(self.which)
        for number, rows in groups:
            items, offsets = self.lists[number], self.offsets
            if offsets is not None:
                offsets = offsets_at(offsets, rows)[:, : len(items.tokens)]
            yield rows, items, offsets

    def positions(self, arms: Ints, strict: bool = True) -> Ints:
        """Where each row's arm, an index in `tokens`, stands in its own list, or else -1."""
        if self.which is None:
            return arms
        result = np.empty_like(arms)
        for number, rows in group_rows(self.which):
            own = self.lists[number].tokens
            index = dict(zip(own, range(len(own)), strict=True))
            result[rows] = [index.get(self.tokens[arm], -1) for arm in arms[rows].tolist()]
        if strict and (result < 0).any():
            token = self.tokens[arms[result.argmin()]]
            raise UnknownArmError(f"Arm {token!r} is not among the candidates of its own row")
        return result

    def shown(self, arms: Ints) -> tuple[Items, Ints, Floats | None]:
        """For one arm in each row: those items, each row's index among them, and its offset."""
        positions, offsets = self.positions(arms), self.offsets
        if offsets is not None:
            offsets = offsets[np.arange(len(arms)) % len(offsets), positions]
        if self.which is None:
            if len(positions) <= 16:  # too few for their repeats to be worth finding
                return self.lists[0].take(positions), np.arange(len(positions)), offsets
            distinct, index = np.unique(positions, return_inverse=True)
            return self.lists[0].take(distinct), index, offsets
        longest = self.longest
        distinct, index = np.unique(self.which * longest + positions, return_inverse=True)
        parts = [
            self.lists[number].take(distinct[at] % longest)
            for number, at in group_rows(distinct // longest)
        ]
        tokens = [*chain.from_iterable(part.tokens for part in parts)]
        values = None if parts[0].values is None else np.vstack([part.values for part in parts])
        return Items(tokens, values, parts[0].names), index, offsets


def read_candidates(candidates: Any, rows: int, arms: Collection[Any], described: bool) -> Offer:
    """One list for all rows, or one for each. `described` is whether they must have features."""
    if isinstance(candidates, Iterator):
        candidates = list(candidates)
    if hasattr(candidates, "head") and len(candidates.shape) == 1 and len(candidates):  # a series
        candidates = candidates.to_list() if _is_list(next(iter(candidates))) else candidates
    if not described and _holds_lists_of_tokens(candidates, rows, arms):
        candidates = candidates.tolist()
    listed = isinstance(candidates, list | tuple) and len(candidates)
    if (
        listed
        and (candidates[0] is None or candidates[-1] is None)
        and any(map(_is_list, candidates))
    ):
        raise ValueError(
            "Some rows have no candidates. If they come from a log, take only the decisions made "
            "with candidates since log_candidates was set"
        )
    nested = listed and _is_list(candidates[0])
    if nested and _is_row_of_features(candidates[0], arms, described):
        candidates, nested = as_array(candidates), False
    if not nested and getattr(candidates, "ndim", 0) != 3:
        return Offer([read_items(candidates, arms)])
    if len(candidates) != rows:
        raise ValueError(
            f"candidates holds {len(candidates)} lists or tables, but X has {rows} rows. For one "
            "table that serves all rows, pass a frame, or a dict from each token to its features"
        )
    tables = list(candidates)
    lists: list[Items] = []
    numbers: dict[int, int] = {}  # a table that many rows share is read once
    for row, table in enumerate(tables):
        if numbers.setdefault(id(table), len(lists)) == len(lists):
            try:
                lists.append(_like(read_items(table, arms), lists[0] if lists else None))
            except ValueError as error:
                raise ValueError(f"In row {row}: {error}") from None
    return Offer(lists, np.array([numbers[id(table)] for table in tables]))


def read_offsets(offset: Any, offer: Offer, rows: int, candidates: Any = None) -> Offer:
    """The offer with a number for each candidate: the same in every row, or each row's own."""
    lists, frame = offer.lists, as_frame(offset)
    if frame is not None and frame.shape[1] == 1 < offer.longest:
        offset, frame = frame.get_column(frame.columns[0]).to_native(), None
    table = frame is not None or getattr(offset, "ndim", 0) == 2
    if not (table or (isinstance(offset, list | tuple) and offset and _is_list(offset[0]))):
        if offer.which is None:
            return Offer(lists, None, _in_order(offset, lists[0].tokens, candidates)[None])
        if not isinstance(offset, Mapping) and not hasattr(offset, "iloc"):
            raise ValueError(
                "Each row has its own candidates, so offset must be a list with the numbers of "
                "each row, or a dict by token"
            )
        offset = [dict(offset.items())] * rows
    elif frame is not None and not labels.is_default(frame.columns):
        offset = frame.rows(named=True)
    elif (values := as_array(offset) if table else None) is not None:
        if values.shape == (offer.longest, 1) and offer.longest != rows:  # a model's predictions
            values = values.T
        if offer.which is None and values.shape in ((rows, offer.longest), (1, offer.longest)):
            return Offer(lists, None, in_range("offset", values.flatten()).reshape(values.shape))
        offset = values
    checks.same_length(rows, "X", offset=len(offset))
    result = np.zeros((rows, offer.longest))
    for row, own in enumerate(offset):
        tokens = lists[0 if offer.which is None else offer.which[row]].tokens
        result[row, : len(tokens)] = _in_order(own, tokens)
    return Offer(lists, offer.which, result)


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
    if isinstance(first, ItemTable):
        return False
    if isinstance(first, Mapping):
        if any(value is None or not is_column(value) for value in first.values()) and not (
            all(value is None or isinstance(value, Mapping | tuple) for value in first.values())
            or any(hasattr(value, "_fields") for value in first.values())
        ):
            raise ValueError(
                "candidates looks like a list of records, which does not say which field is the "
                "token. Pass a dict from each token to its features, or a frame"
            )
        return False
    if not isinstance(first, list | np.ndarray) or not len(first) or _is_list(first[0]):
        return False
    return described or (isinstance(first[0], float) and first[0] not in arms)


def _like(items: Items, first: Items | None) -> Items:
    """With the columns of the first list."""
    if first is None or (items.values is None and first.values is None):
        return items
    if items.values is None or first.values is None:
        raise ValueError("candidates must have features in every row, or in none")
    return items.with_columns(first.names, first.values.shape[1])
