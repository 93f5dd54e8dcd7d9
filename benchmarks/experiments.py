"""Verdicts and plans in simulation, and verdicts on real tests."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling, TopTwoThompson
from bayesarms.experiments import compare, plan
from benchmarks._common import table

DAYS, VISITORS = 28, 5000
_DAY = np.arange(DAYS)
TRAFFIC = {
    "Flat": np.full(DAYS, 0.03),
    "Trend": np.linspace(0.024, 0.039, DAYS),
    "Weekly cycle": 0.03 * (1 + 0.3 * np.sin(2 * np.pi * _DAY / 7)),
    "A sale": np.where((_DAY >= 10) & (_DAY < 13), 0.075, 0.03),
}
LIFTS = np.array([0, 0, 0, 0.05, 0.15])


def percent(events: Any) -> str:
    values = 100 * np.asarray(events, dtype=float)
    places = 2 if len(values) > 2000 else 1
    return f"{values.mean():.{places}f}% ± {values.std(ddof=1) / len(values) ** 0.5:.{places}f}"


def new_agent(arms: int, policy: Any, seed: int, **more: Any) -> Any:
    return Agent([Arm(i, learner=BetaBernoulli()) for i in range(arms)], policy, seed, **more)


def recommended(arms: int, seed: int) -> Any:
    floors = {0: 0.4} if arms > 2 else 0
    return new_agent(arms, TopTwoThompson(), seed, min_probability=floors)


def play(agent: Any, rates: Any, rng: Any, visitors: int = VISITORS) -> Any:
    """Conversions and visitors, each of shape (days, arms). With no agent the split is even."""
    days, arms = rates.shape
    converted, shown = np.zeros((2, days, arms), dtype=int)
    for day in range(days):
        # Fewer pulls than visitors give the day's split closely enough.
        split = np.bincount(agent.pull(400), minlength=arms) if agent else np.ones(arms)
        shown[day] = rng.multinomial(visitors, split / split.sum())
        converted[day] = rng.binomial(shown[day], rates[day])
        if agent:
            agent.update_counts(range(arms), converted[day], shown[day], period=day)
    return converted, shown


def looks(converted: Any, shown: Any, rng: Any = None) -> Any:
    """The lifts after each day: of clicks, or with `rng` of log-normal orders."""
    day, arm = np.indices(shown.shape).reshape(2, -1)
    converted, shown = converted.ravel(), shown.ravel()
    if rng is None:
        return compare(arm=arm, reward=converted, trials=shown, period=day, control=0).history
    cell = np.repeat(np.arange(len(shown)), shown)
    bought = np.arange(len(cell)) - (shown.cumsum() - shown)[cell] < converted[cell]
    reward = np.zeros(len(cell))
    reward[bought] = rng.lognormal(3.6, 1, bought.sum())
    return compare(arm=arm[cell], reward=reward, period=day[cell], control=0).history


def first_winner(history: Any) -> tuple[int, float]:
    """The first arm to be named and its lift at that look, or the control if none is."""
    days = np.flatnonzero((history.lower > 0).any(axis=0))
    if not len(days):
        return 0, 0.0
    lift = np.where(history.lower > 0, history.lift, 0)[:, days[0]]
    return int(lift.argmax()), lift.max()


def errors(runs: int = 200) -> str:
    rows = []
    for name, base in TRAFFIC.items():
        false, held = np.zeros((2, 2, runs))
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            equal = play(recommended(5, seed), np.outer(base, np.ones(5)), rng)
            unequal = play(recommended(5, seed), np.outer(base, 1 + LIFTS), rng)
            for metric, orders in enumerate([None, rng]):
                false[metric, seed] = first_winner(looks(*equal, orders))[0] > 0
                _, lower, upper = looks(*unequal, orders)
                truth = LIFTS[:, None]
                held[metric, seed] = not ((lower > truth) | (upper < truth)).any()
        rows.append([name, *map(percent, [*false, *held])])
    header = ["Rates", "False winner: clicks", "Revenue", "Intervals hold: clicks", "Revenue"]
    return (
        "**Errors of `compare`.** Five arms under `TopTwoThompson` with 40% for the control, and "
        f"a look every day; {runs} runs. A false winner is one named on any day among equal arms. "
        "Intervals hold if all of them hold on every day, with lifts of 0, 0, 5% and 15%. Orders "
        "are log-normal, with a log-scale deviation of 1. The cycle is ±30%, and the sale "
        "multiplies the rates by 2.5 for three days.\n\n" + table(header, rows)
    )


def verdicts(runs: int = 600) -> str:
    designs = {
        "Even split": lambda seed: None,
        "`ThompsonSampling`": lambda seed: new_agent(5, ThompsonSampling(), seed),
        "`TopTwoThompson`, 40% for the control": lambda seed: recommended(5, seed),
    }
    rows, rates = [], np.outer(TRAFFIC["Flat"], 1 + LIFTS)
    for name, design in designs.items():
        played = (play(design(seed), rates, np.random.default_rng(seed)) for seed in range(runs))
        arm, lift = np.array([first_winner(looks(*counts)) for counts in played]).T
        read = percent(lift[arm == 4]) if (arm == 4).sum() > 1 else ""
        rows.append([name, percent(arm == 4), percent((arm > 0) & (arm < 4)), read])
    header = ["Design", "The best arm wins", "Another wins first", "Its lift when it wins"]
    return (
        "**Finding the winner.** A control at 3%, and arms with lifts of 0, 0, 5% and 15%. The "
        f"test stops at its first winner; {runs:,} runs.\n\n" + table(header, rows)
    )


def plans(runs: int = 250) -> str:
    rows = []
    for base, lift, arms, visitors, power in [
        (0.03, 0.1, 3, 5000, 0.8),
        (0.03, 0.2, 2, 2000, 0.8),
        (0.1, 0.15, 5, 2000, 0.9),
        (0.005, 0.3, 10, 20_000, 0.5),
        (0.6, 0.05, 4, 1000, 0.8),
    ]:
        days = plan(base_rate=base, lift=lift, arms=arms, per_period=visitors, power=power).periods
        rates = np.full((days, arms), base)
        rates[:, -1] *= 1 + lift
        played = (
            play(recommended(arms, seed), rates, np.random.default_rng(seed), visitors)
            for seed in range(runs)
        )
        found = percent([first_winner(looks(*counts))[0] == arms - 1 for counts in played])
        rows.append(
            [f"{base:.1%}", f"{lift:.0%}", arms, f"{visitors:,}", days, f"{power:.0%}", found]
        )
    header = ["Rate", "Lift", "Arms", "Visitors a day", "Days planned", "Power asked", "Found"]
    return f"**`plan`**, against {runs} runs of a real agent:\n\n" + table(header, rows)


def upworthy(data: Path) -> str:
    """The archive has totals only. Dealing them out at random gives looks, and A/A splits."""
    rng = np.random.default_rng(0)
    rows = pd.read_csv(data / "upworthy.csv.gz").query("problem == 0 and impressions > 0")

    def deal(clicks: int, impressions: int, parts: int) -> Any:
        return rng.multinomial([clicks, impressions - clicks], np.ones(parts) / parts)

    def naive(clicks: Any, shown: Any) -> bool:
        """Whether some arm's z-score against the first passes 1.96 at some look."""
        clicks, shown = clicks.cumsum(axis=0), np.maximum(shown.cumsum(axis=0), 1)
        pooled = (clicks + clicks[:, :1]) / (shown + shown[:, :1])
        error = np.sqrt(pooled * (1 - pooled) * (1 / shown + 1 / shown[:, :1]))
        return bool((clicks / shown - clicks[:, :1] / shown[:, :1] > 1.96 * error).any())

    def judged(dealt: Any) -> tuple[bool, bool, bool]:
        clicks, shown = dealt[0], dealt.sum(axis=0)
        won = looks(clicks, shown).lower > 0
        return won[:, -1].any(), won.any(), naive(clicks, shown)

    counts = (
        test.sort_values("arm")[["clicks", "impressions"]] for _, test in rows.groupby("test_id")
    )
    tests = [test.to_numpy() for test in counts if len(test) > 1]
    real = [judged(np.stack([deal(*arm, 10) for arm in test], axis=-1)) for test in tests]
    same = [judged(deal(*arm, 20).reshape(2, 10, 2)) for test in tests for arm in test]
    lines = [
        [name, f"{len(found):,}", *map(percent, np.transpose(found))]
        for name, found in [("Real tests", real), ("A/A splits of their arms", same)]
    ]
    header = ["", "Tests", "A winner at the end", "At any look", "At any look, by a plain z-test"]
    return (
        "**Real tests.** The Upworthy headline tests, with each one's first headline as the "
        "control. The archive has totals only, so each arm's readers are dealt at random into ten "
        "looks, and for an A/A split into two arms as well. The z-test names any arm above "
        "1.96.\n\n" + table(header, lines)
    )


def run(data: Path) -> str:
    setting = (
        f"Simulated tests have {VISITORS:,} visitors a day for {DAYS} days, with a new split and "
        "a look each day."
    )
    parts = ["## Experiments", setting, errors(), verdicts(), plans()]
    return "\n\n".join([*parts, upworthy(data)])
