"""Every test here runs on SQLite, and on PostgreSQL if BAYESARMS_TEST_POSTGRES holds a URL.

BAYESARMS_TEST_PGBOUNCER may hold the URL of a PgBouncer in transaction mode before that server.
"""

import itertools
import os
import secrets
import zlib
from contextlib import closing, contextmanager
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from bayesarms.serving import DurableAgent, _worker
from bayesarms.serving.db import _sqlite
from tests.serving.helpers import WINDOW, Clock, beta, sql
from tests.serving.servers import Relay

POSTGRES = os.environ.get("BAYESARMS_TEST_POSTGRES")
PGBOUNCER = POSTGRES and os.environ.get("BAYESARMS_TEST_PGBOUNCER")
DATABASES = ["sqlite", "postgresql"] if POSTGRES else ["sqlite"]

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
postgresql_only = pytest.mark.parametrize("url", ["postgresql"], indirect=True)
also_pooled = pytest.mark.parametrize("url", [*DATABASES, "pgbouncer"], indirect=True)


@contextmanager
def own_database(server, options=""):
    name = f"test_{secrets.token_hex(8)}"
    sql(POSTGRES, f"CREATE DATABASE {name} {options}")
    sql(POSTGRES, f"ALTER DATABASE {name} SET synchronous_commit = off")
    try:
        yield sa.make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        sql(POSTGRES, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(autouse=True)
def repeatable_entropy(request, monkeypatch):
    """Workers ignore an agent's seed. So that no test fails by chance, their entropy is fixed.

    Each stream still differs from the others, and a forked child gets real entropy.
    """
    make, pid, count = np.random.default_rng, os.getpid(), itertools.count()
    name = zlib.crc32(request.node.originalname.encode())

    def default_rng(seed=None):
        return make([name, next(count)] if seed is None and os.getpid() == pid else seed)

    monkeypatch.setattr(np.random, "default_rng", default_rng)


@pytest.fixture(autouse=True)
def no_rest_before_a_sync(monkeypatch):
    """A `sync` relearns, however long the last relearning took on a busy machine."""
    monkeypatch.setattr(_worker, "SKIPPED_REST", 1e6)


@pytest.fixture(scope="session")
def pooled_database():
    if not PGBOUNCER:
        pytest.skip("needs BAYESARMS_TEST_PGBOUNCER")
    with own_database(PGBOUNCER) as url:
        yield url


@pytest.fixture(params=DATABASES)
def url(request, tmp_path, monkeypatch):
    """An empty database: on PostgreSQL, a schema of this test's own.

    Commits do not wait for the disk. That would take most of the time, and only a power cut could
    show the difference.
    """
    if request.param == "sqlite":
        connect = _sqlite._Connection.__init__

        def without_waiting(connection, *arguments, **options):
            connect(connection, *arguments, **options)
            connection.cursor().execute("PRAGMA synchronous = OFF")

        monkeypatch.setattr(_sqlite._Connection, "__init__", without_waiting)
        yield f"sqlite:///{tmp_path / 'bandits.db'}"
    elif request.param == "pgbouncer":  # which passes on no search path
        yield (pooled := request.getfixturevalue("pooled_database"))
        sql(pooled, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    elif not POSTGRES:
        pytest.skip("needs BAYESARMS_TEST_POSTGRES")
    else:
        schema = f"test_{secrets.token_hex(8)}"
        options = f"-csearch_path={schema} -csynchronous_commit=off"
        address = sa.make_url(POSTGRES).update_query_dict({"options": options})
        sql(address, f"CREATE SCHEMA {schema}")
        yield address.render_as_string(hide_password=False)
        sql(address, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def relay(url):
    with closing(Relay(url)) as relay:
        yield relay


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def start(url, clock):
    """Starts one more worker on the test's database and clock."""
    workers = []

    def start(agent=None, url=url, **options):
        options = {"reward_window": timedelta(seconds=WINDOW), "clock": clock, **options}
        options.setdefault("learn_early", False)  # so that learners hold only what has settled
        workers.append(DurableAgent(agent or beta(), url, **options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()
