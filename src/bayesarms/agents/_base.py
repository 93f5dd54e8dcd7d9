"""What the three agents share: their arms, policy and random stream, and the calls alike in all."""

from collections import ChainMap
from collections.abc import Hashable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import singledispatch
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from bayesarms.agents._arms import Removed, as_arm, resumed, set_aside
from bayesarms.agents._decision import Decision
from bayesarms.agents._engine import Engine, needs_counts, no_counts
from bayesarms.agents._updates import add_costs
from bayesarms.agents.budget import Budget
from bayesarms.core import (
    Arm,
    CandidateSet,
    HasParameters,
    Policy,
    Pull,
    Undo,
    check_policy,
    checks,
    differing,
    parameter_names,
)
from bayesarms.core.types import Floats, Floor, Numbers, Outcomes, Seed, SlotChances, Token
from bayesarms.inputs import (
    labels,
    read_contexts,
    read_list,
    read_offsets,
    read_periods,
    slate_outcomes,
)
from bayesarms.learners import StackedLearner, handle_of
from bayesarms.models import Model, read_positions
from bayesarms.models.time import Change
from bayesarms.policies import ThompsonSampling, ThompsonUCB

AnyAgent = TypeVar("AnyAgent", bound="BaseAgent[Any]")


EVEN_SHARE = 0.02
"""The default agent splits this share evenly, so that it sees a change in a losing arm."""

SETTINGS = {"policy", "random_seed", "min_probability", "adapt", "budget"}
"""The parameters that can change without changing what the evidence means."""


class BaseAgent(HasParameters, Generic[Token]):
    """The public face of an engine. Every call takes the engine's lock."""

    kind: ClassVar[str]
    """The name of the built-in agent that this is, or is a subclass of."""

    def __init__(
        self,
        model: Model,
        contextual: bool,
        policy: Policy | None,
        seed: Seed,
        min_probability: Floor | None,
        positions: SlotChances | None,
        adapt: bool,
        budget: Budget | None,
    ) -> None:
        if model.needs_arms and not model.arms:
            raise ValueError("arms must hold at least one Arm")
        self._engine: Engine[Token] = Engine(model, contextual, ThompsonSampling())
        self._engine.positions = read_positions(positions)
        self._engine.positions.check_learners(arm.learner for arm in model.arms.values())
        self._configure(
            policy=policy,
            random_seed=seed,
            min_probability=min_probability,
            adapt=adapt,
            budget=budget,
        )

    @property
    def arms(self) -> tuple[Arm[Token], ...]:
        """The arms, in the order that masks and probabilities use."""
        with self._engine.lock:
            return tuple(self._engine.model.arms.values())

    @property
    def arm_to_update(self) -> Arm[Token] | None:
        """The arm of this thread's or task's latest pull or selection, if that was just one."""
        latest = self._engine.credit.latest()
        if latest is None or latest.slates.size != 1:
            return None
        return cast(Arm[Token], latest.candidates.arm_array[latest.slates.item()])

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
    def positions_(self) -> Floats | None:
        """Each slot's chance of being seen, or None unless those are given or learned.

        Learned chances are relative to the first slot's, and reach the last slot seen so far.
        """
        return (
            None if self.positions in (None, "cascade") else self._engine.positions.chances.copy()
        )

    @property
    def adapt(self) -> bool:
        """Whether it looks for drift, changes in the arms and excess variance."""
        return self._engine.model.timeline.adapt

    @property
    def changes_(self) -> tuple[Change, ...]:
        """What it has found of those, oldest first."""
        return self._engine.model.timeline.watch.changes

    @property
    def budget(self) -> Budget | None:
        """The budget. Assigning another keeps what has been spent and learned."""
        return self._engine.account.budget if self._engine.account else None

    @budget.setter
    def budget(self, budget: Budget | None) -> None:
        with self._engine.lock:
            self._engine.set_budget(budget)

    @property
    def budget_(self) -> Any:
        """A `BudgetStatus` with what is `spent` and `remaining` and the `price`, or None."""
        with self._engine.lock:
            return self._engine.account and self._engine.account.status

    def arm(self, token: Token) -> Arm[Token]:
        """Look up an arm.

        Args:
            token: Its token.

        Returns:
            The arm, whose learner is a live view of what it has learned.

        Raises:
            KeyError: If there is no such arm. The error is a `ValueError` too.
        """
        return self._engine.model.arm(token)

    def add_arm(self, arm: Arm[Token] | Token) -> None:
        """Add an arm, with whatever its learner already knows.

        Args:
            arm: The arm, or its token. If it has no learner, it resumes the removed arm with that
                token, or else gets a new learner like the other arms'.

        Raises:
            ValueError: If its token or its learner is in use, its prior or evidence does not fit
                the agent's features, or `min_probability` leaves no room for it.
        """
        self._add_arm(arm, None)

    def remove_arm(self, token: Token) -> None:
        """Remove an arm. It keeps its evidence, and `add_arm(token)` resumes it.

        Args:
            token: Its token.

        Raises:
            KeyError: If there is no such arm.
        """
        with self._engine.lock:
            arm = self.arm(token)
            self._engine.model.remove(token)
            set_aside(self._engine.removed, arm)

    def select_for_update(self, token: Token) -> Self:
        """Make an arm the one that this thread's or task's next `update` credits.

        Args:
            token: Its token.

        Returns:
            This agent, so that `update` can follow.

        Raises:
            KeyError: If there is no such arm.
        """
        with self._engine.lock:
            token, arms = self.arm(token).action_token, self._engine.model.candidates
            self._engine.credit.remember(
                Pull(arms, arms.single_slates[arms.index[token]], selected=True)
            )
        return self

    def reward(
        self,
        decision: Decision[Token],
        y: Outcomes,
        *,
        period: Hashable = None,
        cost: Numbers | None = None,
    ) -> None:
        """Learn a decision's outcome, at any time and from any thread.

        Args:
            decision: One of those that `decide` returned.
            y: Its outcome. A slate takes one per slot, in its order or in a dict by token.
            period: A label for when the decision was made, if you give `update` such labels.
            cost: What it cost, if the budget learns costs. A slate takes one for each slot.

        Raises:
            ValueError: If an outcome is refused, or an arm with a learner of its own has been
                removed. Nothing is learned.
        """
        if not isinstance(decision, Decision):
            raise TypeError(f"decision must be one Decision from decide(), got {decision!r:.80}")
        engine, tokens, features = self._engine, list(decision.tokens), decision.features
        rows = np.zeros(len(tokens), dtype=np.intp)
        if isinstance(features, dict):
            shown = read_list({token: features[token] for token in tokens}, ())
        else:
            shown = CandidateSet(tokens).replace(own=features is None)
        with engine.lock:
            outcomes = slate_outcomes(
                y, tokens, ChainMap[Any, Any](engine.model.arms, dict.fromkeys(tokens))
            )
            contexts = engine.read(decision.context if engine.contextual else 1).take(rows)
            if not (features is None or isinstance(features, dict)):
                contexts.transformed = read_contexts(features, None, numeric=False)
            feedback = engine.feedback(contexts, shown, outcomes)
            feedback.probabilities, feedback.slots = np.array(decision.probabilities), feedback.rows
            if decision.offsets is not None:
                feedback.offsets = read_offsets(list(decision.offsets), shown, 1)[0]
            if period is not None:
                feedback.periods = read_periods(period, replace(feedback, rows=rows))
                feedback.named_periods = True
            elif decision.period is not None:
                feedback.periods = np.full(len(tokens), decision.period)
            by_slot = cost if cost is None else slate_outcomes(cost, tokens, dict.fromkeys(tokens))
            add_costs(engine, feedback, by_slot, {})
            engine.learn(feedback)

    def decay(self, *, decay_rate: float, steps: float = 1) -> None:
        """Multiply all evidence by `decay_rate ** steps`. The prior stays.

        Args:
            decay_rate: The share of the evidence that one step keeps, from 0 to 1.
            steps: How many steps have passed. It need not be whole.

        Raises:
            TypeError: If a learner has no `decay`. Nothing is then forgotten.
        """
        factor = checks.decay_factor(decay_rate, steps)
        with self._engine.lock, Undo() as undo:
            self._engine.model.decay(undo, factor)
            if (account := self._engine.account) and account.costs:
                account.costs.decay(undo, factor)
            self._engine.positions = self._engine.positions.decayed(factor)
            removed = self._engine.removed.items()
            self._engine.removed = {t: Removed(arm, old * factor) for t, (arm, old) in removed}

    def fresh(self) -> Self:
        """Make a worker whose evidence can be merged back later.

        Returns:
            An agent with the same arms, priors and policy, no evidence, and a stream of its own.

        Raises:
            TypeError: If a learner has no `decay` to forget its evidence with.
        """
        agent = object.__new__(type(self))
        with self._engine.lock:
            vars(agent).update(vars(self), _engine=self._engine.fresh())
        return agent

    def merge(self, other: Self) -> None:
        """Add another agent's evidence, arm by arm. Its priors are not added.

        Args:
            other: An agent of the same kind, as from `fresh`. It stays as it is.

        Raises:
            TypeError: If it is another kind of agent, or a learner has no `merge`.
            ValueError: If its arms, learners, features or `positions` differ. Nothing is added.
        """
        if not isinstance(other, BaseAgent) or other.kind != self.kind:
            raise TypeError(f"other must be a {type(self).__name__}, got {type(other).__name__}")
        mine, theirs = self._engine, other._engine
        if theirs.lock is mine.lock:
            raise ValueError("These agents share learners, so evidence would be counted twice")
        first, second = sorted((mine.lock, theirs.lock), key=id)
        with first, second, Undo() as undo:
            positions = mine.positions.merged(theirs.positions)
            mine.model.merge(undo, theirs.model)
            if mine.account and theirs.account:
                mine.account.merge(undo, theirs.account)
            mine.add_digests(theirs.digests)
            mine.positions, mine.uses_offsets = positions, mine.uses_offsets or theirs.uses_offsets

    def save(self, path: str | PathLike[str]) -> None:
        """Write the agent to a file, atomically and without pickle. `bayesarms.load` reads it.

        Args:
            path: The file. Its folder must exist.

        Raises:
            TypeError: If a token, or the state of your own learner or policy, is not plain data.
        """
        write_agent(self, Path(path))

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

    def __sklearn_clone__(self) -> Self:
        return self.fresh()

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

    def _add_arm(self, given: Arm[Token] | Token, features: Any) -> None:
        engine, arm = self._engine, as_arm(given)
        with engine.lock:
            if arm.learner is None and (removed := engine.removed.get(arm.action_token)):
                arm = resumed(arm, removed)
            if not (isinstance(given, Arm) or arm.reward_function or arm.learner):
                arm = engine.model.new_arm(arm.action_token)
            engine.check_floor(engine.floor, added=1)
            engine.positions.check_learners([arm.learner])
            engine.model.add(arm, features)
            engine.removed.pop(arm.action_token, None)

    def _pull(self, X: Any, top_k: int | None, *choices: Any) -> list[Any]:
        """`choices` are `available` and, with contexts, `candidates` and `offset`."""
        engine = self._engine
        with engine.model.guard.lock:
            pull = engine.pull(engine.request(X, top_k, *choices))
        return pull.tokens()

    def _decide(self, X: Any, top_k: int | None, *choices: Any) -> list[Decision[Token]]:
        with self._engine.lock:
            return self._engine.decide(self._engine.request(X, top_k, *choices))

    def _probabilities(self, X: Any, top_k: int | None, *choices: Any) -> Floats:
        with self._engine.lock:
            request = self._engine.request(X, top_k, *choices)
            result = self._engine.chooser(request, np.random.default_rng(0)).probabilities()
        return result[:, 0] if top_k is None else result

    def __copy__(self) -> Self:
        """A copy that shared its learners would not be one, so it is always deep."""
        return deepcopy(self)

    def __repr__(self) -> str:
        tokens = [repr(arm.action_token) for arm in self.arms]
        arms = f"[{', '.join(tokens)}]" if len(tokens) <= 8 else f"<{len(tokens):,} arms>"
        floor = f", min_probability={self.min_probability}" if self._engine.floor else ""
        positions = f", positions={self.positions!r}" if self.positions else ""
        return f"{type(self).__name__}(arms={arms}, policy={self.policy!r}{floor}{positions})"


def engine_of(agent: BaseAgent[Token]) -> Engine[Token]:
    return agent._engine


def _default_policy(budget: Budget | None) -> Policy:
    """`ThompsonUCB` reads only a mean and a deviation. So it would explore an arm whose every sale
    is worth less than the stock that it uses up, which no draw would favour.
    """
    return (
        ThompsonUCB() if getattr(budget, "cost_per_outcome", None) is None else ThompsonSampling()
    )


def twin_of(agent: AnyAgent) -> AnyAgent:
    """An agent over the same arms and learners, whose policy and floor stay as they are now."""
    engine, twin = agent._engine, object.__new__(type(agent))
    vars(twin).update(vars(agent), _engine=Engine(engine.model, engine.contextual, engine.policy))
    twin.rng, own = None, twin._engine
    own.even_share, own.account = engine.even_share, engine.account
    own.floor, own.positions, own.uses_offsets = engine.floor, engine.positions, engine.uses_offsets
    return twin


def with_model(kind: type[AnyAgent], model: Model, contextual: bool, policy: Policy) -> AnyAgent:
    """An agent around a model that is ready, such as a stored one."""
    agent = object.__new__(kind)
    BaseAgent.__init__(
        agent, model, contextual, policy, None, 0.0, None, model.timeline.adapt, None
    )
    return agent


@singledispatch
def write_agent(agent: object, path: Path) -> None:
    """What `save` calls. The storage package, which stands above this one, registers it."""
    raise NotImplementedError
