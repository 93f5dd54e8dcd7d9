"""The agents that take a row of context for each choice."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack, cast, overload

from bayesarms.agents._arms import read_arms
from bayesarms.agents._base import BaseAgent
from bayesarms.agents._decision import Decision
from bayesarms.agents._explanation import Explanation, explain
from bayesarms.agents._settings import Options
from bayesarms.agents._summary import Summary
from bayesarms.agents._updates import Unnamed, learn_counts, learn_outcomes
from bayesarms.agents.budget import Budget
from bayesarms.core import Arm, Learner, Policy, Undo
from bayesarms.core.types import (
    Available,
    Candidates,
    Floats,
    Floor,
    Numbers,
    Offsets,
    Outcomes,
    Periods,
    Seed,
    SlotChances,
    Slots,
    Table,
    Token,
    Tokens,
    Transformer,
)
from bayesarms.features import ArmFeatures
from bayesarms.learners.auto import AutoLearner
from bayesarms.models import SeparateModel, SharedModel


class WithContexts(BaseAgent[Token]):
    """The calls of the two agents that take contexts."""

    @overload
    def pull(
        self,
        X: Table,
        *,
        top_k: None = None,
        available: Available[Token] | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> list[Token]: ...
    @overload
    def pull(
        self,
        X: Table,
        *,
        top_k: int,
        available: Available[Token] | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> list[list[Token]]: ...
    def pull(
        self,
        X: Table,
        *,
        top_k: int | None = None,
        available: Available[Token] | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> list[Any]:
        """Choose an arm for each row of X, each from its own posterior draw.

        Args:
            X: The contexts, of shape (rows, features): an array, a list of rows, a sparse matrix
                or a frame. Named columns are matched by name.
            top_k: Return a ranked list of this many arms for each row, or of all that it can have.
            available: The tokens that may be chosen, flags or stock by token, or a boolean mask of
                shape (rows, arms).
            candidates: The items to choose from: one list for all rows, or one for each. A list
                holds tokens of arms or, for a `SharedModelAgent`, is a table of any items.
            offset: A number to add to each candidate's prediction, on the scale of the learner's
                link: in their order or by token, for all rows or each.

        Returns:
            A token for each row, or with `top_k` a list of tokens for each, best first.

        Raises:
            ValueError: If X does not fit the columns seen before, or `available` is ambiguous,
                names an unknown arm or leaves a row none; or if `candidates` is empty, repeats a
                token or lacks a column.
        """
        return self._pull(X, top_k, available, candidates, offset)

    def update(
        self,
        X: Table,
        y: Outcomes,
        sample_weight: Numbers | None = None,
        *,
        arm: Tokens[Token] | Unnamed = Unnamed.LATEST,
        period: Periods | None = None,
        slot: Slots | None = None,
        probability: Numbers | None = None,
        cost: Numbers | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> None:
        """Learn outcomes: all of them or, if the call raises or is interrupted, none.

        Args:
            X: Their contexts, with one row for each row of y.
            y: Raw outcomes: any number for one arm, one per row for a batch, or shape (rows, k)
                for slates. A dict or Series by token is matched with the latest pull.
            sample_weight: How many times each was seen.
            arm: Their arm: one token, or a list, array or Series with one per row. By default,
                the latest `pull` or `select_for_update` of this thread or asyncio task.
            period: As for `Agent.update`.
            slot: For a log, where the arms stood, as for `Agent.update`.
            probability: For a log that another system chose, likewise.
            cost: What each cost, if the budget learns costs.
            candidates: A table that describes the arms, if they were candidates: one for all rows,
                a list with one for each, or a frame whose tokens are `arm`, row by row. By
                default, those of the latest pull.
            offset: As it was for `pull`, or just the shown arm's in each row.

        Raises:
            ValueError: If an outcome is out of range, an arm unknown, or it is not clear which
                arm earned which outcome.
        """
        learn_outcomes(
            self._engine,
            X,
            y,
            sample_weight,
            arm,
            period,
            slot,
            probability,
            cost,
            candidates,
            offset,
        )

    def update_counts(
        self,
        X: Table,
        arm: Tokens[Token],
        successes: Numbers,
        trials: Numbers,
        *,
        period: Periods | None = None,
        slot: Slots | None = None,
        probability: Numbers | None = None,
        cost: Numbers | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> None:
        """Learn a table of counts, as if it were the rows of 0 and 1 that it sums up.

        Args:
            X: The contexts, of shape (rows, features).
            arm: One token, or one per row.
            successes: How many outcomes were 1, of shape (rows,).
            trials: How many outcomes there were: one number, or one per row.
            period: As for `update`.
            slot: As for `update`, but only 0 under a cascade.
            probability: As for `update`.
            cost: As for `update`: that of one trial.
            candidates: As for `update`.
            offset: As for `update`.

        Raises:
            ValueError: If an arm is unknown, or a row has more successes than trials.
        """
        learn_counts(
            self._engine,
            X,
            arm,
            successes,
            trials,
            period,
            slot,
            probability,
            cost,
            candidates,
            offset,
        )

    def decide(
        self,
        X: Table,
        *,
        top_k: int | None = None,
        available: Available[Token] | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> list[Decision[Token]]:
        """Choose as `pull` does, and keep the probability of each choice.

        Args:
            X: The contexts, of shape (rows, features).
            top_k: Make each choice a slate of this many arms.
            available: The arms that may be chosen, as for `pull`.
            candidates: The items to choose from instead, as for `pull`.
            offset: What to add to each one's prediction, as for `pull`.

        Returns:
            A `Decision` for each row, to pass to `reward` later.

        Raises:
            ValueError: As `pull` does.
        """
        return self._decide(X, top_k, available, candidates, offset)

    def action_probabilities(
        self,
        X: Table,
        *,
        top_k: int | None = None,
        available: Available[Token] | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
    ) -> Floats:
        """Each arm's probability of being chosen.

        Where the policy has no closed form this is an estimate, the same each time it is asked.

        Args:
            X: The contexts, of shape (rows, features).
            top_k: Give the probabilities of each slot of a slate this long.
            available: The arms that may be chosen, as for `pull`.
            candidates: The items to choose from instead, as for `pull`.
            offset: What to add to each one's prediction, as for `pull`.

        Returns:
            An array of shape (rows, arms), or with `top_k` (rows, slots, arms). With
            `candidates` the last axis follows each row's own list, and is 0 past its end.

        Raises:
            ValueError: As `pull` does.
        """
        return self._probabilities(X, top_k, available, candidates, offset)

    def summary(self, X: Table, *, level: float = 0.95) -> Summary[Token]:
        """Who is winning at one context, and how surely.

        Args:
            X: The context, of shape (1, features).
            level: The level of the credible intervals, strictly between 0 and 1.

        Returns:
            The arms' posteriors at this moment.

        Raises:
            ValueError: If X is not one row.
        """
        with self._engine.lock:
            return self._engine.summarise(X, level)

    def explain(
        self, X: Table, *, candidates: Candidates | None = None, offset: Offsets | None = None
    ) -> Explanation[Token]:
        """Who gets which arm, and why.

        Args:
            X: Typical contexts, of shape (rows, features).
            candidates: The items to choose from instead of the arms: one list for all rows.
            offset: What to add to each one's prediction, as for `pull`.

        Returns:
            Each arm's share of these rows, its mean there, and what sets those rows apart.

        Raises:
            ValueError: If X has no rows, or as `pull` does.
        """
        with self._engine.lock:
            return explain(self._engine, X, candidates, offset)


class ContextualAgent(WithContexts[Token]):
    """Chooses by context, with one model for each arm.

    Args:
        arms: Tokens or `Arm` objects. An arm with no learner gets an `AutoLearner`.
        policy: How to choose. By default `ThompsonUCB()`, with 2% of the traffic split evenly.
        random_seed: Seeds the agent's random stream. Without one, each process gets its own.
        transformer: A fitted scikit-learn transformer of X, applied once per call.
        min_probability: The least probability that each available arm has, under any policy;
            or a dict of them by token, such as `{"control": 0.4}`. It replaces that 2%.
        positions: How to allow for slots that are not seen: each slot's chance of being seen;
            `"learn"`, to find those; or `"cascade"`, if no slot after the first click is seen.
        adapt: Look for drift, changes in the arms and excess variance, and allow for them. False
            is the textbook's promise that the means never move.
        budget: A limit on what its choices may cost.

    Raises:
        ValueError: If there are no arms, two share a token or a learner, their learners are
            made for different features, or no learner and no reward function reads X.

    >>> from bayesarms import Arm, NormalRegressor, ThompsonSampling
    >>> arms = [Arm(t, learner=NormalRegressor()) for t in ("up", "down")]
    >>> agent = ContextualAgent(arms, ThompsonSampling(), random_seed=0)
    >>> agent.update([[1], [1]], [1, -1], sample_weight=100, arm=["up", "down"])
    >>> agent.pull([[2], [-2]])
    ['up', 'down']
    """

    kind = "ContextualAgent"

    @overload
    def __init__(
        self,
        arms: Iterable[Arm[Token]],
        policy: Policy | None = None,
        random_seed: Seed = None,
        *,
        transformer: Transformer | None = None,
        **options: Unpack[Options],
    ) -> None: ...

    @overload
    def __init__(
        self,
        arms: Iterable[Token],
        policy: Policy | None = None,
        random_seed: Seed = None,
        *,
        transformer: Transformer | None = None,
        **options: Unpack[Options],
    ) -> None: ...

    def __init__(
        self,
        arms: Iterable[Any],
        policy: Policy | None = None,
        random_seed: Seed = None,
        *,
        transformer: Transformer | None = None,
        min_probability: Floor | None = None,
        positions: SlotChances | None = None,
        adapt: bool = True,
        budget: Budget | None = None,
    ) -> None:
        model = SeparateModel(read_arms(arms), transformer)
        super().__init__(
            model, True, policy, random_seed, min_probability, positions, adapt, budget
        )
        readers = (each.reads_features for each in model.learners())
        if not (any(readers) or any(arm.reads_contexts for arm in self.arms)):
            raise ValueError(
                f"{self.arms[0].learner!r} only counts outcomes, and no reward function has a "
                "parameter X, so this agent would ignore its contexts. Give the arms a learner "
                "that reads them, such as AutoLearner(), or use Agent"
            )

    @property
    def transformer(self) -> Any:
        """The transformer of X, or None."""
        return self._engine.model.transformer

    def fit_prior(self) -> None:
        """Refit the prior that the arms share, as `Agent.fit_prior` does.

        Raises:
            TypeError: If a learner's prior cannot be fitted. No prior then changes.
        """
        with self._engine.lock, Undo() as undo:
            self._engine.model.fit_prior(undo)


class SharedModelAgent(WithContexts[Token]):
    """Chooses by context, with one model for all arms, so that each arm learns from the others.

    Args:
        arms: Tokens, or arms with no learners. Leave them out if requests bring `candidates`.
        policy: How to choose. By default `ThompsonUCB()`, with 2% of the traffic split evenly.
        arm_featurizer: By default `ArmFeatures()`. Or a function of (X, tokens) that returns the
            features of row i of X with token i. If it has a parameter `candidates`, it gets their
            columns: a dict from each name to an array with a value for each row.
        learner: The one model: by default an `AutoLearner`.
        random_seed: Seeds the agent's random stream. Without one, each process gets its own.
        min_probability: The least probability that each available arm has, under any policy;
            or a dict of them by token, such as `{"control": 0.4}`. It replaces that 2%.
        positions: How to allow for slots that are not seen: each slot's chance of being seen;
            `"learn"`, to find those; or `"cascade"`, if no slot after the first click is seen.
        adapt: Look for drift, changes in the arms and excess variance, and allow for them. False
            is the textbook's promise that the means never move.
        budget: A limit on what its choices may cost.

    Raises:
        TypeError: If the learner does not read features.
        ValueError: If an arm has a learner or is missing from the table.

    >>> from bayesarms import Arm, ArmFeatures, NormalRegressor, ThompsonSampling
    >>> features = ArmFeatures({"hat": [1], "cap": [-1], "big hat": [3]})
    >>> arms = [Arm("hat"), Arm("cap")]
    >>> agent = SharedModelAgent(arms, ThompsonSampling(), features, NormalRegressor(), 0)
    >>> agent.update([[1], [1]], [10, -10], sample_weight=100, arm=["hat", "cap"])
    >>> agent.add_arm(Arm("big hat"))
    >>> agent.pull([[1]], top_k=3)
    [['big hat', 'hat', 'cap']]
    """

    kind = "SharedModelAgent"

    @overload
    def __init__(
        self,
        arms: Iterable[Arm[Token]],
        policy: Policy | None = None,
        arm_featurizer: Callable[[Any, list[Token]], Any] | None = None,
        learner: Learner | None = None,
        random_seed: Seed = None,
        **options: Unpack[Options],
    ) -> None: ...

    @overload
    def __init__(
        self: "SharedModelAgent[Any]",
        arms: Iterable[Any] = (),
        policy: Policy | None = None,
        arm_featurizer: Callable[[Any, list[Any]], Any] | None = None,
        learner: Learner | None = None,
        random_seed: Seed = None,
        **options: Unpack[Options],
    ) -> None: ...

    def __init__(
        self,
        arms: Iterable[Any] = (),
        policy: Policy | None = None,
        arm_featurizer: Callable[[Any, list[Token]], Any] | None = None,
        learner: Learner | None = None,
        random_seed: Seed = None,
        *,
        min_probability: Floor | None = None,
        positions: SlotChances | None = None,
        adapt: bool = True,
        budget: Budget | None = None,
    ) -> None:
        arm_featurizer = ArmFeatures() if arm_featurizer is None else arm_featurizer
        learner = AutoLearner() if learner is None else learner
        model = SharedModel(read_arms(arms), arm_featurizer, learner)
        super().__init__(
            model, True, policy, random_seed, min_probability, positions, adapt, budget
        )

    @property
    def learner(self) -> Any:
        """The shared learner: a live view of what the agent has learned."""
        return cast(SharedModel, self._engine.model).learner

    @property
    def arm_featurizer(self) -> Any:
        """The featurizer that the agent was given."""
        return cast(SharedModel, self._engine.model).arm_featurizer

    def add_arm(self, arm: Arm[Token] | Token, features: Numbers | None = None) -> None:
        """Add an arm. It is scored from its features at once.

        Args:
            arm: Its token, or an arm with no learner.
            features: Its row of the table of `ArmFeatures`, if that has none. A dict, Series,
                namedtuple or one-row frame is matched by name.

        Raises:
            ValueError: If its token is in use, its features are missing or do not fit the table,
                or the model has no room for its weights.
        """
        self._add_arm(arm, features)
