"""What `compare` returns."""

import os
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bayesarms.experiments import _charts, _report
from bayesarms.experiments._findings import Findings
from bayesarms.experiments._lifts import Lifts
from bayesarms.inputs import token_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison:
    """Each arm's lift over the control, and the verdict. Arrays have an entry for each arm.

    Attributes:
        tokens: The arms, with the control first.
        observations: How many visitors each had.
        mean: Each arm's plain mean reward. Drift distorts these, but not the lifts.
        lift: The arm's mean relative to the control's in the same periods: 0.1 is 10% more. It
            has the difference's sign. It is 0 for the control, and NaN where it is undefined.
        lower: The lower end of the lift's interval.
        upper: Its upper end, which is infinite while the control has few conversions.
        difference: The arm's mean less the control's in the same periods, in the outcome's unit.
        difference_lower: The lower end of the difference's interval.
        difference_upper: Its upper end.
        served: With `probability`, the lift of the traffic as it was served over serving only the
            control, as `value`, `lower` and `upper`. Otherwise None.
        segments: With `segment`, each label's own `Comparison`.
        guardrails: For each cost by name, its own `lift`, `lower` and `upper`. The upper end is
            the largest harm that is not ruled out.
        periods: The periods in order, thinned to at most 120, or None if none were given.
        history: `lift`, `lower` and `upper` as they stood after each of those periods, each of
            shape (arms, periods).
        winner: The token with the best lift among the arms that are shown to beat the
            control and not shown to raise a guardrail, or None. It need not beat the others.
        verdict: The verdict in a sentence.
        reasons: Why there is no winner, and why any arm cannot win.
        level: The intervals' level.

    >>> from bayesarms.experiments import compare
    >>> compare(arm=["A", "B"], reward=[600, 780], trials=20_000, control="A").verdict[:25]
    "'B' beats the control 'A'"
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.tokens = list(findings.tokens)
        self.observations = findings.traffic.sum(axis=1)
        self.mean = findings.reward.mean
        self.lift, self.lower, self.upper = findings.reward.latest
        self.guardrails = {name: cost.latest for name, cost in findings.guardrails.items()}
        self.difference, self.difference_lower, self.difference_upper = findings.reward.difference
        self.served = findings.served
        self.segments = {name: Comparison(own) for name, own in findings.segments.items()}
        self.periods, self.history = findings.periods, findings.reward.history
        if self.periods is None:
            self.history = Lifts(*(part[:, -1:] for part in self.history))
        self.winner = None if findings.winner is None else self.tokens[findings.winner]
        self.verdict = findings.verdict()
        self.reasons = tuple(findings.reasons())
        self.level = findings.setting.level

    def to_frame(self, backend: Literal["pandas", "polars"] = "pandas") -> Any:
        """A frame with a row for each arm.

        Args:
            backend: The library whose frame to return.

        Returns:
            The columns token, observations, mean, lift, lower, upper, status, difference,
            difference_lower and difference_upper, then for a guardrail "refunds" the columns
            refunds_lift, refunds_lower and refunds_upper.
        """
        names = ("observations", "mean", "lift", "lower", "upper")
        columns = {name: getattr(self, name) for name in names}
        columns["status"] = [self._findings.status(arm) for arm in range(len(self.tokens))]
        for name in ("difference", "difference_lower", "difference_upper"):
            columns[name] = getattr(self, name)
        for name, lifts in self.guardrails.items():
            columns |= {f"{name}_{part}": values for part, values in lifts._asdict().items()}
        return token_frame(self.tokens, columns, backend)

    def plot(self) -> "Figure":
        """Draw the lifts, and how they and the traffic moved, for up to nine arms and the control.

        Returns:
            A matplotlib figure.

        Raises:
            ImportError: Without the plot extra.
        """
        return _charts.overview(self._findings)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Write the report as one page, which has no scripts and loads nothing else.

        Args:
            path: The file to write, if any.

        Returns:
            The page.

        Raises:
            ImportError: Without the plot extra.
        """
        page = _report.templates().get_template("report.html").render(report=self.report())
        if path is not None:
            Path(path).write_text(page, "utf-8")
        return page

    def report(self, charts: bool = True) -> "_report.Report":
        """The report's sentences, tables and charts, to lay out in a page of your own.

        Args:
            charts: Whether to draw the charts, which needs the plot extra.

        Returns:
            Plain text that is not yet escaped, and each chart as a data URI.
        """
        return _report.report(self._findings, charts)

    def __repr__(self) -> str:
        return _report.text(self.report(charts=False))

    def _repr_html_(self) -> str:
        # Preformatted, so that a notebook does not typeset dollar signs as maths.
        return f"<pre>{escape(repr(self))}</pre>"
