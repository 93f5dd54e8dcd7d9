"""Summaries against closed forms and plain sampling, and the stopping rule by simulation."""

import pickle
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from bayesarms import (
    Agent,
    Arm,
    ArmFeatures,
    BetaBernoulli,
    NormalInverseGammaRegressor,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
)
from tests import support
from tests.support import KINDS, LEARNERS, REGRESSORS, make_agent, teach

COLUMNS = ["observations", "mean", "lower", "upper", "p_best", "expected_loss"]
CLICKS, VIEWS = np.array([49, 68, 55]), np.array([2539, 2629, 2600])
MODELS = {f"plain-{name}": ("plain", make) for name, make in LEARNERS.items()} | {
    f"{kind}-{name}": (kind, make)
    for kind in KINDS[1:]
    for name, make in (REGRESSORS | {"own": support.OwnLearner}).items()
}


def summary(agent, **options):
    return agent.summary(*(() if isinstance(agent, Agent) else ([[1.0]],)), **options)


def headlines(*functions, tokens="ABC"):
    arms = [
        Arm(t, f, BetaBernoulli()) for t, f in zip(tokens, functions or [None] * 3, strict=True)
    ]
    agent = Agent(arms, ThompsonSampling(), 0)
    agent.update_counts(list(tokens), CLICKS, VIEWS)
    return agent


def assert_matches_draws(s, draws):
    losses, scale = draws.max(axis=0) - draws, draws.std(axis=1).max()
    np.testing.assert_allclose(s.p_best, (losses == 0).mean(axis=1), atol=0.015)
    np.testing.assert_allclose(s.expected_loss, losses.mean(axis=1), atol=0.04 * scale)
    np.testing.assert_allclose(s.mean, draws.mean(axis=1), atol=0.04 * scale)
    ends = np.quantile(draws, [0.025, 0.975], axis=1)
    np.testing.assert_allclose([s.lower, s.upper], ends, atol=0.15 * scale)


def test_reference_values():
    s, posterior = headlines().summary(level=0.9), stats.beta(1 + CLICKS, 1 + VIEWS - CLICKS)
    np.testing.assert_allclose(s.p_best, [0.0425, 0.8358, 0.1217], atol=6e-5)
    np.testing.assert_allclose(s.expected_loss, [0.006897, 0.000348, 0.005052], atol=6e-7)
    np.testing.assert_allclose(s.mean, posterior.mean())
    np.testing.assert_allclose([s.lower, s.upper], posterior.interval(0.9))
    assert (s.tokens, s.observations.tolist(), s.best) == (["A", "B", "C"], VIEWS.tolist(), "B")
    assert s.can_stop(max_loss=4e-4) is True
    assert s.can_stop(max_loss=3e-4) is False


@pytest.mark.parametrize("shift", [0.0, 1e9])
@pytest.mark.parametrize("gap", [0.0, 1.0, 4.0])
def test_two_normal_arms_against_the_closed_form(gap, shift):
    learners = [NormalRegressor(1.0, mu=shift), NormalRegressor(1e4, mu=shift + gap)]
    s = Agent([Arm(i, None, m) for i, m in enumerate(learners)], ThompsonSampling()).summary()
    lead = stats.norm(gap, np.sqrt(1 + 1e-4))
    loss = lead.var() * lead.pdf(0) - gap * lead.cdf(0)
    assert s.p_best[0] == pytest.approx(lead.cdf(0), rel=2e-3)
    assert s.expected_loss[1] == pytest.approx(loss, rel=5e-3)


@pytest.mark.parametrize("model", MODELS)
def test_every_learner_and_agent_agrees_with_its_draws(model):
    kind, learner = MODELS[model]
    agent = teach(make_agent(kind, learner=learner), [0.3, 0.5, 0.45], times=20)
    state, s = agent.rng.bit_generator.state, summary(agent)
    assert agent.rng.bit_generator.state == state
    assert s.to_frame().equals(summary(agent).to_frame())
    np.testing.assert_allclose(s.observations, 20)
    assert_matches_draws(s, support.draws(agent, size=40_000)[:, 0])


@pytest.mark.parametrize(
    "functions",
    [
        [partial(np.multiply, price) for price in (30, 20, 25)],
        [np.negative] * 3,
        [lambda rate: 1000 + 50 * rate] * 3,
        [None, lambda rate: np.abs(rate - 0.026) * 8, lambda rate: 0.021],
    ],
    ids=["prices", "costs", "shifted", "bent and constant"],
)
def test_figures_are_in_units_of_the_reward_functions(functions):
    agent = headlines(*functions)
    draws = support.draws(agent, size=40_000)[:, 0]
    assert_matches_draws(s := agent.summary(), draws)
    assert s.best == "ABC"[draws.mean(axis=1).argmax()]


def test_a_shared_models_arms_are_compared_jointly():
    """Both arms are vague, but mostly in the weights that they have in common."""
    features = ArmFeatures({"A": [1.0], "B": [1.0]})
    agent = SharedModelAgent([Arm("A"), Arm("B")], ThompsonSampling(), features, NormalRegressor())
    assert_matches_draws(agent.summary([[3.0]]), support.draws(agent, [[3.0]], 40_000)[:, 0])
    with pytest.raises(ValueError, match="one row"):
        agent.summary([[1.0], [2.0]])


@pytest.mark.parametrize("name", LEARNERS)
def test_arms_seen_never_and_once_have_finite_figures(name):
    agent = make_agent("plain", learner=LEARNERS[name])
    np.testing.assert_allclose(agent.summary().p_best, 1 / 3, atol=0.01)
    agent.update(1, arm="B")
    s = agent.summary()
    unknown = {"expected_loss"} if name == "auto" else set()  # one outcome gives it no unit
    assert np.isfinite([getattr(s, column) for column in {*COLUMNS} - unknown]).all()
    assert not s.can_stop(1e-3)


@pytest.mark.parametrize("function", [None, partial(np.multiply, 3)])
def test_a_posterior_with_no_mean_gives_finite_figures_and_forbids_stopping(function):
    arms = [Arm(token, function, NormalInverseGammaRegressor(a=0.1)) for token in "ABC"]
    agent = Agent(arms, ThompsonSampling())
    agent.update([1.0, *np.linspace(1, 3, 50)], arm=["A", *"B" * 50])
    s = agent.summary()
    assert np.isfinite([getattr(s, column) for column in COLUMNS]).all()
    assert (s.best, s.can_stop(1e6)) == ("B", False)
    assert s.mean[2] == pytest.approx(0)


def test_one_arm_and_tied_constants():
    s = make_agent("plain", "A").summary()
    assert (s.p_best.tolist(), s.expected_loss.tolist()) == ([1], [0])
    s = headlines(*[lambda rate: 2.0] * 2, None).summary()
    np.testing.assert_allclose(s.p_best, [0.5, 0.5, 0])
    assert s.can_stop(0)


def test_ten_thousand_arms_in_bounded_memory_and_a_short_table():
    agent = teach(make_agent("plain", range(10_000)), np.r_[np.full(9998, 0.1), 0.5, 0.52])
    results = []
    assert support.peak_bytes(lambda: results.append(agent.summary())) < 200e6
    pair = teach(make_agent("plain", "AB"), [0.5, 0.52]).summary()
    (s,) = results
    np.testing.assert_allclose(s.p_best[-2:], pair.p_best, atol=0.07)
    np.testing.assert_allclose([s.lower[-2:], s.upper[-2:]], [pair.lower, pair.upper])
    *_, best, rest = lines = str(s).splitlines()
    assert (len(lines), s.best, best.split()[0]) == (52, 9999, "9999")
    assert rest.startswith("(9,950 more)")


def test_a_summary_is_a_snapshot_that_pickles():
    agent = headlines()
    text = str(s := agent.summary())
    agent.update_counts("A", 500, 1000)
    assert str(s) == str(pickle.loads(pickle.dumps(s))) == text != str(agent.summary())


def test_the_table_is_aligned_and_tells_close_figures_apart():
    lines = str(headlines().summary()).splitlines()
    assert lines[0].split() == ["arm", *COLUMNS]
    assert lines[2].split() == ["B", "2,629", "0.0262", "0.0205", "0.0327", "83.6%", "0.000348"]
    assert len(set(map(len, lines))) == 1
    shifted = str(headlines(*[lambda rate: 1000 + rate] * 3).summary()).splitlines()
    assert shifted[2].split()[2:5] == ["1,000.026", "1,000.020", "1,000.033"]


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_frames(backend):
    s = headlines().summary()
    frame = s.to_frame(backend)
    assert type(frame).__module__.startswith(backend)
    assert (list(frame.columns), list(frame["token"])) == (["token", *COLUMNS], s.tokens)
    np.testing.assert_array_equal(frame["p_best"], s.p_best)


def test_tokens_stay_text_in_tables_and_plots():
    tokens = ["<b>Tom & Jerry</b>", "_$\\frac$ off", "two\nlines"]
    s = headlines(tokens=tokens).summary()
    assert "&lt;b&gt;Tom &amp; Jerry" in s._repr_html_()
    assert "<b>" not in s._repr_html_()
    assert len(str(s).splitlines()) == 4
    figure = s.plot()
    figure.canvas.draw()
    assert f"{tokens[1]} (84%)" in [text.get_text() for text in figure.findobj(plt.Text)]
    plt.close(figure)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="level"):
        headlines().summary(level=95)
    for max_loss in (-1, np.nan, None):
        with pytest.raises(ValueError, match="max_loss"):
            headlines().summary().can_stop(max_loss)


def test_stopping_is_calibrated_under_the_right_prior_however_often_it_is_checked():
    rng, max_loss, lost, expected, covered = np.random.default_rng(0), 0.005, [], [], []
    for _ in range(200):
        rates = rng.beta(4, 16, 3)
        agent = make_agent("plain", range(3), learner=partial(BetaBernoulli, 4, 16), seed=rng)
        while not (s := agent.summary()).can_stop(max_loss):
            views = np.bincount(agent.pull(200), minlength=3)
            agent.update_counts(range(3), rng.binomial(views, rates), views)
        lost.append(rates.max() - rates[s.best])
        expected.append(s.expected_loss.min())
        covered.extend((s.lower <= rates) & (rates <= s.upper))
    assert np.mean(lost) <= max_loss
    assert np.mean(lost) == pytest.approx(np.mean(expected), abs=4 * stats.sem(lost))
    support.assert_shares(covered, [True, False], [0.95, 0.05])


def test_no_arm_is_shown_as_certain():
    agent = Agent([Arm(token, learner=BetaBernoulli()) for token in "AB"], ThompsonSampling())
    agent.update_counts(["A", "B"], [10, 900], 1000)
    assert ">99.9%" in repr(agent.summary())
    assert agent.summary().plot().axes[0].get_yticklabels()[1].get_text() == "B (>99%)"
