"""Find the optional members of a learner or a policy."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any


def declared(part: object, name: str, *describes: str) -> Any:
    """An optional member of a learner or policy, or None if it has none that can be trusted.

    Such a member makes a claim about the methods that it `describes`. If a subclass, a wrapper or
    an instance has replaced one of those since, the claim is about other code.
    """
    member = getattr(part, name, None)
    if member is None:
        return None
    own = getattr(part, "__dict__", ())
    if name in own:
        return member
    if any(method in own for method in describes):
        return None
    kind: Any = type(part)
    if not hasattr(kind, name):  # forwarded by __getattr__
        source = getattr(getattr(part, describes[0], None), "__self__", part)
        replaced = source is part or any(hasattr(kind, method) for method in describes)
        return None if replaced else declared(source, name, *describes)
    return member if _is_newest(kind, name, describes) else None


def declared_method(part: object, name: str, *describes: str) -> Any:
    """As `declared`, but None unless the member can be called."""
    method = declared(part, name, *describes) if describes else getattr(part, name, None)
    return method if callable(method) else None


@lru_cache(1024)
def _is_newest(kind: type, name: str, describes: tuple[str, ...]) -> bool:
    defines = next(vars(base) for base in kind.__mro__ if {name, *describes} & vars(base).keys())
    return name in defines


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):  # a function written in C may have no signature
        return False
