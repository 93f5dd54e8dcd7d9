"""`AutoLearner` keeps learning values that its first rows did not show."""

import pickle
from datetime import date

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import bayesarms as ba
from bayesarms.inputs import read_cells, read_table
from bayesarms.serving import DurableAgent

CENTRES = np.random.default_rng(0).normal(size=(2, 96))

LATE = {
    "empty": (lambda u: None, lambda u: 50 + 4 * u),
    "constant": (lambda u: 0, lambda u: 19.9 + u / 10),
    "a wider range": (lambda u: int(6 * u), lambda u: int(200 * u)),
    "categories": (lambda u: "UK", lambda u: f"country {int(4 * u)}"),
    "text among numbers": (lambda u: u, lambda u: "high" if u > 0.5 else "low"),
    "tags": (lambda u: [], lambda u: ["news", f"topic {int(4 * u)}"]),
    "an embedding": (lambda u: None, lambda u: CENTRES[int(2 * u)] + np.sin(1e3 * u * CENTRES[0])),
}


def visitors(column, rows, rng):
    """Rows, and which of them the second arm suits."""
    return [[rng.normal(), f"P{rng.integers(2000)}", column(u)] for u in rows], rows > 0.5


def teach(agent, column, rows, seed, decides=True):
    rng = np.random.default_rng(seed)
    (X, suits), arms = visitors(column, rng.random(rows), rng), rng.integers(2, size=rows)
    y = decides * (arms == suits) + rng.normal(0, 0.5, rows)
    for at in np.array_split(np.arange(rows), 2):
        agent.update([X[i] for i in at], y[at], arm=arms[at])
    return agent


def means(agent, column):
    X, suits = visitors(column, np.linspace(0.01, 0.99, 50), np.random.default_rng(9))
    return np.array([arm.learner.predict(X) for arm in agent.arms]), suits


def started(column):
    agent = teach(ba.ContextualAgent([0, 1]), column, 1100, 0, decides=False)
    assert agent.arms[0].learner.encoding_fixed_
    return agent


@pytest.mark.parametrize(("first", "later"), LATE.values(), ids=LATE)
def test_a_column_that_comes_late_is_learned_and_saved(first, later, tmp_path):
    found, suits = means(agent := teach(started(first), later, 600, 1), later)
    assert np.mean(found.argmax(axis=0) == suits) > 0.9
    agent.save(tmp_path / "agent")
    assert_allclose(means(ba.load(tmp_path / "agent"), later)[0], found, atol=1e-6)


def test_parts_that_grew_differently_merge():
    agent, columns = started(lambda u: None), [LATE[name][1] for name in ("empty", "categories")]
    for part in [teach(agent.fresh(), each, 600, seed) for seed, each in enumerate(columns)]:
        agent.merge(part)
    for column in columns:
        found, suits = means(agent, column)
        assert np.mean(found.argmax(axis=0) == suits) > 0.9


def test_a_new_category_beside_postcodes_gets_its_own_rate():
    rng = np.random.default_rng(0)
    X = [
        [f"P{rng.integers(5000)}", "new" if i > 3000 and i % 5 == 0 else "old"] for i in range(6000)
    ]
    y = rng.random(6000) < [0.4 if row[1] == "new" else 0.1 for row in X]
    learner = ba.AutoLearner().fit(X[:3000], y[:3000]).partial_fit(X[3000:], y[3000:])
    new = [[row[0], "new"] for row in X[:100]]
    assert learner.predict(new).mean() == pytest.approx(0.4, abs=0.05)


def test_past_its_first_rows_it_keeps_nobody_s_numbers():
    rng = np.random.default_rng(0)
    numbers = rng.lognormal(10, 1, (1500, 10))
    X = [[a, b if i > 1200 else None, rest] for i, (a, b, *rest) in enumerate(numbers)]
    learner = (
        ba.AutoLearner().fit(X[:1200], rng.random(1200)).partial_fit(X[1200:], rng.random(300))
    )
    learner.predict(X[:5])
    saved = pickle.dumps(learner)
    assert not any(
        number.tobytes() in saved for number in numbers[[*range(5), *range(9, 1500, 20)]].flat
    )
    shared = learner.get_state()["shared"]
    assert not np.isin(shared["encoding_knots"], numbers).any()
    encoding = learner._fitted()[1].encoding
    places = encoding.columns(read_cells(read_table(X[:1200], None).raw)).place
    assert cdist(encoding.landmarks, places).min() > 1e-3


def test_whatever_a_durable_agent_accepts_is_learned(tmp_path):
    values = [
        "n/a",
        35,
        "35",
        None,
        2**70,
        ["a"],
        [],
        [0.5, 1.5],
        np.ones(3),
        True,
        date(2025, 1, 6),
    ]
    rng = np.random.default_rng(0)
    with DurableAgent(
        ba.SharedModelAgent(), f"sqlite:///{tmp_path}/db", reward_window=None
    ) as live:
        for _ in range(30):
            mine, *theirs = (values[i] for i in rng.integers(len(values), size=3))
            items = {token: {"size": size} for token, size in zip("AB", theirs, strict=True)}
            (decision,) = live.decide([{"age": mine}], candidates=items)
            live.reward(decision.id, rng.random())
        live.sync()
        assert (live.status().failed, live.status().backlog, len(live.log().reward)) == (0, 0, 30)


@pytest.mark.parametrize("first", [1, 1200])
def test_a_copy_of_an_agent_has_nobody_s_text_or_outcome(first):
    spend, agent = np.random.default_rng(0).lognormal(size=1200), ba.ContextualAgent([0, 1])
    X = [{"email": f"user{i}@example.org"} for i in range(1200)]
    for rows in np.s_[:first], np.s_[first:]:
        agent.update(X[rows], spend[rows], arm=0)
    saved = pickle.dumps(agent)
    assert b"example.org" not in saved
    assert not any(each.tobytes() in saved for each in spend[:20])


@pytest.mark.parametrize("make", [ba.ContextualAgent, ba.SharedModelAgent])
@pytest.mark.parametrize(("first", "later"), [("UK", ["FR", "DE"]), (0, [1, 2]), (None, ["a", 2])])
def test_an_encoding_that_was_fixed_on_one_context_grows(make, first, later, tmp_path):
    agent = make([0, 1])
    agent.update([[first]] * 60, [1, 0, 1, 0, 0, 1] * 10, arm=[0, 1] * 30)
    before = agent.summary([[first]]).mean
    getattr(agent, "learner", agent.arms[0].learner).fix_encoding()
    agent.save(tmp_path / "agent")
    agent, X = ba.load(tmp_path / "agent"), [[value] for value in later]
    assert_allclose(agent.summary([[first]]).mean, before, atol=0.02)
    agent.update(X * 100, [1, 0, 0, 1] * 50, arm=[0, 0, 1, 1] * 50)
    assert_allclose([agent.summary([row]).mean for row in X], np.eye(2), atol=0.1)
