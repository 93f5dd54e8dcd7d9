"""Contexts and items as they are, for a learner that makes its own features."""

from dataclasses import dataclass
from typing import NamedTuple

from bayesarms.core.types import Floats, Ints, Selection


class Design(NamedTuple):
    """How a shared model's `ArmFeatures` tells arms apart. By default arms share no model."""

    shared: bool = False
    items: int = 0
    """How many of the last columns describe the arm."""
    interactions: bool = True
    identity: bool = True

    def own(self, features: int) -> int:
        """On how many of the first features an arm has weights of its own."""
        return features if self.interactions and not self.items else 1


@dataclass(frozen=True)
class ArmRows:
    """What a shared model passes for X: contexts, and arms that each have a number and features.

    An update pairs each row with the arm at its position. A pull pairs it with them all.
    """

    cells: Floats
    numbers: Ints
    items: Floats
    design: Design
    names: tuple[object, ...]
    """The names of the contexts' columns and then the items', for error messages."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    def __getitem__(self, rows: Selection) -> "ArmRows":
        parts = self.cells[rows], self.numbers[rows], self.items[rows]
        return ArmRows(*parts, self.design, self.names)
