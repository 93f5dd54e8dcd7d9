import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import bayesarms as ba
from bayesarms import ArmFeatures, BayesianGLM, HashedFeatures, SharedModelAgent, ThompsonSampling
from bayesarms.simulation import (
    BernoulliBandit,
    ClassificationBandit,
    DriftingBandit,
    GaussianBandit,
    simulate,
)
from tests.support import beliefs, make_agent

RATES = [0.2, 0.8, 0.5]


def agent(policy=None, learner=ba.BetaBernoulli, tokens="ABC", **options):
    arms = [ba.Arm(token, learner=learner()) for token in tokens]
    return ba.Agent(arms, policy or ba.ThompsonSampling(), **options)


def play(template, bandit=None, steps=50, runs=20, **options):
    bandit = bandit or BernoulliBandit(RATES)
    return simulate({"a": template}, bandit, steps, runs, random_seed=0, progress=False, **options)


class Unstackable(ba.Agent):
    """An agent with a `pull` of its own is played one run at a time."""

    def pull(self, *arguments, **options):
        return super().pull(*arguments, **options)


def test_regret_is_the_gap_of_each_arm_times_its_pulls():
    result = play(agent())
    assert result.regret["a"].shape == (20, 50)
    assert (np.diff(result.regret["a"]) >= 0).all()
    assert (result.pulls["a"].sum(axis=1) == 50).all()
    np.testing.assert_allclose(result.regret["a"][:, -1], result.pulls["a"] @ [0.6, 0, 0.3])


def test_an_even_split_loses_the_mean_gap_on_every_trial():
    result = play(agent(ba.EpsilonGreedy(1.0)), BernoulliBandit(RATES, trials=20), 200, 200)
    assert result.regret["a"][:, -1].mean() == pytest.approx(200 * 20 * 0.3, rel=0.02)
    np.testing.assert_allclose(result.estimates["a"].mean(axis=0), RATES, atol=0.005)


@pytest.mark.parametrize(
    ("policy", "learner", "options"),
    [
        (ba.ThompsonSampling(), ba.BetaBernoulli, {}),
        (ba.ThompsonSampling(), ba.NormalInverseGammaRegressor, {"delay": 3}),
        (ba.ThompsonUCB(), ba.NormalRegressor, {}),
        (ba.UCB1(), ba.GammaPoisson, {"decay_rate": 0.9}),
        (ba.EpsilonGreedy(lambda t: 3 / t, initial_value=1), ba.BetaBernoulli, {}),
        (ba.UpperConfidenceBound.kaufmann(), ba.BetaBernoulli, {"delay": 5}),
        (ba.EXP3A(eta=10, ix_gamma=0.1), ba.BetaBernoulli, {"delay": 2}),
        (ba.InformationDirectedSampling(50), ba.BetaBernoulli, {}),
    ],
)
def test_stacked_runs_play_like_a_loop_over_pull_and_update(policy, learner, options):
    template = agent(policy, learner, min_probability=0.01)
    plain = Unstackable(template.arms, policy, min_probability=0.01)
    quick, slow = play(template, None, 25, 1000, **options), play(plain, None, 25, 80, **options)
    for field in ("pulls", "estimates"):
        many, few = getattr(quick, field)["a"], getattr(slow, field)["a"]
        assert (abs(many.mean(0) - few.mean(0)) < 4 * many.std(0) / np.sqrt(len(few))).all()


@pytest.mark.parametrize("kind", [ba.Agent, Unstackable])
@pytest.mark.parametrize("policy", [ba.ThompsonSampling(), ba.EXP3A(eta=100)])
def test_every_run_keeps_to_min_probability(kind, policy):
    template = kind(agent().arms, ba.ThompsonSampling(), min_probability=0.2)
    template.update_counts(["A", "B", "C"], [0, 10**4, 0], [10**4] * 3)
    template.policy = policy
    pulls = play(template, steps=50, runs=20).pulls["a"]
    np.testing.assert_allclose(pulls.sum(axis=0) / 1000, [0.2, 0.6, 0.2], atol=0.06)


@pytest.mark.parametrize("kind", [ba.Agent, Unstackable])
def test_runs_start_from_the_template_and_leave_it_alone(kind):
    template = kind(agent().arms, ba.ThompsonSampling(), random_seed=1)
    template.update_counts(["A", "B", "C"], [1000, 0, 0], [1000, 1000, 1000])
    stream = template.rng.bit_generator.state
    assert (play(template, steps=10, runs=3).pulls["a"] == [10, 0, 0]).all()
    assert template.summary().observations.tolist() == [1000] * 3
    assert template.rng.bit_generator.state == stream
    assert template.arm_to_update is None


@pytest.mark.parametrize("kind", [ba.Agent, Unstackable])
@pytest.mark.parametrize("delay", [0, 1, 7, 10])
def test_an_outcome_waits_for_delay_further_choices(kind, delay):
    template = kind(agent(tokens="A").arms, ba.ThompsonSampling())
    result = play(template, BernoulliBandit([1.0]), steps=10, runs=1, delay=delay)
    assert result.estimates["a"].item() == pytest.approx((11 - delay) / (12 - delay))


def test_a_seed_gives_one_result_with_any_number_of_jobs():
    agents = {"stacked": agent(), "plain": Unstackable(agent().arms, ba.UCB1())}
    one, two = (
        simulate(agents, BernoulliBandit(RATES), 20, 4, random_seed=3, n_jobs=n) for n in (1, 2)
    )
    for name in agents:
        np.testing.assert_array_equal(one.regret[name], two.regret[name])
        assert len(np.unique(one.regret[name], axis=0)) > 1


def test_each_run_may_have_its_own_means():
    means = np.random.default_rng(0).permuted(np.tile([0.0, 0.0, 5.0], (600, 1)), axis=1)
    template = agent(ba.BayesianUCB(), ba.NormalRegressor)
    result = play(template, GaussianBandit(means, noise=0.1), 20, None)
    np.testing.assert_array_equal(result.pulls["a"].argmax(axis=1), means.argmax(axis=1))
    np.testing.assert_array_equal(result.truth["a"], means)


def test_drift_is_a_reflected_walk_that_decay_follows():
    rounds = DriftingBandit([0.5, 0.0], 0.01).rounds(np.arange(4000), np.random.default_rng(0))
    rates = [next(rounds)[1] for _ in range(101)][-1]
    assert rates[:, 0].std() == pytest.approx(0.1, rel=0.05)
    assert rates[:, 1].mean() == pytest.approx(0.1 * np.sqrt(2 / np.pi), rel=0.05)
    textbook = ba.Agent(agent().arms, ba.ThompsonSampling(), adapt=False)
    agents, bandit = dict.fromkeys(["keeps", "forgets"], textbook), DriftingBandit(RATES, 0.03)
    result = simulate(agents, bandit, 1500, 100, random_seed=0, decay_rate={"forgets": 0.97})
    np.testing.assert_array_equal(result.truth["keeps"], result.truth["forgets"])
    assert result.regret["forgets"][:, -1].mean() < 0.7 * result.regret["keeps"][:, -1].mean()


def test_regret_is_in_units_of_the_reward_functions():
    arms = [ba.Arm(p, lambda rate, p=p: p * rate, ba.BetaBernoulli()) for p in (10, 1, 2)]
    result = play(ba.Agent(arms, ba.ThompsonSampling()), runs=2)
    np.testing.assert_allclose(result.regret["a"][:, -1], result.pulls["a"] @ [0, 1.2, 1.0])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.coo_matrix])
def test_a_classification_bandit_rewards_context(form):
    X, y = load_iris(return_X_y=True)
    bandit = ClassificationBandit(form(X - X.mean(axis=0)), np.array(["x", "y", "z"])[y])
    arms = [ba.Arm(label, learner=ba.BayesianGLM(fit_intercept=True)) for label in bandit.classes]
    agents = {"context": ba.ContextualAgent(arms, ba.ThompsonUCB()), "none": agent()}
    result = simulate(agents, bandit, steps=200, random_seed=0, progress=False)
    assert result.regret["context"][0, -1] < 60 < 110 < result.regret["none"][0, -1]


def test_a_users_bandit_needs_two_methods():
    class Switch:
        def rounds(self, runs, rng):
            for step in range(10):
                yield None, np.tile([step < 4, step >= 4], (len(runs), 1))

        def outcomes(self, means, rng):
            return means

    template = agent(ba.EpsilonGreedy(0), tokens="AB")
    template.update(1, sample_weight=100, arm="A")
    assert play(template, Switch(), 10, 2).regret["a"][1].tolist() == [0] * 4 + [1, 2, 3, 4, 5, 6]
    with pytest.raises(ValueError, match="all 11 steps"):
        play(template, Switch(), 11, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BernoulliBandit([0.5, 1.5]), "rates.*row 1 is 1.5"),
        (lambda: GaussianBandit([]), "means must have shape"),
        (lambda: ClassificationBandit([[1], [2]], ["a", None]), "row 1"),
        (lambda: play(agent(tokens="AB")), "has 2 arms"),
        (lambda: play(agent(), BernoulliBandit([RATES] * 2), runs=3), "runs is 3"),
        (lambda: play(agent(), GaussianBandit(RATES)), r"BetaBernoulli.*\[0, 1\]"),
        (lambda: play(agent(), steps=0), "steps"),
        (lambda: play(agent(), delay=-1), "delay"),
        (lambda: play(agent(), decay_rate={"b": 0.5}), "decay_rate names"),
        (lambda: play(agent(), steps=10**9), "at most"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_table_and_the_figure_show_names_as_text():
    name = r"_<b>$\oops$"
    result = simulate({name: agent(tokens=[r"$\a$", "B", "C"])}, BernoulliBandit(RATES), 30, 16)
    final = result.regret[name][:, -1]
    shown = [float(cell) for cell in str(result).splitlines()[1].split()[1:3]]
    assert shown == pytest.approx([final.mean(), final.std(ddof=1) / 4], abs=0.01)
    assert "<b>" not in result._repr_html_()
    figure = result.plot()
    figure.canvas.draw()
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == [name, "True reward"]
    assert len(figure.axes) == 3
    assert [tick.get_text() for tick in figure.axes[2].get_xticklabels()] == [r"$\a$", "C", "B"]


def test_it_runs_on_a_back_end_that_cannot_stream_results():
    alone = play(agent(), runs=600, steps=3).regret["a"]
    with joblib.parallel_config("multiprocessing"):
        np.testing.assert_array_equal(play(agent(), runs=600, steps=3, n_jobs=2).regret["a"], alone)


def test_final_estimates_of_clicks_stay_between_0_and_1():
    X, template = (
        np.linspace(0, 1, 40)[:, None],
        make_agent("contextual", "A", None, ba.AutoLearner),
    )
    template.update(X, X[:, 0] > 0.5, arm="A")
    unclipped = beliefs(template, X).means[0]
    result = play(template, ClassificationBandit(X[[unclipped.argmax()]], ["A"]), 1, 1, delay=1)
    assert result.estimates["a"].item() <= 1 < unclipped.max()


@pytest.mark.parametrize("featurizer", [ArmFeatures, HashedFeatures])
def test_an_agent_with_no_arms_gets_an_item_for_each_of_the_bandits(featurizer):
    agent = SharedModelAgent(
        [], ThompsonSampling(), featurizer(), BayesianGLM(covariance="diagonal")
    )
    result = simulate({"agent": agent}, BernoulliBandit([0.1, 0.9]), 200, random_seed=0)
    assert result.pulls["agent"][0, 1] > 150


def test_delayed_outcomes_still_arrive_once_a_budget_is_spent():
    template = ba.Agent(["A", "B"], budget=ba.Budget(total=20, cost_per_outcome=1))
    result = play(template, BernoulliBandit([1, 1]), steps=60, runs=1, delay=10)
    assert result.pulls["a"].sum() < 50
    assert result.spend["a"][0, -1] == result.pulls["a"].sum()  # every choice made a sale
