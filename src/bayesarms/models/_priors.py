"""Empirical Bayes: refit the prior that arms share, and start later arms there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import bayesarms.learners
from bayesarms.core import Undo
from bayesarms.inputs import labels
from bayesarms.learners import Stack, Stackable, StackedLearner, handle_of

SOME_DATA = 0.5
"""An arm whose count is less, as after long decay, says too little to fit a prior to."""


class FittedPrior(NamedTuple):
    """The parameters fitted for one class of learner, and the priors that they stand in for."""

    learner: str
    prior: dict[str, Any]
    replaces: list[dict[str, Any]]

    def apply_to(self, learner: Any) -> None:
        """Give the prior to a new learner, unless it was given another on purpose."""
        alike = isinstance(learner, StackedLearner) and learner.stack_key()[0] == self.learner
        if alike and _read(learner, self.prior) in self.replaces:
            _assign(learner, self.prior)


def fit_priors(
    undo: Undo, groups: list[list[Stackable]], earlier: Sequence[FittedPrior]
) -> list[FittedPrior]:
    """Refit each group of learners that share a stack, and return the priors that now hold."""
    current = {(old.learner, old.prior.get("fit_intercept")): old for old in earlier}
    for group in groups:
        first = group[0]
        if (prior := _fit(first)) is None:
            continue
        name = str(first.stack_key()[0])
        key = (name, prior.get("fit_intercept"))
        default = _read(getattr(bayesarms.learners, name)(), prior)
        if "fit_intercept" in prior:  # the prior then suits only learners with the same weights
            default["fit_intercept"] = prior["fit_intercept"]
        original = current[key].replaces[1] if key in current else _read(first, prior)
        current[key] = FittedPrior(name, prior, [default, original, _read(first, prior)])
        for learner in group:
            undo.call(_assign, learner, {name: getattr(learner, name) for name in prior})
            _assign(learner, prior)
    return list(current.values())


def _fit(first: Stackable) -> dict[str, Any] | None:
    stack = handle_of(first).evidence
    if not isinstance(stack, Stack) or stack.stale:
        return first.fitted_prior(None, np.empty(0, dtype=np.intp))
    prior = first.fitted_prior(stack.posterior, np.flatnonzero(stack.count >= SOME_DATA))
    return prior and {k: v if isinstance(v, bool) else _plain(v) for k, v in prior.items()}


def _assign(learner: Stackable, parameters: dict[str, Any]) -> None:
    for name, value in parameters.items():
        setattr(learner, name, value)


def _read(learner: Stackable, names: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(learner.prior_value(name)) for name in names}


def _plain(values: Any) -> Any:
    values = values if (record := labels.read_record(values)) is None else record[1]
    return np.squeeze(np.asarray(values, dtype=float)).tolist()
