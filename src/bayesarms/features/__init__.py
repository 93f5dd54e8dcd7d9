"""Turn contexts and candidates into the features that a learner reads."""

from bayesarms.features._arm_features import ArmFeatures, HashedFeatures, attach, make_featurizer
from bayesarms.features._crossed import CrossedFeaturizer
from bayesarms.features._encoding import Encoding, Family
from bayesarms.features._featurizer import Featurizer
from bayesarms.features._function import FunctionFeaturizer
from bayesarms.features._growth import Growth, Novelties, Sightings
from bayesarms.features._hashing import CONSTANT, FIRST_AXIS, LABEL, find_terms
from bayesarms.features._migrations import upgrade_featurizer
from bayesarms.features._raw import ArmRows, Sharing
from bayesarms.features._stored import from_arrays, to_arrays

__all__ = [
    "CONSTANT",
    "FIRST_AXIS",
    "LABEL",
    "ArmFeatures",
    "ArmRows",
    "CrossedFeaturizer",
    "Encoding",
    "Family",
    "Featurizer",
    "FunctionFeaturizer",
    "Growth",
    "HashedFeatures",
    "Novelties",
    "Sharing",
    "Sightings",
    "attach",
    "find_terms",
    "from_arrays",
    "make_featurizer",
    "to_arrays",
    "upgrade_featurizer",
]
