"""scikit-learn's own checks of an estimator, and its tools."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bayesarms import (
    Agent,
    AutoLearner,
    BayesianGLM,
    BetaBernoulli,
    DirichletCategorical,
    GammaPoisson,
    NormalInverseGammaRegressor,
    NormalRegressor,
    ZeroInflated,
)

DO_NOT_APPLY = {
    "check_all_zero_sample_weights_error": "a weight of 0 means seen 0 times, and does nothing",
    "check_estimators_empty_data_messages": "an empty batch does nothing",
    "check_supervised_y_2d": "a column of outcomes is taken without a warning",
    "check_n_features_in_after_fitting": "the refusal is not in scikit-learn's words",
    "check_complex_data": "the refusal names the cell instead of using scikit-learn's words",
    "check_dtype_object": "a cell that is not a number is a ValueError, not a TypeError",
}
NOT_TO_COUNTERS = {"check_sample_weights_not_an_array": "X must have a length, to count its rows"}
NOT_TO_CLASSES = dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "it expects one prediction a row, not one a class",
)
NOT_TO_GLMS = {"check_regressors_train": "it scores against real targets, which no link can fit"}
NOT_TO_CLICKS = {"check_regressors_no_decision_function": "it has predict_proba on purpose"}
BROKEN_FOR_TWO_CLASSES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "1.6 gives the two fits different labels"
    for kind in ("dense", "sparse")
    if sklearn.__version__.startswith("1.6.")
}


class Binarised:
    """The checks make up any targets, and these learners rightly refuse most."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, binarise(y), sample_weight)

    def partial_fit(self, X, y, sample_weight=None):
        return super().partial_fit(X, binarise(y), sample_weight)


def binarise(y):
    if y is None:
        return None
    y = np.asarray(y).real.astype(float)
    return np.where(np.isfinite(y), y > 0, y)


class Beta(Binarised, BetaBernoulli): ...


class Dirichlet(Binarised, DirichletCategorical): ...


class GLM(Binarised, BayesianGLM): ...


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("learner", "excused"),
    [
        (Beta(), NOT_TO_COUNTERS | BROKEN_FOR_TWO_CLASSES),
        (GammaPoisson(), NOT_TO_COUNTERS),
        (Dirichlet({0: 1.0, 1: 1.0}), NOT_TO_COUNTERS | NOT_TO_CLASSES),
        (NormalRegressor(), {}),
        (NormalRegressor(covariance="diagonal"), {}),
        (NormalInverseGammaRegressor(fit_intercept=True), {}),
        (ZeroInflated(), NOT_TO_COUNTERS),
        (AutoLearner(), {}),
        (GLM(), NOT_TO_GLMS | NOT_TO_CLICKS | BROKEN_FOR_TWO_CLASSES),
        (GLM(link="log"), NOT_TO_GLMS),
    ],
)
def test_estimator_checks(learner, excused):
    results = check_estimator(learner, expected_failed_checks=DO_NOT_APPLY | excused, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 30


def test_a_grid_search_over_a_pipeline():
    X = np.random.default_rng(0).normal(size=(60, 2))
    pipeline = make_pipeline(StandardScaler(), NormalRegressor(fit_intercept=True))
    search = GridSearchCV(pipeline, {"normalregressor__alpha": [1e4, 0.1]}).fit(X, X @ [1, 2] + 3)
    assert search.best_params_ == {"normalregressor__alpha": 0.1}
    assert search.best_score_ > 0.99


@pytest.mark.parametrize("learner", [BetaBernoulli(), BayesianGLM(), AutoLearner()], ids=repr)
def test_predict_proba_of_clicks(learner):
    X, y = np.ones((400, 1)), np.arange(400) % 4 == 0
    pipeline = make_pipeline(learner).fit(X, y)
    assert learner.classes_.tolist() == [0, 1]
    np.testing.assert_allclose(pipeline.predict_proba(X[:2]), [[0.75, 0.25]] * 2, atol=0.01)
    assert learner.predict_proba(X[:0]).shape == (0, 2)


def test_predict_proba_of_classes_is_in_the_order_that_metrics_expect():
    learner = DirichletCategorical({"none": 5, "click": 3, "buy": 1}).fit([[1]], ["buy"])
    assert learner.classes_.tolist() == ["buy", "click", "none"]
    np.testing.assert_allclose(learner.predict_proba([[1]]), [[0.2, 0.3, 0.5]])
    mixed = DirichletCategorical({None: 3, "buy": 1})
    assert dict(zip(mixed.classes_, *mixed.predict_proba([[1]]), strict=True))[None] == 0.75


def test_amounts_have_no_predict_proba():
    amounts = AutoLearner().fit([[1], [2]], [3.0, 0.0])
    for learner in (GammaPoisson(), NormalRegressor(), BayesianGLM(link="log"), amounts):
        assert not hasattr(learner, "predict_proba")


@pytest.mark.parametrize("amount", [1, 2])
def test_an_arm_without_context_has_predict_proba_only_for_clicks(amount):
    agent = Agent(["A", "B"])
    agent.update([0, amount, 0, 0, 0, amount, 0], arm="A")
    assert hasattr(agent.arm("A").learner, "predict_proba") == (amount == 1)
