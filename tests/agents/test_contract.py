"""What all three agents promise about credit, choice and refusals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from bayesarms import (
    Arm,
    BayesianGLM,
    BetaBernoulli,
    ContextualAgent,
    EpsilonGreedy,
    ThompsonSampling,
)
from tests.support import (
    KINDS,
    add_arm,
    assert_same_beliefs,
    beliefs,
    make_agent,
    pull,
    tallies,
    teach,
    update,
    update_counts,
)

pytestmark = pytest.mark.parametrize("kind", KINDS)


def assert_credited(agent, kind, tokens, y, weight=None):
    """The agent knows just what one would that was told of each reward by name."""
    expected = make_agent(kind, [arm.action_token for arm in agent.arms])
    for i, token in enumerate(tokens):
        update(expected, [y[i]], 1.0 if weight is None else weight[i], arm=token)
    assert_same_beliefs(beliefs(agent), beliefs(expected))


def test_update_before_any_pull(kind):
    with pytest.raises(ValueError, match=r"pull.*arm="):
        update(make_agent(kind), 1)


def test_a_batch_credits_each_row_s_own_arm(kind):
    agent, y = make_agent(kind, "ABCDEF"), np.linspace(0, 1, 6)
    tokens = pull(agent, 6)
    assert len(set(tokens)) > 1
    assert agent.arm_to_update is None
    update(agent, y, range(6))
    assert_credited(agent, kind, tokens, y, range(6))


def test_one_arm_takes_any_number_of_rewards(kind):
    agent = make_agent(kind)
    (token,) = pull(agent)
    assert agent.arm_to_update is agent.arm(token)
    update(agent, [1, 0, 1])
    update(agent, 0)
    update(agent.select_for_update("B"), [0.5, 0.25])
    assert_credited(agent, kind, [token] * 4 + ["B"] * 2, [1, 0, 1, 0, 0.5, 0.25])


def test_naming_an_arm_leaves_the_latest_pull_alone(kind):
    agent = make_agent(kind)
    pull(agent, available=["A"])
    update(agent, 0, arm="B")
    update(agent, 1)
    assert_credited(agent, kind, "BA", [0, 1])


@pytest.mark.parametrize(
    ("weight", "each"),
    [(None, [1] * 4), (3, [3] * 4), ([2, 5], [2, 2, 5, 5]), ([[1, 2], [3, 4]], [1, 2, 3, 4])],
)
def test_slates_take_a_reward_a_slot(kind, weight, each):
    agent = make_agent(kind)
    first, second = pull(agent, 2, top_k=2)
    update(agent, [[1, 0], [0.5, 0.25]], weight)
    assert_credited(agent, kind, first + second, [1, 0, 0.5, 0.25], each)


def test_one_slate_takes_a_flat_list_and_uneven_slates_take_uneven_lists(kind):
    agent = make_agent(kind)
    (slate,) = pull(agent, top_k=2)
    agent.update(*([] if kind == "plain" else [[[1]]]), [1, 0])
    first, second = pull(agent, 2, top_k=2, available=[[False, False, True], [True] * 3])
    update(agent, [[0.5], [0.25, 1]])
    assert_credited(agent, kind, slate + first + second, [1, 0, 0.5, 0.25, 1])


@pytest.mark.parametrize(
    ("rows", "top_k", "y", "shape"),
    [
        (1, 2, 1, r"\(1, 2\)"),
        (1, 2, [1], r"\(1, 2\)"),
        (2, 2, [1, 0], r"\(2, 2\)"),
        (2, 3, np.ones((3, 2)), r"\(2, 3\)"),
        (3, None, 1, r"\(3,\)"),
        (3, None, [1, 0], r"\(3,\)"),
    ],
)
def test_rewards_of_the_wrong_shape_are_refused(kind, rows, top_k, y, shape):
    agent = make_agent(kind)
    pull(agent, rows, top_k=top_k)
    with pytest.raises(ValueError, match=shape):
        update(agent, y)
    assert not tallies(agent).any()


@pytest.mark.parametrize("replaced", [False, True])
def test_a_reward_for_a_removed_arm_names_it_unless_the_model_is_shared(kind, replaced):
    agent = make_agent(kind)
    pull(agent, available=["A"])
    agent.remove_arm("A")
    if replaced:
        add_arm(agent, "A")
    if kind == "shared":
        update(agent, 1)
        assert agent.learner.coef_.any()
        return
    with pytest.raises(ValueError, match="'A'"):
        update(agent, 1)
    assert not tallies(agent).any()


def test_credit_follows_an_arm_whose_place_has_moved(kind):
    agent = make_agent(kind)
    pull(agent, available=["B"])
    agent.remove_arm("A")
    add_arm(agent, "D")
    update(agent, 1)
    assert tallies(agent).tolist() == [[1, 1], [0, 0], [0, 0]]


def test_a_refused_call_changes_nothing(kind):
    agent, twin = (teach(make_agent(kind, learner=BayesianGLM), [0.5] * 3, 4) for _ in range(2))
    assert pull(agent) == pull(twin)
    for call, cause in [
        (lambda: update(agent, [1, 0, 1], arm=["A", "B", "Z"]), "'Z'.*row 2"),
        (lambda: update(agent, [1, 0, np.nan], arm=["A", "B", "C"]), "row 2 is nan"),
        (lambda: update(agent, [1, 0, 2], arm=["C", "B", "A"]), r"\[0, 1\].*row 2 is 2"),
        (lambda: update(agent, [1, 0], [1, -1], arm=["A", "B"]), "sample_weight.*row 1"),
        (lambda: update(agent, [1, 0], arm=["A"]), "arm has 1 rows"),
        (lambda: update(agent, 1, arm=None), "no arm None"),
        (lambda: update(agent, 1e200), r"1e\+200"),
        (lambda: update(agent, -1), "-1"),
        (lambda: update(agent, np.nan), "nan"),
        (lambda: update(agent, ["1"]), "'1'"),
        (lambda: update(agent, None), "None"),
        (lambda: update_counts(agent, ["A", "B"], [1, 3], [2, 2]), "Row 1"),
        (lambda: update_counts(agent, ["A", "B"], [1, -1], [2, 2]), "successes.*row 1"),
        (lambda: update_counts(agent, ["A", "Z"], [1, 1], [2, 2]), "'Z'"),
        (lambda: pull(agent, top_k=0), "top_k"),
        (lambda: pull(agent, top_k=-1), "top_k"),
        (lambda: pull(agent, top_k=True), "top_k"),
        (lambda: pull(agent, available=[]), "available"),
        (lambda: pull(agent, available=["A", "Z"]), "'Z'"),
        (lambda: pull(agent, available="AB"), "available"),
        (lambda: pull(agent, available=[True, False]), "available"),
        (lambda: pull(agent, 2, available=[[True] * 3, [False] * 3]), "available.*row 1"),
        (lambda: pull(agent, 2, available=np.ones((3, 2), dtype=bool)), r"\(2, 3\)"),
        (lambda: pull(agent, 2, available=[["A"], ["B", "C"]]), "available"),
        (lambda: pull(agent, available={"A": True, "B": np.nan}), "available"),
        (lambda: pull(agent, available={"A": "yes", "B": "no"}), "available"),
        (lambda: agent.decay(decay_rate=1.5), "decay_rate"),
        (lambda: agent.remove_arm("Z"), "'Z'"),
        (lambda: agent.select_for_update("Z"), "'Z'"),
        (lambda: add_arm(agent, "A"), "'A'"),
        (lambda: agent.add_arm(["D"]), "hashable"),
        (lambda: setattr(agent, "min_probability", 0.4), "min_probability"),
        (lambda: setattr(agent, "rng", -1), "random_seed"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            call()
    for each in (agent, twin):
        update(each, 1)
    assert_same_beliefs(beliefs(agent), beliefs(twin))
    assert pull(agent, 20) == pull(twin, 20)


def test_an_int_too_large_for_a_float_is_refused_by_row(kind):
    with pytest.raises(ValueError, match="row 1"):
        update(make_agent(kind), [1, 10**400], arm="A")


def test_an_empty_batch_does_nothing(kind):
    agent = make_agent(kind)
    update(agent, [])
    assert pull(agent, 0) == pull(agent, 0, top_k=2) == []
    update(agent, [])
    update(agent, [], arm=[])
    update(agent, pd.Series([], dtype=float), arm="A")
    update_counts(agent, [], [], [])
    update_counts(agent, ["A"], [0], [0])
    assert_same_beliefs(beliefs(agent), beliefs(make_agent(kind)))


def test_every_form_of_a_reward_is_the_same(kind):
    agent = make_agent(kind, "A")
    forms = [1, True, [1], np.float32(1), np.True_, np.ones((1, 1)), pd.Series([1]), pl.Series([1])]
    for y in forms:
        pull(agent)
        update(agent, y)
    assert_credited(agent, kind, "A" * 8, [1] * 8)


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pd.Categorical, pd.Index, pl.Series])
@pytest.mark.parametrize("tokens", [["C", "A", "C"], [2, 0, 2]])
def test_every_form_of_a_log_is_the_same(kind, column, tokens):
    agent = make_agent(kind, sorted(set(tokens)))
    update(agent, pd.Series([1, 0, 0.5], index=[9, 7, 8]), arm=column(tokens))
    assert_credited(agent, kind, tokens, [1, 0, 0.5])


def test_a_token_is_any_hashable(kind):
    tokens = [None, ("A", 1), ("B", 2), 0, "0", 2.5, frozenset("x"), np.datetime64("2020-01-01")]
    agent = make_agent(kind, tokens)
    for token in tokens:
        (chosen,) = pull(agent, available=[token])
        assert chosen is token
        update(agent, [1, 0], arm=token)
    update(agent, [1] * len(tokens), arm=tokens)
    assert tallies(agent).tolist() == [[3, 2]] * len(tokens)


@pytest.mark.parametrize(
    "available",
    [
        ("C", "A"),
        {"A", "C"},
        ["A", "A", "C"],
        np.array(["A", "C"]),
        pd.Series(["A", "C"]),
        pl.Series(["A", "C"]),
        {"C": True, "B": False, "A": True},
        {"C": 5, "B": 0, "A": 1},
        pd.Series({"B": False, "A": True, "C": True}),
        [True, False, True],
        [[1, 0, 1]],
        pd.DataFrame({"B": [False], "C": [True], "A": [True]}),
        pl.DataFrame({"C": [True], "A": [True], "B": [False]}),
        pd.DataFrame([[True, False, True]]),
        pd.DataFrame({"A": [True], "B": [False], "C": [True]}, dtype="boolean"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_form_of_availability_is_the_same(kind, available):
    assert sorted(pull(make_agent(kind), top_k=3, available=available)[0]) == ["A", "C"]


def test_stock_indexed_by_number_is_not_read_as_tokens(kind):
    agent = make_agent(kind, range(3))
    assert pull(agent, top_k=3, available=pd.Series({2: True, 0: False, 1: False})) == [[2]]
    assert pull(agent, top_k=3, available=np.array([False, True, False])) == [[1]]
    assert pull(agent, top_k=3, available=[1]) == [[1]]
    with pytest.raises(ValueError, match="available"):
        pull(agent, available=np.array([0, 0, 1]))  # flags for arm 2, or the tokens 0 and 1?


def test_decay_halves_the_evidence_once(kind):
    agent = teach(make_agent(kind), [0.25, 0.5, 1], times=8)
    agent.decay(decay_rate=0.5)
    assert_same_beliefs(beliefs(agent), beliefs(teach(make_agent(kind), [0.25, 0.5, 1], times=4)))


def test_decay_before_any_data_does_nothing(kind):
    agent = make_agent(kind)
    agent.decay(decay_rate=0.5)
    assert_same_beliefs(beliefs(agent), beliefs(make_agent(kind)))


def test_one_seed_gives_the_same_choices_after_add_arm(kind):
    first, second = make_agent(kind, seed=5), make_agent(kind, seed=5)
    add_arm(first, "D")
    add_arm(second, "D")
    choices = pull(first, 50)
    assert choices == pull(second, 50)
    assert "D" in choices


def test_the_policy_and_the_stream_can_be_assigned(kind):
    agent = make_agent(kind, seed=3)
    choices = pull(agent, 30)
    agent.rng = np.random.default_rng(3)
    assert pull(agent, 30) == choices
    teach(agent, [0.5, 0.51, 0.5], times=2).policy = EpsilonGreedy(0)
    assert pull(agent, 30) == ["B"] * 30


def test_an_arm_comes_back_with_its_evidence(kind):
    agent = teach(make_agent(kind), [0.1, 0.5, 0.9], times=10)
    arm, before = agent.arm("A"), beliefs(agent)
    agent.remove_arm("A")
    assert "A" not in pull(agent, 50)
    agent.add_arm(arm)
    assert_allclose(beliefs(agent).means, before.means[[1, 2, 0]])


def test_no_arms(kind):
    if kind != "shared":  # whose requests may bring candidates
        with pytest.raises(ValueError, match="arms"):
            make_agent(kind, [])
    agent = make_agent(kind, "A")
    agent.remove_arm("A")
    with pytest.raises(ValueError, match="no arm available"):
        pull(agent)
    agent.decay(decay_rate=0.5)
    add_arm(agent, "B")
    assert pull(agent) == ["B"]


def test_the_floor_must_fit_every_arm(kind):
    agent = make_agent(kind, min_probability=0.3)
    with pytest.raises(ValueError, match="min_probability"):
        add_arm(agent, "D")
    assert len(agent.arms) == 3


def test_the_repr_is_short(kind):
    assert "['A', 'B', 'C']" in repr(make_agent(kind))
    assert len(repr(make_agent(kind, range(100)))) < 100


def test_an_agent_that_would_ignore_its_contexts_is_refused(kind):
    arms = [Arm(token, learner=BetaBernoulli()) for token in "AB"]
    with pytest.raises(ValueError, match=r"ignore its contexts.*AutoLearner"):
        ContextualAgent(arms, ThompsonSampling())
