"""The example service, through its HTTP routes."""

from datetime import timedelta

from fastapi.testclient import TestClient

from examples.web_service import create_app
from tests.serving.helpers import WINDOW, eventually, impatient, locked


def test_it_serves_learns_and_stays_up_in_an_outage(url, clock):
    def post(route, **body):
        return client.post(route, json=body)

    options = {"reward_window": timedelta(seconds=WINDOW), "clock": clock, "timeout": 30}
    with TestClient(create_app(url, **options)) as client:
        shown = post("/decide", visitor="ann").json()
        assert shown["logged"] and post("/decide", visitor="ann").json() == shown
        answers = [post("/reward", id=shown["id"], reward=y).status_code for y in (1, 1, 0, 7)]
        assert answers == [200, 200, 409, 422]
        assert post("/reward", id="0" * 32).status_code == 404
        assert post("/decide", visitor="").status_code == 422
        silent, lost = post("/decide").json(), post("/decide").json()
        with locked(url), impatient(client.app.state.live._live):
            unlogged = post("/decide", visitor="bo").json()
            assert not unlogged["logged"]
            assert post("/reward", id=unlogged["id"]).json() == {"new": False}
            assert post("/reward", id=lost["id"]).status_code == 503  # it may yet take effect
        eventually(lambda: client.get("/health").json()["connected"])
        clock.now += WINDOW
        assert sum(arm["views"] for arm in client.get("/summary").json()) == 3
        assert post("/reward", id=silent["id"]).status_code == 410
        assert client.get("/health").json()["unlogged"] == 1
