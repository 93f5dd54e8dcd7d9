"""Bayesian bandits for application code, in the style of scikit-learn.

The packages `simulation`, `evaluation`, `experiments` and `serving` are imported on their own.
"""

from importlib.metadata import version

from bayesarms.agents import (
    Agent,
    Budget,
    BudgetSpent,
    BudgetStatus,
    ContextualAgent,
    Decision,
    Explanation,
    SharedModelAgent,
    Summary,
)
from bayesarms.core import Arm, Learner
from bayesarms.features import ArmFeatures, HashedFeatures
from bayesarms.learners import (
    AutoLearner,
    BayesianGLM,
    BetaBernoulli,
    DirichletCategorical,
    GammaPoisson,
    NormalInverseGammaRegressor,
    NormalRegressor,
    ZeroInflated,
)
from bayesarms.models import ArmView, Change
from bayesarms.policies import (
    EXP3A,
    UCB1,
    BayesianUCB,
    EpsilonGreedy,
    InformationDirectedSampling,
    Policy,
    ScoringPolicy,
    ThompsonSampling,
    ThompsonUCB,
    TopTwoThompson,
    UpperConfidenceBound,
)
from bayesarms.storage import load

__version__ = version("bayesarms")

__all__ = [
    "EXP3A",
    "UCB1",
    "Agent",
    "Arm",
    "ArmFeatures",
    "ArmView",
    "AutoLearner",
    "BayesianGLM",
    "BayesianUCB",
    "BetaBernoulli",
    "Budget",
    "BudgetSpent",
    "BudgetStatus",
    "Change",
    "ContextualAgent",
    "Decision",
    "DirichletCategorical",
    "EpsilonGreedy",
    "Explanation",
    "GammaPoisson",
    "HashedFeatures",
    "InformationDirectedSampling",
    "Learner",
    "NormalInverseGammaRegressor",
    "NormalRegressor",
    "Policy",
    "ScoringPolicy",
    "SharedModelAgent",
    "Summary",
    "ThompsonSampling",
    "ThompsonUCB",
    "TopTwoThompson",
    "UpperConfidenceBound",
    "ZeroInflated",
    "load",
]
