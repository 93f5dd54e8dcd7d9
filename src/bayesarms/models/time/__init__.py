"""How an agent keeps time, and finds what its learners' models leave out."""

from bayesarms.models.time._arrivals import Arrivals
from bayesarms.models.time._blocks import Blocks
from bayesarms.models.time._means import MeansWatch
from bayesarms.models.time._residuals import ResidualsWatch
from bayesarms.models.time._timeline import Timeline
from bayesarms.models.time._watch import Change, Watch

__all__ = ["Arrivals", "Blocks", "Change", "MeansWatch", "ResidualsWatch", "Timeline", "Watch"]
