"""The `bayesarms` command and the dashboard. Each imports its extra only when it is run."""

from bayesarms.console._command import main as main
from bayesarms.console._dashboard import dashboard

__all__ = ["dashboard"]
