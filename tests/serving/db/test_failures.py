"""Races, forks and kills."""

import multiprocessing
import sqlite3
import sys
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from bayesarms.serving import DurableAgent, RewardError
from bayesarms.serving.db import Journal, Snapshots, _journal, _snapshots, _sqlite
from bayesarms.serving.replica import _learning
from tests.serving import chaos
from tests.serving.conftest import POSTGRES, also_pooled
from tests.serving.helpers import WINDOW, assert_same, at_once, beta, counts, forks, in_processes
from tests.serving.servers import PG_CTL, own_server

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def assert_nothing_lost(live, decided, rewarded):
    """The posterior is the log's, and the log has all that was acknowledged."""
    log, rebuilt = live.log(), beta()
    rebuilt.update(log.reward, arm=log.arm)
    assert_same(live, rebuilt)
    assert len(set(log.id)) == len(log.id)
    assert decided.items() <= dict(zip(log.id, log.arm, strict=True)).items()
    assert rewarded.items() <= dict(zip(log.id, log.reward, strict=True)).items()


@forks
@also_pooled
def test_workers_that_race_from_the_start_agree_on_keys_and_rewards(start, clock):
    def work(index):
        live, seen, won = start(), [], {}
        for key in range(15):
            seen.append(live.decide(n=1 + key % 2, key=key))
            with suppress(RewardError):
                if live.reward(seen[-1][0], index / 4):
                    won[seen[-1][0].id] = index / 4
        return seen, won

    results = in_processes(work)
    assert all(seen == results[0][0] for seen, _ in results)
    assert sum(len(won) for _, won in results) == 15
    clock.now += WINDOW
    assert_nothing_lost(live := start(), {}, {k: v for _, won in results for k, v in won.items()})
    assert len(live.log().id) == 22


@also_pooled
def test_threads_share_one_worker(start):
    live = start(beta("A"), reward_window=None, sync_interval=timedelta(0))
    at_once(lambda _: [live.reward(live.decide()[0], 1) for _ in range(10)], threads=8)
    live.sync()
    assert counts(live) == {"A": (80, 0)}


def test_workers_with_one_seed_have_different_streams(start):
    workers = [start(beta(random_seed=0)) for _ in range(2)]
    assert len({tuple(d.token for d in live.decide(n=40)) for live in workers}) == 2


@forks
def test_a_fork_shares_neither_connections_nor_decisions_drawn_ahead(start, clock):
    live = start(beta(range(50), random_seed=0))
    live.decide()
    streams = in_processes(lambda _: tuple(live.decide()[0].token for _ in range(10)))
    assert len({*streams, tuple(live.decide()[0].token for _ in range(10))}) == 5
    clock.now += WINDOW
    assert len(live.log().id) == 51


@forks
def test_a_child_loses_nothing_when_its_parent_closes(start, clock):
    live, context = start(), multiprocessing.get_context("fork")
    live.decide()
    turn = context.Barrier(2, timeout=60)

    def work():
        live.decide()
        turn.wait()
        turn.wait()
        live.decide()

    (child := context.Process(target=work, daemon=True)).start()
    turn.wait()
    live.close()
    turn.wait()
    child.join()
    clock.now += WINDOW
    assert len(start().log().id) == 3


@pytest.mark.parametrize("step", ["seal", "confirm", "save"])
@pytest.mark.parametrize("done", [False, True])
def test_a_sync_that_stops_at_any_step_learns_each_decision_once(
    start, clock, monkeypatch, step, done
):
    def interrupted(*arguments):
        if done:
            original(*arguments)
        raise KeyboardInterrupt

    owner = Snapshots if step == "save" else Journal
    live, original = start(beta("A")), getattr(owner, step)
    live.decide(n=3)
    clock.now += WINDOW
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, interrupted)
        live.sync()
    for worker in (live, start(beta("A"))):
        assert worker.summary().observations == [3]


@forks
@pytest.mark.parametrize(
    ("url", "options"),
    [("sqlite", {"arms": 100}), ("pgbouncer", {"deadline": True})],
    indirect=["url"],
)
def test_nothing_is_lost_or_learned_twice_under_random_kills(url, options, monkeypatch):
    if "arms" in options:  # so that workers replay changes, as they do for a large agent
        for module in (_journal, _snapshots, _learning):
            monkeypatch.setattr(module, "CHANGE_COST", 1024)
    assert chaos.run(url, kills=8, restarts=1, **options).events > 0


@forks
@pytest.mark.skipif(not (POSTGRES and PG_CTL), reason="needs PostgreSQL and its programs")
def test_nor_when_postgresql_crashes_too(clock):
    with own_server() as (url, control), DurableAgent(beta(), url, name="idle") as idle:
        control("stop", "-m", "immediate")
        for call in (idle.decide, idle.sync, idle.status, lambda: DurableAgent(beta(), url)):
            with pytest.raises(ConnectionError, match="unavailable") as caught:
                call()
            assert "sesame" not in f"{caught.value} {caught.value.__cause__} {idle!r}"
        control("start")
        (decision,) = idle.decide()
        assert chaos.run(url, kills=6, restarts=1, control=control).events > 0
        assert idle.reward(decision, 1)  # its connection is from before the crash


@pytest.mark.parametrize(
    "url",
    [
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite:///file:m?vfs=memdb&uri=true",
        "sqlite:///file:/m?vfs=memdb&uri=true",
        "sqlite:///file:m?mode=memory&cache=shared&uri=true",
        "sqlite:///file:?uri=true",
        "me:sesame@x",
        "mysql://me:sesame@x/y",
        None,
    ],
)
def test_a_url_that_cannot_serve_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="url must") as caught:
        DurableAgent(beta(), url)
    assert "sesame" not in str(caught.value)


def test_a_uri_that_names_a_real_file_is_accepted(tmp_path):
    with DurableAgent(beta(), f"sqlite:///file:{tmp_path}/real.db?mode=rwc&uri=true") as live:
        (decision,) = live.decide()
    with DurableAgent(beta(), f"sqlite:///{tmp_path}/real.db") as live:
        assert live.reward(decision, 1)


def test_the_write_ahead_log_is_checkpointed_only_while_writers_are_shut_out(tmp_path, monkeypatch):
    def note(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(tmp_path / "a.db", timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    could_write.append(True)
                except sqlite3.OperationalError:
                    could_write.append(False)

    monkeypatch.setattr(_sqlite, "MOST_WAL_BYTES", 100_000)
    could_write = []
    with DurableAgent(beta(), f"sqlite:///{tmp_path / 'a.db'}") as live:
        live._database.run(lambda db: db.raw.set_trace_callback(note))
        for _ in range(200):
            live.decide()
        assert (tmp_path / "a.db-wal").stat().st_size < 400_000
    assert len(could_write) > 2 and not any(could_write)


def test_a_foreign_file_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes " * 100)
    with pytest.raises(ConnectionError, match="not a database"):
        DurableAgent(beta(), f"sqlite:///{path}")
    assert path.read_text() == "my notes " * 100


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"pip install .*\[postgres\]"):
        DurableAgent(beta(), "postgresql:///unused")
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    monkeypatch.delitem(sys.modules, "bayesarms.serving")
    with pytest.raises(ImportError, match=r"pip install .*\[sql\]"):
        __import__("bayesarms.serving")


def test_a_commit_to_sqlite_waits_for_the_disk(tmp_path):
    with DurableAgent(beta(), f"sqlite:///{tmp_path}/a.db") as live:
        assert live._bandit.journal.read("PRAGMA synchronous") == [(2,)]  # FULL
