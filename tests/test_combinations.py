"""Every pair of agent, learner and feature gives the right answer, or is refused for a reason.

To add a feature, give it a row in `FEATURES`. If it needs a new setting or check, add that to
tests/scenario.py.
"""

from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import pytest

import bayesarms as ba
from tests import scenario as shop
from tests.scenario import Scenario

AGENTS = {
    "Agent": {"kind": ba.Agent},
    "SharedModelAgent": {"kind": ba.SharedModelAgent},
    "ContextualAgent": {"kind": ba.ContextualAgent},
}

COUNTING = {
    "BetaBernoulli": {"learner": ba.BetaBernoulli},
    "GammaPoisson": {"learner": ba.GammaPoisson},
    "ZeroInflated": {"learner": ba.ZeroInflated},
    "Dirichlet": {"learner": partial(ba.DirichletCategorical, {0: 1.0, 1: 1.0})},
}
REGRESSIONS = {
    "Normal": {"learner": partial(ba.NormalRegressor, fit_intercept=True)},
    "InverseGamma": {"learner": partial(ba.NormalInverseGammaRegressor, fit_intercept=True)},
    "GLM": {"learner": partial(ba.BayesianGLM, fit_intercept=True)},
    "AutoLearner": {"learner": ba.AutoLearner},
}
LEARNERS = COUNTING | REGRESSIONS

POSITIONS = {
    "given positions": {"top_k": 2, "seen": (1, 0.5), "positions": (1, 0.5)},
    "learned positions": {"top_k": 2, "seen": (1, 0.5), "positions": "learn"},
    "cascade": {"top_k": 2, "seen": "cascade", "positions": "cascade"},
}
FEATURES = POSITIONS | {
    "slates": {"top_k": 2, "seen": (1, 1)},
    "candidates": {"candidates": True},
    "offsets": {"offset": {"A": 0.0, "B": -0.1, "C": 0.15}},
    "floor": {"min_probability": 0.25},
    "floor by arm": {"min_probability": {"B": 0.4}},
    "reward functions": {"prices": (0.25, 1, 0.3)},
    "periods": {"levels": (0.25, 1)},
    "budget": {"costs": {"A": 0.3, "B": 0.3, "C": 1}},
    "logs": {"route": shop.by_log},
    "late rewards": {"route": shop.by_reward},
    "serving": {"route": shop.by_serving},
    "saving": {"saved": True},
    "merging": {"merged": True},
    "simulation": {"checks": (shop.check_simulation,)},
    "evaluation": {"checks": (shop.check_evaluation,)},
    "replay": {"checks": (shop.check_replay,)},
}
PARTS = AGENTS | LEARNERS | FEATURES


class Refusal(NamedTuple):
    """Any of `these` with any of `those` raises an error that matches `message`."""

    these: list
    those: list
    message: str
    when_built: bool

    def covers(self, names):
        return bool(set(names) & set(self.these) and set(names) & set(self.those))


REFUSALS = [
    # A learner that only counts has one rate for all rows, so no context or item can change it.
    Refusal(["ContextualAgent"], COUNTING, "AutoLearner", when_built=True),
    Refusal(["SharedModelAgent"], COUNTING, "features", when_built=True),
    # Candidates and offsets are features of a request, and an Agent's choice depends on none.
    Refusal(["Agent"], ["candidates", "offsets"], "candidates|offset", when_built=False),
    # A slot that is not seen scales an outcome towards 0, and a class cannot be scaled.
    Refusal(["Dirichlet"], POSITIONS, "classes", when_built=True),
]


def refusal_of(names):
    return next((each for each in REFUSALS if each.covers(names)), None)


def settings_of(names):
    """The parts' settings together, or None if two parts are alternatives, such as two learners."""
    settings, checks = {}, ()
    for name in names:
        own = dict(PARTS[name])
        checks += own.pop("checks", ())
        if any(settings.setdefault(key, value) != value for key, value in own.items()):
            return None
    return settings | {"checks": checks}


def completed(pair):
    """The pair with the first agent and learner that accept it, or else the first of all."""
    options = [
        tuple(dict.fromkeys([agent, learner, *pair]))
        for agent, learner in product(AGENTS, LEARNERS)
    ]
    options = [names for names in options if settings_of(names)]
    return min(options, key=lambda names: refusal_of(names) is not None, default=None)


CASES = list(dict.fromkeys(filter(None, map(completed, combinations(PARTS, 2)))))


@pytest.mark.parametrize("names", [c for c in CASES if not refusal_of(c)], ids=", ".join)
def test_a_pair_gives_the_right_answer(names, tmp_path):
    shop.run(Scenario(tmp_path, **settings_of(names)))


@pytest.mark.parametrize("names", [c for c in CASES if refusal_of(c)], ids=", ".join)
def test_a_pair_is_refused_with_a_clear_error(names, tmp_path):
    refusal, scenario = refusal_of(names), Scenario(tmp_path, **settings_of(names))
    with pytest.raises((TypeError, ValueError), match=refusal.message):
        scenario.build() if refusal.when_built else shop.run(scenario)


def test_every_built_in_learner_is_listed():
    listed = {type(settings["learner"]()) for settings in LEARNERS.values()}
    exported = {thing for thing in vars(ba).values() if hasattr(thing, "partial_fit")}
    assert listed == exported - {ba.Learner}
