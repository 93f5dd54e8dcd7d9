"""The bandit in operated-3.sqlite, which has rows in every table that schema 3 added.

Running this module wrote it.
"""

from contextlib import suppress
from pathlib import Path

import bayesarms as ba
from bayesarms.serving import DurableAgent, RewardError
from tests.frozen.served import START, WINDOW

PATH = Path(__file__).parent / "operated-3.sqlite"


def coupons():
    return ba.Agent(["A", "B", "C"], budget=ba.Budget(total=100, cost={"B": 6}))


def freeze():
    now, url = START, f"sqlite:///{PATH}"
    with DurableAgent(coupons(), url, reward_window=WINDOW, clock=lambda: now) as live:
        (ann,) = live.decide(available=["B"], unit="ann")
        live.add_reward(ann, 20, event="order")
        live.add_reward(ann, 1, event="return", metric="refund")
        live.reward(*live.decide(available=["A"], unit="bot"), 500)
        (silent,) = live.decide(available=["C"], unit="bo")
        now += 60
        live.sync()
        with suppress(RewardError):
            live.reward(silent, 1)
        live.exclude(units=["bot"])
        live.remove_arm("C")
        live.ship("A")
        live.decide(unit="bo")


if __name__ == "__main__" and not PATH.exists():
    freeze()
