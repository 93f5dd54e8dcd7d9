"""Check that an arm can be added, and describe that as a change for the journal."""

from base64 import b64encode
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from bayesarms.agents import as_arm, engine_of
from bayesarms.core import Arm, Request
from bayesarms.learners import stackable_of
from bayesarms.models import SeparateModel
from bayesarms.policies import ThompsonSampling
from bayesarms.serving.db import plain_tokens
from bayesarms.serving.replica._checks import check_size
from bayesarms.serving.replica._replica import Replica
from bayesarms.serving.replica._template import own_learner
from bayesarms.storage import MissingCodeError, dump_model, is_builtin, parameters

HOW_TO_DECLARE = "declare the arm in the agent, and start once with migrate=True"


def addition(replica: Replica, arm: Any, features: Any, example: Any) -> dict[str, Any]:
    """`arm` may be just a token. `example` is a context that has been served, if there is one."""
    if not isinstance(arm, Arm):
        arm = as_arm(arm) if replica.knows(arm) else replica.model.new_arm(as_arm(arm).action_token)
    elif arm.learner is None and not replica.knows(arm.action_token):
        arm = replica.model.new_arm(arm.action_token, arm.reward_function)
    template, model, token = replica.template, replica.model, arm.action_token
    if arm.reward_function not in (None, template.reward_function(token)):
        raise ValueError(
            f"Other workers cannot know the reward function of arm {token!r}: {HOW_TO_DECLARE}"
        )
    replica.engine.positions.check_learners([arm.learner])
    change = {"add": plain_tokens([token])[0]}
    try:
        template.reader.value(change["add"])
        with replica.engine.lock:
            describe = _own_learner if model.needs_arms else _shared_learner
            change |= describe(replica, arm, features, example)
    except MissingCodeError as error:
        raise ValueError(f"Other workers cannot know {error.what}: {HOW_TO_DECLARE}") from None
    if isinstance(template.floor, float):
        replica.engine.check_floor(template.floor, added=1)
    return change


def alike(stored: Any, given: Any) -> bool:
    """A user's learner keeps its settings among its evidence, so only its class is compared."""
    if type(stored) is not type(given):
        return False
    if not is_builtin(given):
        return True
    return all(
        name == "random_state" or value is None or np.array_equal(getattr(stored, name), value)
        for name, value in parameters(given).items()
    )


def _shared_learner(replica: Replica, arm: Arm[Any], features: Any, example: Any) -> dict[str, Any]:
    """An arm with no learner of its own travels as its row of features, if it has one."""
    code, token = replica.template.model, arm.action_token
    if features is None and token not in replica.retired:
        features = code.features_of(token)
    learner = None if arm.learner is own_learner(code.learners()[0]) else arm.learner
    row = replica.model.try_add(Arm(token, None, learner), features)
    return {} if row is None else {"features": b64encode(row.astype("<f8").tobytes()).decode()}


def _own_learner(replica: Replica, arm: Arm[Any], features: Any, example: Any) -> dict[str, Any]:
    """The learner travels as a saved agent with this one arm, which is first tried alone."""
    template, model, token = replica.template, replica.model, arm.action_token
    arm = Arm(token, template.reward_function(token), deepcopy(arm.learner))
    if revived := token in replica.retired:
        old = replica.retired[token][0]
        for prior in model.fitted_priors:
            prior.apply_to(arm.learner)
        if arm.learner is not None and not alike(old.learner, arm.learner):
            raise ValueError(f"The retired arm {token!r} has {old.learner!r}, not {arm.learner!r}")
        arm = Arm(token, old.reward_function, deepcopy(old.learner))
    model.try_add(arm, features)
    template.check([stackable_of(arm)])
    if revived:
        return {}
    check_size(replica, stackable_of(arm))
    alone = SeparateModel([Arm(token, arm.reward_function, deepcopy(arm.learner))])
    content = dump_model(alone, template.contextual)
    trial, contexts = engine_of(template.restore(content)), None
    if example is not None or not template.contextual:
        with suppress(Exception):  # the example may be one that the transformer now refuses
            contexts = replica.engine.read(example if template.contextual else 1)
    if contexts is not None:
        trial.policy = ThompsonSampling()
        trial.pull(Request(contexts, trial.model.candidates))
    return {"agent": b64encode(content).decode()}
