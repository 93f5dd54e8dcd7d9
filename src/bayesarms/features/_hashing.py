"""From cells of users and items to hashed features. What it gives is part of the file format."""

import math
from collections.abc import Hashable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Floats, Ints
from bayesarms.inputs import cells
from bayesarms.posteriors import Indexed

SQUARES = np.array([[100, 1 / 8, 1 / 4], [1 / 4, 1 / 16, 1 / 2]])
"""The sum of squares that each group of features shares, which a unit prior makes its variance.

Rows are the user's constant and columns; columns are the item's constant, token and columns. The
first is large so that one weight alone takes up the base rate.
"""

SLOPED = 4.0
"""A number nearer to 0 than this is taken to be standardised, so that its size is a feature."""

MOST_CROSSES = 10_000

Names = tuple[Hashable, ...]


def with_tokens(tokens: list[Any], table: Floats) -> Floats:
    """The items' cells, after a first column for their tokens."""
    return np.concatenate([_labels(tokens)[:, None], table], axis=1)


def join_sides(users: Floats, items: Floats) -> Floats:
    """A row of cells for each pair: a constant for each side, the token, and the sides' columns.

    Users of shape (rows, 1, columns) are paired with all the items, and any others with one each.
    """
    left, width = 3 + users.shape[-1], 2 + users.shape[-1] + items.shape[1]
    table = np.empty((*users.shape[:-2], len(items), width))
    table[..., :2], table[..., 2] = cells.MISSING, items[:, 0]
    table[..., 3:left], table[..., left:] = users, items[:, 1:]
    return table.reshape(-1, width)


def hash_pairs(table: Floats, users: Names, items: Names, bits: int, interactions: bool) -> Indexed:
    """The features of the rows of `join_sides`, whose columns have these names.

    Each side has a constant, so crossing the two sides also gives the features of each alone.
    """
    least = np.minimum.reduce(table, initial=cells.MISSING).tolist()
    numeric = [i for i, cell in enumerate(least) if cell < cells.FIRST_LABEL]
    salts, first, second, sizes = _plan(users, items, tuple(numeric), interactions)
    values = sizes[None].repeat(len(table), axis=0)
    if numeric:
        table, factors = _expand_numbers(table, numeric)
        values *= factors.take(first, axis=1) * factors.take(second, axis=1)
    # A label's bits are random and even, and a salt's odd. The top bits of the product of two odd,
    # random keys are as good as a hash of the pair.
    keys = table.view(np.uint64) + salts
    columns = keys.take(first, axis=1) * keys.take(second, axis=1) >> 64 - bits
    return Indexed(columns.astype(np.int32), values, 2**bits)


def _labels(tokens: list[Any]) -> Floats:
    texts = map(str if {*map(type, tokens)} <= {str, int} else _text, tokens)
    return np.fromiter(map(cells.label_cell, texts), float)


@lru_cache(64)
def _plan(
    users: Names, items: Names, numeric: tuple[int, ...], interactions: bool
) -> tuple[NDArray[np.uint64], Ints, Ints, Floats]:
    """A salt for each label in a row; then the two that each feature crosses, and its size."""
    if interactions and len(users) * (1 + len(items)) > MOST_CROSSES:
        raise ValueError(
            f"{len(users)} columns of X and {len(items)} of the items make more than "
            f"{MOST_CROSSES:,} crosses. Pass fewer columns, or interactions=False"
        )
    # Each term has a name, a group and a share of the group's variance. If items have no columns,
    # the token gets the columns' variance.
    terms = [("user", 0, 1.0), ("item", 0, 1.0), ("item token", 1 if items else 2, 1.0)]
    for side, group, names in (("user", 1, users), ("item", 2, items)):
        terms += [(f"{side}:{_text(name)}", group, 1 / len(names)) for name in names]
    terms += [(f"{terms[i][0]}\0{part}", *terms[i][1:]) for part in (1, 2) for i in numeric]
    texts, groups, shares = zip(*terms, strict=True)
    of_user = np.array([text.startswith("user") for text in texts])
    first, second = pairs = np.argwhere(np.outer(of_user, ~of_user)).T
    first, second = pairs = pairs[:, (first == 0) | (second == 1) | interactions].copy()
    sizes = np.sqrt(SQUARES[*np.take(groups, pairs)] * np.take(shares, pairs).prod(axis=0))
    digests = (blake2b(text.encode(errors="surrogatepass"), digest_size=8) for text in texts)
    salts = np.array([int.from_bytes(each.digest()) | 1 for each in digests], np.uint64)
    return salts, first, second, sizes


def _expand_numbers(table: Floats, numeric: list[int]) -> tuple[Floats, Floats]:
    """Expand each cell of the `numeric` columns into three labels, and give each label a value.

    A number gives its exact value if it is whole, since it may be a category's code; a narrow
    range; and a slope if it is small, or else a wide range. The ranges come from its bits, so they
    need no data and are the same on every machine. A date gives its hour and its weekday. A label
    or a gap gives only itself. Labels that do not apply to a cell have the value 0.
    """
    given = table[:, numeric] + 0.0  # no -0.0
    kinds = cells.kinds_of(given)
    date, label = kinds == cells.DATE, kinds >= cells.LABEL
    whole, small = (kinds == cells.NUMBER) & (given == np.floor(given)), np.abs(given) < SLOPED
    pattern = given.view(np.uint64)  # the sign, 11 bits of exponent, and the rest
    codes = np.array([given * whole, pattern >> 51, np.where(small, -1.0, pattern >> 53)])
    if date.any():
        hours = cells.seconds_of(given[date]) // 3600
        codes[1:, date] = hours % 24 + 0.5, hours // 24 % 7 + 0.5
    distinct = np.unique(codes)
    expanded = _labels(distinct.tolist())[distinct.searchsorted(codes)]
    sizes = np.array([whole, ~label, np.where(small, given, ~label)]) / math.sqrt(3)
    labels, values = (
        np.hstack([table, *expanded[1:]]),
        np.hstack([np.ones(table.shape), *sizes[1:]]),
    )
    labels[:, numeric], values[:, numeric] = np.where(label, given, expanded[0]), sizes[0] + label
    return labels, values


def _text(token: Any) -> str:
    """A token or a column's name, written alike in every process and for equal numbers."""
    if isinstance(token, str):
        return token
    if isinstance(token, (int, np.integer, np.bool_)):
        return str(int(token))
    if isinstance(token, (float, np.floating)):
        return str(int(token) if token % 1 == 0 else float(token))
    if isinstance(token, tuple | frozenset):
        parts = map(_text, token)
        return "\x1f".join(parts if isinstance(token, tuple) else sorted(parts))
    if " at 0x" in (text := str(token)):
        raise ValueError(
            f"HashedFeatures cannot hash {text}, which another process would not recognise. Use "
            "text, numbers or tuples of them"
        )
    return text
