"""Budgets: what choices cost, the price that keeps their spend on pace, and the account of it."""

from bayesarms.agents.budget._account import Account, BudgetStatus
from bayesarms.agents.budget._budget import Budget, BudgetSpent, by_token
from bayesarms.agents.budget._choosing import BudgetChooser
from bayesarms.agents.budget._price import Price

__all__ = ["Account", "Budget", "BudgetChooser", "BudgetSpent", "BudgetStatus", "Price", "by_token"]
