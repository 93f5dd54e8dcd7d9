"""Files of agents that read raw tables still open, give the same estimates, and learn on.

Never write these again. `python -m tests.frozen.test_tables` writes those that are missing, and
prints the figures to expect of them. Those that end in -1 were written by release 1.1.0.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms import Arm

HERE = Path(__file__).parent
ITEMS = {7: {"size": "1.50", "price": 19.95}, "hat": {"size": "12", "price": 19.99}}


def visitors(rows):
    """Columns that 1.1.0 read otherwise than later releases do."""
    i = np.arange(rows)
    return pd.DataFrame(
        {
            "latitude": 50 + i * 0.618034 % 4,
            "store": np.take(["17", "007", "1.50", "n/a"], i % 4),
            "day": np.take(["2025-01-04", "2025-01-06", "2025-01-07"], i % 3),
            "account": 2**60 + i % 5,
            "late": np.where(i < 1100, None, i % 2),
        }
    )


def teach(agent, rows):
    for X in (visitors(rows)[:1050], visitors(rows)[1050:]):
        first = X.index % 7 < 3
        y = first * (X.store == "007") | ~first * (X.latitude > 52) * (X.day < "2025-01-07")
        if len(X):
            agent.update(X, y, arm=[7 if each else "hat" for each in first])
    return agent


def shared(featurizer, learner):
    return ba.SharedModelAgent(map(Arm, ITEMS), ba.ThompsonUCB(), featurizer, learner)


def numerals_holding():
    return teach(shared(ba.ArmFeatures(ITEMS), ba.AutoLearner()), 24)


def numerals_fixed():
    arms = [Arm(token, learner=ba.AutoLearner()) for token in ITEMS]
    return teach(ba.ContextualAgent(arms, ba.ThompsonUCB()), 1200)


def numerals_hashed():
    learner = ba.BayesianGLM(covariance="diagonal")
    return teach(shared(ba.HashedFeatures(10, table=ITEMS), learner), 1200)


def figures(agent):
    summaries = [agent.summary(visitors(1200)[row : row + 1]) for row in (1, 1102)]
    # Where its line fell below 0, release 1.1 gave an interval that was too short.
    return np.ravel([[each.mean, each.upper * (each.mean > 0)] for each in summaries])


EXPECTED = {
    "numerals_holding-1": [0.930329, 0.129393, 1.0, 0.75702, 0.029528, 0.740934, 0.854015, 1.0],
    "numerals_fixed-1": [1.0, 0.049927, 1.0, 0.132292, 0.0, 0.0, 0.0, 0.0],
    "numerals_hashed-1": [
        0.783585,
        0.510529,
        0.923491,
        0.734444,
        0.087704,
        0.439476,
        0.221864,
        0.696366,
    ],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_with_the_same_estimates_and_learns_on(name, tmp_path):
    agent = ba.load(HERE / f"{name}.bayesarms")
    assert_allclose(figures(agent), EXPECTED[name], atol=1e-5)
    agent.save(tmp_path / "again")
    assert_allclose(figures(agent := ba.load(tmp_path / "again")), EXPECTED[name], atol=1e-5)
    agent.update(visitors(1200)[1::4], [1] * 300, arm=["hat"] * 300)
    assert figures(agent)[1] > EXPECTED[name][1] + 0.1


if __name__ == "__main__":
    for make in (numerals_holding, numerals_fixed, numerals_hashed):
        name = f"{make.__name__}-{ba.__version__[0]}"
        if not (path := HERE / f"{name}.bayesarms").exists():
            make().save(path)
        print(f'    "{name}": {figures(ba.load(path)).round(6).tolist()},')
