"""Replay headline tests through a bandit, and count the clicks gained over an even split.

    python examples/headline_test.py [PATH] [--tests N]

PATH is a CSV file, which may be gzipped, with the columns test_id, impressions and clicks, and a
row a headline: the Upworthy Research Archive, for one. Rows with `problem` set to 1 are left out.
"""

import argparse
import csv
import gzip
from collections import defaultdict

import numpy as np

from bayesarms import Agent

BLOCK = 20  # readers who see one choice
MADE_UP = [  # (impressions, clicks) for each headline of five tests
    [(3100, 31), (3050, 58), (3120, 40), (3080, 22)],
    [(4200, 88), (4150, 51), (4230, 60)],
    [(2500, 12), (2540, 15), (2480, 37), (2510, 19), (2490, 9)],
    [(5000, 61), (5050, 66)],
    [(3600, 140), (3580, 75), (3610, 92), (3590, 101)],
]


def read_tests(path):
    tests = defaultdict(list)
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row.get("problem") != "1" and int(row["impressions"]) > 0:
                tests[row["test_id"]].append((int(row["impressions"]), int(row["clicks"])))
    return [tests[name] for name in sorted(tests) if len(tests[name]) > 1]


def replay(headlines, rng):
    """The clicks that a bandit is expected to get, and an even split, from the same readers."""
    rates = [clicks / impressions for impressions, clicks in headlines]
    blocks = sum(impressions for impressions, _ in headlines) // BLOCK
    agent = Agent(range(len(rates)), random_seed=rng)
    expected = 0.0
    for _ in range(blocks):
        (headline,) = agent.pull()
        agent.update(rng.random(BLOCK) < rates[headline])
        expected += BLOCK * rates[headline]
    return expected, blocks * BLOCK * np.mean(rates)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?")
parser.add_argument("--tests", type=int, default=100, help="how many tests to replay")
arguments = parser.parse_args()

tests = (read_tests(arguments.path) if arguments.path else MADE_UP)[: arguments.tests]
rng = np.random.default_rng(0)
bandit, even = np.sum([replay(headlines, rng) for headlines in tests], axis=0)
print(f"Tests replayed:          {len(tests):>8,}")
print(f"Clicks from even splits: {even:>8,.0f}")
print(f"Clicks from the bandit:  {bandit:>8,.0f}")
print(f"Clicks gained:           {bandit - even:>8,.0f} ({bandit / even - 1:+.1%})")
