"""Experiments: how long a test will take, and which arm beats the control."""

from bayesarms.experiments._compare import compare
from bayesarms.experiments._comparison import Comparison
from bayesarms.experiments._plan import Plan, plan
from bayesarms.experiments._report import templates as templates

__all__ = ["Comparison", "Plan", "compare", "plan"]
