"""Late rewards, exclusions, other metrics and erasure."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

import bayesarms as ba
from bayesarms.serving import DurableAgent
from bayesarms.serving.db import Archive, Decisions, Snapshots
from tests.serving.conftest import sqlite_only
from tests.serving.helpers import assert_same, beta, connect, counts, refusal, sql

HOUR = timedelta(hours=1)
X = np.random.default_rng(0).random((30, 2))


def regression(**options):
    arms = [ba.Arm(token, learner=ba.NormalRegressor(1.0)) for token in "AB"]
    return ba.ContextualAgent(arms, ba.ThompsonSampling(), **options)


AGENTS = {
    "sums": lambda: beta("AB"),
    "textbook": lambda: beta("AB", adapt=False),
    "contextual": regression,
}
every_agent = pytest.mark.parametrize("kind", AGENTS)


@pytest.fixture
def serve(url, clock):
    """Starts a worker that is given no window."""
    workers = []

    def serve(agent, **options):
        workers.append(DurableAgent(agent, url, clock=clock, **options))
        return workers[-1]

    yield serve
    for worker in workers:
        worker.close()


def decide(live, kind, rows=30, **options):
    return (
        live.decide(X[:rows], **options) if kind == "contextual" else live.decide(n=rows, **options)
    )


def assert_learned(live, kind, decisions, y, plain=None, weights=None):
    plain, contexts = plain or AGENTS[kind](), [d.context for d in decisions]
    given = (np.vstack(contexts), y) if kind == "contextual" else (y,)
    plain.update(*given, arm=[d.token for d in decisions], sample_weight=weights)
    assert_same(live, plain, *([X[:1]] if kind == "contextual" else []))


def at(clock, seconds=0):
    return datetime.fromtimestamp(clock.now + seconds, UTC)


@every_agent
@pytest.mark.parametrize("half_life", [None, HOUR])
def test_a_late_reward_corrects_the_silence_that_was_learned(serve, clock, kind, half_life):
    one, other = (serve(AGENTS[kind](), half_life=half_life) for _ in range(2))
    decisions, y = decide(one, kind), np.zeros(30)
    clock.now += 45 * 60
    one.sync()
    assert [other.reward(decisions[0], 1) for _ in range(2)] == [True, False]
    assert refusal(one.reward, decisions[0], 0) == "conflict"
    assert one.reward(decisions[1], 0) and one.add_reward(decisions[2], 0.25, event=1)
    other.sync()
    assert one.add_reward(decisions[2], 0.25, event=2) and one.add_reward(
        decisions[2], 0.25, event=3
    )
    clock.now += 15 * 60
    y[[0, 2]] = 1, 0.75
    for live in (one, other, serve(AGENTS[kind]())):
        assert_learned(live, kind, decisions, y, weights=np.full(30, 0.5 if half_life else 1))
    assert one.log().reward.tolist() == y.tolist()
    assert (one.totals()["reward"].sum(), one.status().decisions) == (1.75, 30)


def test_with_no_default_silence_is_not_learned(serve, clock):
    live = serve(beta("AB"), default_reward=None)
    rated, late, _ = live.decide(n=3, available=["A"])
    (slate,) = live.decide(top_k=2)
    live.reward(rated, 1), live.add_reward(slate, 1, slot=slate.tokens.index("B"))
    assert live.prune(timedelta(0)) == 0
    clock.now += 3600
    live.sync()
    assert counts(live) == {"A": (1, 0), "B": (1, 0)}
    assert live.reward(late, 0)
    assert live.log(slot=None).reward.tolist() == [1, 0, 1]
    assert counts(live) == {"A": (1, 1), "B": (1, 0)}


@every_agent
def test_exclusion_and_late_rewards_are_exact_after_pruning_and_new_arms(serve, clock, kind):
    live, plain = serve(AGENTS[kind]()), AGENTS[kind]()
    learner = type(plain.arms[0].learner)(1.0)
    old = decide(live, kind, 6)
    live.reward(old[0], 1)
    clock.now += 7200
    for each in (live, plain):
        each.add_arm(ba.Arm("C", learner=learner))
    assert live.prune(HOUR) == 6 and refusal(live.reward, old[1], 1) == "unknown"
    kept = decide(live, kind, 8)
    clock.now += 10
    began, bots = at(clock), decide(live, kind, 20)
    for decision in bots[:10]:
        live.reward(decision, 1)
    clock.now += 3600
    (bot,) = decide(live, kind, 1, unit="bot")
    live.remove_arm("A"), live.sync()
    live.reward(bots[-1], 1), live.reward(kept[0], 1)
    with pytest.raises(ValueError, match="pruned"):
        live.exclude(until=began)
    assert [live.exclude(since=began, until=at(clock, -1)) for _ in range(2)] == [20, 0]
    assert live.exclude(units=["bot", "nobody"]) == 1
    assert live.reward(bots[-2], 1) and live.reward(bot, 1)
    clock.now += 3600
    live.add_arm("A")
    y = np.isin(np.arange(14), [0, 6]) * 1.0
    assert_learned(live, kind, old + kept, y, plain)
    assert live.log().id == [decision.id for decision in kept]
    assert (live.totals()["reward"].sum(), live.status().decisions) == (2, 14)
    assert [event.kind for event in live.history()].count("exclude") == 2


def test_the_delays_of_excluded_rewards_are_forgotten_too(serve, clock):
    """Otherwise the agent would go on expecting most rewards to be late."""
    live, bots_gone = serve(beta("A"), learn_early=False), at(clock, 1)
    bots = live.decide(n=40)
    for hour in range(4):
        clock.now += 3600
        for decision in [*live.decide(n=40)[:4], *bots[hour::4]]:
            live.reward(decision, 1)
        live.sync()
    clock.now += 1800
    live.exclude(until=bots_gone)
    assert live.summary().mean == pytest.approx([17 / 162], abs=0.005)


@sqlite_only
def test_relearning_keeps_what_a_migration_adopted(serve, clock):
    serve(beta("AB", adapt=False))
    code = beta("BC", prior=3.0, adapt=False)
    code.update([1, 1], arm=["C", "C"])
    live = serve(code, migrate=True)
    (decision,) = live.decide(available=["B"])
    clock.now += 3600
    live.sync(), live.reward(decision, 1), live.sync()
    assert counts(live) == {"B": (3, 0), "C": (4, 0)}


@sqlite_only
def test_metrics_are_logged_for_verdicts_and_not_learned(serve, clock):
    live, rng = serve(regression(min_probability=0.5), name="shop"), np.random.default_rng(0)
    frame = pd.DataFrame({"member": np.arange(300) % 2, "spent": rng.random(300)})
    decisions = live.decide(frame)
    for decision in decisions:
        if rng.random() < (0.8 if decision.token == "B" else 0.2):
            live.add_reward(decision, 1, event="order")
            if decision.token == "B":
                assert live.add_reward(refunded := decision, 1, metric="refund", event="order")
    assert not live.add_reward(refunded, 1, metric="refund", event="order")
    assert refusal(live.add_reward, refunded, 2, metric="refund", event="order") == "conflict"
    clock.now += 3600
    assert live.log().reward.max() == live.log().metrics["refund"].max() == 1
    result = live.compare(control="A", segment="member", covariate="spent")
    assert result.winner == "B" and set(result.segments) == {0, 1}
    assert live.compare(control="A", guardrails=["refund"]).winner is None
    assert live.compare(control="B", metric="refund", goal="lower").winner == "A"
    for option in ({"guardrails": ["refnud"]}, {"segment": "town"}):
        with pytest.raises(ValueError, match=r"refnud|town"):
            live.compare(control="A", **option)


SALARY = 73_519.37109375


def stored_bytes(url):
    """Every value of every table, with snapshots unpacked."""
    with connect(url) as connection:
        tables = sa.inspect(connection).get_table_names()
    pieces = sql(url, "SELECT unpacked, content FROM bayesarms_snapshots")
    agents = [bytes(pa.decompress(content, size, "lz4")) for size, content in pieces if size]
    return b"".join([*agents, *(repr(sql(url, f"SELECT * FROM {t}")).encode() for t in tables)])


def traces(url):
    content, marks = (
        stored_bytes(url),
        [b"73519.37", np.float64(SALARY).tobytes(), b"key-ann", b"order-ann"],
    )
    return [mark for mark in marks if mark in content]


@pytest.mark.parametrize("how", ["forget", "prune"])
@pytest.mark.parametrize("half_life", [None, HOUR])
def test_an_erased_context_is_in_no_table_or_snapshot(serve, url, clock, how, half_life):
    live = serve(ba.ContextualAgent(["A", "B"]), half_life=half_life)
    live.decide(X * 1e5)
    (ann,) = live.decide([[SALARY, 1.0]], unit="ann", key="key-ann")
    (
        live.add_reward(ann, 1, event="order-ann"),
        live.add_reward(ann, 1, metric="m", event="order-ann"),
    )
    if how == "prune":
        clock.now += 7200
        live.sync()
    assert len(traces(url)) >= 3
    assert live.forget("ann") if how == "forget" else live.prune(HOUR) == 31
    assert not traces(url) and refusal(live.reward, ann, 1) == "unknown"
    clock.now += 7200 * (how == "forget")
    learned = sum(serve(ba.ContextualAgent(["A", "B"])).summary(X[:1]).observations)
    assert learned == pytest.approx((30 if how == "forget" else 31) * (0.25 if half_life else 1))


@sqlite_only
def test_forgotten_contexts_leave_the_sums_that_would_give_them_away(serve, clock):
    one, other = serve(regression()), serve(regression())
    kept = decide(one, "contextual")
    for at, unit in enumerate(["ann", "bob"]):
        one.reward(one.decide([[SALARY, at]], unit=unit)[0], 1)
    clock.now += 3600
    other.sync()
    assert one.forget("nobody", "ann", "bob") and not one.forget("ann", "bob")
    for live in (one, other):
        assert_learned(live, "contextual", kept, np.zeros(30))


@sqlite_only
@pytest.mark.parametrize("how", ["forget", "prune"])
def test_a_budget_s_model_of_costs_keeps_no_erased_context(serve, url, clock, how):
    live = serve(regression(budget=ba.Budget(average=5)))
    for decision in [*live.decide(X * 1e5), *live.decide([[SALARY, 1.0]], unit="ann")]:
        live.reward(decision, 1, cost=2)
    clock.now += 7200
    live.sync()
    assert live.forget("ann") if how == "forget" else live.prune(HOUR)
    assert not traces(url)


@sqlite_only
@pytest.mark.parametrize("kind", ["sums", "textbook"])
@pytest.mark.parametrize(
    ("owner", "step"),
    [(Archive, "mark"), (Snapshots, "save_checkpoint"), (Archive, "delete"), (Decisions, "close")],
)
def test_a_forget_that_stops_midway_is_finished_by_the_next(
    serve, clock, monkeypatch, kind, owner, step
):
    def interrupted(*arguments, **options):
        original(*arguments, **options)
        raise KeyboardInterrupt

    live, original = serve(AGENTS[kind]()), getattr(owner, step)
    decisions = [*live.decide(unit="ann"), *live.decide(n=2)]
    live.reward(decisions[0], 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, interrupted)
        live.forget("ann")
    assert [live.forget("ann") for _ in range(2)] == [True, False]
    clock.now += 3600
    live.sync(), live.reward(decisions[1], 1)
    assert_learned(live, kind, decisions, [1, 1, 0])


@pytest.mark.parametrize("delay_of_b", [0, 5])
def test_a_verdict_waits_for_a_slow_arm_s_rewards_and_only_then(serve, clock, delay_of_b):
    """Both arms convert at 40%, A after five hours."""
    live, waiting = serve(beta("AB", min_probability=0.5)), {}
    for hour in range(9):
        decisions = live.decide(n=200)
        for arm, delay in {"A": 5, "B": delay_of_b}.items():
            own = [decision for decision in decisions if decision.token == arm]
            waiting.setdefault(hour + delay, []).extend(own[: round(0.4 * len(own))])
        for decision in waiting.pop(hour, ()):
            live.reward(decision, 1)
        clock.now += 3600 * (hour < 8)
    result = live.compare(control="A")
    assert result.winner is None and result.lift == pytest.approx([0, 0], abs=0.03)
    assert result.observations.sum() == (1600 if delay_of_b else 800)
    assert live.status().comparable_until == (None if delay_of_b else at(clock, 1 - 5 * 3600))


@sqlite_only
def test_a_slow_arm_is_rated_fairly_while_its_rewards_are_still_coming(serve, clock):
    live, waiting = serve(beta("AB"), learn_early=False), []
    for step in range(14):
        for decision in live.decide(n=50, available=["A"])[:5]:
            live.reward(decision, 1)
        waiting.append(live.decide(n=50, available=["B"])[:10])
        for decision in waiting[step - 5] if step >= 5 else ():
            live.reward(decision, 1)
        live.sync()
        clock.now += 1200
    assert live.summary().mean == pytest.approx([0.1, 0.2], abs=0.02)


@pytest.mark.parametrize("options", [{"default_reward": None}, {"reward_window": None}])
def test_other_metrics_count_for_decisions_that_get_no_reward(serve, clock, options):
    """B is rated higher, but fails for half of its visitors, who then give no rating."""
    live = serve(beta("AB", ba.EpsilonGreedy(1.0)), **options)
    decisions = live.decide(n=600)
    for arm, (fails, good) in {"A": (20, 2), "B": (2, 9)}.items():
        for at, decision in enumerate(d for d in decisions if d.token == arm):
            if at % fails == 1:
                live.add_reward(decision, 1, metric="error")
            elif at % 2 == 0:
                live.reward(decision, at // 2 % 10 < good)
    clock.now += 3600
    live.decide(n=10 * ("default_reward" in options))  # still open
    rated, guarded = (live.compare(control="A", guardrails=g) for g in (None, ["error"]))
    assert (rated.winner, guarded.winner) == ("B", None)
    assert guarded.mean == pytest.approx(rated.mean) and guarded.observations.sum() == 600
    errors = live.compare(control="A", metric="error", guardrails=["reward"])
    assert errors.mean == pytest.approx([0.05, 0.5], abs=0.01)
    assert errors.guardrails["reward"].lift == pytest.approx(guarded.lift)


@pytest.mark.parametrize("bots_click", [True, False])
def test_excluded_bots_do_not_make_rewards_seem_to_have_stopped(serve, clock, bots_click):
    live = serve(beta("AB"))
    for decision in live.decide(n=100)[:10]:
        live.reward(decision, 1)
    clock.now += 60
    began = at(clock)
    for bot in live.decide(n=300)[: 300 * bots_click]:
        live.reward(bot, 1)
    clock.now += 3600
    ended = at(clock)
    live.decide(n=40)
    assert "stopped" in live.status().problems[0]
    live.exclude(since=began, until=ended)
    assert live.status().problems == ()


def test_totals_add_up_classes_that_are_numbers(serve, clock):
    stars = ba.Arm("A", lambda p: p[..., 1], ba.DirichletCategorical({1: 1, 5: 1}))
    live = serve(ba.Agent([stars]), default_reward=1)
    live.reward(live.decide(n=3)[0], 5)
    clock.now += 3600
    assert live.log().reward.sum() == live.totals()["reward"].sum() == 7


def test_the_first_decision_s_late_reward_leaves_a_likely_rate(serve, clock):
    live = serve(ba.Agent(["A"]))
    (first,) = live.decide()
    clock.now += 5 * 3600
    for decision in live.decide(n=30)[:6]:
        live.reward(decision, 1)
    clock.now += 3600
    live.sync(), live.reward(first, 1)
    assert 0.2 < live.summary().mean[0] < 0.5  # some of the young ones may be late too


@pytest.mark.parametrize("setting", ["half_life", "period"])
@pytest.mark.parametrize(("old", "new"), [(None, 4 * HOUR), (4 * HOUR, None)])
def test_an_exclusion_is_exact_after_the_timing_has_changed(serve, clock, setting, old, new):
    live, began = serve(beta("A"), **{setting: old}), at(clock)
    for bot in live.decide(n=20):
        live.reward(bot, 1)
    for _ in range(3):
        clock.now += 3 * 3600
        live.decide(n=10)
    clock.now += 3600
    live.sync()
    changed = serve(beta("A"), **{setting: new})
    changed.exclude(since=began, until=began + HOUR)
    live.sync()
    ages = np.array([1, 4, 7]) / 4 if new and setting == "half_life" else np.zeros(3)
    assert counts(live)["A"] == pytest.approx((0, 10 * (0.5**ages).sum()), abs=0.01)
    assert not live._worker.replica.needs_relearning


def test_an_exclusion_is_exact_after_the_positions_have_changed(serve, clock):
    live, began = serve(beta("AB", positions=[1, 1])), at(clock)
    live.decide(n=20, top_k=2)
    clock.now += 3600
    live.sync()
    changed = serve(beta("AB", positions=[1, 0.2]), migrate=True)
    changed.exclude(since=began)
    assert changed.summary().mean == pytest.approx([0.5, 0.5])


def test_an_exclusion_takes_the_ends_of_time(serve):
    live = serve(beta())
    live.decide(n=3)
    since, until = (end.replace(tzinfo=UTC) for end in (datetime.min, datetime.max))
    assert live.exclude(since=since, until=until) == 3
    assert live.history()[-1].kind == "exclude"
