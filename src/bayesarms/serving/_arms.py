"""Add arms to a stored bandit, and retire them."""

from copy import deepcopy
from typing import Any

import numpy as np

from bayesarms.agents import BaseAgent, SharedModelAgent, engine_of
from bayesarms.core import Arm, unknown_arm
from bayesarms.models import SharedModel
from bayesarms.serving._state import State
from bayesarms.storage import is_builtin, parameters

HOW_TO_DECLARE = "declare the arm in the agent, and start once with migrate=True"


def add(state: State, code: BaseAgent[Any], arm: Arm[Any], features: Any) -> None:
    """Add a copy of the arm, or bring it back from retirement with its evidence."""
    agent, token = state.agent, arm.action_token
    model, coded = engine_of(agent).model, engine_of(code).model
    declared = coded.arms.get(token)
    if arm.reward_function not in (None, declared and declared.reward_function):
        raise ValueError(
            f"Other workers cannot know the reward function of arm {token!r}: {HOW_TO_DECLARE}"
        )
    if features is not None and not isinstance(agent, SharedModelAgent):
        raise ValueError("features are for the arms of a SharedModelAgent")
    if token in state.retired:
        old = agent.arm(token).learner
        if old is not None and arm.learner is not None:
            learner = deepcopy(arm.learner)
            for refit in getattr(model, "fitted_priors", ()):
                refit.offer(learner)
            if not alike(old, learner):
                raise ValueError(f"The retired arm {token!r} has {old!r}, not {arm.learner!r}")
        state.retired.remove(token)
        if isinstance(model, SharedModel):
            model.layout.add(token, features)
    elif isinstance(agent, SharedModelAgent) and isinstance(coded, SharedModel):
        listed = coded.layout.catalogue.get(token)
        own = None if arm.learner is coded.learner else arm.learner
        agent.add_arm(
            Arm(token, arm.reward_function, own), listed if features is None else features
        )
    else:
        agent.add_arm(Arm(token, arm.reward_function, deepcopy(arm.learner)))


def retire(state: State, token: Any) -> None:
    retired = {*state.retired}
    serving = [known for known in engine_of(state.agent).model.arms if known not in retired]
    if token not in serving:
        raise unknown_arm(token, serving)
    if len(serving) == 1:
        raise ValueError(f"Arm {token!r} is the last one: add another before it is removed")
    state.retired.append(state.agent.arm(token).action_token)


def alike(stored: Any, given: Any, priors: bool = True) -> bool:
    """A user's learner keeps its settings among its evidence, so only its class is compared."""
    if type(stored) is not type(given):
        return False
    if not priors or not is_builtin(given):
        return True
    return all(
        name == "random_state" or np.array_equal(getattr(stored, name), value)
        for name, value in parameters(given).items()
    )
