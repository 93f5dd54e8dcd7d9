"""A durable agent reads masks and frames as its template does."""

import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import FunctionTransformer

import bayesarms as ba


def agent(tokens):
    return ba.Agent([ba.Arm(t, learner=ba.BetaBernoulli()) for t in tokens], ba.ThompsonSampling())


def test_a_mask_follows_the_order_of_the_code(start):
    first = start(agent("ABC"))
    first.add_arm(ba.Arm("D", learner=ba.BetaBernoulli()))
    live = start(agent("CBA"))
    assert [arm.action_token for arm in live.arms] == list("CBAD")
    assert live.decide(available=[[True, False, False, False]])[0].token == "C"
    live = start(agent("ZABC"), migrate=True)
    assert live.decide(available=[[True, False, False, False, False]])[0].token == "Z"


def test_requests_that_take_turns_each_get_what_they_asked_for(start):
    live = start(agent("ABC"))
    requests = [(None, "ABC"), (2, "ABC"), (3, "ABC"), (2, "AB"), (None, "C")]
    for top_k, available in requests * 3:
        (decision,) = live.decide(top_k=top_k, available=list(available))
        assert len(decision.tokens) == (top_k or 1)
        assert set(decision.tokens) <= set(available)


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (
            pd.DataFrame({"size": pd.Categorical(["l"], ["s", "m", "l"], ordered=True)}),
            lambda X: X["size"].cat.codes.to_numpy()[:, None] * X["size"].cat.ordered,
        ),
        (
            pl.DataFrame({"size": pl.Series(["l"], dtype=pl.Enum(["s", "m", "l"]))}),
            lambda X: X["size"].to_physical().to_numpy()[:, None],
        ),
    ],
)
def test_a_categorical_column_keeps_its_categories(start, row, code):
    arms, transformer = [ba.Arm("A", learner=ba.NormalRegressor(1.0))], FunctionTransformer(code)
    template = ba.ContextualAgent(arms, ba.ThompsonSampling(), transformer=transformer)
    live = start(template, reward_window=None)
    live.reward(live.decide(row)[0], 1)
    assert live.snapshot().arm("A").learner.coef_ == pytest.approx([2 / (1 + 2**2)])
