"""A transformer that was fitted again is refused, since the weights no longer fit its features."""

import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bayesarms as ba

NUMBERS = np.random.default_rng(0).normal([1e9, 0, 0], size=(20, 3))
TOWNS = pd.DataFrame({"town": ["Leeds", "York"], "age": [20, 30]})
ENCODER = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("transformer", "X", "other"),
    [
        (StandardScaler(), NUMBERS, NUMBERS + np.array([0, 0.1, 0])),
        (make_pipeline(StandardScaler(), PCA(2)), NUMBERS, NUMBERS[:10]),
        (ENCODER, TOWNS, TOWNS.replace("Leeds", "Zennor")),
        (TfidfVectorizer(), ["red hat", "red cap"], ["red hat", "red bag"]),
        (TfidfVectorizer(), ["red hat", "red cap"], ["red hat", "hat cap"]),
    ],
)
def test_only_a_transformer_that_is_fitted_alike_loads(tmp_path, shared, transformer, X, other):
    def build(rows):
        fitted = clone(transformer).fit(rows)
        if shared:
            features = ba.ArmFeatures(transformer=fitted)
            return ba.SharedModelAgent(["A"], None, features, ba.NormalRegressor())
        return ba.ContextualAgent([ba.Arm("A", learner=ba.NormalRegressor())], transformer=fitted)

    agent = build(X)
    agent.update(X, np.ones(len(X)), arm="A")
    agent.save(path := tmp_path / "agent")
    assert ba.load(path, like=build(X[::-1])).pull(X[:1]) == ["A"]
    with pytest.raises(ValueError, match="transformer has been fitted again"):
        ba.load(path, like=build(other))
