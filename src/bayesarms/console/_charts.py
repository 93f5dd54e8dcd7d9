"""The numbers that charts.html draws as SVG. Positions are percentages of a chart's size."""

from collections import Counter
from typing import Any

import numpy as np

from bayesarms.core import display
from bayesarms.core.types import Floats

MOST_BARS, MOST_COLOURS = 90, 7


def traffic(totals: dict[str, Any], names: dict[Any, str], hours: int) -> dict[str, Any]:
    """Stacked bars of decisions over time: a layer for each of the busiest arms, and the rest."""
    times = totals["period"].astype("datetime64[h]").astype(np.int64)
    shortest = (np.ptp(times) + hours) / MOST_BARS
    length = next((n for n in (1, 3, 6, 24, 7 * 24) if n >= max(shortest, hours)), None)
    length = length or 7 * 24 * int(np.ceil(shortest / (7 * 24)))
    first, bars = times.min() // length, times // length - times.min() // length

    decisions: Counter[Any] = Counter()
    for token, trials in zip(totals["arm"], totals["trials"].tolist(), strict=True):
        decisions[token] += trials
    layers = {token: i for i, (token, _) in enumerate(decisions.most_common(MOST_COLOURS))}
    counts = np.zeros((MOST_COLOURS + 1, bars.max() + 1))
    layer_of_row = [layers.get(token, MOST_COLOURS) for token in totals["arm"]]
    np.add.at(counts, (layer_of_row, bars), totals["trials"])

    labels = [names[token] for token in layers]
    if others := len(decisions) - len(layers):
        labels.append(f"{others:,} other arm{'s' * (others > 1)}")
    tallest = counts.sum(axis=0).max()
    starts = ((first + np.arange(counts.shape[1])) * length).astype("datetime64[h]").tolist()
    return {
        "hours": length,
        "tallest": tallest,
        "starts": [f"{start:%Y-%m-%d %H:%M}"[: 16 if length < 24 else 10] for start in starts],
        "layers": list(zip(labels, counts, 100 * counts.cumsum(axis=0) / tallest, strict=False)),
    }


def intervals(labels: list[str], value: Floats, lower: Floats, upper: Floats) -> list[Any]:
    """Estimates with their intervals, the highest first. An unbounded one runs to the edge."""
    ends = np.array([value, lower, upper])
    finite = ends[np.isfinite(ends)]
    least, most = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    places = (2 + 96 * (ends - least) / (most - least or 1)).clip(0, 100).round(2)
    return [
        (labels[i], display.interval_as_text(*ends[:, i]), np.nan_to_num(places[:, i]))
        for i in np.argsort(-value, kind="stable")
        if np.isfinite(value[i])
    ]
