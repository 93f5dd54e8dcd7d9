"""A saved hashed model still means what it did, in any process.

Never write the file again. `python -m tests.frozen.test_hashed` writes it if it is missing.
"""

import os
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import bayesarms as ba

PATH = Path(__file__).parent / "hashed-1.bayesarms"

USERS = [
    {"city": "Zürich", "age": 31, "score": -0.5, "new": True, "seen": datetime(2025, 1, 6, 9)},
    {"city": None, "age": 58.5, "score": None, "new": False, "seen": date(2025, 3, 1)},
]
ITEMS = {
    "hat": {"colour": "red", "price": 19.5},
    7: {"colour": "blue", "price": None},
    ("bag", frozenset("abcdef")): {"colour": "red", "price": 120},
}


def teach(agent):
    for user, clicked in zip(USERS, ITEMS, strict=False):
        for token in ITEMS:
            agent.update([user], token == clicked, arm=[token], candidates=ITEMS)
    return agent


def original():
    learner = ba.BayesianGLM(1.0, covariance="diagonal")
    return teach(ba.SharedModelAgent([], ba.ThompsonUCB(), ba.HashedFeatures(10), learner, 0))


def test_the_same_values_reach_the_same_weights():
    agent = ba.load(PATH)
    expected = teach(agent.fresh())
    assert repr(agent.arm_featurizer) == "HashedFeatures(bits=10, interactions=True)"
    assert_allclose(agent.learner.coef_, expected.learner.coef_, atol=1e-6)
    assert_allclose(teach(agent).learner.coef_, teach(expected).learner.coef_, atol=1e-6)


def test_its_weights_do_not_merge_into_an_agent_with_finer_ranges():
    with pytest.raises(ValueError, match="release 1"):
        original().fresh().merge(ba.load(PATH))


def test_the_weights_are_the_same_under_another_hash_seed():
    code = f"import {__name__} as t; t.test_the_same_values_reach_the_same_weights()"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", code], cwd=PATH.parents[2], env=environment, check=True)


if __name__ == "__main__" and not PATH.exists():
    original().save(PATH)
