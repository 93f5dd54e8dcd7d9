"""Checks of the single numbers that users pass in."""

import math
from collections.abc import Callable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesarms.core.types import LARGEST, Seed

_NUMBERS = (float, Real, Decimal, np.bool_)


def as_float(value: Any) -> float:
    """NaN for whatever is not a number that a float can hold."""
    if type(value) is float:
        return value
    if not isinstance(value, _NUMBERS) or isinstance(value, np.timedelta64):  # an int to NumPy
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def number(name: str, value: Any, low: float = -LARGEST, high: float = LARGEST) -> float:
    """A number from low to high, inclusive."""
    if not low <= as_float(value) <= high:
        raise ValueError(f"{name} must be a number in [{low:g}, {high:g}], got {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not 1 / LARGEST <= as_float(value) <= LARGEST:
        raise ValueError(f"{name} must be a positive number (1e-50 to 1e+50), got {value!r}")
    return float(value)


def integer(name: str, value: Any, least: int = 1) -> int:
    if type(value) is int and value >= least:
        return value
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, got {value!r}")
    return int(value)


def optional(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    """The same check, but None passes."""
    return lambda name, value: None if value is None else check(name, value)


def fraction(name: str, value: Any) -> float:
    return number(name, value, 0, 1)


def level(name: str, value: Any) -> float:
    """The level of a quantile or an interval."""
    if not 0 < as_float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1, got {value!r}")
    return float(value)


def decay_factor(decay_rate: Any, steps: Any) -> float:
    return math.pow(fraction("decay_rate", decay_rate), number("steps", steps, 0))


def generator(name: str, seed: Seed) -> np.random.Generator:
    """A random stream that can be saved and can spawn others, which a `RandomState` cannot."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31, size=4).tolist())
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError):
        wanted = "a whole number, 0 or more, a NumPy Generator or None"
        raise ValueError(f"{name} must be {wanted}, got {seed!r}") from None
    return rng if rng.bit_generator.seed_seq else np.random.default_rng(rng.integers(2**63))


def same_length(rows: int, of: str, **others: int) -> None:
    for name, length in others.items():
        if length != rows:
            raise ValueError(f"{name} has {length} rows, but {of} has {rows}")
