"""How much of the outcomes an `AutoLearner`'s features explain."""

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.learners.auto import hierarchy
from bayesarms.learners.auto._evidence import GrowingEvidence


def explained(evidence: GrowingEvidence, sets: list[Bools]) -> Floats:
    """The fraction of the outcomes' variance that each set of features adds to the estimates.

    The first row is for the shared weights and the second for the arms' own. The constant stands
    for the differences between the arms at the average context.
    """
    if not (evidence.state.unit and evidence.sums()[0][:, 0, 0].any()):
        return np.zeros((2, len(sets)))
    posterior = evidence.solve()
    cross, rest = hierarchy.cut(*evidence.sums(), posterior.kept)
    own, means, weight = cross.shape[1], posterior.own_weights()[0], cross[:, 0, 0]
    top = cross.sum(axis=0)
    gram = np.block([[top], [top[:, own:].T, rest.sum(axis=0)]])
    average, sums = gram[0] / weight.sum(), np.zeros((2, len(sets)))

    def squares(grams: Floats, weights: Floats, index: Ints) -> float:
        """Of the weights' effects about their value at the average context."""
        index, weights = np.append(0, index), weights[:, index]
        weights = np.column_stack([-weights @ average[index[1:]], weights])
        return float(np.einsum("ai,aij,aj->", weights, grams[:, index[:, None], index], weights))

    for i, index in enumerate(np.flatnonzero(each[posterior.kept]) for each in sets):
        if 0 in index:
            levels = means @ average[:own]
            sums[1, i] = weight @ (levels - np.average(levels, weights=weight)) ** 2
        else:
            sums[0, i] = squares(gram[None], posterior.mean[None], index)
            sums[1, i] = squares(cross, means, index[index < own])
    return np.asarray(sums.clip(0) / weight.sum() / evidence.state.unit)
