"""Weight a log that another system chose, so that each arm's rows stand for all the traffic."""

from typing import Any

import numpy as np

from bayesarms.core import Feedback, group_rows
from bayesarms.core.types import Floats

Sums = dict[Any, Floats]
"""By token, the sums of the inverse probabilities and of their squares. Other items share ()."""


def inverse_probability_weights(feedback: Feedback, earlier: Sums) -> tuple[Floats, Sums]:
    """The weights, and the sums with these rows added.

    An arm's weights are scaled to add up to its effective sample size, so that uneven ones leave
    it less sure. The scale includes earlier calls, since a log may come a row at a time.
    """
    assert feedback.probabilities is not None
    inverse, known = 1 / feedback.probabilities, feedback.candidates.known
    weights, sums = np.empty(len(inverse)), dict(earlier)
    are_arms = np.array([token in known for token in feedback.candidates.tokens])
    for arm, rows in group_rows(np.where(are_arms[feedback.arms], feedback.arms, -1)):
        key = feedback.candidates.tokens[arm] if arm >= 0 else ()
        sums[key] = (
            sums.get(key, 0) + inverse[rows] ** np.array([[1], [2]]) @ feedback.weights[rows]
        )
        weights[rows] = inverse[rows] * sums[key][0] / max(sums[key][1], 1e-300)
    return weights, sums
