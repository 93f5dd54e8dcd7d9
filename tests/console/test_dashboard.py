"""The dashboard's pages, over HTTP and in Chromium."""

import html
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import FileResponse
from starlette.testclient import TestClient

from bayesarms.console import _pages, dashboard
from bayesarms.console._charts import MOST_BARS, intervals, traffic
from bayesarms.experiments import _strata, compare
from bayesarms.serving import DurableAgent, bandits
from tests.console.conftest import MARKUP, ODD_NAME, SECRETS, beta, serve


def get(url, code=200, **query):
    response = TestClient(dashboard(url), "http://localhost").get("/", params=query)
    assert response.status_code == code
    return response.text


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.split("<main>")[1])).split())


def test_a_page_shows_the_bandit_s_own_figures(url):
    serve(url, "checkout", beta("ABC"), "B", size=40)
    with DurableAgent.open(url, "checkout") as live:
        live.remove_arm("A")
        summary, log = live.summary(), live.log()
        verdict = compare(**live.totals(), control="C").verdict
    text = words(get(url, bandit="checkout", control="C"))
    assert verdict in text and "Paused arm 'A'." in text and "160 decisions learned" in text
    assert all(f"{arm} ({log.arm.count(arm)})" in text for arm in "ABC")
    shown = re.search(r" B ([\d.]+) ([\d.]+) to ([\d.]+)", text).groups()
    expected = summary.mean[0], summary.lower[0], summary.upper[0]
    assert list(map(float, shown)) == pytest.approx(expected, abs=1e-3)


def test_every_kind_of_bandit_has_a_page_and_nothing_is_written_or_revealed(shop):
    file = Path(shop.removeprefix("sqlite:///"))
    before = file.read_bytes()
    pages = {name: get(shop, bandit=name) for name in bandits(shop)}
    assert "No reward has come for 500 decisions" in words(get(shop))
    assert "No decision has been learned yet" in pages["new"]
    assert "mean reward less that of the control, “A”" in words(pages["offers"])
    assert "122 spent on 61 decisions" in pages["offers"] and "Budget" not in pages["new"]
    assert "reward functions" in pages["priced"] and "Against the control" not in pages["priced"]
    assert pages["many"].count('class="estimate"') == 500
    assert not any(secret in page for secret in SECRETS for page in pages.values())
    assert file.read_bytes() == before and not os.path.getsize(f"{file}-wal")


def test_a_verdict_leaves_out_the_hours_whose_slow_rewards_are_still_coming(tmp_path):
    url, now = f"sqlite:///{tmp_path}/a.db", time.time() - 50 * 3600
    with DurableAgent(beta("AB"), url, clock=lambda: now) as live:
        old = live.decide(n=60)
        for token, wait in [("B", 30), ("A", 0)]:
            [live.reward(decision, 1) for decision in old if decision.token == token]
            now += wait * 3600
        [live.reward(decision, 1) for decision in live.decide(n=400) if decision.token == "B"]
        now += 3600
        live.sync()
    text = words(get(url, bandit="default"))
    assert "UTC are left out" in text and "60 visitors" in text and "No winner" in text


def test_a_long_log_of_many_arms_is_read_from_a_later_day(tmp_path, monkeypatch):
    url, now = f"sqlite:///{tmp_path}/a.db", time.time() - 30 * 86_400
    with DurableAgent(beta("AB"), url, clock=lambda: now) as live:
        for size, days in [(200, 29), (50, 1)]:
            live.decide(n=size)
            now += days * 86_400
        live.sync()
    assert "250 visitors" in get(url, bandit="default")
    monkeypatch.setattr(_pages, "MOST_HOURLY_SUMS", 2 * 3 * 24)
    text = words(get(url, bandit="default"))
    assert "shown from" in text and " 50 visitors" in text


def test_many_arms_are_shown_by_their_differences_from_the_control(shop, monkeypatch):
    assert "The agent's estimate" in words(get(shop, bandit="checkout"))
    monkeypatch.setattr(_pages, "MOST_SUMMARISED", 1)
    assert "less that of the control, “A”" in words(get(shop, bandit="checkout"))


def test_a_migrated_bandit_has_a_page(old_database):
    for name in bandits(url := f"sqlite:///{old_database}"):
        DurableAgent.open(url, name).close()
        assert "Traffic" in get(url, bandit=name)


def test_errors_are_pages(shop, tmp_path):
    assert "Did you mean 'checkout'?" in words(get(shop, 404, bandit="chekout"))
    assert "<script>" not in get(shop, 404, bandit="checkout", control=MARKUP)
    assert "There is no database" in get(f"sqlite:///{tmp_path}/missing.db", 503)


def test_other_hosts_and_methods_are_refused(shop):
    def code(app, host, method="GET"):
        return TestClient(app).request(method, "/", headers={"host": host}).status_code

    app, named = dashboard(shop), dashboard(shop, hosts="admin.example.com")
    assert [code(app, "127.0.0.1:8050"), code(named, "admin.example.com")] == [200, 200]
    assert [code(app, "localhost.example.com"), code(named, "localhost")] == [400, 400]
    assert code(app, "localhost", "POST") == 405


@pytest.mark.parametrize(("span", "hours"), [(1, 1), (91, 1), (5000, 24), (50_000, 168)])
def test_the_bars_hold_every_decision(span, hours):
    rng = np.random.default_rng(0)
    arm, trials = rng.integers(12, size=300), rng.integers(1, 50, size=300)
    period = (rng.integers(span, size=300) // hours * hours).astype("datetime64[h]")
    totals = {"arm": arm.tolist(), "trials": trials, "period": period}
    chart = traffic(totals, {i: str(i) for i in range(12)}, hours)
    labels, counts, tops = zip(*chart["layers"], strict=True)
    assert len(chart["starts"]) <= MOST_BARS + 1 and labels[-1] == "5 other arms"
    assert np.sum(counts) == trials.sum() and np.max(tops) == pytest.approx(100)
    starts = np.array(chart["starts"], "datetime64[h]")
    bars, top = starts.searchsorted(period, "right") - 1, arm == int(labels[0])
    assert counts[0].tolist() == np.bincount(bars[top], trials[top], len(starts)).tolist()


def test_an_unbounded_interval_runs_to_the_edge():
    ends = np.array([[1, 3, np.nan], [0, -np.inf, np.nan], [4, np.inf, np.nan]])
    rows = intervals(list("abc"), *ends)
    assert [(row[0], row[2].tolist()) for row in rows] == [("b", [74, 0, 100]), ("a", [26, 2, 98])]


@contextmanager
def served(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_visit_in_chromium_to_a_mounted_dashboard(shop, tmp_path):
    app = Starlette()
    app.add_route("/", lambda _: FileResponse(Path(__file__).with_name("visit.html")))
    app.mount("/admin/bandits", dashboard(shop))
    options = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(f"--user-data-dir={tmp_path}", "--virtual-time-budget=60000", "--dump-dom"),
    ]
    with served(app) as address:
        dom = subprocess.check_output(["chromium", *options, address], timeout=300).decode()
    pages = json.loads(html.unescape(re.search(r"<output>(.*)</output>", dom)[1]))
    assert [page["title"] for page in pages] == ["Bandits", *bandits(shop), "checkout"]
    for page in pages:
        assert (page["overflow"], page["fetched"], page["scripts"]) == ([0, 0], 0, 0), page["title"]
    seen = {page["title"]: page for page in pages}
    assert MARKUP[:35] in seen[ODD_NAME]["text"]
    assert "'B' beats the control 'C'" in seen["checkout"]["text"]
    assert seen["checkout"]["bars"] == 12


def test_a_verdict_that_is_refused_leaves_the_rest_of_the_page(shop, monkeypatch):
    monkeypatch.setattr(_strata, "MOST_CELLS", 1)
    text = words(get(shop, bandit="checkout"))
    assert "over the limit" in text and "400 decisions learned" in text
