"""A saved agent's periods are still known by their labels."""

from datetime import date
from pathlib import Path

import pytest

from bayesarms import Agent, Arm, TopTwoThompson, ZeroInflated, load

LABELS = ["Monday", date(2026, 3, 3), 7, ("week", 10), None]


def teach(agent, arm):
    for day, label in enumerate(LABELS, 1):
        agent.update([0, 10 * day], [1000, 20 * day], arm=arm, period=label)
    return agent


def original():
    arms = [Arm(token, learner=ZeroInflated()) for token in "AB"]
    return teach(Agent(arms, TopTwoThompson(0.4), min_probability={"A": 0.4}), "A")


def test_later_outcomes_join_the_saved_periods():
    agent = load(Path(__file__).parent / "periods-1.bayesarms")
    assert (agent.policy, agent.min_probability) == (TopTwoThompson(0.4), {"A": 0.4})
    found, expected = teach(agent, "B").summary(), teach(original(), "B").summary()
    assert found.lower == pytest.approx(expected.lower)
    assert found.lower[0] == pytest.approx(found.lower[1])
