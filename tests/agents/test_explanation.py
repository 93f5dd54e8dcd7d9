"""`explain` says who gets which arm, and why."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import HashingVectorizer

import bayesarms as ba

RNG, ROWS = np.random.default_rng(0), 300
X = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, ROWS),
        "device": RNG.choice(["<phone>", "laptop", "tablet"], ROWS),
        "spend": RNG.choice([np.nan, 1.5, 20], ROWS),
        "tags": [RNG.choice(list("abcde"), 2).tolist() for _ in range(ROWS)],
        "text": [*RNG.choice([-1.0, 1.0], (ROWS, 1)) + RNG.normal(size=(ROWS, 40))],
        "time": pd.Timestamp("2025-01-06") + pd.to_timedelta(RNG.integers(10**4, size=ROWS), "h"),
    }
)


def taught(agent, X, likes, **options):
    for arm, y in (("A", likes), ("B", ~likes)):
        agent.update(X, np.asarray(y), arm=arm, **options)
    return agent


@pytest.mark.parametrize(
    ("likes", "reason"),
    [
        (X.device == "<phone>", "device is <phone>"),
        (X.spend.isna(), "spend is missing"),
        (X.age > 50, "age > "),
        (X.tags.map(lambda tags: "a" in tags), "tags has a"),
        (X.text.map(np.mean) > 0, "text (an embedding)"),
        (X.time.dt.day_of_week > 4, "time is at the weekend"),
    ],
)
def test_it_names_the_column_that_decides(likes, reason):
    found = taught(ba.ContextualAgent(["A", "B"]), X, likes).explain(X)
    assert found.columns == [reason.split()[:1]] * 2
    assert found.reasons[0][0].startswith(reason)
    assert_allclose(found.share, [likes.mean(), 1 - likes.mean()], atol=0.04)
    assert (found.mean > 0.8).all()
    assert reason in repr(found)
    assert "<phone>" not in found._repr_html_()
    assert found.to_frame("polars")["columns"].to_list() == [*found.to_frame()["columns"]]


@pytest.mark.parametrize("values", [("007", "7"), (2**62, 2**62 + 1), (17, 12345678)])
def test_a_value_is_told_apart_and_written_in_full(values):
    rows = pd.DataFrame({"store": values * 100})
    agent = taught(ba.ContextualAgent(["A", "B"]), rows, rows.store == values[0])
    assert agent.explain(rows).reasons == [[f"store is {value}"] for value in values]


def test_shares_and_means_follow_the_probabilities_and_the_rewards():
    arms = [ba.Arm(t, lambda y: 3 * y, ba.NormalRegressor()) for t in "AB"]
    rows = RNG.normal(size=(50, 2))
    agent = taught(ba.ContextualAgent(arms, ba.EpsilonGreedy(0.2)), rows, rows[:, 1] > 0)
    chances, found = agent.action_probabilities(rows), agent.explain(rows)
    means = 3 * np.transpose([arm.learner.predict(rows) for arm in agent.arms])
    assert_allclose(found.share, chances.mean(axis=0), atol=0.01)
    assert_allclose(found.mean, np.average(means, axis=0, weights=chances), atol=0.05)
    assert found.columns == [[1], [1]]


def test_an_arm_that_is_best_for_all_has_no_reasons():
    agent = taught(ba.SharedModelAgent(), X, X.age > 0, candidates=["A", "B"])
    found = agent.explain(X, candidates=["B", "A"])
    assert (found.tokens, found.reasons) == (["B", "A"], [[], []])
    assert found.share[1] > 0.95
    with pytest.raises(ValueError, match="at least one row"):
        agent.explain(X[:0], candidates=["A"])


def test_documents_have_no_columns():
    arms, texts = [ba.Arm(t, learner=ba.BayesianGLM()) for t in "AB"], ["cats", "dogs"] * 20
    agent = ba.ContextualAgent(arms, transformer=HashingVectorizer(n_features=16))
    found = taught(agent, texts, np.arange(40) % 2 == 0).explain(texts)
    assert_allclose(found.share, 0.5, atol=0.05)
    assert found.columns == [[], []]
