"""The agent that takes no context."""

from collections.abc import Iterable
from typing import Any, Unpack, overload

from bayesarms.agents._arms import read_arms
from bayesarms.agents._base import BaseAgent
from bayesarms.agents._decision import Decision
from bayesarms.agents._engine import ONE_ROW
from bayesarms.agents._settings import Options
from bayesarms.agents._summary import Summary
from bayesarms.agents._updates import (
    LATEST,
    Unnamed,
    learn_counts,
    learn_outcomes,
    learn_pulled_number,
)
from bayesarms.agents.budget import Budget
from bayesarms.core import Arm, Columns, Policy, Pull, Request, Undo
from bayesarms.core.types import (
    ALL,
    Available,
    Floats,
    Floor,
    Numbers,
    Outcomes,
    Periods,
    Seed,
    SlotChances,
    Slots,
    Token,
    Tokens,
)
from bayesarms.inputs import read_available
from bayesarms.models import SeparateModel


class Agent(BaseAgent[Token]):
    """Chooses among arms that each have a learner. It is safe to share between threads.

    Args:
        arms: Tokens or `Arm` objects. An arm with no learner gets an `AutoLearner`.
        policy: How to choose. By default `ThompsonUCB()`, with 2% of the traffic split evenly.
        random_seed: Seeds the agent's random stream. Without one, each process gets its own.
        min_probability: The least probability that each available arm has, under any policy;
            or a dict of them by token, such as `{"control": 0.4}`. It replaces that 2%.
        positions: How to allow for slots that are not seen: each slot's chance of being seen;
            `"learn"`, to find those; or `"cascade"`, if no slot after the first click is seen.
        adapt: Look for drift, changes in the arms and excess variance, and allow for them. False
            is the textbook's promise that the means never move.
        budget: A limit on what its choices may cost.

    Raises:
        ValueError: If there are no arms, or two share a token or a learner.

    >>> agent = Agent(["A", "B"], random_seed=0)
    >>> agent.update_counts(arm=["A", "B"], successes=[10, 90], trials=[100, 100])
    >>> agent.pull()
    ['B']
    >>> agent.update(1)
    """

    kind = "Agent"

    @overload
    def __init__(
        self,
        arms: Iterable[Arm[Token]],
        policy: Policy | None = None,
        random_seed: Seed = None,
        **options: Unpack[Options],
    ) -> None: ...

    @overload
    def __init__(
        self,
        arms: Iterable[Token],
        policy: Policy | None = None,
        random_seed: Seed = None,
        **options: Unpack[Options],
    ) -> None: ...

    def __init__(
        self,
        arms: Iterable[Any],
        policy: Policy | None = None,
        random_seed: Seed = None,
        *,
        min_probability: Floor | None = None,
        positions: SlotChances | None = None,
        adapt: bool = True,
        budget: Budget | None = None,
    ) -> None:
        model = SeparateModel(read_arms(arms), columns=Columns(1))
        super().__init__(
            model, False, policy, random_seed, min_probability, positions, adapt, budget
        )

    @overload
    def pull(
        self, n: int = 1, *, top_k: None = None, available: Available[Token] | None = None
    ) -> list[Token]: ...
    @overload
    def pull(
        self, n: int = 1, *, top_k: int, available: Available[Token] | None = None
    ) -> list[list[Token]]: ...
    def pull(
        self, n: int = 1, *, top_k: int | None = None, available: Available[Token] | None = None
    ) -> list[Any]:
        """Choose an arm for each of `n` rows, each from its own posterior draw.

        Args:
            n: How many independent choices to make, up to 100 million.
            top_k: Return a ranked list of this many arms for each row, or of all that it can have.
            available: The tokens that may be chosen, flags or stock by token, or a boolean mask of
                shape (n, arms).

        Returns:
            A token for each row, or with `top_k` a list of tokens for each, best first.

        Raises:
            ValueError: If `available` is ambiguous, names an unknown arm or leaves a row none.
        """
        if type(n) is int and n == 1 and top_k is None:
            return self._pull_one(available)
        return self._pull(n, top_k, available)

    def update(
        self,
        y: Outcomes,
        sample_weight: Numbers | None = None,
        *,
        arm: Tokens[Token] | Unnamed = Unnamed.LATEST,
        period: Periods | None = None,
        slot: Slots | None = None,
        probability: Numbers | None = None,
        cost: Numbers | None = None,
    ) -> None:
        """Learn outcomes: all of them or, if the call raises or is interrupted, none.

        Args:
            y: Raw outcomes: any number for one arm, one per row for a batch, or shape (rows, k)
                for slates. A dict or Series by token is matched with the latest pull.
            sample_weight: How many times each was seen.
            arm: Their arm: one token, or a list, array or Series with one per row. By default,
                the latest `pull` or `select_for_update` of this thread or asyncio task.
            period: For a log, when the arms were shown, such as the day: one label, or one per row.
                By default, the rows are of the period of the latest choice.
            slot: Where the arms stood, counted from 0: one slot, or one per row. With `positions`,
                give it with `arm`. A cascade needs each slate's rows together, in order.
            probability: For a log that another system chose, the probability that each row's arm
                had. Rows are weighted so that it does not matter who was shown what.
            cost: What each cost, if the budget learns costs.

        Raises:
            ValueError: If an outcome is out of range, an arm unknown, or it is not clear which
                arm earned which outcome.
        """
        plain = arm is LATEST and sample_weight is period is slot is probability is cost is None
        if not (plain and learn_pulled_number(self._engine, y)):
            learn_outcomes(self._engine, 1, y, sample_weight, arm, period, slot, probability, cost)

    def update_counts(
        self,
        arm: Tokens[Token],
        successes: Numbers,
        trials: Numbers,
        *,
        period: Periods | None = None,
        slot: Slots | None = None,
        probability: Numbers | None = None,
        cost: Numbers | None = None,
    ) -> None:
        """Learn a table of counts, as if it were the rows of 0 and 1 that it sums up.

        Args:
            arm: One token, or one per row.
            successes: How many outcomes were 1, of shape (rows,).
            trials: How many outcomes there were: one number, or one per row.
            period: As for `update`.
            slot: As for `update`, but only 0 under a cascade.
            probability: As for `update`.
            cost: As for `update`: that of one trial.

        Raises:
            ValueError: If an arm is unknown, or a row has more successes than trials.
        """
        learn_counts(self._engine, 1, arm, successes, trials, period, slot, probability, cost)

    def decide(
        self, n: int = 1, *, top_k: int | None = None, available: Available[Token] | None = None
    ) -> list[Decision[Token]]:
        """Choose as `pull` does, and keep the probability of each choice.

        Args:
            n: How many independent choices to make.
            top_k: Make each choice a slate of this many arms.
            available: The arms that may be chosen, as for `pull`.

        Returns:
            A `Decision` for each row, to pass to `reward` later.

        Raises:
            ValueError: As `pull` does.
        """
        return self._decide(n, top_k, available)

    def action_probabilities(
        self, n: int = 1, *, top_k: int | None = None, available: Available[Token] | None = None
    ) -> Floats:
        """Each arm's probability of being chosen.

        Where the policy has no closed form this is an estimate, the same each time it is asked.

        Args:
            n: How many rows.
            top_k: Give the probabilities of each slot of a slate this long.
            available: The arms that may be chosen, as for `pull`.

        Returns:
            An array of shape (n, arms), or with `top_k` (n, slots, arms).

        Raises:
            ValueError: As `pull` does.
        """
        return self._probabilities(n, top_k, available)

    def summary(self, *, level: float = 0.95) -> Summary[Token]:
        """Who is winning, and how surely.

        If the arms drift together, means are at the average level of the traffic so far.

        Args:
            level: The level of the credible intervals, strictly between 0 and 1.

        Returns:
            The arms' posteriors at this moment.
        """
        with self._engine.lock:
            return self._engine.summarise(1, level)

    def fit_prior(self) -> None:
        """Refit the prior that the arms share from their evidence, all of which is kept.

        Arms added later start from it, unless they were given a different prior on purpose.
        With fewer than two arms that have data, the prior stays.

        Raises:
            TypeError: If a learner's prior cannot be fitted. No prior then changes.
        """
        with self._engine.lock, Undo() as undo:
            self._engine.model.fit_prior(undo)

    def _pull_one(self, available: Any) -> list[Token]:
        """Make one choice, by the shortcut if that applies."""
        engine = self._engine
        model = engine.model
        with model.guard.lock:
            if engine.floor or engine.account or not model.arms:
                return self._pull(1, None, available)
            arms, rng = model.candidates, engine.rng
            indices = ALL if available is None else read_available(arms, available, 1)
            arm = engine.shortcut.choose(engine.policy, model, rng, engine.even_share, indices)
            if arm is None:
                return engine.pull(Request(ONE_ROW, arms, indices)).tokens()
            model.timeline.tick(1)
        engine.credit.remember(Pull(arms, arms.single_slates[arm]))
        return [arms.tokens[arm]]
