"""An awaited `decide` does not queue behind calls that wait."""

import asyncio
import threading

from bayesarms.serving import AsyncDurableAgent, _worker
from tests.serving.helpers import beta


def test_decide_overtakes_calls_that_wait(url, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(_worker.Worker, "sync", lambda _: release.wait(120))

    async def main():
        async with AsyncDurableAgent(beta(), url, background=True) as live:
            waiting = asyncio.gather(*(live.sync() for _ in range(20)))
            await asyncio.sleep(0)
            try:
                return await asyncio.wait_for(live.decide(), 60)
            finally:
                release.set()
                await waiting

    assert asyncio.run(main())[0].logged
