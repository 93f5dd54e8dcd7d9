"""A subclass whose `partial_fit` only calls its parent's behaves as the parent does."""

from functools import partial

import numpy as np
import pytest

import bayesarms as ba
from tests.support import LEARNERS, assert_same_beliefs, beliefs, make_agent, update

RNG = np.random.default_rng(0)
ARMS, CLICKS = RNG.choice(list("ABC"), 300), RNG.integers(2, size=300)
OPTIONS = {
    "period": ({}, {"period": np.arange(300) // 100}),
    "offset": ({}, {"offset": RNG.normal(size=300)}),
    "slot": ({"positions": [1, 0.5]}, {"slot": np.arange(300) % 2}),
}


def passing_on(learner):
    class Subclass(type(learner)):
        calls = 0

        def partial_fit(self, X, y, sample_weight=None):
            self.calls += 1
            return super().partial_fit(X, y, sample_weight)

    return Subclass(**learner.get_params())


@pytest.mark.parametrize(
    ("kind", "name", "option"),
    [
        ("plain", "beta", "period"),
        ("plain", "zero-inflated", "period"),
        ("plain", "zero-inflated", "slot"),
        ("contextual", "logit", "offset"),
        ("contextual", "normal", "slot"),
        ("shared", "logit-diagonal", "offset"),
        ("shared", "auto", "offset"),
    ],
)
def test_it_learns_what_its_parent_does(kind, name, option):
    settings, arguments = OPTIONS[option]
    make = partial(make_agent, kind, **settings)
    parent, child = make(learner=LEARNERS[name]), make(learner=lambda: passing_on(LEARNERS[name]()))
    for agent in (parent, child):
        update(agent, CLICKS, arm=ARMS, **arguments)
    assert_same_beliefs(beliefs(child), beliefs(parent))
    assert (child.learner if kind == "shared" else child.arm("A").learner).calls == 1


def test_a_refusal_by_one_arm_takes_back_the_others():
    agent = make_agent("plain", learner=lambda: passing_on(ba.BetaBernoulli()))
    with pytest.raises(ValueError, match="y for BetaBernoulli"):
        agent.update([1, 2], arm=["A", "B"])
    assert agent.arm("A").learner.alpha_ == 1
    assert not agent.summary().observations.any()
