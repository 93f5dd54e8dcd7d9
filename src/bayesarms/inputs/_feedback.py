"""Work out which arm earned each outcome, or refuse to guess."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import CandidateSet, Contexts, Feedback, Pull, checks
from bayesarms.core.types import PLAIN_NUMBERS, Floats, Ints
from bayesarms.inputs import labels, periods
from bayesarms.inputs._arrays import (
    as_array,
    as_column,
    for_each_row,
    in_range,
    is_column,
    read_tokens,
    read_weights,
)
from bayesarms.inputs._frames import as_frame, take_rows

_UNLABELLED = PLAIN_NUMBERS | {list, str}
_LISTS = (list, np.ndarray)
_ZERO, _ONE, _FIRST = np.broadcast_to(0.0, 1), np.broadcast_to(1.0, 1), np.broadcast_to(0, 1)


def read_one_outcome(
    arms: CandidateSet, pull: Pull | None, contexts: Contexts, y: Any, arm: Any
) -> Feedback | None:
    """Fast path for one plain number, which has no labels or shapes to check. Otherwise None."""
    if type(y) in _LISTS and getattr(y, "ndim", 1) == 1 and len(y) == 1:
        y = y[0]
    if type(y) not in PLAIN_NUMBERS or contexts.rows != 1 or not -1e15 < y < 1e15:
        return None
    outcomes = _ONE if y == 1 else _ZERO if y == 0 else np.array([y], float)
    if pull and pull.candidates is arms and pull.slates.size == 1:
        known = None if pull.probabilities is None else pull.probabilities[0]
        return Feedback(arms, pull.slates[0], contexts, outcomes, _ONE, _FIRST, known)
    if type(arm) in (str, int) and arm in arms.index:
        chosen = arms.single_slates[arms.index[arm], 0]
        return Feedback(arms, chosen, contexts, outcomes, _ONE, _FIRST)
    return None


def read_named(
    offered: CandidateSet, X: Any, contexts: Contexts, arm: Any, y: Any, weights: Any
) -> Feedback:
    """Outcomes whose arms are given by token."""
    labels.check_aligned(offered, y=y, X=X, sample_weight=weights, arm=arm)
    outcomes = as_column("y", y)
    rows, weights = np.arange(len(outcomes)), read_weights(weights, len(outcomes))
    arms = _find(offered, arm, len(outcomes), "y")
    return Feedback(offered, arms, _at_rows(contexts, rows), outcomes, weights, rows)


def read_pulled(pull: Pull, X: Any, contexts: Contexts, y: Any, weights: Any) -> Feedback:
    """The outcomes of a pull's choices."""
    slates, offered = pull.slates, pull.candidates
    y, weights = _by_token("y", y, pull, X), _by_token("sample_weight", weights, pull, X)
    labels.check_aligned(y=y, X=X, sample_weight=weights)
    if pull.ranked and as_array(y).size:
        rows, slots = np.nonzero(slates >= 0)
        outcomes, weights = _by_slot("y", y, slates), _slate_weights(weights, slates, rows)
    else:
        outcomes = as_column("y", y)
        if len(slates) != 1 and len(outcomes) not in (0, len(slates)):
            raise ValueError(
                f"The latest pull made {len(slates)} choices, so y must have shape "
                f"({len(slates)},), got ({len(outcomes)},). To credit only some, pass arm="
            )
        rows, slots = np.arange(len(outcomes)), np.zeros(len(outcomes), dtype=np.intp)
        weights = read_weights(weights, len(outcomes))
    cells = (rows if len(slates) > 1 else np.zeros_like(rows), slots)
    known = None if pull.probabilities is None else pull.probabilities[cells]
    arms, contexts = slates[cells], _at_rows(contexts, rows)
    offsets = offered.offsets_of(cells[0], arms)
    return Feedback(offered, arms, contexts, outcomes, weights, rows, known, slots, offsets)


def read_counts(
    offered: CandidateSet, X: Any, contexts: Contexts, arm: Any, successes: Any, trials: Any
) -> Feedback:
    """Two weighted outcomes for each row of counts: its successes and its failures."""
    labels.check_aligned(offered, successes=successes, trials=trials, X=X, arm=arm)
    wins = in_range("successes", as_column("successes", successes), 0)
    total = in_range("trials", for_each_row("trials", trials, len(wins), "successes"), 0)
    if (wins > total).any():
        row = int((wins > total).argmax())
        raise ValueError(f"Row {row} has {wins[row]:g} successes in only {total[row]:g} trials")
    arms, rows = _find(offered, arm, len(wins), "successes"), np.repeat(np.arange(len(wins)), 2)
    weights = np.column_stack([wins, total - wins]).ravel()
    outcomes = np.tile([1, 0], len(wins))
    return Feedback(offered, arms[rows], _at_rows(contexts, rows), outcomes, weights, rows)


def read_periods(period: Any, feedback: Feedback, **columns: Any) -> tuple[Floats, list[float]]:
    """Each outcome's period, and the periods in order. `columns` are the call's other arguments."""
    _check_column("period", period, feedback, columns)
    numbers, places = periods.numbered(period, feedback.rows)
    return np.array(numbers)[places], numbers


def read_slots(slot: Any, feedback: Feedback, **columns: Any) -> Ints:
    """The slot of each outcome. `columns` are the call's other arguments."""
    if not is_column(slot):
        if isinstance(slot, float | np.floating) and float(slot).is_integer():
            slot = int(slot)  # as in a row of a frame that has floats
        return np.full(len(feedback.rows), checks.integer("slot", slot, least=0))
    _check_column("slot", slot, feedback, columns)
    given = in_range("slot", as_column("slot", slot), 0, 10**6)
    if (fractions := given % 1).any():
        row = int(fractions.argmax())
        raise ValueError(f"slot must be a whole number, but row {row} is {given[row]:g}")
    return given.astype(np.intp)[feedback.rows]


def read_by_row(
    name: str, values: Any, feedback: Feedback, columns: dict[str, Any], low: float, high: float
) -> Floats:
    """A number for each outcome, from one for all or one for each row of the call."""
    values = list(values) if isinstance(values, tuple) else values
    _check_column(name, values, feedback, columns)
    numbers = in_range(name, as_column(name, values), low, high)
    return numbers[feedback.rows % max(len(numbers), 1)]


def slate_outcomes(y: Any, slate: Sequence[Any], arms: Container[Any]) -> NDArray[Any]:
    """One outcome for each slot of a slate, from values in its order or labelled by token."""
    outcomes = as_array(_in_slate_order("y", y, [slate], arms))
    if outcomes.size != len(slate) or outcomes.squeeze().ndim > 1:
        raise ValueError(f"y must have shape ({len(slate)},), one per slot, got {outcomes.shape}")
    return outcomes.reshape(-1)


def _check_column(name: str, values: Any, feedback: Feedback, others: dict[str, Any]) -> None:
    """Refuse a column whose length or labels do not match those of the outcomes."""
    if is_column(values):
        labels.check_aligned(feedback.candidates, **{name: values}, **others)
        checks.same_length(int(feedback.rows.max(initial=-1)) + 1, "y", **{name: len(values)})


def _at_rows(contexts: Contexts, rows: Ints) -> Contexts:
    """The context of each outcome, given the row that it came from."""
    if not contexts.constant:
        checks.same_length(int(rows[-1]) + 1 if len(rows) else 0, "y", X=contexts.rows)
    return contexts if len(rows) == contexts.rows else contexts.take(rows)


def _find(offered: CandidateSet, arm: Any, rows: int, of: str) -> Ints:
    if is_column(arm):
        tokens = read_tokens("arm", arm)
        checks.same_length(rows, of, arm=len(tokens))
        return offered.find(tokens, "arm")
    token = arm.item() if isinstance(arm, np.ndarray) else arm
    if token not in offered:
        raise offered.unknown(token)
    if offered.spans is None:
        return np.full(rows, offered.index[token])
    return offered.find([token] * rows, "arm")


def _by_token(name: str, values: Any, pull: Pull, X: Any) -> Any:
    """Values that are labelled by token, put in the order of the latest pull."""
    numeric = type(values) is np.ndarray and not values.dtype.names
    if values is None or numeric or (type(values) is list and {*map(type, values)} <= _UNLABELLED):
        return values
    if getattr(values, "ndim", 0) == 1 and labels.same_index(values, X):
        return values
    chosen = pull.tokens()
    if pull.ranked:
        return _in_slate_order(name, values, chosen, pull.candidates)
    if len(chosen) == 1 and hasattr(values, "iloc"):  # one arm takes any number of outcomes
        chosen *= len(values)
    return labels.by_arm(name, values, chosen, pull.candidates)


def _in_slate_order(name: str, values: Any, slates: list[Any], arms: Container[Any]) -> Any:
    frame, values = as_frame(values), labels.as_rows(values)
    if frame is not None and len(frame) == len(slates) > 1 and _name_arms(frame.columns, arms):
        values = [take_rows(values, np.array([row])) for row in range(len(frame))]
        values = [labels.by_arm(name, *pair, arms) for pair in zip(values, slates, strict=True)]
        return [as_array(row).ravel().tolist() for row in values]
    if type(values) in (list, tuple) and len(values) == len(slates):
        rows = zip(values, slates, strict=True)
        return [labels.by_arm(name, row, slate, arms) for row, slate in rows]
    return labels.by_arm(name, values, slates[0], arms) if len(slates) == 1 else values


def _name_arms(columns: list[Any], arms: Container[Any]) -> bool:
    return not labels.is_default(columns) and any(column in arms for column in columns)


def _by_slot(name: str, values: Any, slates: Ints) -> NDArray[Any]:
    """One value for each filled slot, row after row."""
    lengths, table = (slates >= 0).sum(axis=1).tolist(), as_array(values)
    if len(set(lengths)) > 1:
        shape = f"one list per row, of lengths {lengths[:20]}"
        rows = [as_array(row) for row in table] if table.ndim == 1 else []
        if [row.shape for row in rows] == [(length,) for length in lengths]:
            return as_array([value for row in rows for value in row.tolist()])
    else:
        k = lengths[0] if lengths else 0
        shape = f"shape {(len(slates), k)}" + (f" or ({k},)" if len(slates) == 1 else "")
        one_slate = len(slates) == 1 and table.ndim < 2 and table.size == k
        if one_slate or table.shape == (len(slates), k):
            return table.reshape(-1)
    raise ValueError(
        f"The latest pull made slates, so {name} must have {shape}, got shape {table.shape}. "
        "To credit only some slots, pass arm="
    )


def _slate_weights(sample_weight: Any, slates: Ints, rows: Ints) -> Floats:
    """One weight for all, one per row, or one per slot."""
    given = as_array(1.0 if sample_weight is None else sample_weight)
    if given.shape in ((), (len(slates),)) and not is_column(given.flat[0]):
        return read_weights(given, len(slates))[rows]
    return in_range("sample_weight", _by_slot("sample_weight", given, slates), 0, rows=rows)
