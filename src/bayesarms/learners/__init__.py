"""Learners, one file for each family, and the stacks in which agents keep their evidence."""

from bayesarms.learners._adapter import Adapter, stackable, stackable_of, state_methods
from bayesarms.learners._base import StackedLearner, resume_stream, stream_of
from bayesarms.learners._copying import Snapshot, check_mergeable, merge_learners, without_evidence
from bayesarms.learners._counting import BetaBernoulli, DirichletCategorical, GammaPoisson
from bayesarms.learners._gathering import (
    check_arrays,
    check_evidence,
    copy_to_stack,
    find_evidence,
    gather,
)
from bayesarms.learners._regressors import BayesianGLM, NormalInverseGammaRegressor, NormalRegressor
from bayesarms.learners._stack import Evidence, Key, Stack, Stackable, check_outcomes, seat_of

__all__ = [
    "Adapter",
    "BayesianGLM",
    "BetaBernoulli",
    "DirichletCategorical",
    "Evidence",
    "GammaPoisson",
    "Key",
    "NormalInverseGammaRegressor",
    "NormalRegressor",
    "Snapshot",
    "Stack",
    "Stackable",
    "StackedLearner",
    "check_arrays",
    "check_evidence",
    "check_mergeable",
    "check_outcomes",
    "copy_to_stack",
    "find_evidence",
    "gather",
    "merge_learners",
    "resume_stream",
    "seat_of",
    "stackable",
    "stackable_of",
    "state_methods",
    "stream_of",
    "without_evidence",
]
