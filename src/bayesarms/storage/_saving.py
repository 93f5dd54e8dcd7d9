"""Write an agent out. docs/file-format.md describes every field."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bayesarms.agents import (
    Agent,
    BaseAgent,
    ContextualAgent,
    Removed,
    SharedModelAgent,
    engine_of,
    with_model,
    write_agent,
)
from bayesarms.agents.budget import Account
from bayesarms.core import Arm
from bayesarms.features import FunctionFeaturizer, HashedFeatures
from bayesarms.learners import stackable_of
from bayesarms.models import Model, SharedModel
from bayesarms.policies import ThompsonSampling
from bayesarms.storage import _file
from bayesarms.storage._evidence import write_columns, write_evidence
from bayesarms.storage._fingerprint import fingerprint
from bayesarms.storage._parts import builtin_class, write_attributes, write_part
from bayesarms.storage._time import write_timeline
from bayesarms.storage._values import Writer


@write_agent.register(BaseAgent)
def save(agent: BaseAgent[Any], path: Path) -> None:
    _file.write(path, dump(agent))


def dump(agent: BaseAgent[Any], choices: bool = True) -> bytes:
    """The content of the agent's file. `choices` are its policy, floor and random stream."""
    engine, arrays = engine_of(agent), bytearray()
    model, writer = engine.model, Writer(arrays)
    with engine.lock:
        seeded = choices and engine.random_seed is not None
        arms, timeline = list(model.arms.values()), write_timeline(model, writer)
        if model.needs_arms and not arms:
            raise ValueError("An agent with no arms cannot be saved")
        header = {
            "agent": agent.kind,
            "tokens": _tokens(model.candidates.tokens, writer),
            "priced": [index for index, arm in enumerate(arms) if arm.reward_function is not None],
            "policy": write_part(agent.policy if choices else ThompsonSampling(), writer),
            "min_probability": writer.value(engine.floor) if choices else 0.0,
            "stream": writer.value(agent.rng if seeded else None),
            "columns": write_columns(model.columns, writer),
            "transformer": model.transformer is not None,
            "time": timeline,
        }
        if model.transformer is not None:
            header["features"] = write_columns(model.features, writer)
            header["fitted"] = fingerprint(model.transformer)
        if (positions := engine.positions).setting:
            header["positions"] = writer.value(positions.setting)
        if positions.setting == "learn":
            header["slot_counts"] = writer.value(positions.counts._asdict())
        if builtin_class(agent) is None:
            header["subclass"] = {"own": type(agent).__name__, **write_attributes(agent, writer)}
        if seeded and (kept := engine.shortcut.kept):
            header["kept_draws"] = writer.value([kept.parameters, kept.draws, kept.uses])
        if choices and engine.even_share:
            header["even_share"] = engine.even_share
        if engine.removed:
            header |= _removed([*engine.removed.values()], writer)
        if engine.account:
            header["account"] = _account(engine.account, engine.contextual, writer)
        if engine.uses_offsets:
            header["uses_offsets"] = True
        if engine.digests:
            header["digests"] = writer.value(np.array(engine.digests, np.uint64))
        if sums := engine.inverse_sums:
            rows = [sums.get(token, (0.0, 0.0)) for token in [*model.arms, ()]]
            header["inverse_sums"] = writer.value(np.array(rows))
        if engine.period_resolution:
            header["period_resolution"] = engine.period_resolution
        header |= _separate(model, writer) if model.needs_arms else _shared(model, writer)
    return _file.pack(header, arrays)


def dump_model(model: Model, contextual: bool) -> bytes:
    """The content of a file for an agent that has just this model."""
    kind: Any = ContextualAgent if contextual else Agent
    kind = kind if model.needs_arms else SharedModelAgent
    return dump(with_model(kind, model, contextual, ThompsonSampling()), choices=False)


def _tokens(tokens: Any, writer: Writer) -> list[Any]:
    written = [writer.token(token) for token in tokens]
    names = [token["lent"] for token in written if type(token) is dict and "lent" in token]
    if len(set(names)) < len(names):
        raise TypeError("These tokens cannot be saved: two of them have the same repr")
    return written


def _account(account: Account, contextual: bool, writer: Writer) -> dict[str, Any]:
    """A model of costs is saved as an agent inside this one."""
    costs = None
    if account.costs and account.costs.learners():
        costs = np.frombuffer(dump_model(account.costs, contextual), np.uint8)
    plain = {"budget": vars(account.budget), "price": [*account.price], "costs": costs}
    return {name: writer.value(value) for name, value in (vars(account) | plain).items()}


def _removed(removed: list[Removed], writer: Writer) -> dict[str, Any]:
    """An arm with a user's learner is written by itself, so that a load can do without its code."""
    built_in, own = [], []
    for each in removed:
        if type(learner := each.arm.learner) is builtin_class(learner):
            built_in.append(each)
        elif learner is not None:
            with suppress(TypeError):  # an arm that cannot be saved is removed to save the rest
                own.append(_removed_together([each], writer))
    return {"removed": _removed_together(built_in, writer), "removed_own": own}


def _removed_together(removed: list[Removed], writer: Writer) -> dict[str, Any]:
    arms = [each.arm for each in removed]
    return {
        "tokens": _tokens([arm.action_token for arm in arms], writer),
        "priced": [arm.reward_function is not None for arm in arms],
        "decay": [each.decay for each in removed],
        "learners": [_learner(arm, writer) for arm in arms],
        "evidence": write_evidence([*map(stackable_of, arms)], writer),
    }


def _learner(arm: Arm[Any], writer: Writer) -> dict[str, Any]:
    return write_part(arm.learner, writer, stacked=arm.learner is stackable_of(arm))


def _separate(model: Model, writer: Writer) -> dict[str, Any]:
    learners, distinct = model.learners(), dict[str, int]()
    parts = (json.dumps(_learner(arm, writer)) for arm in model.arms.values())
    index = [distinct.setdefault(part, len(distinct)) for part in parts]
    return {
        "learners": [json.loads(part) for part in distinct],
        "learner_of": writer.value(np.array(index, dtype=np.uint32)),
        "evidence": write_evidence(learners, writer),
        "refits": [
            {"class": refit.learner, "prior": refit.prior, "replaces": refit.replaces}
            for refit in model.fitted_priors
        ],
    }


def _shared(model: Model, writer: Writer) -> dict[str, Any]:
    assert isinstance(model, SharedModel)
    featurizer, given, options = model.featurizer, model.arm_featurizer, None
    if not isinstance(featurizer, FunctionFeaturizer):
        second = "bits" if isinstance(given, HashedFeatures) else "identity"
        options = {name: writer.value(getattr(given, name)) for name in ("interactions", second)}
    catalogue, names = featurizer.catalogue, featurizer.item_names
    rows, width = catalogue.values(), featurizer.item_width
    stacked = model.learner is model.learners()[0]
    table = np.reshape([row[:width] for row in rows], (len(rows), width))
    return {
        "learners": [write_part(model.learner, writer, stacked)],
        "evidence": write_evidence(model.learners(), writer),
        "featurizer": options,
        "layout": {
            "catalogue": _tokens(catalogue, writer),
            "table": writer.value(table),
            "details": writer.value(np.concatenate([[], *(row[width:] for row in rows)])),
            "ends": writer.value(np.cumsum([len(row) - width for row in rows], dtype=int)),
            "coarse": getattr(featurizer, "coarse", False),
            "names": names and _tokens(names, writer),
            "slots": _tokens(featurizer.numbers, writer),
            "tallies": writer.value(model.arm_tallies),
            **featurizer.settings,
        },
    }
