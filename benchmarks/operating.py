"""A live bandit with late rewards, with a long log, and with many open decisions."""

import os
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bayesarms import Agent, ThompsonSampling
from bayesarms.experiments import compare
from bayesarms.serving import DurableAgent
from benchmarks._common import agent_of, mean_error, table
from benchmarks.serving import database, execute

DAY, DAYS, VISITORS, RUNS = 86_400, 28, 5_000, 3
RATES = np.array([0.03, 0.03, 0.036])
START, LONG_LOG, HOURS, ARMS = 472_000 * 3600, 10_000_000, 8_760, 5

DELAY = f"""## Operating

**Late rewards.** Three arms convert at 3%, 3% and 3.6%, with {VISITORS:,} visitors a day
for {DAYS} days. Delays are log-normal, with a log-scale deviation of 1, and are under 14 days.
The agent is `Agent([0, 1, 2])` in a `DurableAgent` with no options. An even split loses 560
conversions. Means and standard errors are over {RUNS} runs.
"""

LONG = f"""**A long log.** {LONG_LOG:,} learned decisions on {ARMS} arms over a year, 3% of them
rewarded. The rows and their sums are written by SQL. The last reward is two days old, which is the
slowest case for `status`. Times are over 7 calls, each on a newly opened read-only bandit.
"""

OPEN = """**Open decisions.** CPU time of `decide` and `reward`, on SQLite, with a 14-day window.
The clock moves a minute a call, so every call syncs. Times are over 5 runs of 40 calls.
More open decisions are recounted less often, and no recount falls in the larger case's runs.
"""


def run(data: Path | None = None) -> str:
    delays = []
    for name, medians in [("2 days", [2, 2, 2])]:
        lost, right = np.array([delay(seed, medians) for seed in range(RUNS)]).T
        delays.append([name, mean_error(lost), f"{right.sum():.0f} of {RUNS}"])
    reads = []
    for name, url in long_logs():
        write_sums(url, ARMS, START, HOURS)
        reads.append([name, *read_times(url)])
    parts = [
        DELAY,
        table(["Median delay", "Conversions lost", "Ends on the best arm"], delays),
        f"\n{LONG}",
        table(["Database", "`status`, ms", "`totals` by day and their verdict, ms"], reads),
        f"\n{OPEN}",
        table(["Open decisions", "ms a call"], [[f"{n:,}", open_cost(n)] for n in (10**4, 10**5)]),
    ]
    return "\n".join(parts) + "\n"


def delay(seed, medians):
    """The conversions lost, and whether the best arm leads in the end."""
    rng, shown, now, due = np.random.default_rng(seed), np.zeros(3), START, defaultdict(list)
    with (
        TemporaryDirectory() as folder,
        DurableAgent(Agent([0, 1, 2]), f"sqlite:///{folder}/a.db", clock=lambda: now) as live,
    ):
        for day in range(DAYS):
            live.sync()
            decisions = live.decide(n=VISITORS)
            arm = np.array([decision.token for decision in decisions])
            shown += np.bincount(arm, minlength=3)
            for i in np.flatnonzero(rng.random(VISITORS) < RATES[arm]):
                while (wait := rng.lognormal(np.log(medians[arm[i]]))) >= 14:
                    pass
                due[day + int(wait)].append(decisions[i].id)
            for id_ in due[day]:
                live.reward(id_, 1)
            now += DAY
        return shown @ (RATES.max() - RATES), live.summary().best == 2


def long_logs():
    """The name and URL of each kind of database in turn, while it holds the long log."""
    servers = {"SQLite": None}
    if server := os.environ.get("BAYESARMS_TEST_POSTGRES"):
        servers["PostgreSQL"] = server
    for name, server in servers.items():
        with database(server) as url:
            for part in range(10):
                fill(url, part * LONG_LOG // 10, (part + 1) * LONG_LOG // 10)
            yield name, url


def fill(url, first, last):
    sqlite, step = url.drivername == "sqlite", HOURS * 3600 / LONG_LOG
    micros = f"CAST(({START} + i * {step}) * 1000000 AS BIGINT)"
    id_ = f"printf('%014x', {micros})" if sqlite else f"lpad(to_hex({micros}), 14, '0')"
    at, won = f"{START} + i * {step}", f"i % 33 = 0 AND i * {step} < {HOURS * 3600 - 2 * DAY}"
    execute(
        url,
        f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n "
        f"WHERE i + 1 < {last}) "
        "INSERT INTO bayesarms_decisions (bandit, id, part, decided_at, closes_at, learned_at, "
        "tokens, probabilities, default_reward, reward, rewarded_at, folded) "
        f"SELECT 'default', {id_} || '{'0' * 18}', 0, {at}, {at} + 1800, {at} + 1800, "
        f"'[' || (i % {ARMS}) || ']', '[0.2]', '0.0', CASE WHEN {won} THEN '[1.0]' END, "
        f"CASE WHEN {won} THEN {at} + 60 END, NULL FROM n",
    )


def write_sums(url, arms, start, hours):
    """The sums of a log with even traffic to these arms in every hour, and about 3% rewarded."""
    sums = arms * hours
    token, trials = f"CAST(i % {arms} AS TEXT)", round(LONG_LOG / sums)
    wins = f"({trials} + i % 29) / 29"
    execute(url, "DELETE FROM bayesarms_sums")
    execute(
        url,
        f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {sums}) "
        f"INSERT INTO bayesarms_sums SELECT 'default', {start // 3600:.0f} + i / {arms}, {token}, "
        f"0, 0, {token}, {trials}, {wins}, {wins}, {trials * arms} FROM n",
    )
    execute(url, f"UPDATE bayesarms_bandits SET decisions = {LONG_LOG} WHERE name = 'default'")
    if url.drivername != "sqlite":
        execute(url, "VACUUM ANALYZE bayesarms_sums, bayesarms_decisions")


def read_times(url):
    def verdict(live):
        return compare(**live.totals(every=timedelta(days=1)), control=0)

    for work in (DurableAgent.status, verdict):
        times = []
        for _ in range(7):
            began = time.perf_counter()
            with DurableAgent.open(url, read_only=True, clock=lambda: START + HOURS * 3600) as live:
                work(live)
            times.append(1000 * (time.perf_counter() - began))
        yield mean_error(times)


def open_cost(size):
    now, times = START, []
    options = {"reward_window": timedelta(days=14), "clock": lambda: now}
    with (
        database(None) as url,
        DurableAgent(agent_of(10, ThompsonSampling()), url, name="open", **options) as live,
    ):
        live.decide(n=size), live.sync()
        for _ in range(5):
            began = time.process_time()
            for _ in range(40):
                now += 60
                live.reward(*live.decide(), 1)
            times.append((time.process_time() - began) / 0.04)
    return mean_error(times)
