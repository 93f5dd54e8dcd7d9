"""Charts of an experiment's findings. matplotlib is imported on first use."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesarms.core import display, require
from bayesarms.core.types import Floats
from bayesarms.experiments._findings import Findings, change

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, HEIGHT = 4.4, 3.5
_COLOURS = ["0.6", "C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9"]  # the control is grey


def overview(findings: Findings) -> "Figure":
    """All the charts, side by side."""
    charts = _charts(findings)
    figure = display.figure((WIDTH * len(charts), HEIGHT))
    panels = figure.subplots(1, len(charts), squeeze=False)[0]
    for axes, title in zip(panels, charts, strict=True):
        _draw(axes, title, findings)
    return figure


def images(findings: Findings) -> Iterator[tuple[str, str]]:
    """Each chart's title and its image as a data URI. Separate images can stack on a phone."""
    for title in _charts(findings):
        figure = require("matplotlib.figure", "plot").Figure((WIDTH, HEIGHT), layout="constrained")
        _draw(figure.subplots(), title, findings)
        file = io.BytesIO()
        # Keep text as text in the SVG: the browser has glyphs that matplotlib's font lacks.
        settings = {"svg.fonttype": "none", "svg.hashsalt": title}
        with require("matplotlib", "plot").rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(file, format="svg", metadata={"Date": None})
        yield title, f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def period_name(period: Any) -> str:
    return str(period).removesuffix("+00:00").removesuffix(" 00:00:00").split("T00:00:00")[0]


def _charts(findings: Findings) -> dict[str, Callable[["Axes", Findings, list[int]], None]]:
    if findings.reward.absolute:
        return {"Difference, with its interval": _intervals}
    over_time = {"Lift as the test went on": _history, "Split of the traffic": _traffic}
    looks = findings.traffic.shape[1]
    return {"Lift, with its interval": _intervals, **(over_time if looks > 1 else {})}


def _draw(axes: "Axes", title: str, findings: Findings) -> None:
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    _charts(findings)[title](axes, findings, findings.leaders(len(_COLOURS)))


def _intervals(axes: "Axes", findings: Findings, arms: list[int]) -> None:
    metric = findings.reward
    effects = metric.difference if metric.absolute else metric.latest
    lift, lower, upper = (part[arms[1:]] for part in effects)
    left, right = _limits(np.concatenate([lift, lower, upper]))
    rows, colours = range(len(lift)), _COLOURS[1 : len(arms)]
    axes.axvline(0, color=_COLOURS[0])
    for row, colour in zip(rows, colours, strict=True):
        ends = np.clip([lower[row], upper[row]], left, right)
        axes.plot(ends, [row, row], color=colour, lw=7, alpha=0.4, solid_capstyle="butt")
        axes.plot(lift[row], row, "o", color=colour)
        if np.isnan(lift[row]):
            axes.text(0, row, " not comparable", va="center")
    axes.set_yticks(rows, [_short(findings.tokens[arm]) for arm in arms[1:]], parse_math=False)
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)
    if not metric.absolute:
        axes.xaxis.set_major_formatter(_tick)


def _history(axes: "Axes", findings: Findings, arms: list[int]) -> None:
    lift, lower, upper = (part[arms] for part in findings.reward.history)
    looks = np.arange(lift.shape[1])
    # The first intervals are so wide that they would flatten the rest.
    later = len(looks) // 2
    bottom, top = _limits(np.array([lift, lower, upper])[:, :, later:])
    for row, arm in enumerate(arms):
        axes.plot(looks, lift[row], color=_COLOURS[row])
        if arm and (len(arms) <= 3 or arm == (findings.winner or findings.ranking[0])):
            band = np.clip([lower[row], upper[row]], bottom, top)
            axes.fill_between(looks, *band, color=_COLOURS[row], alpha=0.15, lw=0)
    axes.set_ylim(bottom, top)
    axes.yaxis.set_major_formatter(_tick)
    _label_time(axes, findings, arms, list(axes.lines))


def _traffic(axes: "Axes", findings: Findings, arms: list[int]) -> None:
    split = findings.traffic[arms] / findings.traffic.sum(axis=0)
    layers = axes.stackplot(range(split.shape[1]), split, colors=_COLOURS, alpha=0.8)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0", "25%", "50%", "75%", "all"])
    axes.set_ylim(0, 1)
    _label_time(axes, findings, arms, list(layers))


def _label_time(axes: "Axes", findings: Findings, arms: list[int], handles: list[Any]) -> None:
    periods = findings.periods or []
    ticks = np.unique(np.linspace(0, len(periods) - 1, 3).astype(int))
    axes.set_xticks(ticks, [_short(period_name(periods[i])) for i in ticks], parse_math=False)
    axes.set_xlim(0, len(periods) - 1)
    names = [_short(findings.tokens[arm]) for arm in arms]
    columns = 2 if max(map(len, names)) > 6 else 5
    place: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.12), "ncols": columns}
    display.legend(axes, handles, names, frameon=False, handlelength=1, **place)


def _limits(values: Floats) -> tuple[float, float]:
    """A range that holds 0 and the finite values."""
    values = np.append(values[np.isfinite(values)], 0)
    margin = 0.08 * np.ptp(values) or 0.1
    return values.min() - margin, values.max() + margin


def _tick(lift: float, _: float) -> str:
    return change(round(lift, 12)).replace(".0%", "%") if abs(lift) > 1e-12 else "0"


def _short(label: Any) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return name if len(name) <= 19 else f"{name[:12]}…{name[-6:]}"
