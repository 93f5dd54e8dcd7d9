"""One worker's copy of the agent, and how it follows the journal."""

from bayesarms.serving.replica._arms import addition, retirement
from bayesarms.serving.replica._early import Early
from bayesarms.serving.replica._fitting import fit_code
from bayesarms.serving.replica._learning import Learning, SlowError
from bayesarms.serving.replica._replica import Replica, checked
from bayesarms.serving.replica._template import Template

__all__ = [
    "Early",
    "Learning",
    "Replica",
    "SlowError",
    "Template",
    "addition",
    "checked",
    "fit_code",
    "retirement",
]
