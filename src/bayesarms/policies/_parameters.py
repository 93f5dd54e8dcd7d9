"""The base class of the built-in policies that have parameters."""

from collections.abc import Callable
from typing import Any, ClassVar

from bayesarms.policies._base import ScoringPolicy


class CheckedPolicy(ScoringPolicy):
    """Checks each parameter whenever it is set, and takes its number of draws from `samples`."""

    _checks: ClassVar[dict[str, Callable[[str, Any], Any]]] = {}

    @property
    def samples_needed(self) -> int:  # type: ignore[override]
        """How many posterior draws `select` wants for each arm and row."""
        return getattr(self, "samples", None) or 0

    def __setattr__(self, name: str, value: Any) -> None:
        check = self._checks.get(name)
        super().__setattr__(name, check(name, value) if check else value)
