"""An experiment's findings as text, and as a page for people who do not read code."""

from functools import cache
from textwrap import fill
from typing import NamedTuple

import jinja2
import numpy as np

from bayesarms.core import display
from bayesarms.experiments import _charts
from bayesarms.experiments._findings import Findings, Metric, percent

MOST_LISTED = 50


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Report(NamedTuple):
    """What the printed verdict and the page show."""

    verdict: str
    won: bool
    scope: str
    arms: Table
    differences: Table | None  # None if `arms` has them in place of lifts
    guardrails: dict[str, Table]
    segments: Table | None
    reasons: list[str]
    notes: list[str]
    charts: dict[str, str]


@cache
def templates(*packages: str) -> jinja2.Environment:
    """Jinja2 templates from these packages' `templates` folders, and from this one's.

    Values are escaped. Pages extend "base.html", which has the blocks title, head and body.
    "verdict.html" has the macros `verdict(comparison.report())`, `table(header, rows)` and
    `bullets(lines)`.
    """
    loaders = [jinja2.PackageLoader(name) for name in (*packages, "bayesarms.experiments")]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def report(findings: Findings, charts: bool) -> Report:
    scope = f"{findings.traffic.sum():,.0f} visitors to {len(findings.tokens):,} arms"
    if findings.periods is not None:
        scope += f", up to period {_charts.period_name(findings.periods[-1])}"
    listed, reward = findings.leaders(MOST_LISTED), findings.reward
    kind = "difference" if reward.absolute else "lift"
    header = ["arm", "visitors", "mean", kind, "interval", "status"]
    rows = [_row(findings, arm) for arm in listed]
    if hidden := len(findings.tokens) - len(rows):
        rows.append([f"({hidden:,} more)", *[""] * 5])
    gaps = [[str(findings.tokens[arm]), *reward.gap(arm)] for arm in listed[1:]]
    return Report(
        findings.verdict(),
        findings.winner is not None,
        scope,
        Table(header, rows),
        None if reward.absolute else Table(["arm", "difference", "interval"], gaps),
        {name: _cost_table(findings, cost) for name, cost in findings.guardrails.items()},
        _segment_table(findings) if findings.segments else None,
        findings.reasons(),
        findings.notes(),
        dict(_charts.images(findings)) if charts else {},
    )


def text(report: Report) -> str:
    parts = [fill(report.verdict, 100), display.as_text(*report.arms)]
    titled = {"In the outcome's unit": report.differences}
    titled |= {f"Guardrail {name!r}": table for name, table in report.guardrails.items()}
    titled["The best arm in each segment"] = report.segments
    parts += [f"{title}\n{display.as_text(*table)}" for title, table in titled.items() if table]
    remarks = report.reasons + report.notes
    parts.append("\n".join(fill(f"- {line}", 100, subsequent_indent="  ") for line in remarks))
    return "\n\n".join(parts)


def _row(findings: Findings, arm: int) -> list[str]:
    name, visitors = str(findings.tokens[arm]), f"{findings.traffic[arm].sum():,.0f}"
    return [name, visitors, *_figures(findings.reward, arm), findings.status(arm)]


def _cost_table(findings: Findings, cost: Metric) -> Table:
    harm = ["", *np.where(cost.difference.lower[1:] > 0, "shown", "not shown").tolist()]
    arms = findings.leaders(MOST_LISTED)
    rows = [[str(findings.tokens[arm]), *_figures(cost, arm), harm[arm]] for arm in arms]
    return Table(["arm", "mean", "change", "interval", "harm"], rows)


def _segment_table(findings: Findings) -> Table:
    """The largest segments, each with its winner or else its best arm."""
    largest = sorted(findings.segments.items(), key=lambda item: -item[1].traffic.sum())
    rows = [[str(name), *_row(own, own.winner or own.ranking[0])] for name, own in largest]
    if (hidden := len(rows) - MOST_LISTED) > 0:
        rows[MOST_LISTED:] = [[f"({hidden:,} more)", *[""] * 6]]
    return Table(["segment", "arm", "visitors", "mean", "change", "interval", "status"], rows)


def _figures(metric: Metric, arm: int) -> list[str]:
    as_text = percent if metric.binary else display.number_as_text
    mean = "unknown" if np.isnan(metric.mean[arm]) else as_text(metric.mean[arm])
    return [mean, *metric.effect(arm)] if arm else [mean, "", ""]
