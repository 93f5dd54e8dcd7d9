"""Policies: the rules that turn posteriors into choices, one file for each."""

from bayesarms.core import Policy
from bayesarms.policies._base import ScoringPolicy
from bayesarms.policies._bayesian_ucb import BayesianUCB
from bayesarms.policies._epsilon_greedy import EpsilonGreedy
from bayesarms.policies._exp3a import EXP3A
from bayesarms.policies._ids import InformationDirectedSampling
from bayesarms.policies._thompson import ThompsonSampling
from bayesarms.policies._thompson_ucb import ThompsonUCB
from bayesarms.policies._top_two import TopTwoThompson
from bayesarms.policies._ucb import Kaufmann as Kaufmann
from bayesarms.policies._ucb import UpperConfidenceBound
from bayesarms.policies._ucb1 import UCB1

__all__ = [
    "EXP3A",
    "UCB1",
    "BayesianUCB",
    "EpsilonGreedy",
    "InformationDirectedSampling",
    "Policy",
    "ScoringPolicy",
    "ThompsonSampling",
    "ThompsonUCB",
    "TopTwoThompson",
    "UpperConfidenceBound",
]
