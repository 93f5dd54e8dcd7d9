"""Users' own classes, as release 1.0.0 saved them: it never stacked a subclass of a learner."""

from pathlib import Path

from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms import Arm

PATH = Path(__file__).parent / "subclasses-1.bayesarms"


class Empty(ba.BetaBernoulli):
    pass


class Doubled(ba.GammaPoisson):
    def partial_fit(self, X, y, sample_weight=None):
        return super().partial_fit(X, 2 * y, sample_weight)


class Renamed(ba.EXP3A):
    pass


def build():
    arms = [Arm("A", learner=Empty(2.0)), Arm("B", learner=Doubled()), Arm("C", learner=Empty())]
    return ba.Agent(arms, Renamed(gamma=1.0, ix_gamma=1 / 6))


def taught():
    """Each outcome counts twice in the evidence, and once in the tallies."""
    agent = build()
    agent.update([1, 0, 3], arm=["A", "A", "B"])
    return agent


def test_a_file_of_subclasses_opens_and_carries_on():
    agent = ba.load(PATH, like=build())
    agent.update(1, arm="A")
    first, second, third = (arm.learner for arm in agent.arms)
    assert [type(part) for part in (first, second, agent.policy)] == [Empty, Doubled, Renamed]
    assert_allclose([first.alpha_, first.beta_, second.alpha_, third.alpha_], [6, 3, 13, 1])
    assert agent.summary().observations.tolist() == [3, 1, 0]
