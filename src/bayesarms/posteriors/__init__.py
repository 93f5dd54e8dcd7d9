"""Array maths over the posteriors of many arms at once. Nothing here checks input."""

from bayesarms.posteriors import best_arm
from bayesarms.posteriors._base import Marginals, Posterior
from bayesarms.posteriors._beta import Beta
from bayesarms.posteriors._designs import Factored, touched
from bayesarms.posteriors._diagonal import DiagonalCovariance
from bayesarms.posteriors._dirichlet import Dirichlet
from bayesarms.posteriors._empirical import fit_beta, fit_gamma, fit_normal
from bayesarms.posteriors._full import FullCovariance
from bayesarms.posteriors._gamma import Gamma
from bayesarms.posteriors._gaussian import Gaussian, GaussianPrior
from bayesarms.posteriors._links import LINKS, Link

__all__ = [
    "LINKS",
    "Beta",
    "DiagonalCovariance",
    "Dirichlet",
    "Factored",
    "FullCovariance",
    "Gamma",
    "Gaussian",
    "GaussianPrior",
    "Link",
    "Marginals",
    "Posterior",
    "best_arm",
    "fit_beta",
    "fit_gamma",
    "fit_normal",
    "touched",
]
