"""Learners, one file for each family, and the stacks in which agents keep their evidence."""

from bayesarms.learners._adapter import Adapter, stackable, stackable_of, state_methods
from bayesarms.learners._base import StackedLearner, resume_stream, stream_of
from bayesarms.learners._copying import (
    FrozenCopy,
    check_mergeable,
    merge_learners,
    same_prior,
    without_evidence,
)
from bayesarms.learners._counting import BetaBernoulli, DirichletCategorical, GammaPoisson
from bayesarms.learners._gathering import (
    check_arrays,
    check_evidence,
    copy_to_stack,
    find_evidence,
    gather,
)
from bayesarms.learners._regressors import (
    BayesianGLM,
    NormalInverseGammaRegressor,
    NormalRegressor,
    sure_of_equal_outcomes,
)
from bayesarms.learners._stack import Evidence, Key, Stack, Stackable, check_outcomes, handle_of
from bayesarms.learners._teaching import teach
from bayesarms.learners._zero_inflated import ZeroInflated
from bayesarms.learners.auto import AutoLearner

__all__ = [
    "Adapter",
    "AutoLearner",
    "BayesianGLM",
    "BetaBernoulli",
    "DirichletCategorical",
    "Evidence",
    "FrozenCopy",
    "GammaPoisson",
    "Key",
    "NormalInverseGammaRegressor",
    "NormalRegressor",
    "Stack",
    "Stackable",
    "StackedLearner",
    "ZeroInflated",
    "check_arrays",
    "check_evidence",
    "check_mergeable",
    "check_outcomes",
    "copy_to_stack",
    "find_evidence",
    "gather",
    "handle_of",
    "merge_learners",
    "resume_stream",
    "same_prior",
    "stackable",
    "stackable_of",
    "state_methods",
    "stream_of",
    "sure_of_equal_outcomes",
    "teach",
    "without_evidence",
]
