"""Check that the code still fits a stored bandit, or make the bandit follow the code."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np

from bayesarms.agents import engine_of
from bayesarms.core import Arm
from bayesarms.core.types import Floats
from bayesarms.learners import Stackable
from bayesarms.models import Model
from bayesarms.serving.replica._arms import alike
from bayesarms.serving.replica._learning import Learning
from bayesarms.serving.replica._replica import Replica
from bayesarms.serving.replica._template import own_learner
from bayesarms.storage import MissingCodeError, is_builtin, parameters

_AFRESH = "To start afresh, use another name"


def fit_code(
    learning: Learning, example: Callable[[], Any], now: float, migrate: bool | None
) -> tuple[Replica, bool]:
    """A copy of the agent that the code fits, and whether it had to be migrated for that.

    With None for `migrate`, the code only supplies functions, so its arms and priors may differ.
    """

    def misfit(reasons: list[str], advice: str) -> ValueError:
        return ValueError(
            f"This agent does not fit the stored bandit {learning.journal.name!r}: "
            f"{'; '.join(reasons)}. Nothing was changed. {advice}"
        )

    try:
        replica, code = learning.load(now), learning.template.model
    except MissingCodeError as error:
        advice = f"Keep that in the agent, even for a retired arm. {_AFRESH}"
        raise misfit([f"it needs {error.what}"], advice) from None
    except ValueError as error:
        raise misfit([str(error)], _AFRESH) from error
    if found := list(islice(_clashes(replica, code), 5)) or _other_width(replica.model, example):
        raise misfit(found, _AFRESH)
    if migrate is None:
        return replica, False
    for token in set(learning.template.shipped).intersection(_dropped(replica, code)):
        raise misfit([f"arm {token!r} is shipped"], "First ship another, or None")
    found = list(islice(_differences(replica, code), 5))
    refitted = list(replica.model.fitted_priors) != list(code.fitted_priors)
    if migrate and (found or refitted or {*replica.declared} != {*code.arms}):
        follow_code(replica, code)
        return replica, True
    if found:
        raise misfit(found, "To adopt the code's arms and priors, start once with migrate=True")
    return replica, False


def _other_width(model: Model, example: Callable[[], Any]) -> list[str]:
    """Whether the code's transformer or featurizer makes as many features as the stored one did."""
    with suppress(Exception):  # one old row that a user's code now refuses must not stop a restart
        if (widths := model.widths(example())) and widths[0] != widths[1]:
            return [f"it has {widths[0]} features, not {widths[1]}"]
    return []


def _clashes(replica: Replica, new: Model) -> Iterator[str]:
    """Differences that would change what the stored evidence means."""
    for role, stored, given in _learners(replica, new):
        same_class = type(own_learner(stored)) is type(own_learner(given))
        if not same_class or stored.stack_key() != given.stack_key():
            yield f"{role} is {stored!r}, not {given!r}"
    yield from replica.model.differences(new)


def _differences(replica: Replica, code: Model) -> Iterator[str]:
    """Differences that `follow_code` can settle with no loss."""
    yield from (f"it has no arm {token!r}" for token in code.arms if not replica.knows(token))
    yield from (f"it still serves arm {token!r}" for token in _dropped(replica, code))
    for role, stored, given in _learners(replica, code):
        if not alike(own_learner(stored), own_learner(given)):
            yield f"{role} is {stored!r}, not {given!r}"
    if (old := replica.agent.positions) != (new := replica.template.agent.positions):
        yield f"it has positions={old!r}, not {new!r}"
    yield from (f"arm {token!r} has other features" for token, _ in _new_features(replica, code))


def follow_code(replica: Replica, code: Model) -> None:
    """Take the code's arms, priors, features and positions, and keep the evidence."""
    model, before = replica.model, {*replica.declared}
    for _, stored, given in _learners(replica, code):
        if is_builtin(own_learner(given)):
            own_learner(stored).set_params(**parameters(own_learner(given)))
    if replica.agent.positions != replica.template.agent.positions:
        replica.engine.positions = engine_of(replica.template.agent).positions
        replica.needs_relearning = True  # or a correction would subtract with other weights
    for token, row in _new_features(replica, code):
        model.set_features(token, row)
    model.fitted_priors = code.fitted_priors
    for token in _dropped(replica, code):
        replica.retire(token)
    for token, arm in code.arms.items():
        if not replica.knows(token) or (token not in before and token in replica.retired):
            learner = deepcopy(arm.learner) if code.needs_arms else None
            replica.add(Arm(token, arm.reward_function, learner), code.features_of(token))
    replica.declared = list(code.arms)


def _dropped(replica: Replica, code: Model) -> list[Any]:
    return [t for t in replica.declared if t not in code.arms and t not in replica.retired]


def _learners(replica: Replica, code: Model) -> Iterator[tuple[str, Stackable, Stackable]]:
    """The learners of the arms that both sides have, each with what errors call it."""
    if not code.needs_arms:
        yield "its learner", replica.model.learners()[0], code.learners()[0]
        return
    for token in filter(replica.knows, code.arms):
        yield f"the learner of arm {token!r}", replica.learner_of(token), code.learner_of(token)


def _new_features(replica: Replica, code: Model) -> Iterator[tuple[Any, Floats]]:
    for token in filter(replica.knows, code.arms):
        row, old = code.features_of(token), replica.model.features_of(token)
        if row is not None and old is not None and not np.array_equal(old, row[: len(old)]):
            yield token, row
