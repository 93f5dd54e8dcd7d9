"""A stored bandit, and what can be done with it without its agent or any of its user's code."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from bayesarms.core import checks, unknown_arm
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


@dataclass(frozen=True)
class Event:
    """An entry in a bandit's history.

    Attributes:
        time: When it happened, in UTC.
        kind: `"created"`, `"arm"`, `"setting"`, `"ship"`, `"exclude"`, or `"change"` for a change
            that the agent found in its outcomes.
        text: What happened, in a sentence.

    Examples:
        >>> print(Event(datetime(2030, 1, 2, tzinfo=UTC), "arm", "Paused arm 'C'."))
        2030-01-02 00:00:00  Paused arm 'C'.
    """

    time: datetime
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M:%S}  {self.text}"


class Bandit:
    """`labels` are the objects that its stored tokens may name, if its code is at hand."""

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
        values = {
            k: getattr(settings, k) and timedelta(seconds=getattr(settings, k)) for k in DURATIONS
        }
        policy = settings.policy or {}
        arguments = ", ".join(f"{k}={v}" for k, v in policy.get("parameters", {}).items())
        return values | {
            "accepts_late": settings.accepts_late,
            "default_reward": self.reader.value(settings.default_reward),
            "min_probability": self.reader.value(settings.min_probability),
            "budget": settings.read_budget(self.reader),
            "policy": f"{policy['class']}({arguments})" if "class" in policy else policy.get("own"),
        }

    def configure(self, change: Callable[[str], dict[str, Any]], *notes: tuple[str, str]) -> None:
        """Replace the stored settings by what `change` makes of their text, and record that."""
        while True:
            head, now = self.poll()
            if (new := json.loads(to_json(change(head.settings)))) == (
                old := json.loads(head.settings)
            ):
                return
            before, after = (self.readable(Settings(**each)) for each in (old, new))
            changed = [("setting", f"Set {k} to {v}.") for k, v in after.items() if v != before[k]]
            timed = [(now, *note) for note in (*notes, *changed)]
            if self.journal.replace("settings", to_json(new), head.settings, timed):
                return

    def saved(self, whole: bool) -> tuple[Row, SavedAgent, list[dict[str, Any]]]:
        """The bandit's row, its snapshot or just the header, and the changes of the arms since."""
        while True:
            head = self.journal.head()
            edits = self.journal.edits(head.saved, head.version) if head.edited > head.saved else []
            if saved := self.snapshots.load(head.snapshot, head.size * whole):
                return head, saved, edits
            if self.journal.head().snapshot == head.snapshot:
                raise ValueError(f"Rows of the stored bandit {self.name!r} are missing")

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

    def set_served(self, token: Any, served: bool) -> None:
        """Pause an arm, or resume one."""
        while True:
            head, arms = self.arms()
            serving = [each for each, (_, state) in arms.items() if state]
            plain, state = arms.get(self.known_as(token), (None, served))
            if state == served:
                if served:
                    raise ValueError(f"There is already an arm {token!r}")
                raise unknown_arm(token, serving)
            if not served and len(serving) == 1:
                raise ValueError(f"Arm {token!r} is the last one: add another before it is removed")
            if not served and plain in json.loads(head.settings).get("shipped", ()):
                raise ValueError(f"Arm {token!r} is shipped: first ship another, or None")
            note = self.now(), "arm", f"{'Resumed' if served else 'Paused'} arm {token!r}."
            body = to_json({"add" if served else "retire": plain})
            if self.journal.edit(head.version, head.epoch, body, note):
                return

    def ship(self, token: Any) -> None:
        shipped, text = [], "Stopped shipping, so the policy chooses again."
        if token is not None:
            serving = {each: plain for each, (plain, state) in self.arms()[1].items() if state}
            if self.known_as(token) not in serving:
                raise unknown_arm(token, serving)
            shipped, text = [serving[self.known_as(token)]], f"Shipped arm {token!r} to everyone."
        self.configure(lambda old: json.loads(old) | {"shipped": shipped}, ("ship", text))

    def known_as(self, token: Any) -> Any:
        """A token as `arms` gives it."""
        return self.reader.value(plain_tokens([token])[0])

    def exclude(self, since: float, until: float, units: list[str] | None, text: str) -> int:
        head, now = self.poll()
        if units is None:
            reaches_pruned, batches = since <= head.pruned_until, self.archive.between(since, until)
        else:
            rows = [row for unit in units for row in self.decisions.by_unit(unit)]
            rows = [r for r in rows if r.decided_at is None or since <= r.decided_at < until]
            reaches_pruned = any(r.decided_at is None or r.folded is not None for r in rows)
            ids = [row.id for row in rows]
            batches = (ids[start : start + 1000] for start in range(0, len(ids), 1000))
        if reaches_pruned:
            raise ValueError(
                f"Some of the decisions made up to {utc(head.pruned_until):%Y-%m-%d %H:%M:%S} UTC "
                "have been pruned, or were learned before the database was migrated, so they "
                "cannot be excluded. Nothing was changed"
            )
        if count := sum(self.archive.exclude(ids, now) for ids in batches):
            self.journal.note((now, "exclude", f"Excluded {count:,} decisions{text}."))
        return count

    def history(self) -> list[Event]:
        return [Event(utc(row.time), row.kind, row.sentence) for row in self.journal.history()]


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
