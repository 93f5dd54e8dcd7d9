"""`HashedFeatures` with long logs, slates, offsets and off-policy estimates."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesarms as ba
from bayesarms.evaluation import evaluate, replay
from bayesarms.features import _hashed
from tests.features.test_hashed import shop

CATALOGUE = pd.DataFrame({"colour": ["red", "red", "blue", None], "price": [5, 9.5, 20, 70]})
CATALOGUE.index.name = "id"
RATES = np.array([[0.5, 0.4, 0.1, 0.1], [0.1, 0.1, 0.5, 0.3]])
CITIES = pd.DataFrame({"city": ["Leeds", "York"]})


def logged(rows, seed=0):
    """Users, and the items that they were shown at random with their clicks."""
    rng = np.random.default_rng(seed)
    city, item = rng.integers(2, size=rows), rng.integers(4, size=rows)
    return CITIES.iloc[city].reset_index(drop=True), item, rng.random(rows) < RATES[city, item]


def predictors(agent):
    columns = pd.concat([CATALOGUE] * 2).to_dict("list")
    features = agent.arm_featurizer(CITIES.iloc[[0] * 4 + [1] * 4], [*range(4)] * 2, columns)
    return (features @ agent.learner.coef_).reshape(2, 4)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_hashed, "BLOCK", 8_000)


@pytest.mark.parametrize("extra", [None, "sample_weight", "offset"])
def test_the_order_of_a_long_log_makes_no_difference(small_blocks, extra):
    X, item, y = logged(4000)
    column, found = np.random.default_rng(1).integers(3, size=len(y)) / 10, []
    for order in (np.arange(len(y)), np.lexsort([item, y])):
        agent, more = shop(), {extra: column[order]} if extra else {}
        agent.update(X.iloc[order], y[order], arm=item[order], candidates=CATALOGUE, **more)
        found.append(agent.learner.coef_)
    assert_allclose(*found, atol=1e-9)
    assert_allclose(expit(predictors(agent) + 0.1 * (extra == "offset")), RATES, atol=0.08)


def test_blocks_come_close_to_one_joint_fit(small_blocks):
    X, item, y = logged(4000)
    agent, joint = shop(), ba.BayesianGLM(covariance="diagonal")
    agent.update(X, y, arm=item, candidates=CATALOGUE)
    features = agent.arm_featurizer(X, item, CATALOGUE.iloc[item].to_dict("list"))
    assert_allclose(agent.learner.predict(features), joint.fit(features, y).predict(features), 0.2)


def test_a_log_takes_less_memory_than_its_features(small_blocks):
    X, item, y = logged(6000)
    X = X.assign(**{f"c{i}": "x" for i in range(5)})
    wide = CATALOGUE[["colour"]].assign(**{f"c{i}": "x" for i in range(20)})
    agent = shop(learner=ba.NormalRegressor(covariance="diagonal"))
    agent.set_params(adapt=False)  # the watch has blocks of its own, which are not made small
    agent.fresh().update(X[:1001], y[:1001], arm=item[:1001], candidates=wide)  # lazy imports
    tracemalloc.start()
    try:
        agent.update(X, y, arm=item, candidates=wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(y) * 7 * 23 * 8 / 2


def test_an_interrupted_log_leaves_nothing(small_blocks, monkeypatch):
    (X, item, y), agent = logged(3000), shop()
    agent.update(X[:9], y[:9], arm=item[:9], candidates=CATALOGUE)
    before, blocks = agent.learner.coef_, _hashed.HashedFeaturizer._blocks

    def interrupted(*arguments):
        yield blocks(*arguments)[0]
        raise KeyboardInterrupt

    monkeypatch.setattr(_hashed.HashedFeaturizer, "_blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        agent.update(X, y, arm=item, candidates=CATALOGUE)
    assert np.array_equal(agent.learner.coef_, before)


@pytest.mark.parametrize("beta", [0.5, 1e7])
def test_a_slate_gives_the_exact_mean(beta):
    agent = shop(ba.HashedFeatures(6), learner=ba.NormalRegressor(2, beta, covariance="diagonal"))
    y, weights = np.array([1.0, -2, 0.5]), np.array([1.0, 3, 0.5])
    agent.update(
        CITIES.iloc[[0] * 3], y, sample_weight=weights, arm=[0, 1, 2], candidates=CATALOGUE
    )
    X = agent.arm_featurizer(CITIES[:1], range(3), CATALOGUE[:3].to_dict("list")).toarray()
    gains = np.linalg.solve(X @ X.T / 2 + np.diag(1 / (beta * weights)), y)
    assert_allclose(agent.learner.coef_, X.T @ gains / 2, atol=1e-6)


def test_many_draws_for_one_user_have_the_posteriors_covariance():
    class Watching(ba.ScoringPolicy):
        samples_needed = 20_000

        def scores(self, samples, arms, rng):
            seen.extend([samples[:, 0], arms.deviations[:, 0]])
            return arms.means

    seen, (X, item, y) = [], logged(50)
    agent = shop(learner=ba.NormalRegressor(covariance="diagonal"), policy=Watching())
    agent.update(X, y, arm=item, candidates=CATALOGUE)
    agent.pull(CITIES[:1], candidates=CATALOGUE)
    rows = agent.arm_featurizer(CITIES[:1], range(4), CATALOGUE.to_dict("list"))
    expected = (rows @ agent.learner.coef_covariance_ @ rows.T).toarray()
    assert_allclose(np.cov(seen[0]), expected, atol=0.04 * expected.max())
    assert_allclose(seen[1] ** 2, expected.diagonal())


def test_an_offset_leads_until_the_outcomes_say_otherwise():
    agent, offsets = shop(), [0, 0, 0, 8]
    assert agent.pull(CITIES, candidates=CATALOGUE, offset=offsets) == [3, 3]
    X, item, y = logged(2000)
    agent.update(X, y, arm=item, candidates=CATALOGUE, offset=offsets)
    assert agent.pull(CITIES[1:], candidates=CATALOGUE, offset=offsets) == [2]


@pytest.mark.parametrize("positions", [[1, 0.4], "learn"])
def test_positions_are_allowed_for(positions):
    (X, item, y), rng = logged(8000), np.random.default_rng(1)
    slot = (rng.random(len(y)) < np.where(item == 0, 0.8, 0.3)) * 1
    y &= rng.random(len(y)) < np.where(slot, 0.4, 1)
    learner = ba.BayesianGLM(covariance="diagonal")
    agent = ba.SharedModelAgent(
        [], ba.ThompsonUCB(), ba.HashedFeatures(12), learner, 0, positions=positions
    )
    agent.update(X, y, arm=item, candidates=CATALOGUE, slot=slot)
    assert_allclose(agent.positions_, [1, 0.4], atol=0.06)
    assert_allclose(expit(predictors(agent)), RATES, atol=0.07)
    for _ in range(2):
        (slate,) = agent.pull(CITIES[1:], candidates=CATALOGUE, top_k=2)
        agent.update(CITIES[1:], [[1, 0]])
    assert slate == [2, 3]


def test_evaluate_and_replay_find_what_it_earns():
    X, item, y = logged(3000)
    agent = shop(policy=ba.EpsilonGreedy(0))
    agent.update(X, y, arm=item, candidates=CATALOGUE)
    X, item, y = logged(1500, seed=1)
    log = {"X": X, "arm": item, "reward": y, "probability": 0.25, "candidates": CATALOGUE}
    estimate = evaluate(agent, **log).snipw
    assert estimate.lower < 0.5 < estimate.upper < 0.6
    assert RATES.mean() + 0.05 < replay(shop(), **log, runs=2).snipw.value < 0.56
