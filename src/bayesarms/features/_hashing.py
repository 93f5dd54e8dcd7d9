"""From cells of users and items to hashed features. What it gives is part of the file format."""

import math
from collections.abc import Hashable
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Floats, Ints
from bayesarms.features._embeddings import WIDE, project
from bayesarms.inputs import cells
from bayesarms.inputs.cells import EMBEDDING, FIRST_LABEL, MISSING, TAGS, Cells
from bayesarms.posteriors import Indexed

SQUARES = np.array([[100, 1 / 8, 1 / 4], [1 / 4, 1 / 16, 1 / 2]])
"""The sum of squares that each group of features shares, which a unit prior makes its variance.

Rows are the user's constant and columns; columns are the item's constant, token and columns. The
first is large so that one weight alone takes up the base rate.
"""

SLOPED = 4.0
"""A number nearer to 0 than this is taken to be standardised, so that its size is a feature."""

FINE_BITS = np.array([4, 7, 10, 13], np.uint64)
"""Numbers that agree in this many leading bits share a fine range: one for each length."""

AXES, MOST_CROSSES = 32, 10_000

CONSTANT, BLOCK = -1, -2
"""What stands for a column in the terms that come from none, and from many together."""

LABEL, FIRST_FINE, FIRST_AXIS = 0, 3, 3 + len(FINE_BITS)
"""The parts of a cell. A number's two coarse parts are 1 and 2."""

Names = tuple[Hashable, ...]
Slots = tuple[tuple[int, int], ...]


class Terms(NamedTuple):
    """The features of users alone, or of items alone, in arrays of shape (rows, slots)."""

    labels: NDArray[np.uint64]
    values: Floats
    slots: Slots
    """The column of each, and the part of its cell."""


def find_terms(table: Cells, tokens: bool, coarse: bool = False) -> Terms:
    """A constant, and the terms of each cell. Where a term does not apply, its value is 0.

    A category, a gap and each tag give their labels. An embedding gives its projections, and so do
    the fractions of a wide table. `tokens` says that column 0 holds them.
    `coarse` reads numbers and text as release 1.1 did.
    """
    codes, values, columns = table.codes, table.values, np.arange(table.width)
    if (
        not table.details
        and table.width < WIDE
        and FIRST_LABEL <= codes.min() <= codes.max() <= MISSING
    ):
        labels = np.full((len(table), 1 + table.width), MISSING)  # a quick way for plain text
        labels[:, 1:] = codes
        return Terms(labels.view(np.uint64), np.ones(labels.shape), _label_slots(table.width))
    if coarse:  # text spells no number, and large integers are rounded
        large = (cells.kinds_of(values) == cells.NUMBER) & (np.abs(values) >= 2.0**53)
        codes = values = np.where(large, values, codes)
    blocks: list[tuple[Any, Floats, list[tuple[int, int]]]] = []
    share: Any = np.ones(codes.shape)
    if table.width >= WIDE and not coarse:
        usual = np.median(np.abs(values), axis=1, keepdims=True)
        small = np.abs(values) < np.where(usual < 1e6, SLOPED + 10 * usual, SLOPED)
        small &= (values % 1 != 0) | (values == 0)
        # `_plan` divides a variance among all the columns, but these together count as one.
        size = np.sqrt(table.width / (1 + (~small).sum(axis=1, keepdims=True) - tokens))
        share = ~small * np.where(columns < tokens, 1, size)
        blocks.append(_axes(BLOCK, (values * small)[:, tokens:], size))
        columns = np.flatnonzero(~small.all(axis=0))
    for column, details in table.details.items():
        kinds, given = cells.kinds_of(codes[:, column, None]), details != MISSING
        if (tags := given & (kinds == TAGS)).any():
            each = tags / np.sqrt(tags.sum(axis=1, keepdims=True).clip(1)) * share[:, [column]]
            blocks.append((details.view(np.uint64), each, [(column, LABEL)] * tags.shape[1]))
        if (numbers := given & (kinds == EMBEDDING)).any():
            blocks.append(_axes(column, details * numbers, share[:, [column]]))
    share *= codes <= MISSING
    labels, sizes = codes[:, columns], share[:, columns]
    if len(at := np.flatnonzero((values[:, columns] < FIRST_LABEL).any(axis=0))):
        numeric = columns[at]
        parts, factors = _expand_numbers(codes[:, numeric], values[:, numeric])
        labels[:, at], sizes[:, at] = parts[0].view(float), factors[0] * share[:, numeric]
        for part in range(1, FIRST_FINE if coarse else FIRST_AXIS):
            slots = [(column, part) for column in numeric.tolist()]
            blocks.append((parts[part], factors[part] * share[:, numeric], slots))
    first = (
        np.full((len(table), 1), MISSING).view(np.uint64),
        np.ones((len(table), 1)),
        [(CONSTANT, LABEL)],
    )
    plain = labels.view(np.uint64), sizes, [(column, LABEL) for column in columns.tolist()]
    bits, numbers, named = zip(first, plain, *blocks, strict=True)
    return Terms(np.concatenate(bits, 1), np.concatenate(numbers, 1), (*chain(*named),))


def hash_pairs(
    users: Terms,
    items: Terms,
    names: tuple[Names, Names],
    bits: int,
    interactions: bool,
    every: bool,
) -> Indexed:
    """The features of user i with item i, or with `every` item. An item's column 0 is its token.

    Each side has a constant, so crossing the two sides also gives the features of each alone.
    """
    salts, first, second, sizes = _plan(*names, users.slots, items.slots, interactions)
    at = np.s_[:, None] if every else np.s_[:]
    # A label's bits are random and even, and a salt's odd. The top bits of the product of two odd,
    # random keys are as good as a hash of the pair.
    keys = (users.labels + salts[0]).take(first, 1)[at] * (items.labels + salts[1]).take(second, 1)
    values = (users.values.take(first, 1) * sizes)[at] * items.values.take(second, 1)
    columns = (keys >> 64 - bits).astype(np.int32)
    return Indexed(columns.reshape(-1, len(sizes)), values.reshape(-1, len(sizes)), 2**bits)


def token_labels(tokens: list[Any]) -> Floats:
    texts = map(str if {*map(type, tokens)} <= {str, int} else _text, tokens)
    return np.fromiter(map(cells.label_cell, texts), float)


@lru_cache(16)
def _label_slots(width: int) -> Slots:
    return tuple((column, LABEL) for column in range(CONSTANT, width))


def _axes(column: int, rows: Floats, size: Floats) -> tuple[Any, Floats, list[tuple[int, int]]]:
    labels = np.full((len(rows), AXES), MISSING).view(np.uint64)
    return labels, size * project(rows, AXES), [(column, FIRST_AXIS + i) for i in range(AXES)]


@lru_cache(256)
def _plan(
    users: Names, items: Names, of_users: Slots, of_items: Slots, interactions: bool
) -> tuple[list[NDArray[np.uint64]], Ints, Ints, Floats]:
    """A salt for each term of each side; then the two that each feature crosses, and its size."""
    (left, left_part), (right, right_part) = np.transpose(of_users), np.transpose(of_items)
    if interactions and (len({*left}) - 1) * (len({*right}) - 1) > MOST_CROSSES:
        raise ValueError(
            f"{len(users)} columns of X and {len(items)} of the items make more than "
            f"{MOST_CROSSES:,} crosses. Pass fewer columns, or interactions=False"
        )
    salts = []
    for side, slots, names in (
        ("user", of_users, [f":{_text(name)}" for name in users]),
        ("item", of_items, [" token", *(f":{_text(name)}" for name in items)]),
    ):
        texts = (side + [*names, " block", ""][c] + f"\0{part}" * (part > 0) for c, part in slots)
        digests = (blake2b(text.encode(errors="surrogatepass"), digest_size=8) for text in texts)
        salts.append(np.array([int.from_bytes(each.digest()) | 1 for each in digests], np.uint64))
    # A fine range is crossed only with labels.
    fine = [(part >= FIRST_FINE) & (part < FIRST_AXIS) for part in (left_part, right_part)]
    crossed = ~np.outer(fine[0], right_part > 0) & ~np.outer(left_part > 0, fine[1])
    alone = (left == CONSTANT)[:, None] | (right == CONSTANT)
    first, second = np.nonzero(alone | (crossed & interactions))
    left, right = left[first], right[second]
    # Columns share their group's variance. If items have no columns, the token gets that too.
    group = np.select([right == CONSTANT, (right == 0) & bool(items)], [0, 1], 2)
    shares = np.where(left == CONSTANT, 1, len(users)) * np.where(group == 2, len(items) or 1, 1)
    return salts, first, second, np.sqrt(SQUARES[1 * (left != CONSTANT), group] / shares)


def _expand_numbers(codes: Floats, given: Floats) -> tuple[NDArray[np.uint64], Floats]:
    """The label and the value of each part of these cells, of shape (parts, rows, columns).

    A number gives its exact value if it is whole, since it may be a category's code; a range; a
    slope if it is small, or else a wide range; and ever finer ranges. The ranges come from its
    bits, so they need no data and suit any later value. A date gives its hour and its weekday.
    """
    kinds = cells.kinds_of(given := given + 0.0)  # no -0.0
    number, date, label = kinds == cells.NUMBER, kinds == cells.DATE, kinds >= cells.LABEL
    whole, small = number & (given == np.floor(given)), np.abs(given) < SLOPED
    pattern = given.view(np.uint64)  # the sign, 11 bits of exponent, and the rest
    ranges = np.array([given * whole, pattern >> 51, np.where(small, -1.0, pattern >> 53)])
    if date.any():
        hours = cells.seconds_of(given[date]) // 3600
        ranges[1:, date] = hours % 24 + 0.5, hours // 24 % 7 + 0.5
    labels = cells.as_labels(ranges)
    labels[0] = np.where(codes >= FIRST_LABEL, codes, labels[0])
    fine = cells.scramble((pattern >> 52 - FINE_BITS[:, None, None]) * cells.MIX) << 1
    # A round number needs few of them, and features that always agree mislead a diagonal fit.
    finer = number & (pattern << 9 + FINE_BITS[:, None, None] > 0)
    finer &= ~whole | (np.abs(given) >= 2 << FINE_BITS[:, None, None])
    sizes = np.array([whole, ~label, np.where(small, given, ~label), *finer])
    sizes /= math.sqrt(3)
    sizes[0] += label
    sizes[FIRST_FINE:] /= math.sqrt(2)
    return np.concatenate([labels.view(np.uint64), fine]), sizes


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
            f"A shared model cannot hash {text}, which another process would not recognise. Use "
            "text, numbers or tuples of them"
        )
    return text
