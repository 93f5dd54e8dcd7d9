"""Check that the code still fits a stored bandit, or make the bandit follow the code."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from bayesarms.agents import BaseAgent, engine_of
from bayesarms.core import Arm, Columns, read_transformed
from bayesarms.learners import stackable_of
from bayesarms.models import SeparateModel, SharedModel
from bayesarms.serving._arms import add, alike
from bayesarms.serving._rows import read_rows
from bayesarms.serving._state import State, Template
from bayesarms.serving._store import Stored
from bayesarms.storage import NotLentError, is_builtin, parameters

_AFRESH = "To start afresh, use another name"


def fit_code(
    name: str, template: Template, context: str | None, stored: Stored, migrate: bool
) -> State:
    """The state, if the code fits it or can be made to. `context` is one from the log."""

    def misfit(reasons: list[str], advice: str) -> ValueError:
        return ValueError(
            f"This agent does not fit the stored bandit {name!r}: {'; '.join(reasons)}. "
            f"Nothing was changed. {advice}"
        )

    try:
        state = template.open(stored)
    except NotLentError as error:
        advice = f"Keep that in the agent, even for a retired arm. {_AFRESH}"
        raise misfit([f"it needs {error.what}"], advice) from None
    except ValueError as error:
        raise misfit([str(error)], _AFRESH) from error
    if found := list(islice(_clashes(state, template.agent), 5)) or _other_width(state, context):
        raise misfit(found, _AFRESH)
    if migrate:
        _migrate(state, template.agent)
    elif found := list(islice(_differences(state, template.agent), 5)):
        raise misfit(found, "To adopt the code's arms and priors, start once with migrate=True")
    return state


def _other_width(state: State, context: str | None) -> list[str]:
    if not (state.features and context):
        return []
    try:
        model, X = engine_of(state.agent).model, read_rows([context])
        if model.transformer is None:
            features = state.count_features(model.read(X), 0)
        else:
            contexts = read_transformed(X, model.columns, model.transformer, None)
            features = state.count_features(contexts, 0)
    except Exception:  # one old row that a user's code now refuses must not stop a restart
        return []
    return (
        [] if features == state.features else [f"it has {state.features} features, not {features}"]
    )


def _clashes(state: State, code: BaseAgent[Any]) -> Iterator[str]:
    """Differences that would change what the stored evidence means."""
    old, new = engine_of(state.agent).model, engine_of(code).model
    for role, stored, given in _learners(state, code):
        if stackable_of(stored).stack_key() != stackable_of(given).stack_key() or not alike(
            stored.learner, given.learner, priors=False
        ):
            yield f"{role} is {stored.learner!r}, not {given.learner!r}"
    transformer = new.transformer
    if (transformer is None) != (old.transformer is None):
        yield "it has no transformer" if transformer is not None else "it has a transformer"
    names = getattr(transformer, "feature_names_in_", None)
    columns = new.columns if names is None else Columns(len(names), tuple(names))
    if old.columns and columns:
        named = old.columns.names and columns.names
        if old.columns != columns if named else old.columns.width != columns.width:
            yield f"it has {old.columns}, not {columns}"
    if isinstance(old, SharedModel) and isinstance(new, SharedModel):
        if old.has_layout and not new.has_layout:
            yield "its arm_featurizer is of another kind"
        for option in ("table_width", "names", "interactions", "identity") * old.has_layout:
            stored, given = getattr(old.layout, option), getattr(new.layout, option)
            if stored != given:
                yield f"its arm features have {option}={stored!r}, not {given!r}"


def _differences(state: State, code: BaseAgent[Any]) -> Iterator[str]:
    """Differences that `_migrate` can settle with no loss."""
    old, new = engine_of(state.agent).model, engine_of(code).model
    yield from (f"it has no arm {token!r}" for token in new.arms if token not in old.arms)
    yield from (f"it still serves arm {token!r}" for token in _dropped(state, code))
    for role, stored, given in _learners(state, code):
        if not alike(stored.learner, given.learner):
            yield f"{role} is {stored.learner!r}, not {given.learner!r}"
    yield from (f"arm {token!r} has other features" for token, _ in _new_features(state, code))


def _migrate(state: State, code: BaseAgent[Any]) -> None:
    """Take the code's arms, priors and features, and keep the evidence."""
    old, new = engine_of(state.agent).model, engine_of(code).model
    for _, stored, given in _learners(state, code):
        if is_builtin(given.learner):
            stored.learner.set_params(**parameters(given.learner))
    if isinstance(old, SharedModel):
        for token, row in _new_features(state, code):
            old.layout.add(token, row)
    state.retired += _dropped(state, code)
    if isinstance(old, SeparateModel) and isinstance(new, SeparateModel):
        old.fitted_priors = list(new.fitted_priors)
    before = {*state.declared}
    for token, arm in new.arms.items():
        if token not in old.arms or (token not in before and token in state.retired):
            add(state, code, arm, None)
    state.declared = list(new.arms)


def _dropped(state: State, code: BaseAgent[Any]) -> list[Any]:
    known = {*engine_of(code).model.arms, *state.retired}
    return [token for token in state.declared if token not in known]


def _learners(state: State, code: BaseAgent[Any]) -> Iterator[tuple[str, Arm[Any], Arm[Any]]]:
    """The arms that both sides have; for a shared model, one that stands for them all."""
    old, new = engine_of(state.agent).model, engine_of(code).model
    if isinstance(old, SharedModel) and isinstance(new, SharedModel):
        yield "its learner", Arm(None, learner=old.learner), Arm(None, learner=new.learner)
        return
    for token, arm in new.arms.items():
        if token in old.arms:
            yield f"the learner of arm {token!r}", old.arms[token], arm


def _new_features(state: State, code: BaseAgent[Any]) -> list[tuple[Any, Any]]:
    old, new = engine_of(state.agent).model, engine_of(code).model
    if not (
        isinstance(old, SharedModel) and isinstance(new, SharedModel) and new.layout.table_width
    ):
        return []
    rows = ((token, new.layout.catalogue[token]) for token in new.arms if token in old.arms)
    return [(t, row) for t, row in rows if not np.array_equal(old.layout.catalogue[t], row)]
