"""Outcomes count by the chance that their slots were seen."""

import pickle
import warnings
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from bayesarms import (
    Arm,
    ArmFeatures,
    AutoLearner,
    BayesianGLM,
    BetaBernoulli,
    GammaPoisson,
    NormalInverseGammaRegressor,
    SharedModelAgent,
    ThompsonSampling,
    ZeroInflated,
    load,
)
from bayesarms.models import _positions
from bayesarms.posteriors import slots
from tests.support import KINDS, LEARNERS, OwnLearner, beliefs, make_agent, pull, update

SEEN = np.array([1, 0.5, 0.2])
RATES = np.array([0.3, 0.2, 0.1, 0.05])


class Subclass(BetaBernoulli):
    def partial_fit(self, X, y, sample_weight=None):
        return super().partial_fit(X, y, sample_weight)


def parameters(agent):
    return np.array([(arm.learner.alpha_, arm.learner.beta_) for arm in agent.arms])


def ranked_log(requests, seed=0, rates=RATES):
    """Slates from a noisy ranker, which mostly puts the best items first."""
    rng = np.random.default_rng(seed)
    shown = np.argsort(rng.normal(-np.log(rates), 0.7, (requests, len(rates))))[:, :3]
    clicks = rng.random(shown.shape) < rates[shown] * SEEN
    return clicks.ravel(), {"arm": shown.ravel(), "slot": np.tile(range(3), requests)}


def taught(kind="plain", requests=100, seed=0, learner=None, positions="learn"):
    agent = make_agent(kind, range(4), learner=learner, positions=positions)
    clicks, log = ranked_log(requests, seed)
    update(agent, clicks, **log)
    return agent


def test_a_beta_posterior_counts_exposures_as_trials():
    agent = make_agent("plain", positions=SEEN)
    agent.update_counts(["A", "A", "B"], [30, 5, 10], [100, 100, 100], slot=[0, 2, 1])
    assert_allclose(parameters(agent), [[36, 86], [11, 41], [1, 1]])
    assert_allclose(agent.summary().observations, [120, 50, 0])
    assert_array_equal(agent.positions_, SEEN)


def test_counts_and_amounts_have_their_closed_forms():
    log = {"y": [0, 4, 0, 6], "sample_weight": [50, 1, 50, 1], "arm": "A", "slot": [1, 1, 2, 2]}
    counts, sales = (
        make_agent("plain", "A", learner=kind, positions=SEEN, adapt=False)
        for kind in (GammaPoisson, ZeroInflated)
    )
    counts.update(**log), sales.update(**log)
    assert_allclose(parameters(counts), [[1 + 10, 1 + 51 * 0.7]])
    assert_allclose(parameters(sales), [[1 + 2, 1 + 51 * 0.7 - 2]])
    assert sales.arm("A").learner.amount_ == pytest.approx(5)


def test_a_linear_posterior_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    X, y, slot = rng.normal(size=(30, 2)), rng.normal(size=30), rng.integers(3, size=30)
    agent = make_agent("contextual", "A", positions=SEEN)
    agent.update(X, y, arm="A", slot=slot)
    expected = np.linalg.solve(np.eye(2) + X.T * SEEN[slot] @ X, X.T @ y)
    assert_allclose(agent.arm("A").learner.coef_, expected)


@pytest.mark.parametrize("learner", [BetaBernoulli, ZeroInflated])
@pytest.mark.parametrize("period", [None, "Monday"])
def test_clicks_may_outrun_their_exposure_and_still_add_up(learner, period, tmp_path):
    agent = make_agent("plain", learner=learner, positions=SEEN)
    agent.update([1, 1, 1, 0], arm=list("AAAB"), slot=2, period=period)
    agent.save(tmp_path / "agent")
    for each in (agent, load(tmp_path / "agent"), deepcopy(agent)):
        assert 0.7 < each.summary().mean[0] < 1 and len(each.pull() + each.pull(3)) == 4
        each.update(0, 100, arm="A", slot=2, period=period)
        assert parameters(each)[0] == pytest.approx([4, 1 + 0.2 * 103 - 3], rel=0.01)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("positions", [SEEN, "learn", "cascade"], ids=str)
def test_a_pull_a_decision_and_a_log_teach_the_same(kind, positions):
    pulled, decided, logged = (make_agent(kind, positions=positions) for _ in range(3))
    (slate,) = pull(pulled, top_k=3)
    update(pulled, [[0, 1, 0]])
    update(logged, [0, 1, 0], arm=slate, slot=pd.Series([0.0, 1.0, 2.0]))
    (decision,) = decided.decide(1 if kind == "plain" else [[1.0]], top_k=3)
    decided.reward(decision, [0, 1, 0])
    assert_allclose(beliefs(pulled).means, beliefs(logged).means)
    counts = beliefs(decided).counts[["ABC".index(token) for token in decision.tokens], 0]
    assert_allclose(counts, beliefs(pulled).counts[["ABC".index(token) for token in slate], 0])
    if not isinstance(positions, str):
        assert_allclose(counts, positions)


def test_a_cascade_learns_down_to_each_slate_s_first_click():
    agent = make_agent("plain", positions="cascade")
    agent.update([0, 1, 1, 0, 0, 1, 0], arm=list("ABCCAAB"), slot=[0, 1, 2, 0, 1, 0, 1])
    assert_array_equal(parameters(agent) - 1, [[1, 2], [1, 0], [0, 1]])
    assert agent.positions_ is None
    with pytest.raises(ValueError, match="row 1 has slot 2"):
        agent.update([0, 0, 0], arm=list("ABC"), slot=[0, 2, 1])
    with pytest.raises(ValueError, match="which slots came after a click"):
        agent.update_counts(["A"], [1], [2], slot=1)
    agent.update_counts(["A", "A"], [1, 0], [2, 3], slot=0)
    assert parameters(agent)[0].tolist() == [3, 7]


def test_with_no_positions_a_slot_changes_nothing():
    agent = make_agent("plain")
    agent.update([1, 0], arm="A", slot=[7, 3])
    assert parameters(agent)[0].tolist() == [2, 2] and agent.positions_ is None


OTHERS = {"subclass": Subclass, "own": OwnLearner}


@pytest.mark.parametrize("name", sorted({*LEARNERS, *OTHERS} - {"dirichlet"}))
def test_every_learner_recovers_the_rates_and_chances_from_a_ranked_log(name):
    agent = taught(requests=20_000, learner=(LEARNERS | OTHERS)[name])
    assert_allclose(agent.positions_, SEEN, atol=0.025)
    assert_allclose(beliefs(agent).means[:, 0], RATES, atol=0.015)


def test_two_slots_have_the_rate_ratio_of_mantel_and_haenszel():
    clicks, views = np.array([[9e5, 1e5], [1e5, 2e5]]), np.array([[3e6, 1e6], [1e6, 5e6]])
    agent = make_agent("plain", "AB", positions="learn")
    agent.update_counts(list("AABB"), clicks.ravel(), views.ravel(), slot=[0, 1, 0, 1])
    first, second = (clicks * views[:, ::-1]).T @ (1 / views.sum(axis=1))
    assert_allclose(agent.positions_, [1, second / first], rtol=1e-5)


def test_a_slot_tells_no_more_than_is_known_of_its_chance():
    agent = make_agent("plain", positions="learn")
    with pytest.warns(RuntimeWarning, match="seldom change slots"):
        agent.update_counts(list("AAB"), [100, 100, 900], [1000, 1000, 9000], slot=[0, 1, 1])
    variance = 1 / (100 / 2 + slots.PRIOR)  # only A compares the slots
    views = [1000 + 1000 / (1 + 100 * variance), 9000 / (1 + 900 * variance), 0]
    assert_allclose(agent.summary().observations, views)


def test_intervals_hold_the_rates_where_items_seldom_change_slots():
    rng, rates, held = np.random.default_rng(0), np.array([0.3, 0.2, 0.1]), []
    arm, slot = np.indices((3, 3)).reshape(2, -1)
    views = np.where(arm == slot, 20_000, 400)
    for _ in range(100):
        agent = make_agent("plain", range(3), positions="learn")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            agent.update_counts(arm, rng.binomial(views, rates[arm] * SEEN[slot]), views, slot=slot)
        summary = agent.summary()
        held.append((summary.lower < rates) & (rates < summary.upper))
    assert np.mean(held, axis=0).min() > 0.75


def test_learned_chances_do_not_depend_on_the_unit_or_on_batches():
    clicks, log = ranked_log(50)
    whole, parts = (
        make_agent("plain", range(4), None, GammaPoisson, positions="learn") for _ in "ab"
    )
    whole.update(clicks, **log)
    for rows in np.array_split(np.random.default_rng(0).permutation(150), 20):
        parts.update(1000 * clicks[rows], arm=log["arm"][rows], slot=log["slot"][rows])
    assert_allclose(whole.positions_, parts.positions_)


def test_closing_strata_keeps_the_chances_and_bounds_the_memory(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.integers(500, size=9000) * 1.0, rng.integers(3, size=9000), rng.random(9000)
    counts = slots.tabulate(*rows, np.ones(9000))
    monkeypatch.setattr(slots, "MOST_CELLS", 300)
    closed = slots.SlotCounts().plus(counts)
    assert closed.table.shape == (50, 3, 2)
    assert_allclose(closed.chances(), counts.chances())


def personal_world(seed=0):
    """Twelve items, and the chance that each user clicks each."""
    rng = np.random.default_rng(seed)
    items, taste = rng.normal(size=(12, 2)), 0.6 * np.eye(2)
    return rng, items, lambda users: expit(-2 + users @ taste @ items.T)


@pytest.mark.parametrize("kind", ["arms", "candidates", "contextual", "auto", "sampled"])
def test_a_personal_ranker_is_not_mistaken_for_position(kind, monkeypatch):
    (rng, items, rates), options = personal_world(), {}
    users = rng.normal(size=(2500 if kind == "auto" else 6000, 2))
    shown = np.argsort(-rates(users) * rng.lognormal(0, 0.3, (len(users), 12)))[:, :3]
    if_seen = np.take_along_axis(rates(users), shown, 1)
    clicks = rng.random(shown.shape) < if_seen * SEEN
    seen = clicks.sum(axis=0) / if_seen.sum(axis=0)  # as one who knew the rates would estimate them
    assert clicks[:, 1].sum() / clicks[:, 0].sum() < seen[1] / seen[0] - 0.05
    arms, features = [Arm(item) for item in range(12)], ArmFeatures(items)
    if kind == "candidates":
        arms, features, options = [], ArmFeatures(), {"candidates": items}
    elif kind == "sampled":
        monkeypatch.setattr(_positions, "MOST_ROWS", 9000)
    learner = AutoLearner() if kind == "auto" else BayesianGLM()
    agent = SharedModelAgent(arms, ThompsonSampling(), features, learner, positions="learn")
    if kind == "contextual":
        each = lambda: BayesianGLM(fit_intercept=True)  # noqa: E731
        agent = make_agent(kind, range(12), learner=each, positions="learn")
    slot = np.tile(range(3), len(users))
    agent.update(users.repeat(3, 0), clicks.ravel(), arm=shown.ravel(), slot=slot, **options)
    assert_allclose(agent.positions_, seen / seen[0], atol=0.025)
    if kind == "candidates":  # its trials have left nothing behind
        given = SharedModelAgent(
            [], agent.policy, ArmFeatures(), BayesianGLM(), positions=agent.positions_
        )
        given.update(users.repeat(3, 0), clicks.ravel(), arm=shown.ravel(), slot=slot, **options)
        assert_allclose(agent.learner.coef_, given.learner.coef_)


def test_a_trial_leaves_nothing_in_a_learner_of_one_s_own():
    agent = taught("shared", 400, learner=lambda: OwnLearner(0))
    assert agent.learner.total == pytest.approx(ranked_log(400)[0].sum())


def test_chances_are_learned_among_candidates_that_never_return():
    rng = np.random.default_rng(0)
    agent = SharedModelAgent(
        [], ThompsonSampling(), ArmFeatures(), BayesianGLM(), 0, positions="learn", adapt=False
    )
    for step in range(60):
        features, offsets = rng.normal(size=(2, 8))
        tokens = range(8 * step, 8 * step + 8)
        items, offset = (
            dict(zip(tokens, each, strict=True)) for each in (features[:, None], offsets)
        )
        shown = np.array(agent.pull(np.ones((60, 1)), top_k=3, candidates=items, offset=offset)) % 8
        rates = expit(-2 + features + offsets)[shown]
        agent.update(np.ones((60, 1)), rng.random(shown.shape) < rates * SEEN)
    assert_allclose(agent.positions_, SEEN, atol=0.06)
    assert len(pickle.dumps(agent)) < 20_000


@pytest.mark.parametrize(
    "learner", [BetaBernoulli, BayesianGLM, NormalInverseGammaRegressor, AutoLearner]
)
def test_intervals_are_as_wide_as_the_errors(learner):
    rng = np.random.default_rng(0)
    rates, arm = rng.beta(8, 72, 300), np.repeat(range(300), 3)
    slot = np.tile(range(3), 300)
    agent = make_agent("plain", range(300), learner=learner, positions=SEEN)
    agent.update_counts(arm, rng.binomial(1500, rates[arm] * SEEN[slot]), 1500, slot=slot)
    known = beliefs(agent)
    assert 0.88 < ((known.means[:, 0] - rates) / known.deviations[:, 0]).std() < 1.15


def test_an_auto_learner_still_knows_that_it_has_clicks():
    agent = make_agent("plain", learner=AutoLearner, positions=SEEN)
    agent.update([1, 1, 0, 0], arm=list("AABC"), slot=2)
    assert agent.summary().upper.max() <= 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("positions", [SEEN, "learn", "cascade"], ids=str)
def test_copies_go_on_as_the_original_does(kind, positions, tmp_path):
    agent = taught(kind, positions=positions)
    agent.save(tmp_path / "agent")
    copies = [load(tmp_path / "agent"), deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    clicks, log = ranked_log(100, 1)
    for each in (agent, *copies):
        update(each, clicks, **log)
        assert each.positions == agent.positions == agent.fresh().positions
        assert_array_equal(each.positions_, agent.positions_)
        assert_allclose(beliefs(each).means, beliefs(agent).means)


def test_workers_chances_merge_and_are_forgotten_with_the_rest():
    agent, whole = taught(), taught()
    worker, (clicks, log) = agent.fresh(), ranked_log(100, 1)
    assert worker.positions_.tolist() == [1]
    worker.update(clicks, **log), whole.update(clicks, **log)
    agent.merge(worker)
    assert_allclose(agent.positions_, whole.positions_)
    with pytest.raises(ValueError, match="positions=None, not 'learn'"):
        agent.merge(taught(positions=None))
    agent.decay(decay_rate=0.01)
    assert (whole.positions_[1:] < agent.positions_[1:]).all()
    agent.decay(decay_rate=0)
    assert_allclose(agent.positions_, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0, 2]}, "row 1 is 2"),
        ({"y": [0, "click"]}, "row 1 is 'click'"),
        ({"slot": [0, -1]}, "row 1 is -1"),
        ({"slot": [0, 1.5]}, "whole number, but row 1"),
        ({"slot": [0, None]}, "row 1 is None"),
        ({"slot": [0]}, "slot has 1 rows"),
        ({"slot": True}, "whole number"),
        ({"slot": 200}, "at most 200"),
        ({"y": pd.Series([0, 1]), "slot": pd.Series([0, 1], [1, 0])}, "slot"),
    ],
)
def test_a_refused_log_changes_nothing(options, message):
    agent = taught()
    with pytest.raises(ValueError, match=message):
        agent.update(**{"y": [0, 1], "arm": [2, 3], "slot": [0, 1]} | options)
    assert_array_equal(agent.positions_, taught().positions_)
    assert_array_equal(parameters(agent), parameters(taught()))


@pytest.mark.parametrize(
    "positions", ["top", [], [1, 0], [1, 1.5], [1, np.nan], 0.5, [[1, 0.5]], {1: 1.0, 0: 0.5}]
)
def test_positions_that_mean_nothing_are_refused(positions):
    with pytest.raises(ValueError, match="positions"):
        make_agent("plain", positions=positions)


def test_slots_without_a_chance_and_outcomes_without_a_zero_are_refused():
    agent = make_agent("plain", "ABCD", positions=pd.Series(SEEN))
    with pytest.raises(ValueError, match="top_k needs 4 slots"):
        agent.pull(top_k=4)
    with pytest.raises(ValueError, match="counted from 0"):
        agent.update([0, 0, 0], arm=list("ABC"), slot=[1, 2, 3])
    agent.pull(top_k=2)
    with pytest.raises(ValueError, match="pass arm="):
        agent.update([0, 1], slot=[1, 0])
    with pytest.raises(ValueError, match="are classes"):
        agent.add_arm(Arm("E", sum, LEARNERS["dirichlet"]()))
    with pytest.raises(ValueError, match="are classes"):
        make_agent("plain", learner=LEARNERS["dirichlet"], positions="cascade")


def test_damaged_counts_are_refused():
    counts = slots.SlotCounts()._asdict()
    for damage in ({"closed": -np.ones((1, 1))}, {"closed": np.zeros((2, 2))}):
        with pytest.raises(ValueError, match="impossible"):
            _positions.read_positions("learn", counts | damage)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("positions", [SEEN, "learn", "cascade"], ids=str)
def test_named_arms_need_their_slots(kind, positions):
    agent = make_agent(kind, positions=positions)
    X = [] if kind == "plain" else [[[1.0]]]
    for call in (
        lambda: update(agent, [0, 1, 0], arm=list("ABC")),
        lambda: agent.update(*X, 1, arm="A"),
        lambda: agent.select_for_update("A").update(*X, 1),
        lambda: agent.update_counts(*X, ["A"], [1], [2]),
    ):
        with pytest.raises(ValueError, match="need slot="):
            call()
    assert not beliefs(agent).counts.any()


@pytest.mark.filterwarnings("ignore:Items seldom change slots")
def test_a_summary_allows_for_doubt_about_learned_chances():
    """Each item keeps to its slot after a short shuffle, so its counts flatter what is known."""
    rng, rates, held = np.random.default_rng(0), np.array([0.3, 0.2, 0.1]), []
    for _ in range(40):
        agent = make_agent("plain", range(3), positions="learn")
        for shift, views in [(1, 100), (2, 100), *[(0, 100 * 2**i) for i in range(10)]]:
            shown = np.roll(range(3), shift)
            clicks = rng.binomial(views, rates[shown] * [1, 0.6, 0.4])
            agent.update_counts(shown, clicks, views, slot=[0, 1, 2])
        summary = agent.summary()
        held.append((summary.lower < rates) & (rates < summary.upper))
        assert summary.upper[0] - summary.lower[0] < 0.03 and summary.upper.max() < 0.6
    assert np.mean(held, axis=0).min() >= 0.875


def test_one_slot_may_be_a_whole_float():
    agent = make_agent("plain", positions=SEEN)
    agent.update(0, arm="A", slot=np.float32(1))
    assert parameters(agent)[0].tolist() == [1, 1.5]
    with pytest.raises(ValueError, match="whole number"):
        agent.update(0, arm="A", slot=1.5)


@pytest.mark.parametrize("positions", [[1, 0.5, 0.2, 0.1], "learn"], ids=str)
def test_a_log_of_ranks_from_one_is_noticed(positions):
    agent, (clicks, log) = make_agent("plain", range(4), positions=positions), ranked_log(200)
    with pytest.warns(RuntimeWarning, match="no slot 0") as caught:
        agent.update(clicks, arm=log["arm"], slot=log["slot"] + 1)
    assert caught[0].filename == __file__


def test_a_ranker_that_never_changes_its_order_is_noticed():
    agent = make_agent("plain", "ABC", positions="learn")
    fixed = (list("ABC"), 10_000 * RATES[:3] * SEEN, 10_000)
    with pytest.raises(RuntimeWarning, match=r"slots \[1, 2\] from their items"):
        agent.update_counts(*fixed, slot=[0, 1, 2])  # warnings are errors here
    assert agent.positions_.tolist() == [1] and not beliefs(agent).counts.any()
    agent.update_counts(list("ABAB"), [900, 300, 450, 600], 3000, slot=[0, 1, 1, 0])
    with pytest.warns(RuntimeWarning, match=r"slots \[2\] from their items"):
        agent.update_counts(*fixed, slot=[0, 1, 2])
