"""Simple conditions on a table's columns, in words, for describing some of its rows."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core import Contexts
from bayesarms.core.types import Bools, Floats
from bayesarms.inputs import cells
from bayesarms.inputs._cells import read_cells, read_table
from bayesarms.inputs._contexts import table_values

MOST_VALUES, MOST_CUTS = 30, 2_000
"""How many values of a column are tried, and how many thresholds in all the columns."""


class Condition(NamedTuple):
    column: Hashable
    holds: Bools
    true: str
    false: str


def find_conditions(contexts: Contexts) -> list[Condition]:
    """There are none if the contexts are no table, as when a transformer takes documents."""
    try:
        read = read_table(contexts.raw, contexts.columns)
        table, given = read_cells(read.raw), table_values(read.raw)[0]
    except (TypeError, ValueError):
        return []
    names = (read.columns and read.columns.names) or range(table.width)
    levels = np.linspace(0, 1, np.clip(MOST_CUTS // table.width, 3, 41))[1:-1]
    return [
        Condition(name, holds, f"{called} {true}", f"{called} {false}")
        for i, name in enumerate(names)
        for called in [name if isinstance(name, str) else f"column {name}"]
        for holds, true, false in _tests(given[:, i], table, i, levels)
    ]


def _tests(
    given: Any, table: cells.Cells, column: int, levels: Floats
) -> Iterator[tuple[Bools, str, str]]:
    codes, exact = table.values[:, column], table.codes[:, column]  # "007" and "7" are two labels
    kinds = cells.kinds_of(codes)
    yield kinds == cells.GAP, "is missing", "is given"
    for code, _ in Counter(exact[kinds <= cells.LABEL]).most_common(MOST_VALUES):
        text = _as_text(given[np.argmax(exact == code)])
        yield exact == code, f"is {text}", f"is not {text}"
    if len(ordered := np.flatnonzero(kinds <= cells.DATE)):
        ordered = ordered[codes[ordered].argsort()]
        for cut in dict.fromkeys(codes[ordered[(levels * len(ordered)).astype(int)]]):
            text = _as_text(given[np.argmax(codes == cut)])
            yield (codes > cut) & (kinds <= cells.DATE), f"> {text}", f"<= {text}"
    if (dates := kinds == cells.DATE).any():
        hours = cells.seconds_of(codes) // 3600
        yield dates & ((hours // 24 + 3) % 7 > 4), "is at the weekend", "is on a weekday"
        for hour in range(3, 24, 3):
            yield dates & (hours % 24 >= hour), f"is after {hour}:00", f"is before {hour}:00"
    lists = [
        {*map(str, x)} if kind == cells.TAGS else () for x, kind in zip(given, kinds, strict=True)
    ]
    for tag, _ in Counter(tag for tags in lists for tag in sorted(tags)).most_common(MOST_VALUES):
        yield np.array([tag in tags for tags in lists]), f"has {tag}", f"lacks {tag}"
    if (kinds == cells.EMBEDDING).any():  # try the rows that lean toward each of a few
        numbers = table.details[column] * (table.details[column] < cells.FIRST_LABEL)
        numbers = numbers - numbers.mean(axis=0)
        for likeness in numbers[:MOST_VALUES] @ numbers.T:
            yield likeness > likeness.std() / 2, "(an embedding)", "(an embedding)"


def _as_text(value: Any) -> str:
    """A float has six digits, or all of its whole part."""
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e16 else f"{value:.6g}"
    return str(value)
