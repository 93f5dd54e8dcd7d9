"""Results as text, HTML and figures, warnings, and the progress of long calls."""

import difflib
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from bayesarms.core._extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DELAY = 0.5


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line where the user's code called the library."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("bayesarms."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def suggest(name: str, known: list[str]) -> str:
    """Advice for a name that is not known: the nearest ones, or else the first few."""
    near = " or ".join(map(repr, difflib.get_close_matches(name, known)))
    return f"Did you mean {near}?" if near else f"It has {known[:20] or 'none'}"


class PrintsAsTable:
    """A result that shows as a table and some notes, in a terminal and in a notebook."""

    def _table(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        return "\n".join([as_text(*self._table()), *self._notes()])

    def _repr_html_(self) -> str:
        notes = escape("\n".join(self._notes()))
        return as_html(*self._table()) + (notes and f"<pre>{notes}</pre>")


def as_text(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, and the others to the right."""
    lines = [header, *([c if c.isprintable() else repr(c) for c in row] for row in rows)]
    first, *widths = np.max([[len(cell) for cell in line] for line in lines], axis=0).tolist()
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )


def as_html(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        # Notebooks typeset whatever lies between two dollar signs, unless it is in a code element.
        texts = (f"<code>{escape(c)}</code>" if "$" in c else escape(c) for c in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def interval_as_text(value: float, lower: float, upper: float) -> list[str]:
    """Formats an estimate and its ends with three digits, or more if the interval is narrow."""
    ratio = abs(value) / (upper - lower) if upper > lower else 0.0
    digits = 3 + int(np.log10(min(ratio, 1e12))) if ratio > 1 else 3
    return [number_as_text(number, digits) for number in (value, lower, upper)]


def number_as_text(number: float, digits: int = 3) -> str:
    if 10 ** (digits - 1) - 0.5 <= abs(number) < 1e12:
        return f"{number:,.0f}"
    return f"{number:#,.{digits}g}" if number else "0"


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # otherwise tqdm starts a thread, which outlives the bar


@contextmanager
def progress(label: str, expected: int, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes each amount of work done, out of about `expected` in all.

    In a terminal or a notebook, a bar shows the progress once the work has taken `DELAY` seconds.
    """
    if not (show and sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield lambda done: None
        return
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with _Bar(None, label, expected, leave=False, delay=DELAY, bar_format=layout) as bar:

        def advance(done: int) -> None:
            bar.total = max(bar.total, 1.05 * (bar.n + done))  # `expected` is only a guess
            bar.update(done)

        yield advance


def figure(size: tuple[float, float]) -> "Figure":
    """An empty figure. matplotlib is imported on first use."""
    result: Figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return result


def legend(owner: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """Adds a legend to a figure or axes. Labels stay as they are, even with "$" or a first "_"."""
    texts = owner.legend(handles, ["x"] * len(labels), **options).get_texts()
    for text, label in zip(texts, labels, strict=True):
        text.set(text=label, parse_math=False)
