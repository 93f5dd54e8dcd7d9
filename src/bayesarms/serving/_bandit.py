"""A stored bandit: its tables, its clock, and what can be read of it without its user's code."""

import json
import time
from collections.abc import Callable, Container, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from bayesarms.core import checks
from bayesarms.serving.codec import Codec
from bayesarms.serving.db import (
    Archive,
    Database,
    Decisions,
    Journal,
    Ledger,
    NameReader,
    Row,
    SavedAgent,
    Snapshots,
    plain_tokens,
    to_json,
)
from bayesarms.serving.replica import Settings
from bayesarms.storage import saved_tokens

MOST_SKEW = 5.0
"""A machine's clock that is more seconds than this from PostgreSQL's is corrected."""

DURATIONS = ("reward_window", "half_life", "period")


class Bandit:
    """`labels` are tokens such as enums, which are stored by name and need the code to be read."""

    def __init__(
        self, database: Database, name: str, clock: Callable[[], float], labels: Iterable[Any]
    ) -> None:
        self.database, self.name, self.reader = database, name, NameReader(tokens=labels)
        self.journal, self.snapshots = Journal(database, name), Snapshots(database, name)
        self.decisions, self.archive = Decisions(database, name), Archive(database, name)
        self.ledger = Ledger(database, name)
        self.codec, self._clock, self._skew = Codec(database, name, self.reader), clock, 0.0

    def now(self) -> float:
        return checks.number("clock()", self._clock(), 0, 1e10) + self._skew

    def poll(self) -> tuple[Row, float]:
        """The bandit's row, and the time."""
        asked_at, head = time.time(), self.journal.head()
        if self._clock is time.time and not self.database.sqlite:
            skew = head.time - min(max(head.time, asked_at), time.time())
            self._skew = skew if abs(skew) > MOST_SKEW else 0.0
        return head, self.now()

    def settings(self) -> Settings:
        return Settings(**json.loads(self.journal.head().settings))

    def readable(self, settings: Settings) -> dict[str, Any]:
        """The settings as their arguments would be written, with the policy as text."""
        seconds = {name: getattr(settings, name) for name in DURATIONS}
        values = {name: length and timedelta(seconds=length) for name, length in seconds.items()}
        floor = None if settings.even_share else self.reader.value(settings.min_probability)
        policy = settings.policy or {}
        arguments = ", ".join(f"{k}={v}" for k, v in policy.get("parameters", {}).items())
        return values | {
            "accepts_late": settings.accepts_late,
            "default_reward": self.reader.value(settings.default_reward),
            "min_probability": floor,
            "budget": settings.read_budget(self.reader),
            "policy": f"{policy['class']}({arguments})" if "class" in policy else policy.get("own"),
        }

    def configure(
        self, change: Callable[[str], Any], *notes: tuple[str, str], defaults: Container[str] = ()
    ) -> None:
        """Replace the stored settings by what `change` makes of their text, and record that.

        `defaults` names the settings that the user left out, which the history does not mention.
        """
        while True:
            head, now = self.poll()
            text = to_json(change(head.settings))
            if (new := json.loads(text)) == (old := json.loads(head.settings)):
                return
            before, after = (self.readable(Settings(**each)) for each in (old, new))
            changed = [k for k in after if after[k] != before[k] and k not in defaults]
            entries = [*notes, *(("setting", f"Set {k} to {after[k]}.") for k in changed)]
            if self.journal.replace("settings", text, head.settings, [(now, *e) for e in entries]):
                return

    def saved(self, whole: bool) -> tuple[Row, SavedAgent, list[dict[str, Any]]]:
        """The bandit's row, its snapshot or just the header, and the changes of the arms since."""
        while True:
            head = self.journal.head()
            edits = self.journal.edits(head.saved, head.version) if head.edited > head.saved else []
            if saved := self.snapshots.load(head.snapshot, head.size * whole):
                return head, saved, edits

    def arms(self) -> tuple[Row, dict[Any, tuple[Any, bool]]]:
        """The bandit's row; and for each token, its JSON data and whether it is being served."""
        head, (header, _), edits = self.saved(whole=False)
        if "order" not in header:  # an older release listed all the arms only in the agent's file
            head, (header, content), edits = self.saved(whole=True)
            header = {"order": saved_tokens(content)} | header
        states = [(plain, True) for plain in header["order"]]
        states += [(plain, False) for plain in header["retired"]]
        states += [(edit.get("add", edit.get("retire")), "add" in edit) for edit in edits]
        return head, {self.reader.value(plain): (plain, served) for plain, served in states}

    def known_as(self, token: Any) -> Any:
        """A token as `arms` gives it."""
        return self.reader.value(plain_tokens([token])[0])


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
