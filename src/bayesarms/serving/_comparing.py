"""Judge a live bandit's arms: from its log, or quickly from its sums."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bayesarms.experiments import Comparison, compare
from bayesarms.inputs import as_array, as_frame
from bayesarms.serving._bandit import Bandit
from bayesarms.serving._log import Log
from bayesarms.serving.db import read_sums
from bayesarms.serving.replica import Settings

RUN = 200
"""The split moves with every sync, but hardly within so many consecutive decisions."""

DAY = 86_400.0


def compare_log(log: Log, settings: Settings, names: dict[str, Any], **options: Any) -> Comparison:
    """`names` has the arguments that name metrics and columns of X."""
    if settings.has_reward_functions and names["metric"] is None:
        raise ValueError(
            "The log holds outcomes, which these arms' reward functions value differently. Log "
            "what each was worth with add_reward(..., metric=), and compare that metric"
        )
    if not log.id:
        raise ValueError("There is nothing to compare yet: no decision's window has closed")
    metrics = {"reward": log.reward, **log.metrics}

    def metric(name: Any) -> Any:
        if isinstance(name, tuple):
            return tuple(map(metric, name))
        if not isinstance(name, str) or name not in metrics:
            raise ValueError(f"No metric {name!r:.80} has been logged. There are {list(metrics)}")
        return metrics[name]

    guardrails = names["guardrails"] or ()
    if not isinstance(guardrails, Mapping):
        guardrails = {"/".join(g) if isinstance(g, tuple) else g: g for g in _listed(guardrails)}
    if names["per"] is not None:
        options["per"] = metric(names["per"])
    if names["segment"] is not None:
        options["segment"] = _column(log.X, names["segment"])
    if names["covariate"] is not None:
        options["covariate"] = np.column_stack(
            [_column(log.X, c) for c in _listed(names["covariate"])]
        )
    length = settings.period or DAY
    starts = (log.time // length * length).astype("datetime64[s]")
    # A contextual agent's probabilities allow for any split, so its log need not be cut into runs.
    runs = (np.arange(len(starts)) - starts.searchsorted(starts)) // RUN * (log.X is None)
    return compare(
        arm=log.arm,
        reward=metric(names["metric"] or "reward"),
        period=starts,
        stratum=(runs << 32) + log.stratum,
        probability=log.probability if names["probability"] or log.X is not None else None,
        guardrails={label: metric(name) for label, name in guardrails.items()},
        **options,
    )


def read_totals(bandit: Bandit, since: float, hours: int) -> dict[str, Any]:
    """The stored sums, as the arguments of `compare`."""
    rows = bandit.database.run(lambda db: read_sums(db, bandit.name, since, hours))
    tokens = {text: bandit.reader.value(json.loads(text)) for text in {row.arm for row in rows}}
    numbers = [(r.start, r.stratum, r.band, r.trials, r.total, r.squares, r.inverse) for r in rows]
    start, stratum, band, trials, total, squares, inverse = np.array(numbers).reshape(-1, 7).T
    return {
        "arm": [tokens[row.arm] for row in rows],
        "period": start.astype("datetime64[s]"),
        "stratum": stratum.astype(np.int64),
        "trials": trials,
        "reward": total,
        "squares": None
        if np.array_equal(total, squares) and (total % 1 == 0).all()
        else squares.clip(total**2 / trials),
        "probability": (trials / inverse).clip(max=1) if band.any() else None,
    }


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _column(X: Any, name: Any) -> Any:
    """A frame's column by its name, or an array's by its position."""
    if X is None:
        raise ValueError(f"This agent takes no context, so it has no column {name!r}")
    frame = as_frame(X)
    names = list(range(as_array(X).shape[1]) if frame is None else frame.columns)
    if name not in names:
        raise ValueError(f"X has no column {name!r}. It has {names[:20]}")
    return as_array(X)[:, name] if frame is None else as_array(frame.get_column(name).to_native())
