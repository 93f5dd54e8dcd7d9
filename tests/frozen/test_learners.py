"""Files of `AutoLearner` and `ZeroInflated` still open, mean what they did, and learn on.

Never write these again. `python -m tests.frozen.test_learners` writes those that are missing, and
prints the figures to expect of them.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms import Arm
from bayesarms.features import _encoding

HERE = Path(__file__).parent


def visitors(rows):
    i = np.arange(rows)
    return pd.DataFrame(
        {
            "age": np.where(i % 7, 20 + i * 0.618 % 50, np.nan),
            "town": np.where(i % 3, "Leeds", [f"Village {each}" for each in i]),
            "seen": pd.Timestamp("2025-01-01") + pd.to_timedelta(i * 5, "h"),
        }
    )


def teach(agent, rows):
    X, arms = visitors(rows), np.resize(["A", "B"], rows)
    y = (X.town == "Leeds") * (arms == "A") * X.age.fillna(9) + 4 * (X.seen.dt.day_of_week > 4)
    agent.update(*([] if isinstance(agent, ba.Agent) else [X]), y, arm=arms)
    return agent


def revenue():
    arms = [Arm(token, learner=ba.ZeroInflated(2.0, 3.0)) for token in "ABC"]
    return teach(ba.Agent(arms, ba.ThompsonSampling()), 20)


def auto_holding():
    arms = [Arm(token, learner=ba.AutoLearner()) for token in "AB"]
    return teach(ba.ContextualAgent(arms, ba.ThompsonUCB()), 12)


def auto_fixed():
    features = ba.ArmFeatures({"A": {"colour": "red"}, "B": {"colour": "blue"}})
    agent = ba.SharedModelAgent([Arm("A"), Arm("B")], ba.ThompsonUCB(), features, ba.AutoLearner())
    return teach(agent, 1000)


EXPECTED = {
    revenue: [11.9126, 1.6342, 6.1488, 20.481, 3.677, 24.9291],
    auto_holding: [19.2612, 3.8108, 30.4801, 20.6131],
    auto_fixed: [26.9293, 0.0197, 30.0809, 3.1969],
}
"""The means and then the upper ends that each gave when it was written."""


def figures(agent):
    summary = agent.summary(*([] if isinstance(agent, ba.Agent) else [visitors(5)[4:]]))
    return [*summary.mean, *summary.upper]


@pytest.mark.parametrize("build", EXPECTED)
def test_a_frozen_learner_opens_and_carries_on(build, monkeypatch):
    monkeypatch.setattr(_encoding, "LANDMARKS", 24)
    agent = ba.load(HERE / f"{build.__name__}-1.bayesarms")
    assert_allclose(figures(agent), EXPECTED[build], atol=1e-3)
    assert_allclose(figures(teach(agent, 30)), figures(teach(build(), 30)), atol=1)


if __name__ == "__main__":
    _encoding.LANDMARKS = 24  # keeps the files small
    for build in EXPECTED:
        if not (path := HERE / f"{build.__name__}-1.bayesarms").exists():
            build().save(path)
            print(build.__name__, np.round(figures(ba.load(path)), 4).tolist())
