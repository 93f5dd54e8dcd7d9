"""Array maths over the posteriors of many arms at once. Nothing here checks input."""

from bayesarms.posteriors import best_arm, changes, exposure, moments, slots, ties
from bayesarms.posteriors._base import NO_OFFSETS, Clipped, Marginals, Posterior, estimated_mean
from bayesarms.posteriors._beta import Beta, KeptDraws
from bayesarms.posteriors._designs import Factored, Indexed, touched
from bayesarms.posteriors._diagonal import DiagonalCovariance
from bayesarms.posteriors._dirichlet import Dirichlet
from bayesarms.posteriors._empirical import fit_beta, fit_gamma, fit_normal
from bayesarms.posteriors._full import FullCovariance
from bayesarms.posteriors._gamma import Gamma
from bayesarms.posteriors._gaussian import MOST_RANK, Gaussian, GaussianPrior
from bayesarms.posteriors._lazy import BLOCK, LazyRows
from bayesarms.posteriors._links import LINKS, Link
from bayesarms.posteriors._predictor import Predictor
from bayesarms.posteriors._zero_inflated import RateTimesAmount

__all__ = [
    "BLOCK",
    "LINKS",
    "MOST_RANK",
    "NO_OFFSETS",
    "Beta",
    "Clipped",
    "DiagonalCovariance",
    "Dirichlet",
    "Factored",
    "FullCovariance",
    "Gamma",
    "Gaussian",
    "GaussianPrior",
    "Indexed",
    "KeptDraws",
    "LazyRows",
    "Link",
    "Marginals",
    "Posterior",
    "Predictor",
    "RateTimesAmount",
    "best_arm",
    "changes",
    "estimated_mean",
    "exposure",
    "fit_beta",
    "fit_gamma",
    "fit_normal",
    "moments",
    "slots",
    "ties",
    "touched",
]
