"""Contexts of rarer types come back from the log with their values."""

import numpy as np
import pandas as pd
import pytest

from tests.serving.helpers import WINDOW, linear


class Ones:
    def transform(self, X):
        return np.ones((len(X), 1))


def logged(start, clock, X):
    live = start(linear(transformer=Ones()))
    live.decide(X)
    clock.now += WINDOW
    return live.log().X


def test_sparse_integers_keep_their_gaps(start, clock):
    X = pd.DataFrame({"a": [np.nan, 3]}).astype(pd.SparseDtype(int, np.nan))
    back = logged(start, clock, X)
    assert back.a.dtype == X.a.dtype and back.a.isna().tolist() == [True, False] and back.a[1] == 3


def test_a_timestamp_with_a_dateutil_zone_is_learned(start, clock):
    X = [[pd.Timestamp("2020-01-01 12:00", tz="dateutil/Europe/Paris")]]
    ((back,),) = logged(start, clock, X)
    assert back == X[0][0] and back.hour == 12


@pytest.mark.parametrize("dtype", ["T", [("a", "f4"), ("b", "U2")]])
def test_arrays_of_text_and_of_records(start, clock, dtype):
    X = np.array([("1", "x"), ("2", "y")], dtype)
    back = logged(start, clock, X)
    assert back.dtype == X.dtype and back.tolist() == X.tolist()
