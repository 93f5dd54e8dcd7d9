"""Files of the default agents, in format 2, give the estimates that they did and learn on.

Never write these again. `python -m tests.frozen.test_defaults` writes those that are missing, and
their estimates. They are compressed, since hashed weights are mostly zeros.
"""

import gzip
import json
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms.features import _encoding

HERE = Path(__file__).parent
ESTIMATES = HERE / "defaults-2.json"
ITEMS = {
    "hat": {"price": 19.95, "tags": ["wool", "new"], "text": [0.5, -1.5, 0.25]},
    "cap": {"price": 19.99, "tags": [], "text": [-0.5, 1.25, 2.5]},
}


def visitors(agent, rows):
    """The default shared model gets few columns, since their crosses would make its file large."""
    i = np.arange(rows)
    table = pd.DataFrame(
        {
            "id": [f"user {each % 400}" for each in i],
            "latitude": 50 + i * 0.618034 % 4,
            "store": np.take(["17", "007", "n/a"], i % 3),
            "day": np.take(["2025-01-04", "2025-01-06"], i // 5 % 2),
            "reads": [["sport", "news"][: each % 3] for each in i],
            "text": list(np.sin(np.outer(i, [1.5, 2.5, 3.5]))),
            "late": np.where(i < 1700, np.nan, i % 7),
        }
    )
    few = isinstance(getattr(agent, "learner", None), ba.AutoLearner)
    return table[["id", "latitude"]] if few else table.drop(columns="id")


def teach(agent, rows):
    for i in np.array_split(np.arange(rows), 4):
        X, hat = visitors(agent, rows).iloc[i], i // 400 % 2 == i % 2
        y = np.where(hat, X.latitude > 52, i % 400 % 7 < 3)
        agent.update(X, y, arm=np.where(hat, "hat", "cap"))
    return agent


def holding():
    return teach(ba.ContextualAgent(list(ITEMS)), 40)


def grown():
    return teach(ba.ContextualAgent(list(ITEMS)), 2400)


def ids():
    return teach(ba.SharedModelAgent(list(ITEMS)), 2400)


def hashed():
    features, learner = ba.HashedFeatures(12), ba.BayesianGLM(covariance="diagonal")
    agent = ba.SharedModelAgent(arm_featurizer=features, learner=learner)
    for token, columns in ITEMS.items():
        agent.add_arm(token, features=columns)
    return teach(agent, 400)


def periods():
    agent = ba.Agent(list(ITEMS))
    for day in range(6):
        weights = [1000 + 500 * day, 20 + 20 * day, 1000, 25 + 10 * day]
        period = date(2026, 3, 2) + timedelta(day)
        agent.update([0, 30, 0, 20], weights, arm=["hat", "hat", "cap", "cap"], period=period)
    return agent


def positions():
    agent = ba.Agent(list(ITEMS), positions="learn")
    agent.update_counts(["hat", "hat", "cap", "cap"], [40, 20, 20, 10], 200, slot=[0, 1, 0, 1])
    return agent


BUILDS = [holding, grown, ids, hashed, periods, positions]


def estimates(agent):
    if isinstance(agent, ba.Agent):
        return np.array([agent.summary().mean])
    X = visitors(agent, 1804)
    return np.array([agent.summary(X[row : row + 1]).mean for row in (4, 1803)])


def thaw(name, folder):
    path = folder / name
    path.write_bytes(gzip.decompress((HERE / f"defaults_{name}-2.bayesarms.gz").read_bytes()))
    return ba.load(path)


@pytest.mark.parametrize("name", [build.__name__ for build in BUILDS])
def test_it_opens_with_the_same_estimates_and_learns_on(name, tmp_path):
    agent, expected = thaw(name, tmp_path), json.loads(ESTIMATES.read_text())[name]
    assert_allclose(estimates(agent), expected, atol=1e-4)
    if isinstance(agent, ba.Agent):
        agent.update(0, 5000, arm="cap", slot=0 if agent.positions else None)
        assert estimates(agent)[0, 1] < expected[0][1] - 0.01
    else:
        agent.update(visitors(agent, 300), np.ones(300), arm=["cap"] * 300)
        assert estimates(agent)[0, 1] > expected[0][1] + 0.05


def freeze(folder):
    found = json.loads(ESTIMATES.read_text()) if ESTIMATES.exists() else {}
    for build in BUILDS:
        if not (path := HERE / f"defaults_{build.__name__}-2.bayesarms.gz").exists():
            (agent := build()).save(folder / "agent")
            path.write_bytes(gzip.compress((folder / "agent").read_bytes(), mtime=0))
            found[build.__name__] = estimates(agent).round(6).tolist()
    ESTIMATES.write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    _encoding.LANDMARKS = 24  # keeps the files small
    with TemporaryDirectory() as scratch:
        freeze(Path(scratch))
