"""Work that an `AutoLearner` puts off, skips or reuses must change no result."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesarms import AutoLearner, ContextualAgent
from bayesarms.features import Encoding, Growth
from bayesarms.inputs import read_cells
from bayesarms.learners import handle_of
from bayesarms.learners.auto._posterior import Adaptive


def records(count, ids=50, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.random(count).tolist(), rng.integers(3, size=count), rng.integers(ids, size=count)
    return [{"x": x, "kind": f"k{k}", "id": f"u{i}"} for x, k, i in zip(*columns, strict=True)]


def posterior_of(agent):
    return handle_of(agent.arms[0].learner).evidence.posterior


def taught(X):
    agent, rng = ContextualAgent(range(3), random_seed=0), np.random.default_rng(0)
    y = [row["x"] + rng.normal(0, 0.1) for row in X]
    agent.update(X, y, arm=rng.integers(3, size=len(X)))
    return agent


def test_a_usual_row_is_encoded_as_it_is_among_odd_ones():
    rows = [[*row.values()] for row in records(300)]
    encoding = Encoding.fit(read_cells(rows), np.ones(300), 0, True)
    added = np.array([[2, read_cells([["new"]]).codes.item()]])
    encoding = replace(encoding, growth=Growth(added))
    usual = [rows[0], [0.5, None, "new"], [1.1, "unseen", "u1"]]
    odd = [[9.0, "k1", "u1"], [None, "k1", "u1"], ["text", "k1", "u1"], [0.5, 7, "u1"]]
    together, novel = encoding(read_cells(usual + odd))
    for i, row in enumerate(usual + odd):
        table = read_cells([row])
        assert encoding.columns.are_usual(table) == (row in usual)
        features, alone = encoding(table)
        assert_allclose(features[0], together[i], atol=1e-7)
        assert_array_equal(alone.found.keys, novel.found.keys[novel.found.rows == i])
        assert_array_equal(alone.weight, novel.weight[novel.found.rows == i])
    assert together[1, -1] == 1


def test_waiting_rows_outlive_a_copy_and_a_failure_after_their_flush(monkeypatch):
    agent = taught(records(1100))
    twin = pickle.loads(pickle.dumps(agent))

    def fail(self, latest):
        self.flush()
        raise KeyboardInterrupt

    for i, row in enumerate(records(6, seed=1)):
        for each in (agent, twin):
            each.update([row], row["x"], arm=i % 3)
        posterior_of(twin).flush()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Adaptive, "_review", fail)
            agent.update([row], 5.0, arm=0)
    assert posterior_of(agent)._waiting
    copied = pickle.loads(pickle.dumps(agent))
    copied.pull([row])
    for ours, theirs in zip(posterior_of(copied).sums(), posterior_of(twin).sums(), strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


def test_the_mean_kept_from_a_pull_is_the_current_one():
    agent, row = taught(records(200)), records(1, seed=1)
    X, posterior = np.array([[*row[0].values()]], object), posterior_of(agent)
    changes = partial(agent.update, row, 0.9, arm=1), partial(agent.decay, decay_rate=0.5)
    for change in (lambda: None, *changes):
        agent.pull(row)
        change()
        assert posterior.expected(1, X) == pytest.approx(posterior.means(np.array([1]), X).item())


def test_cells_that_are_changed_in_place_are_read_again():
    X = np.empty((1, 2), object)
    X[0] = 0.0, ["a"]
    rows = [[x, [tag]] for x in (0.0, 1.0) for tag in "ab"]
    learner = AutoLearner().fit(rows * 30, [0, 1, 2, 3] * 30)
    assert learner.predict(X).round() == 0
    X[0, 1][0] = "b"
    assert learner.predict(X).round() == 1
    X[0, 0] = 1.0
    assert learner.predict(X).round() == 3


def test_rare_ids_that_share_a_counter_seldom_get_features():
    X = records(9000, ids=2000)
    agent = taught(X[:1000])
    for start in range(1000, 9000, 1000):
        agent.update(X[start : start + 1000], np.arange(1000) % 2, arm=[0] * 1000)
    assert len(posterior_of(agent).state.encoding.growth.names) < 10


def test_pairs_of_one_arm_have_its_marginals_and_share_their_errors():
    posterior = posterior_of(taught(records(200)))
    X = np.array([[*row.values()] for row in records(4, seed=1)], object)[[0, 0, 1, 2, 3, 3]]
    pairs, alone = posterior.at_pairs(X, 1, 2), posterior.at(X, np.array([1]))
    assert_allclose(pairs.mean().T.ravel(), alone.mean()[0])
    assert_allclose(pairs.deviation().T.ravel(), alone.deviation()[0], rtol=1e-6)
    assert_allclose(pairs.root[0, 0], pairs.root[0, 1], atol=1e-4 * pairs.deviation().max())
