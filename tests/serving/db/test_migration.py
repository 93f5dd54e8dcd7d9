"""Frozen databases open whole, on SQLite and on PostgreSQL. Those of schema 1 migrate."""

import multiprocessing
import os
import shutil
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

import bayesarms as ba
from bayesarms.serving import DurableAgent, bandits
from bayesarms.serving.db import _migrations, _schema
from tests.frozen import journalled, operated, recommended, served, test_frozen
from tests.serving.conftest import also_pooled
from tests.serving.helpers import (
    WINDOW,
    assert_same,
    connect,
    counts,
    forks,
    in_processes,
    locked,
    refusal,
    sql,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def thaw(url, tmp_path, clock):
    """Puts a frozen SQLite database at the test's URL."""

    def thaw(path=served.PATH):
        clock.now = served.START + 61
        if url.startswith("sqlite"):
            shutil.copy(path, sa.make_url(url).database)
            return
        sql(url, (path.parent / f"schema-{path.stem.split('-')[-1]}.postgresql.sql").read_text())
        tables = sa.MetaData()
        with connect(f"sqlite:///{shutil.copy(path, tmp_path)}") as old, connect(url) as new:
            tables.reflect(old)
            for table in tables.tables.values():
                if rows := old.execute(table.select()).mappings().all():
                    new.execute(table.insert(), rows)

    return thaw


def assert_clicks_carry_on(live, clock):
    assert [arm.action_token for arm in live.arms] == ["A", "B", ("D", 1)]
    (learned,), (rewarded,), slates = (
        live.decide(key=k) for k in ("learned", "rewarded", "slates")
    )
    assert live.log().id == [learned.id] and not live.reward(learned, 1)
    assert refusal(live.add_reward, rewarded, 1) == "conflict"
    assert live.add_reward(slates[1], 1, slot=slates[1].tokens.index("B"))
    clock.now += WINDOW
    live.add_arm(ba.Arm("C", learner=ba.BetaBernoulli()))
    assert live.log().id == [learned.id, rewarded.id, slates[0].id, slates[1].id]
    assert counts(live) == {"A": (1, 0), "B": (1, 1), "C": (1, 0), ("D", 1): (0, 2)}


@pytest.mark.parametrize("schema", range(1, _schema.VERSION + 1))
def test_the_same_bandit_carries_on_from_every_schema(thaw, start, clock, schema):
    thaw(test_frozen.HERE / f"bandits-{schema}.sqlite")
    test_frozen.assert_carries_on(start(test_frozen.template()), clock)


def test_every_bandit_keeps_its_evidence_open_decisions_keys_and_log(
    thaw, start, clock, monkeypatch
):
    monkeypatch.setattr(_migrations, "_PIECE", 300)
    thaw()
    assert_clicks_carry_on(start(served.clicks(), name="clicks"), clock)

    live, plain = start(served.shared(), name="shared"), served.shared()
    assert live.reward(*live.decide([[0.0]], key="silent"), 5)
    plain.add_arm(ba.Arm("C"), [3.0])
    plain.update([[1.0], [2.0]], [2, 5], arm=["A", "C"])
    assert_same(live, plain, [[1.0]])

    for name, (function, tables) in served.CONTEXTS.items():
        live, plain = start(served.reader(function), name=name), served.reader(function)
        live.reward(*live.decide(tables[0]), 9)  # a new row beside the old ones
        clock.now += WINDOW
        for y, X in [*enumerate(tables, 1), (9, tables[0])]:
            plain.update(X, y, arm="A")
        assert_same(live, plain, tables[0])
        assert live.log().X.shape[0] == len(tables) + 1


def test_schema_2_keeps_its_units_events_and_periods(thaw, start, clock):
    thaw(journalled.PATH)
    live, plain = start(journalled.orders(), name="orders"), journalled.orders()
    (ann,), (bo,) = live.decide(unit="ann"), live.decide(unit="bo")
    assert (ann.token, bo.token) == ("A", "B") and ann.id in live.log().id
    assert not live.add_reward(bo, 5, event="second")
    assert live.add_reward(bo, 10, event="third")
    clock.now += WINDOW
    plain.update([20, 0, 15], arm=["A", "B", "B"], period=[0, 0, 1])
    assert_same(live, plain)


def test_schema_3_keeps_its_budget_history_sums_and_metrics(thaw, start):
    thaw(operated.PATH)
    live = start(operated.coupons())
    assert live.budget_.spent == 6 and live.status().arms == ("A", "B")
    assert any(str(event).endswith("Shipped arm 'A' to everyone.") for event in live.history())
    log, totals = live.log(), live.totals()
    assert dict(zip(log.arm, log.reward, strict=True)) == {"B": 20, "C": 0}
    assert (sum(totals["trials"]), sum(totals["reward"])) == (2, 20)
    assert live.summary().observations.tolist() == [0, 1]
    (ann,) = live.decide(unit="ann")
    assert ann.token == "A" and ann.id in log.id
    assert not live.add_reward(ann, 1, event="return", metric="refund")


def test_schema_2_keeps_its_seen_slots_frames_and_journal(thaw, start, clock):
    thaw(journalled.PATH)
    live = start(served.clicks(), name="slates")
    (slate,) = live.decide(key="slate")
    clock.now += WINDOW
    live.sync()
    assert [counts(live)[token] for token in slate.tokens] == [(1, 0), (0, 1), (0, 0)]

    live, plain = start(journalled.offers(), name="offers"), journalled.offers()
    for y, X in enumerate(journalled.VISITORS, 1):
        plain.update(X, y, arm="A")
    assert_same(live, plain, journalled.VISITORS[0])

    live, plain = start(journalled.wide(), name="wide"), journalled.wide()
    plain.update(journalled.WIDE_ROW, 2, arm="B")
    plain.add_arm(journalled.wide_arm("C"))
    plain.remove_arm("A")
    assert_same(live, plain, journalled.WIDE_ROW)


@pytest.mark.parametrize("name", ["plain", "hashed", "function"])
def test_schema_2_keeps_its_candidates_offsets_and_positions(thaw, start, clock, name):
    thaw(recommended.PATH)
    live, plain = start(recommended.shop(name), name=name), recommended.shop(name)
    request = recommended.request(name)
    assert len(live.log().id) == 1
    for key in ("learned", "open"):
        (slate,) = live.decide(recommended.USER, key=key, **request)
        y = [recommended.OUTCOMES[token] for token in slate.tokens]
        plain.update(recommended.USER * 2, y, arm=list(slate.tokens), slot=[0, 1], **request)
    clock.now += WINDOW
    assert live.snapshot().learner.coef_ == pytest.approx(plain.learner.coef_)
    log = live.log()
    assert [table["cap"]["price"] for table in log.candidates] == [-0.5, -0.5]
    assert [list(offsets) for offsets in log.offset] == [[0.1, -0.3]] * 2


def test_a_bandit_that_a_bad_arm_had_stopped_learns_again(thaw, start, url):
    thaw()
    live = start(served.reader(), name="stuck", reward_window=None)
    live.reward(*live.decide([[1.0]]), 2)
    assert live.summary([[1.0]]).observations == [2]
    assert sql(url, "SELECT saved FROM bayesarms_bandits WHERE name = 'stuck'") == [(1,)]


@forks
@also_pooled
def test_workers_that_race_migrate_once(thaw, start, clock):
    thaw()
    found = in_processes(lambda _: start(served.clicks(), name="clicks").decide(key="slates"))
    assert found == [found[0]] * 4
    assert_clicks_carry_on(start(served.clicks(), name="clicks"), clock)


@forks
def test_a_kill_in_mid_migration_leaves_schema_1_as_it_was(thaw, start, clock, url):
    def die_midway():
        move = _migrations._move_agents
        _migrations._move_agents = lambda db: (move(db), os.kill(os.getpid(), signal.SIGKILL))
        start(served.clicks(), name="clicks")

    def everything():
        return [
            sql(url, f"SELECT * FROM bayesarms_{t}") for t in ("schema", "bandits", "decisions")
        ]

    thaw()
    before = everything()
    (child := multiprocessing.get_context("fork").Process(target=die_midway)).start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and everything() == before
    with locked(url), pytest.raises(ConnectionError):
        start(served.clicks(), name="clicks", timeout=0.2)
    assert_clicks_carry_on(start(served.clicks(), name="clicks"), clock)


@forks
def test_a_kill_or_a_misfit_leaves_schema_2_as_it_was(thaw, start, url):
    def die_midway():
        _migrations.add_sums = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        start(journalled.orders(), name="orders")

    def everything():
        tables = "schema", "bandits", "decisions", "units", "events", "layouts"
        return [sql(url, f"SELECT * FROM bayesarms_{table}") for table in tables]

    thaw(journalled.PATH)
    before = everything()
    (child := multiprocessing.get_context("fork").Process(target=die_midway)).start()
    child.join()
    with pytest.raises(ValueError, match="does not fit"):
        start(served.clicks(), name="orders")
    with pytest.raises(ValueError, match="must first be migrated"):
        DurableAgent.open(url, "orders", read_only=True)
    assert child.exitcode == -signal.SIGKILL and everything() == before
    assert "orders" in bandits(url)


@pytest.mark.parametrize(
    ("path", "name", "agent"),
    [(served.PATH, "clicks", served.clicks), (journalled.PATH, "wide", journalled.wide)],
)
def test_a_migrated_bandit_has_sums_and_can_exclude(thaw, start, clock, url, path, name, agent):
    thaw(path)
    with DurableAgent.open(url, name, clock=clock) as operator:
        arms = operator.status().arms
    live, row = start(agent(), name=name), [journalled.WIDE_ROW] * (name == "wide")
    clock.now += 2 * WINDOW
    before, began = live.snapshot(), datetime.fromtimestamp(clock.now, UTC)
    assert arms == tuple(arm.action_token for arm in live.arms)
    assert live.totals()["trials"].sum() == live.status().decisions == len(live.log().id) > 0
    live.reward(*live.decide(*row), 1)
    clock.now += WINDOW
    live.sync()
    assert live.exclude(since=began) == 1
    assert_same(live, before, *row)


def test_decisions_that_were_pruned_from_all_but_the_journal_stay_learned(thaw, start, clock, url):
    thaw(journalled.PATH)
    sql(url, "DELETE FROM bayesarms_decisions WHERE bandit = 'wide'")
    live, row = start(journalled.wide(), name="wide"), journalled.WIDE_ROW
    before = live.snapshot()
    assert before.summary(row).observations.sum() == 1 and not live.log().id
    for _ in range(2):  # before and after they reach the checkpoint
        began = datetime.fromtimestamp(clock.now, UTC)
        live.reward(*live.decide(row), 1)
        clock.now += 2 * WINDOW
        live.sync()
        assert live.exclude(since=began) == 1
        assert_same(live, before, row)
        live.prune(timedelta(0))
    assert not sql(url, "SELECT id FROM bayesarms_decisions WHERE bandit = 'wide'")


OLD_WRITES = [
    "INSERT INTO bayesarms_decisions (bandit, id, part, decided_at, due_at, tokens, probabilities) "
    "VALUES ('clicks', 'a', 0, 0, 0, '[]', '[]')",
    "UPDATE bayesarms_decisions SET reward = '[0]', due_at = closes_at",
    "UPDATE bayesarms_decisions SET learned_at = 0, due_at = NULL, error = NULL",
    "DELETE FROM bayesarms_decisions WHERE due_at IS NULL OR error IS NOT NULL",
    "UPDATE bayesarms_bandits SET version = 9, agent = ''",
]


def test_a_worker_of_release_1_that_is_still_running_can_write_nothing(thaw, start, url):
    """These are its five writes: to decide, reward, mark as learned, prune and store the agent."""
    thaw()
    with closing(connect(url)) as old:
        old.exec_driver_sql("SELECT due_at FROM bayesarms_decisions").all()
        start(served.clicks(), name="clicks")
        for statement in OLD_WRITES:
            with pytest.raises(sa.exc.DBAPIError, match=r"due_at|agent"):
                old.exec_driver_sql(statement)
