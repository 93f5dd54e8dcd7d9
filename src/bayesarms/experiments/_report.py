"""An experiment's findings as text, and as a page for people who do not read code."""

from html import escape
from textwrap import fill

from bayesarms.core import display
from bayesarms.experiments import _charts
from bayesarms.experiments._findings import Findings, Metric, change, interval, percent

MOST_LISTED = 50

Table = tuple[list[str], list[list[str]]]

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 60rem; margin: 0 auto; padding: 1.5rem 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem; line-height: 1.3; margin: 0; padding: 1rem; border-radius: .5rem;
  background: #eef1f5 }
h1.won { background: #e0f3e6 }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
ul { padding-left: 1.2rem }
section { display: grid; overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .4rem .6rem; border-bottom: 1px solid #d8dde4; text-align: right;
  overflow-wrap: normal }
th { text-transform: capitalize }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere; min-width: 4em }
figure { display: grid; gap: 1.5rem; margin: 1.5rem 0;
  grid-template-columns: repeat(auto-fit, minmax(18rem, 28rem)) }
img { width: 28rem; max-width: calc(100vw - 2rem) }
@media (max-width: 36rem) {
  h1 { font-size: 1.15rem }
  table, thead, tbody { display: block }
  tr { display: grid; grid-auto-flow: column; grid-auto-columns: 1fr; padding: .4rem 0;
    border-bottom: 1px solid #d8dde4 }
  th, td { grid-row: 2; font-size: .75rem; text-align: left; padding: 0 .3rem 0 0; border: 0 }
  td:first-child { grid-area: 1 / 1 / 2 / 5; font-size: .9rem; font-weight: 600 }
  th:first-child { display: none }
}
"""


def text(findings: Findings) -> str:
    parts = [fill(findings.verdict(), 100), display.as_text(*_reward_table(findings))]
    for name, cost in findings.guardrails.items():
        parts.append(f"Guardrail {name!r}\n{display.as_text(*_cost_table(findings, cost))}")
    remarks = findings.reasons() + findings.notes()
    parts.append("\n".join(fill(f"- {line}", 100, subsequent_indent="  ") for line in remarks))
    return "\n\n".join(parts)


def fragment(findings: Findings) -> str:
    """HTML for a notebook. It is preformatted, so that dollar signs are not typeset as maths."""
    return f"<pre>{escape(text(findings))}</pre>"


def page(findings: Findings) -> str:
    verdict = escape(findings.verdict())
    scope = f"{findings.traffic.sum():,.0f} visitors to {len(findings.tokens):,} arms"
    if findings.periods is not None:
        scope += f", up to {_charts.period_name(findings.periods[-1])}"
    body = [
        f'<h1 class="{"open" if findings.winner is None else "won"}">{verdict}</h1>',
        f"<p>{escape(scope)}.</p>",
    ]
    if reasons := findings.reasons():
        title = "Why there is no winner" if findings.winner is None else "Out of the running"
        body += [f"<h2>{title}</h2>", _bullets(reasons)]
    images = (f'<img alt="{title}" src="{uri}">' for title, uri in _charts.images(findings))
    body += [
        "<h2>Lift over the control</h2>",
        "<p>A lift is how much more an arm earns than the control does in the same periods. "
        "The true lift may lie anywhere in the interval.</p>",
        f"<section>{display.as_html(*_reward_table(findings))}</section>",
        f"<figure>{''.join(images)}</figure>",
    ]
    for name, cost in findings.guardrails.items():
        body += [
            f"<h2>Guardrail: {escape(str(name))}</h2>",
            "<p>Less is better. The interval ends at the largest harm that is not ruled out.</p>",
            f"<section>{display.as_html(*_cost_table(findings, cost))}</section>",
        ]
    body += ["<h2>Before you act</h2>", _bullets(findings.notes())]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{verdict}</title><style>{_STYLE}</style>"
    )
    lines = ["<!doctype html>", f'<html lang="en"><head>{head}</head><body>', *body]
    return "\n".join([*lines, "</body></html>\n"])


def _bullets(lines: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>"


def _reward_table(findings: Findings) -> Table:
    rows = [
        [
            str(findings.tokens[arm]),
            f"{findings.traffic[arm].sum():,.0f}",
            *_figures(findings.reward, arm),
            findings.status(arm),
        ]
        for arm in findings.leaders(MOST_LISTED)
    ]
    if hidden := len(findings.tokens) - len(rows):
        rows.append([f"({hidden:,} more)", *[""] * 5])
    return ["arm", "visitors", "mean", "lift", "interval", "status"], rows


def _cost_table(findings: Findings, cost: Metric) -> Table:
    raised = cost.latest.lower > 0
    rows = [
        [
            str(findings.tokens[arm]),
            *_figures(cost, arm),
            "shown" if raised[arm] else "not shown" if arm else "",
        ]
        for arm in findings.leaders(MOST_LISTED)
    ]
    return ["arm", "mean", "change", "interval", "harm"], rows


def _figures(metric: Metric, arm: int) -> list[str]:
    mean = (percent if metric.binary else display.number_as_text)(metric.mean[arm])
    lift, lower, upper = (part[arm] for part in metric.latest)
    return [mean, change(lift), interval(lower, upper)] if arm else [mean, "", ""]
