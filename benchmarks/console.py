"""How long the dashboard's pages take on a long log."""

import time
from pathlib import Path

from starlette.testclient import TestClient

from bayesarms import ThompsonSampling
from bayesarms.console import dashboard
from bayesarms.serving import DurableAgent
from benchmarks._common import agent_of, mean_error, table
from benchmarks.operating import LONG_LOG, long_logs, write_sums
from benchmarks.serving import execute

CASES = [(5, 365), (50, 365), (500, 90)]

METHOD = f"""## Dashboard

Seconds to answer a request, with {LONG_LOG:,} learned decisions, over 5 requests after a first.
The log and its sums are written by SQL. Every arm has traffic in every hour, which gives the most
sums. A page reads at most 360,000 of them, which cover 300 days of 50 arms or 30 days of 500.
"""


def run(data: Path | None = None) -> str:
    rows = [[name, *case, *page_times(url, *case)] for name, url in long_logs() for case in CASES]
    return f"{METHOD}\n{table(['Database', 'Arms', 'Days', 'The list', 'Its page'], rows)}\n"


def page_times(url, arms, days):
    """Gives the log to a bandit of this many arms and days, and times its pages."""
    start = time.time() - days * 86_400
    DurableAgent(agent_of(arms, ThompsonSampling()), url, clock=lambda: start, migrate=True).close()
    execute(url, "DELETE FROM bayesarms_history")
    execute(url, f"INSERT INTO bayesarms_history VALUES ('default', 1, {start}, 'created', '')")
    write_sums(url, arms, start, days * 24)
    client = TestClient(dashboard(url), "http://localhost")
    for path in ("/", "/?bandit=default"):
        times = []
        for _ in range(6):
            began = time.perf_counter()
            client.get(path).raise_for_status()
            times.append(time.perf_counter() - began)
        yield mean_error(times[1:])
