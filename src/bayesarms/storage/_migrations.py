"""Read what older releases saved in other forms."""

import numpy as np

from bayesarms.core import digest
from bayesarms.core.types import Floats
from bayesarms.models import Model
from bayesarms.posteriors import exposure


def read_1_1_periods(
    arrays: dict[str, Floats], shared: dict[str, Floats], model: Model | None, positions: list[int]
) -> dict[str, Floats] | None:
    """Release 1.1 kept plain evidence and counts by period, and adjusted the one by the other.

    This adjusts the evidence in `arrays` as it did, and hands the counts to the model's timeline.
    Returns what is left of the arms' shared state.
    """
    table = arrays.pop("by_period")  # of shape (arms, periods, rate and any amount, 2)
    bounded, traffic, parts = "outcomes" in arrays, table[:, :, 0, 1].sum(axis=0), []
    for part, counts in enumerate(np.moveaxis(table, 2, 0)):
        events, trials = counts.sum(axis=(0, 1))
        units = np.array([events / trials if part and events and trials else 1, 1])
        counts = np.maximum.accumulate(counts, axis=-1) if bounded and not part else counts
        fit = exposure.fit(counts / units, bounded and not part)
        parts.append(exposure.adjusted(fit, fit.counts[..., 1].sum(axis=0)) * units)

    (events, trials), total = table[:, :, 0].transpose(2, 0, 1), table[:, :, -1, 0]
    squares = total if bounded else total + total**2 / np.maximum(trials, 1e-300)
    rates = [part[:, 0] / np.maximum(part[:, 1], 1e-300) for part in parts]
    if amounts := "amounts" in arrays:
        (seen, seen_squares), sales = arrays["amounts"].T, arrays["outcomes"][:, 0]
        squares = total * (seen_squares / np.maximum(seen, 1e-300))[:, None]
        spread = np.maximum(seen_squares / np.maximum(seen**2, 1e-300) * sales, 1)
        arrays["amounts"] = (parts[0][:, 0] * [rates[1], spread * rates[1] ** 2]).T
    arrays["total"] = arrays["count"] * np.prod(rates, axis=0)
    arrays["outcomes" if bounded else "events_exposure"] = (
        np.diff(parts[0], prepend=0) if bounded else parts[0]
    )

    if model is not None and traffic.any():
        sums = np.stack([trials, np.minimum(events, trials), squares, total], axis=2)
        tokens = [model.candidates.tokens[position] for position in positions]
        labels, used = shared["periods"], traffic > 0
        labels = np.where(labels == digest(b"no period"), model.timeline.now, labels)
        model.timeline.start_from(tokens, arrays["count"], sums[:, used], labels[used])
    return {} if amounts else None
