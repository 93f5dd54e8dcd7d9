"""`compare` on the logs that analysts have: false winners, coverage, width and speed."""

import subprocess
import sys
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesarms import Agent, Arm, ThompsonSampling, ZeroInflated
from bayesarms.evaluation import evaluate
from bayesarms.experiments import compare, plan
from benchmarks._common import figure, mean_error, table
from benchmarks.experiments import percent

RUNS, DAYS = 400, 14
FEATURES = ["goal", "unit", "per", "covariate", "cap", "probability", "segment", "guardrails"]
FEATURES += ["peek", "squares"]
REFUSED = [{"squares", "covariate"}, {"squares", "cap"}]

Log = dict[str, Any]


def bandit(rng: Any, batch: int = 100, batches: int = 200) -> Log:
    """Thompson sampling among three equal arms whose rates rise together."""
    clicks, views, arms, rewards = np.ones(3), np.full(3, 2.0), [], []
    for rate in np.linspace(0.02, 0.08, batches):
        arms.append(arm := rng.beta(clicks, views - clicks, (batch, 3)).argmax(axis=1))
        rewards.append(reward := rng.random(batch) < rate)
        clicks += np.bincount(arm, reward, 3)
        views += np.bincount(arm, minlength=3)
    return {"arm": np.concatenate(arms), "reward": np.concatenate(rewards)}


def timestamps(rng: Any) -> Log:
    log = bandit(rng)
    seconds = np.sort(rng.integers(DAYS * 86_400, size=len(log["arm"])))
    return log | {"period": seconds.astype("datetime64[s]")}


def loyal(rng: Any, sure: float = 0.9, lift: float = 0.0, rows: int = 30_000) -> Log:
    """Loyal visitors buy five times as often, and mostly get arm 1. Others mostly get arm 0."""
    is_loyal = rng.random(rows) < 0.5
    usual = rng.random(rows) < sure
    arm = (is_loyal == usual).astype(int)
    reward = rng.random(rows) < np.where(is_loyal, 0.1, 0.02) * (1 + lift * arm)
    probability = np.where(usual, sure, 1 - sure)
    day = np.arange(rows) * DAYS // rows
    return {"arm": arm, "reward": reward, "probability": probability, "period": day}


def daily(rng: Any, scatter: float = 0.25, dated: bool = True) -> Log:
    day, arm = np.indices((30, 2)).reshape(2, -1)
    rates = 0.03 * (1 + day / 60) * rng.lognormal(0, scatter, len(day))
    log = {"arm": arm, "reward": rng.binomial(5000, rates), "trials": np.full(len(day), 5000)}
    return log | ({"period": day} if dated else {})


def takings(rng: Any) -> Log:
    """Revenue in whole units, which can pass for a count of successes."""
    log = daily(rng, 0)
    return log | {"reward": np.array([rng.lognormal(2, 1, n).sum().round() for n in log["reward"]])}


def page_views(rng: Any, users: int = 1000) -> Log:
    unit = np.repeat(np.arange(users), rng.geometric(1 / 30, users))
    reward = rng.random(len(unit)) < rng.beta(0.5, 5, users)[unit]
    arm, day = rng.integers(2, size=users)[unit], unit * DAYS // users
    return {"arm": arm, "reward": reward, "unit": unit, "period": day}


def rare_orders(rng: Any, rows: int = 40_000) -> Log:
    """The means are equal, but the control earns a third of its from one order in 5,000."""
    arm = rng.integers(2, size=rows)
    reward = (rng.random(rows) < 0.03 + 0.015 * arm) * rng.lognormal(3.4, 0.5, rows)
    large = (arm == 0) & (rng.random(rows) < 1 / 5000)
    reward += large * 5000 * 0.015 * np.exp(3.525)
    return {"arm": arm, "reward": reward, "period": np.arange(rows) * DAYS // rows}


def peeked(log: Log, first: int = 1, looks: int = DAYS, after: int = 0) -> bool:
    """Whether a call on the rows so far names a winner at any look, from the `first` on."""
    rows = len(log["arm"])
    for end in (rows * look // looks for look in range(first, looks + 1)):
        part = {name: column[:end] for name, column in log.items()}
        if end > after and compare(**part, control=0).winner is not None:
            return True
    return False


def after_the_first(log: Log) -> bool:
    return peeked(log, after=int(np.append(log["reward"] > 1000, True).argmax()))


CASES: dict[str, Callable[[Any], bool]] = {
    "A bandit's rows, with no `period`": lambda rng: peeked(bandit(rng)),
    "The same, with a timestamp a row": lambda rng: peeked(timestamps(rng)),
    "Loyal visitors get one arm 90% of the time": lambda rng: peeked(loyal(rng)),
    "The same, 99.9% of the time": lambda rng: peeked(loyal(rng, 0.999)),
    "Page views, with `unit`": lambda rng: peeked(page_views(rng)),
    "Daily rates that scatter by 25%, from day 4": lambda rng: peeked(daily(rng), 4, 30),
    "The same, with no `period`": lambda rng: peeked(daily(rng, dated=False), 4, 30),
    "With `period`, from day 1": lambda rng: peeked(daily(rng), 1, 30),
    "Daily revenue passed as successes, from day 4": lambda rng: peeked(takings(rng), 4, 30),
    "The same, from day 1": lambda rng: peeked(takings(rng), 1, 30),
    "Rare large orders, after the first": lambda rng: after_the_first(rare_orders(rng)),
    "The same, before it too": lambda rng: peeked(rare_orders(rng)),
}


def cases(runs: int = RUNS, chosen: slice = slice(None)) -> str:
    rows = [
        [name, percent([case(np.random.default_rng(seed)) for seed in range(runs)])]
        for name, case in list(CASES.items())[chosen]
    ]
    return (
        "**False winners.** The arms are equal, and `compare` is called after each day on the rows "
        "so far. The first few rows of totals cannot show that they scatter, and no log can show "
        "an order that has not come yet.\n\n" + table(["Log", "A winner on some day"], rows)
    )


def shop(rng: Any, features: set[str], lift: float, users: int = 7000) -> tuple[Log, Log]:
    """The arguments that use these features, and the true effects among these visitors.

    Rates rise by half, arm 1's share moves from 30% to 70%, and it multiplies amounts by 1 + lift.
    """
    day, keen = np.arange(users) * DAYS // users, rng.random(users)
    share = 0.3 + 0.4 * day / DAYS
    if "probability" in features:
        share = share + 0.3 * (keen.round() - 0.5)
    arm = (rng.random(users) < share).astype(int)
    rate = (0.05 + 0.3 * keen) * (1 + day / DAYS / 2)
    orders = rng.random(users) < rate
    amount = orders * rng.lognormal(0, 0.7, users) * (1 + lift * arm)
    columns = {
        "covariate": keen,
        "per": orders,
        "probability": np.where(arm, share, 1 - share),
        "segment": rng.integers(3, size=users),
    }
    log = {"arm": arm, "period": day, **{k: v for k, v in columns.items() if k in features}}
    log |= {"reward": amount, "refunds": orders & (rng.random(users) < 0.1)}
    if "unit" in features:  # each visitor's outcomes come in two halves
        halves = {name: log[name] / 2 for name in ("reward", "refunds", "per") if name in log}
        log = {k: np.repeat(v, 2) for k, v in (log | halves | {"unit": np.arange(users)}).items()}
    if "squares" in features:
        frame = pd.DataFrame(log).assign(trials=0.5 if "unit" in log else 1)
        keys = [k for k in ("period", "unit", "arm", "segment", "probability") if k in log]
        sums = frame.assign(squares=frame.reward**2).groupby(keys, as_index=False).sum()
        log = {name: sums[name].to_numpy() for name in sums}
    refunds = log.pop("refunds")
    options = {"goal": "lower", "cap": 8, "peek": False, "guardrails": {"refunds": refunds}}
    log |= {name: value for name, value in options.items() if name in features}

    def order(scale: float) -> float:
        top = (np.log(log.get("cap", 1e9) / scale) - 0.49) / 0.7
        uncapped = scale * np.exp(0.245) * stats.norm.cdf(top)
        return float(uncapped + log.get("cap", 0) * stats.norm.sf(top + 0.7))

    gap, size = order(1 + lift) - order(1), 1 if "per" in log else rate.mean()
    truth = {"lift": gap / order(1), "difference": gap * size}
    return log, truth | {"served": truth["lift"] * np.average(share, weights=rate)}


def judge(features: set[str], seed: int) -> list[bool]:
    rng = np.random.default_rng(seed)
    null = compare(**shop(rng, features, 0)[0], control=0)
    log, truth = shop(rng, features, 0.2)
    real, looks = compare(**log, control=0), slice(-1 if "peek" in features else 0, None)

    def won(result: Any) -> bool:
        shown = result.history.upper < 0 if "goal" in features else result.history.lower > 0
        return bool(shown[:, looks].any())

    _, lower, upper = (part[1, looks] for part in real.history)
    return [
        won(null),
        any(map(won, null.segments.values())),
        not ((lower > truth["lift"]) | (upper < truth["lift"])).any(),
        real.difference_lower[1] < truth["difference"] < real.difference_upper[1],
        not real.served or real.served.lower < truth["served"] < real.served.upper,
    ]


def pairs(runs: int = RUNS) -> str:
    every = [set(pair) for pair in combinations(FEATURES, 2) if set(pair) not in REFUSED]
    found = np.array([[judge(pair, seed) for seed in range(runs)] for pair in every])
    return pairs_table(every, found)


def pairs_table(every: list[set[str]], found: Any) -> str:
    rows = []
    names = ["A false winner", "A false winner in any segment", "The lift is covered"]
    names += ["The difference is covered", "`served` is covered"]
    for at, name in enumerate(names):
        needed = {1: "segment", 4: "probability"}.get(at)
        used = [i for i, pair in enumerate(every) if needed is None or needed in pair]
        rates = found[used, :, at].mean(axis=1)
        worst = used[rates.argmax() if at < 2 else rates.argmin()]
        pair = " and ".join(f"`{feature}`" for feature in sorted(every[worst]))
        rows.append([name, f"{rates.mean():.1%}", percent(found[worst, :, at]), pair])
    return (
        f"**Arguments together.** All {len(every)} pairs of ten arguments, on 7,000 visitors' "
        "revenue over 14 days. Rates rise by half and the split moves from 30% to 70%. Winners and "
        "lifts are read from each day's `history`, or once with `peek=False`. Coverage is of a "
        "lift of 20%.\n\n" + table(["", "Mean", "Worst", "Worst pair"], rows)
    )


def small(runs: int = RUNS) -> str:
    outcomes = {
        "Clicks at 10%": lambda rng, n: rng.random(n) < 0.1,
        "Normal, with mean 0": lambda rng, n: rng.normal(size=n),
        "Revenue": lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(0, 1.5, n),
    }

    def won(draw: Any, sizes: tuple[int, int], seed: int) -> bool:
        reward = draw(np.random.default_rng(seed), sum(sizes))
        arm = np.repeat([0, 1], sizes)
        return compare(arm=arm, reward=reward, control=0, peek=False).winner is not None

    sizes = [(50, 50), (50, 1000), (1000, 50)]
    rows = [
        [name, *(percent([won(draw, size, seed) for seed in range(runs)]) for size in sizes)]
        for name, draw in outcomes.items()
    ]
    return (
        "**The fewest visitors.** False winners with `peek=False`, by the visitors to the control "
        "and to the arm.\n\n" + table(["", *(f"{a:,} and {b:,}" for a, b in sizes)], rows)
    )


def widths(runs: int = RUNS) -> str:
    ratios, welch, covered = [], [], []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        arm, (before, noise, useless) = rng.integers(2, size=5000), rng.normal(size=(3, 5000))
        log = {"arm": arm, "reward": 3 + 0.7 * before + 0.51**0.5 * noise, "control": 0}
        found = [compare(**log, covariate=x) for x in (None, before, useless)]
        width = np.array([c.difference_upper[1] - c.difference_lower[1] for c in found])
        ratios.append(width[1:] / width[0])
        a, b = (rng.lognormal(0, rng.uniform(0.2, 1), rng.integers(20, 2000)) for _ in range(2))
        arm = np.repeat([0, 1], [len(a), len(b)])
        ours = compare(arm=arm, reward=np.append(a, b), control=0, peek=False)
        low, high = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
        gaps = [ours.difference_lower[1] - low, ours.difference_upper[1] - high]
        welch.append(np.abs(gaps).max() / (high - low))
        x, arm = before > 0, (rng.random(5000) < 0.3).astype(int)
        logged = {"arm": arm, "probability": np.where(arm, 0.3, 0.7)}
        reward = rng.random(5000) < np.where(arm == x, 0.2, 0.1)
        gain = evaluate(np.column_stack([~x, x]), **logged, reward=reward, baseline=0).gain
        covered.append(gain.lower < 0.05 < gain.upper)
    useful, idle = (
        f"{m:.4f} ± {e:.4f}" for m, e in zip(np.mean(ratios, 0), stats.sem(ratios), strict=True)
    )
    rows = [
        [
            "Width with a covariate of correlation 0.7, over that without; CUPED predicts 0.714",
            useful,
        ],
        ["Width with a useless covariate", idle],
        ["Largest gap from SciPy's Welch interval, over its width", f"{max(welch):.0e}"],
        ["`evaluate`'s `gain` is covered", percent(covered)],
    ]
    return "**Widths and cross-checks.**\n\n" + table(["", "Result"], rows)


def plans(runs: int = RUNS) -> str:
    def wins(days: int, peek: bool, seed: int) -> bool:
        rng, rows = np.random.default_rng(seed), 1000 * days
        arm = rng.integers(2, size=rows)
        reward = (rng.random(rows) < 0.1 + 0.02 * arm) * rng.lognormal(0, 0.7, rows)
        result = compare(
            arm=arm, reward=reward, period=np.arange(rows) // 1000, control=0, peek=peek
        )
        return bool((result.history.lower > 0).any()) if peek else result.winner == 1

    mean, rows = 0.1 * np.exp(0.245), []
    for peek in (True, False):
        std = np.sqrt(0.1 * np.exp(0.98) - mean**2)
        days = plan(mean=mean, std=std, lift=0.2, per_period=1000, peek=peek).periods
        rows.append([peek, days, percent([wins(days, peek, seed) for seed in range(runs)])])
    return (
        "**`plan` for amounts.** One visitor in ten orders, and 20% more do in the arm. "
        "The power asked for is 80%.\n\n" + table(["`peek`", "Days planned", "Found"], rows)
    )


def stopping(runs: int = RUNS) -> str:
    def stops(seed: int) -> bool:
        """Whether it would stop for the worse arm, once the control has had a large order."""
        log = rare_orders(np.random.default_rng(seed))
        reward = log["reward"] * np.where(log["arm"], 0.95, 1)
        agent = Agent([Arm(i, learner=ZeroInflated()) for i in (0, 1)], ThompsonSampling(), seed)
        for day in range(DAYS):
            rows = log["period"] == day
            agent.update(reward[rows], arm=log["arm"][rows])
            if (reward[log["period"] <= day] > 1000).any():
                summary = agent.summary()
                if summary.best == 1 and summary.can_stop(0.01 * summary.mean.max()):
                    return True
        return False

    return (
        "With `ZeroInflated` on the rare large orders, and the other arm 5% worse, `can_stop` at "
        "1% of the mean is true for that arm, on some day after the first such order, in "
        f"{percent([*map(stops, range(runs))])}."
    )


def timed(rows: int) -> None:
    """Prints the CPU seconds of one call, and the peak memory of its whole process in GB."""
    import resource

    rng = np.random.default_rng(0)
    unit = rng.integers(rows // 3, size=rows)
    arm = pd.Series(["control", "new"]).take(unit % 2).reset_index(drop=True)
    columns = {
        "arm": arm,
        "unit": pd.Series(unit),
        "period": pd.Series(np.arange(rows) * 28 // rows),
    }
    columns |= {"reward": rng.exponential(size=rows), "covariate": rng.normal(size=rows // 3)[unit]}
    start = time.process_time()
    compare(**columns, control="control")
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def speed() -> str:
    rows = []
    for size in (1_000_000, 10_000_000):
        command = [sys.executable, "-c", f"from benchmarks.verdicts import timed; timed({size})"]
        found = np.array([subprocess.check_output(command).split() for _ in range(3)], float)
        rows.append([f"{size:,}", mean_error(found[:, 0]), figure(found[:, 1].max())])
    return "**Speed**, with three rows a unit, a covariate and 28 periods; three runs.\n\n" + table(
        ["Rows", "Seconds of CPU", "Peak GB, with the data"], rows
    )


def run(data: Path) -> str:
    parts = [cases(), stopping(), pairs(), small(), widths(), plans(), speed()]
    return "\n\n".join(["## Verdicts", f"Each simulated figure is from {RUNS} runs.", *parts])
