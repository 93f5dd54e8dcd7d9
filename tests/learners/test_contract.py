"""What every built-in learner promises."""

import copy
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import bayesarms
from tests.support import CONJUGATE, FIXED_PRIOR, LEARNERS, REGRESSORS, is_built_in

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 3)), RNG.integers(0, 2, 30)
PROBES = RNG.normal(size=(4, 3))

every = pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
fixed_prior = pytest.mark.parametrize("make", FIXED_PRIOR.values(), ids=FIXED_PRIOR)
conjugate = pytest.mark.parametrize("make", CONJUGATE.values(), ids=CONJUGATE)
regressors = pytest.mark.parametrize("make", REGRESSORS.values(), ids=REGRESSORS)

row = st.tuples(*[st.integers(-12, 12).map(lambda v: v / 4)] * 3, st.integers(0, 1))
logs = st.lists(row, min_size=1, max_size=10).map(np.array)


def assert_same(first, second, probes=PROBES, atol=1e-8):
    """Equal posteriors predict alike, and turn one seed into the same draws."""
    assert_allclose(first.predict(probes), second.predict(probes), rtol=atol, atol=atol)
    ours, theirs = (m.set_params(random_state=0).sample(probes, 5) for m in (first, second))
    assert_allclose(ours, theirs, rtol=atol, atol=atol)


def test_every_public_learner_is_covered():
    public = {getattr(bayesarms, name) for name in bayesarms.__all__}
    learners = {thing for thing in public if is_built_in(thing, "partial_fit")}
    assert learners == {type(make()) for make in LEARNERS.values()}


@every
@pytest.mark.parametrize("rows", [0, 30])
def test_predict_is_the_mean_of_the_draws(make, rows):
    learner = make(random_state=0).fit(X[:rows], Y[:rows])
    draws = learner.sample(PROBES / 2, size=10_000)
    assert draws.shape[:2] == (10_000, 4)
    error = draws.mean(axis=0) - learner.predict(PROBES / 2)
    assert (np.abs(error) < 4.5 * draws.std(axis=0) / 100).all()


@every
def test_a_seed_repeats_and_its_stream_moves_on(make):
    first, second = (make(random_state=1).fit(X, Y) for _ in range(2))
    draws = first.sample(PROBES)
    assert_array_equal(draws, second.sample(PROBES))
    assert (draws != first.sample(PROBES)).all()
    assert (make().sample(PROBES) != make().sample(PROBES)).all()


@conjugate
@settings(max_examples=15)
@given(logs, st.randoms(use_true_random=False))
def test_a_batch_equals_its_rows_in_any_order(make, log, random):
    one_by_one = make()
    for i in random.sample(range(len(log)), len(log)):
        one_by_one.partial_fit(log[i : i + 1, :3], log[i : i + 1, 3])
    assert_same(one_by_one, make().fit(log[:, :3], log[:, 3]))


@every
@settings(max_examples=10)
@given(logs, st.data())
def test_a_weight_equals_repetition_in_any_order(make, log, data):
    times = data.draw(st.lists(st.integers(0, 4), min_size=len(log), max_size=len(log)))
    repeated = np.random.default_rng(0).permutation(np.repeat(log, times, axis=0))
    weighted = make().fit(log[:, :3], log[:, 3], sample_weight=times)
    assert_same(weighted, make().fit(repeated[:, :3], repeated[:, 3]), atol=1e-5)


@fixed_prior
@settings(max_examples=8)
@given(logs, st.floats(0, 0.99))
def test_decay_tends_to_the_prior(make, log, rate):
    learner = make().fit(log[:, :3], log[:, 3])
    assert_same(learner.decay(decay_rate=rate, steps=100_000), make())


@conjugate
def test_decay_equals_a_smaller_weight(make):
    learner = make().fit(X[:20], Y[:20]).decay(decay_rate=0.5, steps=2).partial_fit(X[20:], Y[20:])
    assert_same(learner, make().fit(X, Y, sample_weight=[0.25] * 20 + [1] * 10))


@fixed_prior
def test_draws_widen_after_decay(make):
    learner = make(random_state=0).fit(X, Y, sample_weight=100)
    before = learner.sample(PROBES, 300).std(axis=0)
    assert (learner.decay(decay_rate=0.01).sample(PROBES, 300).std(axis=0) > 3 * before).all()


@every
def test_25_clicks_in_1000_as_rows_or_as_counts(make):
    clicks, ones = np.arange(1000) < 25, np.ones((1000, 3))
    counted = make().fit(ones[:2], [1, 0], sample_weight=[25, 975])
    for y in (clicks, clicks[::-1], np.random.default_rng(0).permutation(clicks)):
        assert_same(make().fit(ones, y), counted, atol=1e-6)
    assert counted.predict(ones[:1]).flat[-1] == pytest.approx(0.025, abs=0.003)


@every
def test_fit_forgets(make):
    assert_same(make().fit(X[:, :2], 1 - Y).fit(X, Y), make().fit(X, Y))


@every
def test_an_empty_batch_and_a_weight_of_zero_do_nothing(make):
    learner = make().fit(X, Y).partial_fit([], []).partial_fit(X, 1 - Y, sample_weight=0)
    assert_same(learner, make().fit(X, Y))
    assert len(learner.predict(X[:0])) == 0


@every
def test_every_form_of_an_outcome_is_the_same(make):
    forms = [True, [1], np.float32(1), np.ones((1, 1)), pd.Series([1], index=[7]), pl.Series([1])]
    for y in [*forms, Decimal(1), pd.Series([True], dtype="boolean"), pd.DataFrame({"y": [1]})]:
        assert_same(make().fit(X[:1], y), make().fit(X[:1], 1))


@every
def test_every_form_of_X_is_the_same(make):
    frames = [pd.DataFrame(X), pl.DataFrame(X), sparse.csr_matrix(X), sparse.coo_array(X)]
    for form in [X.tolist(), np.asfortranarray(X), X.astype(object), *frames]:
        learner = make().fit(form, Y)
        assert_same(learner, make().fit(X, Y))
        assert_allclose(learner.predict(form), learner.predict(X))


@every
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_refused_batch_changes_nothing(make, method):
    learner = make().fit(X, Y)
    for y, weight, cause in [
        ([1, np.nan], None, "row 1 is nan"),
        ([1, "yes"], None, "row 1 is 'yes'"),
        ([1, None], None, "row 1 is None"),
        ([1, 1e200], None, r"row 1 is 1e\+200"),
        (np.ma.array([1, 1], mask=[False, True]), None, "row 1"),
        ([1, 0, 1], None, "X has 2 rows"),
        ([[1, 0], [1, 0]], None, "one value per row"),
        ([1, 0], [1, -1], "sample_weight"),
        ([1, 0], [1, np.inf], "sample_weight"),
        ([1, 0], [1, 1, 1], "sample_weight"),
    ]:
        with pytest.raises(ValueError, match=cause):
            getattr(learner, method)(X[:2], y, weight)
    assert_same(learner, make().fit(X, Y))


@every
def test_bad_arguments_are_named(make):
    learner = make().fit(X, Y)
    for rate, steps, name in [(1.5, 1, "decay_rate"), (-1, 2, "decay_rate"), (0.5, -1, "steps")]:
        with pytest.raises(ValueError, match=name):
            learner.decay(decay_rate=rate, steps=steps)
    with pytest.raises(ValueError, match="size"):
        learner.sample(X, size=0)
    assert_same(learner, make().fit(X, Y))


@every
def test_copies_are_equal_and_apart(make):
    learner = make().fit(X, Y)
    for twin in (copy.copy(learner), copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))):
        assert_same(twin, learner)
        assert_same(twin.partial_fit(X, Y), make().fit(X, Y).partial_fit(X, Y))
    assert_same(learner, make().fit(X, Y))
    assert_same(clone(learner), make())


@regressors
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(make, library):
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    learner = make().fit(frame[:10], Y[:10]).partial_fit(frame[10:][["c", "a", "b"]], Y[10:])
    assert_same(learner, make().fit(X[:10], Y[:10]).partial_fit(X[10:], Y[10:]))
    assert_allclose(learner.predict(frame[["b", "c", "a"]]), learner.predict(X))
    assert list(learner.feature_names_in_) == ["a", "b", "c"]
    with pytest.raises(ValueError, match="'b'"):
        learner.predict(frame[["a", "c"]])


@regressors
def test_bad_features_are_named_and_change_nothing(make):
    learner = make().fit(X, Y)
    for bad, cause in [
        ([[1, 2]], "2 features"),
        ([[1, 2, np.nan]], "row 0 of column 2"),
        ([[1, "2", 3]], "row 0 of column 1"),
        (sparse.csr_array([[0, np.inf, 1]]), "row 0 of column 1"),
        ([1, 2, 3], "shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            learner.partial_fit(bad, [1])
    assert_same(learner, make().fit(X, Y))


@regressors
def test_an_intercept_is_a_first_column_of_ones(make):
    implicit = make(fit_intercept=True).fit(X, Y)
    explicit = make(fit_intercept=False).fit(np.column_stack([np.ones(30), X]), Y)
    assert_allclose([implicit.intercept_, *implicit.coef_], explicit.coef_)


@regressors
def test_a_row_of_zeros_teaches_no_weight(make):
    for zeros in (np.zeros((2, 3)), sparse.csr_array((2, 3)), sparse.csr_array((1, 3))):
        learner = make(fit_intercept=False).fit(X, Y)
        before = learner.coef_
        assert_allclose(learner.partial_fit(zeros, np.ones(zeros.shape[0])).coef_, before)
        assert np.ptp(learner.sample(zeros, 3)) == 0
