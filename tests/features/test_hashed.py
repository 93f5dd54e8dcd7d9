"""`HashedFeatures`: what it makes of raw columns, and how agents learn through it."""

import gc
import pickle
import tracemalloc
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesarms as ba
from bayesarms import Arm, HashedFeatures

USERS = [
    {"city": "Leeds", "age": 31, "new": True, "score": -0.5},
    {"city": None, "age": 58, "new": False, "score": None},
]
ITEMS = {
    "hat": {"colour": "red", "price": 19.5},
    "cap": {"colour": "blue", "price": None},
    "bag": {"colour": "red", "price": 120.0},
}


def shop(features=None, arms=(), learner=None, policy=None):
    learner = learner or ba.BayesianGLM(covariance="diagonal")
    features, policy = features or HashedFeatures(12), policy or ba.ThompsonSampling()
    return ba.SharedModelAgent(map(Arm, arms), policy, features, learner, 0)


def taught(users=USERS, items=ITEMS, **options):
    agent = shop(**options)
    agent.update(users, [1, 0], arm=["hat", "cap"], candidates=items)
    return agent


def row(user, item=None, token="hat", **options):
    columns = item and {name: [value] for name, value in item.items()}
    matrix = HashedFeatures(26, **options)([user], [token], columns)
    return dict(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))


def overlap(first, second):
    """The prior covariance of two rows' predictions, less that of the constant."""
    return sum(value * second.get(column, 0) for column, value in first.items()) - 100


@pytest.mark.parametrize(("left", "right"), [(1, 1), (3, 2), (12, 9)])
def test_the_prior_is_the_same_however_many_columns_there_are(left, right):
    user, item = ({f"c{i}": "x" for i in range(count)} for count in (left, right))
    crossed, plain = row(user, item), row(user, item, interactions=False)
    assert (len(crossed), len(plain)) == ((1 + left) * (2 + right), 2 + left + right)
    assert overlap(crossed, crossed) == pytest.approx(1 / 4 + 1 / 4 + 1 / 8 + 1 / 2 + 1 / 16)
    assert overlap(plain, plain) == pytest.approx(1 / 4 + 1 / 4 + 1 / 8)
    assert plain.items() <= crossed.items()


def test_a_token_takes_the_place_of_missing_columns():
    assert overlap(bare := row({"a": "x"}), bare) == pytest.approx(1 / 4 + 1 / 4 + 1 / 2)


def test_rows_share_the_features_of_what_they_have_in_common():
    first = row({"a": "x", "b": "y"}, {"a": "z"})
    half_the_user, item, half_the_crosses = 1 / 8, 1 / 4, 1 / 4
    assert overlap(first, row({"a": "x", "b": "-"}, {"a": "z"}, "cap")) == pytest.approx(
        half_the_user + item + half_the_crosses
    )
    assert overlap(first, row({"a": "z", "b": "x"}, {"a": "y"}, "cap")) == pytest.approx(0)
    assert len(row({"a": "x"}, {"a": "z"}).keys() & row({"a": "z"}, {"a": "x"}, "cap").keys()) == 1


def test_crosses_spread_evenly_over_the_weights():
    users = [{"id": i // 100} for i in range(10_000)]
    matrix = HashedFeatures(26)(users, [i % 100 for i in range(10_000)])
    used = np.unique(matrix.indices)
    assert stats.chisquare(np.bincount(used >> 18)).pvalue > 0.001
    assert len(used) > 100 * 101


@pytest.mark.parametrize(
    ("value", "near", "far"),
    [(0.5, 0.55, -0.5), (33, 36, 70), (1.1e6, 1.2e6, 9e7), (0.0021, 0.0022, 0.05)],
)
def test_near_numbers_are_more_alike_than_far_ones_in_any_unit(value, near, far):
    first = row({"x": value})
    alike = [overlap(first, row({"x": other}, token="cap")) for other in (near, far)]
    assert alike[0] > alike[1] + 0.05
    assert overlap(first, first) < 2


def test_a_number_equals_its_numeral_and_shares_a_feature_with_its_category():
    assert row({"x": 1234}) == row({"x": "1234"}) != row({"x": "01234"})
    category = HashedFeatures(26)(pd.DataFrame({"x": pd.Categorical([1234])}), ["cap"])
    category = dict(zip(category.indices, category.data, strict=True))
    assert overlap(row({"x": 1234}), category) > 0.1
    assert overlap(row({"x": 1235}), category) == pytest.approx(0)


def test_a_date_counts_by_its_hour_and_weekday():
    monday = row({"x": datetime(2025, 1, 6, 9)})
    assert monday == row({"x": pd.Timestamp("2031-03-03 09:59")})
    assert monday != row({"x": datetime(2025, 1, 7, 9)}) != row({"x": datetime(2025, 1, 7, 10)})


@pytest.mark.parametrize(
    "values",
    [
        (1, 1.0, True, np.int8(1), np.float32(1), np.True_),
        (0, -0.0, False),
        (None, np.nan, pd.NA, pd.NaT),
        ("é", np.str_("é")),
    ],
)
def test_equal_values_hash_alike(values):
    assert all(
        row({"x": each}, {"y": each}) == row({"x": values[0]}, {"y": values[0]}) for each in values
    )


def test_equal_tokens_hash_alike():
    assert all(row({"x": 1}, token=t) == row({"x": 1}, token=1) for t in (1.0, True, np.int64(1)))
    assert row({"x": 1}, token=(1, "a")) == row({"x": 1}, token=(np.int64(1), np.str_("a")))
    assert row({"x": 1}, token=("a", "b")) != row({"x": 1}, token=("b", "a"))
    assert row({"x": 1}, token=frozenset([0, 8])) == row({"x": 1}, token=frozenset([8, 0]))


def test_a_row_does_not_depend_on_the_others_in_its_batch():
    values = ["x", None, 3, 0.25, -700.5, datetime(2025, 1, 1)] * 2000
    features, tokens = HashedFeatures(), ["hat"] * len(values)
    batch = features([{"a": value} for value in values], tokens, {"b": values[::-1]})
    for i in [*range(6), len(values) - 1]:
        alone = features([{"a": values[i]}], ["hat"], {"b": [values[::-1][i]]})
        assert (alone != batch[[i]]).nnz == 0


def test_tables_of_any_kind_and_column_order_teach_the_same():
    users, items = pd.DataFrame(USERS), pd.DataFrame(ITEMS.values(), ITEMS)
    forms = [
        (users, items),
        (users.iloc[:, ::-1].astype({"city": "category"}), items.iloc[::-1, ::-1]),
        (users.convert_dtypes(), items.convert_dtypes()),
        (pl.DataFrame(USERS), pl.DataFrame([{"id": t, **item} for t, item in ITEMS.items()])),
        ([dict(reversed(user.items())) for user in USERS], [ITEMS, items]),
    ]
    expected = taught().learner.coef_
    assert np.count_nonzero(expected) > 50
    for form in forms:
        assert_allclose(taught(*form).learner.coef_, expected, atol=1e-9)


def test_a_request_of_text_is_read_as_any_other_is():
    user, items = {"city": "Leeds", "os": "mac"}, {"hat": {"colour": "red", "size": "S"}}
    agents = shop(), shop()
    for y in (1, 0):
        agents[0].update([user], y, arm="hat", candidates=items)
        agents[1].update(
            pd.DataFrame([user]).iloc[:, ::-1].astype("category"),
            y,
            arm="hat",
            candidates={"hat": {"size": np.str_("S"), "colour": "red"}},
        )
    assert_allclose(agents[0].learner.coef_, agents[1].learner.coef_)


def test_a_gap_does_not_change_the_rest_of_its_column():
    users = [{"age": 31, "new": True}, {"age": None, "new": None}]
    features = HashedFeatures()
    expected = features(pd.DataFrame(users[:1]), ["hat"])
    for frame in (pd.DataFrame(users), pd.DataFrame(users).convert_dtypes(), pl.DataFrame(users)):
        assert (features(frame, ["hat", "hat"])[[0]] != expected).nnz == 0


@pytest.mark.parametrize("bits", [2, 12])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": True, "mu": 0.1}, {"link": "log"}])
def test_an_agent_does_what_it_would_with_the_features_from_a_function(bits, options):
    features = HashedFeatures(bits)

    def function(X, tokens, candidates):
        return features(X, tokens, candidates)

    results = []
    for each in (features, function):
        agent = shop(each, learner=ba.BayesianGLM(100, covariance="diagonal", **options))
        agent.update(USERS, [1, 0], arm=["hat", "cap"], candidates=ITEMS)
        agent.update(USERS[:1], 1, arm="bag", candidates=ITEMS)
        agent.update(USERS[1:], 0, arm="bag", candidates=ITEMS, offset=0.5)
        agent.update(USERS[1:], 1, sample_weight=0, arm="hat", candidates=ITEMS, offset=0)
        chances = agent.action_probabilities(USERS, candidates=ITEMS)
        results.append((agent.learner.coef_, agent.learner.coef_covariance_.diagonal(), chances))
    for ours, plain, tolerance in zip(*results, (1e-9, 1e-9, 0.03), strict=True):
        assert_allclose(ours, plain, atol=tolerance)


@pytest.mark.parametrize(
    "learner",
    [ba.BayesianGLM(covariance="diagonal"), ba.NormalInverseGammaRegressor(), ba.AutoLearner()],
)
def test_it_learns_who_likes_what_and_carries_it_to_new_items(learner):
    agent, colours = shop(HashedFeatures(7), learner=learner), ["red", "blue"] * 100
    cities = ["Leeds", "Leeds", "York", "York"] * 50
    catalogue = pd.DataFrame({"colour": colours}).rename_axis("id")
    users = pd.DataFrame({"city": cities})
    agent.update(users, [1, 0, 0, 1] * 50, arm=catalogue.index, candidates=catalogue)
    new = {"rose": {"colour": "red"}, "sky": {"colour": "blue"}}
    assert agent.pull(users[1:3], candidates=new) == ["rose", "sky"]


def test_arms_need_no_columns():
    agent, users = shop(arms=["hat", "cap"]), [{"city": "Leeds"}, {"city": "York"}]
    agent.update_counts(users * 2, ["hat", "hat", "cap", "cap"], [90, 10, 10, 90], 1000)
    agent.add_arm(Arm("bag"))
    assert agent.pull(users, available=["hat", "cap"]) == ["hat", "cap"]
    assert_allclose(agent.summary(users[:1]).mean[:2], [0.09, 0.01], atol=0.01)
    with pytest.raises(ValueError, match="other arms have no features"):
        agent.add_arm(Arm("tie"), features={"colour": "red"})


def test_an_item_is_the_same_from_a_table_from_add_arm_and_as_a_candidate():
    added = shop()
    for token, features in ITEMS.items():
        added.add_arm(Arm(token), features)
    for agent in (added, shop(HashedFeatures(12, table=ITEMS), ITEMS)):
        agent.update(USERS, [1, 0], arm=["hat", "cap"])
        assert_allclose(agent.learner.coef_, taught().learner.coef_)
    assert_allclose(taught(arms=ITEMS).learner.coef_, taught().learner.coef_)


def test_a_decision_carries_its_columns_to_another_agent():
    first, second = shop(), shop()
    (decision,) = first.decide(USERS[:1], candidates=ITEMS, top_k=2)
    first.update(USERS[:1] * 2, [1, 0], arm=list(decision.tokens), candidates=ITEMS)
    second.reward(pickle.loads(pickle.dumps(decision)), [1, 0])
    assert_allclose(second.learner.coef_, first.learner.coef_, atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"arms": ITEMS},
        {"arms": ITEMS, "features": HashedFeatures(9, False, table=ITEMS)},
        {"learner": ba.AutoLearner()},
    ],
)
def test_it_is_saved_without_code_and_merges(tmp_path, options):
    agent = taught(**options)
    agent.save(tmp_path / "agent")
    loaded, merged = ba.load(tmp_path / "agent"), agent.fresh()
    merged.merge(loaded)
    assert repr(loaded.arm_featurizer)[:40] == repr(agent.arm_featurizer)[:40]
    expected = agent.action_probabilities(USERS, candidates=ITEMS)
    for twin in (loaded, merged, pickle.loads(pickle.dumps(agent))):
        assert_allclose(twin.action_probabilities(USERS, candidates=ITEMS), expected, atol=0.002)


def test_other_hashes_do_not_merge():
    for other in (HashedFeatures(11), HashedFeatures(12, False), ba.ArmFeatures()):
        with pytest.raises(ValueError, match="differ"):
            shop(other).merge(taught())


@pytest.mark.parametrize(
    ("users", "items", "message"),
    [
        (USERS, list(ITEMS), "colour"),
        (USERS, {"hat": {"colour": "red"}}, "price"),
        ([{"city": "York"}], ITEMS, "age"),
        ([["York", 3]], ITEMS, "2 columns, but 4"),
        ([{**USERS[0], "age": np.inf}], ITEMS, "'age'.*inf"),
        ([{**USERS[0], "city": [["York"]]}], ITEMS, "'city'.*lists"),
        (USERS, {object(): ITEMS["hat"]}, "another process"),
    ],
)
def test_what_cannot_be_hashed_as_before_is_refused(users, items, message):
    with pytest.raises(ValueError, match=message):
        taught().pull(users, candidates=items)


def test_columns_cannot_gain_names():
    agent = shop(arms="AB")
    agent.pull([["Leeds"]])
    with pytest.raises(ValueError, match="no names"):
        agent.pull([{"city": "Leeds"}])


def test_limits():
    for bits in (0, 27, 1.5):
        with pytest.raises(ValueError, match="bits"):
            HashedFeatures(bits)
    with pytest.raises(ValueError, match="10,000 crosses"):
        shop().pull([["x"] * 200], candidates={"hat": ["y"] * 200})
    with pytest.raises(ValueError, match="covariance='diagonal'"):
        shop(HashedFeatures(), learner=ba.BayesianGLM())


def test_memory_does_not_grow_with_the_items_seen():
    agent = shop()

    def serve(requests):
        for request in requests:
            items = {f"{request}-{i}": {"maker": f"m{request}{i}"} for i in range(100)}
            agent.pull(users := [{"id": request}], candidates=items)
            agent.update(users, 0)
        gc.collect()  # it also empties Python's lists of freed tuples
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = serve(range(100)), serve(range(100, 150))  # caches fill at first
    finally:
        tracemalloc.stop()
    assert after - before < 5000 * 8


@pytest.mark.parametrize(
    "value",
    [
        lambda u: 50 + 4 * u,
        lambda u: 51.46 + 0.1 * u,
        lambda u: 19.95 if u < 0.5 else 19.99,
        lambda u: 2**60 + int(4 * u),
        lambda u: ["news", f"topic {int(4 * u)}"],
    ],
)
def test_close_values_are_told_apart(value):
    rng, agent = np.random.default_rng(0), shop(HashedFeatures(16), "AB", policy=ba.ThompsonUCB())
    u, arms = rng.random(1000), rng.choice(["A", "B"], 1000)
    X, best = [{"x": value(each), "y": 0.5} for each in u], np.where(u < 0.5, "A", "B")
    agent.update(X, rng.random(1000) < 0.2 + 0.6 * (arms == best), arm=arms)
    assert np.mean(agent.pull(X[:200]) == best[:200]) > 0.9


def test_plain_text_has_the_features_that_it_has_beside_a_number():
    alone, both = (HashedFeatures(26)([["a", "b"], ["c", x]], ["A", "A"]) for x in ("d", 1.5))
    assert_allclose((alone[:1] - both[:1]).data, 0)


def test_parts_that_both_learned_do_not_merge():
    with pytest.raises(ValueError, match="learned apart"):
        taught().merge(taught())
