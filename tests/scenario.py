"""One small shop with known click rates, which any combination of features can be run against.

A `Scenario` holds the settings. `run` builds its agent, teaches it, and checks its answers against
the truth. tests/test_combinations.py lists the settings to try. Only the public API is used.
"""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms.evaluation import evaluate, replay
from bayesarms.serving import DurableAgent
from bayesarms.simulation import BernoulliBandit, SlateBandit, simulate
from tests.support import assert_shares

TOKENS = ["A", "B", "C"]
RATES = np.array([[0.2, 0.5, 0.8], [0.8, 0.5, 0.2]])
"""Each item's click rate, for the two segments of visitors. An `Agent` meets only the first."""

CONTEXTS = np.array([[1.0], [-1.0]])
ITEMS = {token: {f"is_{other}": float(other == token) for other in TOKENS} for token in TOKENS}
VISITS = 120
"""How many visitors of each segment come in a day."""

DAY = timedelta(days=1)
TOLERANCE = 0.08


@dataclass
class Scenario:
    folder: Path
    kind: type
    learner: Callable
    featurizer: Callable = ba.ArmFeatures
    prices: tuple = (1, 1, 1)
    min_probability: float | dict = 0.0
    positions: tuple | str | None = None
    """What the agent is told of the slots."""
    seen: tuple | str = (1,)
    """The truth: each slot's chance of being seen, or "cascade"."""
    top_k: int | None = None
    candidates: bool = False
    offset: dict | None = None
    levels: tuple = (1, 1)
    """Each day's factor on all the rates. If they differ, the days are passed as periods."""
    route: Callable | None = None
    """How the agent chooses and learns. By default, through `pull` and `update`."""
    costs: dict | None = None
    saved: bool = False
    merged: bool = False
    checks: tuple = ()
    """Further functions of the scenario and the taught agent."""
    logs: list = field(default_factory=list)
    """What `DurableAgent.log` gave, if the route has one."""

    def build(self, policy=None):
        policy = policy or ba.EpsilonGreedy(0.6, samples=30)
        options = {"min_probability": self.min_probability, "positions": self.positions}
        options["budget"] = self.budget
        classes = self.learner().outcome_classes
        functions = [
            partial(worth_of, price, bool(classes)) if classes or price != 1 else None
            for price in self.prices
        ]
        if self.kind is not ba.SharedModelAgent:
            arms = [ba.Arm(t, f, self.learner()) for t, f in zip(TOKENS, functions, strict=True)]
            return self.kind(arms, policy, 0, **options)
        needs_arms = any(functions) or isinstance(self.min_probability, dict)
        arms = list(map(ba.Arm, TOKENS, functions)) if needs_arms or not self.candidates else []
        featurizer = self.featurizer(ITEMS) if arms and self.candidates else self.featurizer()
        return self.kind(arms, policy, featurizer, self.learner(), 0, **options)

    @property
    def budget(self):
        """Enough for the random choices, but not for the dearest item all the time."""
        return self.costs and ba.Budget(average=0.62 * (self.top_k or 1), cost=self.costs)

    @property
    def segments(self):
        return np.arange(1 if self.kind is ba.Agent else 2)

    @property
    def rates(self):
        """The true rates on the average day, of shape (segments, items)."""
        return RATES[self.segments] * np.mean(self.levels)

    @property
    def offer(self):
        """The arguments that say what may be chosen."""
        items = ITEMS if self.kind is ba.SharedModelAgent else TOKENS
        options = {"candidates": items if self.candidates else None, "offset": self.offset}
        return {name: value for name, value in options.items() if value}

    def contexts(self, segments):
        """The argument X, for the agents that take one."""
        return {} if self.kind is ba.Agent else {"X": CONTEXTS[segments]}

    def request(self, segments):
        """The arguments of a choice for these visitors."""
        rows = self.contexts(segments) or {"n": len(segments)}
        return rows | self.offer | {"top_k": self.top_k}

    def period(self, day):
        return {"period": day} if len(set(self.levels)) > 1 else {}

    def log_rows(self, segments, slates):
        """The columns that describe these slates in a log, with a row for each slot."""
        visits, slots = np.shape(slates)
        slot = {"slot": np.tile(range(slots), visits)} if self.top_k else {}
        return self.contexts(segments.repeat(slots)) | {"arm": np.ravel(slates).tolist()} | slot


def worth_of(price, classes, outcome):
    return price * (outcome[..., 1] if classes else outcome)


class Visitors:
    """Clicks with no luck in them, so that short runs give exact answers.

    Each item in each slot is clicked whenever its expected number of clicks passes a whole number.
    """

    def __init__(self, scenario):
        self.scenario, self.owed = scenario, Counter()

    def clicks(self, day, segments, slates):
        """1 or 0 for each slot of each slate."""
        seen, result = self.scenario.seen, np.zeros(np.shape(slates), int)
        for row, (segment, slate) in enumerate(zip(segments, slates, strict=True)):
            for slot, token in enumerate(slate):
                rate = RATES[segment, TOKENS.index(token)] * self.scenario.levels[day]
                cell = segment, slot, token
                self.owed[cell] += rate if seen == "cascade" else rate * seen[slot]
                if self.owed[cell] >= 0.5:
                    self.owed[cell] -= 1
                    result[row, slot] = 1
                    if seen == "cascade":
                        break
        return result

    def days(self):
        """Each day's number, and the segments of its visitors."""
        segments = np.tile(self.scenario.segments, VISITS)
        return [(day, segments) for day in range(len(self.scenario.levels))]


# Routes: each lets an agent serve all the visitors, and returns the agent that has learned.


def by_update(scenario, agent, visitors):
    for day, segments in visitors.days():
        pulled = agent.pull(**scenario.request(segments))
        y = visitors.clicks(day, segments, np.reshape(pulled, (len(segments), -1)))
        y = y if scenario.top_k else y[:, 0]
        agent.update(y=y, **scenario.contexts(segments), **scenario.period(day))
    return agent


def by_log(scenario, agent, visitors):
    for day, segments in visitors.days():
        slates = np.reshape(agent.pull(**scenario.request(segments)), (len(segments), -1))
        y, rows = visitors.clicks(day, segments, slates), scenario.log_rows(segments, slates)
        agent.update(y=y.ravel(), **rows, **scenario.offer, **scenario.period(day))
    return agent


def by_reward(scenario, agent, visitors):
    for day, segments in visitors.days():
        decisions = agent.decide(**scenario.request(segments))
        clicks = visitors.clicks(day, segments, [decision.tokens for decision in decisions])
        for decision, y in zip(decisions, clicks, strict=True):
            agent.reward(decision, y, **scenario.period(day))
    return agent


def by_serving(scenario, agent, visitors):
    """Only clicks are reported. The other decisions are learned when their windows close."""
    now, url = [0.0], f"sqlite:///{scenario.folder}/{len(scenario.logs)}.db"
    options = {"period": DAY if scenario.period(0) else None, "log_candidates": True}
    with DurableAgent(agent, url, clock=lambda: now[0], **options) as live:
        for day, segments in visitors.days():
            decisions = live.decide(**scenario.request(segments))
            clicks = visitors.clicks(day, segments, [decision.tokens for decision in decisions])
            for decision, y in zip(decisions, clicks, strict=True):
                if y.any():
                    live.reward(decision.id, y)
            now[0] += DAY.total_seconds()
            live.sync()
    with DurableAgent(agent, url, clock=lambda: now[0], **options) as restarted:
        scenario.logs.append(restarted.log(slot=None))
        snapshot = restarted.snapshot()
    snapshot.rng = 0
    return snapshot


def run(scenario):
    """Teach an agent by the scenario's route, and check all that it then says."""
    route, agent = scenario.route or by_update, scenario.build()
    if scenario.saved:
        agent = reloaded(scenario, agent)
    worker = agent.fresh() if scenario.merged else None
    agent = route(scenario, agent, Visitors(scenario))
    if worker:
        worker = route(scenario, worker, Visitors(scenario))
        counts = beliefs(scenario, agent, "counts") + beliefs(scenario, worker, "counts")
        agent.merge(worker)
        assert_allclose(beliefs(scenario, agent, "counts"), counts)
    if scenario.saved:
        before, agent = agent, reloaded(scenario, agent)
        for name in ("means", "deviations", "counts"):
            assert_allclose(beliefs(scenario, agent, name), beliefs(scenario, before, name), 1e-6)
    for check in (check_estimates, check_choices, *scenario.checks):
        check(scenario, agent)


def reloaded(scenario, agent):
    agent.save(scenario.folder / "agent")
    has_code = any(arm.reward_function for arm in agent.arms)
    return ba.load(scenario.folder / "agent", like=scenario.build() if has_code else None)


def beliefs(scenario, agent, name):
    """An attribute of the `ArmView` that a policy gets, of shape (segments, items)."""
    found = []

    class Spy:
        samples_needed = 0

        def select(self, samples, arms, rng, top_k=None):
            found.append(getattr(arms, name)[:, 0])
            return [arms[0]]

    agent = deepcopy(agent)
    agent.budget = None
    agent.policy, agent.min_probability, agent.rng = Spy(), 0, 0
    for segment in scenario.segments:
        agent.pull(**scenario.request([segment]) | {"top_k": None})
    return np.array(found)


def slot_probabilities(scenario, agent):
    """Of shape (segments, slots, items)."""
    table = agent.action_probabilities(**scenario.request(scenario.segments))
    return table.reshape(len(table), -1, len(TOKENS))


# Checks: each compares what a taught agent says or does with the truth.


def check_estimates(scenario, agent):
    estimates = beliefs(scenario, agent, "means") / scenario.prices
    assert_allclose(estimates, scenario.rates, atol=TOLERANCE)


def check_choices(scenario, agent):
    """Every item gets its floor, the best gets most of the rest, and pulls follow suit."""
    floors, first = scenario.min_probability, slot_probabilities(scenario, agent)[:, 0]
    floors = [floors.get(token, 0) for token in TOKENS] if isinstance(floors, dict) else floors
    assert (first >= np.array(floors) - 0.01).all()  # some probabilities are estimates
    if budget := scenario.budget:
        assert 0 < agent.budget_.spent < 1.1 * budget.average * agent.budget_.decisions
        return
    best = (scenario.rates * scenario.prices).argmax(axis=1)
    assert (first - floors).argmax(axis=1).tolist() == best.tolist()
    pulled = agent.pull(**scenario.request([0] * 300))
    assert_shares(np.reshape(pulled, (300, -1))[:, 0].tolist(), TOKENS, first[0])


def check_simulation(scenario, agent):
    """The regret is that of the agent's choices, and it goes on learning the right rates."""
    rates, agent = scenario.rates[0], deepcopy(agent)
    worth, by_token = rates * scenario.prices, dict(zip(TOKENS, rates, strict=True))
    agent.budget = None
    agent.policy, agent.min_probability = ba.EpsilonGreedy(1.0, samples=1), 0
    if scenario.top_k:
        bandit, steps = SlateBandit(by_token, scenario.seen, top_k=scenario.top_k, requests=200), 5
        slates = map(list, permutations(range(3), scenario.top_k))
        values = [worth[slate] @ chances_seen(scenario, rates[slate]) for slate in slates]
    else:
        bandit, steps, values = BernoulliBandit(by_token, trials=40), 25, worth
    result = simulate({"agent": agent}, bandit, steps, random_seed=0, **scenario.offer)
    regret, pulls = result.regret["agent"][0, -1] / 1000, result.pulls["agent"][0]
    if scenario.top_k:
        assert_allclose(regret, max(values) - np.mean(values), rtol=0.15)
    else:
        assert_allclose(regret, (max(values) - values) @ pulls / steps)
    assert_allclose(result.truth["agent"][0], worth)
    assert_allclose(result.estimates["agent"][0] / scenario.prices, rates, atol=TOLERANCE)


def check_evaluation(scenario, agent):
    probabilities = slot_probabilities(scenario, agent)
    truth = np.einsum("gsi,gi->s", probabilities, scenario.rates) / len(probabilities)
    result = evaluate(agent, **even_log(scenario))
    for slot, found in by_slot(scenario, result):
        expected = truth[slot] * chances_seen(scenario)[slot]
        assert_allclose([found.ipw.value, found.snipw.value, found.dr.value], expected, atol=0.03)
    for log in scenario.logs:
        for slot, found in by_slot(scenario, evaluate(agent, **log, level=0.9999)):
            assert found.dr.lower < truth[slot] * chances_seen(scenario)[slot] < found.dr.upper


def check_replay(scenario, agent):
    """An agent that starts with no evidence soon earns about what a taught one does."""
    agent, log = deepcopy(agent), even_log(scenario)
    agent.policy = ba.EpsilonGreedy(0.2, samples=30)
    taught = (slot_probabilities(scenario, agent)[:, 0] * scenario.rates).sum(axis=1).mean()
    days = np.arange(len(log["arm"])) * len(scenario.levels) // len(log["arm"])
    batch = len(days) // 8
    result = replay(agent.fresh(), **log, **scenario.period(days), batch=batch, runs=1)
    (_, first), *_ = by_slot(scenario, result)
    if scenario.budget:  # the taught one's next choice depends on its debt
        assert scenario.rates.mean() < first.dr.value < scenario.rates.max() - 0.1
        return
    assert abs(first.dr.value - taught) < max(0.6 * abs(taught - scenario.rates.mean()), 0.04)


def even_log(scenario):
    """A log in which each segment gets each slate equally often."""
    orders = np.tile(list(permutations(TOKENS)), (VISITS // 2, 1))[:, : scenario.top_k or 1]
    slates, visitors = orders.repeat(len(scenario.segments), axis=0), Visitors(scenario)
    segments, days = np.resize(scenario.segments, len(slates)), range(len(scenario.levels))
    reward = np.ravel([visitors.clicks(day, segments, slates) for day in days])
    rows = scenario.log_rows(np.tile(segments, len(days)), np.tile(slates, (len(days), 1)))
    return rows | scenario.offer | {"reward": reward, "probability": 1 / 3}


def chances_seen(scenario, rates=(0, 0)):
    """Each slot's chance of being seen, in a slate of items with these rates."""
    if scenario.seen != "cascade":
        return scenario.seen
    return np.cumprod([1, *(1 - np.array(rates[:-1]))])


def by_slot(scenario, result):
    """Each slot's evaluation, but of a cascade only the first."""
    return (list(result.slots.items()) or [(0, result)])[
        : 1 if scenario.seen == "cascade" else None
    ]
