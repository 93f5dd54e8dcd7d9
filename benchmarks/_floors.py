"""A round's arithmetic in bare NumPy: no checks, lock, undo, random ties or saved evidence."""

import numpy as np
from scipy.linalg.blas import dger

from benchmarks._peers import Round, payer, rows


def unknown_noise(arms: int, features: int) -> Round:
    rng, pay, contexts = np.random.default_rng(0), payer(arms), rows(features)
    covariances, means = np.tile(np.eye(features), (arms, 1, 1)), np.zeros((arms, features))
    flat, (a, b) = covariances.reshape(-1, features), np.full((2, arms), 0.1)

    def play() -> None:
        x = next(contexts)[0]
        gains = flat.dot(x).reshape(arms, features)
        locations, variances = means.dot(x), gains.dot(x)
        arm = int((locations + np.sqrt(variances * b / a) * rng.standard_t(2 * a)).argmax())
        error, news, gain = pay(arm) - locations.item(arm), 1 + variances.item(arm), gains[arm]
        dger(-1 / news, gain, gain, a=covariances[arm].T, overwrite_a=True)
        means[arm] += gain * (error / news)
        a[arm] += 0.5
        b[arm] += error**2 / news / 2

    return play
