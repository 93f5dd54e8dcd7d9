"""pandas labels never pair rows, or pick arms, in a way that the user did not mean."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import bayesarms as ba
from bayesarms.evaluation import evaluate

X = pd.DataFrame({"u": [1.0, 2.0, 3.0], "v": [0.0, 1.0, 0.0]})
Y = pd.Series([1, 0, 0])
BY_TOKEN = pd.Series({"C": 1, "B": 0, "A": 0})


def plain(tokens="ABC"):
    arms = [ba.Arm(token, learner=ba.BetaBernoulli()) for token in tokens]
    return ba.Agent(arms, ba.ThompsonSampling(), 0)


def contextual(function=None, **options):
    arm = ba.Arm("A", function, ba.NormalRegressor(1.0))
    return ba.ContextualAgent([arm], ba.ThompsonSampling(), 0, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda: plain().update(BY_TOKEN, arm=list("ABC")),
        lambda: plain().update_counts(BY_TOKEN.index, BY_TOKEN.sort_index(), BY_TOKEN + 5),
        lambda: contextual().update(X[::-1], Y, arm="A"),
        lambda: contextual().pull(X[::-1], available=pd.DataFrame({"A": [True] * 3})),
        lambda: ba.NormalRegressor(1.0).fit(X, Y, sample_weight=Y[::-1]),
        lambda: evaluate(pd.DataFrame({"A": [1.0] * 3}), arm="A", reward=Y[::-1], probability=1),
    ],
)
def test_the_same_labels_in_two_orders_are_refused(call):
    with pytest.raises(ValueError, match="different orders"):
        call()


def test_labels_that_agree_or_are_unrelated_go_by_position():
    agent = plain([0, 1, 2])
    agent.update(Y, arm=[2, 0, 1])
    agent.update(Y[::-1], arm=pd.Series([2, 0, 1])[::-1])
    agent.update_counts([2, 0, 1], Y.set_axis([7, 8, 9]), trials=1)
    assert [arm.learner.alpha_ for arm in agent.arms] == [1, 1, 4]


def test_a_default_index_that_might_be_tokens_is_refused():
    flags = pd.Series([True, False, False])
    assert plain([0, 1, 2]).pull(available=flags) == [0]
    assert plain([30, 10, 20]).pull(available=flags) == [30]
    with pytest.raises(ValueError, match="tokens or positions"):
        plain([2, 0, 1]).pull(available=flags)


def test_named_rows_that_a_transformer_gets_as_they_are_must_be_in_order():
    agent = contextual(transformer=FunctionTransformer(np.array))
    agent.update(X, Y, arm="A")
    assert agent.pull([X.iloc[0]]) == ["A"]
    for rows in ([X.iloc[0][["v", "u"]]], list(X[["v", "u"]].itertuples(index=False))):
        with pytest.raises(ValueError, match="has the order"):
            agent.pull(rows)


def test_a_catalogue_may_have_numbered_columns():
    features = ba.ArmFeatures(pd.DataFrame(np.eye(3)), interactions=False, identity=False)
    assert features([[5.0]], [1]).tolist() == [[1, 5, 0, 1, 0]]


def test_a_transformer_that_works_in_place_scales_a_row_once():
    agent = contextual(transformer=StandardScaler(copy=False).fit([[0.0], [10.0]]))
    agent.reward(agent.decide(np.array([[10.0]]))[0], 1)
    assert agent.arm("A").learner.coef_ == pytest.approx([0.5])


def test_an_error_in_a_reward_function_names_its_arm():
    with pytest.raises(ValueError, match="reward function of arm 'A'"):
        contextual(lambda rate, X: rate * X["u"]).pull(X)
