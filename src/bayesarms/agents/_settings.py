"""An agent's parameters: read, assigned one by one, or set together as in scikit-learn."""

from collections.abc import Mapping
from typing import Any, Generic, Self, TypedDict

import numpy as np

from bayesarms.agents._engine import Engine, needs_counts, no_counts
from bayesarms.agents.budget import Budget
from bayesarms.core import (
    HasParameters,
    Policy,
    Undo,
    check_policy,
    checks,
    differing,
    parameter_names,
)
from bayesarms.core.types import Floor, Seed, SlotChances, Token
from bayesarms.inputs import labels
from bayesarms.learners import StackedLearner, handle_of
from bayesarms.policies import ThompsonSampling, ThompsonUCB

EVEN_SHARE = 0.02
"""The default agent splits this share evenly, so that it sees a change in a losing arm."""

SETTINGS = {"policy", "random_seed", "min_probability", "adapt", "budget"}
"""The parameters that can change without changing what the evidence means."""


class Options(TypedDict, total=False):
    """The keyword arguments that all three agents take."""

    min_probability: Floor | None
    positions: SlotChances | None
    adapt: bool
    budget: Budget | None


class WithSettings(HasParameters, Generic[Token]):
    """The part of every agent that holds its parameters."""

    _engine: Engine[Token]

    @property
    def policy(self) -> Policy:
        """The policy. Assigning another keeps all that was learned."""
        return self._engine.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        check_policy(policy)
        with self._engine.lock:
            if needs_counts(policy) and not self._engine.model.counts_by_arm:
                raise no_counts(policy)
            if account := self._engine.account:
                account.check(self._engine.model, policy, self._engine.floor)
            self._engine.policy, self._engine.even_share = policy, 0.0
            self._engine.left_out -= {"policy"}

    @property
    def rng(self) -> np.random.Generator:
        """The random stream. Assign a Generator or a seed, or None for fresh entropy."""
        return self._engine.rng

    @rng.setter
    def rng(self, seed: Seed) -> None:
        self._engine.seed(seed)

    @property
    def min_probability(self) -> Any:
        """The least probability of each available arm, or a dict of them. It can be assigned."""
        floor, arms = self._engine.floor, self._engine.model.arms
        if not isinstance(floor, Mapping):
            return floor or self._engine.even_share / max(len(arms), 1)
        return {token: floor[token] for token in floor if token in arms or not arms}

    @min_probability.setter
    def min_probability(self, value: Floor) -> None:
        with self._engine.lock:
            model, floor = self._engine.model, value
            if (record := labels.read_record(value)) is None:
                floor = checks.fraction("min_probability", value)
            else:
                tokens = [model.arm(t).action_token for t in record[0]] if model.arms else record[0]
                least = (checks.fraction("min_probability", each) for each in record[1])
                floor = dict(zip(tokens, least, strict=True))
            self._engine.check_floor(floor)
            if account := self._engine.account:
                account.check(model, self.policy, floor)
            self._engine.floor, self._engine.even_share = floor, 0.0
            self._engine.left_out -= {"min_probability"}

    @property
    def positions(self) -> str | tuple[float, ...] | None:
        """How slots are allowed for: None, their chances, `"learn"` or `"cascade"`."""
        return self._engine.positions.setting

    @property
    def adapt(self) -> bool:
        """Whether it looks for drift, changes in the arms and excess variance."""
        return self._engine.model.timeline.adapt

    @property
    def budget(self) -> Budget | None:
        """The budget. Assigning another keeps what has been spent and learned."""
        return self._engine.account.budget if self._engine.account else None

    @budget.setter
    def budget(self, budget: Budget | None) -> None:
        with self._engine.lock:
            self._engine.set_budget(budget)

    def set_params(self, **params: Any) -> Self:
        """Change some parameters: all of them or, if it raises, none.

        The policy, seed, floor, `adapt`, budget and a shared learner's prior can change at any
        time. The others can change only while the agent has learned and spent nothing.

        Args:
            **params: Values by the names that `get_params` gives.

        Returns:
            This agent.

        Raises:
            ValueError: If a name is unknown, a value is refused, or evidence would be lost.
        """
        with self._engine.lock, Undo() as undo:
            self._change_prior(undo, params)
            undo.call(setattr, self._engine, "__dict__", vars(self._engine).copy())
            for handle in map(handle_of, self._engine.model.learners()):
                undo.call(setattr, handle, "featurizer", handle.featurizer)
            return super().set_params(**params)

    def _builtin_class(self) -> type[Any]:
        """A subclass's constructor may take anything, so the parameters are its parent's."""
        return next(each for each in type(self).__mro__ if "kind" in vars(each))

    def _parameters(self) -> dict[str, Any]:
        engine = self._engine
        left_out = ("policy", "min_probability") if engine.even_share else engine.left_out
        special = dict.fromkeys(left_out) | {"random_seed": engine.random_seed}
        names = parameter_names(self._builtin_class())
        return {name: special[name] if name in special else getattr(self, name) for name in names}

    def _change(self, changes: dict[str, Any]) -> None:
        old = self._parameters()
        if not (names := sorted({*differing(changes, old)} - SETTINGS)):
            self._configure(**{name: changes[name] for name in SETTINGS & changes.keys()})
        elif self._engine.has_history():
            raise ValueError(
                f"Changing {' and '.join(names)} would lose what this agent has learned or spent. "
                "Set that on agent.fresh(), or change the arms with add_arm and remove_arm"
            )
        else:
            self._engine = self._builtin_class()(**old | changes)._engine

    def _change_prior(self, undo: Undo, params: dict[str, Any]) -> None:
        """A shared learner that has evidence takes its `learner__` parameters in place."""
        learner = getattr(self._engine.model, "learner", None)
        if not (isinstance(learner, StackedLearner) and self._engine.has_history()):
            return
        for name, value in learner.get_params().items():
            if params.get(key := f"learner__{name}", value) is not value:
                undo.call(setattr, learner, name, value)
                setattr(learner, name, params[key])
        self._engine.model.stacks()  # raises if the evidence does not fit the new prior

    def _configure(self, **given: Any) -> None:
        """Take some of the `SETTINGS`. None for the policy or the floor asks for the default."""
        engine = self._engine
        settings = given if len(given) == len(SETTINGS) else self._parameters() | given
        if (adapt := settings["adapt"]) not in (True, False):
            raise TypeError(f"adapt must be True or False, got {adapt!r}")
        account, engine.account = engine.account, None  # it is checked last, against the rest
        if given.keys() & {"policy", "budget"}:
            policy = settings["policy"]
            self.policy = _default_policy(settings["budget"]) if policy is None else policy
        if "min_probability" in given:
            floor = given["min_probability"]
            self.min_probability = 0.0 if floor is None else floor
        if "random_seed" in given:
            self.rng = given["random_seed"]
        engine.left_out = frozenset(n for n in ("policy", "min_probability") if settings[n] is None)
        engine.even_share = EVEN_SHARE if len(engine.left_out) == 2 else 0.0
        engine.account = account
        if account and account.budget is settings["budget"]:
            account.check(engine.model, engine.policy, engine.floor)
        else:
            self.budget = settings["budget"]
        engine.model.timeline.adapt = bool(adapt)


def _default_policy(budget: Budget | None) -> Policy:
    """`ThompsonUCB` reads only a mean and a deviation. So it would explore an arm whose every sale
    is worth less than the stock that it uses up, which no draw would favour.
    """
    return (
        ThompsonUCB() if getattr(budget, "cost_per_outcome", None) is None else ThompsonSampling()
    )
