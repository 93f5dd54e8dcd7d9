"""Items that come with each request, held equal to the same items as arms."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesarms import (
    EXP3A,
    UCB1,
    Arm,
    ArmFeatures,
    AutoLearner,
    BayesianGLM,
    BayesianUCB,
    ContextualAgent,
    EpsilonGreedy,
    HashedFeatures,
    NormalInverseGammaRegressor,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
    ThompsonUCB,
    load,
)

ITEMS = pd.DataFrame(
    {"price": [1.0, -0.5, 0.2, 2.0], "new": [0.0, 1.0, 1.0, 0.0]},
    index=["hat", "cap", "bag", "tie"],
)
USER = [[0.5, -1.0]]


def without_arms(learner=None, policy=None, **options):
    learner, policy = learner or NormalRegressor(1.0), policy or ThompsonSampling()
    return SharedModelAgent([], policy, ArmFeatures(), learner, 0, **options)


def with_arms(learner=None, policy=None, identity=False):
    arms, features = [Arm(token) for token in ITEMS.index], ArmFeatures(ITEMS, identity=identity)
    return SharedModelAgent(
        arms, policy or ThompsonSampling(), features, learner or NormalRegressor(1.0), 0
    )


def a_log(rows=60):
    rng = np.random.default_rng(1)
    return rng.normal(size=(rows, 2)), rng.random(rows) < 0.4, rng.choice(ITEMS.index, rows)


def assert_same_weights(first, second):
    np.testing.assert_allclose(first.learner.coef_, second.learner.coef_, atol=1e-9)


FORMS = {
    "pandas": ITEMS,
    "other column order": ITEMS[["new", "price"]],
    "bools": ITEMS.astype({"new": bool}),
    "polars": pl.DataFrame({"id": list(ITEMS.index), **ITEMS.to_dict("list")}),
    "dict of dicts": ITEMS.to_dict("index"),
    "dict of lists": {token: list(row) for token, row in ITEMS.iterrows()},
    "dict of series": dict(ITEMS.iterrows()),
}


@pytest.mark.parametrize("learner", [NormalRegressor, NormalInverseGammaRegressor, BayesianGLM])
@pytest.mark.parametrize("policy", [ThompsonSampling, EpsilonGreedy])
def test_candidates_learn_and_choose_as_arms_do(learner, policy):
    X, y, shown = a_log()
    free, fixed = without_arms(learner(), policy()), with_arms(learner(), policy())
    free.update(X, y, arm=shown, candidates=ITEMS)
    fixed.update(X, y, arm=shown)
    assert_same_weights(free, fixed)
    assert free.pull(X, candidates=ITEMS, top_k=2) == fixed.pull(X, top_k=2)
    np.testing.assert_allclose(
        free.action_probabilities(X[:3], candidates=ITEMS), fixed.action_probabilities(X[:3])
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_result(form):
    X, y, shown = a_log()
    agent, plain = without_arms(), without_arms()
    for each, table in ((agent, FORMS[form]), (plain, ITEMS)):
        each.pull(USER, candidates=ITEMS)
        each.update(X, y, arm=shown, candidates=table)
    assert_same_weights(agent, plain)
    assert agent.decide(X[:4], candidates=FORMS[form]) == plain.decide(X[:4], candidates=ITEMS)


def test_each_row_may_have_its_own_list_and_a_token_its_own_features_there():
    lists = [{"a": [1.0], "b": [2.0], "c": [3.0]}, {"a": [5.0]}, {"c": [-1.0], "d": [4.0]}]
    X = np.ones((3, 1))
    agent, plain = without_arms(policy=EpsilonGreedy(0)), without_arms()
    for each in (agent, plain):
        each.update([[1]], [1], 100, arm="z", candidates={"z": [1.0]})
    agent.update([[1]], [-1], 100, arm="z", candidates={"z": [-1.0]})
    plain.update([[1]], [-1], 100, arm="z", candidates={"z": [-1.0]})
    assert agent.pull(X, candidates=lists, top_k=2) == [["c", "b"], ["a"], ["d", "c"]]
    agent.update(X, [[1, 2], [3], [4, 5]])
    rows = {0: [3.0], 1: [2.0], 2: [5.0], 3: [4.0], 4: [-1.0]}
    plain.update(np.ones((5, 1)), [1, 2, 3, 4, 5], arm=list(rows), candidates=rows)
    assert_same_weights(agent, plain)
    table = agent.action_probabilities(X, candidates=lists)
    np.testing.assert_array_equal(table, [[0, 0, 1], [1, 0, 0], [0, 1, 0]])


def by_lookup(table):
    return lambda X, tokens: np.column_stack([X, table.loc[tokens].to_numpy()])


def by_columns(X, tokens, candidates):
    return np.column_stack([X, candidates["price"], candidates["new"]])


@pytest.mark.parametrize("kind", ["ArmFeatures", "lookup", "columns", "auto"])
def test_a_late_reward_learns_from_the_features_as_they_were(kind):
    def run(changed):
        items = ITEMS.copy()
        featurizer = {"lookup": by_lookup(items), "columns": by_columns}.get(kind, ArmFeatures())
        learner = AutoLearner() if kind == "auto" else NormalRegressor(1.0)
        agent = SharedModelAgent([], ThompsonSampling(), featurizer, learner, 0)
        (decision,) = agent.decide(USER, candidates=items, top_k=3)
        if changed:
            items["price"] *= 10
            agent.decide(USER, candidates=items)
            decision = pickle.loads(pickle.dumps(decision))
        agent.reward(decision, [1, 0, 2])
        items["price"] = ITEMS["price"]
        return agent.action_probabilities(USER, candidates=items)

    np.testing.assert_array_equal(run(changed=True), run(changed=False))


def test_update_after_pull_uses_the_features_and_offsets_of_the_pull():
    items, offset = ITEMS.copy(), np.array([0.3, -0.2, 0.1, 0.5])
    for repeated in ({}, {"candidates": ITEMS[::-1]}, {"offset": offset.copy()}):
        agent, plain = without_arms(), without_arms()
        own, numbers = items.copy(), offset.copy()
        (slate,) = agent.pull(USER, candidates=own, offset=numbers, top_k=2)
        own["price"], numbers[:] = 99.0, 99.0
        agent.update(USER, [[1, 0]], **repeated)
        plain.update(USER * 2, [1, 0], arm=slate, candidates=ITEMS, offset=offset)
        assert_same_weights(agent, plain)


def test_an_auto_learner_reads_raw_candidates_and_finds_what_pays():
    rng, agent = np.random.default_rng(0), without_arms(AutoLearner())
    for batch in range(12):
        tokens = [f"item {batch}-{i}" for i in range(6)]
        items = pd.DataFrame({"kind": ["shoe", "hat", None] * 2, "price": rng.random(6)}, tokens)
        users = pd.DataFrame({"likes": rng.choice(["shoe", "hat"], 40)})
        chosen = agent.pull(users, candidates=items)
        suits = items.kind[chosen].to_numpy() == users.likes.to_numpy()
        agent.update(users, suits + rng.normal(0, 0.1, 40))
    assert suits.mean() > 0.9


def test_nothing_is_kept_for_the_items_seen():
    agent = without_arms(BayesianGLM(1.0), ThompsonUCB(), adapt=False)
    rng, sizes = np.random.default_rng(0), []
    for request in range(60):
        items = {f"item {request:03}-{i}": rng.normal(size=3) for i in range(10)}
        (decision,) = agent.decide(USER, candidates=items, top_k=2)
        agent.reward(decision, [1, 0])
        sizes.append(len(pickle.dumps(agent)))
    assert sizes[-1] - sizes[1] < 50


def test_fewer_candidates_than_slots_give_a_shorter_slate():
    (decision,) = without_arms().decide(USER, candidates=ITEMS[:2], top_k=5)
    assert sorted(decision.tokens) == ["cap", "hat"]


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        (ITEMS.iloc[[0, 1, 0]], "duplicates are \\['hat'\\]"),
        (ITEMS[["price"]], "new"),
        (ITEMS.assign(size=1), "size"),
        (ITEMS[:0], "empty"),
        ([], "empty"),
        ({}, "empty"),
        (ITEMS.assign(price=[np.nan, 1, 1, 1]), "price"),
        (ITEMS.assign(new="yes"), "new"),
        (ITEMS.rename_axis("item_id").reset_index(), "set_index"),
        (ITEMS.reset_index(drop=True).assign(sku=[7, 8, 9, 10])[2:], "set_index.*rename_axis"),
        (ITEMS.reset_index(drop=True), "set_index.*rename_axis"),
        (ITEMS.set_axis(["hat", None, "a", "b"]), "Row 1 of candidates has no token"),
        ({"sku": [7, 8], "price": [1, 2]}, "dict of columns"),
        ({"hat": {"price": 1, "new": [0, 1]}}, r"column 'new' is \[0, 1\]"),
        ({"hat": {"price": [1, 2], "new": [3, 4]}}, r"column 'price' is \[1, 2\]"),
        (["hat", "cap"], "no features"),
        ([ITEMS, ITEMS], "2 lists or tables, but X has 1 rows"),
        (ITEMS.reset_index().to_dict("records"), "records"),
        ({"a": [1, 2], "b": [1]}, "'b' has 1 features"),
    ],
)
def test_bad_candidates_are_named_and_change_nothing(candidates, message):
    agent = without_arms()
    agent.pull(USER, candidates=ITEMS)
    before = pickle.dumps(agent)
    with pytest.raises(ValueError, match=message):
        agent.decide(USER, candidates=candidates)
    with pytest.raises(ValueError, match=message):
        agent.update(USER, [1], arm="hat", candidates=candidates)
    assert pickle.dumps(agent) == before


def hashed():
    learner = NormalRegressor(covariance="diagonal")
    return SharedModelAgent([], ThompsonSampling(), HashedFeatures(8), learner)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize("lists", [[[101, 102], [103, 104]], [["a", "b"], ["c", "d"]]])
def test_each_row_may_have_its_own_tokens(form, lists):
    slates = hashed().pull([[0], [1]], candidates=form(lists), top_k=2)
    assert [*map(sorted, slates)] == lists


@pytest.mark.parametrize("make", [hashed, lambda: without_arms(NormalRegressor(1.0))])
def test_a_log_may_hold_its_items_features_as_they_were(make):
    log = pd.DataFrame({"item": [*"abab"], "price": [1, 2, 3.5, 2], "y": [1, 0, 0.5, 2]})
    tables = [{item: {"price": price}} for item, price in zip(log.item, log.price, strict=True)]
    agents, X = [], np.arange(4.0)[:, None]
    for candidates in (tables, log.set_index("item")[["price"]], pl.DataFrame(log.iloc[:, :2])):
        agents.append(agent := make())
        agent.update(X, log.y, arm=log.item, candidates=candidates, offset=log.price / 10)
        assert agent.learner.coef_ == pytest.approx(agents[0].learner.coef_)
    with pytest.raises(ValueError, match="duplicates"):
        make().update(X, log.y, arm=[*"baba"], candidates=log.set_index("item")[["price"]])


def test_a_filtered_frame_never_serves_its_row_numbers():
    movies = pd.DataFrame({"movie_id": [71, 72, 73], "year": [1999, 2004, 2010]})
    recent = movies[movies.year > 2000]
    for call in (
        lambda: hashed().pull(USER, candidates=recent),
        lambda: hashed().pull([[0], [1]], candidates=[recent, movies]),
        lambda: hashed().update(USER, [1], arm=1, candidates=recent),
        lambda: SharedModelAgent([], ThompsonSampling(), ArmFeatures(movies), NormalRegressor(1.0)),
    ):
        with pytest.raises(ValueError, match=r"set_index.*rename_axis"):
            call()
    assert {*hashed().pull(USER, candidates=recent.set_index("movie_id"), top_k=2)[0]} == {72, 73}
    assert {*hashed().pull(USER, candidates=recent.rename_axis("id"), top_k=2)[0]} == {1, 2}


def test_an_agent_that_uses_offsets_needs_them_with_a_named_arm():
    agent = with_arms()
    shown = agent.pull(USER, offset=[1, 2, 3, 4])
    for twin in (agent, agent.fresh()):
        for call in (
            lambda twin=twin: twin.update(USER, [1], arm=shown),
            lambda twin=twin: twin.update(USER, 1, arm="hat"),
            lambda twin=twin: twin.select_for_update("hat").update(USER, 1),
            lambda twin=twin: twin.update_counts(USER, "hat", [1], [2]),
        ):
            with pytest.raises(ValueError, match="need offset="):
                call()
        twin.update(USER, 1, arm="hat", offset=0)


def test_an_agent_with_a_model_for_each_arm_takes_tokens_and_offsets():
    def make():
        arms = [Arm(token, learner=NormalRegressor(1.0)) for token in "ABC"]
        return ContextualAgent(arms, EpsilonGreedy(0), 0)

    agent, twin, X = make(), make(), np.ones((2, 1))
    lists, offset = [["C", "A"], ["B", "C"]], {"A": 2.0, "B": 0.0, "C": 1.0}
    assert agent.pull(X, candidates=lists, offset=offset) == ["A", "C"]
    agent.update(X, [3.0, 5.0])
    twin.update(X, [1.0, 4.0], arm=["A", "C"])
    assert [a.learner.predict([[1]]) for a in agent.arms] == [
        a.learner.predict([[1]]) for a in twin.arms
    ]


def test_lists_and_offsets_in_another_order_than_the_rows_are_refused():
    X, order = pd.DataFrame({"age": [1, 2]}, ["ann", "bo"]), ["bo", "ann"]
    with pytest.raises(ValueError, match="candidates"):
        hashed().pull(X, candidates=pd.Series([["a"], ["b"]], order))
    with pytest.raises(ValueError, match="offset"):
        hashed().pull(X, candidates=["a", "b"], offset=pd.DataFrame(np.eye(2), order, ["a", "b"]))


def test_a_refused_first_call_fixes_no_columns():
    agent = without_arms(BayesianGLM())
    with pytest.raises(ValueError, match="y"):
        agent.update(USER, [7], arm="hat", candidates=ITEMS)
    assert agent.pull([[1.0]], candidates={"a": [1, 2, 3]}) == ["a"]


def test_calls_that_cannot_work_say_why():
    agent = without_arms()
    with pytest.raises(ValueError, match="candidates="):
        agent.pull(USER)
    with pytest.raises(ValueError, match="candidates="):
        agent.update(USER, [1], arm="hat")
    with pytest.raises(ValueError, match=r"'sock'.* not among the candidates"):
        agent.update(USER, [1], arm="sock", candidates=ITEMS)
    assert with_arms().pull(USER, candidates=ITEMS, available=["hat"]) == ["hat"]
    separate = ContextualAgent([Arm("hat", learner=NormalRegressor(1.0))], ThompsonSampling())
    with pytest.raises(ValueError, match="SharedModelAgent"):
        separate.pull(USER, candidates=ITEMS)


def test_a_policy_that_needs_counts_is_refused():
    with pytest.raises(ValueError, match="UCB1"):
        without_arms(policy=UCB1())
    agent = with_arms(policy=UCB1())
    assert agent.pull(USER, candidates=["cap"]) == ["cap"]
    with pytest.raises(ValueError, match="UCB1"):
        agent.pull(USER, candidates={"sock": [1, 1]})


@pytest.mark.parametrize("policy", [ThompsonUCB, BayesianUCB, EXP3A, EpsilonGreedy])
def test_other_policies_find_the_best_candidate(policy):
    agent, X = without_arms(policy=policy()), np.ones((400, 1))
    shown = np.resize(ITEMS.index, 400)
    agent.update(X, (shown == "tie") * 1.0, arm=shown, candidates=ITEMS)
    assert agent.action_probabilities(X[:1], candidates=ITEMS).argmax() == 3


def test_tokens_alone_choose_among_arms_and_strangers_join_them():
    agent, X, y, shown = with_arms(identity=True), *a_log()
    agent.update(X, y, arm=shown)
    twin = copy.deepcopy(agent)
    assert agent.pull(X, candidates=["cap", "tie"]) == twin.pull(X, available=["cap", "tie"])
    mixed = {"cap": ITEMS.loc["cap"], "sock": {"price": 1.0, "new": 1.0}}
    (decision,) = agent.decide(USER, candidates=mixed, top_k=2)
    agent.reward(decision, [1, 1])
    assert len(agent.arms) == 4
    assert len(agent.learner.coef_) == len(twin.learner.coef_)


def test_the_floor_is_capped_at_an_even_split():
    agent = without_arms(policy=EpsilonGreedy(0), min_probability=0.4)
    agent.update(USER, [1], arm="tie", candidates=ITEMS)
    np.testing.assert_allclose(agent.action_probabilities(USER, candidates=ITEMS), 0.25)


def test_a_catalogue_may_have_a_floor_that_suits_only_its_shortlists():
    features, arms = ArmFeatures(np.arange(500.0)[:, None]), map(Arm, range(500))
    agent = SharedModelAgent(
        arms, EpsilonGreedy(0), features, NormalRegressor(1.0), min_probability=0.01
    )
    agent.update(USER, [1], arm=499)
    np.testing.assert_allclose(
        agent.action_probabilities(USER, candidates=[0, 499]), [[0.01, 0.99]]
    )
    with pytest.raises(ValueError, match="more than 1"):
        agent.min_probability = 0.02


@pytest.mark.parametrize("learner", [BayesianGLM, AutoLearner])
@pytest.mark.parametrize("used", [False, True])
def test_an_agent_with_no_arms_is_saved(tmp_path, learner, used):
    agent, (X, y, shown) = without_arms(learner()), a_log()
    if used:
        agent.update(X, y, arm=shown, candidates=ITEMS)
    agent.save(tmp_path / "agent")
    loaded = load(tmp_path / "agent")
    table = ITEMS[["new", "price"]] if used else ITEMS
    assert loaded.decide(X[:3], candidates=table) == agent.decide(X[:3], candidates=ITEMS)


def test_a_function_that_reads_candidates_is_saved(tmp_path):
    agent = SharedModelAgent([Arm("hat")], ThompsonSampling(), by_columns, NormalRegressor(1.0), 0)
    agent.update(USER, [1], arm="cap", candidates=ITEMS)
    agent.save(tmp_path / "agent")
    loaded = load(tmp_path / "agent", like=agent)
    assert loaded.decide(USER, candidates=ITEMS) == agent.decide(USER, candidates=ITEMS)


def test_workers_with_no_arms_merge():
    (X, y, shown), agent, whole = a_log(), without_arms(), without_arms()
    whole.update(X, y, arm=shown, candidates=ITEMS)
    for worker, part in zip(
        [agent.fresh(), agent.fresh()], np.split(np.arange(60), 2), strict=True
    ):
        worker.update(X[part], y[part], arm=shown[part], candidates=ITEMS)
        agent.merge(worker)
    assert_same_weights(agent, whole)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("identity", [False, True])
def test_a_slate_is_learned_after_one_of_its_items_is_removed(late, identity):
    agent, kept = with_arms(identity=identity), with_arms(identity=identity)
    for each in (agent, kept):
        (choice,) = each.decide(USER, top_k=3) if late else each.pull(USER, top_k=3)
        if each is agent:
            each.remove_arm((choice.tokens if late else choice)[1])
        each.reward(choice, [0, 1, 0]) if late else each.update(USER, [[0, 1, 0]])
    assert_same_weights(agent, kept)


def test_counts_take_candidates():
    agent, plain = without_arms(BayesianGLM()), without_arms(BayesianGLM())
    agent.update_counts(USER * 2, ["hat", "cap"], [1, 2], [3, 2], candidates=ITEMS, offset=[1, -1])
    shown, offset = ["hat"] * 3 + ["cap"] * 2, {"hat": 1, "cap": -1, "bag": 0, "tie": 0}
    plain.update(USER * 5, [1, 0, 0, 1, 1], arm=shown, candidates=ITEMS, offset=offset)
    assert_same_weights(agent, plain)


class TestOffset:
    def test_a_linear_model_learns_what_the_offset_leaves(self):
        (X, y, shown), offset = a_log(), pd.Series([3.0, 1.0, -2.0, 0.5], ITEMS.index)
        plain = with_arms()
        plain.update(X, y - offset[shown].to_numpy(), arm=shown)
        forms = (offset, offset[::-1], offset.to_dict(), list(offset), offset[shown].to_numpy())
        for form in (*forms, np.tile(offset, (60, 1))):
            agent = with_arms()
            agent.update(X, y, arm=shown, offset=form)
            assert_same_weights(agent, plain)

    @pytest.mark.parametrize("learner", [BayesianGLM, NormalRegressor, AutoLearner])
    def test_a_strong_offset_rules_before_there_is_evidence(self, learner):
        agent = without_arms(learner())
        slates = agent.pull(USER * 5, candidates=ITEMS, offset=[-300, 0, -100, -200], top_k=1)
        assert slates == [["cap"]] * 5

    def test_a_right_ranker_leaves_a_logistic_model_nothing_to_learn(self):
        rng, logits = np.random.default_rng(0), pd.Series([-3.0, 1.0, -1.0, 0.0], ITEMS.index)
        X, _, shown = a_log(20_000)
        y = rng.logistic(size=len(X)) < logits[shown].to_numpy()
        agent = without_arms(BayesianGLM())
        agent.update(X, y, arm=shown, candidates=ITEMS, offset=logits)
        assert np.abs(agent.learner.coef_).max() < 0.25

    def test_a_decision_keeps_its_offsets_and_available_still_applies(self):
        agent, plain, offset = with_arms(), with_arms(), [50, 40, 30, 20]
        (decision,) = agent.decide(USER, offset=offset, available=["cap", "tie"], top_k=2)
        assert (decision.tokens, decision.offsets) == (("cap", "tie"), (40, 20))
        agent.reward(decision, [41, 19])
        plain.update(USER * 2, [1, -1], arm=["cap", "tie"])
        assert_same_weights(agent, plain)

    @pytest.mark.parametrize(
        ("offset", "message"),
        [([1, 2], "2 numbers for 4"), ([1, 2, np.nan, 3], "offset"), ({"hat": 1}, "cap")],
    )
    def test_bad_offsets_are_named(self, offset, message):
        with pytest.raises(ValueError, match=message):
            without_arms().pull(USER, candidates=ITEMS, offset=offset)

    def test_numbers_that_might_be_by_row_or_by_candidate_are_refused(self):
        with pytest.raises(ValueError, match="one for each row or one for each candidate"):
            with_arms().update(USER * 4, [1] * 4, arm=["cap"] * 4, offset=[1, 2, 3, 4])
