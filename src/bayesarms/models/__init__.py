"""A learner for each arm, or one shared; positions; and the view of them that policies get."""

from bayesarms.models._arm_view import ArmView, sample_quantile
from bayesarms.models._candidate_view import CandidateView
from bayesarms.models._model import Model, Parts, Source, Tallies
from bayesarms.models._positions import Positions, read_positions
from bayesarms.models._priors import FittedPrior
from bayesarms.models._rewards import UNTRIED, Widen, mean_outcomes, reported_marginals, reward_of
from bayesarms.models._samples import KnownView, view_of
from bayesarms.models._separate import SeparateModel
from bayesarms.models._shared import SharedModel
from bayesarms.models.time import Change

__all__ = [
    "UNTRIED",
    "ArmView",
    "CandidateView",
    "Change",
    "FittedPrior",
    "KnownView",
    "Model",
    "Parts",
    "Positions",
    "SeparateModel",
    "SharedModel",
    "Source",
    "Tallies",
    "Widen",
    "mean_outcomes",
    "read_positions",
    "reported_marginals",
    "reward_of",
    "sample_quantile",
    "view_of",
]
