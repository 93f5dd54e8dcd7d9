"""Changes that are all or nothing."""

from collections.abc import Callable
from operator import setitem
from typing import Any

from numpy.typing import NDArray


class Undo(list[tuple[Any, ...]]):
    """A block whose changes are taken back, last first, if it raises or is interrupted.

    Whoever is about to change something says how to restore it.
    """

    __slots__ = ()

    def keep(self, array: NDArray[Any], index: Any) -> None:
        """Restore these entries of an array."""
        self.append((setitem, array, index, array[index].copy()))

    def add(self, array: NDArray[Any], index: Any, amount: float) -> None:
        """Add to one entry of an array, which is then restored."""
        old = array.item(index)
        self.append((setitem, array, index, old))
        array[index] = old + amount

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        self.append((function, *arguments))

    def roll_back(self) -> None:
        for function, *arguments in reversed(self):
            function(*arguments)

    def __enter__(self) -> "Undo":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None:
            self.roll_back()
