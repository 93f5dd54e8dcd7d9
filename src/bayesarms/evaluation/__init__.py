"""Off-policy evaluation: what a new policy would have earned on the traffic in a log."""

from bayesarms.core import Estimate
from bayesarms.evaluation._evaluate import evaluate
from bayesarms.evaluation._replay import replay
from bayesarms.evaluation._result import Evaluation, Replay

__all__ = ["Estimate", "Evaluation", "Replay", "evaluate", "replay"]
