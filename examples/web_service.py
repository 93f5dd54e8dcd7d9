"""A headline test as an async web service: many workers, returning visitors and late clicks.

It needs the `sql` extra, FastAPI, and uvicorn or httpx. With no arguments it plays a short test
against itself. To serve it:

    BANDIT_URL=sqlite:///bandits.db uvicorn web_service:app --app-dir examples --workers 4
"""

import os
import random
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
from bayesarms.serving import AsyncDurableAgent, RewardError

HEADLINES = ["Ten tips", "You won't believe it", "A plain report"]
STATUS = {"unknown": 404, "conflict": 409, "late": 410, "invalid": 422}
NAME = r"^[^\x00]{1,255}$"


class Visit(BaseModel):
    visitor: str | None = Field(None, pattern=NAME)  # who gets the same headline on every visit
    key: str | None = Field(None, pattern=NAME)  # names the request, so that a retry counts once


class Click(BaseModel):
    id: str
    reward: float = 1


def create_app(url: str, **options: Any) -> FastAPI:
    arms = [Arm(headline, learner=BetaBernoulli()) for headline in HEADLINES]
    agent = Agent(arms, ThompsonSampling(), min_probability=0.01)
    options = {"background": True, "timeout": 2.0, "on_outage": "serve", **options}

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with AsyncDurableAgent(agent, url, name="headline", **options) as app.state.live:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/decide")
    async def decide(visit: Visit) -> dict[str, Any]:
        (decision,) = await app.state.live.decide(unit=visit.visitor, key=visit.key)
        return {"id": decision.id, "headline": decision.token, "logged": decision.logged}

    @app.post("/reward")
    async def reward(click: Click) -> dict[str, bool]:
        return {"new": await app.state.live.reward(click.id, click.reward)}

    @app.get("/summary")
    async def summary() -> list[dict[str, Any]]:
        s = await app.state.live.summary()
        rows = zip(s.tokens, s.observations, s.mean, s.p_best, strict=True)
        return [dict(zip(("headline", "views", "rate", "p_best"), r, strict=True)) for r in rows]

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return asdict(await app.state.live.status())

    @app.exception_handler(RewardError)
    async def refused(request: Request, error: RewardError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, STATUS[error.reason])

    @app.exception_handler(ConnectionError)
    async def unavailable(request: Request, error: ConnectionError) -> JSONResponse:
        return JSONResponse({"detail": "The database is away. Try again."}, 503)

    return app


app = create_app(
    os.environ.get("BANDIT_URL", "sqlite:///bandits.db"),
    reward_window=timedelta(seconds=float(os.environ.get("BANDIT_WINDOW_SECONDS", 1800))),
)


def main() -> None:
    from fastapi.testclient import TestClient

    rates, rng, now = dict(zip(HEADLINES, [0.1, 0.3, 0.15], strict=True)), random.Random(0), 0.0
    # Time is simulated, one visitor a minute, so learning must keep pace with that.
    options = {"clock": lambda: now, "reward_window": timedelta(minutes=30), "background": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        TestClient(create_app(f"sqlite:///{folder}/bandits.db", **options)) as client,
    ):
        for visitor in range(500):
            now += 60
            shown = client.post("/decide", json={"visitor": f"visitor-{visitor}"}).json()
            if rng.random() < rates[shown["headline"]]:
                client.post("/reward", json={"id": shown["id"]})

        shown, again = (client.post("/decide", json={"visitor": "last"}).json() for _ in range(2))
        print("A second visit gets the same headline:", again == shown)
        for case, reward in [("A click", 1), ("Its repeat", 1), ("A conflict", 0), ("Nonsense", 7)]:
            answer = client.post("/reward", json={"id": shown["id"], "reward": reward})
            print(f"{case}: {answer.status_code} {answer.json()}")

        now += 1800
        print("Health:", client.get("/health").json())
        for arm in client.get("/summary").json():
            print("{headline:<22}{views:4.0f} views {rate:6.1%}, best: {p_best:.0%}".format(**arm))


if __name__ == "__main__":
    main()
