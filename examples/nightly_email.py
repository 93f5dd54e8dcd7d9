"""A nightly job: learn from yesterday's counts, then give each of 100,000 sends a subject."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesarms
from bayesarms import Agent

RATES = pd.Series({"Sale": 0.0200, "New in": 0.0206, "Last day": 0.0210, "For you": 0.0170})
SENDS, NIGHTS = 100_000, 5


def nightly_job(state, counts):
    """Return tonight's subject for each send, and the summary. Only the file is kept."""
    if state.exists():
        agent = bayesarms.load(state)
        agent.update_counts(arm=counts.index, successes=counts.clicks, trials=counts.sends)
    else:
        agent = Agent(RATES.index, random_seed=1)
    subjects = pd.Series(agent.pull(SENDS))
    agent.save(state)
    return subjects, agent.summary()


def main():
    rng, counts, shares = np.random.default_rng(0), None, {}
    with tempfile.TemporaryDirectory() as folder:
        for night in range(1, NIGHTS + 1):
            subjects, summary = nightly_job(Path(folder) / "subjects.agent", counts)
            sends = subjects.value_counts()[RATES.index]
            counts = pd.DataFrame({"sends": sends, "clicks": rng.binomial(sends, RATES)})
            shares[f"night {night}"] = sends / SENDS
    print(pd.DataFrame(shares).to_string(float_format="{:.1%}".format), end="\n\n")
    print(summary)


if __name__ == "__main__":
    main()
