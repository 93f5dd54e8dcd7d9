"""`AutoLearner`: a regression that encodes its own features and fits its own prior."""

from bayesarms.learners.auto import hierarchy
from bayesarms.learners.auto._learner import AutoLearner
from bayesarms.learners.auto._no_context import AnyOutcome
from bayesarms.learners.auto._posterior import Adaptive

__all__ = ["Adaptive", "AnyOutcome", "AutoLearner", "hierarchy"]
