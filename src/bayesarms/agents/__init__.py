"""The three agents, and the engine that they, serving and simulation work through."""

from bayesarms.agents._agent import Agent
from bayesarms.agents._arms import Removed, as_arm
from bayesarms.agents._base import BaseAgent, engine_of, twin_of, with_model, write_agent
from bayesarms.agents._choosing import Chooser
from bayesarms.agents._contextual import ContextualAgent, SharedModelAgent
from bayesarms.agents._decision import UNLOGGED, Decision
from bayesarms.agents._digests import batch_digests, has_learned
from bayesarms.agents._engine import choose_to_learn, learn
from bayesarms.agents._explanation import Explanation
from bayesarms.agents._summary import Summary
from bayesarms.agents.budget import Account, Budget, BudgetSpent, BudgetStatus, by_token

__all__ = [
    "UNLOGGED",
    "Account",
    "Agent",
    "BaseAgent",
    "Budget",
    "BudgetSpent",
    "BudgetStatus",
    "Chooser",
    "ContextualAgent",
    "Decision",
    "Explanation",
    "Removed",
    "SharedModelAgent",
    "Summary",
    "as_arm",
    "batch_digests",
    "by_token",
    "choose_to_learn",
    "engine_of",
    "has_learned",
    "learn",
    "twin_of",
    "with_model",
    "write_agent",
]
