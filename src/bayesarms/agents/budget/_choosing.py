"""Choose under a budget: the policy sees each reward less the price of its cost."""

from functools import partial
from typing import Any

import numpy as np

from bayesarms.agents._choosing import Chooser, View
from bayesarms.agents._floors import Floors
from bayesarms.agents._shortcut import Shortcut
from bayesarms.agents.budget._account import Account, cannot_pay
from bayesarms.agents.budget._budget import BudgetSpent, by_token
from bayesarms.agents.budget._price import (
    NOT_OFFERED,
    REQUESTS,
    Price,
    find_price,
    spend_at,
    thriftiest_price,
    with_rows,
)
from bayesarms.core import CHOOSING, CandidateSet, Contexts, Request, declared_method, group_rows
from bayesarms.core.types import ALL, Bools, Floats, Ints
from bayesarms.models import CandidateView, Model

TRIALS = 10
"""On how many rows a policy is tried at each price."""

PRICE_LASTS = 50
"""The price is found again after at most this many decisions."""

SURE_OF_COSTS = 200
"""After this many decisions, costs that are learned may show that a floor cannot be paid for."""


class BudgetChooser(Chooser):
    """Mixes a plain chooser at each side of the price. It changes nothing until `charge`."""

    def __init__(
        self, plain: Chooser, account: Account, model: Model, shortcut: Shortcut | None = None
    ) -> None:
        vars(self).update(vars(plain))
        self.plain, self.account, self.model, self.recent = plain, account, model, account.recent
        self.price, since = account.price, account.decisions - account.priced_at
        lasts = min(account.decisions / 20, PRICE_LASTS)
        self.repriced = self.rows > 0 and since + self.rows > lasts
        single = self.rows == 1 and not (model.contextual or self.top_k or self.floor)
        self.shortcut = shortcut if single else None
        self.slots, self.costs = self.slate_length(), self._expected_costs()
        self.fixed, self.rates, budget = self.costs, None, account.budget
        if budget.cost_per_outcome is not None:  # that cost goes with each draw of the outcome
            self.rates = by_token(budget.cost_per_outcome, self.candidates.tokens)
            self.fixed = self._by_list(lambda _, __, own: by_token(budget.cost, own.tokens)[None])
        self.barred: Any = 0.0
        self.concentrates = getattr(self.policy, "concentrates", False)
        if self.repriced or (self.rows and not self.request.contexts.constant and since % 8 == 0):
            self._observe()
        if self.repriced:
            self.price = self._find_price()
        # This comes last, since a price fitted to restricted choices would be too low.
        self.allowed = self._affordable()
        if self.allowed is not None:
            self._restrict(self.allowed)

    def choose(self) -> Ints:
        low, high = self.price.sides
        if self.rows == 1:
            return self._choose_one(low if self.rng.random() < self.price.low_chance else high)
        slates = np.full((self.rows, self.slots), -1)
        is_high = self.rng.random(self.rows) >= self.price.low_chance
        for side, rows in group_rows(is_high.astype(int)):
            chosen = self._at(high if side else low, rows).choose()
            slates[rows, : chosen.shape[1]] = chosen
        return slates

    def decide(self) -> tuple[Ints, Floats]:
        if len(sides := self._sides()) == 1:
            return sides[0][1].decide()
        (chance, _), (first, second) = sides[0], (side.decide_with_table() for _, side in sides)
        slates = np.where(self.rng.random((self.rows, 1)) < chance, first[0], second[0])
        rows, slots = np.arange(self.rows)[:, None], np.arange(slates.shape[1])
        table = chance * first[1] + (1 - chance) * second[1]
        positions = self.candidates.positions(rows, slates).clip(0)
        return slates, table[rows, slots, positions] * (slates >= 0)

    def probabilities(self, runs: int | None = None) -> Floats:
        return np.asarray(sum(chance * side.probabilities(runs) for chance, side in self._sides()))

    def probabilities_of(self, arms: Ints) -> Floats:
        rows = np.arange(self.rows)
        return np.asarray(self.probabilities(1000)[rows, 0, self.candidates.positions(rows, arms)])

    def charge(self, slates: Ints) -> None:
        """Enter these choices in the account."""
        if not self.rows:
            return
        account, known = self.account, self.account.budget.cost
        account.recent, account.price = self.recent, self.price
        account.priced_at = account.decisions if self.repriced else account.priced_at
        if self.shortcut:
            arms, expected = slates[0], self.costs.item(slates.item())
        else:
            rows, slots = np.nonzero(slates >= 0)
            arms = slates[rows, slots]
            positions = self.candidates.positions(rows, arms)
            expected = float(self.costs[rows % len(self.costs), positions].sum())
        at_once = 0.0 if known is None else expected
        if known is not None and self.rates is not None:  # the outcomes' part comes later
            at_once = float(by_token(known, self.candidates.tokens)[arms].sum())
        if self.allowed is None:
            account.correct_bias(self.rows, expected)
        account.charge(self.rows, len(arms), at_once, expected)
        if account.served is not None:
            account.served = [*account.served, self.request]

    def _choose_one(self, price: float) -> Ints:
        if self.shortcut and self.rates is None:
            options = self.price.even_share, self.request.available, price * self.fixed.T
            arm = self.shortcut.choose(self.policy, self.model, self.rng, *options)
            if arm is not None:
                return np.array([[arm]])
        return self._at(price).choose()

    def _at(self, price: float, rows: Ints | None = None) -> Chooser:
        """A plain chooser at this price, for some rows or all."""
        request, floor = self._priced(price, rows), self.plain.floor
        return Chooser(self.policy, self.model, floor, self.rng, request, self.price.even_share)

    def _priced(self, price: float, rows: Ints | None) -> Request:
        """The request, or some rows of it, with this price on its candidates' costs."""
        rates = None if self.rates is None else price * self.rates
        charges = price * self.fixed + self.barred
        candidates = self.candidates.replace(charges=charges, outcome_charges=rates)
        request = self.request._replace(candidates=candidates)
        return request if rows is None else request.take(rows)

    def _sides(self) -> list[tuple[float, Chooser]]:
        chances = self.price.low_chance, 1 - self.price.low_chance
        sides = zip(chances, self.price.sides, strict=True)
        return [(chance, self._at(price)) for chance, price in sides if chance]

    def _by_list(self, function: Any) -> Floats:
        """`function(rows, contexts, candidates)` of each list, in shape (rows or 1, longest)."""
        contexts = self.request.contexts
        if self.candidates.spans is None:
            return np.asarray(function(ALL, contexts, self.candidates))
        result = np.zeros((self.rows, self.candidates.longest))
        for rows, offered in self.candidates.lists():
            result[rows, : len(offered)] = function(rows, contexts.take(np.asarray(rows)), offered)
        return result

    def _expected_costs(self) -> Floats:
        if not self.rows:
            return np.zeros((1, self.candidates.longest))
        learned, recent = self.account.costs, self.recent
        # Between prices, single pulls reuse the learned costs that the price was fitted to.
        if self.shortcut and learned and not self.repriced:
            same = learned.candidates.tokens == self.candidates.tokens
            if same and recent.shape[2] == len(self.candidates) and recent[0, -1, -1] > NOT_OFFERED:
                return recent[2, -1:]
        return self._by_list(lambda _, *request: self.account.expected(self.model, *request))

    def _affordable(self) -> Bools | None:
        affordable = partial(self.account.affordable, slots=self.slots, floored=bool(self.floor))
        if self.candidates.spans is None:
            return affordable(self.costs, self.candidates.tokens)

        def allowed(rows: Ints, _: Contexts, offered: CandidateSet) -> Any:
            flags = affordable(self.costs[rows, : len(offered)], offered.tokens)
            return 1.0 if flags is None else flags

        return self._by_list(allowed) > 0

    def _restrict(self, allowed: Bools) -> None:
        """Leave out what cannot be afforded, unless under an `average` a row has nothing else."""
        offered = self._offered()
        left = offered & allowed
        if np.count_nonzero(served := left.any(axis=1, keepdims=True)) < len(left):
            if (total := self.account.budget.total) is not None:
                message = f"The total of {total:g} is used up, and no free arm is available"
                raise BudgetSpent(message)
            left = np.where(served, left, offered)
        if self.candidates.spans is not None:  # such a request has no mask, so they rank last
            self.barred = 1e100 * (offered & ~left)
            if self.barred.any():
                self.plain.floor, self.price = 0.0, self.price._replace(even_share=0.0)
            return
        available = left[0].nonzero()[0] if len(left) == 1 or (left == left[0]).all() else left
        self.request = self.request._replace(available=available)

    def _offered(self) -> Bools:
        """Which candidates each row may have, of shape (rows or 1, longest)."""
        available, columns = self.request.available, np.arange(self.candidates.longest)
        if self.candidates.spans is not None:
            return np.asarray(columns < np.diff(self.candidates.spans))
        if not isinstance(available, slice) and available.ndim == 2:
            return np.asarray(available)
        offered = np.zeros((1, len(columns)), bool)
        offered[0, available] = True
        return offered

    def _observe(self) -> None:
        """Add some of the request's rows to the recent ones, with a draw of their rewards."""
        rows = np.arange(0, self.rows, -(-self.rows // REQUESTS))
        room = REQUESTS - self.recent.shape[1]
        times = max((REQUESTS if self.request.contexts.constant else room // 8) // len(rows), 1)
        values = self._draw(rows, times, self.candidates)
        costs, drawn_costs = (
            each[rows % len(each)].repeat(times, axis=0) for each in (self.costs, self.fixed)
        )
        if self.rates is not None:
            charged = self.candidates.replace(outcome_charges=self.rates)
            drawn_costs += values - self._draw(rows, times, charged)
        offered = self._offered()
        values[~offered[rows % len(offered)].repeat(times, axis=0)] = NOT_OFFERED
        self.recent = with_rows(self.recent, np.array([values, drawn_costs, costs]))

    def _draw(self, rows: Ints, times: int, candidates: CandidateSet) -> Floats:
        """Rewards as the policy might see them: (rows x times, longest)."""
        contexts, rng = self.request.contexts, self._side_stream()
        values = np.zeros((len(rows), times, candidates.longest))
        for own, offered in candidates.at_rows(rows).lists():
            view: View = CandidateView(self.model, contexts.take(rows[own]), offered, ALL, rng)
            sample: Floats = view.draw(times)
            if self.concentrates:  # it follows the means more closely than a draw does
                sample = (sample + view.means[:, :, None]) / 2
            values[own, :, : len(offered)] = sample.transpose(1, 2, 0)
        return values.reshape(len(rows) * times, -1)

    def _side_stream(self) -> np.random.Generator:
        """Draws for finding a price, which are the same until a decision is made."""
        return np.random.default_rng(round(self.account.decisions))

    def _find_price(self) -> Price:
        account, recent = self.account, self.recent
        target = account.target(self.rows) - account.bias
        most = thriftiest_price(recent, self.slots)
        cheapest = spend_at(recent, most, self.slots)
        at_random = self.slots * float(recent[2].mean(where=recent[0] > NOT_OFFERED))
        share, spend = self._required(at_random)
        least = spend + (1 - share) * cheapest
        if share and (account.decisions >= SURE_OF_COSTS or not account.settles):
            rest = spend_at(recent[[0, 2, 2]], 1e9 * most, self.slots)  # by expected costs alone
            if (needed := spend + (1 - share) * rest) > account.planned * (1 + 1e-9) >= rest:
                raise cannot_pay(needed, account.planned)
        # The even share gets no more than that share of the spend beyond the cheapest choices.
        even = self.even_share * min(max(target - least, 0) / max(at_random - cheapest, 1e-300), 1)
        free = (target - spend - even * at_random) / max(1 - share - even, 1e-9)
        # With no context, a policy that concentrates gives a whole batch to one arm, and switches
        # at a price that only it can tell. So a batch is worth trying it for.
        alike = self.request.available is ALL and not self.model.contextual
        tried = self.concentrates and alike and self.rows >= TRIALS and not share
        spend_of = self._try_policy if tried else partial(spend_at, recent, slots=self.slots)
        return Price(*find_price(spend_of, max(free, cheapest * (1 + 1e-9)), most), even)

    def _try_policy(self, price: float) -> float:
        """The mean cost of a row if the policy alone chooses at this price."""
        request = self._priced(price, np.arange(TRIALS))
        slates = Chooser(self.policy, self.model, 0.0, self._side_stream(), request, 0.0).choose()
        return float(self.costs[0, slates].sum()) / TRIALS

    def _required(self, at_random: float) -> tuple[float, float]:
        """The share of the rows that floors and the policy serve at random, and its cost a row."""
        exploration = declared_method(self.policy, "exploration", *CHOOSING)
        if not (self.plain.floor or exploration):
            return 0.0, 0.0
        first = self._at(0.0).first_view()
        floors = Floors(first, self.policy, self.plain.floor, 0.0, False)
        share = float(floors.share.mean())
        own = (1 - share) * (exploration(first) if exploration else 0)
        costs = self.costs[0, first.indices(np.arange(len(first))[None])[0]]
        others = share * at_random * (1 - 1 / self.slots)
        return share + own, float(floors.first[:, 0] @ costs) + others + own * at_random
