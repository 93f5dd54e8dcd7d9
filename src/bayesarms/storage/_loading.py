"""Build an agent again from what `_saving` wrote."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np

from bayesarms.agents import (
    Agent,
    BaseAgent,
    ContextualAgent,
    Removed,
    SharedModelAgent,
    engine_of,
    with_model,
)
from bayesarms.agents.budget import Account, Budget, Price
from bayesarms.core import Arm, Columns, checks
from bayesarms.features import ArmFeatures, HashedFeatures, upgrade_featurizer
from bayesarms.learners import stackable_of
from bayesarms.models import FittedPrior, Model, SeparateModel, SharedModel, read_positions
from bayesarms.posteriors import KeptDraws
from bayesarms.storage import _file
from bayesarms.storage._evidence import read_columns, read_evidence
from bayesarms.storage._fingerprint import check_fitted_alike
from bayesarms.storage._parts import builtin_class, read_attributes, read_part
from bayesarms.storage._time import read_timeline
from bayesarms.storage._values import MissingCodeError, Reader

AnyAgent = TypeVar("AnyAgent", bound=BaseAgent[Any])

_AGENTS: dict[str, Any] = {each.kind: each for each in (Agent, ContextualAgent, SharedModelAgent)}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@overload
def load(path: str | PathLike[str], like: None = None) -> Any: ...
@overload
def load(path: str | PathLike[str], like: AnyAgent) -> AnyAgent: ...
def load(path: str | PathLike[str], like: BaseAgent[Any] | None = None) -> Any:
    """The agent that `save` wrote. No code in the file is run, for it holds none.

    Args:
        path: The file.
        like: An agent that supplies the parts that are code: reward functions, transformers,
            schedules, your own learners and policies, and tokens such as enums. It stays untouched.

    Returns:
        An agent of the class that was saved, with all its arms, options and evidence.

    Raises:
        ValueError: If the file is truncated, damaged, foreign or from a newer release, or needs
            code that `like` does not have; or if the transformer has been fitted again.

    >>> import tempfile
    >>> from bayesarms import BetaBernoulli, ThompsonSampling
    >>> agent = Agent([Arm("A", learner=BetaBernoulli())], ThompsonSampling())
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     agent.save(f"{folder}/agent.bayesarms")
    ...     load(f"{folder}/agent.bayesarms")
    Agent(arms=['A'], policy=ThompsonSampling())
    """
    if like is not None and not isinstance(like, BaseAgent):
        raise TypeError(f"like must be an agent, got {like!r:.80}")
    return restore(_file.read(Path(path)), str(path), like)


def restore(content: bytes, name: str, like: BaseAgent[Any] | None, follow: bool = False) -> Any:
    """With `follow`, choices follow `like`: its policy and reward functions, and fresh entropy."""
    header, arrays = _file.unpack(content, name)
    labels = engine_of(like).model.labels() if like else ()
    try:
        return _Loader(header, Reader(arrays, labels, follow), like, follow).agent()
    except MissingCodeError:
        raise
    except _MALFORMED as error:
        cause = error if type(error) is ValueError else repr(error)
        raise ValueError(f"{name} cannot be loaded: {cause}") from error


def saved_tokens(content: bytes) -> list[Any]:
    """A saved agent's tokens as JSON data, which takes none of its code."""
    return list(_file.unpack(content, "The stored agent")[0]["tokens"])


FindLearner = Callable[[dict[str, Any]], Any]
"""Gives a learner that has the class of a saved one, or None."""


def _learners_by_class(arms: Iterable[Arm[Any]]) -> FindLearner:
    learners = {type(arm.learner).__name__: arm.learner for arm in arms}
    return lambda part: learners.get(part.get("own") or part.get("subclass", ""))


class _Loader:
    def __init__(self, header: Any, reader: Reader, like: Any, follow: bool) -> None:
        self.header, self.reader, self.like, self.follow = header, reader, like, follow
        self.like_arms = {arm.action_token: arm for arm in like.arms} if like else {}
        self.tokens = reader.value(header["tokens"])

    def agent(self) -> BaseAgent[Any]:
        header = self.header
        if self.like is not None and self.like.kind != header["agent"]:
            raise ValueError(f"its class is {header['agent']}, not {type(self.like).__name__}")
        if (kind := _AGENTS.get(header["agent"])) is None:
            raise ValueError(f"it holds a {header['agent']}, which this release lacks")
        model = self.shared() if kind is SharedModelAgent else self.separate(kind is Agent)
        if "time" in header:
            model.timeline = read_timeline(header["time"], self.reader)
        read_evidence(header["evidence"], model.learners(), self.reader, model)
        if self.follow:
            model.timeline.adapt = self.like.adapt
        agent = with_model(kind, model, kind is not Agent, self.policy())
        engine = engine_of(agent)
        if engine.contextual:
            engine.model.columns = read_columns(header["columns"], self.reader)
            features = header.get("features") if header["transformer"] else header["columns"]
            engine.model.features = read_columns(features, self.reader)
        saved = (self.reader.value(header.get(name)) for name in ("positions", "slot_counts"))
        engine.positions = read_positions(*saved)
        engine.uses_offsets = header.get("uses_offsets") is True
        engine.add_digests([*map(int, self.reader.value(header.get("digests", [])))])
        sums = self.reader.value(header.get("inverse_sums", []))
        engine.inverse_sums = dict(zip([*self.tokens, ()], sums, strict=False))
        engine.period_resolution = header.get("period_resolution")
        if not self.follow:
            agent.rng = self.reader.value(header["stream"])
            if "kept_draws" in header:
                parameters, draws, uses = self.reader.value(header["kept_draws"])
                engine.shortcut.kept = KeptDraws(parameters, np.array(draws, float), int(uses))
            engine.floor = self.reader.value(header["min_probability"])
            engine.check_floor(engine.floor)
        share = engine_of(self.like).even_share if self.follow else header.get("even_share", 0)
        engine.even_share = checks.fraction("even_share", share)
        if "account" in header:
            engine.account = self.account(header["account"], model)
        if "removed" in header:
            engine.removed = self.removed()
        return self.as_subclass(agent)

    def as_subclass(self, agent: BaseAgent[Any]) -> BaseAgent[Any]:
        """The agent, in the class of `like` if it was saved in that, or if that adds nothing."""
        if (saved := self.header.get("subclass")) is None:
            if builtin_class(self.like):
                agent.__class__ = type(self.like)
            return agent
        if type(self.like).__name__ != saved["own"]:
            raise MissingCodeError(f"its class, {saved['own']}")
        own, agent.__class__ = dict(vars(agent)), type(self.like)
        vars(agent).update(vars(self.like))
        read_attributes(saved, self.reader, agent, "the agent")
        vars(agent).update(own)
        return agent

    def account(self, saved: dict[str, Any], model: Model) -> Account:
        state = {name: self.reader.value(value) for name, value in saved.items()}
        account = Account(Budget(**state.pop("budget")), model)
        if (content := state.pop("costs")) is not None:
            header, arrays = _file.unpack(content.tobytes(), "its model of costs")
            reader = Reader(arrays, self.reader.named_tokens.values())
            account.costs = engine_of(_Loader(header, reader, None, False).agent()).model
        vars(account).update(state, price=Price(*state["price"]))
        return account

    def removed(self) -> dict[Any, Removed]:
        """The removed arms that can be resumed, which is all but those whose code is missing."""
        set_aside = engine_of(self.like).removed if self.like else {}
        likes = self.like_arms | {token: each.arm for token, each in set_aside.items()}
        of_its_class = _learners_by_class(likes.values())
        removed: dict[Any, Removed] = {}
        for group in (self.header["removed"], *self.header.get("removed_own", ())):
            with suppress(MissingCodeError):
                removed |= self.removed_together(group, likes, of_its_class)
        return removed

    def removed_together(
        self, saved: dict[str, Any], likes: dict[Any, Arm[Any]], of_its_class: FindLearner
    ) -> dict[Any, Removed]:
        removed, learners = {}, []
        columns = (saved[key] for key in ("tokens", "priced", "decay", "learners"))
        for name, priced, decay, part in zip(*columns, strict=True):
            like = of_its_class(part)
            arm: Arm[Any] = Arm(None, learner=read_part(part, self.reader, like, "a learner"))
            with suppress(MissingCodeError, KeyError):
                token = self.reader.value(name)
                arm = Arm(token, likes[token].reward_function if priced else None, arm.learner)
                removed[token] = Removed(arm, checks.fraction("decay", decay))
            learners.append(stackable_of(arm))
        read_evidence(saved["evidence"], learners, self.reader)
        return removed

    def separate(self, no_context: bool) -> Model:
        header, reader = self.header, self.reader
        parts = [header["learners"][i] for i in reader.value(header["learner_of"]).tolist()]
        # An arm that was added at run time may take the class of any other arm's learner.
        of_its_class = _learners_by_class(self.like_arms.values())
        arms = []
        for token, function, part in zip(self.tokens, self.functions(), parts, strict=True):
            like = getattr(self.like_arms.get(token), "learner", None)
            if like is None and not part["lent"]:
                like = of_its_class(part)
            learner = read_part(part, reader, like, f"the learner of arm {token!r}")
            arms.append(Arm(token, function, learner))
        model = SeparateModel(arms, self.transformer(), Columns(1) if no_context else None)
        model.fitted_priors = [
            FittedPrior(refit["class"], refit["prior"], refit["replaces"])
            for refit in header["refits"]
        ]
        return model

    def shared(self) -> Model:
        header, value, saved = self.header, self.reader.value, self.header["layout"]
        like = getattr(self.like, "learner", None)
        learner = read_part(header["learners"][0], self.reader, like, "its learner")
        table, names, numbered = (value(saved[key]) for key in ("table", "names", "slots"))
        if not np.isfinite(table).all():
            raise ValueError("its table of features holds NaN or inf")
        rows = list(table)
        if "details" in saved:  # the rest of each packed row
            details = np.split(value(saved["details"]), value(saved["ends"]))[:-1]
            rows = [np.append(*parts) for parts in zip(rows, details, strict=True)]
        catalogue = dict(zip(value(saved["catalogue"]), rows, strict=True))
        given = self.arm_featurizer()
        model = SharedModel([], given, learner)
        featurizer = model.featurizer
        featurizer.interactions, featurizer.identity = saved["interactions"], saved["identity"]
        upgrade_featurizer(featurizer, saved)
        if table.shape[1]:
            featurizer.item_columns = Columns(table.shape[1], names and tuple(names))
        if catalogue:
            featurizer.catalogue, given.table = catalogue, dict(catalogue)
        for token in numbered:
            featurizer.add(token)
        tallies = value(saved["tallies"])
        if tallies.shape != model.arm_tallies.shape or not {*numbered} >= {*self.tokens}:
            raise ValueError("its slots do not match its arms")
        for token, function in zip(self.tokens, self.functions(), strict=True):
            model.add(Arm(token, function))
        model.arm_tallies[:] = tallies
        return model

    def arm_featurizer(self) -> Any:
        """The agent's argument, without its table."""
        if (options := self.header["featurizer"]) is not None:
            options = {name: self.reader.value(option) for name, option in options.items()}
            if "bits" in options:
                return HashedFeatures(**options)
            interactions = options["interactions"]
            features = ArmFeatures(interactions=interactions, transformer=self.transformer())
            features.identity = options["identity"]
            return features
        if self.like is None or type(self.like.arm_featurizer) in (ArmFeatures, HashedFeatures):
            raise MissingCodeError("its arm_featurizer")
        function = self.like.arm_featurizer
        # Release 1.0 treated every subclass of ArmFeatures as a function.
        return partial(function) if type(function).__call__ is ArmFeatures.__call__ else function

    def functions(self) -> Iterator[Any]:
        """Each arm's reward function."""
        priced = set(self.header["priced"])
        for index, token in enumerate(self.tokens):
            like_arm = self.like_arms.get(token)
            function = like_arm.reward_function if like_arm else None
            follows = self.follow and like_arm
            if index in priced and function is None and not follows:
                raise MissingCodeError(f"the reward function of arm {token!r}")
            yield function if follows or index in priced else None

    def policy(self) -> Any:
        like = getattr(self.like, "policy", None)
        if self.follow:
            return deepcopy(like)
        return read_part(self.header["policy"], self.reader, like, "its policy")

    def transformer(self) -> Any:
        if not self.header["transformer"]:
            return None
        if (transformer := self.like and engine_of(self.like).model.transformer) is None:
            raise MissingCodeError("its transformer")
        check_fitted_alike(transformer, self.header.get("fitted", {}))
        return transformer
