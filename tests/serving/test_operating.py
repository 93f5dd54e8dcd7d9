"""Stored settings, opening without code, control, and health."""

import asyncio
import enum
import os
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa

import bayesarms as ba
from bayesarms.experiments import compare
from bayesarms.serving import AsyncDurableAgent, DurableAgent, bandits
from bayesarms.serving.db import Journal, _journal
from tests.serving.conftest import postgresql_only, sqlite_only
from tests.serving.helpers import WINDOW, beta, forks, in_processes, linear, refusal, state

HOUR = timedelta(hours=1)


def test_settings_that_are_left_out_follow_the_stored_ones(start, url, clock):
    agent = beta("AB", ba.EpsilonGreedy(0.3), min_probability=0.2)
    first = start(agent, half_life=HOUR, default_reward=0.5)
    first.decide(n=8)
    clock.now += 3600
    bare = ba.Agent([ba.Arm(token, learner=ba.BetaBernoulli()) for token in "AB"])
    with (
        DurableAgent(bare, url, clock=clock) as notebook,
        DurableAgent.open(url, clock=clock) as plain,
    ):
        for live in (notebook, plain):
            copy = live.snapshot()
            assert sum(copy.summary().observations) == pytest.approx(4)
            assert (copy.policy, copy.min_probability) == (agent.policy, 0.2)
            assert live.settings["reward_window"] == timedelta(seconds=WINDOW)
    start(beta("AB", min_probability=0), half_life=None)
    first.sync()
    assert (first.snapshot().policy, first.snapshot().min_probability) == (ba.ThompsonSampling(), 0)
    assert (first.settings["half_life"], first.settings["default_reward"]) == (None, 0.5)
    assert "Set half_life to None." in [event.text for event in first.history()]


def test_open_creates_nothing_and_suggests_near_names(start, url, tmp_path):
    with pytest.raises(FileNotFoundError):
        DurableAgent.open(f"sqlite:///{tmp_path / 'none.db'}")
    assert not (tmp_path / "none.db").exists()
    start(name="checkout"), start(name="banner")
    with pytest.raises(ValueError, match="Did you mean 'checkout'"):
        DurableAgent.open(url, "chekout")
    with pytest.raises(ValueError, match="does not fit"):
        DurableAgent.open(url, "banner", like=linear())
    assert bandits(url) == ["banner", "checkout"]


def test_read_only_writes_nothing(start, url, clock):
    live = start(beta("AB", min_probability=0.3))
    live.decide(n=40)
    clock.now += WINDOW
    live.sync()
    (due,) = live.decide(unit="v")
    clock.now += WINDOW
    before = state(url)
    if url.startswith("postgresql"):
        address = sa.make_url(url)
        options = f"{address.query['options']} -cdefault_transaction_read_only=on"
        address = address.update_query_dict({"options": options})
    with DurableAgent.open(
        url if url.startswith("sqlite") else address, read_only=True, clock=clock
    ) as reader:
        assert sum(reader.summary().observations) == len(reader.log().id) == 40
        assert reader.compare(control="A").observations.sum() == reader.status().decisions == 40
        assert reader.history()[0].kind == "created"
        for call, *arguments in [
            (reader.decide,),
            (reader.reward, due, 1),
            (reader.ship, "A"),
            (reader.remove_arm, "A"),
            (reader.add_arm, "C"),
            (reader.forget, "v"),
            (reader.prune, timedelta(0)),
        ]:
            with pytest.raises(PermissionError, match="read_only"):
                call(*arguments)
    assert state(url) == before


class Colour(enum.Enum):
    RED, BLUE, GREEN = range(3)


def test_control_needs_no_code_and_gets_past_a_dead_workers_change(start, url, clock):
    arms = [ba.Arm(colour, lambda p: 2 * p, ba.BetaBernoulli()) for colour in Colour]
    live = start(ba.Agent(arms, ba.ThompsonSampling()))
    live.decide(n=5)
    clock.now += WINDOW
    assert Journal(live._database, "default").seal(clock.now, True) == 5
    with DurableAgent.open(url, clock=clock) as operator:
        operator.remove_arm("Colour.RED"), operator.ship("Colour.BLUE")
        with pytest.raises(ValueError, match="is shipped"):
            operator.remove_arm("Colour.BLUE")
        with pytest.raises(KeyError):
            operator.ship("Colour.RED")
        status = operator.status()
        assert (status.paused, status.shipped) == (("Colour.RED",), "Colour.BLUE")
        live.sync()
        assert {(d.token, d.probability) for d in live.decide(n=30, top_k=2)} == {(Colour.BLUE, 1)}
        assert live.decide(available=[Colour.GREEN])[0].token == Colour.GREEN
        operator.ship(None), operator.add_arm("Colour.RED")
        assert sum(live.summary().observations) == len(operator.log().id) == 5
        assert {d.token for d in live.decide(n=300)} == set(Colour)
        kinds = [event.kind for event in operator.history() if event.kind != "setting"]
        assert kinds == ["created", "arm", "ship", "ship", "arm"]
        with pytest.raises(ValueError, match="like="):
            operator.summary()


@sqlite_only
@pytest.mark.parametrize("contextual", [False, True])
def test_the_sums_give_the_verdict_of_the_log(start, clock, contextual):
    live = start(linear(min_probability=0.2) if contextual else beta(min_probability=0.2))
    rng = np.random.default_rng(0)
    for _ in range(4):
        for d in live.decide(rng.random((150, 1))) if contextual else live.decide(n=150):
            if rng.random() < (0.6 if d.token == "B" else 0.2):
                live.reward(d, 1)
        clock.now += 3600
    log, totals = live.log(), live.totals()
    for token in "ABC":
        own, rows = np.array(totals["arm"]) == token, np.array(log.arm) == token
        assert totals["trials"][own].sum() == rows.sum()
        assert totals["reward"][own].sum() == log.reward[rows].sum()
    quick, full = compare(**totals, control="A"), live.compare(control="A")
    assert quick.winner == full.winner == "B"
    assert quick.difference == pytest.approx(full.difference, abs=0.03)
    assert len(set(live.totals(every=1000 * HOUR)["period"])) == 1


def traffic(live, clock, hours, rate=0.2, **options):
    for _ in range(hours):
        for decision in live.decide(n=100, **options)[: round(100 * rate)]:
            live.reward(decision, 1)
        clock.now += 3600
        live.sync()


def test_problems_are_named_and_healthy_traffic_has_none(start, clock):
    live = start(beta(min_probability=0.1))
    traffic(live, clock, 6)
    assert live.status().problems == ()
    traffic(live, clock, 3, rate=0)
    (problem,) = live.status().problems
    assert "Rewards have stopped" in problem

    live = start(beta(min_probability=0.2), name="starved")
    traffic(live, clock, 4, available=["A", "B"])
    (problem,) = live.status().problems
    assert "Arm 'C'" in problem and "floor" in problem

    live = start(name="late")
    decisions = live.decide(n=1000)
    clock.now += 3600
    assert {refusal(live.reward, decision, 1) for decision in decisions[:12]} == {"late"}
    late, backlog = live.status().problems
    assert "12 of the last day's 12" in late and "backlog of 1,000" in backlog


@sqlite_only
def test_batches_are_bounded_in_bytes(start, clock, monkeypatch):
    monkeypatch.setattr(_journal, "BATCH_BYTES", 1000)
    live, plain, X = start(linear()), linear(), np.random.default_rng(0).random((12, 20))
    plain.update(X, np.zeros(12), arm=[d.token for d in live.decide(X)])
    clock.now += WINDOW
    assert 0 < Journal(live._database, "default").seal(clock.now, True) < 4
    assert sum(live.summary(X[:1]).observations) == 12


def test_errors_about_the_url_show_no_password():
    url = "postgresql://ann:sesame@127.0.0.1:1/shop"
    for arguments, message in [
        ((url, beta()), "agent must be"),
        ((beta(), "postgresql://127.0.0.1:1/shop;user=ann;password=sesame"), "password after"),
        ((beta(), "postgresql://127.0.0.1;password=sesame"), "url must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message) as caught:
            DurableAgent(*arguments)
        assert "sesame" not in str(caught.value)


@postgresql_only
def test_an_option_that_postgresql_lacks_is_named(start, url):
    with pytest.raises(ValueError, match="no option 'schema'"):
        start(url=f"{url}&schema=public")


def test_a_relative_path_outlasts_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with DurableAgent(beta(), "sqlite:///a b%3F.db") as live:
        (decision,) = live.decide()
        os.mkdir("other"), os.chdir("other"), live._database._close_idle()
        assert live.reward(decision, 1) and not os.listdir()


@forks
@sqlite_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_async_agent_works_after_a_fork(start, url):
    start()
    live = AsyncDurableAgent.open(url)
    asyncio.run(live.decide()), asyncio.run(live.history())
    assert in_processes(lambda _: len(asyncio.run(live.decide(n=2))), 1) == [2]
    asyncio.run(live.close())


def test_the_history_names_only_the_settings_that_were_given(url):
    def texts(agent, name):
        with DurableAgent(agent, url, name=name) as live:
            return [event.text for event in live.history()][1:], live.settings["min_probability"]

    assert texts(ba.Agent(["A", "B"]), "default") == ([], None)
    assert texts(beta(), "named") == (["Set policy to ThompsonSampling()."], 0)
    assert texts(ba.Agent(["A", "B"], min_probability=0), "default") == (
        ["Set min_probability to 0.0."],
        0,
    )


@sqlite_only
def test_a_worker_with_no_code_puts_a_resumed_arm_back_in_its_place(start, url, clock):
    """Otherwise one mask would mean different arms to different workers."""
    live = start(beta("ABC"))
    live.remove_arm("A")
    live.decide()
    clock.now += 3600
    live.prune(timedelta(0))  # which writes a snapshot
    with DurableAgent.open(url, clock=clock) as other:
        other.sync(), other.add_arm("A")
        assert other.decide(available=np.array([[True, False, False]]))[0].token == "A"


def test_a_migration_cannot_drop_the_shipped_arm(start):
    live = start(beta("ABC"))
    live.ship(None)
    assert "ship" not in [event.kind for event in live.history()]
    live.ship("C")
    with pytest.raises(ValueError, match="'C' is shipped"):
        start(beta("AB"), migrate=True)
    assert live.status().shipped == "C"
    live.ship(None)
    assert start(beta("AB"), migrate=True).status().paused == ("C",)


@pytest.mark.parametrize("silence", [{"default_reward": None}, {"reward_window": None}])
def test_an_arm_that_is_seldom_rated_is_not_below_its_floor(start, clock, silence):
    live = start(beta("AB", min_probability=0.5), **silence)
    for decision in live.decide(n=300):
        if decision.token == "A":
            live.reward(decision, 1)
    clock.now += 3600
    live.sync()
    assert live.status().problems == ()
    live.decide(n=1000, available=["A"])
    assert "Arm 'B'" in live.status().problems[-1]
