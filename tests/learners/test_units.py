"""In an agent, a prior that is not given takes its units from the data."""

import numpy as np
import pytest

import bayesarms as ba
from tests.support import make_agent, ridge

LINEAR = [ba.NormalRegressor, ba.NormalInverseGammaRegressor, ba.AutoLearner]


def choices(kind, learner, unit, feature_unit=1):
    rng, agent, shown = np.random.default_rng(0), make_agent(kind, range(3), learner=learner), []
    for _ in range(12):
        X = np.column_stack([np.ones(25), feature_unit * rng.normal(size=25)])
        given = [] if kind == "plain" else [X]
        shown += (arms := agent.pull(*given or [25]))
        agent.update(*given, unit * (300 + 20 * np.array(arms) + rng.normal(0, 50, 25)))
    return shown


@pytest.mark.parametrize("kind", ["plain", "contextual", "shared"])
@pytest.mark.parametrize("learner", LINEAR[:2])
def test_the_units_of_outcomes_and_features_change_no_choice(kind, learner):
    usual = choices(kind, learner, 1)
    assert usual[-100:].count(2) > 60
    # The first batch is chosen before there is any unit, and only features' sizes matter to it.
    assert choices(kind, learner, 2.0**-20) == usual
    assert choices(kind, learner, 2.0**20, 2.0**12)[-100:].count(2) > 60


@pytest.mark.parametrize("learner", LINEAR)
def test_intervals_cover_means_that_are_far_from_zero(learner):
    rng, means, covered = np.random.default_rng(0), np.array([300, 310, 320]), []
    for _ in range(40):
        agent, arms = make_agent("plain", range(3), learner=learner), np.arange(60) % 3
        agent.update(rng.normal(means[arms], 50), arm=arms)
        covered += list(
            abs(agent.summary().mean - means) < agent.summary().upper - agent.summary().mean
        )
    assert 0.9 <= np.mean(covered) < 1


@pytest.mark.parametrize("kind", ["plain", "contextual", "shared"])
@pytest.mark.parametrize("learner", LINEAR[:2])
def test_merged_parts_take_their_units_from_the_whole_log(kind, learner):
    rng, agent = np.random.default_rng(0), make_agent(kind, range(2), learner=learner, adapt=False)
    X, arms = np.column_stack([np.ones(3000), rng.normal(size=3000)]), np.arange(3000) % 2
    y = rng.normal(arms, np.repeat([0.01, 1, 30], 1000))  # the first part is the quietest

    def learn(rows):
        part = agent.fresh()
        part.update(*([] if kind == "plain" else [X[rows]]), y[rows], arm=arms[rows])
        return part

    for rows in np.split(np.arange(3000), 3):
        agent.merge(learn(rows))
    row = [] if kind == "plain" else [X[:1]]
    merged, whole = agent.summary(*row), learn(np.arange(3000)).summary(*row)
    assert merged.upper - merged.lower == pytest.approx(whole.upper - whole.lower, rel=0.01)
    assert merged.mean == pytest.approx(whole.mean, abs=0.001)


def test_a_thousand_views_without_a_click_mean_a_low_rate_whatever_the_ages():
    ages = np.random.default_rng(0).uniform(18, 70, 1000)
    agent = make_agent("contextual", learner=lambda: ba.BayesianGLM(fit_intercept=True))
    agent.update(ages[:, None], np.zeros(1000), arm="A")
    assert agent.arm("A").learner.predict(ages[:, None]).mean() < 0.005


def test_any_argument_or_use_alone_gives_the_textbook_prior():
    X, y = np.random.default_rng(0).normal(size=(9, 2)), 100 * np.arange(9.0)
    agent = make_agent("contextual", learner=lambda: ba.NormalRegressor(mu=0.0))
    agent.update(X, y, arm="A")
    assert agent.arm("A").learner.coef_ == pytest.approx(ridge(X, y)[0])
    assert ba.NormalRegressor().fit(X, y).coef_ == pytest.approx(ridge(X, y)[0])


def test_the_fitted_prior_is_saved(tmp_path):
    agent = make_agent("contextual", learner=ba.NormalRegressor)
    agent.update([[1, 50], [1, 70], [1, 60]], [1e4, 2e4, 4e4], arm=list("ABA"))
    agent.save(tmp_path / "agent")
    loaded = ba.load(tmp_path / "agent").summary([[1, 55]])
    assert loaded.upper == pytest.approx(agent.summary([[1, 55]]).upper)
