"""Work out which arm earned each outcome, or refuse to guess."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import Contexts, Feedback, Roster, UnknownArmError, checks
from bayesarms.core.types import Floats, Ints
from bayesarms.inputs import (
    Offer,
    as_array,
    as_column,
    as_frame,
    in_range,
    is_column,
    labels,
    periods,
    read_tokens,
    read_weights,
    take_rows,
)

_PLAIN_NUMBERS = frozenset({int, float, bool, np.float64, np.int64, np.bool_})
_UNLABELLED = _PLAIN_NUMBERS | {list, str}
_LISTS = (list, np.ndarray)
_ZERO, _ONE, _FIRST = np.broadcast_to(0.0, 1), np.broadcast_to(1.0, 1), np.broadcast_to(0, 1)


class Unnamed(Enum):
    """The default of `arm=`. None cannot be, since it is a token like any other."""

    LATEST = "this thread's latest pull"

    def __repr__(self) -> str:
        return "..."


LATEST = Unnamed.LATEST


@dataclass(slots=True)
class Pull:
    """A thread's latest choice: slates of shape (rows, slots), over the roster of that moment."""

    roster: Roster
    slates: Ints
    ranked: bool = False
    probabilities: Floats | None = None  # kept only if the policy weights outcomes by them
    offer: Offer | None = None

    def tokens(self) -> list[Any]:
        """A token for each row, or a list of them if the rows are ranked."""
        tokens, slates = self.roster.tokens, self.slates
        if self.ranked:
            return [[tokens[arm] for arm in slate if arm >= 0] for slate in slates.tolist()]
        if len(slates) == 1:
            return [tokens[slates.item()]]
        chosen: list[Any] = self.roster.token_array[slates[:, 0]].tolist()
        return chosen


def read_feedback(
    roster: Roster, latest: Pull | None, X: Any, contexts: Contexts, y: Any, weights: Any, arm: Any
) -> Feedback:
    """The arguments of `update`. `contexts` is X once it has been read."""
    if type(y) in _LISTS and getattr(y, "ndim", 1) == 1 and len(y) == 1:
        y = y[0] if type(y[0]) in _PLAIN_NUMBERS else y
    if type(y) in _PLAIN_NUMBERS and weights is None and contexts.rows == 1 and -1e15 < y < 1e15:
        # One plain number has no labels, shapes or weights to check.
        outcomes = _ONE if y == 1 else _ZERO if y == 0 else np.array([y], float)
        if arm is LATEST and latest and latest.roster is roster and latest.slates.size == 1:
            known = None if latest.probabilities is None else latest.probabilities[0]
            return Feedback(latest.slates[0], contexts, outcomes, _ONE, _FIRST, known)
        if type(arm) in (str, int) and arm in roster.index:
            index = roster.index[arm]
            return Feedback(roster.indices[index : index + 1], contexts, outcomes, _ONE, _FIRST)
    if arm is not LATEST:
        labels.check_aligned(roster, y=y, X=X, sample_weight=weights, arm=arm)
        return _at_rows(named_feedback(roster, contexts, y, weights, arm))
    if latest is not None:
        return _at_rows(_latest_feedback(roster, latest, X, contexts, y, weights))
    if as_array(y).size:
        raise ValueError("This thread has not pulled yet: call pull() first, or pass arm=")
    return _at_rows(named_feedback(roster, contexts, y, weights, []))


def read_counts(
    roster: Roster, X: Any, contexts: Contexts, arm: Any, successes: Any, trials: Any
) -> Feedback:
    """Two weighted outcomes for each row of counts: its successes and its failures."""
    labels.check_aligned(roster, successes=successes, trials=trials, X=X, arm=arm)
    wins = in_range("successes", as_column("successes", successes), 0)
    total = in_range("trials", as_column("trials", trials), 0)
    total = total if as_array(trials).ndim else total.repeat(len(wins))
    checks.same_length(len(wins), "successes", trials=len(total))
    if (wins > total).any():
        row = int((wins > total).argmax())
        raise ValueError(f"Row {row} has {wins[row]:g} successes in only {total[row]:g} trials")
    arms, rows = _find(roster, arm, len(wins), "successes"), np.repeat(np.arange(len(wins)), 2)
    weights = np.column_stack([wins, total - wins]).ravel()
    return _at_rows(Feedback(arms[rows], contexts, np.tile([1, 0], len(wins)), weights, rows))


def read_periods(roster: Roster, period: Any, rows: Ints, **columns: Any) -> Floats:
    """The periods of outcomes from these rows. `columns` are the call's other arguments."""
    if is_column(period):
        labels.check_aligned(roster, period=period, **columns)
        checks.same_length(int(rows.max(initial=-1)) + 1, "the outcomes", period=len(period))
    return periods.read(period, rows)


def named_feedback(roster: Roster, contexts: Contexts, y: Any, weights: Any, arm: Any) -> Feedback:
    """Outcomes whose arms are given by token, with a row of contexts for each."""
    outcomes = as_column("y", y)
    arms, rows = _find(roster, arm, len(outcomes), "y"), np.arange(len(outcomes))
    return Feedback(arms, contexts, outcomes, read_weights(weights, len(outcomes)), rows)


def slate_outcomes(y: Any, slate: Sequence[Any], arms: Container[Any]) -> NDArray[Any]:
    """One outcome for each slot of a slate, from values in its order or labelled by token."""
    outcomes = as_array(_in_slate_order("y", y, [slate], arms))
    if outcomes.size != len(slate) or outcomes.squeeze().ndim > 1:
        raise ValueError(f"y must have shape ({len(slate)},), one per slot, got {outcomes.shape}")
    return outcomes.reshape(-1)


def _at_rows(feedback: Feedback) -> Feedback:
    """The same feedback, with the context of its own row for each outcome."""
    contexts, rows = feedback.contexts, feedback.rows
    if not contexts.constant:
        checks.same_length(int(rows[-1]) + 1 if len(rows) else 0, "y", X=contexts.rows)
    if len(rows) == contexts.rows:
        return feedback
    return replace(feedback, contexts=contexts.take(rows))


def _latest_feedback(
    roster: Roster, latest: Pull, X: Any, contexts: Contexts, y: Any, weights: Any
) -> Feedback:
    slates, probabilities = latest.slates, latest.probabilities
    y, weights = _by_token("y", y, latest, X), _by_token("sample_weight", weights, latest, X)
    labels.check_aligned(y=y, X=X, sample_weight=weights)
    if latest.ranked and as_array(y).size:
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
    arms = _relocate(slates[cells], latest.roster, roster)
    known = None if probabilities is None else probabilities[cells]
    return Feedback(arms, contexts, outcomes, weights, rows, known, slots)


def _by_token(name: str, values: Any, latest: Pull, X: Any) -> Any:
    """Values that are labelled by token, put in the order of the latest pull."""
    numeric = type(values) is np.ndarray and not values.dtype.names
    if values is None or numeric or (type(values) is list and {*map(type, values)} <= _UNLABELLED):
        return values
    if getattr(values, "ndim", 0) == 1 and labels.same_index(values, X):
        return values
    chosen = latest.tokens()
    if latest.ranked:
        return _in_slate_order(name, values, chosen, latest.roster)
    if len(chosen) == 1 and hasattr(values, "iloc"):  # one arm takes any number of outcomes
        chosen *= len(values)
    return labels.by_arm(name, values, chosen, latest.roster)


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


def _find(roster: Roster, arm: Any, rows: int, of: str) -> Ints:
    if is_column(arm):
        tokens = read_tokens("arm", arm)
        checks.same_length(rows, of, arm=len(tokens))
        return roster.find(tokens, "arm")
    token = arm.item() if isinstance(arm, np.ndarray) else arm
    if token not in roster:
        raise roster.unknown(token)
    return np.full(rows, roster.index[token])


def _relocate(indices: Ints, then: Roster, now: Roster) -> Ints:
    """The present indices of arms that were chosen from an earlier roster."""
    if then is now:
        return indices
    distinct, inverse = np.unique(indices, return_inverse=True)
    arms = [then.arms[index] for index in distinct.tolist()]
    for arm in arms:
        if (token := arm.action_token) not in now or now.arms[now.index[token]] is not arm:
            raise UnknownArmError(f"Arm {token!r} has been removed since it was chosen")
    return now.find([arm.action_token for arm in arms], "arm")[inverse]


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
        if table.shape == (len(slates), k) or (
            len(slates) == 1 and table.ndim < 2 and table.size == k
        ):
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
