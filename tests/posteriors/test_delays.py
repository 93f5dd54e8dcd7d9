import numpy as np
from numpy.testing import assert_allclose

from bayesarms.posteriors import delays


def test_completeness_is_the_true_share_although_young_cohorts_hide_long_delays():
    lags, shares = np.array([0, 100, 400, 1600]), np.array([0.4, 0.3, 0.2, 0.1])
    ages, sizes = np.array([2000, 500, 150, 50.0]), np.array([1, 9, 3, 50]) * 1e9
    came = sizes[:, None] * shares * (lags <= ages[:, None])
    late = np.bincount(delays.bin_of(lags[1:]), came.sum(axis=0)[1:], len(delays.EDGES))
    found = delays.completeness(late[None], came.sum(axis=1)[None], ages)
    assert_allclose(found, [[1, 0.9, 0.7, 0.4]])


def test_one_late_reward_does_not_show_that_nearly_all_are_late():
    late = 1.0 * (np.arange(len(delays.EDGES)) == delays.bin_of(np.array(3000)))
    found = delays.completeness(late[None], np.array([[1.0, 6.0]]), np.array([4000, 100.0]))
    assert found[0, 0] == 1 and found[0, 1] > 0.45
