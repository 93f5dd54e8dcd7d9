"""Turn contexts and candidates into the features that a learner reads."""

from bayesarms.features._arm_features import ArmFeatures
from bayesarms.features._encoding import Encoding, Family
from bayesarms.features._hashed import HashedFeatures, HashedLayout
from bayesarms.features._hashing import with_tokens
from bayesarms.features._layout import Layout
from bayesarms.features._raw import ArmRows, Design

__all__ = [
    "ArmFeatures",
    "ArmRows",
    "Design",
    "Encoding",
    "Family",
    "HashedFeatures",
    "HashedLayout",
    "Layout",
    "with_tokens",
]
