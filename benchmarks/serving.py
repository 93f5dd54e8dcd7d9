"""Durable decisions a second, beside bare single-row commits; their size; and large models.

PostgreSQL is measured too when BAYESARMS_TEST_POSTGRES holds the URL of a database in which
schemas may be created.
"""

import multiprocessing
import os
import secrets
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy as sa
from sklearn.preprocessing import FunctionTransformer

from bayesarms import Arm, BetaBernoulli, ContextualAgent, NormalRegressor, ThompsonSampling, load
from bayesarms.serving import DurableAgent
from benchmarks._common import agent_of, figure, mean_error, table

REPEATS, SECONDS, WORKERS, LONG_LOG = 7, 1.2, (1, 4), 1_000_000
LOGGED, ARMS = 2_000, 50_000

METHOD = f"""## Serving

Each worker is a process that calls `decide()` in a loop for {SECONDS} s, on 10 Beta arms under
Thompson sampling, with no key and no rewards. The reward window is 1 ms and a final `sync()` is
timed too, so the rate includes learning every decision. The bare workers insert one short row a
commit, straight through the driver (`sqlite3` or psycopg) and with the same durability: WAL and
`synchronous=FULL` on SQLite, the server's settings on PostgreSQL. The long log holds
{LONG_LOG:,} learned decisions. Figures are means and standard errors over {REPEATS} interleaved
repeats.
"""

SIZES = f"""The growth of a SQLite file over {LOGGED:,} decisions, logged one row a call and then
learned. The array has 20 random floats. The frame has 8 floats, 4 integers, 4 categorical columns,
2 of text, a boolean and a time.
"""

LARGE = f"""One of two workers, on {ARMS:,} Beta arms that all have evidence. Times are medians of
{REPEATS}, beside saving that agent to a file and loading it.
"""


def run(data: Path | None = None) -> str:
    servers = {"SQLite": None}
    if url := os.environ.get("BAYESARMS_TEST_POSTGRES"):
        servers["PostgreSQL"] = url
    speeds, large = [], []
    for name, server in servers.items():
        results = measure(server)
        for workers in WORKERS:
            bare, empty, long = (np.array(results[workers, case]).T for case in CASES)
            for work, figures, ratio in [
                ("bare commits", bare, ""),
                ("decisions", empty, f"{mean_error(empty[0] / bare[0])} of bare"),
                ("long log", long, f"{mean_error(long[0] / empty[0])} of empty"),
            ]:
                speeds.append([name, workers, work, *map(mean_error, figures), ratio])
        large += ([name, *row] for row in large_model(server))
    parts = [
        METHOD,
        table(["Database", "Workers", "Work", "A second", "99th percentile, ms", "Ratio"], speeds),
        f"\n{SIZES}",
        table(["Context", "Bytes a decision"], sizes()),
        f"\n{LARGE}",
        table(["Database", "Work", "ms", "Of saving and loading"], large),
    ]
    return "\n".join(parts) + "\n"


def sizes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {f"amount_{i}": rng.normal(size=LOGGED) for i in range(8)}
        | {f"count_{i}": rng.poisson(20, LOGGED) for i in range(4)}
        | {f"group_{i}": pd.Categorical(rng.choice(list("abcdefgh"), LOGGED)) for i in range(4)}
        | {f"town_{i}": rng.choice(["Aberdeen", "Bath", "Cardiff"], LOGGED) for i in range(2)}
        | {"member": rng.random(LOGGED) < 0.5}
        | {"seen": pd.date_range("2024-01-01", periods=LOGGED, freq="37s", tz="Europe/London")}
    )
    ones = FunctionTransformer(lambda X: np.ones((len(X), 1)))
    for name, X in [("none", None), ("array", rng.normal(size=(LOGGED, 20))), ("frame", frame)]:
        agent = agent_of(10, ThompsonSampling())
        if X is not None:
            arms = [Arm(token, learner=NormalRegressor()) for token in range(10)]
            agent = ContextualAgent(arms, ThompsonSampling(), transformer=ones)
        with database(None) as url:
            before, window = os.path.getsize(url.database), timedelta(milliseconds=1)
            with DurableAgent(agent, url, name="sizes", reward_window=window) as live:
                for row in range(LOGGED):
                    live.decide(None if X is None else X[row : row + 1])
                live.sync()
            execute(url, "VACUUM")
            yield name, figure((os.path.getsize(url.database) - before) / LOGGED)


def large_model(server):
    def timed(work, call, *arguments):
        began = time.perf_counter()
        call(*arguments)
        times[work].append(time.perf_counter() - began)

    agent, times = agent_of(ARMS, ThompsonSampling()), defaultdict(list)
    agent.update(np.ones(ARMS), arm=np.arange(ARMS))
    options = {"name": "large", "reward_window": None, "sync_interval": timedelta(hours=1)}
    with (
        database(server) as url,
        tempfile.TemporaryDirectory() as folder,
        DurableAgent(agent, url, **options) as live,
        DurableAgent(agent, url, **options) as other,
    ):
        for repeat in range(REPEATS):
            for worker in (live, other):
                for decision in worker.decide(n=50, available=range(0, ARMS, 250)):
                    worker.reward(decision, 1)
            timed("a sync that learns 100 outcomes", live.sync)
            timed("the other worker's next sync", other.sync)
            timed("`add_arm`", live.add_arm, Arm(ARMS + repeat, learner=BetaBernoulli()))
            other.sync()
            timed("whole", lambda: (agent.save(f"{folder}/agent"), load(f"{folder}/agent")))
    whole = np.median(times.pop("whole"))
    medians = {work: np.median(seconds) for work, seconds in times.items()}
    return [[work, figure(1000 * time), figure(time / whole)] for work, time in medians.items()]


def measure(server):
    results = defaultdict(list)
    with database(server) as long_log:
        fill(long_log)
        for _ in range(REPEATS):
            for workers in WORKERS:
                for case, start in CASES.items():
                    with database(server) as empty:
                        url = long_log if case == "long" else empty
                        results[workers, case].append(race(start, url, workers))
    return results


@contextmanager
def database(server):
    """A database with a table for the bare commits and a bandit with no decisions."""
    with ExitStack() as stack:
        if server is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            url = sa.URL.create("sqlite", database=f"{folder}/bandits.db")
        else:
            schema = f"benchmark_{secrets.token_hex(8)}"
            url = sa.make_url(server).update_query_dict({"options": f"-csearch_path={schema}"})
            execute(url, f"CREATE SCHEMA {schema}")
            stack.callback(execute, url, f"DROP SCHEMA {schema} CASCADE")
        serial = "INTEGER" if server is None else "BIGSERIAL"
        execute(url, f"CREATE TABLE bare (id {serial} PRIMARY KEY, arm TEXT)")
        with durable(url):
            pass
        yield url


def connect(url):
    if url.drivername == "sqlite":
        connection = sqlite3.connect(url.database, timeout=30, isolation_level=None)
        connection.execute("PRAGMA synchronous = FULL")
        return connection
    import psycopg

    address = url.set(drivername="postgresql").render_as_string(hide_password=False)
    return psycopg.connect(address, autocommit=True)


def execute(url, statement):
    with closing(connect(url)) as connection:
        connection.execute(statement)


def fill(url):
    """Copy one learned decision into the past, since serving a million would take minutes."""
    with durable(url) as (decide, finish):
        decide()
        finish()
    number = "printf('%032d', i)" if url.drivername == "sqlite" else "lpad(i::text, 32, '0')"
    copied = (
        "bandit, part, decided_at, closes_at, learned_at, tokens, probabilities, default_reward"
    )
    execute(
        url,
        f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {LONG_LOG}) "
        f"INSERT INTO bayesarms_decisions (id, {copied}) SELECT {number}, {copied} "
        "FROM n, (SELECT * FROM bayesarms_decisions LIMIT 1) AS one",
    )
    if url.drivername != "sqlite":  # or autovacuum would do it in the middle of a measurement
        execute(url, "VACUUM ANALYZE bayesarms_decisions")


@contextmanager
def bare(url):
    with closing(connect(url)) as connection:
        yield lambda: connection.execute("INSERT INTO bare (arm) VALUES ('A')"), lambda: None


@contextmanager
def durable(url):
    agent = agent_of(10, ThompsonSampling())
    with DurableAgent(agent, url, reward_window=timedelta(milliseconds=1)) as live:

        def finish():
            time.sleep(0.002)
            live.sync()

        yield live.decide, finish


CASES = {"bare": bare, "empty": durable, "long": durable}


def race(start, url, workers):
    """Calls a second over all the workers, and the 99th percentile of their latency in ms."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(workers), context.Queue()

    def work():
        with start(url) as (call, finish):
            call()
            barrier.wait()
            times = [time.perf_counter()]
            while times[-1] < times[0] + SECONDS:
                call()
                times.append(time.perf_counter())
            finish()
            results.put((np.diff(times), time.perf_counter() - times[0]))

    processes = [context.Process(target=work, daemon=True) for _ in range(workers)]
    for process in processes:
        process.start()
    latencies, spans = zip(*(results.get(timeout=120) for _ in processes), strict=True)
    for process in processes:
        process.join()
    every = np.concatenate(latencies)
    return len(every) / max(spans), 1000 * np.quantile(every, 0.99)
