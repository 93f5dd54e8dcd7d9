"""Compare an experiment's arms with its control: rows to sums, and sums to findings."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from bayesarms.core import checks, group_rows
from bayesarms.core.types import Floats, Ints, Numbers, Periods, Table, Tokens
from bayesarms.experiments._comparison import Comparison
from bayesarms.experiments._findings import Findings, Metric, Setting
from bayesarms.experiments._lifts import LEAST_PERIODS, Lifts, Rule, contrasts, scatter_of_periods
from bayesarms.experiments._probabilities import efficiency, served, weigh
from bayesarms.experiments._strata import stratify
from bayesarms.experiments._sums import (
    Grid,
    Pairs,
    add_up,
    adjust,
    beside_control,
    cell_sums,
    pair_sums,
)
from bayesarms.experiments._visitors import Outcomes, Reader, Visitors
from bayesarms.inputs import as_column, is_column, labels, read_tokens

MOST_SEGMENTS = 1000
_PARTS = ("", "'s denominator", "'s squares")


def compare(
    *,
    arm: Tokens[Hashable],
    reward: Numbers,
    control: Hashable,
    period: Periods | None = None,
    goal: Literal["higher", "lower"] = "higher",
    unit: Tokens[Hashable] | None = None,
    per: Numbers | None = None,
    covariate: Numbers | Table | None = None,
    cap: float | None = None,
    probability: Numbers | Mapping[Any, float] | None = None,
    segment: Periods | None = None,
    stratum: Periods | None = None,
    trials: Numbers | None = None,
    squares: Numbers | Mapping[str, Numbers] | None = None,
    guardrails: Mapping[str, Numbers | tuple[Numbers, Numbers]] | None = None,
    peek: bool = True,
    level: float = 0.95,
) -> Comparison:
    """Estimate each arm's lift over a control, and name a winner if there is one.

    The intervals hold for all arms at once, however often you look, however the rates drift and
    however the traffic moves. Arms must be assigned at random. If the chances depend on the
    visitor, pass `probability`.

    Args:
        arm: The token of each row's arm, of shape (rows,).
        reward: Each row's outcome, such as a click or an amount. Visitors who did nothing need a
            row of 0. With `trials`, the number of successes, or the total.
        control: The token of the arm to beat.
        period: When each row's visitors were assigned: dates, timestamps, strings or numbers, in
            any order. Arms are compared only within a period. Without it, rows whose arms are
            interleaved are taken to be in time order.
        goal: Whether a "higher" or a "lower" reward is better.
        unit: Each row's visitor. A visitor's rows are summed, and count once, in the arm, period
            and segment of the earliest.
        per: A denominator. The metric is then the sum of `reward` over the sum of this.
        covariate: A column or table of numbers that were known before the visit, which may have
            gaps. The better they predict the outcomes, the narrower the intervals.
        cap: A visitor's reward above this counts as this.
        probability: The probability with which each row's arm was drawn, or a dict of the intended
            split. It makes the verdict valid for any policy, and is checked against the counts.
        segment: A label for each row, such as a country. Each label also gets its own verdict.
        stratum: A label for each row, if the split differs within a period, as by country.
            Arms are compared only where both labels agree.
        trials: How many visitors each row sums up. Rows of no trials are ignored. With `period`,
            a winner needs four periods, unless this is the only look.
        squares: With `trials`, for amounts: each row's sum of its visitors' squared outcomes. For
            guardrails too, a dict by their names, with the reward's under "reward".
        guardrails: Costs by name, each a column like `reward`, or a pair of them for a ratio. An
            arm that is shown to raise one cannot win.
        peek: False if this is the only look, at an end fixed in advance. It narrows the intervals.
        level: The probability that all of a metric's intervals hold.

    Returns:
        The lifts, their intervals and the verdict. A lift that cannot be estimated is NaN, and
        `reasons` says why.

    Raises:
        ValueError: If the control has no rows or is the only arm, a value is missing, the
            columns differ in length, or there are over 1,000 segments or over 5 million arms
            times periods.

    >>> result = compare(arm=["A", "B"], reward=[600, 780], trials=[20_000, 20_000], control="A")
    >>> result.winner, result.lift.round(2).tolist()
    ('B', [0.0, 0.3])
    """
    level, cap = checks.level("level", level), checks.optional(checks.number)("cap", cap)
    if goal not in ("higher", "lower"):
        raise ValueError(f'goal must be "higher" or "lower", got {goal!r}')
    if peek not in (True, False):
        raise ValueError(f"peek must be True or False, got {peek!r}")
    if trials is None and squares is not None:
        raise ValueError("squares is for rows of sums, so it needs trials")
    summed = trials is not None and unit is None
    if summed and (cap is not None or covariate is not None):
        name = "covariate" if cap is None else "cap"
        raise ValueError(f"{name} needs a row for each visitor, but with trials the rows are sums")
    metrics = _metrics(reward, per, squares, guardrails)
    columns = {f"{k}{part}": v[i] for k, v in metrics.items() for i, part in enumerate(_PARTS)}
    columns |= {"period": period, "unit": unit, "segment": segment, "stratum": stratum}
    labels.check_aligned(arm=arm, trials=trials, probability=probability, **columns)
    labels.check_aligned(reward=reward, covariate=covariate, arms=arm)

    reader = Reader(len(as_column("reward", reward)), trials)
    tokens, arms = reader.arms(arm, control)
    periods, times = reader.labels("period", period)
    crossed = 0 if unit is None else reader.merge_units(unit, arms, times)
    arms, times = arms[reader.first], times[reader.first]
    outcomes, *costs = (reader.outcomes(name, *parts, cap) for name, parts in metrics.items())
    visitors = Visitors(
        arms,
        reader.numbers("trials", trials) if summed else np.broadcast_to(1.0, len(arms)),
        outcomes,
        dict(zip(guardrails or {}, costs, strict=True)),
        reader.probability(probability, tokens, arms),
        reader.covariates(covariate),
    )
    groups = reader.labels("stratum", stratum)[1]
    names, segments = reader.labels("segment", segment)
    if len(names) > MOST_SEGMENTS:
        raise ValueError(f"segment has {len(names):,} labels, over the limit of {MOST_SEGMENTS:,}")
    rule = Rule(1 - level, bool(peek), 1 if goal == "higher" else -1)
    adjusted = covariate is not None or probability is not None
    setting = Setting(tokens, rule, level, cap, adjusted)
    periods = None if period is None else periods
    findings = _findings(setting._replace(crossed=crossed), visitors, periods, times, groups)
    if segment is not None:
        setting = setting._replace(rule=rule._replace(risk=rule.risk / len(names)), segment=True)
        names = read_tokens("segment", names)
        for name, (_, rows) in zip(names, group_rows(segments), strict=False):
            own = _findings(setting, visitors.take(rows), periods, times[rows], groups[rows])
            mismatch = own.mismatch if findings.sound else findings.mismatch
            findings.segments[name] = replace(own, mismatch=mismatch)
    return Comparison(findings)


def _metrics(
    reward: Any, per: Any, squares: Any, guardrails: Any
) -> dict[str, tuple[Any, Any, Any]]:
    """Each metric's column, denominator and squares, under the name that errors give it."""
    if not isinstance(guardrails, Mapping | None):
        raise TypeError("guardrails must be a dict from each cost's name to its column")
    squares = squares if isinstance(squares, Mapping) else {"reward": squares}
    if unknown := set(squares) - {"reward", *(guardrails or {})}:
        raise ValueError(f'squares has {unknown.pop()!r}, which is not "reward" or a guardrail')
    metrics = {"reward": (reward, per, squares.get("reward"))}
    for name, cost in (guardrails or {}).items():
        paired = isinstance(cost, tuple | list) and len(cost) == 2 and is_column(cost[0])
        top, bottom = cost if paired else (cost, None)
        metrics[f"guardrails[{name!r}]"] = top, bottom, squares.get(name)
    return metrics


def _findings(
    setting: Setting, visitors: Visitors, periods: Any, times: Ints, groups: Ints
) -> Findings:
    arms = len(setting.tokens)
    strata, looks, ends = stratify(visitors, arms, periods, times, groups)
    count = int(strata.max()) + 1
    grid = Grid(visitors.arms * count + strata, (arms, count))
    weights, mismatch = weigh(visitors.probability, visitors.trials, grid)

    # Totals by period are a series, and whoever will look again can wait for it to show scatter.
    series = ends is not None and setting.rule.peek and visitors.reward.squares is not None

    def largest_so_far(values: Floats) -> Floats:
        return np.maximum.accumulate(np.maximum.reduceat(values, looks, axis=-1), axis=-1)

    # Any arm could have the largest outcome seen, but only on a row as heavy as its own.
    heaviest = 1.0 if weights is None else beside_control(largest_so_far(grid.max(weights[0])))

    def measure(outcomes: Outcomes, rule: Rule) -> Metric:
        totals = [add_up(visitors.arms, outcomes.trials * v, arms) for v in (*outcomes.values, 1.0)]
        cells = cell_sums(adjust(outcomes, visitors.covariates, strata), grid, weights)
        parts = Pairs(*(np.add.reduceat(part, looks, axis=-1) for part in pair_sums(cells)))
        sums, scatter = Pairs(*(part.cumsum(axis=-1) for part in parts)), scatter_of_periods(parts)
        extreme = largest_so_far(cells.extreme.max(axis=0)) * heaviest
        if not cells.squares[0, 0, 0].any() and cells.mean.min() >= 0:  # a control of zeros
            outcomes = outcomes._replace(signed=False)
        lifts, differences, shown = contrasts(sums, extreme, rule, outcomes.signed, scatter)
        if outcomes.binary:
            differences = Lifts(*np.clip(differences, -1, 1))
        return Metric(  # each array gets an entry for the control, in front
            history=Lifts(*(np.pad(part, ((1, 0), (0, 0))) for part in lifts)),
            difference=Lifts(*(np.append(0, part[:, -1]) for part in differences)),
            shown=np.append(False, shown[:, -1]),
            mean=totals[0] / np.where(totals[1] > 0, totals[1], np.nan),
            size=totals[1],
            shared=np.append(np.inf, sums.visitors[..., -1].min(axis=0)),
            early=np.append(False, series & ((parts.weight > 0).sum(axis=-1) < LEAST_PERIODS)),
            scatter=np.append(1, scatter[:, 0]),
            binary=outcomes.binary,
            signed=bool(outcomes.signed),
        )

    reward = measure(visitors.reward, setting.rule)
    cost_rule = setting.rule._replace(direction=1)
    costs = {name: measure(own, cost_rule) for name, own in visitors.guardrails.items()}
    traffic: Floats = np.add.reduceat(grid.sum(visitors.trials), looks, axis=1)
    if ends is None:
        traffic = traffic.sum(axis=1, keepdims=True)
    periods = None if ends is None else read_tokens("period", ends)
    overall = served(visitors, setting.rule, reward.scatter.max())
    worth = np.ones(arms) if weights is None else efficiency(weights[0], visitors.trials, grid)
    return Findings(setting, periods, traffic, reward, costs, mismatch, worth, overall)
