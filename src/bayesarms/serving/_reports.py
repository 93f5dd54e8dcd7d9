"""The calls of `DurableAgent` that say how a bandit stands."""

import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np

from bayesarms.agents import Summary, batch_digests
from bayesarms.core import Arm, checks
from bayesarms.core.types import Table, Token
from bayesarms.experiments import Comparison, compare
from bayesarms.inputs import as_array, as_frame, count_rows, is_missing
from bayesarms.serving._arguments import read_seconds, read_time
from bayesarms.serving._bandit import utc
from bayesarms.serving._connected import Connected
from bayesarms.serving._delays import comparable_until
from bayesarms.serving._log import Log, read_log
from bayesarms.serving._status import Status, read_status
from bayesarms.serving.db import HOUR, OutageError, read_seen_slots, read_sums

Metric = str | tuple[str, str]
"""The name of a metric, or of two for their ratio."""

RUN = 200
"""The split moves with every sync, but hardly within so many consecutive decisions."""


@dataclass(frozen=True)
class Event:
    """An entry in a bandit's history.

    Attributes:
        time: When it happened, in UTC.
        kind: `"created"`, `"arm"`, `"setting"`, `"ship"`, `"exclude"`, or `"change"` for a change
            that the agent found in its outcomes.
        text: What happened, in a sentence.

    Examples:
        >>> from datetime import UTC
        >>> print(Event(datetime(2030, 1, 2, tzinfo=UTC), "arm", "Paused arm 'C'."))
        2030-01-02 00:00:00  Paused arm 'C'.
    """

    time: datetime
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M:%S}  {self.text}"


class Reports(Connected[Token]):
    def status(self) -> Status:
        """How the bandit and this worker are doing. It learns nothing and takes no lock.

        Returns:
            Its problems, its arms, its backlog, and other counts.

        Raises:
            ConnectionError: If the database is away, unless `on_outage` is `"serve"`.
        """
        outages, version = self._outages, self._worker.replica.version if self._loaded else None
        try:
            return read_status(self._bandit, outages.unlogged, not outages.ongoing, version)
        except OutageError as error:
            if not self._serves:
                raise
            return Status(None, None, None, outages.unlogged, False, None, (f"{error}",))

    def history(self) -> list[Event]:
        """What has happened to the bandit.

        Returns:
            Its arms, settings, ships, exclusions and the changes that it found, oldest first.
        """
        rows = self._bandit.journal.history()
        return [Event(utc(row.time), row.kind, row.sentence) for row in rows]

    @property
    def settings(self) -> dict[str, Any]:
        """The stored settings by their names, with the policy as text."""
        stored = self._bandit.settings()
        return self._bandit.readable(stored) | {"has_reward_functions": stored.has_reward_functions}

    @property
    def arms(self) -> tuple[Arm[Token], ...]:
        """The arms being served, in the order that masks use. Their learners are for reading."""
        try:
            replica = self._worker.replica if self._outages.away else self._worker.current()
        except OutageError:
            if not self._serves:
                raise
            replica = self._worker.replica
        return replica.agent.arms

    def summary(self, X: Table | None = None, *, level: float = 0.95) -> Summary[Token]:
        """Who is winning, after a sync.

        Args:
            X: For a contextual agent, one row.
            level: The probability that each interval holds.

        Returns:
            The summary of the arms being served.
        """
        rows = self._rows(X, None)
        self.sync()
        with (engine := self._worker.replica.engine).lock:
            return engine.summarise(rows, level)

    def snapshot(self) -> Any:
        """Copy all that is known after a sync, to save, simulate, or evaluate on later decisions.

        Returns:
            An ordinary agent of the template's class, without the retired arms.
        """
        self.sync()
        replica = self._worker.learning.load(now := self._bandit.now())
        self._worker.update(replica, now)
        # So that `evaluate` knows the log that it has learned from.
        rows = self._bandit.archive.latest_learned(1000)
        slates, _, outcomes = read_seen_slots(rows, self._bandit.reader)
        known = [at for at, own in enumerate(outcomes) if own and own[0] is not None]
        arms, y = ([each[at][0] for at in known] for each in (slates, outcomes))
        replica.engine.add_digests(batch_digests(arms, np.arange(len(arms)), as_array(y)))
        return replica.agent

    def log(self, *, since: datetime | None = None, slot: int | None = 0) -> Log:
        """The decisions that have been learned, after a sync.

        Args:
            since: Leave out those made earlier.
            slot: Of slates, which slot to give, where it was seen. None gives a row for each.

        Returns:
            Their arms, rewards, probabilities and contexts, oldest first.

        Raises:
            TypeError: If `since` is not a datetime.
        """
        start = read_time("since", since, 0)
        slot = None if slot is None else checks.integer("slot", slot, least=0)
        self._sync_if_possible()
        return read_log(self._bandit, start, slot)

    def totals(
        self, *, since: datetime | None = None, every: timedelta = timedelta(hours=1)
    ) -> dict[str, Any]:
        """The first slot's learned outcomes by arm and time. It reads no decision, so it is quick.

        Pruned decisions count. Excluded ones do not, nor do those among `candidates`.

        Args:
            since: Start from the hour that holds this time.
            every: The length of a row's period, in whole hours.

        Returns:
            The columns arm, period, stratum, trials, reward, squares and probability, which unpack
            into `bayesarms.experiments.compare`. An arm may have several rows in a period.
        """
        hours, rest = divmod(read_seconds("every", every), HOUR)
        if rest:
            raise ValueError(f"every must be a whole number of hours, got {every}")
        rows = read_sums(self._bandit.journal, read_time("since", since, 0), int(hours))
        texts, numbers = [row.arm for row in rows], np.array([row[1:] for row in rows])
        tokens = {text: self._bandit.reader.value(json.loads(text)) for text in set(texts)}
        start, stratum, band, trials, total, squares, inverse = numbers.reshape(-1, 7).T
        binary = np.array_equal(total, squares) and (total % 1 == 0).all()
        return {
            "arm": [tokens[text] for text in texts],
            "period": start.astype("datetime64[s]"),
            "stratum": stratum.astype(np.int64),
            "trials": trials,
            "reward": total,
            "squares": None if binary else squares.clip(total**2 / trials),
            "probability": (trials / inverse).clip(max=1) if band.any() else None,
        }

    def compare(
        self,
        *,
        control: Token,
        since: datetime | None = None,
        metric: str | None = None,
        per: str | None = None,
        guardrails: Iterable[Metric] | Mapping[str, Metric] | None = None,
        segment: Hashable | None = None,
        covariate: Hashable | list[Hashable] | None = None,
        probability: bool = False,
        goal: Literal["higher", "lower"] = "higher",
        cap: float | None = None,
        peek: bool = True,
        level: float = 0.95,
    ) -> Comparison:
        """Each arm's lift over a control, and a verdict, as from `bayesarms.experiments.compare`.

        It reads the log, and of a slate the first slot. Arms are compared only among decisions
        that were close in time and could get the same arms, so the split may move at any time.
        If some arms' rewards are slower than others', it leaves out the youngest decisions.

        Args:
            control: The token of the arm to beat.
            since: Leave out the decisions made earlier.
            metric: The name of the metric to judge, if not the reward.
            per: The name of a metric to divide it by.
            guardrails: The names of metrics that a winner must not raise. A pair is a ratio.
            segment: A column of X, each of whose values gets its own verdict.
            covariate: Columns of X that predict the outcome, to narrow the intervals.
            probability: Weight by the logged probabilities, which also gives `served`. That is
                always done for a contextual agent.
            goal: Whether a "higher" or a "lower" outcome is better.
            cap: An outcome above this counts as this.
            peek: False if this is the only look, at an end fixed in advance.
            level: The probability that all of a metric's intervals hold.

        Returns:
            The comparison of all the arms in the log, including paused ones.

        Raises:
            ValueError: If the control has no learned decisions, a name is unknown, or the arms
                have reward functions and no `metric` is named.
        """
        start, settings = read_time("since", since, 0), self._bandit.settings()
        if settings.has_reward_functions and metric is None:
            raise ValueError(
                "The log holds outcomes, which these arms' reward functions value differently. Log "
                "what each was worth with add_reward(..., metric=), and compare that metric"
            )
        self._sync_if_possible()
        until = comparable_until(self._bandit, self._bandit.now())
        other_metrics = bool(metric or per or guardrails)  # which count with no reward too
        if not (log := read_log(self._bandit, start, 0, until, silent=other_metrics)).id:
            why = "some arms' rewards are slower than others', and are still coming"
            why = why if until else "no decision's window has closed, or all are pruned or excluded"
            raise ValueError(f"There is nothing to compare yet: {why}")
        if not isinstance(guardrails, Mapping):
            names = _listed(guardrails or ())
            guardrails = {"/".join(g) if isinstance(g, tuple) else g: g for g in names}
        covariates = [] if covariate is None else [_column(log.X, c) for c in _listed(covariate)]
        segments = None
        if segment is not None:
            segments = ["(missing)" if is_missing(v) else v for v in _column(log.X, segment)]
        length = settings.period or 24 * HOUR
        starts = (log.time // length * length).astype("datetime64[s]")
        # A contextual agent's probabilities allow for any split, so its log needs no runs.
        runs = (np.arange(len(starts)) - starts.searchsorted(starts)) // RUN * (log.X is None)
        judged = metric or "reward"
        reward, denominator = _metric(log, judged if per is None else (judged, per))
        costs = {label: _metric(log, name) for label, name in guardrails.items()}
        return compare(
            arm=log.arm,
            reward=reward,
            control=control,
            period=starts,
            goal=goal,
            per=denominator,
            covariate=np.column_stack(covariates) if covariates else None,
            cap=cap,
            probability=log.probability if probability or log.X is not None else None,
            segment=segments,
            stratum=(runs << 32) + log.stratum,
            guardrails=costs,
            peek=peek,
            level=level,
        )


def _metric(log: Log, name: Any) -> tuple[Any, Any]:
    """A metric's column and any denominator, from its name or a pair of names."""
    if isinstance(name, tuple):
        top, bottom = (_metric(log, each)[0] for each in name)
        return top, bottom
    metrics = {"reward": log.reward, **log.metrics}
    if not isinstance(name, str) or name not in metrics:
        raise ValueError(f"No metric {name!r:.80} has been logged. There are {list(metrics)}")
    if (column := metrics[name]).dtype != object:
        return column, None
    came = np.array([y is not None for y in column])  # the mean is of the rewards that came
    return np.where(came, column, 0.0), came


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _column(X: Any, name: Any) -> Any:
    """A column by its name or, if they have none, by its position."""
    if X is None:
        raise ValueError(f"This agent takes no context, so it has no column {name!r}")
    columns: dict[Any, Any]
    if (frame := as_frame(X)) is not None:
        columns = {label: frame.get_column(label).to_native() for label in frame.columns}
    elif isinstance(X, list) and isinstance(X[0], dict):
        labels = dict.fromkeys(label for row in X for label in row)
        columns = {label: [row.get(label) for row in X] for label in labels}
    elif isinstance(X, np.ndarray) and X.dtype.names:
        columns = {label: X[label] for label in X.dtype.names}
    else:
        columns = dict(enumerate(as_array(X).reshape(count_rows(X), -1).T))
    if name not in columns:
        raise ValueError(f"X has no column {name!r}. It has {list(columns)[:20]}")
    return as_array(columns[name])
