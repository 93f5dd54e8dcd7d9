"""The simulator's slates: what their users click, and what an agent loses."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesarms.simulation import BernoulliBandit, SlateBandit, simulate
from tests.support import KINDS, make_agent

RATES, SEEN = np.array([0.1, 0.2, 0.4, 0.5]), np.array([1, 0.5, 0.2])


class InOrder:
    samples_needed = 1

    def select(self, samples, arms, rng, top_k=None):
        return [list(arms)[:top_k]] * samples.shape[1]


@pytest.mark.parametrize(
    ("positions", "clicks", "best"),
    [(SEEN, [0.1, 0.1, 0.08], 0.74), ("cascade", [0.1, 0.18, 0.288], 1 - 0.5 * 0.6 * 0.8)],
    ids=["positions", "cascade"],
)
def test_clicks_and_regret_have_their_closed_forms(positions, clicks, best):
    bandit = SlateBandit(RATES, positions, top_k=3, requests=4)
    drawn = bandit.outcomes(np.tile(RATES[:3], (40_000, 1)), np.random.default_rng(0))
    assert_allclose(drawn.mean(axis=0), clicks, atol=0.007)
    agents = {kind: make_agent(kind, range(4), InOrder()) for kind in KINDS}
    result = simulate(agents, bandit, steps=5, runs=2, delay=1)
    for kind in KINDS:
        assert_allclose(result.regret[kind][:, -1], 20 * (best - sum(clicks)))
        assert result.pulls[kind].tolist() == [[20, 20, 20, 0]] * 2


@pytest.mark.parametrize(("users", "model"), [(SEEN, SEEN), (SEEN, "learn"), ("cascade",) * 2])
def test_only_an_agent_that_allows_for_its_users_finds_the_rates(users, model):
    agents = {
        "allows": make_agent("plain", range(4), positions=model),
        "ignores": make_agent("plain", range(4)),
    }
    result = simulate(agents, SlateBandit(RATES, users, top_k=3, requests=100), 40, random_seed=0)
    errors = {name: abs(found - RATES)[0, 2:].max() for name, found in result.estimates.items()}
    assert errors["allows"] < 0.06 < 0.12 < errors["ignores"]


def test_a_single_choice_counts_by_the_first_slot_s_chance():
    agents = {"half": make_agent("plain", "A", positions=[0.5])}
    result = simulate(agents, BernoulliBandit([0.2], trials=1000), steps=10, random_seed=0)
    assert result.estimates["half"].item() == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize(
    ("positions", "top_k", "message"),
    [
        ("cascade", None, "top_k"),
        ("cascade", 5, "from 1 to 4 slots"),
        ("learn", None, "list of chances"),
        ([1, 2], None, "row 1"),
        (SEEN, 2, "positions has 3"),
    ],
)
def test_impossible_slates_are_refused(positions, top_k, message):
    with pytest.raises(ValueError, match=message):
        SlateBandit(RATES, positions, top_k=top_k)


def test_the_regret_of_a_cascade_is_against_the_slate_that_is_worth_most():
    prices = np.array([9, 1, 2, 0.5])
    slates = np.array(list(permutations(range(4), 3)))
    reached = np.cumprod(np.insert(1 - RATES[slates[:, :-1]], 0, 1, axis=1), axis=1)
    values = (reached * (RATES * prices)[slates]).sum(axis=1)
    regret = SlateBandit(RATES, "cascade", top_k=3)._regret(RATES, RATES * prices, slates)
    assert regret == pytest.approx((values.max() - values).sum())
