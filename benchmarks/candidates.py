"""The top 5 of 200 candidates with their probabilities, beside Vowpal Wabbit."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import vowpalwabbit

from bayesarms import Arm, ArmFeatures, BayesianGLM, SharedModelAgent, ThompsonSampling, ThompsonUCB
from benchmarks._common import figure, interleave, table

USER, ITEM, OFFERED, SLOTS, CATALOGUE, REQUESTS, TRAINING = 8, 16, 200, 5, 50_000, 20, 5_000
FLOOR = 0.1 / OFFERED

METHOD = f"""
One call of `decide` for the top {SLOTS} of {OFFERED} candidates, with a logistic model on {USER}
user features, {ITEM} item features and their products, after {TRAINING:,} outcomes. Each request
has other candidates, out of {CATALOGUE:,}. The figure is our time over that of Vowpal Wabbit
(`--cb_explore_adf --squarecb -q ui`), which is given prepared text and takes {{peer}} ms. It is the
median of 15 interleaved runs, and lower is better. The floor is `min_probability={FLOOR}`, a tenth
of the traffic in all. Without one, `decide` runs the policy more often, and `evaluate` may still
find that too many candidates had no chance.
"""


def vowpal_wabbit(users: Any, items: Any, offers: Any, rng: Any) -> Callable[[], Any]:
    def text(values: Any) -> str:
        return " ".join(f"f{i}:{value:.4f}" for i, value in enumerate(values))

    model = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q ui --quiet")
    requests = [
        [f"shared |u {text(user)}", *(f"|i {text(items[i])}" for i in offer)]
        for user, offer in zip(users, offers, strict=False)
    ]
    for lines in requests:
        model.learn([lines[0], f"0:{-rng.integers(2)}:0.1 {lines[1]}", *lines[2:]])
    turns = cycle(requests)
    return lambda: model.predict(next(turns))


def ours(policy: Any, floor: float, form: str, users: Any, items: Any, offers: Any) -> Any:
    rng, frame = np.random.default_rng(1), pd.DataFrame(items).add_prefix("f").rename_axis("id")
    registered = form == "tokens"
    arms = [Arm(token) for token in range(CATALOGUE * registered)]
    features = ArmFeatures(frame if registered else None)
    agent = SharedModelAgent(arms, policy, features, BayesianGLM(), 0, min_probability=floor)
    shown = rng.integers(CATALOGUE, size=TRAINING)
    logits = ((users @ rng.normal(0, 0.1, (USER, ITEM))) * items[shown]).sum(axis=1) - 3
    agent.update(users, rng.logistic(size=TRAINING) < logits, arm=shown, candidates=frame)
    lists = [offer.tolist() if registered else frame.iloc[offer] for offer in offers]
    turns = cycle(zip(users[:, None], lists, strict=False))

    def request() -> Any:
        user, candidates = next(turns)
        return agent.decide(user, candidates=candidates, top_k=SLOTS)

    return request


def run(data: Any) -> str:
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(TRAINING, USER)), rng.normal(size=(CATALOGUE, ITEM))
    offers = [rng.choice(CATALOGUE, OFFERED, replace=False) for _ in range(REQUESTS)]
    settings = {
        "A pandas frame, with the floor": (FLOOR, "frame"),
        f"Tokens among {CATALOGUE:,} arms, with the floor": (FLOOR, "tokens"),
        "A pandas frame, with no floor": (0.0, "frame"),
    }
    works = [vowpal_wabbit(users, items, offers, rng)]
    for setting in settings.values():
        works += [
            ours(p(), *setting, users, items, offers) for p in (ThompsonSampling, ThompsonUCB)
        ]
    peer, *times = interleave(works)
    ratios = np.median(times / peer, axis=1).reshape(-1, 2)
    rows = [[name, *map(figure, pair)] for name, pair in zip(settings, ratios, strict=True)]
    method = METHOD.format(peer=figure(1000 * np.median(peer)))
    return f"{method}\n{table(['Candidates as', '`ThompsonSampling`', '`ThompsonUCB`'], rows)}"
