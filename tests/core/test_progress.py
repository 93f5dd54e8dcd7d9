"""Progress bars show only where somebody is watching, and never start a thread."""

import sys
import threading
from types import ModuleType

import pytest
from tqdm import tqdm

from bayesarms.core import display
from bayesarms.evaluation import evaluate, replay
from bayesarms.simulation import BernoulliBandit, simulate
from tests.support import make_agent

LOG = {"arm": ["A", "B"], "reward": [0, 1], "probability": 0.5}
CALLS = {
    "Simulating": lambda agent, **options: simulate(
        {"a": agent}, BernoulliBandit([0.1, 0.2]), 3, **options
    ),
    "Evaluating": lambda agent: evaluate(agent, **LOG),
    "Replaying": lambda agent: replay(agent, **LOG, runs=1),
}


@pytest.mark.parametrize("label", CALLS)
@pytest.mark.parametrize("place", ["pipe", "terminal", "notebook"])
def test_a_bar_needs_a_watcher_and_starts_no_thread(label, place, monkeypatch, capsys):
    monkeypatch.setattr(display, "DELAY", 0)
    monkeypatch.setattr(tqdm, "monitor", None)  # or a monitor from earlier would be used again
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    threads = set(threading.enumerate())
    CALLS[label](make_agent("plain", "AB"))
    assert (label in capsys.readouterr().err) == (place != "pipe")
    assert set(threading.enumerate()) <= threads


def test_a_simulation_can_hide_its_bar(monkeypatch, capsys):
    monkeypatch.setattr(display, "DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    CALLS["Simulating"](make_agent("plain", "AB"), progress=False)
    assert not capsys.readouterr().err
