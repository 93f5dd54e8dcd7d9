"""`ZeroInflated`, and the warning that leads to it."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesarms import Arm, NormalInverseGammaRegressor, ZeroInflated, load
from tests.support import beliefs, make_agent, teach

ONE = [[1]]


def make(tokens="AB", **options):
    return make_agent("plain", tokens, learner=ZeroInflated, **options)


def test_with_many_sales_it_gives_the_average_and_its_standard_error():
    rng = np.random.default_rng(0)
    y = (rng.random(100_000) < 0.3) * rng.lognormal(3, 0.5, 100_000)
    learner = ZeroInflated().fit(np.ones((len(y), 1)), y)
    assert_allclose(np.ravel(learner.moments(ONE)), [y.mean(), stats.sem(y)], 1e-3)
    assert_allclose([learner.rate_, learner.amount_], [np.mean(y > 0), y[y > 0].mean()], 1e-3)


def test_draws_moments_and_quantiles_agree():
    learner = ZeroInflated(random_state=0).fit(ONE * 3, [0, 10, 70], [50, 2, 1])
    draws = learner.sample(ONE, 200_000)
    assert_allclose(np.ravel(learner.moments(ONE)), [draws.mean(), draws.std()], 0.01)
    for level in (0.025, 0.5, 0.975):
        assert np.mean(draws < learner.quantiles(ONE, level)) == pytest.approx(level, abs=0.003)


def test_fixed_prices_leave_only_the_rates_in_doubt():
    agent, prices, sales = make(), np.array([4.99, 499]), np.array([900, 40])
    agent.update([*prices, 0, 0], [*sales, *(10_000 - sales)], arm=[*"ABAB"])
    summary, rates = agent.summary(), stats.beta(1 + sales, 10_001 - sales)
    assert_allclose([summary.lower, summary.upper], prices * rates.interval(0.95), 0.01)


def test_an_arm_with_no_order_yet_stays_in_play(tmp_path):
    agent = make()
    agent.update([50, 0, 0], [20, 980, 40], arm=[*"AAB"])
    summary = agent.summary()
    assert summary.p_best[1] > 0.25
    assert not summary.can_stop(0.001)
    assert agent.pull(1000).count("B") > 250
    agent.add_arm(Arm("C", learner=ZeroInflated()))
    agent.pull()
    agent.save(tmp_path / "agent")
    assert_allclose([arm.learner.amount_ for arm in load(tmp_path / "agent").arms], 50)


def test_a_test_cannot_stop_before_a_sale_or_once_all_are_forgotten():
    agent = make()
    agent.update([0, 0], 10**7, arm=["A", "B"])
    assert not agent.summary().can_stop(1e9)
    assert "inf" in str(agent.summary())
    agent.update([20], 500, arm=["A"])
    assert agent.summary().can_stop(0.001)
    agent.decay(decay_rate=0.5, steps=100)
    assert not agent.summary().can_stop(1e9)


def test_the_unit_changes_no_choice():
    def choices(unit):
        agent, rng, made = make("ABC"), np.random.default_rng(0), []
        for _ in range(60):
            made += agent.pull(10)
            agent.update(unit * (rng.random(10) < 0.03) * rng.lognormal(size=10))
        return made

    assert choices(1) == choices(1e-9) == choices(1e12)


def test_a_negative_outcome_is_refused():
    agent = make()
    with pytest.raises(ValueError, match=r"ZeroInflated.*row 1 is -5"):
        agent.update([3, -5], arm=["A", "B"])
    assert not beliefs(agent).counts.any()


ORDERS = {
    "log-normal": lambda rng, size: rng.lognormal(-0.5, 1, size),
    "rare large ones": lambda rng, size: rng.choice([0.25, 1, 10], size, p=[0.6, 0.35, 0.05]),
    "fixed": lambda rng, size: np.ones(size),
}


@pytest.mark.parametrize("orders", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("visitors", [300, 4000])
def test_intervals_cover(orders, visitors):
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        agent, arms = make(range(4)), np.arange(4).repeat(visitors)
        rates, amounts = [[0.03], [60]] * rng.lognormal(0, 0.2, (2, 4))
        y = (rng.random(len(arms)) < rates[arms]) * amounts[arms] * orders(rng, len(arms))
        agent.update(y, arm=arms)
        for arm, truth in zip(agent.arms, rates * amounts, strict=True):
            lower, upper = (arm.learner.quantiles(ONE, level) for level in (0.025, 0.975))
            covered.append(lower < truth < upper)
    few_large = orders is ORDERS["rare large ones"] and visitors == 300  # two in all, or none
    assert np.mean(covered) > (0.83 if few_large else 0.89)


def test_fit_prior_fits_the_rate():
    agent = teach(make(range(30)), np.linspace(0.02, 0.04, 30))
    agent.fit_prior()
    agent.add_arm(Arm("new", learner=ZeroInflated()))
    assert agent.arm("new").learner.rate_ == pytest.approx(0.03, abs=0.002)


def test_with_no_prior_given_a_normal_arm_with_only_zeros_stays_in_play():
    agent = make_agent("plain", "AB", learner=NormalInverseGammaRegressor)
    agent.update([50, 0, 0], [20, 980, 40], arm=[*"AAB"])
    assert 0.1 < agent.summary().p_best[1] < 0.4  # at A's rate, 40 zeros have a chance of 45%


@pytest.mark.parametrize(("value", "a"), [(0, 0.1), (49.9, 0.1), (49.9, None)])
def test_a_summary_warns_of_a_normal_arm_whose_outcomes_were_all_equal(value, a):
    agent = make_agent("plain", "AB", learner=lambda: NormalInverseGammaRegressor(a=a))
    agent.update([50, 0, value], [20, 980, 40], arm=[*"AAB"])
    with pytest.warns(UserWarning, match=r"\['B'\] were equal.*ZeroInflated") as caught:
        agent.summary()
    assert caught[0].filename == __file__
    agent.update([7], arm=["B"])
    informed = make_agent("plain", learner=lambda: NormalInverseGammaRegressor(a=50, b=50))
    informed.update([value], 40, arm=["A"])
    with warnings.catch_warnings(action="error"):
        agent.summary()
        informed.summary()
