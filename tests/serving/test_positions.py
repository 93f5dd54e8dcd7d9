"""Workers allow for slots as the agent does, and agree on what they learn of them."""

from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesarms import ArmFeatures, BayesianGLM, SharedModelAgent, ThompsonSampling
from tests.serving.helpers import WINDOW, assert_same, beta, counts

SEEN = [1, 0.5, 0.25]


def click(live, decisions, rng):
    """Send the clicks one by one, and return them."""
    clicks = rng.random((len(decisions), 3)) < 0.5 * np.array(SEEN)
    for row, slot in np.argwhere(clicks):
        live.add_reward(decisions[row].id, 1, slot=slot)
    return clicks


@pytest.mark.parametrize("positions", [SEEN, "learn", "cascade"], ids=str)
def test_workers_and_a_restart_agree_with_the_agent(start, clock, positions):
    agent, rng = beta(positions=positions), np.random.default_rng(0)
    one, other = start(agent), start(agent)
    for live in (one, other):
        decisions = live.decide(n=20, top_k=3)
        clicks, shown = click(live, decisions, rng), [t for d in decisions for t in d.tokens]
        agent.update(clicks.ravel(), arm=shown, slot=[0, 1, 2] * 20)
        clock.now += 2 * WINDOW
        live.sync()
    one.prune(timedelta(0))
    for live in (one, other, start(beta(positions=positions))):
        assert_same(live, agent)
        assert live.snapshot().positions_ == pytest.approx(agent.positions_)


def test_chances_are_learned_with_candidates(start, clock):
    def agent():
        policy = ThompsonSampling()
        return SharedModelAgent([], policy, ArmFeatures(), BayesianGLM(1.0), positions="learn")

    live, rng = start(agent()), np.random.default_rng(0)
    for step in range(2):
        items = {f"item {step} {i}": [i / 5] for i in range(5)}
        click(live, live.decide(np.ones((60, 1)), top_k=3, candidates=items), rng)
        clock.now += 2 * WINDOW
        live.sync()
    assert live.snapshot().positions_[2] < 0.6
    assert_allclose(start(agent()).snapshot().positions_, live.snapshot().positions_)


def test_a_slot_that_is_marked_as_seen_counts_in_full(start, clock):
    live = start(beta(positions=SEEN))
    (decision,) = live.decide(top_k=3)
    live.mark_seen(decision, 2)
    clock.now += 2 * WINDOW
    live.sync()
    assert [counts(live)[token] for token in decision.tokens] == [(0, 1), (0, 1), (0, 0)]


@pytest.mark.parametrize(("positions", "views"), [(SEEN, SEEN), ("cascade", [1, 1, 0])])
def test_open_decisions_count_by_their_slots(start, clock, positions, views):
    live = start(beta(positions=positions), learn_early=True)
    (decision,) = live.decide(top_k=3)
    live.add_reward(decision, 1, slot=1)
    for _ in ("while open", "once closed"):
        clock.now += 0.6 * WINDOW
        summary = live.summary()
        order = [summary.tokens.index(token) for token in decision.tokens]
        assert summary.mean.argmax() == order[1]
    assert_allclose(summary.observations[order], views)


def test_other_positions_need_a_migration_which_keeps_the_evidence(start):
    agent = beta()
    agent.update([1, 0], arm="A")
    start(agent)
    with pytest.raises(ValueError, match=r"positions=None, not 'learn'.*migrate=True"):
        start(beta(positions="learn"))
    start(beta(positions=SEEN), migrate=True)
    live = start(beta(positions=SEEN))
    assert (counts(live)["A"], live.snapshot().positions_.tolist()) == ((1, 1), SEEN)
    with pytest.raises(ValueError, match="top_k needs 4 slots"):
        live.decide(top_k=4)


def test_silence_must_be_what_an_unseen_slot_gives(start):
    with pytest.raises(ValueError, match="With positions, default_reward must be 0"):
        start(beta(positions="cascade"), default_reward=0.1)


def test_workers_agree_on_chances_that_age(start, clock):
    options = {"half_life": timedelta(seconds=10 * WINDOW), "period": timedelta(seconds=WINDOW)}
    workers, rng = (
        [start(beta(positions="learn"), **options) for _ in "ab"],
        np.random.default_rng(0),
    )
    for live in workers * 2:
        click(live, live.decide(n=10, top_k=3), rng)
        clock.now += 2 * WINDOW
        live.sync()
    first, *others = (
        live.snapshot().positions_ for live in (*workers, start(beta(positions="learn"), **options))
    )
    assert first[2] != 1
    assert_allclose(others, [first, first])


def test_an_open_slate_outlives_a_move_to_fewer_chances(start, clock):
    (slate,) = (live := start(beta(positions=SEEN))).decide(top_k=3)
    live.add_reward(slate, 1, slot=0)
    live, plain = start(beta(positions=SEEN[:2]), migrate=True), beta(positions=SEEN[:2])
    clock.now += WINDOW
    plain.update([1, 0, 0], arm=list(slate.tokens), slot=[0, 1, 1])
    assert_same(live, plain)


@pytest.mark.parametrize("slot", [None, 1])
def test_a_log_teaches_another_agent_which_slots_were_seen(start, clock, slot):
    live, plain = start(beta(positions=SEEN)), beta(positions=SEEN)
    reported, _ = live.decide(n=2, top_k=3)
    live.mark_seen(reported, 2)
    clock.now += WINDOW
    log = live.log(slot=slot)
    plain.update(log.reward[:4], arm=log.arm[:4], slot=log.slot[:4])
    views = 2 + sum(SEEN[:2]) if slot is None else 1 + SEEN[1]
    assert sum(plain.summary().observations) == pytest.approx(views)


def test_a_click_in_a_cascade_says_that_the_slots_above_got_none(start, clock):
    live = start(beta(positions="cascade"), default_reward=None)
    (slate,) = live.decide(top_k=3)
    live.add_reward(slate, 1, slot=1)
    clock.now += WINDOW
    assert live.log(slot=None).reward.tolist() == [0, 1] and not live.status().failed
    assert [counts(live)[token] for token in slate.tokens] == [(0, 1), (1, 0), (0, 0)]
