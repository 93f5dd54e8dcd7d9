"""Outcomes as the log holds them."""

import json
from collections.abc import Sequence
from typing import Any

from bayesarms.inputs import as_array
from bayesarms.learners import Stackable, check_outcomes
from bayesarms.serving.db import Row
from bayesarms.storage import Reader, Writer


def plain_outcome(learner: Stackable, y: Any) -> Any:
    """A checked outcome, as JSON data that is the same whenever the outcomes are."""
    (checked,) = check_outcomes(learner, as_array(y).reshape(1))
    if (classes := learner.outcome_classes) is not None:
        return Writer().token(list(classes)[checked.argmax()])
    return float(checked) + 0.0  # -0.0 becomes 0.0


def read_seen_slots(rows: Sequence[Row], reader: Reader) -> tuple[list[Any], list[Any], list[Any]]:
    """The tokens, probabilities and outcomes of the slots that were seen, by decision."""

    def column(texts: list[str]) -> Any:
        joined = f"[{','.join(texts)}]"  # most have no tagged value, and need no second pass
        return reader.value(json.loads(joined)) if "{" in joined else json.loads(joined)

    tokens = column([row.tokens for row in rows])
    probabilities = column([row.probabilities for row in rows])
    outcomes = column(
        [
            row.reward or f"[{','.join([row.default_reward] * len(slate))}]"
            for row, slate in zip(rows, tokens, strict=True)
        ]
    )
    for at, row in enumerate(rows):
        if row.reached is not None:  # slots with no event have the default
            default = reader.value(json.loads(row.default_reward))
            outcomes[at] = [default if y is None else y for y in outcomes[at]]
        if row.seen is not None:  # a slot with an outcome was seen, as were those before it
            silence = reader.value(json.loads(row.default_reward or "0"))
            heard = [slot + 1 for slot, y in enumerate(outcomes[at]) if y != silence]
            for slates in (tokens, probabilities, outcomes):
                del slates[at][max(row.seen, row.reached or 0, *heard) :]
    return tokens, probabilities, outcomes
