"""What each command does."""

import socket
from argparse import Namespace
from dataclasses import asdict
from typing import Any, NamedTuple

from bayesarms.console._dashboard import dashboard
from bayesarms.console._names import by_name, find_arm
from bayesarms.console._pages import statuses
from bayesarms.core import display, require
from bayesarms.experiments import templates
from bayesarms.serving import DurableAgent, Status, bandits

COLUMNS = ["observations", "mean", "lift", "lower", "upper"]
COLUMNS += ["difference", "difference_lower", "difference_upper"]


class Result(NamedTuple):
    text: str
    data: Any
    """What --json prints."""
    has_problems: bool = False


def run(options: Namespace) -> Result:
    if options.command == "list":
        return _list(options.url)
    # Even a change starts read-only, so that it never migrates a database under running workers.
    with DurableAgent.open(options.url, options.name, read_only=True) as live:
        if options.command == "history":
            events = live.history()
            return Result("\n".join(map(str, events)), list(map(asdict, events)))
        status = live.status()
        if options.command == "status":
            return _status(options.name, status)
        arms = by_name(status.arms + status.paused)
        if options.command == "compare":
            return _compare(live, arms, options)
    token = None if options.command == "unship" else find_arm(options.arm, arms)
    with DurableAgent.open(options.url, options.name) as live:
        if options.command in ("ship", "unship"):
            if token in status.paused:
                raise ValueError(f"Arm {token!r} is paused: resume it first")
            live.ship(token)
        elif options.command == "pause" and token in status.arms:
            live.remove_arm(token)
        elif options.command == "resume" and token in status.paused:
            live.add_arm(token)
        return _status(options.name, live.status())._replace(has_problems=False)


def serve(url: str, port: int) -> None:
    app, uvicorn = dashboard(url), require("uvicorn", "dashboard")
    if not 0 <= port < 2**16:
        raise ValueError(f"--port must be from 0 to 65535, got {port}")
    bandits(url)  # a wrong URL fails now, and not at the first page
    with socket.create_server(("127.0.0.1", port)) as listener:
        print(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/ until Ctrl-C", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _list(url: str) -> Result:
    found = statuses(url)
    rows = [
        [name, f"{len(s.arms):,}", f"{s.decisions or 0:,}", f"{len(s.problems) or 'none'}"]
        for name, s in found.items()
    ]
    table = display.as_text(["bandit", "arms", "decisions", "problems"], rows)
    data = [{"name": name, **asdict(status)} for name, status in found.items()]
    return Result(table if rows else "This database has no bandits yet.", data)


def _status(name: str, status: Status) -> Result:
    text = templates("bayesarms.console").get_template("status.txt")
    data = {"name": name, **asdict(status)}
    return Result(text.render(vars(status), name=name).rstrip(), data, bool(status.problems))


def _compare(live: DurableAgent[Any], arms: dict[str, Any], options: Namespace) -> Result:
    # A bandit that chooses among candidates has their tokens only in its log.
    control = find_arm(options.control, arms or by_name(live.log().arm))
    found = live.compare(
        control=control, metric=options.metric, goal=options.goal, guardrails=options.guardrail
    )
    if options.html:
        found.to_html(options.html)
    rows = []
    for i, token in enumerate(found.tokens):
        row = {"token": token} | {column: getattr(found, column)[i].item() for column in COLUMNS}
        row["guardrails"] = {
            name: {part: values[i] for part, values in lifts._asdict().items()}
            for name, lifts in found.guardrails.items()
        }
        rows.append(row)
    data = {name: getattr(found, name) for name in ("verdict", "winner", "reasons", "level")}
    return Result(repr(found), data | {"arms": rows})
