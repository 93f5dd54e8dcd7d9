"""A database that is locked, frozen, read-only or set up in an unusual way."""

import threading
import time
from contextlib import contextmanager
from dataclasses import astuple

import pytest
import sqlalchemy as sa

from bayesarms.serving import DurableAgent, Status
from tests.serving.conftest import POSTGRES, also_pooled, own_database, postgresql_only, sqlite_only
from tests.serving.helpers import (
    WINDOW,
    at_once,
    beta,
    connect,
    counts,
    eventually,
    impatient,
    linear,
    locked,
    sql,
)

needs_postgresql = pytest.mark.skipif(not POSTGRES, reason="needs BAYESARMS_TEST_POSTGRES")


@contextmanager
def gives_up():
    """The bound is loose, for a busy machine. The default timeout is 30 seconds."""
    began = time.monotonic()
    with pytest.raises(ConnectionError, match="is unavailable"):
        yield
    assert time.monotonic() - began < 25


@also_pooled
def test_a_lock_is_an_outage_that_ends(start, url):
    live = start()
    (decision,) = live.decide()
    with locked(url), impatient(live), gives_up():
        live.reward(decision, 1)
    live.reward(decision, 1)
    assert not live.reward(decision, 1)


@sqlite_only
def test_a_locked_file_does_not_stall_an_agent_on_another(start, url, tmp_path):
    stuck, free = start(timeout=60), start(url=f"sqlite:///{tmp_path / 'other.db'}")
    with connect(url) as holder:
        holder.exec_driver_sql("BEGIN IMMEDIATE")

        def work(index):
            if index == 0:
                return stuck.decide()
            time.sleep(0.1)
            free.decide()
            return holder.exec_driver_sql("ROLLBACK")

        assert at_once(work, threads=2)[0][0].logged


@postgresql_only
def test_a_frozen_server_is_an_outage_for_every_call_and_every_thread(start, relay):
    live = start(url=relay.url)
    (decision,) = live.decide()
    relay.freeze()
    calls = [live.decide, live.sync, live.status, lambda: live.reward(decision, 1)] * 3
    calls.append(lambda: start(url=relay.url, timeout=0.5))

    def work(index):
        with gives_up():
            calls[index]()

    with impatient(live):
        at_once(work, threads=len(calls))
    relay.thaw()
    live.reward(decision, 1)
    assert not live.reward(decision, 1)


@also_pooled
def test_a_site_stays_up_and_learns_nothing_of_what_it_could_not_log(start, clock, url):
    live, other = start(linear(), on_outage="serve"), start(linear())
    (before,) = live.decide([[1.0]], unit="v")
    with locked(url), impatient(live):
        during = [live.decide([[1.0]], unit=unit, top_k=2)[0] for unit in range(50)]
        assert not any(decision.logged for decision in during) and len(live.arms) == 3
        assert not live.reward(during[0], [1, 0]) and not other.mark_seen(during[0].id, 1)
        with pytest.raises(ValueError, match="2 features"):
            live.decide([[1.0, 2.0]])
        with gives_up():
            live.reward(before, 1)  # it must not seem to have been recorded
    eventually(lambda: live.status().connected)
    (after,) = live.decide([[1.0]], unit=0)
    assert before.logged and after.logged
    assert not other.add_reward(during[0].id, 1, slot=0, event="a")
    clock.now += WINDOW
    assert other.log().id == [before.id, after.id]
    assert (live.status().unlogged, other.status().unlogged) == (50, 0)


@postgresql_only
@pytest.mark.parametrize("after", [b"INSERT INTO bayesarms_decisions", b"COMMIT"])
def test_a_decision_that_got_no_answer_is_not_learned_when_the_server_thaws(
    start, clock, relay, after
):
    live = start(url=relay.url, on_outage="serve")
    live.sync()
    relay.freeze_after = after
    with impatient(live, 2):  # which must be enough for the statements before that one
        assert not live.decide(unit="v")[0].logged
    with impatient(live):
        status = live.status()
    assert status == Status(None, None, None, 1, False, None, status.problems)
    assert "is unavailable" in status.problems[0]
    relay.thaw()
    eventually(lambda: live.status().connected)
    (decision,) = live.decide(unit="v")
    clock.now += WINDOW
    assert start().log().id == [decision.id]


def test_status_shows_what_waits_to_be_learned(start, clock):
    live, other = start(), start()
    assert astuple(live.status())[:7] == (0, 0.0, 0, 0, True, 0, ())
    live.decide(n=3)
    clock.now += 10
    live.decide(n=2)
    clock.now += WINDOW - 5
    assert astuple(live.status())[:7] == (3, 5.0, 0, 0, True, 0, ())
    other.sync()
    assert astuple(live.status())[:8] == (0, 0.0, 0, 0, True, 1, (), 3)


@needs_postgresql
def test_a_failover_to_a_read_only_server_is_an_outage_that_ends():
    def set_read_only(value):
        name = sa.make_url(url).database
        sql(POSTGRES, f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        if value == "on":
            ours = f"pg_stat_activity WHERE datname = '{name}'"
            sql(POSTGRES, f"SELECT pg_terminate_backend(pid, 5000) FROM {ours}")

    with (
        own_database(POSTGRES) as url,
        DurableAgent(beta(), url) as live,
        DurableAgent(beta(), url, on_outage="serve") as site,
    ):
        (decision,) = live.decide()
        set_read_only("on")
        for call in (live.decide, lambda: live.reward(decision, 1), lambda: live.remove_arm("A")):
            with pytest.raises(ConnectionError, match="read-only"):
                call()
        assert not site.decide()[0].logged and len(live.arms) == 3
        set_read_only("off")
        assert live.reward(decision, 1)
        eventually(lambda: site.decide()[0].logged)


@postgresql_only
@pytest.mark.parametrize("level", ["serializable", r"repeatable\ read"])
def test_the_default_isolation_level_makes_no_difference(start, clock, url, level):
    options = f"{sa.make_url(url).query['options']} -cdefault_transaction_isolation={level}"
    strict = sa.make_url(url).update_query_dict({"options": options})

    def work(_):
        live = start(beta("A"), url=strict)
        seen = [live.decide(key=key)[0] for key in range(20)]
        return seen, sum(live.reward(decision, 1) for decision in seen)

    seen, new = zip(*at_once(work), strict=True)
    assert (seen, sum(new)) == ((seen[0],) * 4, 20)
    clock.now += WINDOW
    assert (
        at_once(lambda _: counts(start(beta("A"), url=strict).snapshot())) == [{"A": (20, 0)}] * 4
    )


@needs_postgresql
def test_an_encoding_that_will_not_do_is_named():
    def encoded(name):
        return own_database(POSTGRES, f"ENCODING {name} LOCALE 'C' TEMPLATE template0")

    with encoded("SQL_ASCII") as url, pytest.raises(ValueError, match="SQL_ASCII"):
        DurableAgent(beta(), url)
    with encoded("LATIN1") as url, DurableAgent(beta("猫"), url) as live:
        assert live.decide(key="é", unit="猫")[0].token == "猫"
        with pytest.raises(ValueError, match="LATIN1"):
            live.decide(key="猫")


@postgresql_only
def test_one_stale_connection_takes_the_others_with_it(start, relay):
    database = (live := start(url=relay.url))._database
    barrier = threading.Barrier(3)
    at_once(lambda _: database.run(lambda _: barrier.wait(30)), threads=3)
    assert len(database._idle) == 3
    relay.freeze()
    with impatient(live), pytest.raises(ConnectionError):
        database.run(lambda db: db.read("SELECT 1"))
    assert not database._idle
