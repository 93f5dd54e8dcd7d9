"""The `bayesarms` command: its arguments, its output and its exit codes."""

import argparse
import importlib
import json
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from bayesarms.core import require

PROBLEMS, MISTAKE, UNAVAILABLE, INTERRUPTED = 1, 2, 3, 130

COMMANDS = {
    "list": "list the bandits, with their health",
    "status": "show a bandit's health and arms; exit with 1 if it has problems",
    "history": "show what has happened to a bandit",
    "compare": "judge the arms against a control",
    "pause": "stop serving an arm, and keep its evidence",
    "resume": "serve a paused arm again",
    "ship": "give everyone one arm",
    "unship": "let the policy choose again",
    "dashboard": "serve a read-only dashboard on 127.0.0.1",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_printable(_without_passwords(message)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    options = _parse(list(sys.argv[1:] if arguments is None else arguments))
    try:
        if "://" in getattr(options, "name", "") and not options.url:
            raise ValueError(f"An argument is missing. See: bayesarms {options.command} --help")
        options.url = options.url or os.environ.get("BAYESARMS_URL")
        if not options.url:
            raise ValueError("Give the database's URL first, or set BAYESARMS_URL")
        if options.command == "dashboard":
            require("starlette", "dashboard")  # first, since that extra includes the sql one
        # Imported late, so that --help works, and a missing extra is named, without a traceback.
        actions = importlib.import_module("bayesarms.console._actions")
        if options.command == "dashboard":
            actions.serve(options.url, options.port)
            return 0
        result = actions.run(options)
        if options.json:  # JSON has no NaN or infinity, so they become null
            data = json.loads(json.dumps(result.data, default=str), parse_constant=lambda _: None)
            print(json.dumps(data, indent=2))
        else:
            print(_printable(result.text))
    except (ValueError, ImportError, OSError) as error:
        print(f"bayesarms: {_printable(_without_passwords(str(error)))}", file=sys.stderr)
        return UNAVAILABLE if isinstance(error, ConnectionError) else MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED
    return PROBLEMS if result.has_problems else 0


def _parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(
        prog="bayesarms",
        description="Look at and control the bandits in a database, without their code.",
        epilog="Exits with 1 if status finds problems, 2 for a mistake, 3 if the database is away.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        add = commands.add_parser(name, help=purpose, description=purpose).add_argument
        add("url", metavar="URL", nargs="?", help="the database; by default, $BAYESARMS_URL")
        if name not in ("list", "dashboard"):
            add("name", metavar="NAME", help="the bandit")
        if name in ("pause", "resume", "ship"):
            add("arm", metavar="ARM", help="the arm's token")
        if name == "compare":
            add("--control", metavar="ARM", required=True, help="the arm to beat")
            add("--metric", help="judge this logged metric, and not the reward")
            add("--goal", choices=["higher", "lower"], default="higher", help="which is better")
            add("--guardrail", metavar="METRIC", action="append", help="a cost that must not rise")
            add("--html", metavar="FILE", help="also write the report, which needs the plot extra")
        if name == "dashboard":
            add("--port", type=int, default=8050, help="by default 8050; 0 takes any free one")
        else:
            add("--json", action="store_true", help="print JSON")
    if words and words[0] in COMMANDS and "--" not in words:  # an option may follow the URL
        known = argparse.Namespace(command=words[0])
        return commands.choices[words[0]].parse_intermixed_args(words[1:], known)
    return parser.parse_args(words)


def _without_passwords(message: str) -> str:
    """An error may quote a URL that was given in the wrong place."""
    return re.sub(r"(://[^:/\s]*:).*(?=@)|((?:password|pwd)=)\S+", r"\1\2***", message, flags=re.I)


def _printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey, and those that it cannot encode."""
    escaped = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
