"""From the arguments of `update` and `update_counts` to feedback that the engine learns."""

import warnings
from functools import partial
from typing import Any

from bayesarms.agents._engine import Engine
from bayesarms.agents._feedback import LATEST, read_counts, read_feedback, read_periods
from bayesarms.agents._offers import offered_feedback
from bayesarms.core import Feedback
from bayesarms.models import SharedModel, read_slots


def learn_outcomes(
    engine: Engine[Any],
    X: Any,
    y: Any,
    weights: Any,
    arm: Any,
    period: Any,
    slot: Any,
    candidates: Any = None,
    offset: Any = None,
) -> None:
    model = engine.model
    with model.guard.lock:
        roster, contexts = model.roster, engine.read(X)
        pull = engine.thread.latest if arm is LATEST else None
        # A shared model can learn from items that are no longer its arms, or never were.
        other_items = pull and (pull.roster is not roster or pull.offer)
        if (
            candidates is None
            and offset is None
            and not (other_items and isinstance(model, SharedModel))
        ):
            feedback = read_feedback(roster, pull, X, contexts, y, weights, arm)
        else:
            read = partial(
                read_feedback, latest=pull, X=X, contexts=contexts, y=y, weights=weights, arm=arm
            )
            feedback = offered_feedback(
                model, pull, read, X, contexts.rows, arm, candidates, offset
            )
        if arm is not LATEST:
            _warn_of_omissions(engine, feedback, slot, offset)
        if period is not None:
            feedback.periods = read_periods(roster, period, feedback.rows, y=y, X=X, arm=arm)
        if slot is not None:
            if pull and pull.ranked:
                raise ValueError("The latest pull gives the slots. For a log, pass arm= too")
            feedback.slots = read_slots(roster, slot, feedback.rows, y=y, X=X, arm=arm)
        engine.learn(feedback, from_log=slot is not None)


def learn_counts(
    engine: Engine[Any],
    X: Any,
    arm: Any,
    successes: Any,
    trials: Any,
    period: Any,
    slot: Any,
    candidates: Any = None,
    offset: Any = None,
) -> None:
    model, columns = engine.model, {"successes": successes, "trials": trials, "X": X, "arm": arm}
    with engine.lock:
        roster, contexts = model.roster, engine.read(X)
        read = partial(
            read_counts, X=X, contexts=contexts, arm=arm, successes=successes, trials=trials
        )
        if candidates is None and offset is None:
            feedback = read(roster)
        else:
            feedback = offered_feedback(
                model, None, read, X, contexts.rows, arm, candidates, offset
            )
        _warn_of_omissions(engine, feedback, slot, offset)
        if period is not None:
            feedback.periods = read_periods(roster, period, feedback.rows, **columns)
        if slot is not None:
            feedback.slots = read_slots(roster, slot, feedback.rows, **columns)
            if engine.positions.setting == "cascade" and feedback.slots.any():
                raise ValueError(
                    "Counts do not say which slots came after a click, as positions='cascade' "
                    "needs. Count only the views down to each first click, and pass slot=0"
                )
        engine.learn(feedback, from_log=True)


def _warn_of_omissions(engine: Engine[Any], feedback: Feedback, slot: Any, offset: Any) -> None:
    """Outcomes that name their arms must also bring what a pull would have remembered."""
    if engine.had_offsets and offset is None:
        warnings.warn(
            "This agent has chosen with offsets, but these outcomes have arm= and no offset=, so "
            "the model will learn the ranker's scores again. Pass the offsets, or offset=0 for "
            "none",
            stacklevel=4,
        )
    if (positions := engine.positions.setting) and slot is None and len(feedback.arms):
        warnings.warn(
            f"With positions={positions!r:.80}, outcomes with arm= but no slot= count as "
            "the first slot's. Pass where each arm stood, from 0, or slot=0 if that is meant",
            stacklevel=4,
        )
