"""A number with its confidence interval."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """An estimate, such as of the mean reward of a decision, with its confidence interval.

    Attributes:
        value: The estimate.
        lower: The lower end of the interval.
        upper: Its upper end.

    >>> Estimate(0.031, 0.027, 0.035).lower > 0.025
    True
    """

    value: float
    lower: float
    upper: float
