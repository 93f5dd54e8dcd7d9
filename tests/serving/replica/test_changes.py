"""Arms that come and go, and restarts under other code."""

import enum
from datetime import timedelta

import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import bayesarms as ba
from bayesarms import Arm, BetaBernoulli
from tests.serving.helpers import WINDOW, beta, counts, linear, sql, state


def tokens(live):
    return [arm.action_token for arm in live.arms]


def shared(table, learner=None, **options):
    features = ba.ArmFeatures(table, **options)
    arms = [Arm(token) for token in table]
    return ba.SharedModelAgent(arms, ba.UCB1(), features, learner or ba.NormalRegressor(1.0))


def priced(prices):
    arms = [Arm(price, lambda p, price=price: price * p, BetaBernoulli()) for price in prices]
    return ba.Agent(arms, ba.EpsilonGreedy(0.0))


def test_arms_reach_every_worker_and_every_restart(start, clock):
    one, other, new = start(), start(), Arm(("D", 1), learner=BetaBernoulli())
    other.decide()
    one.add_arm(new)
    (decision,) = one.decide(available=[("D", 1)])
    assert other.reward(decision.id, 1)
    one.remove_arm("A")
    clock.now += WINDOW
    assert {other.decide()[0].token for _ in range(80)} <= {"B", "C", ("D", 1)}
    assert tokens(other) == tokens(start()) == ["B", "C", ("D", 1)]
    assert (counts(other)["D", 1][0], new.learner.alpha_) == (1, 1)


def test_an_arm_can_be_asked_for_as_soon_as_it_is_added(start):
    one, other = start(), start()
    other.decide()
    one.add_arm(Arm("D", learner=BetaBernoulli()))
    assert other.decide(available=["D"])[0].token == "D"


def test_a_late_reward_for_a_retired_arm_is_kept(start, clock):
    live = start()
    (decision,) = live.decide(available=["A"])
    live.remove_arm("A")
    assert start().reward(decision.id, 1)
    clock.now += WINDOW
    assert (live.log().arm, live.summary().tokens) == (["A"], ["B", "C"])
    with pytest.raises(ValueError, match="retired arm 'A' has"):
        live.add_arm(Arm("A", learner=BetaBernoulli(5.0)))
    live.add_arm(Arm("A", learner=BetaBernoulli()))
    assert counts(live)["A"] == (1, 0)


def test_a_shared_model_takes_an_arm_with_its_features(start, clock):
    one, other = (start(shared({"A": [1], "B": [-1]}, identity=False)) for _ in range(2))
    for decision in one.decide([[1.0]] * 20):
        one.reward(decision, 1 if decision.token == "A" else -1)
    one.add_arm(Arm("C"), features=[3])
    clock.now += WINDOW
    assert other.summary([[1.0]]).mean == pytest.approx([1, -1, 3], abs=0.5)


def test_changes_that_cannot_hold_for_every_worker_are_refused(start, url):
    Colour = enum.Enum("Colour", "RED")
    live = start(beta("AB", min_probability=0.3), default_reward=1)
    live.add_arm(Arm("C", learner=BetaBernoulli()))
    before = state(url)
    for arm, message in [
        (Arm("D", np.sqrt, BetaBernoulli()), "Other workers cannot know the reward function"),
        (Arm(Colour.RED, learner=BetaBernoulli()), "Other workers cannot know the token"),
        (Arm("C", learner=BetaBernoulli()), "already an arm 'C'"),
        (Arm("D", learner=BetaBernoulli()), "min_probability"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.add_arm(arm)
    with pytest.raises(KeyError, match="no arm 'Z'"):
        live.remove_arm("Z")
    assert state(url) == before
    live.remove_arm("A")
    live.remove_arm("B")
    with pytest.raises(ValueError, match="last one"):
        live.remove_arm("C")


def test_enum_tokens_are_served(start, clock):
    Colour = enum.Enum("Colour", "RED BLUE")
    live = start(beta([Colour.RED]))
    live.add_arm(Arm(Colour.BLUE, learner=BetaBernoulli()))
    live.decide(available=[Colour.BLUE])
    clock.now += WINDOW
    assert start(beta([Colour.RED])).log().arm == [Colour.BLUE]


def test_a_restart_takes_the_codes_policy_and_the_databases_evidence(start):
    taught = beta()
    taught.update([1, 1, 1], arm="B")
    start(taught)
    live = start(beta("CBA", ba.EpsilonGreedy(0.0), min_probability=0.1))
    assert counts(live) == counts(start(taught)) == counts(taught)
    assert {round(d.probability, 9) for d in live.decide(n=200)} == {0.1, 0.8}


def squares(degree):
    return PolynomialFeatures(degree).fit([[1, 2]])


def wide():
    agent = linear()
    agent.pull([[1, 2, 3]])
    return agent


TABLE = {"A": [1], "B": [2]}
MISFITS = {
    "no arm 'D'.*migrate": (beta, lambda: beta("ABCD")),
    "still serves arm 'C'.*migrate": (beta, lambda: beta("AB")),
    r"not BetaBernoulli\(alpha=2.0\).*migrate": (beta, lambda: beta(prior=2.0)),
    "other features.*migrate": (lambda: shared(TABLE), lambda: shared({**TABLE, "B": [3]})),
    "not GammaPoisson.*another name": (
        lambda: beta("A"),
        lambda: ba.Agent([Arm("A", learner=ba.GammaPoisson())], ba.UCB1()),
    ),
    "ContextualAgent.*another name": (beta, linear),
    "width=3.*another name": (linear, wide),
    "no transformer.*another name": (linear, lambda: linear(transformer=squares(1))),
    "3 features, not 6.*another name": (
        lambda: shared(TABLE, transformer=FunctionTransformer(squares(1).transform)),
        lambda: shared(TABLE, transformer=FunctionTransformer(squares(2).transform)),
    ),
    "fitted again.*another name": (
        lambda: shared(TABLE, transformer=squares(1)),
        lambda: shared(TABLE, transformer=squares(2)),
    ),
    "interactions.*another name": (
        lambda: shared(TABLE),
        lambda: shared(TABLE, interactions=False),
    ),
    "reward function of arm 2.*another name": (lambda: priced([1, 2]), lambda: priced([1])),
}


@pytest.mark.parametrize("message", MISFITS)
def test_code_that_no_longer_fits_is_told_so_and_overwrites_nothing(start, clock, url, message):
    old, new = MISFITS[message]
    live = start(old())
    live.decide(None if isinstance(old(), ba.Agent) else [[1, 2]])
    clock.now += WINDOW
    live.sync()
    before = state(url)
    with pytest.raises(ValueError, match=f"does not fit.*{message}"):
        start(new(), migrate="migrate" not in message)
    assert state(url) == before
    if "migrate" in message:
        start(new(), migrate=True)
        assert tokens(start(new())) == tokens(new())


def test_migration_keeps_evidence_open_windows_and_arms_added_at_run_time(start, clock):
    old = start()
    old.add_arm(Arm("extra", learner=BetaBernoulli()))
    old.reward(old.decide(available=["B"])[0], 1)
    clock.now += WINDOW
    (waiting,) = old.decide(available=["B"])
    new = start(beta("BCD", prior=5.0), migrate=True)
    new.reward(waiting, 1)
    clock.now += WINDOW
    assert (tokens(new), tokens(old)) == (["B", "C", "D", "extra"], ["B", "C", "extra", "D"])
    assert new.arms[0].learner.alpha_ == 5 + 2
    assert tokens(start(beta("ABCD", prior=5.0), migrate=True))[0] == "A"


def test_old_workers_serve_on_while_new_code_brings_a_reward_function(start, clock, caplog):
    old, new = start(priced([1, 2])), start(priced([1, 2, 3]), migrate=True)
    assert (old.decide()[0].token, new.decide()[0].token) == (2, 3)
    clock.now += WINDOW
    assert old.decide()[0].token == 2
    assert "reward function of arm 3" in caplog.text
    assert sorted(new.log().arm) == [2, 3]


def test_a_newer_schema_is_refused(start, url):
    running = start()
    sql(url, "UPDATE bayesarms_schema SET version = 99")
    for call in (start, running.sync):
        with pytest.raises(ValueError, match=r"schema version 99.*Upgrade"):
            call()


def test_bad_options_are_named(start):
    for option, value in [
        ("reward_window", 30),
        ("reward_window", timedelta(0)),
        ("half_life", timedelta(-1)),
        ("sync_interval", None),
        ("default_reward", 2),
        ("name", ""),
        ("timeout", 0),
        ("on_outage", "ignore"),
        ("clock", lambda: "noon"),
    ]:
        with pytest.raises(ValueError, match=option):
            start(**{option: value})
    live = start(beta("XY"))  # none of those created the bandit
    live.close()
    with pytest.raises(ValueError, match="closed"):
        live.decide()
