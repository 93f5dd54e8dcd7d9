"""The `bayesarms` command, as a shell or a monitor sees it."""

import json
import secrets
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa

from bayesarms import SharedModelAgent
from bayesarms.console import main
from bayesarms.serving import DurableAgent, bandits
from tests.console.conftest import ODD_NAME, beta
from tests.serving.conftest import postgresql_only
from tests.serving.helpers import sql


@pytest.fixture
def run(capsys, monkeypatch):
    """Gives the exit code, and what went to stdout or, if that is nothing, to stderr."""
    monkeypatch.delenv("BAYESARMS_URL", raising=False)

    def run(*arguments):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert (code > 1) == bool(err) != bool(out)
        if "--json" in arguments and out:
            return code, json.loads(out, parse_constant=pytest.fail)
        return code, out or err

    return run


def test_list_and_status_report_health(run, shop, monkeypatch):
    code, listed = run("list", shop, "--json")
    assert (code, [each["name"] for each in listed]) == (0, bandits(shop))
    assert ["checkout", "3", "400", "none"] in map(str.split, run("list", shop)[1].splitlines())
    code, text = run("status", shop, "silent")
    assert code == 1 and "No reward has come for 500 decisions" in text
    monkeypatch.setenv("BAYESARMS_URL", shop)
    code, status = run("status", "checkout", "--json")
    assert (code, status["problems"], status["arms"]) == (0, [], ["A", "B", "C"])
    assert "122 spent" in run("status", "offers")[1]
    assert run("status", "offers", "--json")[1]["budget"]["spent"] == 122
    assert "and 480 more" in run("status", "many")[1]


def test_compare_gives_the_library_s_verdict(run, shop, tmp_path):
    with DurableAgent.open(shop, "checkout", read_only=True) as live:
        expected = live.compare(control="A")
    command, page = ("compare", shop, "checkout", "--control", "A"), tmp_path / "report.html"
    assert run(*command, "--html", page) == (0, f"{expected}\n")
    assert "beats the control" in page.read_text("utf-8")
    found = run(*command, "--json", "--guardrail", "reward")[1]
    assert [arm["difference"] for arm in found["arms"]] == expected.difference.tolist()
    assert found["winner"] is None and found["arms"][1]["guardrails"]["reward"]["lift"] > 0
    assert run("compare", shop, "many", "--control", 500)[0] == 2


def test_control_reaches_a_worker_whose_code_the_command_lacks(run, url):
    with DurableAgent(beta([1, 2, 3], reward_function=lambda y: y), url, name="x") as live:

        def served():
            live.sync()
            return {decision.token for decision in live.decide(n=100)}

        for _ in range(2):  # a repeat changes nothing
            assert run("pause", url, "x", 3, "--json")[1]["paused"] == [3]
        assert served() == {1, 2}
        assert run("ship", url, "x", 3) == (2, "bayesarms: Arm 3 is paused: resume it first\n")
        assert "Shipped: 2" in run("ship", url, "x", 2)[1]
        assert served() == {2}
        assert run("resume", url, "x", 4)[0] == 2
        assert run("unship", url, "x")[0] == run("resume", url, "x", 3)[0] == 0
        assert served() == {1, 2, 3}
    kinds = [event["kind"] for event in run("history", url, "x", "--json")[1]]
    assert kinds[-4:] == ["arm", "ship", "ship", "arm"]


def test_a_candidate_can_be_the_control(run, tmp_path):
    url, now = f"sqlite:///{tmp_path}/a.db", 0
    with DurableAgent(SharedModelAgent(), url, clock=lambda: now) as live:
        live.decide(np.ones((40, 1)), candidates={7: [0.0], 8: [1.0]})
        now += 3600
        live.sync()
    found = run("compare", url, "default", "--control", 8, "--json")[1]
    assert [arm["token"] for arm in found["arms"]] == [8, 7]


def test_tokens_stay_text_in_a_terminal(run, shop):
    for command in (["status"], ["compare", "--control", "'1'"]):
        code, text = run(command[0], shop, ODD_NAME, *command[1:])
        assert code == 0 and "\x1b" not in text and "\\x1b[31m" in text


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("list", "BAYESARMS_URL"),
        ("list sqlite:///missing.db", "There is no database"),
        ("dashboard sqlite:///missing.db", "There is no database"),
        ("list bandits.db", "url must be like"),
        ("list sqlite://data/bandits.db", "three slashes"),
        ("list {url}?plugin=x", "among: plugin"),
        ("list {url}?timeout=1&timeout=2", "among: timeout"),
        ("dashboard {url} --port 70000", "--port"),
        ("status {url} chekout", "Did you mean 'checkout'?"),
        ("pause {url} checkout", "An argument is missing"),
        ("pause {url} checkout D", "['A', 'B', 'C']"),
        ("compare {url} new --control A", "nothing to compare yet"),
        ("compare {url} checkout --control A --metric refund", "No metric 'refund'"),
        ("postgresql://me:hunter2@127.0.0.1/db status", "invalid choice"),
        ("status {url} postgresql://me:hunter2@127.0.0.1/db", "has no bandit"),
        ("list {url} postgresql://127.0.0.1/db?password=hunter2", "unrecognized"),
    ],
)
def test_a_mistake_is_explained(run, shop, command, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, text = run(*(word.format(url=shop) for word in command.split()))
    assert code == 2 and advice in text and "hunter2" not in text
    assert not list(tmp_path.iterdir())


def test_a_port_in_use_and_a_database_that_is_away(run, shop):
    with socket.socket() as taken:  # it does not listen, so connections are refused
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        assert run("dashboard", shop, "--port", port)[0] == 2
        code, text = run("list", f"postgresql://me:hunter2@127.0.0.1:{port}/db")
        assert run("list", f"postgresql://127.0.0.1:{port}/db?connect_timeout=x")[0] == 2
    assert code == 3 and "unavailable" in text and "hunter2" not in text


def test_a_missing_extra_is_named(run, shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "starlette", None)
    code, text = run("dashboard", shop)
    assert code == 2 and "bayesarms[dashboard]" in text
    assert run("status", shop, "checkout")[0] == run("--help")[0] == 0


def test_the_sql_extra_is_named_before_anything_imports_it():
    code = "import sys; sys.modules['sqlalchemy'] = None; import bayesarms.console as c; c.main()"
    arguments = [sys.executable, "-c", code, "list", "sqlite:///unused.db"]
    assert "bayesarms[sql]" in subprocess.run(arguments, capture_output=True, text=True).stderr


def test_no_command_migrates_a_database(run, old_database):
    url = f"sqlite:///{old_database}"
    code, text = run("unship", url, bandits(url)[0])
    assert code == 2 and "must first be migrated" in text
    assert "migrated" in run("list", url, "--json")[1][0]["problems"][0]
    with closing(sqlite3.connect(old_database)) as db:
        assert db.execute("SELECT version FROM bayesarms_schema").fetchall() == [(2,)]


@postgresql_only
def test_a_role_that_can_only_read(run, url):
    DurableAgent(beta("AB"), url, name="x").close()
    role = f"reader_{secrets.token_hex(4)}"
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD 'p' IN ROLE pg_read_all_data")
    try:
        reader = sa.make_url(url).set(username=role, password="p").render_as_string(False)
        assert run("status", reader, "x")[0] == 0
        code, text = run("pause", reader, "x", "A")
        assert code == 2 and "permission denied" in text
    finally:
        sql(url, f"DROP ROLE {role}")


def test_an_option_may_stand_anywhere(run, shop):
    assert run("status", shop, "--json", "checkout") == run("status", "--json", shop, "checkout")
    assert run("compare", shop, "--control", "A", "checkout")[0] == 0
    assert "no arm '-5%'" in run("pause", "--", shop, "checkout", "-5%")[1]
