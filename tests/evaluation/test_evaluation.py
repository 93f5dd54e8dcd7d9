"""Off-policy estimates against the textbook formulas and against simulated truth."""

import pickle
from dataclasses import astuple
from typing import ClassVar

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from bayesarms import Arm, EpsilonGreedy, NormalRegressor, SharedModelAgent
from bayesarms.evaluation import evaluate
from tests import support
from tests.support import KINDS, make_agent, teach

RATES, LOGGING = np.array([0.2, 0.4, 0.6]), np.array([0.5, 0.3, 0.2])
TARGET, EVEN = np.array([0.1, 0.2, 0.7]), np.full(3, 1 / 3)


def clicks(rows=2000, rates=RATES, logging=LOGGING, seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.choice(3, rows, p=logging)
    return {"arm": arm, "reward": rng.random(rows) < rates[arm], "probability": logging[arm]}


def adaptive(seed):
    agent, rng, rows = make_agent("plain", range(3), seed=seed), np.random.default_rng(seed + 1), []
    for _ in range(5):
        arm, chance = zip(*((d.token, d.probability) for d in agent.decide(100)), strict=True)
        agent.update(reward := rng.random(100) < RATES[list(arm)], arm=list(arm))
        rows.append((arm, reward, chance))
    return dict(zip(("arm", "reward", "probability"), np.hstack(rows), strict=True))


def linear(rows=2000, seed=0):
    """Arms 0, 1 and 2 pay -x, 0 and x, with little noise."""
    rng = np.random.default_rng(seed)
    X, arm = rng.uniform(-1, 1, (rows, 2)), rng.integers(3, size=rows)
    reward = (arm - 1) * X[:, 0] + rng.normal(0, 0.1, rows)
    return {"arm": arm, "reward": reward, "probability": 1 / 3, "X": X}


def figures(result):
    """Rows for the three estimators; columns for value, lower and upper."""
    return np.array(astuple(result)[:3])


def covers(result, truth):
    _, lower, upper = figures(result).T
    return (lower <= truth) & (truth <= upper)


def width(estimate):
    return estimate.upper - estimate.lower


def test_estimates_equal_the_textbook_formulas():
    log = clicks(50_000)
    target = np.random.default_rng(1).dirichlet([1, 1, 1], 50_000)
    weight = target[np.arange(50_000), log["arm"]] / log["probability"]
    result, terms = evaluate(target, **log, level=0.9), weight * log["reward"]
    assert result.ipw.value == pytest.approx(terms.mean())
    assert result.snipw.value == pytest.approx(terms.sum() / weight.sum())
    assert result.effective_sample_size == pytest.approx(weight.sum() ** 2 / (weight**2).sum())
    oracle = target @ RATES + weight * (log["reward"] - RATES[log["arm"]])
    assert result.dr.value == pytest.approx(oracle.mean(), abs=0.2 * stats.sem(oracle))
    for estimate, rows in ((result.ipw, terms), (result.dr, oracle)):
        assert 1 < width(estimate) / (2 * stats.norm.ppf(0.95) * stats.sem(rows)) < 1.03
    assert result.reliable
    assert str(result).endswith("Reliable.")


@pytest.mark.parametrize(
    ("make", "truth"),
    [
        (lambda seed: clicks(500, seed=seed), RATES.mean()),
        (lambda seed: clicks(1000, RATES / 100, seed=seed), RATES.mean() / 100),
        (lambda seed: clicks(500, logging=np.array([0.99, 0.005, 0.005]), seed=seed), RATES.mean()),
        (adaptive, RATES.mean()),
    ],
    ids=["plain", "rare clicks", "heavy weights", "adaptive"],
)
def test_intervals_cover_the_truth(make, truth):
    hits = [covers(evaluate(EVEN, **make(seed)), truth) for seed in range(200)]
    assert np.mean(hits, axis=0).min() >= 0.93


NAMED = dict(zip("ABC", TARGET, strict=True))
FORMS = {
    "dict": dict(reversed(NAMED.items())),
    "dict of columns": {token: [chance] * 2000 for token, chance in NAMED.items()},
    "series": pd.Series(NAMED).iloc[::-1],
    "pandas": pd.DataFrame([NAMED] * 2000, index=range(2000, 0, -1))[["C", "A", "B"]],
    "polars": pl.DataFrame([NAMED] * 2000),
    "one-row frame": pl.DataFrame([NAMED]),
    "list": TARGET.tolist(),
    "float32": np.tile(TARGET, (2000, 1)).astype(np.float32),
    "sparse": sparse.coo_matrix(np.tile(TARGET, (2000, 1))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_target_gives_one_answer(form):
    log, bare = clicks(), form in ("list", "float32", "sparse")
    named = log | {"arm": np.array(list("ABC"))[log["arm"]]}
    result = evaluate(FORMS[form], **named, arms=list("ABC") if bare else None)
    np.testing.assert_allclose(figures(result), figures(evaluate(TARGET, **log)), rtol=1e-6)


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.Series, pl.Series, lambda c: c[:, None]])
def test_every_form_of_column_gives_one_answer(form):
    log = clicks()
    assert evaluate(TARGET, **{k: form(v) for k, v in log.items()}) == evaluate(TARGET, **log)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("policy", ["ThompsonSampling", "EpsilonGreedy", "own"])
def test_an_agent_is_its_action_probabilities_and_stays_untouched(kind, policy):
    make = support.POLICIES.get(policy, support.OwnPolicy)
    agent = teach(make_agent(kind, range(3), make(), min_probability=0.05), RATES, times=10)
    log = clicks(1000) | {"X": np.ones((1000, 1))}
    chances = agent.action_probabilities(1 if kind == "plain" else [[1.0]])
    counts, state = support.tallies(agent), agent.rng.bit_generator.state
    result = evaluate(agent, **log)
    np.testing.assert_allclose(figures(result), figures(evaluate(chances, **log)), atol=0.01)
    assert agent.rng.bit_generator.state == state
    np.testing.assert_array_equal(support.tallies(agent), counts)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_contextual_agent_is_run_at_each_rows_context(kind):
    agent, past, log = make_agent(kind, range(3), EpsilonGreedy(0.0)), linear(seed=1), linear()
    agent.update(pd.DataFrame(past["X"], columns=["x", "z"]), past["reward"], arm=past["arm"])
    frame = pl.DataFrame({"z": log["X"][:, 1], "x": log["X"][:, 0]})
    result = evaluate(agent, **log | {"X": frame}, level=0.999)
    assert covers(result, 0.5).all()  # the mean of |x|
    assert result == evaluate(agent, **log, level=0.999)
    assert width(result.dr) < 0.6 * width(result.ipw)


def test_contexts_that_only_the_agents_featurizer_reads():
    def features(users, tokens):
        return np.eye(3)[tokens] * [[user["size"]] for user in users]

    arms, log = [Arm(i) for i in range(3)], clicks()
    agent = SharedModelAgent(arms, EpsilonGreedy(0.0), features, NormalRegressor(mu=[0, 0, 1]))
    assert evaluate(agent, **log, X=[{"size": 1}] * 2000) == evaluate([0, 0, 1], **log)


def test_availability_limits_an_agent():
    agent, log = teach(make_agent("plain", range(3), EpsilonGreedy(0.0)), RATES), clicks()
    assert evaluate(agent, **log, available=[0, 1]) == evaluate([0, 1, 0], **log)
    mask = np.tile([[True, True, True], [True, False, False]], (1000, 1))
    chances = np.tile([[0, 0, 1], [1, 0, 0]], (1000, 1))
    assert evaluate(agent, **log, available=mask) == evaluate(chances, **log)


def test_a_reward_model_narrows_the_interval_and_is_not_itself_fitted():
    log, model = linear(), LinearRegression()
    frame = pd.DataFrame({"x": log["X"][:, 0], "shop": ["north", "south"] * 1000})
    encoder = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    blind = evaluate([0, 0, 1], **log | {"X": None}).dr
    for options in (
        {},
        {"X": sparse.csr_matrix(log["X"] * [1e6, 1e-6])},
        {"reward_model": model},
        {"reward_model": make_pipeline(encoder, model), "X": frame},
    ):
        dr = evaluate([0, 0, 1], **log | options).dr
        assert dr.value == pytest.approx(log["X"][:, 0].mean(), abs=0.015)
        assert width(dr) < 0.75 * width(blind)
    assert not hasattr(model, "coef_")
    assert evaluate([0, 0, 1], **log | {"X": frame}).dr == blind


def test_no_row_is_predicted_by_a_model_that_saw_it():
    class Spy(RegressorMixin, BaseEstimator):
        asked: ClassVar = set()

        def fit(self, X, y):
            self.seen_ = set(X[:, 0])
            return self

        def predict(self, X):
            assert not self.seen_ & set(X[:, 0])
            self.asked.update(X[:, 0])
            return np.zeros(len(X))

    result = evaluate(TARGET, **clicks(), X=np.arange(2000)[:, None], reward_model=Spy())
    assert len(Spy.asked) == 2000
    assert result.dr.value == pytest.approx(result.ipw.value)


def test_a_model_that_learns_noise_by_heart_costs_width_not_truth():
    log = clicks() | {"X": np.random.default_rng(1).normal(size=(2000, 1))}
    result = evaluate(TARGET, **log, reward_model=DecisionTreeRegressor(), level=0.999)
    assert covers(result, TARGET @ RATES).all()
    assert width(result.dr) > width(result.snipw)


@pytest.mark.parametrize(("shift", "scale"), [(1000, 50), (0, 1e-6), (0, -1)])
def test_estimates_follow_the_units_of_the_reward(shift, scale):
    log = linear()
    moved = figures(evaluate(TARGET, **log | {"reward": shift + scale * log["reward"]}))
    expected = shift + scale * figures(evaluate(TARGET, **log))
    np.testing.assert_allclose(np.sort(moved[1:]), np.sort(expected[1:]))


def one_heavy_row():
    log = clicks(20_000)
    log["arm"][0], log["probability"][0] = 2, 1e-3
    return log


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (clicks(50), "short"),
        (clicks(1), "short"),
        (clicks(logging=np.array([0.99, 0.005, 0.005])), "heavy weights"),
        (one_heavy_row(), "One row"),
        (clicks(rates=RATES / 200), "Too few clicks"),
        (clicks(rates=RATES * 0), "Too few clicks"),
        (clicks(rates=RATES + 1), "differ from 1"),
        (
            clicks(logging=np.array([0.5, 0.5, 0])),
            "70.0% of its choices to arms that the log never",
        ),
        (clicks() | {"probability": 0.5}, "weights average"),
        (clicks() | {"probability": 0.1}, "weights average"),
    ],
)
def test_a_log_that_cannot_support_an_answer_says_why(log, reason):
    result = evaluate(TARGET, **log)
    assert not result.reliable
    assert "Not reliable" in str(result)
    assert reason in str(result)
    value, lower, upper = figures(result).T
    assert ((lower <= value) & (value <= upper) & (lower < upper)).all()


@pytest.mark.parametrize("unseen_rate", [0, 1])
def test_intervals_allow_an_unseen_arm_any_reward(unseen_rate):
    result = evaluate(TARGET, **clicks(logging=np.array([0.5, 0.5, 0])), level=0.999)
    assert covers(result, TARGET @ [*RATES[:2], unseen_rate]).all()


def shunned(rows, probability, seed):
    """The target gives 1.5% of its rows to an arm that pays far less, and that the log shuns."""
    rng = np.random.default_rng(seed)
    best, special = rng.integers(10, size=rows), rng.random(rows) < 0.015
    logging = np.full((rows, 10), 1.0)
    logging[np.arange(rows), best - 1] = logging[np.arange(rows), best - 2] = 9 * probability
    logging /= logging.sum(axis=1, keepdims=True)
    arm = (logging.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    reward = 10.0 * (arm == best) + rng.normal(0, 0.1, rows)
    log = {"arm": arm, "reward": reward, "probability": logging[np.arange(rows), arm]}
    return np.eye(10)[best - special], log, 10 * (1 - special.mean())


@pytest.mark.parametrize(("rows", "probability"), [(3000, 0), (50_000, 0), (3000, 0.002)])
def test_choices_that_the_log_lacks_are_allowed_for_where_its_weights_cannot_show_them(
    rows, probability
):
    for seed in range(3):
        target, log, truth = shunned(rows, probability, seed)
        assert covers(evaluate(target, **log, level=0.99), truth).all()


def test_arms_that_neither_policy_could_choose_widen_nothing():
    log, rng = clicks(20_000, RATES / 10, EVEN), np.random.default_rng(1)
    target = np.column_stack([np.tile(TARGET, (20_000, 1)), np.zeros((20_000, 3))])
    moved = rng.random(20_000) < 0.5  # in these rows, three other arms were on offer
    target[moved] = np.roll(target[moved], 3, axis=1)
    result = evaluate(target, **log | {"arm": log["arm"] + 3 * moved})
    assert width(result.snipw) == pytest.approx(width(evaluate(TARGET, **log).snipw))


def test_a_target_that_shares_no_choice_with_the_log():
    result = evaluate({0: 0, "<new>": 1}, **clicks())
    assert (result.reliable, result.effective_sample_size) == (False, 0)
    assert np.isnan(result.snipw.value)
    np.testing.assert_array_equal(figures(result)[:, 1:], [[0, 1]] * 3)
    assert "&lt;new&gt;" in result._repr_html_()
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_logged_arm_that_the_target_lacks_has_no_weight():
    log = clicks()
    result = evaluate({1: 0.5, 2: 0.5}, **log)
    np.testing.assert_allclose(figures(result), figures(evaluate([0, 0.5, 0.5], **log)))
    assert result.reliable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"probability": [0.5, 0.5, p]}, r"\(0, 1\].*row 2") for p in (0, 1.5, -1, np.nan, None)),
        ({"probability": [0.5, 0.5]}, "probability has 2 rows"),
        ({"arm": [0, 1]}, "arm has 2 rows"),
        ({"X": np.ones((4, 1))}, "X has 4 rows"),
        ({"reward": [1, np.inf, 0]}, "reward.*row 1"),
        ({"reward": [], "arm": [], "probability": []}, "empty"),
        ({"arm": [1, 2, 3]}, "Row 2 of arm is 3.*arms="),
        ({"arm": ["0", "1", "2"]}, "Row 0 of arm is '0'.*arms="),
        ({"target": {"0": 0.5, "1": 0.5}}, "row 0 has 0, and the target has '0', '1'"),
        *(({"target": NAMED, "arm": ["A", t, "B"]}, "missing in row 1") for t in (None, pd.NA)),
        ({"target": NAMED, "arm": [["A"], ["B"], ["C"]]}, "one token per row"),
        ({"target": [TARGET, TARGET]}, "target has 2 rows"),
        ({"target": [TARGET, TARGET, 2 * EVEN]}, "row 2 sums to 2"),
        ({"target": [0.6, 0.6, -0.2]}, "-0.2 for arm 2"),
        ({"target": [0.5, 0.5, np.nan]}, "nan for arm 2"),
        ({"target": np.full((3, 2, 3), 1 / 3)}, r"shape \(3, 2, 3\)"),
        ({"target": EpsilonGreedy()}, "must be an agent"),
        ({"target": make_agent("contextual", range(3))}, "pass X"),
        ({"target": make_agent("plain", range(3)), "arms": [0, 1, 2]}, "arms"),
        ({"arms": [0, 1, 1]}, "different arm each"),
        ({"available": [0]}, "available"),
        ({"level": 95}, "level"),
        ({"reward_model": LinearRegression}, "reward_model"),
        ({"reward_model": LogisticRegression()}, "classifier"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"target": TARGET, "arm": [0, 1, 2], "reward": [1, 0, 1], "probability": 0.5}
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate(**good | change)


def test_memory_does_not_grow_with_rows_times_arms():
    rng, rows, arms = np.random.default_rng(0), 100_000, 1000  # 800 MB as one table
    log = {
        "arm": rng.integers(arms, size=rows),
        "reward": rng.random(rows),
        "probability": 1 / arms,
    }
    agent = make_agent("plain", range(arms), EpsilonGreedy())
    assert support.peak_bytes(lambda: evaluate(agent, **log)) < 30e6
    log = {**log, "arm": np.arange(20_000) % arms, "reward": log["reward"][:20_000]}
    agent = make_agent("contextual", range(arms), EpsilonGreedy())
    X = rng.normal(size=(20_000, 1))
    assert support.peak_bytes(lambda: evaluate(agent, **log, X=X)) < 80e6


@pytest.mark.parametrize("one", [1.0000000000000004, np.float32(1.0000001)])
def test_a_probability_that_is_1_but_for_rounding_is_1(one):
    assert evaluate({"A": one}, arm="A", reward=[2, 4], probability=one).snipw.value == 3
    assert evaluate({"A": 1}, arm="A", reward=[2, 4], probability=one).ipw.value == 3
