"""A user's script keeps its token type under mypy."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
from enum import Enum
from typing import Any, assert_type

import numpy as np

import bayesarms as ba


class Colour(Enum):
    RED = 1


class First:
    samples_needed = 0

    def select(self, samples: Any, arms: Any, rng: Any, top_k: int | None = None) -> list[Any]:
        return [arms[0]]


X = np.ones((1, 1))

plain = ba.Agent([ba.Arm(c, learner=ba.BetaBernoulli()) for c in Colour], ba.ThompsonSampling())
assert_type(plain.pull(), list[Colour])
assert_type(plain.pull(top_k=2), list[list[Colour]])
assert_type(plain.decide()[0].token, Colour)
assert_type(plain.arm(Colour.RED).action_token, Colour)
assert_type(plain.select_for_update(Colour.RED), ba.Agent[Colour])
plain.remove_arm("red")  # type: ignore[arg-type]

contextual = ba.ContextualAgent([ba.Arm("A", learner=ba.NormalRegressor())], First())
assert_type(contextual.pull(X), list[str])
assert_type(contextual.pull(X, top_k=2), list[list[str]])
assert_type(ba.Agent(["A", "B"]).pull(), list[str])

shared = ba.SharedModelAgent([ba.Arm(1)], ba.UCB1(), ba.ArmFeatures(), ba.BayesianGLM())
assert_type(shared.pull(X, top_k=None), list[int])
assert_type(shared.pull(X, top_k=2), list[list[int]])

arms, rng = shared.arms, shared.rng
assert_type(ba.EXP3A().select(X, arms, rng), list[ba.Arm[int]])
assert_type(ba.EXP3A().select(X, arms, rng, top_k=2), list[list[ba.Arm[int]]])

# What users really hold is accepted.
plain.update(np.float32(1), [2], arm=[Colour.RED])
plain.update({Colour.RED: 1})
plain.pull(available={Colour.RED: 3})
plain.pull(available=[[True]])
contextual.update([[1.0]], np.ones(1), arm=np.array(["A"]))
contextual.update_counts(X, "A", [1], 2)
contextual.arm("A").learner.coef_
assert_type(ba.BetaBernoulli().set_params(alpha=2).fit(X, [1]), ba.BetaBernoulli)

# Each of these is a mistake. mypy reports an ignore that is not needed.
plain.update(1, arm="red")  # type: ignore[arg-type]
shared.update_counts(X, ["A"], [1], [2])  # type: ignore[list-item]
shared.pull(X, available=["A"])  # type: ignore[arg-type]
contextual.pull(3)  # type: ignore[call-overload]
ba.Arm("A", learner="beta")  # type: ignore[arg-type]
ba.Arm("A", ba.BetaBernoulli())  # type: ignore[arg-type]
ba.Agent(plain.arms, "thompson")  # type: ignore[call-overload]
ba.SharedModelAgent(arms, ba.UCB1(), ba.ArmFeatures(), "glm")  # type: ignore[call-overload]
ba.BetaBernoulli().partial_fitt(X, [1])  # type: ignore[attr-defined]
ba.NormalRegressor().coefs_  # type: ignore[attr-defined]
plain.pul()  # type: ignore[attr-defined]
plain.summary().can_stopp(0.1)  # type: ignore[attr-defined]
"""


@pytest.mark.manual
def test_mypy_knows_the_tokens_and_the_shape_of_a_pull(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "script.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.manual
def test_mypy_accepts_every_example(tmp_path):
    examples = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
    options = ["--check-untyped-defs", "--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, *examples]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
