"""Read an experiment's log into counts by arm and period, and compare the arms."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats, Ints, Numbers, Periods, Tokens
from bayesarms.experiments._comparison import Comparison
from bayesarms.experiments._findings import Findings, Metric
from bayesarms.experiments._lifts import Cells, Lifts, binary_cells, lifts, stratum_sums
from bayesarms.inputs import as_column, in_range, is_column, labels, periods

MOST_CELLS = 5_000_000
"""The most arms times periods. Each takes about 150 bytes while it is compared."""

MOST_LOOKS = 120
"""The most points in time that the charts show."""


def compare(
    *,
    arm: Tokens[Hashable],
    reward: Numbers,
    control: Hashable,
    period: Periods | None = None,
    trials: Numbers | None = None,
    guardrails: Mapping[str, Numbers] | None = None,
    level: float = 0.95,
    stratum: Periods | None = None,
) -> Comparison:
    """Estimate each arm's lift over a control, and name a winner if there is one.

    The intervals hold for all arms at once, however often you look, however the rates drift and
    however the traffic moves between periods. Within a period, visitors must be assigned at
    random by a split that holds still, and each must be counted once.

    Args:
        arm: The token of each row's arm, of shape (rows,).
        reward: Each row's outcome, such as a click or an amount, where more is better. Visitors
            who did nothing need a row of 0. With `trials`, the number of successes.
        control: The token of the arm to beat.
        period: When each row's visitors were assigned: dates, strings or numbers, in any order.
            Arms are compared only within a period. Leave it out only if the split never moved.
        trials: How many visitors each row counts. Rows of no trials are ignored.
        guardrails: Costs by name, each a column like `reward`. An arm that is shown to raise
            one cannot win.
        level: The probability that all of a metric's intervals hold at every look.
        stratum: A further label for each row, if the split differs within a period, as by
            country or by model version. Arms are compared only where both labels agree.

    Returns:
        The lifts, their intervals and the verdict. A lift that cannot be estimated is NaN, and
        `reasons` says why.

    Raises:
        ValueError: If the control has no rows or is the only arm, a value is missing, the
            columns differ in length, or there are over 5 million arms times periods.

    >>> result = compare(arm=["A", "B"], reward=[600, 780], trials=[20_000, 20_000], control="A")
    >>> result.winner, result.lift.round(2).tolist()
    ('B', [0.0, 0.3])
    """
    level = checks.level("level", level)
    if not isinstance(guardrails, Mapping | None):
        raise TypeError("guardrails must be a dict from each cost's name to its column")
    costs = {f"guardrails[{name!r}]": column for name, column in (guardrails or {}).items()}
    outcomes = {"reward": reward, **costs}
    labels.check_aligned(arm=arm, period=period, stratum=stratum, trials=trials, **outcomes)

    size = len(as_column("reward", reward))
    counts = None
    rows = np.arange(size)
    if trials is not None:
        counts = _numbers(
            "trials", np.full(size, trials) if np.isscalar(trials) else trials, rows, size
        )
        rows = np.flatnonzero(in_range("trials", counts, 0))
        counts = counts[rows]
    tokens, arms = _control_first(control, *_labels("arm", arm, rows, size))
    period_labels, times = _labels("period", period, rows, size)
    stratum_labels, strata = _labels("stratum", stratum, rows, size)
    pairs, strata = np.unique(times * len(stratum_labels) + strata, return_inverse=True)
    shape = len(tokens), len(pairs)
    if shape[0] * shape[1] > MOST_CELLS:
        raise ValueError(
            f"{shape[0]:,} arms times {shape[1]:,} periods is over the limit of {MOST_CELLS:,}. "
            "Use longer periods, such as period_labels"
        )

    # A look is the end of a period at which the history is recorded: the index of its last stratum.
    shown = np.unique(np.linspace(len(period_labels) - 1, 0, MOST_LOOKS).round().astype(int))
    looks = np.searchsorted(pairs // len(stratum_labels), shown, side="right") - 1
    cell_of_row = arms * shape[1] + strata
    metrics = []
    for name, column in outcomes.items():
        values = _numbers(name, column, rows, size)
        if counts is None:
            cells, binary = _cells(values, cell_of_row, shape), bool(np.isin(values, (0, 1)).all())
        else:
            _check_successes(name, values, counts, rows)
            cells = binary_cells(
                _add_up(values, cell_of_row, shape), _add_up(counts, cell_of_row, shape)
            )
            binary = True
        metrics.append(_metric(cells, looks, level, binary, bool(values.min() < 0)))
    traffic = np.diff(cells.count.cumsum(axis=1)[:, looks], prepend=0)
    named = dict(zip(guardrails or {}, metrics[1:], strict=True))
    ends = None if period is None else [period_labels[i] for i in shown]
    return Comparison(Findings(tokens, ends, traffic, metrics[0], named, level))


def _metric(cells: Cells, looks: Ints, level: float, binary: bool, signed: bool) -> Metric:
    """One metric's lifts at each look. `signed` says whether any outcome is negative."""
    sums = stratum_sums(cells).cumsum(axis=-1)[..., looks]
    history = Lifts(
        *(np.pad(part, ((1, 0), (0, 0))) for part in lifts(sums, level, binary, signed))
    )
    mean = cells.total.sum(axis=1) / cells.count.sum(axis=1)
    return Metric(history, mean, np.append(True, sums[0, :, -1] > 0), binary)


def _cells(values: Floats, cell_of_row: Ints, shape: tuple[int, int]) -> Cells:
    count, total = (
        _add_up(np.ones(len(values)), cell_of_row, shape),
        _add_up(values, cell_of_row, shape),
    )
    deviations = values - total.flat[cell_of_row] / count.flat[cell_of_row]
    return Cells(count, total, _add_up(deviations**2, cell_of_row, shape))


def _add_up(values: Floats, cell_of_row: Ints, shape: tuple[int, int]) -> Floats:
    return np.bincount(cell_of_row, values, shape[0] * shape[1]).astype(float).reshape(shape)


def _numbers(name: str, values: Numbers, rows: Ints, size: int) -> Floats:
    column = as_column(name, values)
    checks.same_length(size, "reward", **{name: len(column)})
    return in_range(name, column[rows], rows=rows)


def _check_successes(name: str, successes: Floats, trials: Floats, rows: Ints) -> None:
    if (wrong := (successes < 0) | (successes > trials)).any():
        i = wrong.argmax()
        raise ValueError(
            f"With trials, {name} counts successes, but row {rows[i]} has {successes[i]:g} in "
            f"{trials[i]:g} trials. For amounts, pass a row for each visitor and no trials"
        )


def _labels(name: str, values: Any, rows: Ints, size: int) -> tuple[list[Any], Ints]:
    """The distinct labels of these rows, in order, and the index of each row's label."""
    if not is_column(values) and not isinstance(values, tuple):
        if isinstance(values, str):
            raise TypeError(f"{name} must be a column, not its name: pass frame[{values!r}]")
        label = None if values is None else periods.single(name, values)
        return [label], np.zeros(len(rows), dtype=np.intp)
    checks.same_length(size, "reward", **{name: len(values)})
    return periods.distinct(name, values, rows)


def _control_first(control: Hashable, tokens: list[Any], arms: Ints) -> tuple[list[Any], Ints]:
    """Renumbers the arms: the control first, then the others, with "arm 2" before "arm 10"."""
    if control not in tokens or not len(arms):
        found = f"The arms are {tokens[:20]}" if len(arms) else "There are no observations"
        raise ValueError(f"The control {control!r} has no observations. {found}")
    if len(tokens) == 1:
        raise ValueError(f"The control {control!r} is the only arm with observations")
    if all(isinstance(token, str) for token in tokens):
        keys: list[Any] = [re.sub(r"\d+", lambda n: n[0].zfill(20), token) for token in tokens]
    else:
        keys = list(range(len(tokens)))
    order = sorted(range(len(tokens)), key=lambda i: (tokens[i] != control, keys[i]))
    return [tokens[i] for i in order], np.argsort(order)[arms]
