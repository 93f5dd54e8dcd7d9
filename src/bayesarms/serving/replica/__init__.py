"""One worker's copy of the agent, and how it follows the journal."""

from bayesarms.serving.replica._arms import addition
from bayesarms.serving.replica._checks import check_servable, check_size, checked
from bayesarms.serving.replica._columns import adopt_columns, new_columns
from bayesarms.serving.replica._early import FEW, OpenDecisions
from bayesarms.serving.replica._fitting import fit_code, follow_code
from bayesarms.serving.replica._learning import Learning, SlowError
from bayesarms.serving.replica._relearning import Relearning
from bayesarms.serving.replica._replica import Replica
from bayesarms.serving.replica._template import Settings, Template, plain_budget

__all__ = [
    "FEW",
    "Learning",
    "OpenDecisions",
    "Relearning",
    "Replica",
    "Settings",
    "SlowError",
    "Template",
    "addition",
    "adopt_columns",
    "check_servable",
    "check_size",
    "checked",
    "fit_code",
    "follow_code",
    "new_columns",
    "plain_budget",
]
