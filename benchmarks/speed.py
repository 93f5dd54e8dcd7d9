"""Time, as ratios to peers in the same run."""

from collections.abc import Iterator
from pathlib import Path
from time import process_time
from typing import Any

import bayesianbandits as bb
import matplotlib.pyplot as plt
import numpy as np

import bayesarms as ba
from bayesarms.simulation import BernoulliBandit, simulate
from benchmarks import _floors as floors
from benchmarks import _peers as peers
from benchmarks._common import IMAGES, agent_of, figure, interleave, mean_error, table

METHOD = """\
## Speed

The CPU time of one choice and one update through each library's public calls, on one thread, unless
the row says otherwise. The libraries take turns for 15 repeats, after a warm-up. Arms with no
context start with 20 clicks or misses each, and linear ones use `NormalRegressor`. The last figure
is the peer's time over ours, so below 1 we lose. bayesianbandits has no exact quantile, so its
Monte Carlo one stands in. Vowpal Wabbit plays epsilon-greedy (`--cb_explore`) and keeps no
posterior; it is timed from the same NumPy row as the others, and again from text prepared
beforehand. Bare NumPy is the same arithmetic written inline, with no checks, lock, undo or choice
of policy."""

Contest = tuple[str, peers.Round, list[tuple[str, peers.Round]]]


def linear(arms: int, learner: Any = ba.NormalRegressor) -> Any:
    pool = [ba.Arm(i, learner=learner()) for i in range(arms)]
    return ba.ContextualAgent(pool, ba.ThompsonSampling(), random_seed=0)


def contests() -> Iterator[Contest]:
    """Each job: our way, and each peer's."""
    for arms in (10, 1000):
        default = peers.plain_round(ba.Agent(range(arms), random_seed=0))
        rival = ("river (Thompson)", peers.river_beta(arms))
        yield f"`Agent(tokens)`, {arms:,} arms", default, [rival]
    for arms in (10, 1000):
        rivals = [
            ("bayesianbandits", peers.bayesianbandits_beta(arms, bb.ThompsonSampling())),
            ("MABWiser", peers.mabwiser_beta(arms)),
            ("river", peers.river_beta(arms)),
        ]
        yield f"Beta Thompson, {arms:,} arms", ours(arms, ba.ThompsonSampling()), rivals
    yield (
        "ThompsonUCB, 10 arms",
        ours(10, ba.ThompsonUCB()),
        [("river (Thompson)", peers.river_beta(10))],
    )
    for arms, d in ((10, 20), (100, 50)):
        rivals = [
            ("bayesianbandits", peers.bayesianbandits_linear(arms, d)),
            ("MABWiser", peers.mabwiser_linear(arms, d)),
            ("Vowpal Wabbit", peers.vowpal_linear(arms, d, prepared=False)),
            ("Vowpal Wabbit, prepared text", peers.vowpal_linear(arms, d, prepared=True)),
        ]
        size = f"{arms} arms, {d} features"
        yield f"Linear Thompson, {size}", peers.linear_round(linear(arms), d), rivals
        vowpal = [("Vowpal Wabbit", peers.vowpal_linear(arms, d, prepared=False))]
        bare = [("bare NumPy", floors.unknown_noise(arms, d))]
        for name, learner, others in (
            ("Unknown noise", ba.NormalInverseGammaRegressor, vowpal + bare),
            ("Logistic", ba.BayesianGLM, vowpal),
        ):
            yield f"{name}, {size}", peers.linear_round(linear(arms, learner), d), others
    for name, arms, mine, theirs in (
        ("Monte Carlo UCB", 10, ba.UpperConfidenceBound(), bb.UpperConfidenceBound()),
        ("EXP3A", 10, ba.EXP3A(), bb.EXP3A()),
        ("Exact UCB", 1000, ba.UpperConfidenceBound(samples=None), bb.UpperConfidenceBound()),
    ):
        rival = ("bayesianbandits", peers.bayesianbandits_beta(arms, theirs))
        yield f"{name}, {arms:,} arms", ours(arms, mine), [rival]

    X = np.random.default_rng(0).normal(size=(100_000, 20))
    agent, lints = linear(10), peers.mabwiser_lints(10, 20)
    agent.update(X[:10], np.zeros(10), arm=list(range(10)))
    yield (
        "Choose for 100,000 contexts",
        lambda: agent.pull(X),
        [("MABWiser", lambda: lints.predict(X))],
    )


def ours(arms: int, policy: Any) -> peers.Round:
    return peers.plain_round(agent_of(arms, policy))


def simulated() -> Any:
    """Seconds a step of `simulate`, of its posterior draws alone, and of a loop over river."""
    agents, steps, runs = {"": agent_of(10, ba.ThompsonSampling())}, 1000, 500
    rng = np.random.default_rng(0)
    bandit, shapes = (
        BernoulliBandit((np.arange(10) + 0.5) / 10),
        rng.integers(2, 30, (2, 10 * runs)),
    )
    works = [
        lambda: simulate(agents, bandit, steps, runs, progress=False),
        lambda: rng.beta(*shapes),
        peers.river_beta(10),
    ]
    return interleave(works, clock=process_time) / [[steps * runs], [runs], [1]]


def run(data: Path | None) -> str:
    results = []
    for job, mine, rivals in contests():
        own, *theirs = interleave([mine, *(work for _, work in rivals)], clock=process_time)
        results += [(job, n, own, t) for (n, _), t in zip(rivals, theirs, strict=True)]
    step, draws, river = simulated()
    results.append(("A step of `simulate`, 500 runs", "river", step, river))
    results.append(("A step of `simulate`, 500 runs", "NumPy's draws alone", step, draws))
    rows = [
        [
            job,
            figure(own.mean() * 1e6),
            peer,
            figure(theirs.mean() * 1e6),
            mean_error(theirs / own),
        ]
        for job, peer, own, theirs in results
    ]
    chart([(f"{job}: {peer}".replace("`", ""), (t / own).mean()) for job, peer, own, t in results])
    header = ["Job", "Ours, µs", "Peer", "Peer, µs", "Times faster"]
    return f"{METHOD}\n\n{table(header, rows)}\n\n![Speed-up over each peer](img/speed.png)"


def chart(ratios: list[tuple[str, float]]) -> None:
    labels, values = zip(*ratios[::-1], strict=True)
    chart, axes = plt.subplots(figsize=(10, 0.27 * len(values) + 0.8), layout="constrained")
    colours = ["C0" if value >= 1 else "C3" for value in values]
    bars = axes.barh(labels, np.subtract(values, 1), left=1, color=colours)
    axes.bar_label(bars, [figure(value) for value in values], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times faster than the peer")
    axes.set_xlim(min(values) / 3, max(values) * 4)
    axes.margins(y=0.01)
    chart.savefig(IMAGES / "speed.png", dpi=90)
