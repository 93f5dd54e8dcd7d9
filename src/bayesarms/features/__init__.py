"""Turn contexts and candidates into the features that a learner reads."""

from bayesarms.features._arm_features import ArmFeatures, HashedFeatures, attach, make_featurizer
from bayesarms.features._crossed import CrossedFeaturizer
from bayesarms.features._encoding import Encoding, Family
from bayesarms.features._featurizer import Featurizer
from bayesarms.features._function import FunctionFeaturizer
from bayesarms.features._raw import ArmRows, Design

__all__ = [
    "ArmFeatures",
    "ArmRows",
    "CrossedFeaturizer",
    "Design",
    "Encoding",
    "Family",
    "Featurizer",
    "FunctionFeaturizer",
    "HashedFeatures",
    "attach",
    "make_featurizer",
]
