"""From the arguments of `update` and `update_counts` to feedback that the engine learns."""

from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from bayesarms.agents._digests import batch_digests
from bayesarms.agents._engine import Engine
from bayesarms.core import CandidateSet, Contexts, Feedback, LoggedSlots, Pull, Undo
from bayesarms.core.types import LARGEST, PLAIN_NUMBERS
from bayesarms.inputs import (
    as_array,
    periods,
    read_by_row,
    read_candidates,
    read_counts,
    read_named,
    read_one_outcome,
    read_periods,
    read_pulled,
    read_shown,
    read_shown_offsets,
    read_slots,
)


class Unnamed(Enum):
    """The default of `arm=`. None cannot be, since it is a token like any other."""

    LATEST = "the latest pull"

    def __repr__(self) -> str:
        return "..."


LATEST = Unnamed.LATEST


class Details(NamedTuple):
    """What a call may say of its outcomes besides their arms. Each is as the user gave it."""

    period: Any = None
    slot: Any = None
    probability: Any = None
    cost: Any = None
    candidates: Any = None
    offset: Any = None


def learn_outcomes(
    engine: Engine[Any], X: Any, y: Any, weights: Any, arm: Any, *details: Any
) -> None:
    """Carry out `update`. `details` are the fields of `Details`."""
    with engine.model.guard.lock:
        arms, contexts = engine.model.candidates, engine.read(X)
        latest = engine.credit.latest()
        pull = latest if arm is LATEST else None
        period, slot, probability, cost, *others = details
        for argument in (weights, period, slot, probability, *others):
            if argument is not None:
                break
        else:
            plain = cost is None or type(cost) in PLAIN_NUMBERS
            if plain and (feedback := read_one_outcome(arms, pull, contexts, y, arm)):
                if engine.account or cost is not None:
                    add_costs(engine, feedback, cost, {"y": y, "X": X})
                if pull is None or pull.selected:
                    _check_complete(engine, feedback)
                engine.learn(feedback)
                if latest:
                    latest.updated, latest.ambiguous = True, False
                return
        given = Details(*details)
        if pull is not None:
            feedback = _pulled_feedback(engine, pull, X, contexts, y, weights, given)
        elif arm is LATEST and as_array(y).size:
            raise ValueError(
                "This thread or task has not pulled yet: call pull() first, or pass arm="
            )
        else:
            offered = _offered(engine, given, arm, contexts.rows)
            feedback = read_named(offered, X, contexts, [] if arm is LATEST else arm, y, weights)
        _add_details(feedback, given, y=y, X=X, arm=arm)
        cost = given.cost
        if pull is not None and pull.ranked and as_array(cost).ndim:
            cost = read_pulled(pull, X, contexts, cost, None).outcomes
        add_costs(engine, feedback, cost, {"y": y, "X": X})
        if pull is None or pull.selected:
            _check_complete(engine, feedback, given.slot is not None)
        learn_in_periods(engine, feedback, given.period, from_log=given.slot is not None)
        if latest:
            latest.updated, latest.ambiguous = True, False
        if pull is None:
            tokens = feedback.candidates.tokens
            engine.add_digests(batch_digests(tokens, feedback.arms, feedback.outcomes))


def learn_pulled_number(engine: Engine[Any], y: Any) -> bool:
    """Fast path of `update(y)` after a single pull. Returns False if it does not apply."""
    model, pull, undo = engine.model, engine.credit.latest(), Undo()
    if not (pull and pull.slates.size == 1 and type(y) in PLAIN_NUMBERS and -1e15 < y < 1e15):
        return False
    with model.guard.lock:
        if pull.candidates is not model.candidates or engine.positions.setting:
            return False
        if hasattr(engine.policy, "importance_weights") or (
            engine.account and engine.account.settles
        ):
            return False
        try:
            return model.learn_one(undo, pull.slates.item(), float(y))
        except BaseException:
            undo.roll_back()
            raise


def learn_counts(
    engine: Engine[Any], X: Any, arm: Any, successes: Any, trials: Any, *details: Any
) -> None:
    """Carry out `update_counts`. `details` are the fields of `Details`."""
    with engine.lock:
        given, contexts = Details(*details), engine.read(X)
        offered = _offered(engine, given, arm, contexts.rows)
        feedback = read_counts(offered, X, contexts, arm, successes, trials)
        _add_details(feedback, given, successes=successes, trials=trials, X=X, arm=arm)
        add_costs(engine, feedback, given.cost, {"successes": successes, "X": X})
        _check_complete(engine, feedback, given.slot is not None)
        if engine.positions.setting == "cascade" and np.any(feedback.slots):
            raise ValueError(
                "Counts do not say which slots came after a click, as positions='cascade' "
                "needs. Count only the views down to each first click, and pass slot=0"
            )
        learn_in_periods(engine, feedback, given.period, from_log=True)


def learn_in_periods(engine: Engine[Any], feedback: Feedback, period: Any, from_log: bool) -> None:
    """`period` is the user's labels, if any."""
    if period is None or feedback.periods is None:
        engine.learn(feedback, from_log)
        return
    resolution = periods.agreed(
        engine.period_resolution, periods.resolution(period, feedback.periods)
    )
    engine.learn(feedback, from_log)
    engine.period_resolution = resolution


def _offered(engine: Engine[Any], given: Details, arm: Any, rows: int) -> CandidateSet:
    """The candidates that the call describes, or else the agent's arms."""
    model = engine.model
    if given.candidates is None:
        return model.candidates
    shown = read_shown(given.candidates, arm, model.arms)
    return shown or read_candidates(given.candidates, rows, model.arms, model.needs_features)


def _pulled_feedback(
    engine: Engine[Any],
    pull: Pull,
    X: Any,
    contexts: Contexts,
    y: Any,
    weights: Any,
    given: Details,
) -> Feedback:
    """The candidates and offsets are those of the pull, unless the call gives others."""
    if pull.ambiguous:
        raise ValueError(
            f"The latest two pulls each made {len(pull.slates):,} choices, and neither has been "
            "updated, so these outcomes might be of either. Pass arm= with the tokens that the "
            "pull returned"
        )
    if given.slot is not None and pull.ranked:
        raise ValueError("The latest pull gives the slots. For a log, pass arm= too")
    feedback = read_pulled(pull, X, contexts, y, weights)
    if pull.candidates is not engine.model.candidates:
        engine.model.check_not_removed(pull.candidates, feedback.arms)
    if given.candidates is not None:
        tokens = pull.candidates.token_array[feedback.arms].tolist()
        feedback.candidates = _offered(engine, given, None, contexts.rows)
        feedback.arms = feedback.candidates.at_rows(feedback.rows).find(tokens, "the pull")
    return feedback


def _add_details(feedback: Feedback, given: Details, **columns: Any) -> None:
    """`columns` are the call's other arguments, whose labels must agree with those of these."""
    if given.offset is not None:
        feedback.offsets = read_shown_offsets(
            given.offset, feedback, columns["X"], given.candidates
        )
    if given.period is not None:
        feedback.periods, feedback.period_order = read_periods(given.period, feedback, **columns)
        feedback.named_periods = True
    if given.slot is not None:
        feedback.slots = read_slots(given.slot, feedback, **columns)
        if isinstance(given.slot, LoggedSlots) and given.slot.seen is not None:
            feedback.seen = given.slot.seen[feedback.rows]
    if given.probability is not None:
        feedback.probabilities = read_by_row(
            "probability", given.probability, feedback, columns, 1e-12, 1 + 1e-6
        )
        feedback.foreign = True


def add_costs(engine: Engine[Any], feedback: Feedback, cost: Any, columns: dict[str, Any]) -> None:
    """Costs must be reported if the budget learns them, and only then."""
    if (cost is None) == bool(engine.account and engine.account.costs) and len(feedback.arms):
        raise ValueError(
            "This agent's budget learns what choices cost, so each outcome needs cost="
            if cost is None
            else "cost= needs a Budget that has neither cost nor cost_per_outcome"
        )
    if type(cost) in PLAIN_NUMBERS and 0 <= cost <= LARGEST and len(feedback.arms) == 1:
        feedback.costs = np.array([cost], float)
    elif cost is not None:
        by_outcome = isinstance(cost, np.ndarray) and cost.shape == feedback.arms.shape
        rows = replace(feedback, rows=np.arange(len(cost))) if by_outcome else feedback
        feedback.costs = read_by_row("cost", cost, rows, columns, 0, LARGEST)


def _check_complete(engine: Engine[Any], feedback: Feedback, has_slots: bool = False) -> None:
    """Outcomes that name their arms must also bring what a pull would have remembered."""
    if engine.uses_offsets and feedback.offsets is None and len(feedback.arms):
        raise ValueError(
            "This agent uses offsets, so outcomes that name their arm need offset= too. Otherwise "
            "the model would learn the ranker's scores a second time. Pass offset=0 for none"
        )
    if engine.positions.setting and not has_slots and len(feedback.arms):
        raise ValueError(
            f"With positions={engine.positions.setting!r:.80}, outcomes that name their arm need "
            "slot= too: where each arm stood, from 0. Pass slot=0 for the first"
        )
