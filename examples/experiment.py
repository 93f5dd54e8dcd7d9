"""Plan a test of three pages, run it while the season improves, and write the report."""

import numpy as np

from bayesarms import Agent, TopTwoThompson
from bayesarms.experiments import compare, plan

LIFTS = {"Current": 0.0, "Shorter form": 0.2, "New photo": 0.0}  # the test never sees these
VISITORS_A_DAY = 5000


def main() -> None:
    design = plan(base_rate=0.03, lift=0.15, arms=len(LIFTS), per_period=VISITORS_A_DAY)
    print(f"Allow {design.periods} days.\n")

    agent = Agent(
        list(LIFTS), TopTwoThompson(), 0, min_probability={"Current": design.control_floor}
    )
    rng = np.random.default_rng(0)
    pages: list[str] = []
    orders: list[bool] = []
    days: list[int] = []
    for day in range(1, design.periods + 1):
        shown = agent.pull(VISITORS_A_DAY)  # one split for the whole day
        rates = [(0.024 + day / 2000) * (1 + LIFTS[page]) for page in shown]
        ordered = rng.random(VISITORS_A_DAY) < rates
        agent.update(ordered)

        pages += shown
        orders += ordered.tolist()
        days += [day] * VISITORS_A_DAY
        result = compare(arm=pages, reward=orders, period=days, control="Current")
        if result.winner is not None:
            break

    print(f"Day {day}: {result}")
    result.to_html("report.html")
    result.plot().savefig("experiment.png")
    print("\nSaved report.html and experiment.png")


if __name__ == "__main__":
    main()
