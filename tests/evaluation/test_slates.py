"""Slates, slot by slot and in total, against each slot alone and against simulated truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bayesarms import EpsilonGreedy
from bayesarms.evaluation import evaluate
from bayesarms.serving import DurableAgent
from tests.evaluation.test_evaluation import covers, figures, width
from tests.support import KINDS, make_agent, teach

RATES, SEEN = np.array([0.2, 0.4, 0.6, 0.8]), np.array([1, 0.7, 0.5])
EVEN, RANKED = np.full(4, 0.25), np.eye(4)[None, [3, 2, 1]]


def slates(requests=1000, seed=0, keen=1.0):
    """Random slates of three. Only the share `keen` of the visitors ever click."""
    rng = np.random.default_rng(seed)
    arm = rng.random((requests, 4)).argsort(axis=1)[:, :3]
    reward = (rng.random(arm.shape) < RATES[arm] * SEEN) & (rng.random((requests, 1)) < keen)
    slot = np.tile(np.arange(3), requests)
    return {"arm": arm.ravel(), "reward": reward.ravel(), "probability": 0.25, "slot": slot}


def rows_of(log, rows):
    return {name: column[rows] if np.ndim(column) else column for name, column in log.items()}


def test_each_slot_is_evaluated_as_if_alone_and_the_total_is_their_sum():
    log = slates()
    result = evaluate(RANKED, **log)
    for slot, own in result.slots.items():
        alone = evaluate(RANKED[0, slot], **rows_of(log, log["slot"] == slot) | {"slot": None})
        np.testing.assert_allclose(figures(own), figures(alone))
    total = sum(figures(own)[:, 0] for own in result.slots.values())
    np.testing.assert_allclose(figures(result)[:, 0], total)
    assert result.reliable
    assert all(name in str(result) for name in ("dr, total", "dr, slot 2"))


def test_the_totals_interval_is_that_of_a_sum_for_each_slate():
    log = slates(20_000, keen=0.3)
    sums = log["reward"].reshape(-1, 3).sum(axis=1)
    found = width(evaluate(EVEN, **log).ipw) / (2 * stats.norm.ppf(0.975))
    assert found == pytest.approx(stats.sem(sums), rel=0.01)
    assert found > 1.2 * np.linalg.norm(stats.sem(log["reward"].reshape(-1, 3)))  # if independent


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_total_covers_the_truth_though_a_slates_clicks_go_together(shuffled):
    order = np.random.default_rng(0).permutation(900) if shuffled else slice(None)
    logs = (rows_of(slates(300, seed, keen=0.3), order) for seed in range(150))
    hits = [covers(evaluate(EVEN, **log), 0.3 * RATES.mean() * SEEN.sum()) for log in logs]
    assert np.mean(hits, axis=0).min() >= 0.93


def test_a_slot_that_a_slate_lacks_earns_nothing():
    log = slates(4000)
    kept = np.flatnonzero((log["slot"] == 0) | (np.arange(12_000) < 3000))
    result = evaluate(EVEN, **rows_of(log, kept))
    assert result.ipw.value == pytest.approx(log["reward"][kept].sum() / 4000)
    assert result.reliable
    assert "Sort the log" in str(evaluate(EVEN, **rows_of(log, kept[::-1])))
    assert "leaves out 1 of 4 slots" in str(evaluate(EVEN, **log, top_k=4))


@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_fills_each_slot_as_its_slates_do(kind):
    agent = teach(make_agent(kind, range(4), EpsilonGreedy(0.0)), RATES)
    log = slates() | {"X": np.ones((3000, 1))}
    result = evaluate(agent, **log, top_k=3, level=0.999)
    assert result == evaluate(RANKED, **log, level=0.999)
    assert result == evaluate(RANKED.repeat(3000, axis=0), **log, level=0.999)
    assert result == evaluate(RANKED[0, log["slot"]], **log, level=0.999)
    assert covers(result, RATES[:0:-1] @ SEEN).all()


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.Series, pl.Series, np.float32])
def test_every_form_of_slot_gives_one_answer(form):
    log = slates(100)
    assert evaluate(RANKED, **log | {"slot": form(log["slot"])}) == evaluate(RANKED, **log)


def test_a_slot_with_no_support_spoils_the_total_and_is_named():
    log = slates()
    log["arm"][(log["slot"] == 2) & (log["arm"] == 1)] = 0
    result = evaluate(RANKED, **log)
    assert [own.reliable for own in result.slots.values()] == [True, True, False]
    assert result.reasons[0].startswith("Slot 2: The target gives 100.0%")
    assert covers(result, RATES[:0:-1] @ SEEN).all()


def test_visitors_who_stop_at_their_first_click_are_noticed():
    log = slates()
    liked = log["reward"].reshape(-1, 3)
    log["reward"] = (liked & (liked.cumsum(axis=1) == 1)).ravel()
    result = evaluate(EVEN, **log)
    assert [own.reliable for own in result.slots.values()] == [True, False, False]
    assert "No slate has two clicks" in str(result)
    log["reward"] &= np.arange(3000) % 8 == 0  # so few clicks that none need meet
    assert "two clicks" not in str(evaluate(EVEN, **log))


@pytest.mark.parametrize("height", [1, 3000])
def test_the_first_slots_probabilities_do_not_pass_for_a_slates(height):
    log = slates()
    assert "several slots" in str(result := evaluate(RANKED[[0] * height, 0], **log))
    assert result.slots[0].reliable
    assert evaluate(RANKED[[0] * height], **log).reliable
    assert evaluate(RANKED[0, log["slot"]], **log).reliable
    assert evaluate(np.tile(EVEN, (height, 1)), **log).reliable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slot": [1, 2, 3], "top_k": 3}, "counts from 0, below top_k=3, but row 2 is 3"),
        ({"slot": [1, 2, 3]}, "subtract 1"),
        *(({"slot": [0, 1, s]}, "slot must be.*row 2") for s in (-1, 0.5, None, "top", np.inf)),
        ({"slot": [0, 1]}, "slot has 2 rows"),
        ({"slot": None, "top_k": 3}, "top_k needs slot"),
        ({"top_k": 0}, "top_k"),
        ({"target": RANKED[:, :2]}, "slot 2, but the target fills only 2"),
        ({"target": make_agent("plain", range(2))}, "slot 2, but the target fills only 2"),
        ({"target": RANKED * [[1], [1], [2]] / 2}, "sums to 0.5"),
        ({"slot": pd.Series([2, 1, 0], [2, 1, 0]), "reward": pd.Series([1, 0, 1])}, "orders"),
    ],
)
def test_bad_slots_are_named(change, message):
    good = {"target": EVEN, "arm": [0, 1, 2], "reward": [1, 0, 1], "slot": [0, 1, 2]}
    with pytest.raises(ValueError, match=message):
        evaluate(**good | change, probability=0.25)


def test_a_live_log_says_which_slot_it_holds(tmp_path):
    target = teach(make_agent("plain", range(4), EpsilonGreedy(0.0)), RATES)
    logger = make_agent("plain", range(4), EpsilonGreedy(1.0))
    with DurableAgent(logger, f"sqlite:///{tmp_path}/log.db", reward_window=None) as live:
        live.reward(live.decide()[0], 1)
        assert (
            list(live.log()) == list(live.log(slot=None)) == ["arm", "reward", "probability", "X"]
        )
        for decision in live.decide(400, top_k=3):
            live.reward(decision, RATES[list(decision.tokens)] * SEEN)
        second, whole = live.log(slot=1), live.log(slot=None)
    assert (second["slot"], second["top_k"], len(second), "offset" in second) == (1, 3, 6, False)
    assert evaluate(target, **second).snipw.value == pytest.approx(RATES[2] * SEEN[1])
    assert evaluate(target, **whole).snipw.value == pytest.approx(RATES[:0:-1] @ SEEN, abs=0.01)


def test_a_target_with_positions_warns_of_a_log_with_no_slots():
    with pytest.warns(UserWarning, match="no slot="):
        target = make_agent("plain", range(2), positions=[1, 0.5])
        evaluate(target, arm=[0, 1], reward=[1, 0], probability=0.5)
