"""Scores that differ only by rounding are tied, whichever way the processor rounds."""

import numpy as np
import pytest

from bayesarms import Arm, InformationDirectedSampling, ThompsonSampling, TopTwoThompson
from bayesarms.policies._ranking import slot_probabilities, top
from bayesarms.posteriors import best_arm
from tests.support import assert_shares

ROUNDED = np.array([1, 1 + 4e-16, 1 - 3e-14, 0.5])


@pytest.mark.parametrize("size", [1e-30, 0.3, -7e20])
@pytest.mark.parametrize("slots", [1, 2, 3])
@pytest.mark.parametrize("rows", [1, 600])
def test_each_of_the_tied_arms_is_as_likely_in_every_slot(size, slots, rows):
    scores = np.tile(np.append(size * ROUNDED[:3], size - abs(size))[:, None], rows)
    rng = np.random.default_rng(0)
    slates = np.vstack([top(scores, slots, rng) for _ in range(600 // rows)])
    for slot in range(slots):
        np.testing.assert_allclose(slot_probabilities(scores, slot)[:, 0], [1 / 3] * 3 + [0])
        assert_shares(slates[:, slot].tolist(), range(4), [1 / 3] * 3 + [0])


def test_a_difference_in_the_tenth_digit_is_no_tie():
    scores = np.array([[1e9], [1e9 + 0.5], [-np.inf]])
    assert top(scores, 3, np.random.default_rng(0)).tolist() == [[1, 0, 2]]
    assert slot_probabilities(scores, 0).ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "policy", [ThompsonSampling(), TopTwoThompson(), InformationDirectedSampling(20)], ids=repr
)
def test_arms_that_share_their_draws_are_chosen_equally_often(policy):
    rng, arms = np.random.default_rng(0), [Arm(token) for token in range(3)]
    samples = rng.uniform(1, 2, (900, policy.samples_needed)) * ROUNDED[:3, None, None]
    chosen = [arm.action_token for arm in policy.select(samples, arms, rng)]
    assert_shares(chosen, range(3), [1 / 3] * 3)


def test_they_share_the_probability_of_being_best():
    draws = np.random.default_rng(0).uniform(1, 2, 100) * ROUNDED[:, None]
    np.testing.assert_allclose(best_arm.from_draws(draws)[0], [1 / 3] * 3 + [0])
