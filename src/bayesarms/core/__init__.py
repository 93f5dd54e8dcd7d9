"""What every layer shares: arms, requests, feedback, protocols, input reading, locks, display."""

from bayesarms.core import checks, display, labels, periods, types
from bayesarms.core._arm import Arm, check_learner, reward_of, wrapped_learner
from bayesarms.core._available import read_available
from bayesarms.core._contexts import (
    Columns,
    Contexts,
    NoContexts,
    as_matrix,
    match_columns,
    read_contexts,
    read_transformed,
)
from bayesarms.core._extras import require
from bayesarms.core._frames import as_frame, count_rows, group_rows, take_rows
from bayesarms.core._learner import Learner
from bayesarms.core._locks import Guard
from bayesarms.core._messages import Feedback, Request
from bayesarms.core._optional import declared, declared_method
from bayesarms.core._policy import CHOOSING, Policy, check_policy, count_draws
from bayesarms.core._roster import Roster, UnknownArmError, unknown_arm
from bayesarms.core._undo import Undo

__all__ = [
    "CHOOSING",
    "Arm",
    "Columns",
    "Contexts",
    "Feedback",
    "Guard",
    "Learner",
    "NoContexts",
    "Policy",
    "Request",
    "Roster",
    "Undo",
    "UnknownArmError",
    "as_frame",
    "as_matrix",
    "check_learner",
    "check_policy",
    "checks",
    "count_draws",
    "count_rows",
    "declared",
    "declared_method",
    "display",
    "group_rows",
    "labels",
    "match_columns",
    "periods",
    "read_available",
    "read_contexts",
    "read_transformed",
    "require",
    "reward_of",
    "take_rows",
    "types",
    "unknown_arm",
    "wrapped_learner",
]
