"""Featurizers that release 1.1 saved."""

from typing import Any

from bayesarms.features._featurizer import Featurizer
from bayesarms.features._hashed import HashedFeaturizer


def upgrade_featurizer(featurizer: Featurizer, saved: dict[str, Any]) -> None:
    """Hashed weights keep their meaning only under the reading of cells that they learned from.

    An `AutoLearner` needs nothing here: the fields that its encoding has gained start empty.
    """
    if isinstance(featurizer, HashedFeaturizer):
        featurizer.coarse = saved.get("coarse", True)
