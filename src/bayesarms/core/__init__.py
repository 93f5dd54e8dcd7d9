"""What every layer shares: arms, requests, feedback, protocols, undo, locks and display."""

from bayesarms.core import checks, display
from bayesarms.core._arm import Arm, check_learner, wrapped_learner
from bayesarms.core._candidates import NO_ARMS, CandidateSet, UnknownArmError, unknown_arm
from bayesarms.core._contexts import Columns, Contexts, NoContexts
from bayesarms.core._digest import digest
from bayesarms.core._estimate import Estimate
from bayesarms.core._extras import require
from bayesarms.core._groups import group_rows
from bayesarms.core._learner import Learner
from bayesarms.core._locks import Guard
from bayesarms.core._messages import ChosenWithOffsets, Feedback, LoggedSlots, Pull, Request
from bayesarms.core._optional import declared, declared_method, has_parameter
from bayesarms.core._parameters import HasParameters, differing, parameter_names
from bayesarms.core._policy import CHOOSING, Policy, check_policy, count_draws
from bayesarms.core._undo import Undo

__all__ = [
    "CHOOSING",
    "NO_ARMS",
    "Arm",
    "CandidateSet",
    "ChosenWithOffsets",
    "Columns",
    "Contexts",
    "Estimate",
    "Feedback",
    "Guard",
    "HasParameters",
    "Learner",
    "LoggedSlots",
    "NoContexts",
    "Policy",
    "Pull",
    "Request",
    "Undo",
    "UnknownArmError",
    "check_learner",
    "check_policy",
    "checks",
    "count_draws",
    "declared",
    "declared_method",
    "differing",
    "digest",
    "display",
    "group_rows",
    "has_parameter",
    "parameter_names",
    "require",
    "unknown_arm",
    "wrapped_learner",
]
