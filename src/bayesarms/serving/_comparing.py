"""Judge a live bandit's arms from its log."""

from collections.abc import Hashable, Mapping

import numpy as np

from bayesarms.experiments import Comparison, compare
from bayesarms.serving._log import Log
from bayesarms.serving.replica import Template

RUN = 200
"""The split moves with every sync, but hardly within so many consecutive decisions."""

DAY = 86_400.0


def check_comparable(template: Template) -> None:
    if template.contextual:
        raise ValueError(
            "This agent chooses by context, so its arms get different visitors and cannot be "
            "compared. Use bayesarms.evaluation.evaluate on its log"
        )
    if template.model.candidates.has_reward_function is not None:
        raise ValueError(
            "The log holds outcomes, which these arms' reward functions value differently. Pass "
            "what each was worth to bayesarms.experiments.compare"
        )


def compare_log(
    log: Log, restricted: Mapping[str, int], control: Hashable, period: float | None, level: float
) -> Comparison:
    """`restricted` has the 32-bit checksum of the available arms, by id, where not all were."""
    if not log.id:
        raise ValueError("There is nothing to compare yet: no decision's window has closed")
    length = period or DAY
    starts = (log.time // length * length).astype("datetime64[s]")
    runs = (np.arange(len(starts)) - starts.searchsorted(starts)) // RUN  # the log is in order
    strata = (runs << 33) + np.array([restricted.get(id_, 2**32) for id_ in log.id])
    return compare(
        arm=log.arm, reward=log.reward, period=starts, stratum=strata, control=control, level=level
    )
