import shutil

import numpy as np
import pandas as pd
import pytest

from bayesarms import (
    Agent,
    Arm,
    BetaBernoulli,
    Budget,
    ContextualAgent,
    EpsilonGreedy,
    ThompsonSampling,
)
from bayesarms.serving import DurableAgent
from tests.serving.conftest import repeatable_entropy as repeatable_entropy
from tests.serving.conftest import url as url

HOUR = 3600
START = 472_000 * HOUR
MARKUP = '<script>document.title="x"</script>"\'&\x1b[31m'
ODD_NAME = "../a b?&=#%<i>é"
SECRETS = ("secret-city", "secret-unit", "secret-key")


def beta(tokens, policy=None, **options):
    arms = [Arm(token, learner=BetaBernoulli(), **options) for token in tokens]
    return Agent(arms, policy or EpsilonGreedy(1.0))


def serve(address, name, agent, winner, hours=4, size=100):
    """Each hour has `size` decisions. The winner always converts, and other arms once in ten."""
    now = START
    with DurableAgent(agent, address, name=name, clock=lambda: now) as live:
        for _ in range(hours):
            for i, decision in enumerate(live.decide(n=size)):
                if decision.token == winner or i % 10 == 0:
                    live.reward(decision, 1)
            now += HOUR
            live.sync()


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A database of several bandits, which tests only read."""
    address = f"sqlite:///{tmp_path_factory.mktemp('console') / 'shop.db'}"
    serve(address, "checkout", beta("ABC"), "B")
    serve(address, ODD_NAME, beta([1, "1", MARKUP, "long" * 50]), 1, hours=1)
    serve(address, "many", beta(range(500), ThompsonSampling()), 7, hours=1)
    serve(address, "priced", beta("AB", reward_function=lambda y: 5 * y), "B", hours=1, size=30)
    DurableAgent(Agent(["A", "B"]), address, name="new").close()
    now = START
    with DurableAgent(beta("AB"), address, name="silent", clock=lambda: now) as live:
        live.decide(n=500)
    agent = ContextualAgent(["A", "B"], min_probability=0.4, budget=Budget(total=200, cost=2))
    with DurableAgent(agent, address, name="offers", clock=lambda: now) as live:
        X = pd.DataFrame({"city": SECRETS[0], "age": np.arange(60.0)})
        live.decide(X[:1], unit=SECRETS[1])
        for decision in live.decide(X, key=SECRETS[2])[::2]:
            live.reward(decision, 1)
        now += HOUR
        live.sync()
    return address


@pytest.fixture
def old_database(tmp_path, request):
    return shutil.copy(request.config.rootpath / "tests/frozen/bandits-2.sqlite", tmp_path / "a.db")
