"""From a customer table as it comes to a plot of regret, with no encoding and no tuning."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from bayesarms import ContextualAgent

OFFERS = ["discount", "free delivery", "gift"]
DAYS, VISITORS = 60, 400


def visitors(day, rng):
    """A day's table: skewed numbers, gaps, text, identifiers, booleans and times."""
    spend = rng.lognormal(5, 1.5, VISITORS)
    seconds = 86_400 * (day + rng.random(VISITORS))
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, VISITORS),
            "past_spend": np.where(rng.random(VISITORS) < 0.2, np.nan, spend),
            "device": rng.choice(["phone", "laptop", "tablet", None], VISITORS),
            "postcode": [f"LS{code}" for code in rng.integers(5000, size=VISITORS)],
            "member": rng.random(VISITORS) < 0.3,
            "time": pd.Timestamp("2025-03-03") + pd.to_timedelta(seconds, "s"),
        }
    )


def click_rates(table):
    """The truth, which the agents never see. It has a column for each offer."""
    suits = [table.age.between(25, 45), table.device == "phone", table.past_spend.isna()]
    return 0.04 + 0.06 * np.column_stack(suits) + 0.03 * table[["member"]].to_numpy()


def play(columns):
    """The agent, and the clicks that it has lost by the end of each day."""
    agent, rng, lost = ContextualAgent(OFFERS, random_seed=0), np.random.default_rng(0), []
    for day in range(DAYS):
        table = visitors(day, rng)
        rates, X = click_rates(table), table[columns]
        chosen = rates[np.arange(VISITORS), [OFFERS.index(offer) for offer in agent.pull(X)]]
        agent.update(X, rng.random(VISITORS) < chosen)
        lost.append((rates.max(axis=1) - chosen).sum())
    return agent, np.cumsum(lost)


def main():
    everything = ["age", "past_spend", "device", "postcode", "member", "time"]
    figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
    print(f"Clicks lost over {DAYS * VISITORS:,} visitors")
    for name, columns in {"Membership only": ["member"], "The whole table": everything}.items():
        agent, lost = play(columns)
        axes.plot(np.arange(1, DAYS + 1), lost, label=name)
        print(f"{name:16} {lost[-1]:4.0f}")

    print(agent.explain(visitors(DAYS, np.random.default_rng(1))))
    axes.set(xlabel="Day", ylabel="Clicks lost so far", ylim=(0, None))
    axes.legend(frameon=False)
    figure.savefig("raw_table.png")
    print("Saved raw_table.png")


if __name__ == "__main__":
    main()
