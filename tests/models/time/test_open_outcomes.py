"""Outcomes that are provisional, taken back, or late."""

from dataclasses import replace

import numpy as np
import pytest

import bayesarms as ba
from bayesarms.agents import engine_of
from bayesarms.core import Feedback, NoContexts
from tests.support import CONJUGATE, assert_same_beliefs, beliefs, make_agent


def feedback(agent, arms, y, weights, times):
    arms, *numbers = np.broadcast_arrays(arms, y, weights, times)
    y, weights, times = np.array(numbers, float)
    offered, rows = engine_of(agent).model.candidates, np.arange(len(y))
    return Feedback(offered, arms, NoContexts(len(y)), y, weights, rows, periods=times)


@pytest.mark.parametrize("learner", [*CONJUGATE.values(), ba.AutoLearner])
def test_what_is_unlearned_is_as_if_it_had_never_come(learner):
    agent, expected = (make_agent("plain", learner=learner) for _ in range(2))
    for each in (agent, expected):
        engine_of(each).learn(feedback(each, [0, 0, 1, 1], [0, 1, 0, 1], [90, 10, 80, 20], 1e9))
    burst = feedback(agent, [0, 2], 1, 500, 1e9 + 60)
    engine_of(agent).learn(burst)
    assert engine_of(agent).unlearn(burst)
    assert_same_beliefs(beliefs(agent), beliefs(expected), 1e-6)


def test_open_decisions_are_compared_with_others_of_their_age_and_are_not_saved(tmp_path):
    """Both arms have had half of their clicks in the old cohort, and a tenth in the young one."""
    agent, trials = make_agent("plain", "AB"), np.array([5000, 5000, 1000, 9000])
    wins = trials * [0.05, 0.075, 0.01, 0.015]
    rows = np.tile([0, 1], 4), np.repeat([1, 0], 4), [*wins, *trials - wins], [0, 0, 1, 1] * 2
    engine_of(agent).expect(feedback(agent, *rows))
    summary = agent.summary()
    assert summary.mean[1] / summary.mean[0] == pytest.approx(1.5, rel=0.05)
    assert not summary.observations.any()
    agent.save(tmp_path / "agent")
    assert ba.load(tmp_path / "agent").summary().mean.tolist() == [0.5, 0.5]


def test_an_arm_whose_rewards_come_late_is_not_taken_to_have_fallen():
    agent, minutes = make_agent("plain", "AB"), 1e9 + 60 * np.arange(60)
    engine = engine_of(agent)
    for now, time in enumerate(minutes):
        engine.learn(feedback(agent, [0, 0, 1], [1, 0, 0], [20, 180, 200], time))
        if now >= 10:  # B's clicks, at twice A's rate, come ten minutes late
            engine.unlearn(feedback(agent, [1], 0, 40, minutes[now - 10]))
            engine.learn(replace(feedback(agent, [1], 1, 40, minutes[now - 10]), arrived=time))
    mean = agent.summary().mean
    assert mean[1] / mean[0] == pytest.approx(2, rel=0.15)


@pytest.mark.filterwarnings("error")
def test_unlearning_everything_leaves_no_trace_of_rounding():
    agent = ba.Agent(range(2))
    engine_of(agent).learn(feedback(agent, [0], 1, 0.3, 1e9))
    assert engine_of(agent).unlearn(feedback(agent, [0, 0], 1, [0.1, 0.2], 1e9))
    assert not agent.summary().observations.any()
