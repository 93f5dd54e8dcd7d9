"""How much of its reward a recent cohort has had so far, from the delays of earlier rewards.

This is the chain ladder of insurance claims. A delay can be seen only in cohorts that are at least
that old. Among those cohorts' rewards that took no longer, some share took just that long: the
reverse-time hazard. A younger cohort still lacks that share, for each delay beyond its age.
"""

import numpy as np

from bayesarms.core.types import Floats, Ints

EDGES = 2 ** np.arange(0, 26, 0.5)
"""Where each bin of delays starts, in seconds."""

POOLING = 30.0
"""An arm's delays are taken to be like all arms', with the weight of this many late rewards."""


def bin_of(delays: Floats) -> Ints:
    return (EDGES.searchsorted(delays, side="right") - 1).clip(0)


def completeness(late: Floats, rewards: Floats, ages: Floats) -> Floats:
    """The share of its rewards that each arm has had in each cohort, of shape (arms, cohorts).

    Args:
        late: How many rewards came with each bin of delay, of shape (arms, bins).
        rewards: How many have come in all, late or not, of shape (arms, cohorts).
        ages: The cohorts' ages in seconds.
    """
    old_enough = ages[:, None] >= EDGES
    old_enough[ages.argmax()] = True  # its first decisions are older than its mean age
    slower = late[:, ::-1].cumsum(axis=1)[:, ::-1] - late
    no_slower = np.maximum(rewards @ old_enough - slower, late)
    # With one more prompt reward, a lone late one cannot show that all are late.
    hazard = late.sum(axis=0) / (no_slower.sum(axis=0) + 1)
    slowness = (late.sum(axis=1) + POOLING) / (no_slower @ hazard + POOLING)
    own = np.minimum(slowness[:, None] * hazard, 0.95)
    return np.asarray(np.exp(np.log1p(-own) @ ~old_enough.T))
