"""Timing, tables and agents that several benchmarks use."""

import gc
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bayesarms import Agent, Arm, BetaBernoulli

IMAGES = Path(__file__).parent.parent / "docs" / "img"


def agent_of(arms: int, policy: Any, learner: Callable[[], Any] = BetaBernoulli) -> Agent[int]:
    return Agent([Arm(i, learner=learner()) for i in range(arms)], policy, random_seed=0)


def interleave(
    works: Sequence[Callable[[], Any]],
    repeats: int = 15,
    seconds: float = 0.1,
    clock: Callable[[], float] = time.perf_counter,
) -> Any:
    """Seconds a call, of shape (works, repeats). The works take turns, so drift hits them alike."""
    calls = []
    for work in works:
        work()
        start, count = clock(), 0
        while clock() - start < seconds:
            work()
            count += 1
        calls.append(count)
    times = np.empty((len(works), repeats))
    for repeat in range(repeats):
        for i, (work, count) in enumerate(zip(works, calls, strict=True)):
            gc.collect()
            start = clock()
            for _ in range(count):
                work()
            times[i, repeat] = (clock() - start) / count
    return times


def figure(value: float) -> str:
    """About three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def mean_error(values: Any) -> str:
    """A mean and its standard error, to the same decimal place."""
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    places = max(0, 2 - int(np.floor(np.log10(abs(mean))))) if mean else 1
    return f"{mean:,.{places}f} ± {error:,.{places}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratio_error(ours: Any, base: Any) -> str:
    """A ratio of means over paired runs, with its standard error by the delta method."""
    value = ours.mean() / base.mean()
    return mean_error(value + (ours - value * base) / base.mean())
