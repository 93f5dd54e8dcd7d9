"""With no option given, an agent finds drift, changes and excess variance, and only those."""

import pickle

import numpy as np
import pytest

import bayesarms as ba
from bayesarms.agents import engine_of
from bayesarms.posteriors.changes import lag_grows
from tests.support import LEARNERS, OwnLearner, make_agent


def serve(agent, rates, rng, batches, size=1000, outcome=lambda y, rng: y):
    """`rates` is a list, or a function of the batch's number. Returns the last batch's arms."""
    for batch in range(batches):
        shown = np.array(agent.pull(size))
        now = np.array(rates(batch) if callable(rates) else rates)
        agent.update(outcome(1 * (rng.random(size) < now[shown]), rng))
    return shown


def kinds(agent):
    return {change.kind for change in agent.changes_}


def test_steady_traffic_gives_the_closed_form():
    exact = 0
    for seed in range(20):
        rng, agent = np.random.default_rng(seed), make_agent("plain", range(3), seed=seed)
        clicks = 0
        for _ in range(30):
            shown = np.array(agent.pull(300))
            agent.update(y := rng.random(300) < np.array([0.1, 0.11, 0.12])[shown])
            clicks += y[shown == 2].sum()
        exact += agent.arm(2).learner.alpha_ == 1 + clicks and not agent.changes_
    assert exact >= 19


@pytest.mark.parametrize("name", [*LEARNERS, "own"])
def test_every_learner_follows_a_fall_of_the_best_arm(name):
    rng, learner = np.random.default_rng(0), LEARNERS.get(name, OwnLearner)
    agent = make_agent("plain", range(3), learner=learner, min_probability=0.01)
    serve(agent, [0.5, 0.7, 0.9], rng, 40, 500)
    assert np.mean(serve(agent, [0.5, 0.7, 0.2], rng, 10, 500) == 1) > 0.7
    assert agent.summary().observations.sum() == 25_000
    (change,) = [change for change in agent.changes_ if change.kind == "arms"]
    assert change.began == pytest.approx(20_000, abs=1000)
    assert str(agent.changes_[-1]) in repr(agent.summary())


def test_a_leader_that_fades_slowly_loses_its_lead():
    """It has nearly all the traffic, so its fall looks like a trend that the arms share."""
    agent = ba.Agent(range(2), random_seed=0)
    for batch in range(100):
        agent.pull()
        views = np.array([1000, 1000] if batch < 10 else [1970, 30])
        agent.update_counts(range(2), (views * [0.045 - batch / 4000, 0.033]).round(), views)
    assert agent.summary().p_best[0] < 0.5


@pytest.mark.filterwarnings("error")
def test_a_huge_weight_leaves_the_estimates_finite():
    rng, agent = np.random.default_rng(0), ba.Agent(range(3), random_seed=0)
    for weight in [1, 1, 1e45, 1, 1]:
        agent.pull(100)
        agent.update(rng.random(100) < 0.3, sample_weight=weight)
    assert np.isfinite(agent.summary().mean).all()


def test_single_pulls_follow_a_change_unless_the_agent_does_not_adapt():
    for adapt in (True, False):
        rng, agent = np.random.default_rng(0), make_agent("plain", range(2), adapt=adapt)
        for step in range(2300):
            (arm,) = agent.pull()
            agent.update(rng.random() < [0.4, 0.8 if step < 2000 else 0.1][arm])
        assert (agent.summary().best == 0) == adapt == bool(agent.changes_)


@pytest.mark.parametrize("kind", ["plain", "contextual", "shared"])
def test_drift_that_arms_share_does_not_favour_the_arm_that_was_served_late(kind):
    """Equal arms, a weekly cycle and a trend; the second arm gets more and more of the traffic."""
    rng, gaps = np.random.default_rng(0), []
    for adapt in (True, False):
        agent = make_agent(kind, range(2), learner=LEARNERS["logit"], adapt=adapt)
        X = [] if kind == "plain" else [np.ones((2000, 1))]
        for day in range(42):
            agent.pull(*X or [2000])
            shown = 1 * (rng.random(2000) < 0.1 + 0.8 * day / 42)
            rate = 0.1 * (1 + day / 42) * (1.3 if day % 7 > 4 else 1)
            agent.update(*X, rng.random(2000) < rate, arm=shown)
        mean = agent.summary(*[[[1]]] * len(X)).mean
        gaps.append(mean[1] / mean[0] - 1)
        assert ("shared" in kinds(agent)) == adapt
    assert abs(gaps[0]) < 0.06 < 0.15 < gaps[1]


def test_a_choice_that_is_shown_to_many_is_a_period_of_its_own():
    rng, agent = np.random.default_rng(0), make_agent("plain", range(2))
    for day in range(42):
        agent.pull()
        views = rng.multinomial(5000, [0.9 - day / 52, 0.1 + day / 52])
        agent.update_counts([0, 1], rng.binomial(views, 0.1 * (1 + day / 42)), views)
    first, second = agent.summary().mean
    assert second / first == pytest.approx(1, abs=0.05)


def test_a_decision_s_reward_belongs_to_the_decision_s_period():
    rng, agent = np.random.default_rng(0), make_agent("plain", range(2))
    rewards = []
    for rate, floor in [(0.1, {0: 0.8, 1: 0.2}), (0.5, {0: 0.2, 1: 0.8})] * 3:
        agent.min_probability = floor
        rewards += [(decision, rng.random() < rate) for decision in agent.decide(400)]
    for row in rng.permutation(len(rewards)):
        agent.reward(*rewards[row])
    assert np.ptp(agent.summary().mean) < 0.05


@pytest.mark.parametrize("kind", ["plain", "contextual"])
def test_counts_that_vary_more_than_a_poisson_count_for_less(kind):
    rng, covered = np.random.default_rng(0), []
    learner = ba.GammaPoisson if kind == "plain" else lambda: ba.BayesianGLM(link="log")
    for _ in range(20):
        agent, X = make_agent(kind, learner=learner), [np.ones((1500, 1))] * (kind != "plain")
        agent.update(*X, rng.negative_binomial(0.3, 0.3 / 50.3, 1500), arm=list("ABC") * 500)
        summary = agent.summary(*[[[1]]] * len(X))
        covered += list((summary.lower < 50) & (summary.upper > 50))
        assert kinds(agent) == {"variance"}
        assert summary.observations.tolist() == [500] * 3
    assert 0.85 < np.mean(covered) < 1


@pytest.mark.parametrize("kind", [ba.ContextualAgent, ba.SharedModelAgent])
def test_a_contextual_agent_relearns_when_the_arms_swap(kind):
    rng, agent = np.random.default_rng(0), kind(range(2), random_seed=0)
    for batch in range(70):
        side = rng.integers(2, size=200)
        right = np.array(agent.pull(side[:, None])) == (side if batch < 60 else 1 - side)
        agent.update(side[:, None], rng.random(200) < 0.2 + 0.4 * right)
    assert right.mean() > 0.9
    assert kinds(agent) >= {"arms"}


def loyal_log(rng, rows=60_000):
    """Loyal visitors mostly got A, and others B. B is 30% better for both."""
    loyal = rng.random(rows) < 0.5
    usual = rng.random(rows) < 0.9
    is_a = loyal == usual
    y = rng.random(rows) < np.where(loyal, 0.1, 0.02) * np.where(is_a, 1, 1.3)
    return y, np.where(is_a, 0, 1), np.where(usual, 0.9, 0.1)


@pytest.mark.parametrize("calls", [1, 600])
def test_probabilities_correct_a_log_that_another_system_chose(calls):
    agent = ba.Agent(range(2))
    for y, arm, p in zip(
        *(np.split(c, calls) for c in loyal_log(np.random.default_rng(0))), strict=True
    ):
        agent.update(y, arm=arm, probability=p)
    summary = agent.summary()
    assert summary.best == 1
    assert (summary.lower < [0.06, 0.078]).all() and (summary.upper > [0.06, 0.078]).all()
    assert summary.observations.sum() == 60_000


def test_without_them_live_traffic_corrects_it():
    agent, (y, arm, _) = (
        ba.Agent(range(2), random_seed=0),
        loyal_log(rng := np.random.default_rng(0)),
    )
    agent.update(y, arm=arm)
    serve(agent, [0.06, 0.078], rng, 80, 500)
    assert agent.summary().best == 1


def test_an_agent_goes_on_alike_after_saving_or_pickling(tmp_path):
    agent = make_agent("plain", range(3))
    serve(
        agent,
        lambda batch: [0.2, 0.3, 0.5 if batch < 20 else 0.1],
        np.random.default_rng(0),
        25,
        200,
    )
    agent.update(1, arm=0)
    agent.save(tmp_path / "agent")
    agents = [ba.load(tmp_path / "agent"), pickle.loads(pickle.dumps(agent)), agent]
    for each in agents:
        serve(each, [0.2, 0.3, 0.1], np.random.default_rng(1), 5, 200)
    for each in agents:
        assert each.changes_ == agent.changes_ != ()
        assert each.summary().lower == pytest.approx(agent.summary().lower)


def test_evidence_that_a_learner_brings_is_discounted_too():
    learners = [
        ba.BetaBernoulli().fit([[1]] * 2, [1, 0], [wins, 1e5 - wins]) for wins in (3e4, 6e4)
    ]
    agent = ba.Agent([ba.Arm(i, learner=each) for i, each in enumerate(learners)], random_seed=0)
    serve(agent, [0.3, 0.1], np.random.default_rng(0), 10, 200)
    assert agent.summary().best == 0


def test_a_history_one_arm_at_a_time_equals_one_call_or_is_refused():
    def backfill(days, calls):
        day, arm = np.tile(np.arange(days), 2), np.repeat([0, 1], days)
        trials = 100 + 800 * np.where(arm, day / days, 1 - day / days)
        agent = make_agent("plain", range(2))
        for rows in np.split(np.arange(2 * days), calls):
            wins = trials * (0.02 + 0.03 * day / days)
            agent.update_counts(arm[rows], wins[rows], trials[rows], period=day[rows])
        return agent.summary().lower

    assert backfill(300, 2) == pytest.approx(backfill(300, 1))
    with pytest.raises(ValueError, match="pooled without this arm"):
        backfill(900, 2)


def test_a_slow_trend_in_light_traffic_makes_no_winner():
    """A has most of the early traffic and B of the late, so plain sums make B sure to win."""
    agent, textbook = (make_agent("plain", "AB", adapt=adapt) for adapt in (True, False))
    for day in range(20):
        trials = np.array([900, 100] if day < 10 else [100, 900])
        for each in (agent, textbook):
            each.pull(1000)
            each.update_counts(["A", "B"], trials * (0.022 + 0.0011 * day), trials)
    assert textbook.summary().p_best.max() > 0.99
    assert agent.summary().p_best.max() < 0.7


@pytest.mark.parametrize("lowest", [0, 1, -5])
def test_outcomes_with_no_noise_show_no_change(lowest):
    agent = ba.Agent(range(3), random_seed=0)
    agent.update(lowest + np.arange(3), [300] * 3, arm=[0, 1, 2])
    for _ in range(20):
        agent.pull(30)
        agent.update(lowest + np.arange(2), [15, 15], arm=[0, 1])
    assert not agent.changes_
    assert agent.summary().mean == pytest.approx(lowest + np.arange(3), abs=0.02)


@pytest.mark.parametrize(("trend", "scatter"), [(0.015, 0), (0, 0.25)])
def test_equal_arms_with_a_context_rarely_look_sure(trend, scatter):
    """Evidence that is pooled over the days looks 95% sure in about half of these runs."""
    rng, sure = np.random.default_rng(0), 0
    for _ in range(10):
        agent = make_agent("contextual", range(3), learner=ba.NormalInverseGammaRegressor, seed=rng)
        for day in range(20):
            X = np.column_stack([np.ones(5000), rng.integers(2, size=5000) - 0.5])
            rates = (0.024 + trend * day / 19) * rng.lognormal(0, scatter, 3)
            agent.update(X, rng.random(5000) < rates[agent.pull(X)])
        sure += agent.summary([[1, 0]]).p_best.max() > 0.95
    assert sure <= 2


@pytest.mark.parametrize("seed", range(4))
def test_the_fading_optimism_of_a_wide_prior_is_not_drift(seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(0, 20**-0.5, (10, 20))
    arms = [ba.Arm(i, learner=ba.BayesianGLM()) for i in range(10)]
    agent = ba.ContextualAgent(arms, ba.ThompsonSampling(), rng)
    for _ in range(20):
        X = rng.normal(size=(200, 20))
        logits = np.vecdot(X, weights[agent.pull(X)])
        agent.update(X, rng.logistic(size=200) < logits)
    assert not (agent.changes_ or engine_of(agent).model.timeline.watch.drifts)


def test_rare_clicks_under_a_young_model_are_not_drift():
    """A rare click says little, so the model's own errors stay large for many rows."""
    found = 0
    for seed in range(30):
        rng, learner = np.random.default_rng([seed, 3]), ba.NormalInverseGammaRegressor
        agent = make_agent("contextual", range(3), learner=learner, seed=rng)
        for _ in range(10):
            X = np.column_stack([np.ones(250), rng.integers(2, size=250) - 0.5])
            shown = np.repeat(agent.pull(X), 20)
            agent.update(X.repeat(20, axis=0), rng.random(5000) < 0.03, arm=shown)
        found += bool(agent.changes_)
    assert found <= 1


def test_a_slow_rise_is_not_taken_for_a_jump_of_each_arm():
    """A is served less and less, so after a jump its early outcomes would stand for it."""
    agent = make_agent("plain", "AB")
    for day in range(28):
        trials = np.array([4500, 500] if day < 17 else [20, 4980])
        agent.pull(1000)
        agent.update_counts(["A", "B"], trials * (0.024 + 0.015 * day / 27), trials)
    assert kinds(agent) == {"shared"}
    assert agent.summary().p_best.max() < 0.6


def test_a_sure_prediction_that_is_wrong_leaves_the_watch_working():
    agent = make_agent("contextual", range(2), learner=ba.BayesianGLM)
    agent.update([[1]] * 2, [0.5, 0.9], 100, arm=[0, 1])
    for step in range(200):
        agent.pull([[1]])
        if step == 100:
            agent.update([[1000]], 0, arm=1)
        agent.update([[1]], step % 2, arm=0)
    watch = engine_of(agent).model.timeline.watch
    assert all(np.isfinite(each.probability).all() for each in watch.explanations)


@pytest.mark.parametrize(
    ("errors", "is_trend"),
    [(np.linspace(0, 1, 30), True), (np.linspace(-1, -0.5, 30), False), (np.ones(30), False)],
)
def test_errors_of_prediction_are_a_trend_only_if_they_grow(errors, is_trend):
    assert lag_grows(np.tile(errors, (3, 1)), np.full((3, 30), 5.0)) == is_trend


def test_rare_clicks_among_many_arms_show_no_trend():
    """Most cells then have a click or none, and weighing those unequally would look like one."""
    rng, X = np.random.default_rng(0), np.zeros((500, 1))
    for _ in range(3):
        rates = rng.lognormal(-3, 0.5, 60)
        features = ba.ArmFeatures(interactions=False)
        agent = ba.SharedModelAgent(
            range(60), ba.ThompsonSampling(), features, ba.BayesianGLM(), rng
        )
        for _ in range(60):
            chances = rates[agent.pull(X)]
            agent.update(X, rng.random(500) < chances)
        assert not engine_of(agent).model.timeline.watch.drifts


def test_decay_does_not_make_an_old_change_new(tmp_path):
    agent, rng = ba.Agent(range(2), random_seed=0, min_probability=0.2), np.random.default_rng(0)
    serve(agent, lambda batch: [0.3 if batch < 10 else 0.1, 0.2], rng, 16)
    found = agent.changes_
    agent.save(tmp_path / "agent")
    agent = ba.load(tmp_path / "agent")
    agent.decay(decay_rate=0.3)
    serve(agent, [0.1, 0.2], rng, 2)
    assert len(found) == 1 and agent.changes_ == found
