"""The figure of a summary."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d

from bayesarms.core import display
from bayesarms.core.types import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_posteriors(labels: Sequence[str], levels: Floats, quantiles: Floats) -> "Figure":
    """A ridge for each arm, scaled to its own peak, from quantiles of shape (arms, levels)."""
    figure = display.figure((8, 1.2 + 0.55 * len(labels)))
    axes = figure.subplots()
    central = np.abs(levels - 0.5) < 0.498
    levels, quantiles = levels[central], quantiles[:, central]
    for row, own in enumerate(quantiles):
        # Quantiles may come from a few hundred draws, so their spacing is smoothed.
        masses, widths = gaussian_filter1d(np.diff([levels, own]), 8)
        density = masses / np.maximum(widths, 1e-300)
        height = np.minimum(density / np.quantile(density, 0.9), 1.1)  # a pole must not flatten it
        axes.fill_between((own[1:] + own[:-1]) / 2, row, row - 0.75 * height, color="C0", alpha=0.5)
    low, median, high = quantiles[:, [0, len(levels) // 2, -1]].T
    axes.plot(median, range(len(labels)), "k|")
    # Keep every median in view, but not the far tails of a vague arm.
    spans = (high - low)[high > low]
    reach = 5 * np.quantile(spans, 0.5, method="lower") if len(spans) else 1
    left, right = np.maximum(low, median - reach).min(), np.minimum(high, median + reach).max()
    pad = 0.03 * (right - left) or 1
    axes.set(xlim=(left - pad, right + pad), ylim=(len(labels) - 0.8, -1))
    axes.set(xlabel="Mean reward", ylabel="Arm (probability of being best)")
    short = [label if len(label) <= 50 else f"{label[:38]}…{label[-10:]}" for label in labels]
    axes.set_yticks(range(len(labels)), short, parse_math=False)
    return figure
