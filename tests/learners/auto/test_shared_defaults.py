"""`SharedModelAgent()` takes ids, tags and embeddings as they are."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms.agents import engine_of
from bayesarms.inputs import read_cells, read_table
from bayesarms.inputs.cells import Cells
from bayesarms.learners.auto._ids import IdEffects

RNG = np.random.default_rng(0)
FACTORS = RNG.normal(size=(700, 3))
VECTORS = FACTORS @ RNG.normal(size=(3, 130)) + RNG.normal(size=(700, 130))

FORMS = {
    "lists": lambda rows: [{"text": row.tolist()} for row in rows],
    "matrix": lambda rows: rows,
    "polars arrays": lambda rows: pl.DataFrame({"text": rows.astype(np.float32)}),
    "columns": lambda rows: pd.DataFrame(rows).add_prefix("e").assign(device="phone"),
}


def hashed():
    learner = ba.NormalRegressor(covariance="diagonal")
    return ba.SharedModelAgent([], None, ba.HashedFeatures(16), learner)


def best(agent, X, candidates):
    agent.policy, agent.min_probability = ba.EpsilonGreedy(0), 0
    return np.array(agent.pull(X, candidates=candidates))


@pytest.mark.parametrize("make", [ba.SharedModelAgent, hashed])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_embeddings_are_crossed_and_carry_to_new_items(make, form):
    rng = np.random.default_rng(0)

    def items(tokens):
        return {i: {"text": VECTORS[i]} if form is FORMS["lists"] else VECTORS[i] for i in tokens}

    agent, shown, scores = make(), rng.integers(100, size=400), FACTORS[200:] @ FACTORS[:200].T
    y = scores[np.arange(400), shown] + rng.normal(size=400)
    agent.update(form(VECTORS[200:600]), y, arm=shown, candidates=items(range(100)))
    chosen = best(agent, form(VECTORS[600:630]), items(range(100, 140)))
    assert scores[np.arange(400, 430), chosen].sum() > 0.7 * scores[400:430, 100:140].max(1).sum()


def shop(rows=6_000):
    """300 users, each of whom likes one of three genres; and 300 items, half of them good."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(300, size=(2, rows))
    y = (users % 3 == items % 3) + (items % 2) + rng.normal(0, 0.5, rows)
    catalogue = {item: {"genre": "abc"[item % 3]} for item in range(300)}
    return [{"user": int(user) * 7919 % 1000} for user in users], y, items, catalogue


@pytest.fixture(scope="module")
def taught():
    (X, y, items, catalogue), agent = shop(), ba.SharedModelAgent()
    agent.update(X, y, arm=items, candidates=catalogue)
    return agent


def test_ids_of_users_and_of_items_are_learned_saved_and_merged(taught, tmp_path):
    taught.save(tmp_path / "agent")
    merged, X = taught.fresh(), [{"user": user * 7919 % 1000} for user in range(60)]
    merged.merge(taught)
    for agent in (ba.load(tmp_path / "agent"), merged):
        chosen = best(agent, X, {item: {"genre": "abc"[item % 3]} for item in range(6)})
        assert np.mean((chosen % 3 == np.arange(60) % 3) & (chosen % 2 == 1)) > 0.9


def test_means_are_those_of_each_row_s_own_arm(taught):
    rng = np.random.default_rng(0)
    (X, _, items, catalogue), engine = shop(8), engine_of(taught)
    request, posterior = engine.request(X, candidates=catalogue), taught.learner._fitted()[0]
    pairs = engine.model.featurizer.pairs(engine.model, request.contexts, request.candidates, items)
    expected = posterior.means(np.zeros(8, int), pairs.raw)
    assert_allclose(expected, posterior.at(pairs.raw, slice(None)).mean().diagonal())

    agent, rows = ba.ContextualAgent(range(3)), rng.normal(size=(90, 2))
    agent.update(rows, rows[:, 0] * (arms := np.arange(90) % 3), arm=arms)
    posterior = agent.arms[0].learner._fitted()[0]
    every = posterior.at(rows, slice(None)).mean()
    assert_allclose(posterior.means(arms, rows), every[arms, np.arange(90)], atol=1e-9)


def test_an_interrupted_update_leaves_the_ids_alone(taught, monkeypatch):
    def interrupted(*arguments):
        learn(*arguments)
        raise KeyboardInterrupt

    learn, before, (X, y, items, catalogue) = IdEffects.learn, taught.learner.get_state(), shop(300)
    monkeypatch.setattr(IdEffects, "learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        taught.update(X, y, arm=items, candidates=catalogue)
    np.testing.assert_equal(taught.learner.get_state(), before)


def test_bare_tokens_are_told_apart_and_crossed_with_numbers():
    rng = np.random.default_rng(0)
    agent, X, shown = ba.SharedModelAgent(), rng.normal(size=(1000, 1)), rng.choice([-1, 1], 1000)
    agent.update(X, X[:, 0] * shown + rng.normal(size=1000), arm=shown, candidates=[-1, 1])
    assert best(agent, [[-1.5], [1.5]], [1, -1]).tolist() == [-1, 1]


@pytest.mark.parametrize(
    "features", [ba.ArmFeatures, lambda table: ba.HashedFeatures(12, table=table)]
)
def test_a_catalogue_with_lists_is_saved_and_reused(features, tmp_path):
    table = {
        "hat": {"tags": ["red", "wool"], "text": VECTORS[0], "size": "7"},
        "cap": {"tags": [], "text": None, "size": 8},
    }
    learner = None if features is ba.ArmFeatures else ba.BayesianGLM(covariance="diagonal")
    agent = ba.SharedModelAgent(table, None, features(table), learner)
    agent.add_arm("bag", {"tags": ["red"], "text": VECTORS[1], "size": None})
    agent.update([["x"]] * 30, [1, 0, 0] * 10, arm=["hat", "cap", "bag"] * 10)
    agent.save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent")
    assert_allclose(loaded.summary([["x"]]).mean, agent.summary([["x"]]).mean, atol=1e-6)
    loaded.add_arm("twin", loaded.arm_featurizer.table["hat"])  # as a database passes a row on
    catalogue = engine_of(loaded).model.featurizer.catalogue
    assert catalogue["twin"].tolist() == catalogue["hat"].tolist()


def test_packed_rows_unpack_to_the_same_cells():
    rows = [["7", ["a", "b"], [0.5, 1.5, 2.5]], [None, ["c"], 3], ["x", [], [0.1]]]
    table = read_cells(read_table(rows, None).raw)
    again = Cells.unpack(table.pack(), 3)
    np.testing.assert_equal([again.codes, again.details], [table.codes, table.details])


def test_a_decision_keeps_its_item_s_tags_and_embedding_as_they_were():
    item = {"tags": ["new"], "text": np.ones(3)}
    (decision,) = ba.SharedModelAgent().decide([[0]], candidates={"hat": item})
    item["tags"].append("sold out")
    item["text"][:] = 0
    np.testing.assert_equal(decision.features, {"hat": {"tags": ["new"], "text": np.ones(3)}})


def test_bare_tokens_tell_close_numbers_apart():
    rng = np.random.default_rng(0)
    agent, X = ba.SharedModelAgent(), rng.uniform(50, 54, (1000, 1))
    shown = rng.integers(2, size=1000)
    agent.update(X, rng.normal(shown == (X[:, 0] > 52), 0.5), arm=shown, candidates=[0, 1])
    assert np.mean(best(agent, X[:100], [0, 1]) == (X[:100, 0] > 52)) > 0.9


def test_one_long_list_of_tags_leaves_room_for_the_ids_in_other_rows():
    rng, items = np.random.default_rng(0), {i: {"tags": [*"abcd", f"k{i}"]} for i in (0, 1)}
    users, shown = rng.integers(300, size=3000), rng.integers(2, size=3000)
    X = [{"read": ["news"], "groups": [f"g{user}"]} for user in users]
    X[-1]["read"] = [f"page {i}" for i in range(250)]
    agent = ba.SharedModelAgent()
    agent.update(X, rng.normal(shown == users % 2, 0.1), arm=shown, candidates=items)
    assert np.mean(best(agent, X[:200], items) == users[:200] % 2) > 0.9
