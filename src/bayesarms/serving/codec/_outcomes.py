"""Outcomes as the log holds them."""

from typing import Any

from bayesarms.inputs import as_array
from bayesarms.learners import Stackable, check_outcomes
from bayesarms.storage import Writer


def plain_outcome(learner: Stackable, y: Any) -> Any:
    """A checked outcome, as JSON data that is the same whenever the outcomes are."""
    (checked,) = check_outcomes(learner, as_array(y).reshape(1))
    if (classes := learner.outcome_classes) is not None:
        return Writer().token(list(classes)[checked.argmax()])
    return float(checked) + 0.0  # -0.0 becomes 0.0
