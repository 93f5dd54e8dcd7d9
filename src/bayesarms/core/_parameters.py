"""scikit-learn's `get_params` and `set_params`, for agents, policies and featurizers."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Any, Self


class HasParameters:
    """Its parameters are its constructor's arguments, kept as attributes of the same names."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that would build it again.

        Args:
            deep: Include the parameters of its parts, under names such as `policy__epsilon`.

        Returns:
            The values by name.
        """
        params = self._parameters()
        for name, part in list(params.items()):
            if deep and hasattr(part, "get_params"):
                params |= {f"{name}__{key}": value for key, value in part.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change some parameters: all of them or, if it raises, none.

        Args:
            **params: Values by the names that `get_params` gives.

        Returns:
            This object.

        Raises:
            ValueError: If a name is unknown, a value is refused, or evidence would be lost.
        """
        known = self._parameters()
        changes = {name: value for name, value in params.items() if name in known}
        nested: dict[str, dict[str, Any]] = {}
        for key in params.keys() - known.keys():
            name, _, inner = key.partition("__")
            if not hasattr((known | changes).get(name), "set_params"):
                raise ValueError(
                    f"{type(self).__name__} has no parameter {key!r}. It has {[*self.get_params()]}"
                )
            nested.setdefault(name, {})[inner] = params[key]
        for name, values in nested.items():
            part = (known | changes)[name]
            if differing(values, part.get_params()):
                changes[name] = part._copy() if isinstance(part, HasParameters) else deepcopy(part)
                changes[name].set_params(**values)
        self._change(changes)
        return self

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in parameter_names(self.__class__)}

    def _copy(self) -> Self:
        """A copy to change, so that the original stays as it is if another change is refused."""
        return deepcopy(self)

    def _change(self, changes: dict[str, Any]) -> None:
        checked = type(self)(**self._parameters() | changes)
        for name in changes:
            setattr(self, name, getattr(checked, name))


parameter_names: Callable[[type], tuple[str, ...]] = lru_cache(1024)(
    lambda kind: tuple(inspect.signature(kind).parameters)
)
"""The names of the arguments of a class's constructor."""


def differing(new: dict[str, Any], old: dict[str, Any]) -> list[str]:
    """The names whose new values are neither the old objects nor equal numbers, text or tuples."""

    def same(first: Any, second: Any) -> bool:
        comparable = type(first) is type(second) and isinstance(first, int | float | str | tuple)
        return first is second or (comparable and first == second)

    return [name for name in new if name not in old or not same(new[name], old[name])]
